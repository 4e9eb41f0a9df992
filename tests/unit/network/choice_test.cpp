#include "colldiag/model/network_choice.hpp"

#include <numeric>
#include <set>

#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/plan/network/pairing.hpp"
#include "colldiag/plan/network/surveys.hpp"
#include "support/catch.hpp"

namespace colldiag::plan::network {
namespace {

const HostNetwork kBusyHost{.interfaces = {{"lo", "127.0.0.1", 8},
                                           {"docker0", "172.17.0.1", 16},
                                           {"eth1", "10.1.0.5", 24},
                                           {"eth10", "10.10.0.5", 24},
                                           {"eth2", "10.2.0.5", 24, false},
                                           {"eth3", ""},
                                           {"virbr0", "192.168.122.1", 24},
                                           {"lo", "::1", 128},
                                           {"eth1", "fd00::5", 64},
                                           {"veth7", "fe80::7", 64}}};

std::string names(const std::vector<Interface>& interfaces) {
  std::vector<std::string> parts;
  for (const Interface& interface : interfaces) parts.push_back(interface.name);
  return join(parts, " ");
}

TEST_CASE("NCCL_SOCKET_IFNAME is read as NCCL reads it") {
  const auto [ifname, expected] = GENERATE(table<std::string, std::string>({
      {"", "eth1 eth10 veth7"},
      {"e", "eth1 eth10 veth7"},
      {"eth1", "eth1 eth10"},
      {"=eth1", "eth1"},
      {"=eth10,eth1", "eth1 eth10"},
      {"^eth", "lo docker0 virbr0 veth7"},
      {"^=eth1,lo,veth", "docker0 eth10 virbr0 veth7"},
      {"=^eth1", ""},
      {"eth10:1", "eth10"},
      {"eth2", ""},
      {"eth3", ""},
      {"ens,,lo", "lo"},
  }));
  CHECK(names(nccl_interfaces(kBusyHost, {{kSocketIfname, ifname}})) == expected);
}

TEST_CASE("left to itself, NCCL prefers ib, then ordinary interfaces, then docker, lo and virbr") {
  HostNetwork host;
  for (const char* name : {"virbr0", "lo", "docker0", "eno1", "ibp1s0"}) {
    host.interfaces.push_back({name, "10.0.0.1", 8});
    CHECK(names(nccl_interfaces(host, {})) == name);
  }
}

TEST_CASE("NCCL follows NCCL_SOCKET_FAMILY and NCCL_COMM_ID") {
  CHECK(nccl_interfaces(kBusyHost, {{"NCCL_SOCKET_FAMILY", "AF_INET6"}})[0].address == "fd00::5");
  CHECK(names(nccl_interfaces(kBusyHost, {{"NCCL_SOCKET_FAMILY", "AF_INET"}})) == "eth1 eth10");
  CHECK(nccl_interfaces(kBusyHost, {{"NCCL_SOCKET_FAMILY", "AF_INET6"}, {kSocketIfname, "lo"}}).empty());
  CHECK(names(nccl_interfaces(kBusyHost, {{"NCCL_COMM_ID", "10.10.0.1:1234"}})) == "eth10");
  CHECK(nccl_interfaces(kBusyHost, {{"NCCL_COMM_ID", "[fd00::1]:1234"}})[0].address == "fd00::5");
  CHECK(names(nccl_interfaces(kBusyHost, {{"NCCL_COMM_ID", "head:1234"}})) == "eth1 eth10 veth7");
}

TEST_CASE("Open MPI dials every interface but loopback, unless it is told otherwise") {
  const auto with = [](const Settings& settings) { return names(mpi_interfaces(kBusyHost, settings)); };
  CHECK(with({}) == "docker0 eth1 eth10 eth2 virbr0");
  CHECK(with({{"OMPI_MCA_btl_tcp_if_include", "eth1,10.10.0.0/16"}}) == "eth1 eth10");
  CHECK(with({{"OMPI_MCA_btl_tcp_if_exclude", "docker0,virbr0"}}) == "lo eth1 eth10 eth2");
  CHECK(with({{"OMPI_MCA_btl", "^tcp"}}).empty());
  CHECK(with({{"OMPI_MCA_btl", "self,vader"}}).empty());
  CHECK(with({{"OMPI_MCA_btl", "^openib"}, {"OMPI_MCA_pml", "^ucx"}}) == with({}));
  CHECK(with({{"OMPI_MCA_pml", "ucx"}, {"UCX_NET_DEVICES", "mlx5_0:1,eth10"}}) == "eth10");
}

TEST_CASE("NCCL_IB_HCA selects ports") {
  HostNetwork host;
  for (const auto& [device, port] : {std::pair("mlx5_1", 1), {"mlx5_1", 2}, {"mlx5_10", 1}}) {
    host.ib_ports.push_back({.device = device, .port = port, .link_layer = "InfiniBand"});
  }
  host.ib_ports.push_back({.device = "efa_0", .link_layer = "Unknown"});
  CHECK(nccl_ib_ports(host, {}).size() == 3);
  CHECK(nccl_ib_ports(host, {{"NCCL_IB_HCA", "mlx5_1:1"}}).size() == 2);
  CHECK(nccl_ib_ports(host, {{"NCCL_IB_HCA", "mlx5_1::2"}}).size() == 3);
  CHECK(port_name(*nccl_ib_ports(host, {{"NCCL_IB_HCA", "^=mlx5_1"}}).at(0)) == "mlx5_10:1");
  CHECK(nccl_ib_ports(host, {{"NCCL_IB_DISABLE", "1"}}).empty());
}

TEST_CASE("NCCL_IB_ADDR_RANGE chooses a GID, unless NCCL cannot read it") {
  const IbPort port{.link_layer = "Ethernet",
                    .gids = {{3, "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2"},
                             {5, "0000:0000:0000:0000:0000:ffff:0b00:0001", "RoCE v2"}}};
  const auto index_in = [&](const char* range) {
    return nccl_gid_index(port, {{"NCCL_IB_ADDR_RANGE", range}});
  };
  CHECK(index_in("11.0.0.0/8") == 5);
  CHECK(index_in("12.0.0.0/8") == 0);
  for (const char* range : {"11.0.0.0", "11.0.0.0/33", "11.0/8", "fd00::/8"}) CHECK(index_in(range) == 3);
}

TEST_CASE("subnets") {
  CHECK(subnet_of("10.1.255.3", 20) == "10.1.240.0/20");
  CHECK(subnet_of("fd00:1:2::9", 32) == "fd00:1::/32");
  CHECK(in_subnet("127.9.9.9", "127.0.0.1/8"));
  for (const char* cidr : {"10.0.0.0", "10.0.0.0/33", "10.0.0.0/x", "::/0", "eth0", "10.0.0.0/4294967304"}) {
    CHECK_FALSE(in_subnet("10.0.0.1", cidr));
  }
}

TEST_CASE("networks are matched across hosts by name, or else by subnet") {
  Run run;
  run.network.hosts = {
      {"a",
       0,
       {{"eth0", "10.0.0.1", 24},
        {"ens1", "10.1.0.1", 24},
        {"eth0.5", "10.5.0.1", 24},
        {"wg0", "10.9.0.1", 24}}},
      {"b", 1, {{"eth0", "10.0.1.1", 24}, {"enp2", "10.1.0.2", 24}, {"eth0.5", "10.5.0.2", 24}}}};
  std::vector<std::string> ifnames;
  for (const Survey& survey : plan_surveys(run)) ifnames.push_back(survey.ifname);
  CHECK(ifnames == std::vector<std::string>{"=eth0", "enp2,ens1", "eth0.5"});
  CHECK(plan_surveys(run)[0].primary);
}

TEST_CASE("rounds are disjoint and leave no node out, and distances cover each pair once") {
  for (std::size_t count = 2; count < 40; ++count) {
    std::vector<NodeId> nodes;
    for (std::size_t i = 0; i < count; ++i) nodes.push_back(NodeId::at(i + 5));
    std::set<NodeId> paired;
    for (const Round& round : disjoint_rounds(nodes)) {
      std::set<NodeId> busy;
      for (const Pair& pair : round) busy.insert({pair.a, pair.b});
      CHECK(busy.size() == 2 * round.size());
      paired.merge(busy);
    }
    CHECK(paired.size() == count);
    const Round all = pairs_at_distances(nodes, 1, count);
    CHECK(all.size() == count * (count - 1) / 2);
    CHECK(std::set(all.begin(), all.end()).size() == all.size());
  }
}

}  // namespace
}  // namespace colldiag::plan::network
