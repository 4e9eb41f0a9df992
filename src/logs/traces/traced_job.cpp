#include "colldiag/logs/traces/traced_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"

namespace colldiag::logs {
namespace {

/// A process may drive several GPUs, each of which is a rank.
using RankPlace = std::pair<const ProcessTrace*, std::string>;

RankPlace place_of(const TracedMember& member) {
  return {member.process, member.own->devices.gpu};
}

/// By the launcher's variables if they tell all ranks apart, and else by the largest communicator.
std::map<RankPlace, int> number_ranks(const std::vector<TracedGroup>& groups, int& size) {
  std::map<RankPlace, int> numbers;
  std::set<int> distinct;
  for (const TracedGroup& group : groups) {
    for (const auto& [rank, member] : group.members) {
      numbers[place_of(member)] = member.process->rank.value_or(-1);
      distinct.insert(member.process->rank.value_or(-1));
      size = std::max(size, member.process->size);
    }
  }
  if (groups.empty() ||
      (distinct.size() == numbers.size() && !distinct.contains(-1) && size >= groups[0].size))
    return numbers;
  int unnumbered = kFirstUnnumbered;
  for (auto& [place, number] : numbers) number = unnumbered++;
  size = std::max(groups[0].size, static_cast<int>(numbers.size()));
  if (groups[0].size < size) return numbers;
  for (const auto& [rank, member] : groups[0].members) numbers[place_of(member)] = rank;
  return numbers;
}

/// A trace says when its process ended only if that called exit(), or closed a communicator.
void set_motion(const TracedJob& traced, double span_s, JobCalls& job) {
  bool moves = false;
  bool have_ended = true;
  for (const ProcessTrace* process : traced.processes) {
    moves = moves || (process->read_s && *process->read_s - process->active_s() < span_s);
    have_ended = have_ended && process->exited_s;
  }
  bool any_waits = false;
  for (const TracedGroup& group : traced.groups) {
    for (const auto& [rank, member] : group.members) {
      if (job.find(member.rank)->unfinished.empty()) continue;
      any_waits = true;
      job.observed_s = std::max(job.observed_s, member.process->alive_s() - member.process->active_s());
    }
  }
  job.motion = moves                       ? Motion::moving
               : !any_waits                ? Motion::paused
               : job.observed_s >= kQuietS ? Motion::stuck
               : have_ended                ? Motion::paused
                                           : Motion::unknown;
  if (job.motion != Motion::stuck) job.observed_s = 0;
}

}  // namespace

TracedJob::TracedJob(const std::vector<const ProcessTrace*>& traces) : processes(traces) {
  std::map<std::pair<std::string_view, int>, TracedGroup> by_hash;
  for (const ProcessTrace* process : traces) {
    const double active_s = process->active_s();
    for (const TracedCommunicator& own : process->communicators) {
      TracedGroup& group =
          by_hash.try_emplace({own.hash, own.size}, TracedGroup{own.hash, own.size}).first->second;
      group.members[own.rank] = {process, &own};
      group.is_abandoned = group.is_abandoned || (own.closed_s && active_s > *own.closed_s + kQuietS);
    }
  }
  for (auto& [hash, group] : by_hash) groups.push_back(std::move(group));
  // Of equal ones, the busiest.
  std::ranges::sort(groups, std::greater{}, [](const TracedGroup& group) {
    return std::tuple(group.size, group.members.begin()->second.own->collectives,
                      std::string_view(group.name));
  });
  const std::map<RankPlace, int> numbers = number_ranks(groups, size);
  for (TracedGroup& group : groups) {
    for (auto& [rank, member] : group.members) member.rank = numbers.at(place_of(member));
  }
}

std::optional<int> TracedJob::rank_of(const TracedGroup& group, int member) const {
  if (const auto known = group.members.find(member); known != group.members.end()) return known->second.rank;
  const auto& [first, any] = *group.members.begin();
  return group.size == size && any.rank == first ? std::optional(member) : std::nullopt;
}

Call describe(const TracedJob& traced, const TracedGroup& group, const TracedKind& kind,
              std::int64_t number) {
  Call call{.group = group.name, .number = number, .operation = kind.operation, .replayed = kind.replayed};
  if (kind.count > 0)
    call.data = fmt::format("{} x {}", kind.count, kind.type.empty() ? "ncclUint8" : kind.type);
  if (!kind.is_transfer()) return call;
  call.number = 0;
  call.operation = to_lower(kind.operation);
  call.peer = traced.rank_of(group, kind.peer);
  return call;
}

JobCalls calls_of(const std::vector<const ProcessTrace*>& traces, double span_s) {
  return calls_of(TracedJob(traces), span_s);
}

JobCalls calls_of(const TracedJob& traced, double span_s) {
  JobCalls job{.source = CallSource::traces, .size = traced.size};
  for (const TracedGroup& group : traced.groups) {
    CallGroup& listed = job.groups.emplace_back(CallGroup{.name = group.name, .complete = group.is_whole()});
    for (const auto& [rank, member] : group.members) listed.ranks.push_back(member.rank);
    std::ranges::sort(listed.ranks);
  }
  add_positions(traced, job);
  set_motion(traced, span_s, job);
  compare_calls(traced, job);
  if (job.motion != Motion::paused) job.links = stalled_connections(traced, job);
  if (job.links.empty()) job.links = slow_connections(traced);
  job.traffic = traffic_of(traced);
  return job;
}

std::vector<Gap> gaps_in(const std::vector<const ProcessTrace*>& traces, const JobCalls& job, bool has_more) {
  std::vector<Gap> gaps;
  const auto any = [&](auto has) {
    return std::ranges::any_of(traces, [&](const ProcessTrace* trace) { return has(*trace); });
  };
  if (any([](const ProcessTrace& trace) {
        return trace.dropped_communicators > 0 || trace.dropped_steps > 0;
      }))
    gaps.push_back({"some communicators or connections", "a rank has more of them than its trace holds"});
  if (std::ssize(job.ranks) < job.size)
    gaps.push_back({fmt::format("{} of the job's {} ranks", job.size - std::ssize(job.ranks), job.size),
                    "their traces were not given; copy COLLDIAG_TRACE_DIR from each host", !has_more});
  const auto is_left_open = [](const ProcessTrace& trace) {
    return !trace.exited_s && !std::ranges::all_of(trace.communicators, [](const TracedCommunicator& own) {
      return own.closed_s.has_value();
    });
  };
  if (job.motion == Motion::unknown) {
    gaps.push_back({"for how long ranks waited",
                    has_more ? "neither the traces nor the logs show it"
                             : "the traces do not show when they were ended; give explain the job's logs too",
                    true});
  } else if (std::ranges::none_of(job.ranks, [](const RankCalls& rank) { return rank.last.has_value(); })) {
    gaps.push_back({"the job's calls", "the traces hold none", !has_more});
  } else if (job.motion == Motion::paused && !has_more && any(is_left_open)) {
    gaps.push_back({"how the job ended",
                    "no rank waits in a call, and not all have exited; give explain the job's logs too",
                    true});
  }
  return gaps;
}

}  // namespace colldiag::logs
