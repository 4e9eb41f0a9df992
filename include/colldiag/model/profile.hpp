#pragma once

#include <optional>
#include <string>
#include <vector>

#include "colldiag/base/units.hpp"
#include "colldiag/model/collective.hpp"
#include "colldiag/model/coverage.hpp"
#include "colldiag/model/gpu_health.hpp"
#include "colldiag/model/network.hpp"
#include "colldiag/model/replay.hpp"
#include "colldiag/model/topology.hpp"

namespace colldiag {

/// What one sweep covers.
struct SweepSettings {
  std::vector<Collective> collectives{Collective::allreduce, Collective::broadcast};
  std::vector<DataType> datatypes{DataType::f32};
  std::vector<Reduction> reductions{Reduction::sum};
  Size min_size{kKiB};
  Size max_size{64 * kMiB};
  int factor = 16;
  int iterations = 5;
  int warmups = 1;
  COLLDIAG_FIELDS(collectives, datatypes, reductions, min_size, max_size, factor, iterations, warmups)
};

/// How each size is measured. A check keeps these defaults; `colldiag sweep` sets them by nccl-tests' flags.
struct Method {
  std::optional<int> root = 0;  ///< nothing: each rank in turn
  int checks = 1;
  int gpus = 1;  ///< for each worker
  int graph_launches = 0;
  std::uint64_t step_bytes = 0;  ///< between sizes, where the factor is 1
  bool time_in_place = false;    ///< otherwise the in-place call is only checked, and with an odd count
  bool time_each = true;         ///< time single iterations too, which adds a little to each
  bool check_timed = true;       ///< give each timed call its own data, and compare it after the clock stops
  bool blocking = false;         ///< wait for each call before making the next
  int group = 1;                 ///< calls in each ncclGroup
  int average =
      1;  ///< over ranks, as nccl-tests' -a: 0 the first rank's time, 1 the mean, 2 the min, 3 the max
  COLLDIAG_FIELDS(root, checks, gpus, graph_launches, step_bytes, time_in_place, time_each, check_timed,
                  blocking, group, average)
};

/// How the calls of a case are made.
enum class CallMode { plain, graph, split, registered, beside_gemm };
constexpr auto names_of(CallMode) {
  return std::array{"plain", "graph", "split", "registered", "beside-gemm"};
}

/// One trial of a sweep.
struct SweepCase {
  std::string name;  ///< goes into Trial::collective; a worker is not told it
  Collective collective = Collective::allreduce;
  std::vector<DataType> datatypes;
  std::vector<std::uint64_t> sizes;  ///< ascending
  int iterations = 1;
  CallMode mode = CallMode::plain;
  bool coverage = false;            ///< see Trial::coverage
  bool last_size_optional = false;  ///< it is left out where the size before it was slow enough to judge
  std::optional<CallShape> shape;   ///< if set, the case is `iterations` checked calls of it, at one size
  std::uint64_t count = 0;          ///< of a case with a shape, in place of the count that its size gives
  std::vector<ReplayCall> calls;    ///< of a replay
  int rounds = 0;                   ///< of a replay, the same on all ranks; 0 in any other case
  double duration_s = 0;   ///< if set, a replay runs back to back for this long, or `iterations` passes
  int split_channels = 0;  ///< see CoverageSettings
  COLLDIAG_SOME_FIELDS(collective, datatypes, sizes, iterations, mode, coverage, last_size_optional, shape,
                       count, calls, rounds, duration_s, split_channels)
};

/// What the default NCCL job checks beyond its sweep.
struct CoverageSettings {
  Size size{kMiB};
  int allreduce_calls = 0;              ///< the sweep's checked allreduce calls are made up to this many
  std::vector<Collective> collectives;  ///< cases are generated over these and the sweep's own
  std::vector<DataType> datatypes;      ///< the same
  std::vector<Reduction> reductions;    ///< the same
  bool pairs = false;                   ///< cover every pair of values, and not only every value
  bool huge_counts = false;
  std::vector<CallMode> modes;  ///< of further allreduces
  int split_channels = 0;   ///< of the split communicator, where each takes time to connect; 0: NCCL chooses
  bool algorithms = false;  ///< force each algorithm and protocol that NCCL offers, in jobs of their own
  bool teardown = true;     ///< destroy the communicator, which takes longer than exiting
  COLLDIAG_FIELDS(size, allreduce_calls, collectives, datatypes, reductions, pairs, huge_counts, modes,
                  split_channels, algorithms, teardown)
};

/// What a check does. configs/ holds the built-in profiles; docs/configuration.md explains the keys.
struct Profile {
  std::string name;
  bool gpu = true;
  Duration timeout{120};       ///< for the whole run
  Duration start_timeout{40};  ///< for the ranks to arrive, and for each phase of a worker's start
  Duration stall_timeout{10};  ///< without progress in a collective
  std::vector<Transport> transports{Transport::p2p, Transport::shm, Transport::socket};  ///< forced in turn
  Size forced_max_size{64 * kMiB};  ///< the largest message on a forced transport or a shared GPU
  bool force_all_ranks = true;      ///< or only the first and the last of each host
  SweepSettings nccl;
  SweepSettings mpi;
  bool also_non_dumpable = false;  ///< repeat the MPI sweep as a protected application, as a note
  bool both_nccls = false;         ///< sweep PyTorch's NCCL and the loader's, where they differ
  bool prove_fixes = true;
  TopologySettings topology;
  NetworkSettings network;
  HealthSettings health;
  CoverageSettings coverage;
  COLLDIAG_FIELDS(name, gpu, timeout, start_timeout, stall_timeout, transports, forced_max_size,
                  force_all_ranks, nccl, mpi, also_non_dumpable, both_nccls, prove_fixes, topology, network,
                  health, coverage)
};

}  // namespace colldiag
