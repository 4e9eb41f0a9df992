/// What follows the generated cases: the statement of what they covered, and the reduction of those that
/// failed.

#include <algorithm>

#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/plan/coverage/generator.hpp"
#include "colldiag/plan/coverage/reducer.hpp"

namespace colldiag::check {
namespace {

constexpr std::size_t kMaxReducedCases = 3;
constexpr int kCallsOfVariation = 2;

/// A fault that spoils some calls by chance would make a variation pass by chance.
constexpr int kCallsUnchanged = 8;

bool fails_every_call(const Trial& trial) {
  return trial.stop ? trial.failed()
                    : !trial.points.empty() && trial.points[0].wrong_calls == trial.points[0].checked_calls;
}

class CaseReducer {
 public:
  explicit CaseReducer(Context& context)
      : context_(context),
        defaults_(plan::plan_default(context.run, all_ranks(context.run))),
        end_(Deadline::in(context.runner.deadline().left_s() / 2)) {}

  ReducedCase reduce(const Trial& failed) {
    context_.progress("reducing " + failed.collective);
    ReducedCase reduced{failed.shape.value()};
    // A variation that hangs or crashes ends its job, so few of those are tried.
    std::vector<SweepCase> left{plan::case_of(reduced.shape, defaults_.space, kCallsUnchanged)};
    for (const CallShape& shape : plan::variations_of(reduced.shape, defaults_.space, !failed.stop))
      left.push_back(plan::case_of(shape, defaults_.space, kCallsOfVariation));
    while (!left.empty() && reduced.problem.empty()) {
      const std::vector<Trial> trials = run_cases(failed, left, reduced);
      for (const Trial& trial : trials) take(trial, reduced);
      left.erase(left.begin(), left.begin() + std::ssize(trials));
    }
    reduced.matters = plan::values_that_matter(reduced);
    return reduced;
  }

 private:
  /// The trials up to the first that stopped; a stop outside a call is a problem.
  std::vector<Trial> run_cases(const Trial& failed, const std::vector<SweepCase>& cases,
                               ReducedCase& reduced) {
    if (end_.passed() || !context_.runner.cut_short().empty()) {
      reduced.problem = "no time was left; raise --timeout";
      return {};
    }
    plan::SweepPlan plan = plan::plan_search(defaults_, failed, context_.nccl_start_s);
    plan.job = {JobKind::nccl_varied, std::to_string(++jobs_)};
    plan.cases = cases;
    std::vector<Trial> trials = std::move(sweep_together(context_, {plan})[0].trials);
    const std::optional<Stop>& stop = trials.back().stop;
    if (!stop || stop->phase == Phase::collective) return trials;
    reduced.problem = "its job stopped " + describe(*stop);
    trials.pop_back();
    return trials;
  }

  static void take(const Trial& trial, ReducedCase& reduced) {
    if (trial.shape != reduced.shape && reduced.variations.empty()) return;
    if (trial.status == Status::skipped) {
      reduced.problem = trial.collective + " was not run: " + trial.detail;
    } else if (trial.shape == reduced.shape && !fails_every_call(trial)) {
      reduced.problem =
          trial.failed() ? "only some of its calls fail when it runs again" : "it passed when it ran alone";
    } else {
      reduced.variations.push_back({trial.shape.value(), trial.failed()});
    }
  }

  Context& context_;
  plan::SweepPlan defaults_;
  Deadline end_;  ///< the rest of the run's time is for the fixes
  int jobs_ = 0;
};

}  // namespace

void note_coverage(Context& context) {
  Run& run = context.run;
  std::vector<CallShape> tested;
  bool nccl_ran = false;
  for (const Trial* trial : trials_of(run, JobKind::nccl_default)) {
    nccl_ran = nccl_ran || trial->status != Status::skipped;
    if (trial->shape && trial->status != Status::skipped) tested.push_back(*trial->shape);
  }
  if (!nccl_ran) return;
  const plan::CaseSpace space = plan::plan_default(run, all_ranks(run)).space;
  for (const Gap& gap : space.left_out) add_gap(run, gap);
  if (!tested.empty()) run.coverage = plan::coverage_of(space, tested);
}

void reduce_failed_cases(Context& context) {
  std::vector<Trial> failed;
  for (const Trial* trial : trials_of(context.run, JobKind::nccl_default)) {
    // Where the plainest calls stop too, each variation would only cost a timeout.
    if (trial->stop && !trial->coverage) return;
    if (trial->shape && trial->failed() && (!trial->stop || trial->stop->phase == Phase::collective))
      failed.push_back(*trial);
  }
  if (failed.empty()) return;
  // Only a call that can be made in place shows whether the placement matters.
  std::stable_partition(failed.begin(), failed.end(),
                        [](const Trial& trial) { return works_in_place(trial.shape->collective); });
  std::vector<ReducedCase>& reduced = context.run.coverage.value().reduced;
  CaseReducer reducer(context);
  for (const Trial& trial : failed) {
    const auto explains_it = [&](const ReducedCase& earlier) {
      return plan::explains(earlier, *trial.shape);
    };
    if (reduced.size() < kMaxReducedCases && std::ranges::none_of(reduced, explains_it))
      reduced.push_back(reducer.reduce(trial));
  }
}

}  // namespace colldiag::check
