// The calls to replay, from the profiler plugin's traces.

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/logs/replay/call_merger.hpp"
#include "colldiag/logs/traces/traced_job.hpp"
#include "colldiag/model/trace_file.hpp"

namespace colldiag::logs {
namespace {

/// trace::kTypes has no name for the unsigned 8-bit type, and is otherwise in the order of DataType.
DataType traced_type(const std::string& name) {
  static_assert(trace::kTypes.size() == names_of(DataType{}).size());
  const auto place = std::ranges::find(trace::kTypes, name) - trace::kTypes.begin();
  if (place == 0 || place == std::ssize(trace::kTypes)) return DataType::u8;
  return place == 1 ? DataType::i8 : static_cast<DataType>(place);
}

std::optional<ReplayCall> traced_call(const TracedKind& kind, int group, int own_rank) {
  const std::optional<Collective> collective =
      kind.is_transfer() ? Collective::sendrecv : enum_named<Collective>(to_lower(kind.operation));
  if (!collective) return std::nullopt;
  ReplayCall call{*collective, traced_type(kind.type), static_cast<std::uint64_t>(kind.count), group,
                  has_root(*collective) ? kind.peer : 0};
  if (kind.is_transfer()) {
    call.root = kind.operation == "Send" ? own_rank : kind.peer;
    call.receiver = kind.operation == "Send" ? kind.peer : own_rank;
  }
  return call;
}

void add_traced_group(const TracedJob& traced, std::size_t place, CallMerger& merger) {
  const TracedGroup& group = traced.groups[place];
  for (const auto& [own_rank, member] : group.members)
    merger.note_rank(member.rank, !member.own->calls.empty() && member.own->calls.front().number > 1);
  ReplayGroup ranks;
  for (int member = 0; member < group.size; ++member)
    ranks.push_back(traced.rank_of(group, member).value_or(-1));
  const std::optional<int> number = merger.group_of(ranks);
  if (!number)
    return merger.leave_out(
        "some communicators",
        "the traces of some of their ranks are missing; copy COLLDIAG_TRACE_DIR from each host", true);
  for (const auto& [own_rank, member] : group.members) {
    for (const TracedCall& each : member.own->calls) {
      const TracedKind& kind = member.own->kind_of(each);
      const std::optional<ReplayCall> call = traced_call(kind, *number, own_rank);
      if (!call) {
        merger.leave_out(kind.operation.empty() ? "some calls" : kind.operation,
                         "colldiag does not make such calls");
        continue;
      }
      merger.add(member.rank,
                 {*call, place, kind.is_transfer() ? 0 : each.number,
                  member.process->began_s + 1e-6 * static_cast<double>(each.enqueued_us),
                  each.lasted_us > 0 ? std::optional(static_cast<double>(each.lasted_us)) : std::nullopt});
    }
  }
}

}  // namespace

RecordedJob recorded_job(const std::vector<ProcessTrace>& traces) {
  std::vector<const ProcessTrace*> processes;
  for (const ProcessTrace& trace : traces) processes.push_back(&trace);
  const TracedJob traced(processes);
  CallMerger merger("traces", traced.size);
  for (std::size_t place = 0; place < traced.groups.size(); ++place) add_traced_group(traced, place, merger);
  RecordedJob job = std::move(merger).finish();
  job.mismatches = calls_of(traced, kQuietS).mismatches;
  if (std::ranges::none_of(job.calls, [](const TimedCall& timed) { return timed.lasted_us.has_value(); }))
    job.lacked.emplace_back("the calls' times");
  return job;
}

}  // namespace colldiag::logs
