// The calls to replay, from the dumps of PyTorch's Flight Recorder.

#include <algorithm>
#include <numeric>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"
#include "colldiag/logs/replay/call_merger.hpp"

namespace colldiag::logs {
namespace {

/// From names such as "all_reduce", "_reduce_scatter_base" and "allgather_into_tensor_coalesced".
std::optional<Collective> dumped_collective(std::string name) {
  std::erase(name, '_');
  if (name == "send" || name == "recv") return Collective::sendrecv;
  for (const Collective collective : {Collective::allreduce, Collective::reducescatter, Collective::allgather,
                                      Collective::alltoall, Collective::broadcast, Collective::reduce}) {
    if (name.starts_with(name_of(collective))) return collective;
  }
  return std::nullopt;
}

/// As PyTorch gives them to NCCL. Its other 8-bit and 4-bit floats go as bytes.
std::optional<DataType> dumped_type(const std::string& name) {
  using enum DataType;
  static const std::map<std::string, DataType> kTypes{
      {"Char", i8},           {"Byte", u8},    {"Bool", u8},       {"Int", i32},
      {"UInt32", u32},        {"Long", i64},   {"UInt64", u64},    {"Half", f16},
      {"Float", f32},         {"Double", f64}, {"BFloat16", bf16}, {"Float8_e4m3fn", f8e4m3},
      {"Float8_e5m2", f8e5m2}};
  if (const auto known = kTypes.find(name); known != kTypes.end()) return known->second;
  return name.starts_with("Float8") || name.starts_with("Float4") ? std::optional(u8) : std::nullopt;
}

class DumpedCalls {
 public:
  explicit DumpedCalls(const FlightRecords& records)
      : records_(records), merger_("Flight Recorder dumps", records.world_size) {
    for (const CallGroup& group : records.groups) {
      ReplayGroup& ranks = ranks_.emplace_back(group.ranks);
      if (!group.complete && (group.name == "0" || group.description == "default_pg")) {
        ranks.resize(static_cast<std::size_t>(records.world_size));
        std::iota(ranks.begin(), ranks.end(), 0);
      }
      numbers_.push_back(merger_.group_of(ranks));
    }
  }

  RecordedJob read() && {
    for (const auto& [rank, record] : records_.ranks) {
      merger_.note_rank(rank, !record.calls.empty() && record.calls.front().number > 1);
      for (const RecordedCall& each : record.calls) add(rank, each);
    }
    RecordedJob job = std::move(merger_).finish();
    if (!any_timed_) lacked_.insert("the calls' times, which need TORCH_NCCL_ENABLE_TIMING=1");
    lacked_.insert("any calls in CUDA graphs, which only traces show");
    job.lacked.insert(job.lacked.end(), lacked_.begin(), lacked_.end());
    return job;
  }

 private:
  void add(int rank, const RecordedCall& each) {
    const CallKind& kind = records_.kinds[each.kind];
    if (kind.gloo) return merger_.leave_out("Gloo's calls", "they do not use NCCL");
    if (kind.operation.ends_with("coalesced") && kind.count == 0) return;  // it only closes a batch
    for (const std::int64_t count :
         kind.coalesced_counts.empty() ? std::vector{kind.count} : kind.coalesced_counts) {
      const std::optional<ReplayCall> call = call_of(rank, kind, count);
      if (!call) return;
      const bool timed = each.timed && kind.coalesced_counts.size() < 2;
      any_timed_ = any_timed_ || each.timed;
      merger_.add(rank, {*call, kind.group, call->receiver ? 0 : each.number,
                         1e-9 * static_cast<double>(each.created_ns),
                         timed ? std::optional(1e6 * each.lasted_s) : std::nullopt});
    }
  }

  std::optional<ReplayCall> call_of(int rank, const CallKind& kind, std::int64_t count) {
    const ReplayGroup& ranks = ranks_[kind.group];
    const auto leave_out = [&](const std::string& what, const char* why) {
      merger_.leave_out(what, why);
      return std::nullopt;
    };
    const std::optional<Collective> collective = dumped_collective(kind.operation);
    const std::optional<DataType> type = kind.type.empty() ? DataType::f32 : dumped_type(kind.type);
    if (!numbers_[kind.group]) return leave_out("some groups", "the dumps do not list their ranks");
    if (!collective) return leave_out(kind.operation, "colldiag does not make such calls");
    if (!type) return leave_out("calls with " + kind.type, "NCCL has no such type");
    ReplayCall call{*collective, *type, static_cast<std::uint64_t>(count), *numbers_[kind.group]};
    // A dump counts the input.
    if (collective == Collective::reducescatter || collective == Collective::alltoall)
      call.count = (call.count + ranks.size() - 1) / ranks.size();
    if (collective == Collective::sendrecv) {
      if (!kind.peer) return leave_out("sends and receives", "the dumps do not name their peers");
      const auto own = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
      call.root = kind.operation == "send" ? own : *kind.peer;
      call.receiver = kind.operation == "send" ? *kind.peer : own;
    }
    if (kind.type.empty()) lacked_.insert("the types (float is used)");
    if (has_root(*collective)) lacked_.insert("the roots (each group's first rank is used)");
    if (collective == Collective::alltoall) lacked_.insert("the splits of an alltoall (equal ones are used)");
    return call;
  }

  const FlightRecords& records_;
  CallMerger merger_;
  std::vector<ReplayGroup> ranks_;  ///< this and the next are by the records' groups
  std::vector<std::optional<int>> numbers_;
  std::set<std::string> lacked_;
  bool any_timed_ = false;
};

}  // namespace

RecordedJob recorded_job(FlightRecords records) {
  RecordedJob job = DumpedCalls(records).read();
  job.mismatches = calls_of(std::move(records)).mismatches;
  return job;
}

}  // namespace colldiag::logs
