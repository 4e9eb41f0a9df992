#include "colldiag/logs/replay/call_merger.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "colldiag/base/text.hpp"

namespace colldiag::logs {
namespace {

struct JoinedCall {
  TimedCall timed;
  double enqueued_s = 0;            ///< by the last rank
  std::vector<std::size_t> queues;  ///< that hold it
  std::size_t heads = 0;            ///< the queues in which it is next
  bool taken = false;
};

/// Each rank's calls, as places in a list of JoinedCall.
using CallQueues = std::vector<std::vector<std::size_t>>;

/// The ranks of an alltoall may each have a count of their own.
auto identity_of(const CallRecord& record) {
  const ReplayCall& call = record.call;
  return std::tuple(record.communicator, record.number, call.collective, call.type,
                    call.collective == Collective::alltoall ? 0 : call.count, call.root, call.receiver);
}

/// Equal calls are counted from the end, since records lose their oldest calls.
CallQueues join_records(std::map<int, std::vector<CallRecord>>& records, std::vector<JoinedCall>& calls) {
  using Identity = decltype(identity_of({}));
  std::map<std::pair<Identity, int>, std::size_t> places;
  CallQueues queues;
  for (auto& [rank, own] : records) {
    std::ranges::stable_sort(own, {}, &CallRecord::enqueued_s);
    std::vector<std::size_t>& queue = queues.emplace_back();
    std::map<Identity, int> later;
    for (; !own.empty(); own.pop_back()) {
      const CallRecord& record = own.back();
      const Identity identity = identity_of(record);
      const auto [place, is_new] = places.try_emplace({identity, later[identity]++}, calls.size());
      if (is_new) calls.push_back({{record.call}});
      JoinedCall& joined = calls[place->second];
      joined.timed.call.count = std::max(joined.timed.call.count, record.call.count);
      joined.enqueued_s = std::max(joined.enqueued_s, record.enqueued_s);
      if (record.lasted_us)
        joined.timed.lasted_us =
            std::min(*record.lasted_us, joined.timed.lasted_us.value_or(*record.lasted_us));
      joined.queues.push_back(queues.size() - 1);
      queue.push_back(place->second);
    }
  }
  return queues;
}

/// Takes the earliest call that is next in all its queues; failing that, the earliest that is next in any. A
/// queue's next call is at its back.
std::vector<TimedCall> merge_queues(CallQueues queues, std::vector<JoinedCall> calls) {
  const auto entry_of = [&](std::size_t place) {
    return std::tuple(calls[place].heads < calls[place].queues.size(), calls[place].enqueued_s, place);
  };
  std::set<decltype(entry_of(0))> next;
  const auto advance = [&](std::vector<std::size_t>& queue) {
    while (!queue.empty() && calls[queue.back()].taken) queue.pop_back();
    if (queue.empty()) return;
    next.erase(entry_of(queue.back()));
    ++calls[queue.back()].heads;
    next.insert(entry_of(queue.back()));
  };
  std::ranges::for_each(queues, advance);
  std::vector<TimedCall> order;
  while (!next.empty()) {
    const std::size_t place = std::get<2>(next.extract(next.begin()).value());
    calls[place].taken = true;
    order.push_back(calls[place].timed);
    for (const std::size_t queue : calls[place].queues) {
      if (queues[queue].back() == place) advance(queues[queue]);
    }
  }
  return order;
}

}  // namespace

std::optional<int> CallMerger::group_of(const ReplayGroup& ranks) {
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (ranks.empty() || distinct.size() < ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= job_.size)
    return std::nullopt;
  const auto [entry, is_new] = group_numbers_.try_emplace(ranks, static_cast<int>(job_.groups.size()));
  if (is_new) job_.groups.push_back(ranks);
  return entry->second;
}

void CallMerger::add(int rank, const CallRecord& record) {
  constexpr std::uint64_t kLargestCount = std::uint64_t{1} << 40U;
  const ReplayCall& call = record.call;
  const auto size = static_cast<int>(job_.groups.at(static_cast<std::size_t>(call.group)).size());
  if (call.count == 0 || size == 1 || call.receiver == call.root) return;
  const auto is_member = [size](int member) { return member >= 0 && member < size; };
  if (call.count > kLargestCount || !is_member(call.root) || !is_member(call.receiver.value_or(0)))
    return leave_out("some calls", "their count, root or peer is out of range");
  records_[rank].push_back(record);
}

void CallMerger::note_rank(int rank, bool lost_earliest) {
  recorded_ranks_.insert(rank);
  lost_earliest_ = lost_earliest_ || lost_earliest;
}

void CallMerger::leave_out(const std::string& what, const std::string& why, bool required) {
  constexpr std::size_t kMaxGaps = 8;
  const Gap gap{"the replay of " + printable(what), why, required};
  if ((required || job_.left_out.size() < kMaxGaps) &&
      std::ranges::count(job_.left_out, gap.what, &Gap::what) == 0)
    job_.left_out.push_back(gap);
}

RecordedJob CallMerger::finish() && {
  std::vector<int> missing;
  for (int rank = 0; rank < job_.size; ++rank) {
    if (!recorded_ranks_.contains(rank)) missing.push_back(rank);
  }
  if (!missing.empty())
    leave_out("the calls of " + format_ranks(missing),
              "their " + job_.source + " are missing or damaged; copy them from each host", true);
  if (lost_earliest_) job_.lacked.emplace_back("the job's earliest calls");
  std::vector<JoinedCall> calls;
  CallQueues queues = join_records(records_, calls);
  job_.calls = merge_queues(std::move(queues), std::move(calls));
  return std::move(job_);
}

}  // namespace colldiag::logs
