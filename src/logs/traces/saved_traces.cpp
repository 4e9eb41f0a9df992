// Trace files tell neither when they were copied nor when their processes were killed.

#include <algorithm>
#include <utility>

#include "colldiag/logs/traces/traced_links.hpp"
#include "colldiag/model/trace_file.hpp"

namespace colldiag::logs {
namespace {

/// The latest collective that some member has finished, and that none finishes alone. An abort ends one more.
std::int64_t made_by_all(const TracedGroup& group) {
  std::int64_t made = 0;
  for (const auto& [rank, member] : group.members) {
    std::int64_t previous = 0;
    for (const TracedCall& call : member.own->calls) {
      const std::string& operation = member.own->kind_of(call).operation;
      if (call.lasted_us >= 0 && (operation.starts_with("All") || operation == "ReduceScatter"))
        made = std::max(made, std::exchange(previous, call.number));
    }
  }
  return made;
}

/// Some file lacks a call that its peers have finished, or a step that they have received.
bool has_outdated_copy(const TracedGroup& group) {
  const auto is_copy = [](const TracedMember& member) {
    return !member.process->read_s && !member.own->closed_s && member.process->dropped_steps == 0;
  };
  const auto lacks_calls = [&, made = made_by_all(group)](const auto& member) {
    return is_copy(member.second) && member.second.own->collectives < made;
  };
  const auto lacks_steps = [&](const TracedLink& link) {
    return link.sender && link.receiver && is_copy(*link.sender.member) &&
           link.sender.connection->steps[trace::kSendReady] <
               link.receiver.connection->steps[trace::kRecvArrived];
  };
  return std::ranges::any_of(group.members, lacks_calls) || std::ranges::any_of(links_of(group), lacks_steps);
}

}  // namespace

JobCalls calls_in_files(const std::vector<const ProcessTrace*>& traces, Motion by_logs, bool has_logs,
                        std::vector<Gap>& gaps) {
  const TracedJob traced(traces);
  JobCalls job = calls_of(traced, kQuietS);
  const bool is_outdated = std::ranges::any_of(traced.groups, has_outdated_copy);
  if (job.motion == Motion::unknown) job.motion = by_logs;
  if (is_outdated) job.motion = Motion::paused;
  if (job.motion == Motion::paused) job.links = slow_connections(traced);
  gaps = gaps_in(traces, job, has_logs);
  if (is_outdated)
    gaps = {{"who waits for whom",
             "the job went on while its traces were copied; run `colldiag attach` beside it, or copy them "
             "once it has stopped",
             true}};
  return job;
}

}  // namespace colldiag::logs
