#pragma once

#include <vector>

#include "colldiag/worker/sweep/communicator.hpp"

namespace colldiag::worker {

/// What the buffers need after a message, for CallChecker::fill_guard().
inline constexpr std::uint64_t kGuardBytes = 256;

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

  /// Fills the memory that follows the output of a call's first repeat.
  void fill_guard(const Operation& operation);

  /// After verify() found nothing: gives the elements of that memory and of the input that the call changed.
  std::uint64_t verify_untouched(const Operation& operation, std::uint32_t key, Sample& sample);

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
