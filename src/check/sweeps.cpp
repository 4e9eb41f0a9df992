#include "colldiag/check/sweeps.hpp"

#include <algorithm>
#include <list>

#include "colldiag/check/sweep_job.hpp"

namespace colldiag::check {
namespace {

/// The jobs of a check: NCCL on four paths, and MPI twice.
constexpr std::size_t kMaxJobsAtOnce = 6;

void await_all(Context& context, const std::list<SweepJob>& jobs) {
  for (const SweepJob& job : jobs) {
    if (job.id()) context.runner.await_ready(*job.id());
  }
}

void finish_all(Context& context, std::list<SweepJob>& jobs, std::vector<SweepResult>& results) {
  for (const SweepJob& job : jobs) {
    if (job.id()) context.runner.release(*job.id());
  }
  for (SweepJob& job : jobs) results.push_back(job.finish());
}

/// A sweep that has lost a rank would only fail for that reason again.
plan::SweepPlan unless_rank_lost(const Context& context, plan::SweepPlan plan) {
  const std::vector<int> live = context.runner.live_ranks();
  if (plan.skip_reason.empty() &&
      !std::includes(live.begin(), live.end(), plan.ranks.begin(), plan.ranks.end())) {
    plan.skip_reason = "a rank stopped answering";
  }
  return plan;
}

}  // namespace

bool SweepResult::passed() const {
  return std::all_of(trials.begin(), trials.end(),
                     [](const Trial& trial) { return trial.status == Status::pass; });
}

std::vector<SweepResult> sweep_in_turn(Context& context, const std::vector<plan::SweepPlan>& plans) {
  const std::size_t at_once =
      plan::must_start_in_turn(context.run) || plan::nccl_jobs_compete(context.run) ? 1 : kMaxJobsAtOnce;
  // Only a baseline judges a shared GPU's bandwidth. Without one, a job may measure while others work.
  const bool may_overlap =
      context.run.command == Command::check && shares_a_gpu(context.run) && !context.run.baseline;
  std::vector<SweepResult> results;
  while (results.size() < plans.size()) {
    std::list<SweepJob> jobs;
    const double began = now_s();
    while (jobs.size() < std::min(at_once, plans.size() - results.size()))
      jobs.emplace_back(context, unless_rank_lost(context, plans[results.size() + jobs.size()]));
    if (!may_overlap) await_all(context, jobs);
    context.nccl_start_s = std::max(context.nccl_start_s, now_s() - began);
    context.reach(Checkpoint::before_measuring);
    for (const SweepJob& job : jobs) {
      if (!job.id()) continue;
      if (plans.size() > 1) context.progress("sweeping " + path_name(job.first_trial()));
      // The default NCCL job, which the report gives first, still measures alone.
      const Trial& trial = job.first_trial();
      if (may_overlap && (trial.backend == Backend::mpi || trial.purpose == Purpose::forced)) {
        context.runner.await_ready(*job.id());
      } else {
        context.runner.give_turn(*job.id(), 0);
      }
      if (may_overlap) context.runner.release(*job.id());
    }
    finish_all(context, jobs, results);
  }
  return results;
}

std::vector<SweepResult> sweep_together(Context& context, const std::vector<plan::SweepPlan>& plans) {
  std::list<SweepJob> jobs;
  for (const plan::SweepPlan& plan : plans) jobs.emplace_back(context, unless_rank_lost(context, plan));
  await_all(context, jobs);
  std::vector<SweepResult> results;
  finish_all(context, jobs, results);
  return results;
}

void keep(Run& run, SweepResult result) {
  for (Trial& trial : result.trials) {
    if (trial.backend == Backend::mpi && trial.purpose == Purpose::defaults &&
        !trial.transport.observed.empty()) {
      run.logs.mpi_layer = trial.transport.observed[0];
    }
    run.trials.push_back(std::move(trial));
  }
  run.events.insert(run.events.end(), result.events.begin(), result.events.end());
}

}  // namespace colldiag::check
