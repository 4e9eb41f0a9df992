#include <algorithm>

#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/plan/replay_plan.hpp"

namespace colldiag::check {

void replay_job(Context& context) {
  Run& run = context.run;
  plan::ReplayPlan replay = plan::plan_replay(run, *context.recorded);
  for (const Gap& gap : context.recorded->left_out) add_gap(run, gap);
  for (const Gap& gap : replay.left_out) add_gap(run, gap);
  const std::vector<const Trial*> defaults = trials_of(run, JobKind::nccl_default);
  if (!defaults.empty() && defaults[0]->stop && defaults[0]->failed() && defaults[0]->points.empty())
    replay.sweep.skip_reason = "NCCL's first call failed already";
  if (!replay.sweep.skip_reason.empty()) return add_gap(run, {"the replay", replay.sweep.skip_reason, true});

  context.progress("replaying the job's calls");
  SweepResult result = std::move(sweep_together(context, {replay.sweep})[0]);
  for (Trial& trial : result.trials) {
    if (const auto time = replay.job_times_us.find(trial.collective); time != replay.job_times_us.end())
      trial.job_time_us = time->second;
    if (trial.status == Status::skipped)
      add_gap(run, {"the replay of " + trial.collective, trial.detail, true});
  }
  if (result.trials.size() < replay.sweep.cases.size())
    add_gap(run, {"the rest of the replay", "a call before it did not end", true});
  keep(run, std::move(result));
}

}  // namespace colldiag::check
