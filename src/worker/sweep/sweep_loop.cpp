#include <algorithm>
#include <cmath>

#include "colldiag/worker/sweep/replay_case.hpp"

namespace colldiag::worker {
namespace {

/// Beyond this, the timed calls of a size share buffers.
constexpr std::uint64_t kMaxBytesForSlots = 2 * kGiB;

/// A size whose calls take this long measures bandwidth well, and a larger one would only cost time.
constexpr double kSlowCallS = 0.025;

/// Sizes from this one on are judged for speed, so they are timed twice and the better counts.
constexpr std::uint64_t kTimedTwiceBytes = 16 * kMiB;

constexpr const char* kDoesNotFit = "its message does not fit the free memory";

std::uint64_t shift_of(const Buffers& buffers, const Operation& operation, int repeat) {
  return static_cast<std::uint64_t>((operation.first_slot + repeat) % buffers.slots(operation)) *
             slot_bytes(operation.bytes()) +
         operation.offset;
}

/// Whether a case sweeps its sizes, and neither has a shape nor replays calls.
bool has_sizes(const SweepCase& swept) {
  return !swept.shape && swept.rounds == 0;
}

void summarise(std::vector<double> times_us, Point& point) {
  if (times_us.empty()) times_us.push_back(point.time_us);
  std::sort(times_us.begin(), times_us.end());
  point.min_us = times_us.front();
  point.median_us = times_us[times_us.size() / 2];
  point.p99_us =
      times_us[static_cast<std::size_t>(std::ceil(0.99 * static_cast<double>(times_us.size()))) - 1];
}

class Sweep {
 public:
  Sweep(Channel& channel, const SweepSpec& spec, Communicator& communicator)
      : channel_(channel),
        spec_(spec),
        communicator_(communicator),
        checker_(communicator),
        key_(spec.seed) {}

  void run() {
    allocate_what_fits();
    for (index_ = 0; index_ < spec_.cases.size(); ++index_) {
      // Coverage is not timed, so it gives the turn back and runs beside the other jobs' ends.
      if (index_ > 0 && current().coverage && !spec_.cases[index_ - 1].coverage) channel_.await_turn();
      channel_.record(records::kSwept, Swept{index_, run_case()});
    }
    channel_.barrier();
    channel_.enter({.phase = Phase::teardown});
    communicator_.release();
  }

 private:
  const SweepCase& current() const { return spec_.cases[index_]; }

  /// The bytes of each buffer that a call with a shape or of a replay needs, for each such call of a case.
  std::vector<std::uint64_t> needs_of(const SweepCase& swept) const {
    std::vector<std::uint64_t> needs;
    for (const ReplayCall& call : swept.calls) needs.push_back(operation_of(call, spec_).bytes());
    if (swept.shape) {
      const Operation operation = operation_of(swept, communicator_.size());
      needs.push_back(operation.offset + operation.bytes() + kGuardBytes);
    }
    return needs;
  }

  void allocate_what_fits() {
    channel_.enter({.phase = Phase::allocation});
    room_ = static_cast<std::uint64_t>(channel_.all_min(static_cast<std::int64_t>(communicator_.room())));
    // A sweep's smallest size stays in any case: if it does not fit, the allocation says why.
    if (has_sizes(spec_.cases[0])) room_ = std::max(room_, spec_.cases[0].sizes[0]);
    std::uint64_t largest = 0;
    std::uint64_t largest_need = 0;
    std::uint64_t for_slots = 0;
    bool limited = false;
    for (const SweepCase& each : spec_.cases) {
      for (const std::uint64_t need : needs_of(each)) {
        if (need > room_) continue;
        largest_need = std::max(largest_need, need);
        if (each.duration_s > 0) for_slots += slot_bytes(need);
      }
      if (!has_sizes(each)) continue;
      for (const std::uint64_t size : each.sizes) {
        limited = limited || (size > room_ && !(each.last_size_optional && size == each.sizes.back()));
        if (size > room_) continue;
        largest = std::max(largest, size);
        for_slots = std::max(for_slots, slot_bytes(size) * static_cast<std::uint64_t>(each.iterations + 1));
      }
    }
    if (limited) channel_.record(records::kSizeLimit, largest);
    communicator_.allocate(
        std::max(slot_bytes(std::max(largest, largest_need)),
                 checks_timed() ? std::min({for_slots, kMaxBytesForSlots, room_ / 2}) : 0));
  }

  bool checks_timed() const { return spec_.method.check_timed && spec_.method.checks > 0; }

  /// Gives the reason if the case is skipped.
  std::string run_case() {
    const SweepCase& swept = current();
    if (swept.shape) return run_shape(swept);
    if (swept.rounds > 0) return replay(swept);
    if (swept.coverage) {
      std::string obstacle = communicator_.obstacle(swept);
      if (channel_.all_min(obstacle.empty() ? 1 : 0) == 0) return obstacle;
    }
    communicator_.begin_case(swept);
    for (Operation operation : operations_of(swept)) {
      last_call_s_ = 0;
      for (const std::uint64_t size : swept.sizes) {
        const bool optional = swept.last_size_optional && size == swept.sizes.back();
        if (size > room_ || (optional && channel_.all_min(last_call_s_ < kSlowCallS ? 1 : 0) == 0)) break;
        operation.count = count_for(swept.collective, operation.type, operation.ranks, size);
        measure(operation);
      }
    }
    communicator_.end_case();
    return "";
  }

  std::string run_shape(const SweepCase& swept) {
    if (needs_of(swept)[0] > room_) return kDoesNotFit;
    std::string obstacle = communicator_.obstacle(swept);
    if (channel_.all_min(obstacle.empty() ? 1 : 0) == 0) return obstacle;
    const Operation operation = operation_of(swept, communicator_.size());
    Sample sample = sample_of(operation);
    last_call_s_ = 0;
    for (int i = 0; i < swept.iterations; ++i) {
      checker_.fill_guard(operation);
      std::uint64_t wrong = check(operation, sample);
      if (wrong == 0) wrong = checker_.verify_untouched(operation, key_, sample);
      sample.point.wrong = std::max(sample.point.wrong, wrong);
    }
    sample.point.in_place = InPlaceResult{.wrong = operation.in_place ? sample.point.wrong : 0};
    channel_.record(records::kSample, sample);
    return "";
  }

  std::string replay(const SweepCase& swept) {
    if (swept.sizes.at(0) > room_) return kDoesNotFit;
    channel_.record(records::kSample, replay_case(channel_, spec_, index_, communicator_, checker_, room_));
    return "";
  }

  std::vector<Operation> operations_of(const SweepCase& swept) const {
    const Collective collective = swept.collective;
    const int ranks = communicator_.size();
    const std::optional<int> root = has_root(collective) ? spec_.method.root : 0;
    std::vector<Operation> cases;
    for (const DataType type : swept.datatypes) {
      for (const Reduction reduction :
           reduces(collective) ? spec_.sweep.reductions : std::vector{Reduction::sum}) {
        for (int each = root.value_or(0); each <= root.value_or(ranks - 1); ++each)
          cases.push_back({collective, type, reduction, each, ranks});
      }
    }
    return cases;
  }

  /// Announces `calls` calls, allowing for the time that the last size took. The first call also connects.
  void enter(const Operation& operation, int calls) {
    const double growth = std::max(1.0, static_cast<double>(operation.bytes()) /
                                            static_cast<double>(std::max<std::uint64_t>(last_bytes_, 1)));
    const double allowance =
        last_call_s_ > 0
            ? 3 * last_call_s_ * growth * calls
            : first_call_allowance_s(operation.ranks, operation.bytes() * static_cast<std::uint64_t>(calls));
    channel_.enter({Phase::collective, communicator_.call_name(operation.collective), operation.bytes(),
                    spec_.stall_timeout_s + allowance});
  }

  /// Gives one call data of its own, and returns the key of that.
  std::uint32_t prepare(const Operation& operation, int repeat) {
    key_ = key_ * 1664525U + 1013904223U;
    checker_.prepare(operation, repeat, key_);
    return key_;
  }

  std::uint64_t check(const Operation& operation, Sample& sample) {
    enter(operation, 1);
    const std::uint32_t key = prepare(operation, 0);
    communicator_.run(operation, 1);
    return checker_.verify(operation, 0, key, true, sample);
  }

  /// Times back-to-back calls that each have their own data, and compares them all after the clock stops. One
  /// call before them connects NCCL's channels and brings the ranks into step, so that a late rank is not
  /// timed.
  Timing time_checked(const Operation& operation, Sample& sample, std::uint64_t& wrong) {
    const int iterations = current().iterations;
    const int slots = std::min(iterations + 1, communicator_.buffers()[0]->slots(operation));
    enter(operation, 2 * iterations + spec_.sweep.warmups);
    if (spec_.sweep.warmups > 1) communicator_.run(operation, spec_.sweep.warmups - 1);
    std::vector<std::uint32_t> keys;
    for (int slot = 0; slot < slots; ++slot) keys.push_back(prepare(operation, slot));
    communicator_.run(operation, 1);
    Operation timed = operation;
    timed.first_slot = 1;
    Timing timing = communicator_.time(timed, iterations);
    for (int slot = 0; slot < slots; ++slot)
      wrong = std::max(
          wrong, checker_.verify(operation, slot, keys[static_cast<std::size_t>(slot)], slot == 0, sample));
    return timing;
  }

  Timing time_twice_if_judged(const Operation& operation, Sample& sample, std::uint64_t& wrong) {
    Timing first = time_checked(operation, sample, wrong);
    if (operation.bytes() < kTimedTwiceBytes || current().coverage) return first;
    if (channel_.all_min(spec_.sharers == 1 && first.mean_us < 1e6 * kSlowCallS ? 1 : 0) == 0) return first;
    const Timing second = time_checked(operation, sample, wrong);
    return second.mean_us < first.mean_us ? second : first;
  }

  /// Checks one placement, then times it. The checked calls count as warm-up.
  InPlaceResult check_and_time(const Operation& operation, bool timed, Sample& sample) {
    const int checks = !operation.in_place || works_in_place(operation.collective) ? spec_.method.checks : 0;
    InPlaceResult result;
    const bool both_at_once = timed && checks_timed();
    for (int i = 0; i < checks && !both_at_once; ++i)
      result.wrong = std::max(result.wrong, check(operation, sample));
    if (!timed) return result;
    Timing timing;
    if (both_at_once) {
      timing = time_twice_if_judged(operation, sample, result.wrong);
    } else {
      const int warmups = std::max(0, spec_.sweep.warmups - checks);
      enter(operation,
            warmups + current().iterations * spec_.method.group * (1 + spec_.method.graph_launches));
      if (warmups > 0) communicator_.run(operation, warmups);
      timing = communicator_.time(operation, current().iterations);
    }
    result.time_us = timing.mean_us;
    last_call_s_ = 1e-6 * timing.mean_us;
    last_bytes_ = operation.bytes();
    if (!operation.in_place) {
      sample.point.time_us = timing.mean_us;
      summarise(std::move(timing.each_us), sample.point);
    }
    return result;
  }

  Sample sample_of(const Operation& operation) const {
    Sample sample{index_,
                  operation.ranks,
                  {.bytes = operation.bytes(),
                   .checked = spec_.method.checks > 0,
                   .count = operation.count,
                   .datatype = operation.type}};
    if (reduces(operation.collective)) sample.point.reduction = operation.reduction;
    if (has_root(operation.collective)) sample.point.root = operation.root;
    return sample;
  }

  void measure(Operation operation) {
    Sample sample = sample_of(operation);
    channel_.barrier();
    const std::uint64_t wrong = check_and_time(operation, true, sample).wrong;

    operation.in_place = true;
    const bool any_count_will_do = operation.bytes() == operation.count * size_of(operation.type);
    if (!spec_.method.time_in_place && any_count_will_do && operation.count > 0)
      operation.count = (operation.count - 1) | 1;
    sample.point.in_place = check_and_time(operation, spec_.method.time_in_place, sample);
    sample.point.wrong = wrong + sample.point.in_place->wrong;
    channel_.record(records::kSample, sample);
  }

  Channel& channel_;
  const SweepSpec& spec_;
  Communicator& communicator_;
  CallChecker checker_;
  std::size_t index_ = 0;  ///< of the present case
  std::uint64_t room_ = 0;
  std::uint32_t key_;
  double last_call_s_ = 0;
  std::uint64_t last_bytes_ = 0;
};

}  // namespace

std::uint64_t slot_bytes(std::uint64_t bytes) {
  return (std::max<std::uint64_t>(bytes, 1) + kGroupBytes - 1) / kGroupBytes * kGroupBytes;
}

int Buffers::slots(const Operation& operation) const {
  return static_cast<int>(std::clamp<std::uint64_t>(capacity / slot_bytes(operation.bytes()), 1, INT32_MAX));
}

std::byte* Buffers::input(const Operation& operation, int repeat) const {
  return (operation.in_place ? receive : send) + shift_of(*this, operation, repeat) +
         offsets_of(operation, rank).input;
}

std::byte* Buffers::output(const Operation& operation, int repeat) const {
  return receive + shift_of(*this, operation, repeat) + offsets_of(operation, rank).output;
}

void Communicator::run(const Operation& operation, int repeats) {
  for (int i = 0; i < repeats; ++i) enqueue(operation, i);
  wait();
}

void run_sweep(Channel& channel, const SweepSpec& spec, Communicator& communicator) {
  channel.await_turn();
  Sweep(channel, spec, communicator).run();
  channel.await_turn();
  // The jobs of all transports tear down at once, and the driver serves them one after another.
  channel.enter({.phase = Phase::teardown, .timeout_s = 3 * spec.stall_timeout_s});
}

}  // namespace colldiag::worker
