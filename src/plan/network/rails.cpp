#include "colldiag/plan/network/rails.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/model/rail_matching.hpp"

namespace colldiag::plan::network {
namespace {

using PortSet = std::set<std::pair<std::string, std::string>>;  ///< by host and name

std::vector<const IbPort*> active_nccl_ports(const Run& run, const HostNetwork& host) {
  const Settings& settings = settings_of(run, host);
  if (to_lower(value_of(settings, "NCCL_NET")) == "socket") return {};
  std::vector<const IbPort*> ports = nccl_ib_ports(host, settings);
  std::erase_if(ports, [](const IbPort* port) { return !port->active(); });
  return ports;
}

PortSet faulty_ports(const Run& run) {
  PortSet faulty;
  for (const RdmaPortFault& fault : run.network.rdma.faults) faulty.emplace(fault.host, fault.port);
  return faulty;
}

/// The subnet of a port, as far as one host can tell; empty if it has none.
std::string subnet_of_port(const HostNetwork& host, const IbPort& port) {
  if (port.link_layer == "InfiniBand") return fmt::format("InfiniBand, SM LID {}", port.sm_lid);
  const auto found = std::ranges::find(host.interfaces, port.netdev, &Interface::name);
  return found == host.interfaces.end() || is_link_local(found->address)
             ? ""
             : subnet_of(found->address, found->prefix);
}

/// Its speed is the most that the port and its PCIe link carry.
Endpoint endpoint_of(const HostNetwork& host, const IbPort& port) {
  const double gbps = port.pcie_gbs > 0 ? std::min(port.rate_gbps, 8 * port.pcie_gbs) : port.rate_gbps;
  const int mbps = port.emulated ? 0 : static_cast<int>(std::clamp(gbps, 0.0, 1e5) * 1e3);
  return {host.host, host.rank, {.name = port_name(port), .speed_mbps = mbps}};
}

std::vector<Survey> subnets_of_one_host(const Run& run, const HostNetwork& host) {
  std::map<std::string, Survey> subnets;
  for (const IbPort* port : rail_ports(run, host))
    subnets[subnet_of_port(host, *port)].endpoints.push_back(endpoint_of(host, *port));
  subnets.erase("");
  std::vector<Survey> surveys;
  for (auto& [subnet, survey] : subnets)
    surveys.emplace_back(std::move(survey)).job = {JobKind::rdma, "/" + subnet};
  return surveys;
}

/// A rail has the name of its ports, if they have one name.
std::vector<Survey> rails_between_hosts(const Run& run) {
  const std::vector<HostNetwork>& hosts = run.network.hosts;
  std::vector<std::vector<const IbPort*>> ports;
  for (const HostNetwork& host : hosts) ports.push_back(rail_ports(run, host));
  const std::vector<std::vector<std::size_t>> numbers = match_rails(ports);
  std::vector<Survey> rails;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    for (std::size_t port = 0; port < ports[host].size(); ++port) {
      rails.resize(std::max(rails.size(), numbers[host][port] + 1));
      rails[numbers[host][port]].endpoints.push_back(endpoint_of(hosts[host], *ports[host][port]));
    }
  }
  std::set<std::string> used;
  for (std::size_t number = 0; number < rails.size(); ++number) {
    std::set<std::string> names;
    for (const Endpoint& endpoint : rails[number].endpoints) names.insert(endpoint.interface.name);
    const bool named = names.size() == 1 && used.insert(*names.begin()).second;
    rails[number].job = {JobKind::rdma, "/" + (named ? *names.begin() : fmt::format("rail {}", number))};
  }
  return rails;
}

}  // namespace

std::vector<const IbPort*> rail_ports(const Run& run, const HostNetwork& host) {
  const std::vector<const IbPort*> active = active_nccl_ports(run, host);
  std::map<std::string, double> fastest;  // by link layer
  std::map<std::string, double> total;
  double best = 0;
  double most = 0;
  for (const IbPort* port : active) {
    best = std::max(best, fastest[port->link_layer] = std::max(fastest[port->link_layer], port->rate_gbps));
    most = std::max(most, total[port->link_layer] += port->rate_gbps);
  }
  // A much slower port, or one on a slower and smaller kind of network, is for storage or the front end.
  std::vector<const IbPort*> ports;
  std::ranges::copy_if(active, std::back_inserter(ports), [&](const IbPort* port) {
    const bool main_network = fastest[port->link_layer] == best || total[port->link_layer] == most;
    return port->rate_gbps >= best / 2 && main_network && !shares_an_adapter(*port, active);
  });
  return ports;
}

std::vector<Survey> plan_rails(const Run& run) {
  const std::vector<HostNetwork>& hosts = run.network.hosts;
  std::vector<Survey> rails =
      hosts.size() == 1 ? subnets_of_one_host(run, hosts[0]) : rails_between_hosts(run);
  const PortSet faulty = faulty_ports(run);
  for (Survey& rail : rails) {
    rail.primary = rail.nccl = true;
    std::erase_if(rail.endpoints, [&](const Endpoint& end) {
      return faulty.contains({end.host, end.interface.name});
    });
  }
  std::erase_if(rails, [](const Survey& rail) { return rail.endpoints.size() < 2; });
  return rails;
}

std::vector<Survey> joined_groups(const Survey& screened) {
  std::vector<std::size_t> group_of(screened.endpoints.size());
  for (std::size_t i = 0; i < group_of.size(); ++i) group_of[i] = i;
  for (const Probe& probe : screened.probes) {
    // Damaged data has arrived too.
    if (probe.outcome != ProbeOutcome::pass && probe.outcome != ProbeOutcome::corrupt &&
        probe.outcome != ProbeOutcome::too_large)
      continue;
    const std::size_t absorbed = std::max(group_of[probe.from], group_of[probe.to]);
    const std::size_t kept = std::min(group_of[probe.from], group_of[probe.to]);
    std::ranges::replace(group_of, absorbed, kept);
  }
  std::map<std::size_t, std::vector<Endpoint>> members;
  for (std::size_t i = 0; i < group_of.size(); ++i) members[group_of[i]].push_back(screened.endpoints[i]);
  std::vector<Survey> groups;
  for (const auto& [first, endpoints] : members) {
    if (endpoints.size() < 2) continue;
    const std::string which = members.size() == 1 ? "" : ", with " + endpoints[0].interface.name;
    groups.push_back({.job = {JobKind::rdma, screened.job.suffix() + which},
                      .primary = true,
                      .nccl = true,
                      .endpoints = endpoints});
  }
  return groups;
}

std::vector<Gap> unprobed_ports(const Run& run) {
  PortSet accounted = faulty_ports(run);
  for (const Survey& rail : run.network.rdma.rails) {
    for (const Probe& probe : rail.probes) {
      if (diagnose::network::counts(rail, probe))
        accounted.emplace(rail.endpoints[probe.from].host, rail.endpoints[probe.from].interface.name);
    }
  }
  const bool alone = run.network.hosts.size() == 1;
  std::map<std::string, std::pair<std::set<std::string>, std::set<std::string>>> by_reason;
  for (const HostNetwork& host : run.network.hosts) {
    const std::vector<const IbPort*> active = active_nccl_ports(run, host);
    const std::vector<const IbPort*> rails = rail_ports(run, host);
    for (const IbPort* port : active) {
      if (accounted.contains({host.host, port_name(*port)})) continue;
      const char* why = alone ? "no probe joined them to another port of this host; run on two hosts"
                              : "no other host answered with a port in their place";
      if (std::ranges::count(rails, port) == 0) {
        why = shares_an_adapter(*port, active)
                  ? "they are SR-IOV functions of another port; to probe them, name only them in NCCL_IB_HCA"
                  : "they are slower than the host's rails; to probe them, name only them in NCCL_IB_HCA";
      }
      by_reason[why].first.insert(port_name(*port));
      by_reason[why].second.insert(host.host);
    }
  }
  std::vector<Gap> gaps;
  for (const auto& [why, places] : by_reason) {
    const auto& [ports, hosts] = places;
    gaps.push_back({fmt::format("RDMA through {} on {}", format_list({ports.begin(), ports.end()}, 12),
                                format_list({hosts.begin(), hosts.end()})),
                    why});
  }
  return gaps;
}

}  // namespace colldiag::plan::network
