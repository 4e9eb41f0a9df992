// How the ranks ended, where that was seen.

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/logs/match.hpp"

namespace colldiag::diagnose {
namespace {

struct Exited {
  const HostLook* look = nullptr;
  const JobProcess* process = nullptr;
  int status = 0;

  int signal() const { return WIFSIGNALED(status) ? WTERMSIG(status) : 0; }
  /// A victim exits with an error, aborts for its watchdog, or is ended by the launcher.
  bool was_killed() const { return signal() != 0 && signal() != SIGABRT && !was_asked_to(); }
  bool was_asked_to() const { return signal() == SIGTERM || signal() == SIGINT || signal() == SIGHUP; }

  std::string text() const {
    const std::string unnumbered =
        look->job.launcher.empty() ? fmt::format("process {}", process->pid) : look->job.launcher;
    return fmt::format("{} on {} {}", process->rank ? format_ranks({*process->rank}) : unnumbered, look->host,
                       how_it_ended(status));
  }
};

/// Ray, vLLM and multiprocessing end their workers with a signal when all is done.
bool was_ended_after_success(const Exited& rank) {
  return !rank.process->rank && rank.look->parent_exit && rank.look->parent_exit->status == 0 &&
         (rank.was_asked_to() || rank.signal() == SIGKILL);
}

/// A script may fail in a stage that has no ranks.
std::optional<Finding> find_failed_parent(const std::vector<HostLook>& looks) {
  for (const HostLook& look : looks) {
    if (!has_ended(look) || !look.parent_exit || look.parent_exit->status.value_or(0) == 0) continue;
    return Finding{
        .id = "worker-crash",
        .kind = Kind::symptom,
        .summary = fmt::format("the process that --pid names on {} {}, and no rank was seen to fail",
                               look.host, how_it_ended(*look.parent_exit->status)),
        .where = {.hosts = {look.host}},
        .next_step = "give explain the job's logs"};
  }
  return std::nullopt;
}

bool has_killed_rank(const HostLook& look) {
  return std::ranges::any_of(look.processes, [&](const JobProcess& process) {
    return process.rank && process.exit &&
           Exited{&look, &process, process.exit->status.value_or(0)}.was_killed();
  });
}

/// The others then lose their connections to it.
void blame_early_end(const std::vector<Exited>& early, Finding& finding) {
  finding.id = "rank-stalled";
  finding.kind = Kind::suspect;
  finding.where = {};
  for (const Exited& rank : early) {
    finding.where.ranks.push_back(rank.process->rank.value_or(0));
    if (std::ranges::count(finding.where.hosts, rank.look->host) == 0)
      finding.where.hosts.push_back(rank.look->host);
  }
  std::ranges::sort(finding.where.ranks);
  finding.summary = format_ranks(finding.where.ranks) +
                    " ended with exit code 0, and then the others failed, as they do if they still needed it";
  finding.fixes = {uneven_data_fix()};
}

}  // namespace

std::string how_it_ended(int status) {
  return WIFSIGNALED(status)
             ? fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
             : fmt::format("exited with code {}", WEXITSTATUS(status));
}

bool has_ended(const HostLook& look) {
  return !look.may_go_on && std::ranges::any_of(look.processes, [](const JobProcess& process) {
    return process.exit.has_value();
  });
}

std::optional<Finding> find_failed_exit(const std::vector<HostLook>& looks, bool lost_a_peer) {
  constexpr std::size_t kLinesShown = 6;
  constexpr double kTeardownS = 0.5;
  constexpr double kLongestLaunchersDelayS = 3;
  std::vector<Exited> failed;
  std::vector<Exited> finished_first;
  for (const HostLook& look : looks) {
    for (const JobProcess& process : look.processes) {
      const Exited rank{&look, &process, process.exit ? process.exit->status.value_or(0) : 0};
      if (rank.status != 0 && !was_ended_after_success(rank)) failed.push_back(rank);
      if (process.exit && process.exit->status == 0 && process.rank) finished_first.push_back(rank);
    }
  }
  if (failed.empty()) return find_failed_parent(looks);
  // A large process takes long to die, so its victims may be gone first.
  std::ranges::sort(failed, {}, [](const Exited& rank) {
    return std::tuple(rank.was_asked_to(), !rank.was_killed(), rank.process->exit->at_s);
  });
  const Exited& first = failed[0];
  std::erase_if(finished_first, [&](const Exited& rank) {
    return rank.process->exit->at_s > first.process->exit->at_s + kTeardownS;
  });
  Finding finding{.id = "worker-crash",
                  .kind = Kind::symptom,
                  .summary = first.text(),
                  .where = {.hosts = {first.look->host}},
                  .next_step = "give explain the job's logs, and `dmesg -T` of " + first.look->host};
  if (first.process->rank) finding.where.ranks = {*first.process->rank};
  for (std::size_t i = 0; i < std::min(failed.size(), kLinesShown); ++i)
    finding.evidence.push_back(failed[i].text());
  // mpirun signals the others a second after a rank has exited without MPI_Finalize.
  const auto exited_just_before = [&](const Exited& rank) {
    const double before_s = first.process->exit->at_s - rank.process->exit->at_s;
    return rank.look->job.mpi && before_s > kTeardownS && before_s < kLongestLaunchersDelayS;
  };
  const bool was_ended_by_mpirun =
      first.signal() == SIGTERM && finished_first.size() == 1 && exited_just_before(finished_first[0]);
  const bool lost_finished_ranks = first.signal() == 0 && !finished_first.empty() &&
                                   finished_first.size() < failed.size() + (lost_a_peer ? 1 : 0);
  if (was_ended_by_mpirun || lost_finished_ranks) {
    blame_early_end(finished_first, finding);
  } else if (first.was_asked_to()) {
    finding.id = "job-cancelled";
    finding.summary =
        fmt::format("the job was ended by signal {} ({})", first.signal(), strsignal(first.signal()));
    finding.where = {};
  } else if (first.signal() == SIGKILL) {
    finding.summary += ", which most often comes from the out-of-memory killer";
  }
  return finding;
}

void diagnose_looks(const Run& run, Findings& findings) {
  if (run.looks.empty() && !run.watch) return;
  for (const Finding& earlier : run.watch ? run.watch->findings : std::vector<Finding>{}) {
    // A connection that dies in the middle of a look is slow in that one.
    const Finding* stalled = earlier.id == "connection-slow" ? findings.find("connection-stalled") : nullptr;
    if (stalled == nullptr || stalled->where.ranks != earlier.where.ranks) findings.add(earlier);
  }
  std::optional<Finding> exit = find_failed_exit(
      run.looks, std::ranges::any_of(logs::matches_of(run.logs, run.events), &logs::Match::is_victims));
  if (!exit || (run.job && run.job->stopped)) return;
  // The logs show only the victims of a rank that was killed.
  if (Finding* logged = findings.find(exit->id, exit->subject);
      logged != nullptr && logged->kind == Kind::symptom && std::ranges::any_of(run.looks, has_killed_rank))
    std::tie(logged->summary, logged->where) = std::tie(exit->summary, exit->where);
  for (const Finding& known : findings.all()) {
    if (known.severity != Severity::fail) continue;
    // The logs of a rank that left early show only how the others lost it.
    (known.kind <= exit->kind ? *exit : *findings.find(known.id, known.subject)).severity = Severity::info;
  }
  findings.add(std::move(*exit));
}

}  // namespace colldiag::diagnose
