#include "colldiag/diagnose/logs/symptoms.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/logs/origin.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

using logs::Role;

constexpr std::string_view kRunPreflight = "`mpirun ... colldiag` tests the machines without the program";
constexpr std::string_view kTakeStacks = "run `colldiag attach` beside it";

bool lost_a_peer(const Match& match) {
  return logs::shows_a_lost_peer(match.signature->name);
}

Finding symptom_finding(FindingId id, Severity severity, std::string summary, const Matches& matches) {
  return {.id = id,
          .kind = Kind::symptom,
          .severity = severity,
          .summary = std::move(summary),
          .where = where_seen(matches),
          .evidence = quote_some(matches)};
}

/// The table of symptoms lists the most informative first. Those of other tables follow, and lines of
/// dismissed candidates come last.
void sort_by_relevance(Matches& matches) {
  const auto row = [table = logs::symptom_signatures()](const Match& match) {
    return std::ranges::find(table, match.signature->name, &logs::Signature::name);
  };
  std::stable_sort(matches.begin(), matches.end(), [&](const Match& a, const Match& b) {
    if (a.role() != b.role()) return a.role() > b.role();
    return a.role() == Role::symptom && row(a) < row(b);
  });
}

std::string what_happened(const Matches& matches) {
  const Match& lead = matches.front();
  if (lead.signature->finding == "job-cancelled") return lead.meaning();
  const Where where =
      where_seen(those(matches, [&](const Match& s) { return s.signature == lead.signature; }));
  const std::string meaning = lead.role() == Role::symptom ? lead.meaning() : "";
  const char* article = where.ranks.empty() && !where.hosts.empty() ? "a process on " : "";
  return fmt::format("{}{} {}", article, who(where), meaning.empty() ? "failed" : meaning);
}

/// The ranks that reported nothing.
std::vector<int> absent_ranks(const Run& run, const Matches& waiting) {
  std::set<int> absent;

  const std::vector<int> reporting = where_seen(waiting).ranks;
  // If most ranks are silent, their logs are more likely missing than they.
  if (std::ssize(reporting) * 2 >= run.logs.world_size) {
    for (int rank = 0; rank < run.logs.world_size; ++rank) {
      if (!std::binary_search(reporting.begin(), reporting.end(), rank)) absent.insert(rank);
    }
  }
  return {absent.begin(), absent.end()};
}

std::string what_to_collect(const Run& run, FindingId id, const Matches& matches) {
  if (matches.front().signature->name == "job-cancelled/hangup") return "";
  if (id == "job-cancelled") {
    return fmt::format(
        "if the job was still making progress, give it more time; if its output had stopped, it hung: next "
        "time, {}",
        kTakeStacks);
  }
  std::vector<std::string> steps;
  const std::vector<int> absent = absent_ranks(run, id == "hang" ? matches : those(matches, lost_a_peer));
  if (!absent.empty())
    steps.push_back(fmt::format("start with {}, which the others {}", format_ranks(absent),
                                id == "hang" ? "waited for" : "lost"));
  steps.push_back(id == "hang" ? fmt::format("while it hangs, {}", kTakeStacks)
                               : "give explain the logs of every rank and `dmesg -T` of every host, since "
                                 "the first to fail has the cause");
  const auto names = [&](const char* word) {
    return std::ranges::any_of(run.events,
                               [&](const Event& event) { return contains(to_lower(event.text), word); });
  };
  if (!run.logs.settings.contains("NCCL_DEBUG") && names("nccl"))
    steps.emplace_back("run again with NCCL_DEBUG=INFO");
  steps.emplace_back(kRunPreflight);
  return join(steps, "; ");
}

/// With the cause known, what is left to tell is whom else it brought down.
Finding explained_symptom(FindingId id, Matches matches, const Finding& cause) {
  constexpr std::size_t kQuotations = 2;
  std::stable_partition(matches.begin(), matches.end(), lost_a_peer);
  const std::vector<std::string>& hosts = cause.where.hosts;
  Finding finding =
      symptom_finding(id, Severity::info,
                      fmt::format("{}; this {} from {}{}", what_happened(matches),
                                  cause.kind == Kind::cause ? "follows" : "may follow", cause.id.name(),
                                  hosts.empty() ? "" : " on " + format_list(hosts)),
                      matches);
  finding.evidence.resize(std::min(finding.evidence.size(), kQuotations));
  return finding;
}

/// A library's own warning says more than a traceback's first line or a bare "error".
const Match& likeliest_cause(const Matches& unknown_errors) {
  return *std::ranges::min_element(unknown_errors, {}, [](const Match& s) {
    return std::pair(s.signature->name == "unrecognised-error/traceback", s.signature);
  });
}

Finding unexplained_symptom(const Run& run, const Analysis& analysis, FindingId id, const Matches& matches) {
  Finding finding = symptom_finding(id, Severity::fail, what_happened(matches), matches);
  if (const Matches detailed = those(matches, [](const Match& s) { return !s.value("detail").empty(); });
      !detailed.empty())
    finding.summary += " (" + detailed[0].value("detail") + ")";
  if (!analysis.blames_something() && id != "job-cancelled")
    finding.summary += "; these logs do not show why";
  // An error that no signature knows is the best lead there is.
  if (id == "worker-crash" && !analysis.unknown_errors.empty())
    finding.evidence.insert(finding.evidence.begin() + 1,
                            quote(*likeliest_cause(analysis.unknown_errors).event));
  finding.next_step = what_to_collect(run, id, matches);
  fit_advice(run, finding);
  return finding;
}

void report_unknown_errors(const Run& run, const Analysis& analysis, Findings& findings) {
  // In a job that got to work, a line that merely says "error" is most likely about something else.
  const Matches unknown_errors = those(analysis.unknown_errors, [&](const Match& s) {
    return s.signature->group() != "other" || run.logs.progress < Progress::running ||
           s.event->stage == LogStage::end;
  });
  if (unknown_errors.empty() || !run.logs.recognised) return;
  // The job failed if nothing shows that it went on.
  Matches fatal = those(unknown_errors, [](const Match& s) {
    return s.event->after == Progress::none && s.signature->name != "unrecognised-error/nccl-check" &&
           (s.signature->group() != "other" || s.event->stage == LogStage::end);
  });
  Matches quoted = fatal.empty() ? unknown_errors : fatal;
  quoted.insert(quoted.begin(), Match(likeliest_cause(quoted)));
  Finding finding = symptom_finding("unrecognised-error", fatal.empty() ? Severity::warn : Severity::fail,
                                    quoted.front().meaning(), quoted);
  if (!fatal.empty()) finding.summary += ", and no work after it";
  finding.next_step = kRunPreflight;
  findings.add(std::move(finding));
}

/// A crash that the job got over, as an elastic job does by restarting.
void report_survived_crashes(const Run& run, Findings& findings) {
  Matches crashes = those(matches_of(run.events), [](const Match& s) {
    return s.signature->finding == "worker-crash" && !lost_a_peer(s) &&
           s.event->stage != LogStage::earlier_attempt && s.event->stage != LogStage::teardown;
  });
  if (crashes.empty()) return;
  sort_by_relevance(crashes);
  findings.add(symptom_finding("worker-crash", Severity::warn,
                               what_happened(crashes) + ", and the job continued", crashes));
}

/// A hang leads, unless a process died or was cancelled before it. The watchdog's own aborts and the closed
/// connections that follow a timeout are no such deaths.
std::vector<FindingId> symptoms_in_order(const Analysis& analysis, bool hang_is_known) {
  std::vector<FindingId> order{"hang", "worker-crash", "job-cancelled"};
  const auto first = std::ranges::find_if(analysis.effects, [](const Match& s) {
    return s.role() == Role::symptom && !lost_a_peer(s) && s.signature->name != "worker-crash/ray" &&
           s.signature->name != "worker-crash/watchdog";
  });
  const auto is_cancellation = [](const Match& s) { return s.signature->finding == "job-cancelled"; };
  if (hang_is_known || first == analysis.effects.end()) return order;
  // A scheduler's message may reach the log after the signal has ended the ranks.
  const bool by_scheduler = std::ranges::any_of(analysis.effects, [&](const Match& s) {
    return is_cancellation(s) && s.signature->recovery == logs::Recovery::never;
  });
  const FindingId lead = by_scheduler && first->signature->name == "worker-crash/launcher"
                             ? FindingId("job-cancelled")
                             : first->signature->finding;
  std::stable_partition(order.begin(), order.end(), [&](FindingId id) { return id == lead; });
  return order;
}

/// A job that hangs at the start prints no error: its log just stops.
void report_unfinished_start(const Run& run, Findings& findings) {
  Matches stuck = those(clues_named(run, "clue/init-started"),
                        [](const Match& s) { return s.event->after == Progress::none; });
  const Matches doubtful = run.logs.progress == Progress::none ? virtual_interfaces(run) : Matches{};
  stuck.insert(stuck.end(), doubtful.begin(), doubtful.end());
  if (stuck.empty()) return;
  Finding finding = symptom_finding("hang", Severity::warn,
                                    "the log stops, with no error, before NCCL has finished starting", stuck);
  const std::string advice =
      doubtful.empty()
          ? fmt::format("check that every rank started, and {}", kTakeStacks)
          : fmt::format("name another interface in NCCL_SOCKET_IFNAME: {} probably cannot reach other hosts",
                        doubtful[0].value("name"));
  finding.next_step = fmt::format("if the job is stuck there, {}; {}", advice, kRunPreflight);
  findings.add(std::move(finding));
}

void report_unfinished_rendezvous(const Run& run, Findings& findings) {
  const Matches waiting = clues_named(run, "clue/rendezvous-started");
  if (waiting.empty() || run.logs.progress != Progress::none) return;
  for (const char* later : {"clue/rendezvous-done", "clue/interface", "clue/init-started"}) {
    if (!clues_named(run, later).empty()) return;
  }
  Finding finding = symptom_finding("rank-missing", Severity::warn, "", waiting);
  finding.summary = fmt::format("the log stops, with no error, while {} of {} waited for the rendezvous",
                                format_ranks(finding.where.ranks), waiting[0].value("size"));
  finding.where = {};  // the ranks that wait are not the missing ones
  finding.next_step =
      "if the job is stuck there, check that every rank started (Slurm's --nodes and --ntasks-per-node must "
      "equal the trainer's num_nodes and devices, under srun), and that each can reach MASTER_ADDR";
  findings.add(std::move(finding));
}

}  // namespace

void report_symptoms(const Run& run, const Analysis& analysis, const std::optional<Finding>& root,
                     Findings& findings) {
  std::optional<Finding> cause = root;
  // Without a cause, what happened first stands for the failure.
  const bool any_failure = std::ranges::count(findings.all(), Severity::fail, &Finding::severity) != 0;
  for (const FindingId id : symptoms_in_order(analysis, any_failure)) {
    // The lines of a candidate that lost to a better one are part of the crash.
    Matches matches = those(analysis.effects, [&](const Match& s) {
      return id == (s.role() == Role::symptom ? s.signature->finding : "worker-crash");
    });
    if (matches.empty()) continue;
    sort_by_relevance(matches);
    Finding finding =
        cause ? explained_symptom(id, matches, *cause) : unexplained_symptom(run, analysis, id, matches);
    if (!cause) cause = finding;
    findings.add(std::move(finding));
  }
  if (root || analysis.blames_something() || !analysis.effects.empty()) return;
  report_unknown_errors(run, analysis, findings);
  report_survived_crashes(run, findings);
  report_unfinished_start(run, findings);
  report_unfinished_rendezvous(run, findings);
  if (const Matches cut = clues_named(run, "clue/unfinished-table"); !cut.empty() && run.trials.empty()) {
    Finding finding = symptom_finding(
        "hang", Severity::warn, "the log stops, with no error, before nccl-tests has printed a result", cut);
    fit_advice(run, finding);
    findings.add(std::move(finding));
  }
}

void report_earlier_faults(const Analysis& analysis, Findings& findings) {
  const auto is_attempt = [](const Match& s) { return s.event->stage == LogStage::earlier_attempt; };
  const bool failed = std::ranges::count(findings.all(), Severity::fail, &Finding::severity) != 0;
  if (Matches lines = those(analysis.earlier, is_attempt); !lines.empty()) {
    std::stable_sort(lines.begin(), lines.end(),
                     [](const Match& a, const Match& b) { return a.role() < b.role(); });
    const std::string reason =
        lines[0].role() == Role::symptom ? "" : fmt::format(" ({})", lines[0].signature->group());
    Finding finding =
        symptom_finding("worker-crash", failed ? Severity::info : Severity::warn,
                        "an earlier attempt failed" + reason + ", and the job was started again", lines);
    finding.subject = "earlier attempt";
    findings.add(std::move(finding));
  }
  if (const Matches lines = those(analysis.earlier, std::not_fn(is_attempt)); !lines.empty()) {
    Finding finding =
        symptom_finding("gpu-xid-history", Severity::info,
                        "the kernel logged faults long before or after this job; they are left out", lines);
    finding.kind = Kind::note;
    findings.add(std::move(finding));
  }
}

}  // namespace colldiag::diagnose::from_logs
