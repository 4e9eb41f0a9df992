#include <fmt/format.h>

#include <set>

#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/network/rules.hpp"
#include "colldiag/diagnose/network/wording.hpp"
#include "colldiag/model/local_networks.hpp"
#include "colldiag/model/network_choice.hpp"

namespace colldiag::diagnose::network {
namespace {

/// The default pools of Docker's and Podman's bridges, and the addresses of their rootless networks.
bool in_container_pool(const Interface& interface) {
  const AddressUse use = address_use(interface.address);
  if (interface.driver == "tun") return use == AddressUse::rootless_pool;
  return interface.driver == "veth" && (use == AddressUse::default_bridge || use == AddressUse::bridge_pool);
}

/// Why an interface probably cannot reach other hosts; empty if nothing speaks against it.
std::string why_host_local(const Interface& interface) {
  if (is_loopback(interface.address)) return "the loopback interface";
  if (is_link_local(interface.address)) return "an interface with only a link-local address";
  if (in_container_pool(interface))
    return "a " + interface.driver + " with an address from a container runtime's pool";
  return interface.driver == "bridge" ? "a bridge" : "";
}

/// Those of the fault's nodes' addresses that several hosts have, each with the places of those hosts.
std::map<std::string, std::vector<NodeId>> shared_addresses(const Symptoms& symptoms) {
  const std::vector<Endpoint>& endpoints = symptoms.survey.endpoints;
  std::map<std::string, std::vector<NodeId>> places;
  for (const NodeId node : symptoms.fault.nodes) places[endpoints[node].interface.address];
  for (std::size_t i = 0; i < endpoints.size(); ++i) {
    const auto found = places.find(endpoints[i].interface.address);
    if (found != places.end()) found->second.push_back(NodeId::at(i));
  }
  std::erase_if(places, [](const auto& entry) { return entry.second.size() < 2; });
  return places;
}

/// Whether the failing hosts chose an interface on another subnet than any of the good hosts did.
bool chose_another_subnet(const Symptoms& symptoms) {
  const auto subnet = [&](NodeId node) {
    const Interface& interface = symptoms.survey.endpoints[node].interface;
    return subnet_of(interface.address, interface.prefix);
  };
  std::set<std::string> good;
  for (const NodeId node : symptoms.attribution.good) good.insert(subnet(node));
  // In a routed network every host may have a subnet of its own.
  return good.size() <= 1 && !good.contains(subnet(symptoms.fault.nodes[0]));
}

}  // namespace

std::optional<Fix> working_interface_fix(const Run& run, FixKind kind) {
  for (const Survey& survey : run.network.surveys) {
    if (survey.ifname.empty() || !joins_all_hosts(survey)) continue;
    return setting_fix(run, kind, {{kSocketIfname, survey.ifname}}, "TCP probes pass there");
  }
  return std::nullopt;
}

bool blame_interface(const Run& run, const Symptoms& symptoms, Finding& finding) {
  const Survey& survey = symptoms.survey;
  const Interface& chosen = survey.endpoints[symptoms.fault.nodes[0]].interface;
  const auto shared = shared_addresses(symptoms);
  const std::optional<Fix> other_interface = working_interface_fix(run, FixKind::repair);
  const std::string doubt = why_host_local(chosen);
  const bool misplaced = chose_another_subnet(symptoms) && (other_interface || !doubt.empty());
  if (shared.empty() && !misplaced) return false;

  std::set<NodeId> places;
  std::vector<std::string> evidence;
  for (const auto& [address, holders] : shared) {
    places.insert(holders.begin(), holders.end());
    if (evidence.size() < 2)
      evidence.push_back(address + " is the address of " + format_list(hosts_at(survey, holders)));
  }
  // An ordinary interface on which only some hosts clash is the right one, wrongly set up.
  const bool conflict = doubt.empty() && !places.empty() && places.size() < survey.endpoints.size();
  if (!conflict || symptoms.fault.shape != Fault::Shape::everyone) {
    places.insert(symptoms.fault.nodes.begin(), symptoms.fault.nodes.end());
  }
  if (!doubt.empty()) evidence.push_back(fmt::format("{} ({}) is {}", chosen.name, chosen.address, doubt));
  finding.evidence.insert(finding.evidence.begin(), evidence.begin(), evidence.end());
  const std::vector<NodeId> nodes(places.begin(), places.end());
  finding.where = where_hosts(run, hosts_at(survey, nodes), interface_names(survey, nodes));

  const bool contained = survey.primary && in_container_pool(chosen);

  finding.id = contained ? FindingId("container-bridge-network") : FindingId("wrong-socket-interface");
  const char* user = survey.primary ? "NCCL picks"
                     : !survey.mpi  ? "NCCL may also use"
                     : survey.nccl  ? "NCCL and MPI may also use"
                                    : "MPI over TCP also uses";
  finding.summary =
      fmt::format("{} {} ({}), which cannot reach the other hosts", user, chosen.name, chosen.address);
  if (contained) finding.summary += ": it is on the container runtime's own bridge";
  if (conflict)
    finding.summary =
        fmt::format("{} have the same address on {}", format_list(finding.where.hosts), chosen.name);
  finding.fixes = entry_of(finding.id).fixes(run);
  if (conflict) finding.fixes = {repair("give each host an address of its own on " + chosen.name)};
  if (other_interface && !conflict && !contained) finding.fixes.clear();
  if (other_interface) finding.fixes.insert(finding.fixes.begin(), *other_interface);
  return true;
}

}  // namespace colldiag::diagnose::network
