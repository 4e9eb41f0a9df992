// What `colldiag run` adds: the commands' exit statuses, hosts that went silent, and the second check.

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <utility>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace {

/// The failure that would lead the report.
Finding* first_failure(Findings& findings) {
  const Finding* first = nullptr;
  for (const Finding& finding : findings.all()) {
    if (finding.severity == Severity::fail && (first == nullptr || finding.kind < first->kind))
      first = &finding;
  }
  return first == nullptr ? nullptr : findings.find(first->id, first->subject);
}

/// Turns the failures that fit into notes that follow from `cause`.
template <class Fits>
void explain_by(FindingId cause, Findings& findings, Fits fits) {
  for (const Finding& seen : findings.all()) {
    if (seen.severity == Severity::info || seen.id == cause || !fits(seen)) continue;
    Finding& finding = *findings.find(seen.id, seen.subject);
    finding.severity = Severity::info;
    finding.summary += fmt::format("; this follows from {}", cause.name());
  }
}

bool is_unexplained(const Finding& finding) {
  return finding.kind == Kind::symptom ||
         (finding.kind == Kind::suspect && finding.id != "application-error");
}

void add_findings_of_other_hosts(const WrappedJob& job, Findings& findings) {
  for (const WrappedCommand& command : job.commands) {
    const Finding* first = first_failure(findings);
    if (!command.finding ||
        (first != nullptr && (first->kind < command.kind || command.kind == Kind::symptom)))
      continue;
    if (command.kind < Kind::symptom) explain_by(*command.finding, findings, is_unexplained);
    findings.add({.id = *command.finding,
                  .kind = command.kind,
                  .where = {.hosts = {command.host}},
                  .evidence = {"by the output on " + command.host + ", which stays there"},
                  .next_step = "read the last lines that colldiag printed on " + command.host});
  }
}

void add_cut_off_hosts(const WrappedJob& job, Findings& findings) {
  const std::vector<std::string> hosts = hosts_cut_off(job);
  const Finding* first = first_failure(findings);
  if (hosts.empty() ||
      (first != nullptr && !is_unexplained(*first) && entry_of(first->id).layer != Layer::network))
    return;
  explain_by("connection-stalled", findings, [](const Finding& finding) {
    return is_unexplained(finding) || entry_of(finding.id).layer == Layer::network;
  });
  findings.add({.id = "connection-stalled"});
  Finding& finding = *findings.find("connection-stalled", "");
  finding.kind = Kind::cause;
  finding.severity = Severity::fail;
  finding.summary = fmt::format("{} cannot reach the job's other hosts", format_list(hosts));
  finding.where = {.hosts = hosts};
  finding.evidence.insert(finding.evidence.begin(),
                          fmt::format("{} stopped acknowledging the packets of {}",
                                      format_list(job.unreachable_hosts), job.host));
  finding.next_step = "check that host, its cable and its switch port";
}

void add_out_of_memory(const WrappedJob& job, Findings& findings) {
  for (const WrappedCommand& command : job.commands) {
    const Finding* first = first_failure(findings);
    if (!command.out_of_memory || (first != nullptr && !is_unexplained(*first))) continue;
    const std::vector<int> ranks = first != nullptr && first->where.hosts == std::vector{command.host}
                                       ? first->where.ranks
                                       : std::vector<int>{};
    explain_by("host-oom-kill", findings, is_unexplained);
    findings.add({.id = "host-oom-kill",
                  .where = {{command.host}, ranks},
                  .evidence = {"the count of OOM kills in the job's control group on " + command.host +
                               " has risen"}});
    findings.find("host-oom-kill", "")->kind = Kind::cause;
  }
}

/// By the signal that colldiag got too, or by the SIGKILL that follows it.
bool died_of_request(const WrappedCommand& command) {
  const int status = command.status.value_or(0);
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  return command.signal != 0 && (signal == command.signal || signal == SIGKILL);
}

/// mpirun signals all ranks when one calls MPI_Abort, or exits without MPI_Finalize. Gives that one.
const WrappedCommand* rank_that_ended_the_job(const WrappedJob& job) {
  // The colldiag of a rank that has succeeded waits for the report before it exits.
  constexpr double kLongestBeforeS = 20;
  constexpr double kLongestAfterS = 0.5;
  const WrappedCommand* odd = nullptr;
  double signalled_s = INFINITY;
  for (const WrappedCommand& command : job.commands) {
    if (died_of_request(command)) {
      signalled_s = std::min(signalled_s, command.ended_s);
    } else if (command.status && std::exchange(odd, &command) != nullptr) {
      return nullptr;
    }
  }
  // One that exits with 0 on the signal has saved a checkpoint.
  const bool fits = odd != nullptr && odd->rank && odd->ended_s > signalled_s - kLongestBeforeS &&
                    odd->ended_s < signalled_s + (odd->status == 0 ? -kLongestAfterS : kLongestAfterS);
  return fits ? odd : nullptr;
}

std::string ending_of(const WrappedCommand& command) {
  return fmt::format("{} on {} {}", command.rank ? format_ranks({*command.rank}) : "the command",
                     command.host, how_it_ended(command.status.value_or(0)));
}

Finding unexplained_end(const WrappedCommand& command, const char* addition) {
  Finding finding{.id = "worker-crash",
                  .kind = Kind::symptom,
                  .summary = ending_of(command) + addition,
                  .where = {.hosts = {command.host}},
                  .evidence = {ending_of(command)},
                  .subject = "command"};
  if (command.rank) finding.where.ranks = {*command.rank};
  return finding;
}

void add_end_by_mpirun(const WrappedCommand& odd, Findings& findings) {
  Finding finding = unexplained_end(
      odd, odd.status == 0
               ? ", and the launcher then ended the others, as it does if MPI_Finalize was not called"
               : ", and the launcher then ended the others, as it does after MPI_Abort");
  finding.next_step = "read that rank's last lines, and the launcher's";
  if (odd.status == 0) {
    finding.id = "rank-stalled";
    finding.kind = Kind::suspect;
    finding.fixes = {uneven_data_fix()};
  }
  explain_by(finding.id, findings, is_unexplained);
  findings.add(std::move(finding));
}

void add_exit_status(const WrappedJob& job, Findings& findings) {
  const WrappedCommand* first = nullptr;
  for (const WrappedCommand& command : job.commands) {
    if (command.status.value_or(0) != 0 && (first == nullptr || command.ended_s < first->ended_s))
      first = &command;
  }
  if (first == nullptr || job.stopped) return;
  const Finding* known = first_failure(findings);
  const WrappedCommand* odd = rank_that_ended_the_job(job);
  if (odd != nullptr && (known == nullptr || known->id == "job-cancelled"))
    return add_end_by_mpirun(*odd, findings);
  // A launcher also signals the others once one has failed, but that one has ended first.
  if (odd == nullptr && first->signal != 0 && (known == nullptr || known->id == "worker-crash")) {
    explain_by("job-cancelled", findings, is_unexplained);
    findings.add({.id = "job-cancelled",
                  .kind = Kind::symptom,
                  .summary = fmt::format("the job was ended by signal {} ({}), as {}", first->signal,
                                         strsignal(first->signal),
                                         first->signal == SIGINT ? "by Ctrl-C" : "for a time limit"),
                  .evidence = {ending_of(*first)}});
  } else if (known == nullptr) {
    findings.add(unexplained_end(*first, ", and its output does not show why"));
  }
}

/// As a job does that saves a checkpoint when it is preempted.
void add_exit_on_request(const WrappedJob& job, Findings& findings) {
  const auto asked = std::ranges::max_element(job.commands, {}, &WrappedCommand::signal);
  if (asked->signal != 0)
    findings.add({.id = "job-cancelled",
                  .kind = Kind::symptom,
                  .summary = fmt::format(
                      "the job exited with code 0 after signal {} ({}), so its work may not be done",
                      asked->signal, strsignal(asked->signal)),
                  .evidence = {ending_of(*asked)}});
}

void add_ignored_failure(const WrappedJob& job, Findings& findings) {
  const auto own = std::ranges::find_if(
      job.commands, [](const WrappedCommand& command) { return command.ignored_failure.has_value(); });
  if (own == job.commands.end()) return;
  findings.add(
      {.id = "worker-crash",
       .kind = Kind::symptom,
       .summary = fmt::format("{}, but its output holds a launcher's notice of a failed job ({})",
                              ending_of(*own), own->ignored_failure.value_or(FindingId()).name()),
       .where = {.hosts = {own->host}},
       .evidence = {ending_of(*own)},
       .next_step =
           "run `colldiag explain` on that output; `set -eo pipefail` ends a script at such a failure",
       .subject = kIgnoredFailure});
}

void add_retest(const Retest& retest, Findings& findings) {
  Finding* first = first_failure(findings);
  if (first == nullptr) return;
  const auto counts = [](const Finding& finding) {
    return finding.severity == Severity::fail || entry_of(finding.id).exclusion == Exclusion::on_warning;
  };
  const auto again = std::ranges::find_if(retest.findings, counts);
  first->evidence.insert(first->evidence.begin(),
                         !retest.skipped.empty()          ? "not tested again: " + retest.skipped
                         : again == retest.findings.end() ? "tested again at once: the hosts that answer pass"
                                                          : fmt::format("confirmed by a test at once: {}: {}",
                                                                        again->id.name(), again->summary));
  if (!retest.failed.empty() && first->id == "connection-stalled") first->where.hosts = retest.failed;
  for (Finding finding : retest.findings) {
    if (!counts(finding)) continue;
    finding.subject = "second check";
    findings.add(std::move(finding));
  }
}

}  // namespace

std::vector<std::string> hosts_cut_off(const WrappedJob& job) {
  const auto lost = std::ssize(job.unreachable_hosts);
  if (lost > 1 && lost == job.hosts - 1) return {job.host};
  return 2 * lost < job.hosts ? job.unreachable_hosts : std::vector<std::string>{};
}

void diagnose_wrapped_job(const Run& run, Findings& findings) {
  if (!run.job || !run.job->started) return;
  const WrappedJob& job = *run.job;
  if (job.has_succeeded()) {
    add_exit_on_request(job, findings);
    add_ignored_failure(job, findings);
    for (const Finding& finding : findings.all()) {
      Severity& severity = findings.find(finding.id, finding.subject)->severity;
      severity = std::max(severity, Severity::warn);
    }
  } else if (job.has_failed() || job.stopped || first_failure(findings) != nullptr) {
    add_findings_of_other_hosts(job, findings);
    add_cut_off_hosts(job, findings);
    add_out_of_memory(job, findings);
    add_exit_status(job, findings);
    if (job.retest) add_retest(*job.retest, findings);
  }
  for (Finding finding : job.warnings) {
    finding.subject = "first check " + finding.subject;
    findings.add(std::move(finding));
  }
}

}  // namespace colldiag::diagnose
