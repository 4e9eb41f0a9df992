#include "colldiag/check/wrapped/job_session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/check/job_watch.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/diagnose/gate/action.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/logs/job_logs.hpp"

namespace colldiag::check {
namespace {

using worker::JobTurn;

/// After one command has ended, the others get this long to end too.
constexpr double kAfterFailureS = 4;
constexpr double kAfterSuccessS = 6;

/// Its addresses still name it in the other hosts' connections.
HostLook addresses_only(const HostLook& last) {
  HostLook look{.host = last.host, .problem = "its colldiag does not answer"};
  for (const JobProcess& process : last.processes) {
    for (const Connection& connection : process.connections) {
      if (look.processes.empty()) look.processes.emplace_back();
      std::vector<Connection>& kept = look.processes[0].connections;
      const SocketAddress address{connection.local.address};
      if (std::ranges::count(kept, address, &Connection::local) == 0) kept.push_back({address});
    }
  }
  return look;
}

class Session {
 public:
  Session(JobHosts& hosts, const SessionSetup& setup) : hosts_(hosts), setup_(setup) {
    run_.options = setup.options;
    run_.watch = Watch{setup.stuck_for_s};
    run_.job = setup.job;
    run_.job->started = true;
  }

  Report follow() {
    while (!is_over() && watch()) continue;
    if (!run_.job->stopped) await_ends(run_.job->has_failed() ? kAfterFailureS : 0);
    if (run_.job->has_succeeded()) return summary();
    if (!run_.job->stopped) {
      if (stall_) run_.watch->findings.push_back(*stall_);
      with_evidence_ = with_evidence();
    }
    with_evidence_.job = run_.job;
    retest(with_evidence_);
    return conclude(std::move(with_evidence_));
  }

 private:
  std::map<int, worker::JobAnswer> ask(JobTurn turn) {
    std::map<int, worker::JobAnswer> answers = hosts_.ask(turn);
    for (const auto& [number, answer] : answers) {
      commands_[number] = answer.command;
      commands_[number].rank = setup_.commands_are_ranks ? std::optional(number) : std::nullopt;
    }
    answering_ = answers.size();
    running_ = static_cast<std::size_t>(
        std::ranges::count_if(answers, [](const auto& own) { return !own.second.command.status; }));
    run_.job->commands.clear();
    for (const auto& [number, command] : commands_) run_.job->commands.push_back(command);
    if (!own_end_s_ && !commands_.empty() && commands_.begin()->second.status) own_end_s_ = now_s();
    return answers;
  }

  bool is_over() const {
    return !commands_.empty() && (running_ == 0 || run_.job->has_failed() ||
                                  (own_end_s_ && now_s() > *own_end_s_ + kAfterSuccessS));
  }

  void await_ends(double seconds) {
    for (const Deadline end = Deadline::in(seconds); running_ > 0 && !end.passed();) ask(JobTurn::pause);
  }

  std::vector<HostLook> take_looks(worker::LookKind kind) {
    for (auto& [host, look] : latest_looks_) look = addresses_only(look);
    for (auto& [number, answer] : ask(kind == worker::LookKind::full ? JobTurn::look : JobTurn::glance)) {
      if (answer.look) latest_looks_[answer.look->host] = std::move(*answer.look);
    }
    if (commands_.empty()) throw std::runtime_error("no worker answers");
    std::vector<HostLook> looks;
    for (const auto& [host, look] : latest_looks_) looks.push_back(look);
    return looks;
  }

  /// A rank that works while the others wait may be writing a checkpoint.
  static bool is_one_long_wait(const Finding& finding) {
    return finding.id == "straggler" && finding.kind == Kind::suspect;
  }

  void after_look(const Report& report) {
    std::vector<Finding>& findings = run_.watch->findings;
    if (!report.run.calls.empty() && report.run.calls[0].motion == Motion::moving) {
      if (!report.run.calls[0].traffic.groups.empty()) traffic_ = report.run.calls[0].traffic.groups;
      if (stall_) keep_as_warning(*std::exchange(stall_, std::nullopt), "; the job went on after that");
    }
    std::erase_if(findings, [&](const Finding& finding) {
      return is_one_long_wait(finding) || (finding.id == "job-stalled" && finding.subject != "earlier");
    });
    for (; warned_ < findings.size(); ++warned_) setup_.warn(findings[warned_]);
  }

  void keep_as_warning(Finding finding, const char* addition) {
    finding.severity = Severity::warn;
    finding.summary += addition;
    finding.subject = "earlier";
    run_.watch->findings.push_back(std::move(finding));
  }

  /// False once the job has been stopped.
  bool watch() {
    watch_job(std::bind_front(&Session::take_looks, this), run_, std::bind_front(&Session::after_look, this),
              [this] { return is_over(); });
    if (is_over()) return true;
    if (std::optional<Finding> death = diagnose::find_failed_exit(run_.looks)) {
      // The launcher ends the job now, or starts its ranks again.
      for (const Deadline end = Deadline::in(std::min(setup_.stuck_for_s, 2 * kAfterFailureS));
           !is_over() && !end.passed();)
        ask(JobTurn::pause);
      if (is_over()) return true;
      std::erase_if(run_.watch->findings,
                    [](const Finding& finding) { return finding.severity == Severity::fail; });
      keep_as_warning(std::move(*death), ", and the command went on");
      ask(JobTurn::go_on);
      return true;
    }
    run_.job->unreachable_hosts = hosts_.unreachable();
    const Report stuck = diagnose::diagnose_run(run_);
    const bool stops = setup_.may_stop && is_sure_enough(stuck);
    if (stuck.verdict == Verdict::fail && (stops || !stall_)) {
      with_evidence_ = with_evidence();
      if (stops && stop()) return false;
      if (!stall_) setup_.report_stall(conclude(with_evidence_));
      stall_ = stuck.findings[0];
    }
    run_.watch->earlier.clear();
    run_.job->unreachable_hosts.clear();
    return true;
  }

  /// Ranks that nobody has looked at may be at work.
  bool is_sure_enough(const Report& stuck) const {
    if (stuck.verdict != Verdict::fail || stuck.run.calls.empty()) return false;
    const JobCalls& job = stuck.run.calls[0];
    const Finding& first = stuck.findings[0];
    const bool all_answer = std::ssize(latest_looks_) > 1 && answering_ == commands_.size();
    return job.sampled >= job.size || all_answer || setup_.is_cut_off || first.kind == Kind::cause ||
           first.id == "rank-missing" || first.id == "connection-stalled";
  }

  bool stop() {
    const std::map<int, worker::JobAnswer> answers = ask(JobTurn::stop);
    const auto refusals = std::ranges::count_if(answers, [](const auto& own) { return own.second.refused; });
    const auto sampling_hosts =
        std::ranges::count_if(latest_looks_, [](const auto& own) { return own.second.problem.empty(); });
    if (refusals >= sampling_hosts) return false;
    run_.job->stopped = true;
    await_ends(kAfterSuccessS);
    return true;
  }

  Run with_evidence() {
    EvidenceByFolder evidence;
    std::vector<std::string> without_key;
    for (auto& [number, answer] : ask(JobTurn::collect)) {
      std::string folder = answer.command.host;
      std::ranges::replace_if(folder, std::not_fn(is_name_character), '_');
      if (!answer.evidence) without_key.push_back(answer.command.host);
      if (answer.evidence)
        evidence["host-" + folder + "/" + std::to_string(number)] = std::move(*answer.evidence);
    }
    run_.job->unreachable_hosts = hosts_.unreachable();
    Run run = run_;
    std::erase_if(run.looks,
                  [](const HostLook& look) { return look.processes.empty() && look.problem.empty(); });
    if (!without_key.empty())
      add_gap(run, {"the output of " + format_list(without_key),
                    "it stays on hosts that share no key with the first; set COLLDIAG_SECRET on all"});
    if (const std::string folder = setup_.save(evidence); !folder.empty()) logs::read_job_logs({folder}, run);
    return run;
  }

  void retest(Run& run) {
    Retest retest{diagnose::suspected_hosts(diagnose::diagnose_run(run))};
    if (retest.suspects.empty()) return;
    if (running_ == 0) ask(JobTurn::retest);
    const std::optional<Report> report = running_ == 0 ? hosts_.check_again() : std::nullopt;
    if (report) {
      retest.failed = report->action.hosts;
      std::ranges::copy_if(report->findings, std::back_inserter(retest.findings), [](const Finding& finding) {
        return finding.severity != Severity::info && !finding.waived;
      });
    } else {
      retest.skipped = running_ > 0 ? "the job still ran on some hosts" : "this host has lost the others";
    }
    run.job->retest = std::move(retest);
  }

  Report summary() {
    run_.looks.clear();
    run_.untested.clear();
    const auto ended = std::ranges::count_if(
        run_.job->commands, [](const WrappedCommand& own) { return own.status.has_value(); });
    if (ended < setup_.processes)
      add_gap(run_, {fmt::format("how {} of the job's {} commands ended", setup_.processes - ended,
                                 setup_.processes),
                     "they still ran, or did not answer, after this host's had succeeded; one that fails "
                     "writes its own report",
                     true});
    run_.watch->earlier.clear();
    if (stall_) keep_as_warning(*stall_, "; the job went on after that");
    if (!traffic_.empty())
      run_.calls = {{.source = CallSource::traces, .motion = Motion::paused, .traffic = {traffic_}}};
    Report report = conclude(std::move(run_));
    const auto ignored = std::ranges::find(report.findings, kIgnoredFailure, &Finding::subject);
    if (ignored != report.findings.end()) setup_.warn(*ignored);
    return report;
  }

  Report conclude(Run run) const {
    run.duration_s = now_s() - began_s_;
    return diagnose::diagnose_run(std::move(run));
  }

  JobHosts& hosts_;
  const SessionSetup& setup_;
  const double began_s_ = now_s();
  Run run_ = begin_run(Command::run);
  Run with_evidence_;
  std::map<int, WrappedCommand> commands_;
  std::map<std::string, HostLook> latest_looks_;
  std::size_t answering_ = 0;
  std::size_t running_ = 0;
  std::optional<double> own_end_s_;
  std::optional<Finding> stall_;  ///< that was reported, and that no progress has followed
  std::vector<GroupTraffic> traffic_;
  std::size_t warned_ = 0;
};

}  // namespace

Report follow_job(JobHosts& hosts, const SessionSetup& setup) {
  return Session(hosts, setup).follow();
}

worker::Decision decision_of(const Report& report) {
  worker::Decision decision{.verdict = report.verdict,
                            .action = report.action.kind,
                            .stopped = report.run.job && report.run.job->stopped,
                            .is_printed = true};
  std::ranges::copy_if(report.action.hosts, std::back_inserter(decision.hosts), NameKind::accepts);
  if (report.verdict != Verdict::pass && !report.findings.empty())
    decision.finding = report.findings[0].id.str();
  return decision;
}

}  // namespace colldiag::check
