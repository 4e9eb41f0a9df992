#pragma once

#include <map>
#include <string>
#include <vector>

#include "colldiag/logs/replay/recorded_job.hpp"
#include "colldiag/plan/sweep_plan.hpp"

namespace colldiag::plan {

struct ReplayPlan {
  SweepPlan sweep;  ///< a case that times each distinct call, and then one with all calls in the job's order
  std::map<std::string, double> job_times_us;  ///< by the name of the case
  std::vector<Gap> left_out;
};

/// Throws InputError unless the job had as many ranks as the run.
Replay describe_replay(const Run& run, const logs::RecordedJob& job, const std::string& path,
                       double duration_s);

ReplayPlan plan_replay(const Run& run, const logs::RecordedJob& job);

/// The job's ranks that take part in a call.
std::vector<int> ranks_in(const ReplayCall& call, const std::vector<ReplayGroup>& groups);

/// The call with which a replayed trial went wrong, as a case for any communicator.
SweepCase case_to_narrow(const SweepPlan& replay, const Trial& trial);

}  // namespace colldiag::plan
