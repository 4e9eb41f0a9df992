#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <map>
#include "colldiag/base/environment.hpp"
#include "colldiag/model/collective.hpp"
#include "colldiag/model/coverage.hpp"
#include "colldiag/model/error_code.hpp"
#include "colldiag/model/job_name.hpp"
#include "colldiag/model/phase.hpp"
#include "colldiag/model/replay.hpp"

namespace colldiag {

enum class Backend { nccl, mpi, tcp, gpu, rdma };
constexpr auto names_of(Backend) {
  return std::array{"nccl", "mpi", "tcp", "gpu", "rdma"};
}

enum class Status { pass, fail, hang, crash, skipped };
constexpr auto names_of(Status) {
  return std::array{"pass", "fail", "hang", "crash", "skipped"};
}

/// Why a trial ran. Only default trials, and wrong data in any, can fail the verdict.
enum class Purpose {
  defaults,  ///< the user's settings, unchanged; "as-is" in JSON
  forced,    ///< a transport or mode that the user's job might not use
  fix,       ///< a failed trial again, unchanged or with a candidate fix
  narrow,    ///< a failed trial on fewer ranks or with fewer features, to find where the fault is
};
constexpr auto names_of(Purpose) {
  return std::array{"as-is", "forced", "fix", "narrow"};
}

struct InPlaceResult {
  double time_us = 0;  ///< 0 if it was checked but not timed
  double algbw_gbs = 0;
  double busbw_gbs = 0;
  std::uint64_t wrong = 0;
  COLLDIAG_FIELDS(time_us, algbw_gbs, busbw_gbs, wrong)
};

/// One message size: a row of nccl-tests' table. Times are out of place, and the mean over ranks.
struct Point {
  std::uint64_t bytes = 0;
  double time_us = 0;
  double algbw_gbs = 0;
  double busbw_gbs = 0;
  std::uint64_t wrong = 0;  ///< wrong elements on all ranks, in place and out of place
  bool checked = true;
  std::uint64_t count = 0;
  DataType datatype = DataType::f32;
  std::optional<Reduction> reduction;
  std::optional<int> root;
  double min_us = 0;  ///< this and the next two are over single iterations
  double median_us = 0;
  double p99_us = 0;
  std::optional<int> slowest_rank;
  std::optional<InPlaceResult> in_place;
  std::uint64_t checked_calls = 0;
  std::uint64_t wrong_calls = 0;  ///< on the rank that saw most
  std::string algorithm;          ///< that NCCL chose, such as "Ring"; empty if it did not say
  std::string protocol;
  COLLDIAG_FIELDS(bytes, time_us, algbw_gbs, busbw_gbs, wrong, checked, count, datatype, reduction, root,
                  min_us, median_us, p99_us, slowest_rank, in_place, checked_calls, wrong_calls, algorithm,
                  protocol)
};

/// What wrong values look like.
enum class Corruption {
  never_written,
  flipped_bits,
  share_missing,
  nan,
  other,
  misplaced,
  stale,
  past_end,
  input_changed
};
constexpr auto names_of(Corruption) {
  return std::array{"never-written", "flipped-bits", "share-missing", "nan",          "other",
                    "misplaced",     "stale",        "past-end",      "input-changed"};
}

/// The wrong elements in one rank's output of one operation.
struct Mismatch {
  int rank = 0;
  std::uint64_t bytes = 0;
  DataType datatype = DataType::f32;
  bool in_place = false;
  std::uint64_t first_offset = 0;  ///< in elements
  std::uint64_t count = 0;
  std::string expected;
  std::string actual;
  Corruption look = Corruption::other;
  std::uint64_t flipped_mask = 0;
  std::optional<int> missing_rank;          ///< whose share is missing
  std::optional<std::uint64_t> belongs_at;  ///< the offset of misplaced data, in elements
  std::optional<ReplayCall> call;           ///< in a replay
  COLLDIAG_FIELDS(rank, bytes, datatype, in_place, first_offset, count, expected, actual, look, flipped_mask,
                  missing_rank, belongs_at, call)
};

/// Where and how a job ended early.
struct Stop {
  Phase phase = Phase::start;
  std::string operation;  ///< the call in progress, such as "MPI_Bcast"
  std::optional<std::uint64_t> bytes;
  std::vector<int> ranks;        ///< those that stopped first; all, if none can be told from the rest
  std::string error;             ///< the error, the signal, or how long there was no progress
  std::vector<std::string> log;  ///< the last lines that the first of those ranks printed
  ErrorCode code;
  COLLDIAG_FIELDS(phase, operation, bytes, ranks, error, log, code)
};

struct ExpectedPoint {
  std::uint64_t bytes = 0;
  double low_gbs = 0;  ///< bus bandwidth
  double high_gbs = 0;
  COLLDIAG_FIELDS(bytes, low_gbs, high_gbs)
};

/// What this hardware should give, and why.
struct ExpectedBandwidth {
  std::vector<ExpectedPoint> points;
  std::string reasoning;
  COLLDIAG_FIELDS(points, reasoning)
};

struct TransportUse {
  Transport requested = Transport::defaults;
  std::vector<std::string>
      observed;  ///< NCCL: p2p, shm, socket, ib, net (a plugin), nvls. MPI: ucx, ob1, ...
  std::map<std::string, std::vector<int>> networks;  ///< ranks, by the network that NCCL chose on them
  std::vector<int> without_gpudirect;  ///< ranks whose RDMA connections all went through host memory
  COLLDIAG_FIELDS(requested, observed, networks, without_gpudirect)
};

struct Trial {
  Backend backend = Backend::nccl;
  std::string collective;  ///< a SweepCase's name; for the tcp and gpu backends, the name of the test
  TransportUse transport;
  Status status = Status::skipped;
  std::vector<Point> points;
  Purpose purpose = Purpose::defaults;
  JobName job;             ///< the set of workers that ran it, such as "nccl/shm"; its trials share the name
  JobName retry_of;        ///< for a fix or narrow trial, the job that failed
  Settings settings;       ///< what colldiag set on top of the user's environment
  std::vector<int> ranks;  ///< who took part
  std::string detail;      ///< one line: why it was skipped; for tcp and gpu trials, the result
  std::optional<Stop> stop;
  std::vector<Mismatch> mismatches;  ///< the first few
  std::optional<ExpectedBandwidth> expected;
  bool coverage = false;              ///< it checks data at a few sizes, and does not measure bandwidth
  std::optional<CallShape> shape;     ///< of a generated case
  std::optional<double> job_time_us;  ///< of a replayed call: what it took in the user's job
  COLLDIAG_FIELDS(backend, collective, transport, status, points, purpose, job, retry_of, settings, ranks,
                  detail, stop, mismatches, expected, coverage, shape, job_time_us)

  bool failed() const { return status != Status::pass && status != Status::skipped; }
  bool is_sweep() const { return backend == Backend::nccl || backend == Backend::mpi; }
  /// Whether it ran because an earlier trial went wrong, to try a fix or to place the fault.
  bool is_retry() const { return purpose == Purpose::fix || purpose == Purpose::narrow; }
};

/// One direction of a transfer between two GPUs of a host, or between two hosts.
struct PairResult {
  Backend backend = Backend::tcp;  ///< gpu for peer copies
  std::string host;                ///< the host of both GPUs; for RDMA, the rail; else empty
  std::string from;                ///< a bus id or a host name
  std::string to;
  Status status = Status::skipped;
  double gbs = 0;  ///< 0 if it was not measured
  double latency_us = 0;
  std::string detail;
  COLLDIAG_FIELDS(backend, host, from, to, status, gbs, latency_us, detail)
};

/// "NCCL default", "NCCL SHM", "MPI default": what people call the trial's path.
std::string path_name(const Trial& trial);

/// "in ncclAllReduce at 16 KiB, rank 1".
std::string describe(const Stop& stop);

/// The point with the largest message, or null if there is none.
const Point* largest_point(const Trial& trial);

/// The lower end of the expected bus bandwidth at one size; 0 if nothing is expected there.
double expected_floor(const Trial& trial, std::uint64_t bytes);

}  // namespace colldiag
