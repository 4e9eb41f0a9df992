#include "colldiag/worker/sweep/replay_case.hpp"

#include <algorithm>

#include "colldiag/worker/sweep/pattern.hpp"

namespace colldiag::worker {
namespace {

class ReplayedCase {
 public:
  ReplayedCase(Channel& channel, const SweepSpec& spec, std::size_t index, Communicator& communicator,
               CallChecker& checker)
      : channel_(channel),
        spec_(spec),
        case_(spec.cases[index]),
        communicator_(communicator),
        checker_(checker),
        sample_{.index = index, .point = {.datatype = case_.datatypes.at(0), .in_place = InPlaceResult{}}} {}

  Sample run(std::uint64_t room) {
    std::vector<std::vector<ReplayCall>> rounds(static_cast<std::size_t>(case_.rounds));
    for (const ReplayCall& call : case_.calls) {
      if (operation_of(call, spec_).bytes() <= room)
        rounds.at(static_cast<std::size_t>(call.round)).push_back(call);
    }
    run_passes(rounds);
    communicator_.use_group(std::nullopt);
    Point& point = sample_.point;
    point.bytes = bytes_ / std::max<std::uint64_t>(point.checked_calls, 1);
    if (times_us_.empty()) return sample_;
    std::ranges::sort(times_us_);
    point.count = case_.calls[0].count;
    point.time_us = point.median_us = times_us_[(times_us_.size() - 1) / 2];
    point.min_us = times_us_.front();
    point.p99_us = times_us_.back();
    return sample_;
  }

 private:
  bool back_to_back() const { return case_.duration_s > 0; }

  void run_passes(const std::vector<std::vector<ReplayCall>>& rounds) {
    const Deadline end = Deadline::in(case_.duration_s);
    for (pass_ = 0; pass_ < case_.iterations; ++pass_) {
      for (const std::vector<ReplayCall>& calls : rounds) {
        const bool is_first = pass_ == 0 && &calls == rounds.data();
        const bool has_ended = back_to_back() && !is_first && (end.passed() || sample_.point.wrong > 0);
        if (channel_.all_min(has_ended ? 0 : 1) == 0) return;
        enter(calls);
        back_to_back() ? run_back_to_back(calls) : run_timed(calls);
      }
    }
  }

  /// Ranks without a call take the step too, since the count of steps tells which rank stopped first.
  void enter(const std::vector<ReplayCall>& calls) {
    std::uint64_t bytes = 0;
    for (const ReplayCall& call : calls) bytes += operation_of(call, spec_).bytes();
    Step step{Phase::collective, "the job's calls in order", std::nullopt,
              spec_.stall_timeout_s + first_call_allowance_s(channel_.assignment().members, bytes)};
    if (!back_to_back()) {
      step.operation = communicator_.call_name(case_.collective);
      step.bytes = case_.sizes.at(0);
    }
    channel_.enter(step);
  }

  std::uint32_t key_of(const ReplayCall& call) const {
    const std::uint32_t of_case = scramble(spec_.seed + static_cast<std::uint32_t>(sample_.index));
    return scramble(scramble(of_case + static_cast<std::uint32_t>(pass_)) + call.number);
  }

  /// The call at `offset` of the buffers, with its group in use.
  Operation select(const ReplayCall& call, std::uint64_t offset) {
    communicator_.use_group(call.group);
    Operation operation = operation_of(call, spec_);
    operation.offset = offset;
    return operation;
  }

  void verify(const ReplayCall& call, const Operation& operation) {
    sample_.point.wrong += checker_.verify(operation, 0, key_of(call), true, sample_);
    if (!sample_.mismatches.empty() && !sample_.mismatches[0].call) sample_.mismatches[0].call = call;
    sample_.ranks = std::max(sample_.ranks, operation.ranks);
    bytes_ += operation.bytes();
  }

  void run_timed(const std::vector<ReplayCall>& calls) {
    for (const ReplayCall& call : calls) {
      const Operation operation = select(call, 0);
      checker_.prepare(operation, 0, key_of(call));
      const Timing timing = communicator_.time(operation, 1);
      times_us_.push_back(timing.each_us.empty() ? timing.mean_us : timing.each_us[0]);
      verify(call, operation);
    }
  }

  /// As many at a time as have room in the buffers.
  void run_back_to_back(const std::vector<ReplayCall>& calls) {
    const std::uint64_t capacity = communicator_.buffers()[0]->capacity;
    for (auto next = calls.begin(); next != calls.end();) {
      std::vector<std::pair<const ReplayCall*, std::uint64_t>> placed;
      for (std::uint64_t offset = 0; next != calls.end(); ++next) {
        const std::uint64_t end = offset + slot_bytes(operation_of(*next, spec_).bytes());
        if (end > capacity && !placed.empty()) break;
        placed.emplace_back(&*next, std::exchange(offset, end));
      }
      for (const auto& [call, offset] : placed) checker_.prepare(select(*call, offset), 0, key_of(*call));
      for (const auto& [call, offset] : placed) communicator_.enqueue(select(*call, offset), 0);
      communicator_.wait();
      for (const auto& [call, offset] : placed) verify(*call, select(*call, offset));
    }
  }

  Channel& channel_;
  const SweepSpec& spec_;
  const SweepCase& case_;
  Communicator& communicator_;
  CallChecker& checker_;
  Sample sample_;
  int pass_ = 0;
  std::uint64_t bytes_ = 0;
  std::vector<double> times_us_;
};

}  // namespace

Operation operation_of(const ReplayCall& call, const SweepSpec& spec) {
  return {.collective = call.collective,
          .type = call.type,
          .reduction = call.reduction,
          .root = call.root,
          .ranks = static_cast<int>(spec.groups.at(static_cast<std::size_t>(call.group)).size()),
          .count = call.count,
          .in_place = call.in_place,
          .receiver = call.receiver};
}

Sample replay_case(Channel& channel, const SweepSpec& spec, std::size_t index, Communicator& communicator,
                   CallChecker& checker, std::uint64_t room) {
  return ReplayedCase(channel, spec, index, communicator, checker).run(room);
}

}  // namespace colldiag::worker
