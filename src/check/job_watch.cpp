#include "colldiag/check/job_watch.hpp"

#include <algorithm>
#include <utility>

#include "colldiag/base/clock.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/run/signals.hpp"

namespace colldiag::check {
namespace {

using worker::LookKind;

/// Stragglers and slow connections take a full look to see.
constexpr int kRoundsOfAFullLook = 6;

/// The looks from which a state of the job has lasted.
struct StateStart {
  std::vector<HostLook> looks;
  double at_s = now_s();

  double seconds() const { return now_s() - at_s; }
};

class Watcher {
 public:
  Watcher(const TakeLooks& take, Run& run, const std::function<void(const Report&)>& on_round,
          const std::function<bool()>& is_over)
      : take_(take), run_(run), watch_(run.watch.value()), on_round_(on_round), is_over_(is_over) {}

  void watch() {
    for (int round = 0;; ++round) {
      const bool is_full = round % kRoundsOfAFullLook == 1;
      if (!look(is_full ? LookKind::full : LookKind::glance)) break;
      const std::optional<JobCalls> job = diagnose::calls_in(run_.looks, previous_);
      if (!job || job->motion == Motion::moving || previous_.empty()) quiet_ = idle_ = {run_.looks};
      const bool works = job && std::ranges::any_of(job->ranks, &RankCalls::working) &&
                         job->motion != Motion::unknown &&
                         std::ranges::none_of(job->links, &FaultyLink::stalled);
      if (works) idle_ = {run_.looks};
      // A job that has just fallen idle gets the whole time again, but bursts of background work must not put
      // the verdict off for ever.
      const bool was_idle = idle_.seconds() >= watch_.stuck_for_s;
      if (was_idle || quiet_.seconds() >= (works ? 1 : 2) * watch_.stuck_for_s) {
        if (!is_full && !look(LookKind::full)) break;
        watch_.earlier = was_idle ? idle_.looks : quiet_.looks;
        if (judge() == Verdict::fail) return;
        watch_.earlier.clear();
        quiet_ = idle_ = {run_.looks};
      } else {
        judge();
      }
    }
    if (run::stop_signal() != 0) {
      add_gap(run_, {"the rest of the job", "interrupted by " + run::signal_name(run::stop_signal()), true});
    } else if (diagnose::find_failed_exit(run_.looks) || (run_.job && run_.job->has_failed())) {
      keep_stall_before_the_end();
    }
  }

 private:
  /// False if there is nothing more to watch.
  bool look(LookKind kind) {
    previous_ = std::exchange(run_.looks, take_(kind));
    return run::stop_signal() == 0 && !diagnose::find_failed_exit(run_.looks) &&
           (is_over_ ? !is_over_() : std::ranges::any_of(run_.looks, &HostLook::may_go_on));
  }

  /// Keeps the warnings, and what could not be seen.
  Verdict judge() {
    run_.duration_s = now_s() - began_s_;
    const Report report = diagnose::diagnose_run(run_);
    if (report.verdict == Verdict::fail) return report.verdict;
    for (const Finding& finding : report.findings) {
      const auto is_same = [&](const Finding& known) {
        return known.id == finding.id && known.where.ranks == finding.where.ranks &&
               known.where.hosts == finding.where.hosts;
      };
      if (finding.severity != Severity::warn || std::ranges::any_of(watch_.findings, is_same)) continue;
      watch_.findings.push_back(finding);
      watch_.findings.back().subject = std::to_string(watch_.findings.size());
    }
    // A single glance often cannot tell, so only what stayed open for the whole time allowed is kept.
    for (const Gap& gap : watch_.earlier.empty() ? std::vector<Gap>{} : report.run.untested) {
      if (gap.required && std::ranges::count(run_.untested, gap.what, &Gap::what) == 0)
        add_gap(run_, {gap.what + ", for a part of the time", gap.why});
    }
    on_round_(report);
    return report.verdict;
  }

  /// The ranks that a watchdog or a user ends first are the victims of a stall.
  void keep_stall_before_the_end() {
    constexpr double kShortestStallS = 15;
    if (idle_.seconds() < kShortestStallS || idle_.looks.empty()) return;
    const Report before =
        diagnose::diagnose_run({.looks = previous_, .watch = Watch{kShortestStallS / 2, idle_.looks}});
    if (before.verdict == Verdict::fail) watch_.findings.push_back(before.findings[0]);
  }

  const TakeLooks& take_;
  Run& run_;
  Watch& watch_;
  const std::function<void(const Report&)>& on_round_;
  const std::function<bool()>& is_over_;
  const double began_s_ = now_s();
  std::vector<HostLook> previous_;
  StateStart quiet_;  ///< no rank has communicated
  StateStart idle_;   ///< none has worked either
};

}  // namespace

void watch_job(const TakeLooks& take, Run& run, const std::function<void(const Report&)>& on_round,
               const std::function<bool()>& is_over) {
  Watcher(take, run, on_round, is_over).watch();
}

void with_all_hosts(Context& context, const std::function<void(const TakeLooks&)>& use) {
  run::Job job = context.job(JobKind::attach);
  const std::vector<int> leaders = job.ranks = context.host_leaders();
  job.independent = true;
  job.set_worker(worker::kAttachWorker, [](int rank) { return worker::AttachSpec{rank == 0}; });
  std::map<int, HostLook> answers;
  job.on(worker::kHostLook, [&](int rank, HostLook look) { answers[rank] = std::move(look); });
  const run::JobId id = context.runner.start(job);
  std::map<int, std::string> hosts;
  for (const int rank : leaders) hosts[rank] = find_rank(context.run, rank)->host;
  // From here on, ranks and hosts are those of the user's job.
  context.run.ranks.clear();
  context.run.hosts.clear();
  use([&](LookKind kind) {
    context.runner.give_turn(id, static_cast<int>(kind));
    std::vector<HostLook> looks;
    for (const auto& [rank, host] : hosts) {
      auto answer = answers.extract(rank);
      looks.push_back(answer ? std::move(answer.mapped()) : HostLook{host, "its colldiag does not answer"});
      looks.back().host = host;
    }
    return looks;
  });
  context.runner.finish(id);
}

}  // namespace colldiag::check
