#include "colldiag/plan/coverage/case_space.hpp"

#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"

namespace colldiag::plan {
namespace {

/// An alltoall connects every pair of ranks, which in a larger job takes minutes and gigabytes.
constexpr std::size_t kMaxRanksForAlltoall = 256;

/// So far above 2^31 that whole parts for any number of ranks stay above it.
constexpr std::uint64_t kHugeCount = (std::uint64_t{1} << 31U) + 4 * kMiB;

bool all_have_nccl(const Run& run, int version) {
  return std::ranges::all_of(run.ranks,
                             [&](const RankFacts& facts) { return facts.software.nccl.version >= version; });
}

std::string nccl_algorithms(const Run& run) {
  return run.ranks.empty() ? "" : to_lower(value_of(run.ranks[0].settings, "NCCL_ALGO"));
}

bool is_commonly_summed(DataType type) {
  return type == DataType::f32 || type == DataType::f16 || type == DataType::bf16;
}

bool is_commonly_summed(Reduction reduction) {
  return reduction == Reduction::sum;
}

template <class Value>
std::string why_not_generated(const Run& run, Value value) {
  std::string why = why_lacking(run, value);
  if (!why.empty()) return why;
  if constexpr (std::is_same_v<Value, Collective>) {
    return value == Collective::alltoall && run.ranks.size() > kMaxRanksForAlltoall
               ? "connecting every pair of this many ranks takes too long; use colldiag sweep"
               : "";
  } else {
    return only_sums_run(run) && !is_commonly_summed(value) ? "the algorithms in NCCL_ALGO may lack them"
                                                            : "";
  }
}

/// The sweep's values and the further ones. Those that are left out go to `left_out`, by their reason.
template <class Value>
std::vector<int> usable_values(const Run& run, const std::vector<Value>& swept,
                               const std::vector<Value>& further, ValueNames& left_out) {
  std::set<Value> wanted(swept.begin(), swept.end());
  wanted.insert(further.begin(), further.end());
  std::vector<int> numbers;
  for (const Value value : wanted) {
    if (const std::string why = why_not_generated(run, value); !why.empty()) {
      left_out[why].emplace_back(name_of(value));
    } else {
      numbers.push_back(static_cast<int>(value));
    }
  }
  return numbers;
}

template <class Value>
std::vector<int> numbers_of(std::initializer_list<Value> values) {
  std::vector<int> numbers;
  for (const Value value : values) numbers.push_back(static_cast<int>(value));
  return numbers;
}

}  // namespace

bool CaseSpace::holds(const CallShape& shape) const {
  return std::ranges::all_of(kDimensions, [&](Dimension dimension) {
    const std::optional<int> value = shape.value(dimension);
    return !value || std::ranges::count(of(dimension), *value) > 0;
  });
}

std::uint64_t CaseSpace::bytes_of(const CallShape& shape) const {
  return shape.size == SizeClass::huge ? kHugeCount * size_of(shape.type)
                                       : bytes[static_cast<std::size_t>(shape.size)];
}

CaseSpace case_space(const Run& run, std::uint64_t max_bytes) {
  const SweepSettings& sweep = run.profile->nccl;
  const CoverageSettings& coverage = run.profile->coverage;
  CaseSpace space;
  ValueNames left_out;
  const std::vector<int> collectives = usable_values(run, sweep.collectives, coverage.collectives, left_out);
  const std::vector<int> types = usable_values(run, sweep.datatypes, coverage.datatypes, left_out);
  const bool generates = !coverage.collectives.empty() || !coverage.datatypes.empty();
  const std::vector<int> reductions = usable_values(
      run, sweep.reductions, generates ? coverage.reductions : std::vector<Reduction>{}, left_out);
  for (const auto& [why, names] : left_out) space.left_out.push_back({join(names, ", "), why});
  if (!generates) return space;

  const std::uint64_t medium = std::min(coverage.size.bytes, max_bytes);
  space.bytes = {1, std::min(16 * kKiB, medium / 4), medium, std::min(8 * medium, max_bytes)};
  std::vector<int> sizes =
      numbers_of({SizeClass::tiny, SizeClass::small, SizeClass::medium, SizeClass::large});
  if (medium == max_bytes) sizes.pop_back();
  space.values = {collectives,
                  types,
                  reductions,
                  run.ranks.size() > 2 ? numbers_of({Root::first, Root::middle, Root::last})
                                       : numbers_of({Root::first, Root::last}),
                  numbers_of({Placement::out_of_place, Placement::in_place}),
                  numbers_of({Alignment::aligned, Alignment::unaligned}),
                  sizes};
  return space;
}

std::string why_lacking(const Run& run, Collective collective) {
  const bool needs_ring = collective != Collective::allreduce && collective != Collective::alltoall &&
                          collective != Collective::sendrecv;
  const std::string algorithms = nccl_algorithms(run);
  return needs_ring && !contains(algorithms, ":") && !selects(algorithms, {"ring"})
             ? "NCCL_ALGO leaves NCCL no algorithm for them"
             : "";
}

std::string why_lacking(const Run& run, DataType type) {
  const auto is_hopper = [](const RankFacts& facts) {
    return facts.gpu() != nullptr && facts.gpu()->compute_capability >= 90;
  };
  return type < DataType::f8e4m3 || (all_have_nccl(run, 22400) && std::ranges::all_of(run.ranks, is_hopper))
             ? ""
             : "8-bit floats need NCCL 2.24 and compute capability 9.0";
}

std::string why_lacking(const Run& run, Reduction reduction) {
  return reduction != Reduction::mulsum || all_have_nccl(run, 21100) ? "" : "mulsum needs NCCL 2.11";
}

bool only_sums_run(const Run& run) {
  const std::string algorithms = nccl_algorithms(run);
  if (!contains(algorithms, ":")) return !selects(algorithms, {"ring"}) && !selects(algorithms, {"tree"});
  return contains(algorithms, "nvls") || contains(algorithms, "collnet") || contains(algorithms, "pat") ||
         contains(algorithms, "^");
}

}  // namespace colldiag::plan
