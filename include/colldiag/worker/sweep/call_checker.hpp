#pragma once

#include <vector>

#include "colldiag/worker/sweep/communicator.hpp"

namespace colldiag::worker {

/// Gives calls their data, and compares their results.
class CallChecker {
 public:
  explicit CallChecker(Communicator& communicator) : communicator_(communicator) {}

  /// Fills one call's input with the data of `key`, and poisons its output.
  void prepare(const Operation& operation, int repeat, std::uint32_t key);

  /// Counts the call in `sample`, and gives its wrong elements. MPI's broadcast leaves its root's output
  /// alone.
  std::uint64_t verify(const Operation& operation, int repeat, std::uint32_t key, bool root_too,
                       Sample& sample);

 private:
  Mismatch examine(const Operation& operation, Buffers& buffers, const std::byte* data, const Span& output,
                   const Tally& tally) const;

  Communicator& communicator_;
  std::vector<Span> earlier_;  ///< the latest calls' outputs
};

/// How long a call may take beyond the stall timeout, if it may have to connect and nothing is known of the
/// speed.
double first_call_allowance_s(int ranks, std::uint64_t bytes);

}  // namespace colldiag::worker
