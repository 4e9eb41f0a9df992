#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/container/cma_faults.hpp"
#include "colldiag/diagnose/container/container_fixes.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace {

/// All the probes that failed for one reason.
struct CmaCase {
  CmaFault fault;
  std::string reason;
  CmaProbe example;
  std::set<int> ranks;
};

std::vector<CmaCase> cma_cases(const Run& run, bool non_dumpable) {
  std::vector<CmaCase> cases;
  for (const CmaProbe& probe : run.cma) {
    const RankFacts* own = find_rank(run, probe.rank);
    const RankFacts* peer = find_rank(run, probe.peer);
    const auto verdict = probe.non_dumpable == non_dumpable && own != nullptr && peer != nullptr
                             ? explain_cma(probe, *own, *peer)
                             : std::nullopt;
    if (!verdict) continue;
    const auto same = std::find_if(cases.begin(), cases.end(),
                                   [&](const CmaCase& other) { return other.fault == verdict->fault; });
    (same != cases.end() ? *same : cases.emplace_back(CmaCase{verdict->fault, verdict->reason, probe}))
        .ranks.insert(probe.rank);
  }
  return cases;
}

/// The nested MPI job starts from each host's first rank, so it meets only what all ranks of a host share.
bool nested_job_meets(const Run& run, const CmaCase& found) {
  using enum CmaFault;
  if (found.fault == pid_namespace || found.fault == user_namespace || found.fault == uid ||
      found.fault == capabilities)
    return false;
  return std::any_of(run.hosts.begin(), run.hosts.end(),
                     [&](const Host& host) { return found.ranks.contains(host.ranks[0]); });
}

bool mpi_logged_denial(const Run& run, const JobName& job) {
  return std::any_of(run.events.begin(), run.events.end(), [&](const Event& event) {
    return event.job == job && (suggests(event, "cma-denied") || suggests(event, "cma-unavailable"));
  });
}

/// What the MPI job did, if that shows anything about this fault.
std::optional<MpiReaction> observed_reaction(const Run& run, const JobName& job, MpiReaction predicted) {
  const std::vector<const Trial*> trials = trials_of(run, job);
  if (std::any_of(trials.begin(), trials.end(), [](const Trial* trial) { return trial->stop.has_value(); })) {
    if (mpi_logged_denial(run, job) && predicted != MpiReaction::complains) return MpiReaction::aborts;
    return predicted == MpiReaction::aborts ? std::optional(predicted) : std::nullopt;
  }
  constexpr std::uint64_t kSurelyByCma = 64 * kKiB;
  const bool tried = std::any_of(trials.begin(), trials.end(), [](const Trial* trial) {
    return largest_point(*trial) != nullptr && largest_point(*trial)->bytes >= kSurelyByCma;
  });
  if (!tried) return std::nullopt;
  return mpi_logged_denial(run, job) ? MpiReaction::complains : MpiReaction::copes;
}

/// The fixes, and then adding CAP_SYS_PTRACE unless the container has that already.
std::vector<Fix> or_ptrace_capability(const Run& run, std::vector<Fix> fixes, const Fix& add_it) {
  constexpr std::int64_t kCapSysPtrace = 1 << 19;
  const bool has_it = !run.ranks.empty() && run.ranks[0].runtime != Runtime::none &&
                      (parse_int(run.ranks[0].security.bounding_set, 16).value_or(0) & kCapSysPtrace) != 0;
  if (!has_it) fixes.push_back(add_it);
  return fixes;
}

std::vector<Fix> repairs_for(const Run& run, CmaFault fault) {
  switch (fault) {
    case CmaFault::not_in_kernel:
      return {repair("use a kernel or sandbox that has CONFIG_CROSS_MEMORY_ATTACH")};
    case CmaFault::seccomp_both:
      if (!run.ranks.empty() && run.ranks[0].runtime == Runtime::docker)
        return or_ptrace_capability(run, {allow_cma_calls_fix(run)},
                                    repair("docker run --cap-add SYS_PTRACE ...  (up to 20.10, Docker's "
                                           "filter then allows both calls)"));
      [[fallthrough]];
    case CmaFault::seccomp_kills:
    case CmaFault::seccomp_read:
    case CmaFault::seccomp_write:
      return {allow_cma_calls_fix(run)};
    case CmaFault::pid_namespace:
    case CmaFault::user_namespace:
      return {one_container_fix(run)};
    case CmaFault::uid:
      return {repair("run all ranks of a host as one user")};
    case CmaFault::non_dumpable:
      return or_ptrace_capability(
          run,
          {repair("let the application stay dumpable: no setuid step, file capability or PR_SET_DUMPABLE 0")},
          add_ptrace_capability_fix(run));
    case CmaFault::capabilities:
      return {repair("give all ranks of a host the same capabilities")};
    case CmaFault::yama:
      // Scope 3 cannot be lowered, and no capability overrides it.
      if (!run.ranks.empty() && run.ranks[0].security.yama_scope == 3)
        return {repair("set kernel.yama.ptrace_scope to 1 in the host's /etc/sysctl.d, and reboot it")};
      return or_ptrace_capability(run, {repair("on the host: sysctl kernel.yama.ptrace_scope=1")},
                                  add_ptrace_capability_fix(run));
    case CmaFault::security_module:
      break;
  }
  return {repair("allow ptrace between the job's own processes in the AppArmor or SELinux profile")};
}

std::string cma_summary(const CmaCase& found, MpiReaction reaction, bool observed, const MpiStack& stack) {
  const std::string layer = stack.layer == "ucx" ? "UCX" : "Open MPI";
  const char* verb = found.fault == CmaFault::seccomp_write ? "write" : "read";
  const std::string what =
      found.fault == CmaFault::pid_namespace   ? "the ranks of a host are in different PID namespaces"
      : found.fault == CmaFault::not_in_kernel ? "this kernel offers no cross-memory attach"
      : found.ranks.size() > 1 ? fmt::format("the ranks are not permitted to {} each other's memory", verb)
                               : fmt::format("rank {} is not permitted to {} rank {}'s memory",
                                             found.example.rank, verb, found.example.peer);
  if (reaction == MpiReaction::aborts)
    return fmt::format("{}, and {} {} because of that", what, layer, observed ? "aborts" : "would abort");
  if (reaction == MpiReaction::complains)
    return fmt::format("{}; {} {} on large messages, and copies them instead", what, layer,
                       observed ? "prints errors" : "may print errors");
  return fmt::format("{}; {} falls back to shared memory", what, layer);
}

void report_cma(const Run& run, const CmaCase& found, const JobName& job, bool only_a_note,
                Findings& findings) {
  const MpiStack stack = mpi_stack(run);
  const MpiReaction predicted = reaction_to(found.fault, stack);
  const auto observed = nested_job_meets(run, found) ? observed_reaction(run, job, predicted) : std::nullopt;
  const MpiReaction reaction = observed.value_or(predicted);
  constexpr std::array kSeverities{Severity::info, Severity::warn, Severity::fail};
  const bool namespaces = found.fault == CmaFault::pid_namespace;
  Finding finding{.id = namespaces                               ? FindingId("namespace-mismatch")
                        : found.fault == CmaFault::not_in_kernel ? FindingId("cma-unavailable")
                                                                 : FindingId("cma-denied"),
                  .severity = only_a_note ? Severity::info : kSeverities[static_cast<std::size_t>(reaction)],
                  .summary = (only_a_note ? "if the application makes itself non-dumpable, " : "") +
                             cma_summary(found, reaction, observed.has_value(), stack),
                  .where = where_ranks(run, {found.ranks.begin(), found.ranks.end()}),
                  .evidence = {found.reason},
                  .subject = only_a_note ? "non-dumpable" : ""};
  if (finding.severity == Severity::info) finding.kind = Kind::note;
  if (observed && reaction != MpiReaction::copes) finding.jobs = {job};
  if (!observed && reaction != MpiReaction::copes)
    finding.evidence.emplace_back(
        "seen by probing the ranks themselves; the MPI trial starts from one rank, so it does not have this "
        "fault");
  if (reaction != MpiReaction::copes)
    finding.fixes = namespaces ? avoid_mpi_shm_fixes(run) : avoid_cma_fixes(run);
  for (Fix& fix : repairs_for(run, found.fault)) finding.fixes.push_back(std::move(fix));
  findings.add(std::move(finding));
}

/// Newer UCX turns a denial into MPI_ERR_INTERN and prints nothing, so only a retry without CMA can tell.
std::optional<Kind> silent_ucx_denial(const Run& run, const JobName& job) {
  const MpiStack stack = mpi_stack(run);
  const std::vector<const Trial*> trials = trials_of(run, job);
  const auto internal_error = [](const Trial* trial) {
    return trial->stop && trial->stop->code == kMpiInternalError;
  };
  if (stack.layer != "ucx" || stack.avoids_cma() ||
      std::none_of(trials.begin(), trials.end(), internal_error))
    return std::nullopt;
  Kind kind = Kind::suspect;
  for (const Trial& retry : run.trials) {
    if (retry.retry_of != job || !retry.settings.contains("UCX_TLS")) continue;
    if (retry.failed()) return std::nullopt;
    if (retry.status == Status::pass) kind = Kind::cause;
  }
  return kind;
}

/// The probes passed, so whatever MPI ran into came about after its start.
void report_late_denial(const Run& run, const JobName& job, Findings& findings) {
  const std::optional<Kind> kind = mpi_logged_denial(run, job) ? Kind::cause : silent_ucx_denial(run, job);
  if (!kind) return;
  const bool aborted = severity_in(run, job) == Severity::fail;
  Finding finding{
      .id = "cma-denied",
      .kind = *kind,
      .severity = aborted ? Severity::fail : Severity::warn,
      .summary = fmt::format("MPI's processes lose access to each other's memory once they run, and MPI {}",
                             aborted ? "aborts" : "prints errors"),
      .where = where_ranks(run, trials_of(run, job).at(0)->ranks),
      .evidence =
          {"new processes can read each other's memory here, so something loaded into the job changes its "
           "user or makes it non-dumpable"},
      .fixes = avoid_cma_fixes(run),
      .next_step =
          kind == Kind::suspect ? "run again with the setting above; if that passes, this is the cause" : "",
      .jobs = {job}};
  for (Fix& fix : repairs_for(run, CmaFault::non_dumpable)) finding.fixes.push_back(std::move(fix));
  findings.add(std::move(finding));
}

}  // namespace

void diagnose_cma(const Run& run, Findings& findings) {
  const JobName defaults = JobKind::mpi_default;
  const std::vector<CmaCase> cases = cma_cases(run, run.options.non_dumpable);
  for (const CmaCase& found : cases) report_cma(run, found, defaults, false, findings);
  if (!cases.empty()) return;
  if (!run.options.non_dumpable) {
    for (const CmaCase& found : cma_cases(run, true))
      report_cma(run, found, JobKind::mpi_non_dumpable, true, findings);
  }
  if (!run.cma.empty()) report_late_denial(run, defaults, findings);
}

}  // namespace colldiag::diagnose
