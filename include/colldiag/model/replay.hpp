#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/model/calls.hpp"
#include "colldiag/model/collective.hpp"

namespace colldiag {

/// The job's ranks in one communicator, in the communicator's order.
using ReplayGroup = std::vector<int>;

/// One call of the user's job, for all ranks that take part. A send with its receive is a `sendrecv`.
struct ReplayCall {
  Collective collective = Collective::allreduce;
  DataType type = DataType::f32;
  std::uint64_t count = 0;  ///< a rank's part, where the collective has parts
  int group = 0;
  int root = 0;  ///< or the sender, within the group
  std::optional<int> receiver;
  Reduction reduction = Reduction::sum;
  bool in_place = false;
  std::uint32_t number = 0;  ///< within its case; it chooses the data
  int round = 0;             ///< a rank enqueues the calls of one round back to back
  COLLDIAG_FIELDS(collective, type, count, group, root, receiver, reduction, in_place, number, round)

  /// "allgather 262400 x float", "send 1024 x bfloat16".
  std::string words() const;
};

/// What `check --replay` read.
struct Replay {
  std::string path;
  std::string source;  ///< "traces" or "Flight Recorder dumps"
  std::size_t groups = 0;
  std::size_t calls = 0;
  std::vector<std::string> lacked;       ///< what the input does not say, and what stands in for it
  double duration_s = 0;                 ///< 0 for one pass
  std::optional<CallMismatch> mismatch;  ///< the first call in which the job's ranks differed
  COLLDIAG_FIELDS(path, source, groups, calls, lacked, duration_s, mismatch)
};

}  // namespace colldiag
