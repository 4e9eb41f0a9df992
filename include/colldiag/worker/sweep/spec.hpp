#pragma once

/// What rank 0 and the workers of a sweep tell each other.

#include <string>
#include <vector>

#include "colldiag/model/facts.hpp"
#include "colldiag/model/profile.hpp"
#include "colldiag/model/trace.hpp"
#include "colldiag/model/trial.hpp"
#include "colldiag/model/worker.hpp"

namespace colldiag::worker {

struct SweepSpec {
  SweepSettings sweep;
  Method method;
  std::vector<SweepCase> cases;
  std::uint32_t seed = 0;
  double stall_timeout_s = 0;
  bool non_dumpable = false;
  NcclSource nccl = NcclSource::loader;
  int sharers = 1;          ///< the ranks on this worker's GPU, itself included
  bool own_bus_id = false;  ///< show NCCL the shared GPU at a bus id of this rank's own
  bool dump_topology = false;
  bool whole_job = true;  ///< it has all of the user's ranks and settings
  bool forced = false;    ///< onto a transport
  bool traced = false;    ///< it may use the network, whose connections the profiler plugin can name
  bool destroys = true;   ///< its communicator, before it exits
  std::vector<ReplayGroup> groups;  ///< of a replay; those without this rank are empty
  COLLDIAG_FIELDS(sweep, method, cases, seed, stall_timeout_s, non_dumpable, nccl, sharers, own_bus_id,
                  dump_topology, whole_job, forced, traced, destroys, groups)
};

/// An ncclUniqueId. It holds the address at which the communicator's first rank listens.
struct NcclId {
  std::vector<std::uint8_t> bytes;
  COLLDIAG_FIELDS(bytes)

  /// That address and its port, as this version of NCCL reads them.
  std::pair<std::string, int> listener(int nccl_version) const;
};

/// One worker's part of a Point: times and wrong counts, without bandwidths.
struct Sample {
  std::size_t index = 0;  ///< of its case
  int ranks = 1;          ///< of the communicator
  Point point;
  std::vector<Mismatch> mismatches;  ///< with the communicator's rank numbers
  COLLDIAG_FIELDS(index, ranks, point, mismatches)
};

/// A case that is complete, or was skipped.
struct Swept {
  std::size_t index = 0;
  std::string skip_reason;
  COLLDIAG_FIELDS(index, skip_reason)
};

inline constexpr Worker<SweepSpec> kNcclWorker{WorkerKind::nccl};
inline constexpr Worker<SweepSpec> kMpiWorker{WorkerKind::mpi};
inline constexpr Shared<NcclId> kNcclId{"id"};

/// The types of the records that a sweep's workers send.
namespace records {
inline constexpr Record<Sample> kSample{"sample"};
inline constexpr Record<Swept> kSwept{"swept"};
inline constexpr Record<std::uint64_t> kSizeLimit{"size-limit"};  ///< larger messages did not fit the memory
inline constexpr Record<std::string> kTopology{"topology"};       ///< NCCL's own dump
inline constexpr Record<std::string> kUcxVersion{"ucx-version"};
inline constexpr Record<ProcessTrace> kTrace{"trace"};  ///< once steps have been open for a while
}  // namespace records

}  // namespace colldiag::worker
