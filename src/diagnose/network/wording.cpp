#include "colldiag/diagnose/network/wording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include <map>
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/diagnose/network/host_list.hpp"

namespace colldiag::diagnose::network {

std::vector<std::string> hosts_at(const Survey& survey, const std::vector<NodeId>& places) {
  std::vector<std::string> hosts;
  for (const NodeId place : places) hosts.push_back(survey.endpoints[place].host);
  return hosts;
}

std::vector<std::string> interface_names(const Survey& survey, const std::vector<NodeId>& places) {
  std::set<std::string> names;
  for (const NodeId place : places) names.insert(survey.endpoints[place].interface.name);
  return {names.begin(), names.end()};
}

std::string describe_failure(const Probe& probe) {
  if (probe.outcome == ProbeOutcome::too_large && probe.passing_mtu > 0) {
    return fmt::format("too large to pass (packets of {} bytes arrive; full-sized ones are dropped)",
                       probe.passing_mtu);
  }
  const std::string_view word = probe.outcome == ProbeOutcome::no_route ? "no route" : name_of(probe.outcome);
  return fmt::format("{} ({})", word, probe.error);
}

std::string describe_usual_speed(const Endpoint& slow, const JudgedTests& judged) {
  if (judged.usual_gbs >= judged.floor_gbs) return "other pairs reach " + format_gbs(judged.usual_gbs);
  const Interface& nic = slow.interface;
  return nic.speed_mbps > 0 ? fmt::format("{} can carry {}", nic.name, format_gbs(nic.speed_mbps / 8e3))
                            : "any NIC of 1 Gb/s gives ten times that";
}

Where where_hosts(const Run& run, std::vector<std::string> hosts, std::vector<std::string> devices) {
  const std::set<std::string> named(hosts.begin(), hosts.end());
  Where where{.hosts = std::move(hosts), .devices = std::move(devices)};
  for (const RankFacts& facts : run.ranks) {
    if (named.contains(facts.host)) where.ranks.push_back(facts.rank);
  }
  return where;
}

Fix leave_out_fix(const Run& run, const std::vector<std::string>& hosts) {
  Fix fix =
      workaround(fmt::format("run without {}: sbatch {}, or mpirun --hostfile with the file that "
                             "--good-hosts writes",
                             hosts.size() == 1 ? "it" : "them", slurm_exclude(hosts)));
  // A job that still fails may have a second fault, which says nothing against this fix.
  if (run.network.narrowing && run.network.narrowing->rest_passed == true) fix.verified = true;
  return fix;
}

std::vector<PairResult> pair_results(const Survey& survey) {
  std::vector<PairResult> pairs;
  std::map<std::pair<NodeId, NodeId>, const Probe*> shown;
  const auto weight = [](const Probe& p) {
    return std::tuple(p.outcome == ProbeOutcome::corrupt, p.timed, p.outcome == ProbeOutcome::pass, p.gbs);
  };
  for (const Probe& probe : survey.probes) {
    if (!counts(survey, probe)) continue;
    const Probe*& best = shown[{probe.from, probe.to}];
    if (best == nullptr || weight(probe) >= weight(*best)) best = &probe;
  }
  for (const auto& [ends, probe] : shown) {
    const bool passed = probe->outcome == ProbeOutcome::pass;
    pairs.push_back({.from = survey.endpoints[ends.first].host,
                     .to = survey.endpoints[ends.second].host,
                     .status = passed ? Status::pass : Status::fail,
                     .gbs = probe->gbs,
                     .latency_us = probe->latency_us,
                     .detail = passed ? "" : describe_failure(*probe)});
  }
  return pairs;
}

}  // namespace colldiag::diagnose::network
