#pragma once

#include <string>
#include <vector>

#include "colldiag/model/run.hpp"

namespace colldiag::plan {

/// The values from which cases are generated. It is empty if none are.
struct CaseSpace {
  std::array<std::vector<int>, kDimensions.size()> values;  ///< by dimension; no size among them is huge
  std::array<std::uint64_t, 4> bytes{};                     ///< by size class
  std::vector<Gap> left_out;

  const std::vector<int>& of(Dimension dimension) const {
    return values[static_cast<std::size_t>(dimension)];
  }
  bool holds(const CallShape& shape) const;
  std::uint64_t bytes_of(const CallShape& shape) const;
};

/// The profile's values, without those that the ranks cannot run. No message is larger than `max_bytes`.
CaseSpace case_space(const Run& run, std::uint64_t max_bytes);

/// Why some rank's NCCL, GPU or settings rule a value out; empty if none does.
std::string why_lacking(const Run& run, Collective collective);
std::string why_lacking(const Run& run, DataType type);
std::string why_lacking(const Run& run, Reduction reduction);

/// Whether NCCL_ALGO may leave NCCL only algorithms that refuse all but sums of the common types.
bool only_sums_run(const Run& run);

}  // namespace colldiag::plan
