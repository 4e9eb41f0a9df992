#pragma once

#include <optional>

#include "colldiag/model/profile.hpp"
#include "colldiag/worker/sweep/span.hpp"

namespace colldiag::worker {

/// One call of a collective.
struct Operation {
  Collective collective = Collective::allreduce;
  DataType type = DataType::f32;
  Reduction reduction = Reduction::sum;
  int root = 0;
  int ranks = 1;
  std::uint64_t count = 0;  ///< the call's own count: a rank's part, where the collective has parts
  bool in_place = false;
  int first_slot = 0;           ///< see Buffers::input()
  std::uint64_t offset = 0;     ///< in bytes, by which both buffers start later
  std::optional<int> receiver;  ///< of a sendrecv in which only `root` sends

  std::uint64_t bytes() const { return message_bytes(collective, type, count, ranks); }
};

/// The call of a case that has a shape.
Operation operation_of(const SweepCase& shaped, int ranks);

/// The call's count for a message of up to `bytes`. Parts are whole groups of 16 bytes, as in nccl-tests.
std::uint64_t count_for(Collective collective, DataType type, int ranks, std::uint64_t bytes);

/// Where a rank's input and output start in the one buffer of an in-place call, in bytes.
struct Offsets {
  std::uint64_t input = 0;
  std::uint64_t output = 0;
};
Offsets offsets_of(const Operation& operation, int rank);

/// What a rank puts in, and must get out. Either may be absent.
struct Contents {
  std::optional<Span> input;
  std::optional<Span> output;
};
Contents contents_of(const Operation& operation, int rank, std::uint32_t key);

}  // namespace colldiag::worker
