#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_set>

#include "colldiag/logs/dumps/flight_records.hpp"

namespace colldiag::logs {
namespace {

using Histories = std::vector<std::vector<GroupHistory>>;

/// Gloo lists no members, so they are the ranks that show the group, or all for the default one.
void complete_groups(FlightRecords& records, const Histories& histories) {
  for (std::size_t i = 0; i < histories.size(); ++i) {
    CallGroup& group = records.groups[i];
    if (group.complete) continue;
    group.complete = group.description == "default_pg";
    if (group.complete) {
      group.ranks.resize(static_cast<std::size_t>(records.world_size));
      std::iota(group.ranks.begin(), group.ranks.end(), 0);
    } else {
      for (const GroupHistory& member : histories[i]) group.ranks.push_back(member.rank);
    }
  }
}

/// A program repeats its calls, so a recent one that never before followed its predecessor is out of order.
const RecordedCall* first_unusual_call(const RankRecord& record) {
  constexpr std::size_t kRecent = 64;
  std::unordered_set<std::uint64_t> pairs;
  std::unordered_map<std::uint32_t, int> uses;
  const RecordedCall* found = nullptr;
  std::size_t found_at = 0;
  const std::size_t size = record.calls.size();
  for (std::size_t at = 1; at < size; ++at) {
    const std::uint32_t before = record.calls[at - 1].kind;
    const bool is_new = pairs.insert(std::uint64_t{before} << 32U | record.calls[at].kind).second;
    if (++uses[before] <= 2 || !is_new || at + kRecent < size) continue;
    // One extra call makes up to three new pairs in a row.
    if (found == nullptr || at > found_at + 3) found = &record.calls[at];
    found_at = at;
  }
  return found;
}

RankCalls position_of(const FlightRecords& records, int rank, const RankRecord& record) {
  constexpr std::size_t kMaxUnfinished = 16;
  RankCalls position{.rank = rank};
  std::map<std::uint32_t, std::uint32_t> entered;
  std::map<std::uint32_t, std::uint32_t> finished;
  for (const RecordedCall& call : record.calls) {
    const CallKind& kind = records.kinds[call.kind];
    entered[kind.group] = call.number;
    if (kind.collective && call.finished) finished[kind.group] = call.number;
  }
  for (const auto& [group, number] : entered) position.entered[records.groups[group].name] = number;
  std::set<std::tuple<std::uint32_t, std::optional<int>, bool>> seen;
  for (const RecordedCall& call : record.calls) {
    const CallKind& kind = records.kinds[call.kind];
    if (call.finished || kind.operation == "coalesced" ||
        (kind.collective && call.number <= finished[kind.group]))
      continue;
    if (position.unfinished.size() < kMaxUnfinished &&
        seen.emplace(kind.group, kind.peer, kind.operation == "send").second)
      position.unfinished.push_back(records.describe(call));
  }
  if (!record.calls.empty()) position.last = records.describe(record.calls.back());
  if (const RecordedCall* call = first_unusual_call(record)) position.departure = records.describe(*call);
  return position;
}

/// Gloo's dumps do not say whether a call ended. It cannot have, if another member has not entered it.
void infer_unfinished(FlightRecords& records, const Histories& histories) {
  for (std::size_t i = 0; i < histories.size(); ++i) {
    std::uint32_t reached_by_all = histories[i].size() < records.groups[i].ranks.size() &&
                                           std::ssize(records.ranks) == records.world_size
                                       ? 0
                                       : UINT32_MAX;
    for (const GroupHistory& member : histories[i]) {
      if (!member.calls.empty()) reached_by_all = std::min(reached_by_all, member.calls.back()->number);
    }
    for (const GroupHistory& member : histories[i]) {
      RankRecord& record = records.ranks.at(member.rank);
      if (record.knows_ends) continue;
      for (const RecordedCall* call : member.calls) {
        if (call->number > reached_by_all)
          record.calls[static_cast<std::size_t>(call - record.calls.data())].finished = false;
      }
    }
  }
}

/// Whether the ranks that are in no call are all ones that come late at every step.
bool waits_for_stragglers(const JobCalls& job) {
  bool any = false;
  for (const RankCalls& rank : job.ranks) {
    if (!rank.unfinished.empty()) continue;
    if (std::ranges::count(job.late, rank.rank, &Lateness::rank) == 0) return false;
    any = true;
  }
  return any;
}

}  // namespace

Histories histories_of(const FlightRecords& records) {
  Histories by_group(records.groups.size());
  for (const auto& [rank, record] : records.ranks) {
    for (const RecordedCall& call : record.calls) {
      const CallKind& kind = records.kinds[call.kind];
      std::vector<GroupHistory>& members = by_group[kind.group];
      if (members.empty() || members.back().rank != rank) members.push_back({rank});
      std::vector<const RecordedCall*>& calls = members.back().calls;
      // A batch has several entries under one number. The first names the operation.
      const bool closes_batch = kind.operation == "coalesced";
      if (kind.collective && !closes_batch && (calls.empty() || call.number > calls.back()->number))
        calls.push_back(&call);
    }
  }
  return by_group;
}

void drop_lateness_in_part_seen(JobCalls& job) {
  const auto is_seen = [&](int rank) {
    return job.find(rank) != nullptr && job.find(rank)->presence != Presence::silent;
  };
  for (const CallGroup& group : job.groups) {
    const bool is_whole =
        (group.complete || job.source != CallSource::traces) && std::ranges::all_of(group.ranks, is_seen);
    if (is_whole || group.description == "default_pg") continue;
    std::erase_if(job.late, [&](const Lateness& late) {
      return group.name != late.call.group && std::ranges::count(group.ranks, late.rank) != 0;
    });
  }
}

JobCalls calls_of(FlightRecords records) {
  const Histories histories = histories_of(records);
  complete_groups(records, histories);
  infer_unfinished(records, histories);
  JobCalls job{.source = CallSource::dumps};
  std::multimap<std::int64_t, CallMismatch> mismatches;
  for (const std::vector<GroupHistory>& members : histories) {
    if (auto mismatch = first_mismatch(records, members)) mismatches.insert(std::move(*mismatch));
    for (Lateness& late : late_ranks(records, members)) job.late.push_back(std::move(late));
  }
  for (auto& [time, mismatch] : mismatches) job.mismatches.push_back(std::move(mismatch));

  for (int rank = 0; rank < records.world_size; ++rank) {
    const auto record = records.ranks.find(rank);
    job.ranks.push_back(record == records.ranks.end() ? RankCalls{.rank = rank, .presence = Presence::silent}
                                                      : position_of(records, rank, record->second));
  }
  job.groups = std::move(records.groups);
  drop_lateness_in_part_seen(job);
  // A short hang must not pass. A straggler gives a warning in any case, so a slow write is allowed for.
  const auto just_written = waits_for_stragglers(job) ? &RankRecord::recent : &RankRecord::fresh;
  const bool waited = std::ranges::any_of(job.ranks, [&](const RankCalls& rank) {
    return !rank.unfinished.empty() && !(records.ranks.at(rank.rank).*just_written);
  });
  job.motion = waited ? Motion::stuck : Motion::moving;
  return job;
}

}  // namespace colldiag::logs
