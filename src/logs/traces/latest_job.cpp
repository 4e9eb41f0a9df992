// One folder gathers the traces of many jobs.

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "colldiag/logs/traces/trace_reader.hpp"

namespace colldiag::logs {
namespace {

/// Processes that are joined by communicators.
struct TraceGroup {
  std::vector<std::size_t> members;
  std::set<int> ranks;
  int size = 0;
  double began_s = 0;
  double ended_s = 0;
};

std::vector<TraceGroup> joined_traces(const std::vector<ProcessTrace>& traces) {
  std::vector<std::size_t> leaders(traces.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](std::size_t at) {
    while (leaders[at] != at) at = leaders[at] = leaders[leaders[at]];
    return at;
  };
  std::map<std::string_view, std::size_t> first_with;
  for (std::size_t at = 0; at < traces.size(); ++at) {
    for (const TracedCommunicator& own : traces[at].communicators)
      leaders[leader_of(at)] = leader_of(first_with.try_emplace(own.hash, at).first->second);
  }
  std::map<std::size_t, TraceGroup> by_leader;
  for (std::size_t at = 0; at < traces.size(); ++at) {
    const ProcessTrace& trace = traces[at];
    TraceGroup& group = by_leader[leader_of(at)];
    group.began_s = group.members.empty() ? trace.began_s : std::min(group.began_s, trace.began_s);
    group.ended_s = std::max(group.ended_s, trace.began_s + trace.alive_s());
    group.members.push_back(at);
    group.size = trace.size;
    if (trace.rank) group.ranks.insert(*trace.rank);
  }
  std::vector<TraceGroup> groups;
  for (auto& [leader, group] : by_leader) groups.push_back(std::move(group));
  return groups;
}

}  // namespace

std::size_t keep_latest_job(std::vector<ProcessTrace>& traces) {
  std::erase_if(traces, [](const ProcessTrace& trace) { return trace.communicators.empty(); });
  // Of two copies of one file, the later counts.
  const auto file_of = [](const ProcessTrace& trace) {
    return std::tie(trace.host, trace.pid, trace.began_s);
  };
  std::ranges::sort(traces, {},
                    [&](const ProcessTrace& trace) { return std::pair(file_of(trace), -trace.alive_s()); });
  const auto is_copy = [&](const ProcessTrace& a, const ProcessTrace& b) { return file_of(a) == file_of(b); };
  traces.erase(std::unique(traces.begin(), traces.end(), is_copy), traces.end());

  std::vector<TraceGroup> groups = joined_traces(traces);
  std::ranges::sort(groups, std::greater{}, &TraceGroup::began_s);
  std::vector<ProcessTrace> kept;
  std::set<int> ranks;
  for (const TraceGroup& group : groups) {
    // A job need not have one communicator of all its ranks.
    const bool is_beside = group.size > 1 && group.size == groups[0].size &&
                           group.ended_s >= groups[0].began_s &&
                           std::ranges::none_of(group.ranks, [&](int rank) { return ranks.contains(rank); });
    if (&group != groups.data() && !is_beside) continue;
    ranks.insert(group.ranks.begin(), group.ranks.end());
    for (const std::size_t member : group.members) kept.push_back(std::move(traces[member]));
  }
  const std::size_t others = traces.size() - kept.size();
  traces = std::move(kept);
  return others;
}

}  // namespace colldiag::logs
