#pragma once

#include <map>
#include <string>
#include <vector>

#include "colldiag/model/gpu_sharing.hpp"
#include "colldiag/model/job_name.hpp"
#include "colldiag/model/run.hpp"
#include "colldiag/plan/coverage/case_space.hpp"

namespace colldiag::plan {

/// A sweep of collectives by one set of workers. It gives one Trial for each case.
struct SweepPlan {
  JobName job;  ///< unique within the run
  Backend backend = Backend::nccl;
  Transport transport = Transport::defaults;
  Purpose purpose = Purpose::defaults;
  JobName retry_of;
  std::vector<int> ranks;  ///< ascending
  SweepSettings sweep;
  Method method;
  Settings settings;
  double start_timeout_s = 0;
  double stall_timeout_s = 0;
  bool non_dumpable = false;
  CoverageSettings coverage;
  CaseSpace space;                        ///< of its generated cases
  std::vector<ReplayGroup> groups;        ///< of a replay
  std::vector<SweepCase> cases;           ///< if empty, cases_of() makes them
  bool resumed = false;                   ///< it runs the cases that a failure kept from their turn
  std::string skip_reason;                ///< if set, the sweep is reported as skipped and not run
  std::map<int, Settings> rank_settings;  ///< by rank, on top of `settings`
};

/// The NCCL sweep of `ranks` on one transport, by the run's profile and facts.
SweepPlan plan_nccl(const Run& run, Transport transport, const std::vector<int>& ranks);

/// The NCCL sweep with the user's settings, and its coverage.
SweepPlan plan_default(const Run& run, const std::vector<int>& ranks);

/// The message sizes of a sweep, ascending.
std::vector<std::uint64_t> sizes_of(const SweepPlan& plan);

/// The cases of a plan: its sweep's collectives, and then its coverage.
std::vector<SweepCase> cases_of(const SweepPlan& plan);

/// The plan for running again the first trial of this job that failed; all of them, if none did.
SweepPlan plan_retry(const Run& run, SweepPlan failed);

/// A case of `calls` calls with one shape.
SweepCase case_of(const CallShape& shape, const CaseSpace& space, int calls);

/// Readies a plan to run again for a trial that went wrong, with the shorter timeouts that a search needs.
/// `start_s` is the longest that NCCL jobs took to become ready.
SweepPlan plan_search(SweepPlan plan, const Trial& trial, double start_s);

/// A job for each algorithm and protocol that NCCL was seen to offer in the default job.
std::vector<SweepPlan> plan_algorithms(const Run& run);

/// Whether NCCL jobs that run side by side could fail for want of /dev/shm or of SHARP's resources.
bool nccl_jobs_compete(const Run& run);

/// Why no NCCL trial can run on these ranks; empty if they can.
std::string nccl_obstacle(const Run& run);

/// Whether the workers of several jobs must not hold the GPUs at once.
bool must_start_in_turn(const Run& run);

/// Whether a network plugin refuses NCCL settings other than its platform's, so that none may be forced.
bool settings_are_enforced(const Run& run);

/// Whether this NCCL can put several ranks of one host on one GPU.
bool nccl_shares_gpus(const Run& run);

/// What NCCL must be told on a rank that shares its GPU under --share-gpu.
Settings sharing_settings(const Run& run, const RankFacts& facts);

/// The sweeps of `colldiag sweep`, one for each transport.
std::vector<SweepPlan> plan_benchmark(const Run& run, const std::vector<Transport>& transports,
                                      const Method& method, const std::vector<int>& ranks);

/// MPI's sweep as one job on all hosts, once it has passed within each. It is skipped where it cannot run.
SweepPlan plan_mpi_between_hosts(const Run& run);

/// The sweeps of a check that start together, in the order of their turns.
std::vector<SweepPlan> plan_check(const Run& run, const std::vector<int>& ranks);

}  // namespace colldiag::plan
