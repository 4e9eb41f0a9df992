#include <fmt/format.h>

#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/diagnose/network/wording.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose::network {
namespace {

Trial tcp_trial(const Survey& survey, const char* test) {
  Trial trial{.backend = Backend::tcp, .collective = test, .status = Status::pass, .job = survey.job};
  trial.transport.observed = {"socket"};
  trial.purpose = survey.primary ? Purpose::defaults : Purpose::forced;
  for (const Endpoint& endpoint : survey.endpoints) {
    if (!endpoint.silent) trial.ranks.push_back(endpoint.rank);
  }
  return trial;
}

std::vector<NodeId> nodes_in(const std::vector<Fault>& faults) {
  std::set<NodeId> nodes;
  for (const Fault& fault : faults) nodes.insert(fault.nodes.begin(), fault.nodes.end());
  return {nodes.begin(), nodes.end()};
}

template <class Predicate>
std::size_t count_probes(const Survey& survey, Predicate matches) {
  return static_cast<std::size_t>(
      std::count_if(survey.probes.begin(), survey.probes.end(),
                    [&](const Probe& probe) { return counts(survey, probe) && matches(probe); }));
}

Trial reach_trial(const Survey& survey) {
  const std::string& cut_short = survey.cut_short;
  Trial trial = tcp_trial(survey, "reachability");
  const JudgedTests judged = judge_reach(survey);
  const std::vector<NodeId> suspects = nodes_in(faults_of(judged));
  const std::string through = "through " + format_list(interface_names(survey, judged.graph.nodes));
  if (!suspects.empty()) {
    trial.status = Status::fail;
    trial.detail = format_list(hosts_at(survey, suspects)) + ", " + through;
  } else if (judged.graph.edges.empty() || !cut_short.empty()) {
    trial.status = Status::skipped;
    trial.detail = cut_short.empty() ? "fewer than two hosts answered" : cut_short;
  } else {
    const std::size_t timed = count_probes(survey, [](const Probe& probe) { return probe.timed; });
    const std::size_t lost =
        count_probes(survey, [](const Probe& p) { return !p.timed && p.outcome != ProbeOutcome::pass; });
    trial.detail = fmt::format("{} among {} {}", count_of(survey.connections - timed, "connection"),
                               count_of(trial.ranks.size(), "host"), through);
    if (lost > 0) trial.detail += fmt::format("; {} passed only when repeated", lost);
  }
  return trial;
}

double median_latency_us(const Survey& survey) {
  std::vector<double> latencies;
  for (const Probe& probe : survey.probes) {
    if (probe.timed && probe.latency_us > 0) latencies.push_back(probe.latency_us);
  }
  std::sort(latencies.begin(), latencies.end());
  return latencies.empty() ? 0 : latencies[latencies.size() / 2];
}

Trial speed_trial(const Survey& survey, const JudgedTests& judged) {
  Trial trial = tcp_trial(survey, "bandwidth");
  trial.detail =
      fmt::format("{} a stream, latency {:.0f} us", format_gbs(judged.usual_gbs), median_latency_us(survey));
  const std::vector<NodeId> suspects = nodes_in(faults_of(judged));
  if (suspects.empty()) return trial;
  const bool broke =
      count_probes(survey, [](const Probe& p) { return p.timed && p.outcome != ProbeOutcome::pass; }) > 0;
  if (broke) trial.status = Status::fail;
  trial.detail += (broke ? "; failed: " : "; slow: ") + format_list(hosts_at(survey, suspects));
  return trial;
}

Gap starved_pairs_gap(const Survey& survey, const JudgedTests& speed) {
  std::vector<std::string> pairs;
  for (const Pair& pair : speed.starved) pairs.push_back(join(hosts_at(survey, {pair.a, pair.b}), " with "));
  return {"TCP bandwidth of " + format_list(pairs),
          "the probes mostly waited for a CPU, so something else is busy there"};
}

/// One row for all the other networks that were tried.
std::optional<Trial> other_networks_trial(const std::vector<Survey>& surveys) {
  std::optional<Trial> trial;
  std::map<std::string, std::vector<std::string>> names;
  for (const Survey& survey : surveys) {
    const JudgedTests judged = judge_reach(survey);
    if (survey.primary || judged.graph.edges.empty()) continue;
    if (!trial) trial = tcp_trial(survey, "other interfaces");
    const bool works = faults_of(judged).empty();
    const bool used = survey.nccl || survey.mpi;
    if (!works && used) trial->status = Status::fail;
    names[works  ? "passed"
          : used ? "failed"
                 : "failed but not in use"]
        .push_back(join(interface_names(survey, judged.graph.nodes), "/"));
  }
  for (const auto& [result, list] : names) {
    trial->detail += (trial->detail.empty() ? "" : "; ") + format_list(list) + " " + result;
  }
  return trial;
}

}  // namespace

}  // namespace colldiag::diagnose::network

void colldiag::diagnose::derive_tcp_trials(Run& run) {
  using namespace network;
  if (run.network.surveys.empty()) return;
  std::erase_if(run.trials, [](const Trial& trial) {
    return trial.backend == Backend::tcp && trial.job != JobKind::torch_start;
  });
  std::erase_if(run.pairs, [](const PairResult& pair) { return pair.backend == Backend::tcp; });
  std::vector<Trial> trials;
  for (const Survey& survey : run.network.surveys) {
    if (!survey.primary) continue;
    trials.push_back(reach_trial(survey));
    if (trials.back().status == Status::skipped)
      add_gap(run, {"TCP between the hosts", trials.back().detail, true});
    const JudgedTests speed = judge_speed(survey, run.profile.value_or(Profile{}).network.slow_fraction);
    if (!speed.graph.edges.empty()) trials.push_back(speed_trial(survey, speed));
    if (!speed.starved.empty()) add_gap(run, starved_pairs_gap(survey, speed));
    for (PairResult& pair : pair_results(survey)) run.pairs.push_back(std::move(pair));
  }
  if (auto trial = other_networks_trial(run.network.surveys)) trials.push_back(std::move(*trial));
  run.trials.insert(run.trials.begin(), trials.begin(), trials.end());
}
