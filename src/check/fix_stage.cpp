#include <fmt/format.h>

#include <algorithm>

#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/diagnose/findings.hpp"
#include "colldiag/plan/prover.hpp"
#include "colldiag/plan/replay_plan.hpp"
#include "colldiag/plan/switches.hpp"
#include "colldiag/run/remote_settings.hpp"

namespace colldiag::check {
namespace {

/// Runs failed trials again, one at a time, for as long as there is time.
class Retrier {
 public:
  explicit Retrier(Context& context) : context_(context) {}

  plan::Prover& prover_of(const plan::SweepPlan& failed, FindingId id) {
    const auto run_once = [this, id, retry = plan::plan_retry(context_.run, failed)](const Settings& more,
                                                                                     Purpose purpose) {
      return passes(retry, more, purpose, id);
    };
    return provers_.try_emplace(failed.job, run_once).first->second;
  }

 private:
  std::optional<bool> passes(plan::SweepPlan retry, const Settings& more, Purpose purpose, FindingId id) {
    if (context_.runner.deadline().left_s() < quickest_s_ || !context_.runner.cut_short().empty())
      return std::nullopt;
    retry.job = retry.retry_of.rerun(++runs_);
    retry.purpose = purpose;
    retry.settings = plan::with_settings(retry.settings, more);
    if (const std::string text = fmt::format("trying {} again {}", retry.retry_of.name(),
                                             more.empty() ? "unchanged" : "with " + format_settings(more));
        text != shown_)
      context_.progress(shown_ = text);
    const double began = now_s();
    keep(context_.run, std::move(sweep_in_turn(context_, {retry})[0]));
    quickest_s_ = runs_ == 1 ? now_s() - began : std::min(quickest_s_, now_s() - began);
    return diagnose::rerun_passed(context_.run, retry.job, id);
  }

  Context& context_;
  std::map<JobName, plan::Prover> provers_;
  int runs_ = 0;
  double quickest_s_ = 0;
  std::string shown_;
};

bool can_try(const Fix& fix) {
  return !fix.settings.empty() && !fix.verified && std::ranges::all_of(fix.settings, [](const auto& setting) {
    return run::may_set_remotely(setting.first, setting.second);
  });
}

/// The first plan that a finding broke and that `fix` can be tried on. Default plans come first.
const plan::SweepPlan* plan_to_retry(const std::vector<plan::SweepPlan>& plans, const Finding& finding,
                                     const Settings& fix) {
  const bool for_nccl = fix.empty() || fix.begin()->first.starts_with("NCCL_");
  const auto found = std::find_if(plans.begin(), plans.end(), [&](const plan::SweepPlan& plan) {
    return (plan.backend == Backend::nccl) == for_nccl && !plan::contradicts(plan.settings, fix) &&
           std::find(finding.jobs.begin(), finding.jobs.end(), plan.job) != finding.jobs.end();
  });
  return found == plans.end() ? nullptr : &*found;
}

}  // namespace

void prove_fixes(Context& context) {
  const Run& run = context.run;
  std::vector<plan::SweepPlan> plans = plan::plan_check(run, all_ranks(run));
  plans.push_back(plan::plan_mpi_between_hosts(run));
  if (context.recorded != nullptr &&
      std::ranges::any_of(trials_of(run, JobKind::nccl_replay), &Trial::failed))
    plans.push_back(plan::plan_replay(run, *context.recorded).sweep);

  const std::vector<Finding> findings = diagnose::diagnose_run(run).findings;
  Retrier retrier(context);
  std::vector<const plan::SweepPlan*> mended;
  for (const Finding& finding : findings) {
    for (const Fix& fix : finding.fixes) {
      const plan::SweepPlan* plan =
          !can_try(fix) || finding.waived ? nullptr : plan_to_retry(plans, finding, fix.settings);
      if (plan != nullptr && retrier.prover_of(*plan, finding.id).prove(fix.settings)) mended.push_back(plan);
    }
  }
  for (const Finding& finding : findings) {
    const plan::SweepPlan* plan = diagnose::entry_of(finding.id).names_no_cause && !finding.waived
                                      ? plan_to_retry(plans, finding, {})
                                      : nullptr;
    // A forced transport has its workaround already: the user's own settings do not use it.
    if (plan == nullptr || plan->purpose != Purpose::defaults ||
        std::count(mended.begin(), mended.end(), plan) != 0)
      continue;
    retrier.prover_of(*plan, finding.id).search(run.ranks[0].settings, run.hosts.size() > 1);
    mended.push_back(plan);
  }
}

}  // namespace colldiag::check
