// In which calls each rank is. Kernel events say so; where NCCL gave none, counts and open steps do.

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/logs/traces/traced_job.hpp"
#include "colldiag/model/trace_file.hpp"

namespace colldiag::logs {
namespace {

/// How far one member's GPU has got in one communicator.
struct GpuPosition {
  std::vector<const TracedCall*> running;
  const TracedCall* queued = nullptr;  ///< the next, if all before it have finished
  std::int64_t entered = 0;            ///< collectives
  bool is_exact = true;
};

/// A step of its collectives has not reached that stage.
bool has_step_before(const TracedCommunicator& own, std::size_t stage) {
  return std::ranges::any_of(own.connections, [&](const TracedConnection& end) {
    return end.rank == own.rank && !end.transfers && end.steps[0] > end.steps[stage];
  });
}

GpuPosition gpu_position_in(const TracedCommunicator& own) {
  GpuPosition position{.entered = own.collectives};
  const auto after_started = std::find_if(own.calls.rbegin(), own.calls.rend(), [](const TracedCall& call) {
                               return call.queued_us >= 0;
                             }).base();
  for (auto call = own.calls.begin(); call != after_started; ++call) {
    if (call->queued_us >= 0 && call->lasted_us == TracedCall::kNotYet) position.running.push_back(&*call);
  }
  // A communicator's collectives run in order, so one that has ended implies those before it.
  if (after_started != own.calls.begin() && (after_started - 1)->lasted_us >= 0)
    std::erase_if(position.running,
                  [&](const TracedCall* call) { return !own.kind_of(*call).is_transfer(); });
  const bool has_more = after_started != own.calls.end();
  // NCCL may report the end of a graph's kernel too early. It runs while a step lacks its data.
  static_assert(int{trace::kSendReady} == int{trace::kRecvArrived});
  if (!has_more && position.running.empty() && !own.calls.empty() && own.kind_of(own.calls.back()).replayed &&
      has_step_before(own, trace::kRecvArrived))
    position.running = {&own.calls.back()};
  position.is_exact =
      !has_more || !position.running.empty() || after_started->queued_us == TracedCall::kNotYet;
  if (!position.is_exact || !has_more) return position;
  if (position.running.empty()) position.queued = &*after_started;
  const auto next = std::find_if(after_started, own.calls.end(),
                                 [&](const TracedCall& call) { return !own.kind_of(call).is_transfer(); });
  if (next != own.calls.end()) position.entered = next->number - 1;
  return position;
}

std::int64_t transfers_with(const TracedCommunicator& own, int peer, bool sends) {
  const auto counted = std::ranges::lower_bound(own.peers, peer, {}, &TracedPeer::peer);
  return counted == own.peers.end() || counted->peer != peer ? 0 : sends ? counted->sends : counted->receives;
}

class GroupPositions {
 public:
  GroupPositions(const TracedJob& traced, const TracedGroup& group) : traced_(traced), group_(group) {
    for (const auto& [rank, member] : group.members) {
      const GpuPosition& position = positions_[rank] = gpu_position_in(*member.own);
      slowest_ = std::min(slowest_, position.entered);
    }
  }

  void add_to(const TracedMember& member, RankCalls& rank) const {
    constexpr std::size_t kMostListed = 16;
    const TracedCommunicator& own = *member.own;
    const GpuPosition& position = positions_.at(own.rank);
    rank.entered[group_.name] = position.entered;
    if (group_.is_abandoned) return;
    std::vector<Call> calls = position.is_exact ? running_calls(own, position) : calls_by_counts(own);
    if (own.connecting) calls.push_back({.group = group_.name, .operation = "its first send or receive"});
    for (Call& call : calls) {
      if (rank.unfinished.size() < kMostListed) rank.unfinished.push_back(std::move(call));
    }
    // A process that was stopped or killed sees no kernel start either.
    if (position.queued == nullptr || member.process->alive_s() < own.active_s + kQuietS) return;
    const Call call = describe(traced_, group_, own.kind_of(*position.queued), position.queued->number);
    rank.delay = Delay::kernel;
    rank.reason = fmt::format(
        "has enqueued its {}, and its GPU has not started that, since an earlier kernel "
        "has not ended",
        call.operation);
  }

 private:
  /// A batch of sends and receives ends as one, so some of it may be over already.
  bool is_answered(const TracedCommunicator& own, const TracedCall& call) const {
    const TracedKind& kind = own.kind_of(call);
    const auto peer = group_.members.find(kind.peer);
    if (!kind.is_transfer() || call.number == 0 || peer == group_.members.end()) return false;
    const GpuPosition& there = positions_.at(kind.peer);
    return there.is_exact && there.queued == nullptr &&
           transfers_with(*peer->second.own, own.rank, kind.operation == "Recv") >= call.number;
  }

  std::vector<Call> running_calls(const TracedCommunicator& own, const GpuPosition& position) const {
    std::vector<const TracedCall*> open = position.running;
    std::erase_if(open, [&](const TracedCall* call) { return is_answered(own, *call); });
    std::vector<Call> calls;
    for (const TracedCall* call : open.empty() ? position.running : open) {
      calls.push_back(describe(traced_, group_, own.kind_of(*call), call->number));
      if (!own.kind_of(*call).is_transfer()) break;
    }
    return calls;
  }

  std::vector<Call> calls_by_counts(const TracedCommunicator& own) const {
    std::vector<Call> calls;
    if (own.collectives > slowest_ || has_step_before(own, trace::kStages - 1)) {
      const std::int64_t number = std::min(own.collectives, slowest_ + 1);
      const auto call = std::ranges::find_if(own.calls, [&](const TracedCall& any) {
        return any.number == number && !own.kind_of(any).is_transfer();
      });
      calls.push_back(
          describe(traced_, group_, call == own.calls.end() ? TracedKind{} : own.kind_of(*call), number));
    }
    for (const TracedPeer& peer : own.peers) {
      const auto other = group_.members.find(peer.peer);
      if (other != group_.members.end() && own.rank < static_cast<int>(trace::kCountedPeers) &&
          peer.receives > transfers_with(*other->second.own, own.rank, true))
        calls.push_back(describe(traced_, group_, {.operation = "Recv", .peer = peer.peer}, 0));
    }
    return calls;
  }

  const TracedJob& traced_;
  const TracedGroup& group_;
  std::map<int, GpuPosition> positions_;
  std::int64_t slowest_ = INT64_MAX;
};

}  // namespace

void add_positions(const TracedJob& traced, JobCalls& job) {
  const bool any_lives =
      std::ranges::any_of(traced.processes, [](const ProcessTrace* any) { return any->read_s.has_value(); });
  std::map<int, RankCalls> ranks;
  std::map<int, std::int64_t> last_call_us;
  for (const TracedGroup& group : traced.groups) {
    const GroupPositions positions(traced, group);
    for (const auto& [number, member] : group.members) {
      const ProcessTrace& process = *member.process;
      const TracedCommunicator& own = *member.own;
      RankCalls& rank =
          ranks.try_emplace(member.rank, RankCalls{member.rank, process.host, process.pid}).first->second;
      rank.gpu = own.devices.gpu;
      if (any_lives && !process.read_s && !process.exited_s) rank.presence = Presence::gone;
      // A profiler stops a process too, but only for a moment.
      if (process.stopped && process.alive_s() - process.active_s() >= kQuietS)
        rank.presence = Presence::stopped;
      positions.add_to(member, rank);
      if (own.calls.empty() || own.calls.back().enqueued_us < last_call_us[member.rank]) continue;
      last_call_us[member.rank] = own.calls.back().enqueued_us;
      rank.last = describe(traced, group, own.kind_of(own.calls.back()), own.calls.back().number);
    }
  }
  // While no rank waits in a call, a long queue of kernels on each GPU is ordinary work.
  const bool any_waits =
      std::ranges::any_of(ranks, [](const auto& rank) { return !rank.second.unfinished.empty(); });
  for (auto& [number, rank] : ranks) {
    if (!any_waits || !rank.unfinished.empty() || rank.presence == Presence::stopped)
      std::tie(rank.delay, rank.reason) = std::pair(Delay::unknown, "");
    job.ranks.push_back(std::move(rank));
  }
}

}  // namespace colldiag::logs
