#include "colldiag/logs/timeline.hpp"

#include <algorithm>
#include <utility>

#include "colldiag/logs/timestamp.hpp"

namespace colldiag::logs {
namespace {

/// After this many, a failure is no longer put down to a fault from before them.
constexpr std::int64_t kStepsOfRecovery = 100;
/// These show that the job outlived an error that need not be fatal, or any error if it then finishes.
constexpr std::int64_t kFewSteps = 3;
constexpr std::int64_t kLastLines = 12;
constexpr double kLauncherClockErrorS = 5;

bool may_be_handled(const Rule& rule, const Event& event) {
  return rule.recovery == Recovery::progress || (rule.form == Form::exception && !event.uncaught);
}

}  // namespace

void Timeline::Work::note(const Step& step) {
  constexpr std::size_t kMostLabels = 64;
  if (labels.size() < kMostLabels) labels.insert(step.label);
  ++steps;
  complete = step.complete;
}

Timeline::Boundary Timeline::note_step(const Step& step, const Line& line) {
  if (step.kind == Step::Kind::heartbeat) {
    ++now_.heartbeats;
    return Boundary::none;
  }
  steps_.note(line);
  if (death_ && step.since < death_->line) {
    // Buffered output comes out late, so a counter that merely goes on must do so for long, or to its total.
    if (step.complete && death_->old_steps >= kStepsOfRunningJob) death_->old_steps = kStepsOfRecovery;
    if (++death_->old_steps < kStepsOfRecovery && death_->final) return Boundary::none;
    if (death_->old_steps >= kStepsOfRunningJob && !death_->final) death_.reset();
  } else if (death_) {
    // A script's next command, such as an upload, draws progress bars too.
    if (step.kind == Step::Kind::fraction && !(step.restarted && death_->final) && !death_->relaunched)
      return Boundary::none;
    // Without a new launch, another attempt would count what the last one counted.
    if (death_->final && !death_->relaunched && !step.restarted && death_->new_steps == 0 &&
        now_.steps > start_.steps)
      return Boundary::none;
    ++death_->new_steps;
    // A launcher would have reported the death of a rank, so that was another process.
    if (!death_->final && launched_ > 0 && launched_ < death_->order &&
        death_->new_steps >= kStepsOfRunningJob)
      death_.reset();
  }
  ++now_.steps;
  (death_ ? later_work_ : work_).note(step);
  has_started_ = has_started_ || (!death_ && now_.steps >= start_.steps + kStepsOfRunningJob);
  if (step.complete) steps_at_completion_ = now_.steps;
  if (failure_ && now_.steps >= failure_->steps + kStepsOfRunningJob && !death_) failure_.reset();
  // Programs also draw short progress bars after their work, as when they save a model.
  if (now_.steps >=
      steps_at_end_ + (step.kind == Step::Kind::measured ? kStepsOfRunningJob : kStepsOfRecovery))
    stage_ = LogStage::work;
  const bool again =
      death_ && (death_->new_steps >= kStepsOfRunningJob || death_->old_steps >= kStepsOfRecovery);
  return again ? Boundary::likely : Boundary::none;
}

Timeline::Boundary Timeline::note_sign(Role role, const Line& line) {
  const std::int64_t order = ++now_.order;
  if (role == Role::step) return note_step({.since = failure_ ? 0 : line.number}, line);
  if (role > Role::step) {
    // "Training complete" with no training before it is a script's echo.
    if (role != Role::closing || now_.steps > start_.steps || ready_ > start_.order) closed_ = order;
    if (role == Role::finished) finished_ = order;
    if (stage_ != LogStage::shutdown)
      stage_ = role == Role::shutdown ? LogStage::shutdown : LogStage::teardown;
    steps_at_end_ = now_.steps;
    return death_ && death_->new_steps >= kFewSteps ? Boundary::likely : Boundary::none;
  }
  if (role == Role::ready) ready_ = order;
  if (role == Role::launch) launched_ = order;
  stage_ = LogStage::work;
  if (death_) death_->relaunched = true;
  has_started_ = has_started_ || !death_;
  if (role == Role::benchmark)
    return std::exchange(in_benchmarks_, true) || failure_ ? Boundary::benchmark : Boundary::none;
  if (role == Role::restart) return failure_ ? Boundary::certain : Boundary::none;
  if (role == Role::ready || !death_) return Boundary::none;
  // No worker runs before the launchers of all hosts have started, so the logs of one job never show a launch
  // with a later time than a death.
  const std::optional<double> time = line.time ? line.time : time_in(line.text);
  if (!time || !death_->time) return Boundary::likely;
  return seconds_between(*death_->time, *time) >= kLauncherClockErrorS ? Boundary::certain : Boundary::none;
}

StreamPosition Timeline::note_event(const Rule& rule, const Event& event, std::uint64_t line) {
  ++now_.order;
  if (rule.role == Role::warning || rule.scope == Scope::kernel) return now_;
  if (rule.role != Role::clue || rule.recovery == Recovery::progress) last_event_ = now_;
  const bool stops = rule.form == Form::exit || rule.form == Form::cancellation;
  const bool final = stops && rule.recovery != Recovery::progress;
  // Once the work is done, its helpers are stopped: monitors, servers, or the nodes of a Ray cluster.
  const bool by_request =
      stops && rule.recovery != Recovery::never && (!final || rule.form == Form::cancellation);
  if (by_request && progress() == Progress::finished && !failure_) stage_ = LogStage::shutdown;
  const bool dies = final || rule.form == Form::death || event.uncaught;
  const bool in_work = stage_ == LogStage::work || rule.form == Form::timeout;
  const bool fails = dies || (rule.role == Role::symptom && rule.recovery != Recovery::progress &&
                              rule.alone == VerdictIfAlone::fail && in_work);
  if (!fails || (stage_ == LogStage::shutdown && !event.uncaught)) return now_;
  last_failure_ = now_.order;
  if (!failure_ || (now_.steps >= failure_->steps + kStepsOfRunningJob)) {
    failure_ = now_;
    cancelled_ = rule.form == Form::cancellation;
  }
  if (dies)
    death_ = FatalLine{line, now_.order, event.time || !death_ ? event.time : death_->time,
                       final || (death_ && death_->final)};
  return now_;
}

void Timeline::begin_attempt() {
  start_ = now_;
  if (death_)
    start_.steps -= death_->new_steps + (death_->old_steps >= kStepsOfRecovery ? kStepsOfRunningJob : 0);
  interrupted_ = death_ && death_->final ? work_ : Work{};
  work_ = std::exchange(later_work_, {});
  earlier_death_time_ = death_ ? death_->time : std::nullopt;
  has_started_ = true;
  death_.reset();
  failure_.reset();
}

bool Timeline::steps_precede_death() {
  constexpr double kLongestTimeoutS = 40 * 60;
  const std::optional<double> last = steps_.latest();
  if (!last || !earlier_death_time_) return false;
  const double lead = seconds_between(*last, *earlier_death_time_);
  return lead >= 0 && lead < kLongestTimeoutS;
}

bool Timeline::counts_something_else() const {
  return interrupted_.steps >= kStepsOfRunningJob && !interrupted_.complete &&
         work_.steps >= kStepsOfRunningJob && std::ranges::none_of(work_.labels, [&](std::uint64_t label) {
           return interrupted_.labels.contains(label);
         });
}

bool Timeline::is_settled() const {
  return !death_ && stage_ == LogStage::work && now_.steps >= last_event_.steps + kStepsOfRecovery;
}

bool Timeline::worked_since(StreamPosition moment, const Rule& rule) const {
  if (rule.recovery == Recovery::work && rule.form != Form::exception)
    return now_.steps >= moment.steps + kStepsOfRunningJob;
  return now_.steps > moment.steps || now_.heartbeats >= moment.heartbeats + kFewSteps;
}

void Timeline::judge(StreamPosition moment, const Rule& rule, Event& event) const {
  const std::int64_t steps = now_.steps - moment.steps;
  const std::int64_t output = now_.output - moment.output;
  const bool ended = closed_ > moment.order;
  // An error that any program or script may print says nothing once the job has started or printed much.
  const bool is_vague = rule.is_unnamed() || rule.finding == "application-error";
  // Closing words prove little by themselves, but here the last count had reached its total too.
  const bool follows_the_work =
      ended && moment.steps == steps_at_completion_ && moment.steps >= start_.steps + kStepsOfRunningJob;
  const bool alive = follows_the_work || ready_ > moment.order || finished_ > moment.order ||
                     now_.heartbeats >= moment.heartbeats + kFewSteps ||
                     (is_vague && (output >= kOutputOfRunningJob || launched_ > moment.order));
  event.after = ended && steps >= kFewSteps   ? Progress::finished
                : steps >= kStepsOfRunningJob ? Progress::running
                : steps > 0                   ? Progress::started
                : alive                       ? Progress::initialised
                                              : Progress::none;
  // The steps of the next attempt, which showed that this one had died.
  if (death_ && event.line >= death_->line) event.after = std::min(event.after, Progress::initialised);
  event.crash_followed = false;
  // A process may say why it failed after it has said that it did.
  if (failure_ && (last_failure_ > moment.order || (death_ && now_.steps == failure_->steps))) {
    const bool handled = may_be_handled(rule, event);
    const std::int64_t limit = handled ? kFewSteps : cancelled_ ? kStepsOfRunningJob : kStepsOfRecovery;
    // Daemons beat on beside a job that never started.
    const bool lived_on =
        progress() != Progress::none && failure_->heartbeats - moment.heartbeats >= kFewSteps;
    event.crash_followed =
        failure_->steps - moment.steps < limit && !(cancelled_ && event.recurring) && !(handled && lived_on);
  }
  if (event.stage == LogStage::work && output < kLastLines && !ended) event.stage = LogStage::end;
}

Progress Timeline::progress() const {
  const std::int64_t steps = now_.steps - start_.steps;
  if (stage_ != LogStage::work && closed_ > start_.order) return Progress::finished;
  if (steps > 0) return steps < kStepsOfRunningJob ? Progress::started : Progress::running;
  return ready_ > start_.order ? Progress::initialised : Progress::none;
}

}  // namespace colldiag::logs
