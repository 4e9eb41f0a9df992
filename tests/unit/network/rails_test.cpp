#include <fmt/format.h>

#include <cmath>

#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/diagnose/gate/baseline.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/model/rail_matching.hpp"
#include "colldiag/plan/network/pair_search.hpp"
#include "colldiag/plan/network/rails.hpp"
#include "support/catch.hpp"

namespace colldiag::rails_test {
namespace {

/// GB/s between two endpoints of a rail; 0 if they do not connect.
using Fabric = std::function<double(const Endpoint&, const Endpoint&)>;

Report probed(int hosts, const Fabric& fabric) {
  Run run{.command = Command::check};
  for (int rank = 0; rank < hosts; ++rank) {
    const std::string name = fmt::format("h{}", rank);
    run.hosts.push_back({name, {rank}});
    run.ranks.push_back({.rank = rank, .host = name});
    HostNetwork& host = run.network.hosts.emplace_back(
        HostNetwork{name, rank, {{.name = "eth0", .address = "10.0.0.1"}}, {}, true});
    for (int rail = 0; rail < 8; ++rail)
      host.ib_ports.push_back({.device = fmt::format("mlx5_{}", rail),
                               .state = "ACTIVE",
                               .rate_gbps = 400,
                               .link_layer = "InfiniBand"});
  }
  std::vector<Survey>& rails = run.network.rdma.rails = plan::network::plan_rails(run);
  plan::network::run_surveys(
      rails, {}, [&](const std::vector<plan::network::Round>& rounds, plan::network::ProbeMode mode) {
        ++run.network.rounds;
        for (std::size_t i = 0; i < rails.size(); ++i) {
          for (const auto& pair : rounds[i]) {
            const double gbs = fabric(rails[i].endpoints[pair.a], rails[i].endpoints[pair.b]);
            for (const auto& [from, to] : {std::pair(pair.a, pair.b), std::pair(pair.b, pair.a)})
              rails[i].probes.push_back({from, to, gbs > 0 ? ProbeOutcome::pass : ProbeOutcome::dropped,
                                         mode.timed, mode.again, mode.timed ? gbs : 0});
            ++rails[i].connections;
          }
        }
        return true;
      });
  return diagnose::diagnose_run(std::move(run));
}

Fabric with_bad(const std::string& host, const std::string& port, double gbs) {
  return [=](const Endpoint& a, const Endpoint& b) {
    return (a.host == host || b.host == host) && (port.empty() || a.interface.name == port) ? gbs : 48;
  };
}

using Names = std::vector<std::string>;

TEST_CASE("one bad port is found among 4,096 hosts of 8 rails within the bound on rounds") {
  const Report report = probed(4096, with_bad("h777", "mlx5_5:1", 0));
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings[0].id.name() == "rdma-unreachable");
  CHECK(std::pair(report.findings[0].where.hosts, report.findings[0].where.devices) ==
        std::pair(Names{"h777"}, Names{"mlx5_5:1"}));
  CHECK(report.run.network.rounds <= 2 * std::log2(4096) + 4);
}

TEST_CASE("a healthy fabric, a bad host, a slow port and a bad pair are told apart") {
  const Report healthy = probed(12, with_bad("", "", 0));
  CHECK(healthy.findings.empty());
  CHECK(healthy.run.network.rounds == 3);
  const Report host = probed(12, with_bad("h3", "", 0));
  REQUIRE(host.findings.size() == 1);
  CHECK(host.findings[0].where.devices.size() == 8);
  const Report slow = probed(12, with_bad("h3", "mlx5_1:1", 6));
  CHECK(std::pair(slow.findings.at(0).id.str(), slow.findings[0].where.devices) ==
        std::pair(std::string("network-slow"), Names{"mlx5_1:1"}));
  const Report pair = probed(
      12, [](const Endpoint& a, const Endpoint& b) { return a.host == "h2" && b.host == "h9" ? 0 : 48; });
  CHECK(pair.findings.at(0).where.hosts == Names{"h2", "h9"});
}

TEST_CASE("rails that are not joined are a note, with the setting for them") {
  Run run = probed(2, with_bad("", "", 0)).run;
  run.network.rdma.cross_rail =
      Survey{.endpoints = {{"h0", 0}, {"h1", 1}}, .probes = {{0, 1, ProbeOutcome::dropped}}};
  const Report report = diagnose::diagnose_run(run);
  CHECK(report.verdict == Verdict::pass);
  CHECK(report.findings.at(0).fixes.at(0).settings == Settings{{"NCCL_CROSS_NIC", "0"}});
}

TEST_CASE("a port that cannot register GPU memory is noted with the reason") {
  Run run = probed(2, with_bad("", "", 0)).run;
  run.network.rdma.gpu_memory = {{"h0", "mlx5_0:1", "dma-buf", ""}, {"h1", "mlx5_0:1", "nvidia_peermem", ""}};
  CHECK(diagnose::diagnose_run(run).findings.empty());
  run.network.rdma.gpu_memory[1] = {"h1", "mlx5_0:1", "", "through nvidia_peermem: Bad address"};
  const Report report = diagnose::diagnose_run(run);
  CHECK(report.verdict == Verdict::pass);
  CHECK(report.findings.at(0).id.name() == "gpudirect-unavailable");
  CHECK(report.findings[0].where.hosts == Names{"h1"});
  CHECK_THAT(report.findings[0].evidence.at(0), Has("Bad address"));
}

TEST_CASE("the GID is chosen as NCCL chooses it") {
  const std::string v4 = "0000:0000:0000:0000:0000:ffff:";
  const IbPort port{.link_layer = "Ethernet",
                    .gids = {{0, "fe80:0:0:0:1:1:1:1", "IB/RoCE v1"},
                             {2, v4 + "0a00:0001", "IB/RoCE v1"},
                             {3, v4 + "0a00:0001", "RoCE v2"},
                             {5, v4 + "c0a8:0001", "RoCE v2"}}};
  CHECK(nccl_gid_index(port, {}) == 3);
  CHECK(nccl_gid_index(port, {{"NCCL_IB_ROCE_VERSION_NUM", "1"}}) == 2);
  CHECK(nccl_gid_index(port, {{"NCCL_IB_ADDR_RANGE", "192.168.0.0/16"}}) == 5);
  CHECK(nccl_gid_index(port, {{"NCCL_IB_GID_INDEX", "7"}}) == 7);
  CHECK(nccl_gid_index(port, {{"NCCL_IB_GID_INDEX", "0xb"}}) == 11);
  CHECK(nccl_gid_index(port, {}, 22005) == 0);
  const IbPort routed{.link_layer = "InfiniBand",
                      .gids = {{0, "fe80:0000:0000:0001:1:1:1:1"}, {1, "fec0:0000:00c1:0001:1:1:1:1"}}};
  CHECK(nccl_gid_index(routed, {}) == 1);
  CHECK(nccl_gid_index(routed, {}, 22105) == 0);
}

TEST_CASE("a host that lacks a port, or has one more, shifts no other port's rail") {
  const auto port = [](int name, int bus, int function) {
    return IbPort{.device = fmt::format("mlx5_{}", name),
                  .bus_id = bus == 0 ? "" : fmt::format("0000:{:02x}:00.{}", bus, function)};
  };
  const int placed = GENERATE(0, 1);
  const std::vector<IbPort> usual{port(0, placed, 1), port(2, 3 * placed, 1), port(3, 4 * placed, 1)};
  const std::vector<IbPort> other{port(7 * placed, placed, 2), port(1, 2 * placed, 2),
                                  port(2 + 7 * placed, 3 * placed, 2), port(3 + 7 * placed, 4 * placed, 2)};
  const auto pointers = [](const std::vector<IbPort>& ports) {
    std::vector<const IbPort*> list;
    for (const IbPort& each : ports) list.push_back(&each);
    return list;
  };
  const std::vector<IbPort> fewer{other[0], other[3]};
  const auto rails = match_rails({pointers(fewer), pointers(usual), pointers(other), pointers(usual), {}});
  CHECK(rails == std::vector<std::vector<std::size_t>>{{0, 2}, {0, 1, 2}, {0, 3, 1, 2}, {0, 1, 2}, {}});
}

TEST_CASE("a pod's bandwidth is expected of the adapters that it was given") {
  Run run = probed(2, with_bad("", "", 0)).run;
  CHECK(usable_hca_list(run, run.ranks[0]).empty());
  for (IbPort& port : run.network.hosts[0].ib_ports) port.withheld = port.device != "mlx5_2";
  run.network.hosts[0].ib_ports.push_back(
      {.device = "mlx5_20", .state = "ACTIVE", .link_layer = "InfiniBand", .physical_function = "mlx5_5"});
  CHECK(usable_hca_list(run, run.ranks[0]) == "=mlx5_2,mlx5_5");
}

TEST_CASE("the speed between hosts is held to the baseline") {
  const Baseline baseline = diagnose::baseline_of(probed(2, with_bad("", "", 0)).run, "good.json");
  const auto [gbs, id] =
      GENERATE(table<double, std::string>({{46, "baseline-held"}, {30, "baseline-regression"}}));
  Run run = probed(2, with_bad("h0", "", gbs)).run;
  run.baseline = baseline;
  CHECK(diagnose::diagnose_run(run).findings.at(0).id.str() == id);
}

}  // namespace
}  // namespace colldiag::rails_test
