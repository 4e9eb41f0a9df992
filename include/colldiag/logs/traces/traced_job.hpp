#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/model/run.hpp"

namespace colldiag::logs {

/// Ranks that have had no event for so long are not merely between two.
inline constexpr double kQuietS = 2;

/// One rank's part in one communicator.
struct TracedMember {
  const ProcessTrace* process = nullptr;
  const TracedCommunicator* own = nullptr;
  int rank = 0;  ///< in the job
};

struct TracedGroup {
  std::string name;
  int size = 0;
  std::map<int, TracedMember> members;  ///< by their rank in it
  bool is_abandoned = false;            ///< it was closed, and the job went on

  bool is_whole() const { return std::ssize(members) == size; }
};

/// The traces of one job, joined by communicator. It points into them.
struct TracedJob {
  explicit TracedJob(const std::vector<const ProcessTrace*>& traces);

  /// A member's rank in the job, if its trace or the group's size tells it.
  std::optional<int> rank_of(const TracedGroup& group, int member) const;

  std::vector<const ProcessTrace*> processes;
  std::vector<TracedGroup> groups;  ///< the largest first
  int size = 0;
};

/// What the traces show. Their job moves if any of them had an event within `span_s` before it was read.
JobCalls calls_of(const std::vector<const ProcessTrace*>& traces, double span_s = kQuietS);

/// What the traces cannot show. With other evidence beside them, only a wait of unknown length is required.
std::vector<Gap> gaps_in(const std::vector<const ProcessTrace*>& traces, const JobCalls& job, bool has_more);

// ---- Its parts

/// Sets `ranks`: where each is, and in which calls.
void add_positions(const TracedJob& traced, JobCalls& job);

/// Sets `mismatches` and `late`.
void compare_calls(const TracedJob& traced, JobCalls& job);

/// The connections on which data is due and does not arrive. It needs the positions.
std::vector<FaultyLink> stalled_connections(const TracedJob& traced, const JobCalls& job);

std::vector<FaultyLink> slow_connections(const TracedJob& traced);

Traffic traffic_of(const TracedJob& traced);

Call describe(const TracedJob& traced, const TracedGroup& group, const TracedKind& kind, std::int64_t number);

JobCalls calls_of(const TracedJob& traced, double span_s);

/// calls_of() and gaps_in() for files that may be copies. `by_logs` counts where they show no motion.
JobCalls calls_in_files(const std::vector<const ProcessTrace*>& traces, Motion by_logs, bool has_logs,
                        std::vector<Gap>& gaps);

}  // namespace colldiag::logs
