#pragma once

#include <optional>
#include <string>

#include "colldiag/model/report.hpp"

namespace colldiag::render {

/// nccl-tests' table, a row at a time, with one table for each collective and transport. Every other
/// line starts with '#', so that parsers of nccl-tests' output read it.
class SweepTable {
 public:
  /// The row for one of the trial's points, after the last table's footer and a new header where due.
  std::string row(const Run& run, const Trial& trial, const Point& point);

  /// The last footer, then the transports that NCCL used, the findings and the verdict.
  std::string ending(const Report& report);

 private:
  std::string footer();

  std::string current_;
  std::uint64_t wrong_ = 0;
  double busbw_sum_ = 0;
  int measurements_ = 0;
};

/// The whole table of a saved sweep; nothing if the run lacks what a header needs.
std::optional<std::string> saved_sweep_table(const Report& report);

}  // namespace colldiag::render
