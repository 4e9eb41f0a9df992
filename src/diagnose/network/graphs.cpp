#include "colldiag/diagnose/network/graphs.hpp"

#include <cmath>
#include <set>

#include "colldiag/base/ip_address.hpp"

namespace colldiag::diagnose::network {
namespace {

/// NCCL's bandwidth is far steadier than one TCP stream's, and one dead rail of several costs less than half.
constexpr double kSlowNcclFraction = 0.7;

/// A NIC's own writes are as steady.
constexpr double kSlowRdmaFraction = 0.7;

/// The best result of one pair in one direction.
struct BestResult {
  bool passed = false;
  bool corrupt = false;
  double gbs = 0;
  double unhindered_gbs = 0;  ///< the most that it could have been with a CPU to itself
  int retests = 0;

  void add(bool ok, double rate, bool again, double cpu_wait = 0) {
    constexpr double kMinShareRun = 0.01;
    passed = passed || ok;
    gbs = std::max(gbs, ok ? rate : 0);
    unhindered_gbs = std::max(unhindered_gbs, ok ? rate / std::max(1 - cpu_wait, kMinShareRun) : 0);
    retests += again ? 1 : 0;
  }
};

using Bests = std::map<Pair, BestResult>;

/// Each pair's worse direction.
Bests worse_directions(const Survey& survey, bool timed, const std::vector<NodeId>& nodes) {
  std::map<std::pair<NodeId, NodeId>, BestResult> directions;
  for (const Probe& probe : survey.probes) {
    if (probe.timed != timed || probe.from == probe.to) continue;
    if (!holds(nodes, probe.from) || !holds(nodes, probe.to)) continue;
    BestResult& best = directions[{probe.from, probe.to}];
    best.add(probe.outcome == ProbeOutcome::pass, probe.gbs, probe.again, probe.cpu_wait);
    best.corrupt = best.corrupt || probe.outcome == ProbeOutcome::corrupt;
  }
  Bests pairs;
  for (const auto& [ends, best] : directions) {
    BestResult& pair = pairs.try_emplace({ends.first, ends.second}, best).first->second;
    pair.passed = pair.passed && best.passed && !best.corrupt;
    pair.gbs = std::min(pair.gbs, best.gbs);
    pair.unhindered_gbs = std::min(pair.unhindered_gbs, best.unhindered_gbs);
    pair.retests = std::max(pair.retests, best.retests);
  }
  return pairs;
}

/// The median of the nodes' best rates. Among few nodes the slow ones may spoil most pairs, so there it is
/// the upper quartile.
double usual_rate(const Bests& pairs) {
  std::map<NodeId, double> of_node;
  for (const auto& [pair, best] : pairs) {
    for (const NodeId node : {pair.a, pair.b}) of_node[node] = std::max(of_node[node], best.gbs);
  }
  constexpr std::size_t kFewNodes = 16;
  std::vector<double> rates;
  for (const auto& [node, gbs] : of_node) rates.push_back(gbs);
  if (rates.empty()) return 0;
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() < kFewNodes ? rates.size() * 3 / 4 : rates.size() / 2];
}

bool is_rail(const Survey& survey) {
  return survey.job.is(JobKind::rdma);
}

/// The least that any healthy pair gives, by the rate of the slowest NIC. One TCP stream is limited by a CPU
/// core and by clouds' quotas long before a fast NIC's rate, and a virtual NIC states none.
double least_by_rate(const Survey& survey) {
  constexpr double kRdmaShare = 0.4;
  constexpr double kTcpShare = 0.1;
  constexpr double kMostForTcpGbs = 0.025;
  constexpr int kUnstatedMbps = 1000;
  double least = survey.endpoints.empty() ? 0 : INFINITY;
  for (const Endpoint& endpoint : survey.endpoints) {
    const Interface& nic = endpoint.interface;
    const double tcp =
        std::min(kTcpShare * (nic.speed_mbps > 0 ? nic.speed_mbps : kUnstatedMbps) / 8e3, kMostForTcpGbs);
    least = std::min(least, is_rail(survey)            ? kRdmaShare * nic.speed_mbps / 8e3
                            : is_loopback(nic.address) ? 0
                                                       : tcp);
  }
  return least;
}

JudgedTests judge(std::vector<NodeId> nodes, const Bests& pairs, double slow_fraction, double least_gbs = 0) {
  JudgedTests judged{.graph = {.nodes = std::move(nodes)},
                     .usual_gbs = slow_fraction > 0 ? usual_rate(pairs) : 0};
  judged.floor_gbs = std::max(judged.usual_gbs * slow_fraction, least_gbs);
  for (const auto& [pair, best] : pairs) {
    const bool passed = best.passed && best.unhindered_gbs >= judged.floor_gbs;
    judged.graph.edges[pair] = {passed, best.retests};
    if (passed && best.gbs < judged.floor_gbs) judged.starved.push_back(pair);
  }
  return judged;
}

bool is_place(NodeId place, std::size_t count) {
  return static_cast<std::size_t>(place) < count;
}

/// Of hosts with one address, each peer reaches whichever answered its last ARP request. Once one of them has
/// been refused, no pass of any can be trusted, and no failure speaks against the peer.
void fail_shared_addresses(const Survey& survey, PairGraph& graph) {
  const auto address = [&](NodeId node) -> const std::string& {
    return survey.endpoints[node].interface.address;
  };
  std::map<std::string, int> holders;
  for (const NodeId node : graph.nodes) ++holders[address(node)];
  std::set<std::string> contested;
  for (const Probe& probe : survey.probes) {
    if (probe.outcome != ProbeOutcome::refused || !counts(survey, probe)) continue;
    if (holders[address(probe.to)] > 1) contested.insert(address(probe.to));
  }
  for (auto& [pair, edge] : graph.edges) {
    if (contested.contains(address(pair.a)) || contested.contains(address(pair.b))) edge = {false, 1};
  }
}

}  // namespace

double typical_gbs(const std::vector<Survey>& surveys) {
  constexpr double kMostCpuWait = 0.5;
  std::vector<double> rates;
  for (const Survey& survey : surveys) {
    for (const Probe& probe : survey.probes) {
      if (survey.primary && probe.timed && !probe.again && probe.gbs > 0 && probe.cpu_wait < kMostCpuWait)
        rates.push_back(probe.gbs);
    }
  }
  std::ranges::sort(rates);
  return rates.empty() ? 0 : rates[rates.size() / 2];
}

bool counts(const Survey& survey, const Probe& probe) {
  const auto reported = [&](NodeId end) {
    return is_place(end, survey.endpoints.size()) && !survey.endpoints[end].silent;
  };
  return reported(probe.from) && reported(probe.to);
}

JudgedTests judge_reach(const Survey& survey) {
  std::vector<NodeId> nodes;
  for (std::size_t i = 0; i < survey.endpoints.size(); ++i) {
    if (!survey.endpoints[i].silent) nodes.push_back(NodeId::at(i));
  }
  JudgedTests judged = judge(nodes, worse_directions(survey, false, nodes), 0);
  fail_shared_addresses(survey, judged.graph);
  return judged;
}

double shared_loss(const Survey& survey) {
  // A stream that fills its link loses a few packets too, but far fewer than this.
  constexpr double kLossy = 0.005;
  std::map<NodeId, int> lossy_lead;
  std::vector<double> losses;
  for (const Probe& probe : survey.probes) {
    if (!probe.timed || !counts(survey, probe)) continue;
    const Interface& link = survey.endpoints[probe.from].interface;
    const bool fills_link = link.speed_mbps > 0 && probe.gbs * 8e3 > 0.5 * link.speed_mbps;
    for (const NodeId end : {probe.from, probe.to})
      lossy_lead[end] += probe.loss >= kLossy && !fills_link ? 1 : -1;
    losses.push_back(probe.loss);
  }
  if (losses.empty() || std::ranges::any_of(lossy_lead, [](const auto& node) { return node.second <= 0; }))
    return 0;
  std::ranges::sort(losses);
  return losses[losses.size() / 2];
}

JudgedTests judge_speed(const Survey& survey, double slow_fraction) {
  const std::vector<NodeId> nodes = attribute(judge_reach(survey).graph).good;
  const bool wanted = slow_fraction > 0;
  if (wanted && is_rail(survey)) slow_fraction = std::max(slow_fraction, kSlowRdmaFraction);
  JudgedTests judged =
      judge(nodes, worse_directions(survey, true, nodes), slow_fraction, wanted ? least_by_rate(survey) : 0);
  if (shared_loss(survey) > 0) {
    judged.floor_gbs = 0;
    for (auto& [pair, edge] : judged.graph.edges) edge.passed = true;
  }

  // One pair has no second partner to confirm it, and a busy host can spoil a measurement or two.
  judged.graph.retests_to_blame = 2;
  return judged;
}

JudgedTests judge_nccl_pairs(const Narrowing& narrowing) {
  std::set<NodeId> nodes;
  Bests pairs;
  for (const GroupTest& test : narrowing.tests) {
    if (test.nodes.size() != 2 || !test.nic.empty()) continue;
    const Pair pair(test.nodes[0], test.nodes[1]);
    if (pair.a.number() < 0 || pair.a == pair.b || !is_place(pair.b, narrowing.nodes.size())) continue;
    nodes.insert({pair.a, pair.b});
    BestResult& best = pairs[pair];
    best.add(test.passed, test.gbs, test.again);
    best.corrupt = best.corrupt || test.corrupt;
    best.passed = best.passed && !best.corrupt;
  }
  return judge({nodes.begin(), nodes.end()}, pairs, narrowing.slow ? kSlowNcclFraction : 0);
}

std::vector<NodeId> failed_alone(const Narrowing& narrowing) {
  std::set<NodeId> failed;
  bool some_work = false;
  for (const GroupTest& test : narrowing.tests) {
    some_work = some_work || test.passed;
    if (test.passed || test.nodes.size() != 1) continue;
    if (static_cast<std::size_t>(test.nodes[0]) < narrowing.nodes.size()) failed.insert(test.nodes[0]);
  }
  return some_work ? std::vector(failed.begin(), failed.end()) : std::vector<NodeId>();
}

std::vector<Fault> faults_of(const JudgedTests& judged) {
  return faults_of(judged.graph, attribute(judged.graph));
}

bool joins_all_hosts(const Survey& survey) {
  const JudgedTests judged = judge_reach(survey);
  return attribute(judged.graph).good.size() == survey.endpoints.size() && faults_of(judged).empty();
}

}  // namespace colldiag::diagnose::network
