#include "colldiag/diagnose/diagnose.hpp"

#include <algorithm>

#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/gate/action.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/diagnose/trials/nccl_faults.hpp"
#include "colldiag/diagnose/trials/transport_check.hpp"

namespace colldiag::diagnose {
namespace {

/// The order matters: a later rule reads and adds to the findings of earlier ones, and of two findings that
/// merge, the earlier keeps its summary and fixes.
constexpr std::array kRules{
    diagnose_launch,  diagnose_software,    diagnose_nccl_age,     diagnose_cma,
    diagnose_shm,     diagnose_limits,      diagnose_settings,     diagnose_gpu_health,
    diagnose_network, diagnose_torch_start, diagnose_topology,     diagnose_baseline,
    diagnose_events,  diagnose_looks,       diagnose_wrapped_job,  diagnose_replayed_job,
    diagnose_trials,  diagnose_culprits,    diagnose_reduced_cases};

Verdict verdict_of(const Run& run, const std::vector<Finding>& findings) {
  const auto has = [&](Severity severity) {
    return std::any_of(findings.begin(), findings.end(), [&](const Finding& finding) {
      return finding.severity == severity && !finding.waived;
    });
  };
  if (has(Severity::fail)) return Verdict::fail;
  if (std::any_of(run.untested.begin(), run.untested.end(), [](const Gap& gap) { return gap.required; })) {
    return Verdict::incomplete;
  }
  return has(Severity::warn) ? Verdict::warn : Verdict::pass;
}

/// Waives the allowed findings, and the symptoms of jobs that a waived finding broke.
void waive(const std::vector<std::string>& allowed, std::vector<Finding>& findings) {
  std::vector<JobName> excused_jobs;
  for (Finding& finding : findings) {
    finding.waived = std::find(allowed.begin(), allowed.end(), finding.id.name()) != allowed.end();
    if (finding.waived && finding.kind == Kind::cause)
      excused_jobs.insert(excused_jobs.end(), finding.jobs.begin(), finding.jobs.end());
  }
  const auto excused = [&](const JobName& job) {
    return std::find(excused_jobs.begin(), excused_jobs.end(), job) != excused_jobs.end();
  };
  for (Finding& finding : findings) {
    if (finding.kind != Kind::symptom || finding.jobs.empty() || entry_of(finding.id).corrupts_data) continue;
    finding.waived = finding.waived || std::all_of(finding.jobs.begin(), finding.jobs.end(), excused);
  }
  std::stable_partition(findings.begin(), findings.end(),
                        [](const Finding& finding) { return !finding.waived; });
}

}  // namespace

Report diagnose_run(Run run) {
  derive_tcp_trials(run);
  derive_rdma_trial(run);
  derive_job_calls(run);
  for (Trial& trial : run.trials) check_transport(run, trial);
  expect_bandwidth(run);
  Findings collected(run);
  for (const auto rule : kRules) rule(run, collected);
  std::vector<Finding> findings = std::move(collected).ranked();
  for (Finding& finding : findings) apply_proofs(run, finding);
  waive(run.options.allow, findings);
  const Verdict verdict = verdict_of(run, findings);
  Report report{verdict, std::move(findings), std::move(run)};
  report.action = action_for(report);
  return report;
}

Report diagnose_saved_run(Run run) {
  const bool needs_trials = run.command == Command::check || run.command == Command::sweep;
  Report report = diagnose_run(std::move(run));
  if (needs_trials && report.run.trials.empty() && report.verdict == Verdict::pass) {
    report.run.untested.push_back({"collectives", "the saved run holds no trial", true});
    report.verdict = Verdict::incomplete;
  }
  return report;
}

}  // namespace colldiag::diagnose
