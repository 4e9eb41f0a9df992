#include "colldiag/plan/coverage/generator.hpp"

#include <algorithm>
#include <set>

namespace colldiag::plan {
namespace {

std::vector<CallShape> framework_calls() {
  using enum Collective;
  using enum DataType;
  using enum Reduction;
  using enum Root;
  using enum Placement;
  using enum Alignment;
  using enum SizeClass;
  return {
      // The gradient buckets of DDP and Horovod, and the slices of a flat buffer in DeepSpeed and Megatron.
      {allreduce, bf16, sum, first, in_place, aligned, large},
      {allreduce, f16, sum, first, in_place, aligned, medium},
      {allreduce, f32, avg, first, in_place, aligned, medium},
      {allreduce, f32, sum, first, in_place, unaligned, medium},
      {allreduce, bf16, sum, first, in_place, unaligned, medium},
      // The activations of tensor and sequence parallelism.
      {allreduce, bf16, sum, first, in_place, aligned, small},
      {reducescatter, bf16, sum, first, out_of_place, aligned, medium},
      // Token counts, overflow flags and metrics.
      {allreduce, i64, sum, first, in_place, aligned, medium},
      {allreduce, i32, sum, first, in_place, aligned, tiny},
      {allreduce, f32, max, first, in_place, aligned, tiny},
      {allgather, i64, sum, first, out_of_place, aligned, tiny},
      // FSDP and ZeRO.
      {allgather, bf16, sum, first, in_place, aligned, large},
      {allgather, f32, sum, first, out_of_place, unaligned, medium},
      {reducescatter, f32, avg, first, out_of_place, aligned, medium},
      {reducescatter, bf16, avg, first, out_of_place, aligned, large},
      {reducescatter, f32, sum, first, in_place, unaligned, medium},
      // Pickled objects, the last stage's results, pipelines, and expert layers.
      {broadcast, u8, sum, first, in_place, unaligned, small},
      {broadcast, f32, sum, last, in_place, aligned, medium},
      {sendrecv, bf16, sum, first, out_of_place, aligned, medium},
      {alltoall, bf16, sum, first, out_of_place, aligned, medium},
  };
}

constexpr std::size_t kMostValues = names_of(DataType{}).size();  // of one dimension
constexpr std::size_t kAllValues = kDimensions.size() * kMostValues;

/// A number for each value of a shape, or for each pair of its values. All are below kAllValues squared.
std::vector<std::size_t> targets_of(const CallShape& shape, bool pairs) {
  std::vector<std::size_t> values;
  for (const Dimension dimension : kDimensions) {
    if (const std::optional<int> value = shape.value(dimension))
      values.push_back(static_cast<std::size_t>(dimension) * kMostValues + static_cast<std::size_t>(*value));
  }
  if (!pairs) return values;
  std::vector<std::size_t> targets;
  for (std::size_t second = 1; second < values.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first)
      targets.push_back(values[first] * kAllValues + values[second]);
  }
  return targets;
}

/// Every call of the space. Allreduces come first, since NCCL runs code of its own for each type only where
/// it reduces, and so do small sizes, which cost little and are more than one element.
std::vector<CallShape> all_shapes(const CaseSpace& space) {
  std::vector<CallShape> shapes{CallShape{}};
  for (const Dimension dimension : kDimensions) {
    std::vector<CallShape> longer;
    for (const CallShape& shape : shapes) {
      if (!shape.value(dimension)) longer.push_back(shape);
      for (const int value : space.of(dimension)) {
        if (const CallShape next = shape.with(dimension, value); next.value(dimension) == value)
          longer.push_back(next);
      }
    }
    shapes = std::move(longer);
  }
  std::stable_partition(shapes.begin(), shapes.end(),
                        [](const CallShape& shape) { return shape.size == SizeClass::small; });
  return shapes;
}

}  // namespace

std::vector<CallShape> generate_shapes(const CaseSpace& space, bool pairs) {
  std::vector<CallShape> chosen;
  std::vector<char> covered(kAllValues * kAllValues);
  const auto choose = [&](const CallShape& shape) {
    chosen.push_back(shape);
    for (const std::size_t target : targets_of(shape, pairs)) covered[target] = 1;
  };
  for (CallShape shape : framework_calls()) {
    if (!space.holds(shape) && shape.size == SizeClass::large) shape.size = SizeClass::medium;
    if (space.holds(shape)) choose(shape);
  }

  struct Candidate {
    CallShape shape;
    std::vector<std::size_t> open;
  };
  std::vector<Candidate> candidates;
  for (const CallShape& shape : all_shapes(space)) candidates.push_back({shape, targets_of(shape, pairs)});
  for (;;) {
    const Candidate* best = nullptr;
    for (Candidate& candidate : candidates) {
      const std::size_t to_beat = best == nullptr ? 0 : best->open.size();
      if (candidate.open.size() <= to_beat) continue;
      std::erase_if(candidate.open, [&](std::size_t target) { return covered[target] != 0; });
      if (candidate.open.size() > to_beat) best = &candidate;
    }
    if (best == nullptr) return chosen;
    choose(best->shape);
  }
}

std::vector<CallShape> huge_shapes(const CaseSpace& space) {
  const std::vector<int>& types = space.of(Dimension::type);
  const std::vector<int>& reductions = space.of(Dimension::reduction);
  if (types.empty() || reductions.empty()) return {};
  const int smallest =
      std::ranges::min(types, {}, [](int type) { return size_of(static_cast<DataType>(type)); });
  const CallShape huge = CallShape{.size = SizeClass::huge}
                             .with(Dimension::type, smallest)
                             .with(Dimension::reduction, reductions[0]);
  std::vector<CallShape> shapes;
  for (const int collective : space.of(Dimension::collective))
    shapes.push_back(huge.with(Dimension::collective, collective));
  return shapes;
}

Coverage coverage_of(const CaseSpace& space, const std::vector<CallShape>& tested) {
  const auto count_pairs = [&](const std::vector<CallShape>& shapes) {
    std::vector<char> seen(kAllValues * kAllValues);
    for (const CallShape& shape : shapes) {
      if (shape.size == SizeClass::huge) continue;
      for (const std::size_t pair : targets_of(shape, true)) seen[pair] = 1;
    }
    return static_cast<std::size_t>(std::ranges::count(seen, 1));
  };
  Coverage coverage{
      .cases = tested.size(), .pairs = count_pairs(tested), .possible_pairs = count_pairs(all_shapes(space))};
  for (const Dimension dimension : kDimensions) {
    std::set<int> values;
    for (const CallShape& shape : tested) {
      if (const std::optional<int> value = shape.value(dimension)) values.insert(*value);
    }
    for (const int value : values)
      coverage.values[std::string(name_of(dimension))].push_back(value_name(dimension, value));
  }
  return coverage;
}

}  // namespace colldiag::plan
