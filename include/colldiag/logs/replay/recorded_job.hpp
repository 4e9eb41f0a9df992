#pragma once

#include <string>
#include <vector>

#include "colldiag/model/run.hpp"

namespace colldiag::logs {

struct FlightRecords;

struct TimedCall {
  ReplayCall call;                  ///< a sum, out of place, since no source says more
  std::optional<double> lasted_us;  ///< on the rank that waited least for the others
};

/// The calls of the user's job, in one order for all ranks.
struct RecordedJob {
  std::string source;  ///< see Replay
  int size = 0;
  std::vector<ReplayGroup> groups;  ///< one for all communicators with the same ranks
  std::vector<TimedCall> calls;
  std::vector<std::string> lacked;
  std::vector<Gap> left_out;
  std::vector<CallMismatch> mismatches;  ///< the earliest first
};

RecordedJob recorded_job(const std::vector<ProcessTrace>& traces);

/// The records must have all sizes.
RecordedJob recorded_job(FlightRecords records);

/// The latest job in a file, folder or archive: from its traces, or else from its Flight Recorder dumps.
/// Throws InputError if it has no NCCL call between ranks.
RecordedJob read_recorded_job(const std::string& path);

}  // namespace colldiag::logs
