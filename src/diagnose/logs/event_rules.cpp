#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/logs/symptoms.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace from_logs {
namespace {

template <class T>
bool overlap(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// The fault that stalled the culprit: any that a line proves, or one that it suggests at the culprit itself.
const Candidate* fault_behind(const Run& run, const Analysis& analysis, const Finding& stall) {
  const bool calls_differ = stall.id == "collective-mismatch" && stall.kind == Kind::cause;
  for (const Candidate& candidate : analysis.candidates) {
    if (!candidate.is_fatal() || candidate.is_alternative || entry_of(candidate.id).names_a_culprit) continue;
    if (calls_differ && entry_of(candidate.id).log_order > LogOrder::hardware) continue;
    const Where where = to_finding(run, candidate).where;
    const Match& lead = candidate.matches.front();
    // Of a line that no rule knows, only who printed it says anything.
    const bool is_also_victims = lead.rule->is_unnamed() && stall.kind == Kind::cause &&
                                 !std::ranges::includes(stall.where.ranks, where.ranks);
    const bool at_culprit = where.ranks.empty() ? overlap(where.hosts, stall.where.hosts)
                                                : overlap(where.ranks, stall.where.ranks) && !is_also_victims;
    // Without a prefix, an error that ended its process before any rank timed out is the culprit's.
    const bool came_first = where.ranks.empty() && lead.event->uncaught &&
                            std::ranges::none_of(analysis.effects, [&](const Match& s) {
                              return s.form() == Form::timeout && !lead.precedes(s);
                            });
    if (candidate.strength == Role::cause || at_culprit || came_first) return &candidate;
  }
  return nullptr;
}

/// Takes from the analysis what the stall accounts for. False if the lines name the culprit better.
bool stall_explains_log(const Finding& stall, Analysis& analysis) {
  const bool stated = analysis.find("rank-stalled") != nullptr ||
                      (analysis.first && analysis.first->rule->finding != stall.id &&
                       entry_of(analysis.first->rule->finding).names_a_culprit);
  if (stated && stall.kind != Kind::cause) return false;
  std::vector<FindingId> effects;
  for (const Candidate& candidate : analysis.candidates) {
    const bool is_effect = candidate.strength == Role::hint && stall.severity == Severity::fail &&
                           stall.id != "hang" &&
                           (stall.kind == Kind::cause || candidate.matches.front().rule->is_unnamed());
    if (is_effect || (entry_of(candidate.id).names_a_culprit && stall.id != "hang"))
      effects.push_back(candidate.id);
  }
  for (const FindingId id : effects) analysis.dismiss(id, nullptr);
  return true;
}

/// Ranks that all time out, most at one line of the program and the rest at another, did not call the same
/// collective.
std::optional<Finding> find_diverged_ranks(const Matches& timeouts) {
  std::map<std::string, Matches> by_line;
  for (const Match& timeout : timeouts) {
    if (timeout.event->rank && !timeout.value("at").empty()) by_line[timeout.value("at")].push_back(timeout);
  }
  if (by_line.size() != 2) return std::nullopt;
  auto few = by_line.begin();
  auto most = std::next(few);
  if (where_seen(few->second).ranks.size() > where_seen(most->second).ranks.size()) std::swap(few, most);
  const Where odd = where_seen(few->second);
  const Where usual = where_seen(most->second);
  if (odd.ranks.size() == usual.ranks.size() || overlap(odd.ranks, usual.ranks)) return std::nullopt;
  return Finding{.id = "collective-mismatch",
                 .kind = Kind::suspect,
                 .summary = fmt::format("{} waited at {}, and {} at {}", format_ranks(odd.ranks), few->first,
                                        format_ranks(usual.ranks), most->first),
                 .where = odd,
                 .evidence = {quote(few->second.front()), quote(most->second.front())},
                 .next_step = std::string(entry_of("collective-mismatch").settling_check)};
}

std::optional<Finding> stall_of(const Run& run, const Analysis& analysis, const Matches& timeouts) {
  // Ranks that are being stopped time out as well.
  if (analysis.first && analysis.first->form() == Form::cancellation && !timeouts.empty())
    return std::nullopt;
  std::optional<Finding> stall = find_stall(run);
  if (stall && stall->id != "hang") return stall;
  std::optional<Finding> diverged = find_diverged_ranks(timeouts);
  return diverged ? diverged : stall;
}

void explain_logs(const Run& run, Findings& findings) {
  Analysis analysis = analyse_matches(run, matches_of(run.logs, run.events));
  const Matches timeouts = those(analysis.effects, [](const Match& s) { return s.form() == Form::timeout; });
  std::optional<Finding> stall = stall_of(run, analysis, timeouts);
  const Candidate* behind = stall ? fault_behind(run, analysis, *stall) : nullptr;
  if (stall && behind == nullptr && !stall_explains_log(*stall, analysis)) stall.reset();
  const bool any_fatal = std::ranges::any_of(
      analysis.candidates, [](const Candidate& t) { return t.is_fatal() && t.strength == Role::cause; });

  std::vector<Finding> found;
  for (const Candidate& candidate : analysis.candidates) {
    Finding finding = to_finding(run, candidate);
    fit_advice(run, candidate.matches, finding);
    // A library's own first word on the failure, which a later line names.
    if (const std::optional<Match>& first = analysis.first;
        found.empty() && first && first->precedes(candidate.matches.front()) &&
        (first->role() == Role::error ||
         (first->form() == Form::library_error && contains(first->event->text, " WARN "))))
      finding.evidence.insert(finding.evidence.begin(), quote(*first));
    // Libraries work around these, so one fails the job only if nothing else did.
    if (!candidate.is_fatal() && any_fatal) finding.severity = std::max(finding.severity, Severity::warn);
    if (&candidate == behind && stall->id != "hang") {
      if (finding.where.ranks.empty() && overlap(finding.where.hosts, stall->where.hosts))
        finding.where.ranks = stall->where.ranks;
      finding.evidence.push_back(stall->summary);
    }
    found.insert(&candidate == behind && candidate.strength != Role::cause ? found.begin() : found.end(),
                 std::move(finding));
  }
  const bool has_suspect = std::ranges::count(found, Severity::fail, &Finding::severity) != 0;
  if (stall && behind == nullptr && !(stall->id == "hang" && has_suspect))
    fit_advice(run, timeouts, found.emplace_back(*stall));
  std::optional<Finding> root;
  for (Finding& finding : found) {
    if (finding.severity == Severity::fail && finding.kind < (root ? root->kind : Kind::symptom))
      root = finding;
    findings.add(std::move(finding));
  }
  report_symptoms(run, analysis, root, findings);
  report_other_faults(analysis, findings);
  add_slowdowns(run, findings);
  for (Finding& finding : find_pasted_faults(run)) findings.add(std::move(finding));
  // What only slows a job would distract from why it failed or stopped.
  if (std::ranges::count(findings.all(), Severity::fail, &Finding::severity) > 0 ||
      findings.find("hang") != nullptr)
    return;
  for (Finding& finding : find_slow_paths(run)) findings.add(std::move(finding));
}

bool has_cause(const Findings& findings, const JobName& job) {
  return std::any_of(findings.all().begin(), findings.all().end(), [&](const Finding& finding) {
    return finding.kind == Kind::cause && std::count(finding.jobs.begin(), finding.jobs.end(), job) != 0;
  });
}

/// One quotation confirms a finding; every job that the fault broke would add the same one.
void add_as_evidence(Finding& earlier, const Candidate& candidate) {
  const std::string& text = candidate.matches.front().event->text;
  const std::string_view mark = "printed: ";
  const auto is_quotation = [&](const std::string& line) { return line.find(mark) != std::string::npos; };
  if (std::any_of(earlier.evidence.begin(), earlier.evidence.end(), is_quotation)) return;
  earlier.evidence.push_back(who(where_seen({candidate.matches.front()})) + " " + std::string(mark) + text);
}

/// `job` is empty for lines of the kernel log, which may be older than the run and so can only warn.
void explain_job(const Run& run, const JobName& job, const Matches& matches,
                 const std::vector<FindingId>& reported, Findings& findings) {
  const Severity severity = job.empty() ? Severity::warn : severity_in(run, job);
  for (const Candidate& candidate : analyse_matches(run, matches).candidates) {
    if (entry_of(candidate.id).ignored_in_worker_output || candidate.matches.front().rule->is_unnamed())
      continue;
    Finding finding = to_finding(run, candidate);
    if (std::count(reported.begin(), reported.end(), candidate.id) != 0) {
      if (finding.kind == Kind::cause) add_as_evidence(*findings.find(candidate.id), candidate);
      continue;
    }
    const bool follows = std::ranges::any_of(findings.all(), [&](const Finding& earlier) {
      return std::ranges::count(earlier.jobs, job) != 0 &&
             (std::ranges::count(entry_of(earlier.id).consequences, candidate.id) != 0 ||
              std::ranges::count(candidate.matches.front().rule->alternatives, earlier.id) != 0);
    });
    // A rank whose peer has died is refused by it.
    const bool is_victims = candidate.strength == Role::hint && !finding.where.ranks.empty() &&
                            std::ranges::any_of(trials_of(run, job), [&](const Trial* trial) {
                              return trial->stop && trial->status != Status::hang &&
                                     !trial->stop->ranks.empty() &&
                                     !overlap(trial->stop->ranks, finding.where.ranks);
                            });
    const bool needless =
        finding.kind == Kind::suspect && (job.empty() || follows || is_victims || has_cause(findings, job));
    if (severity == Severity::info || needless || (job.empty() && candidate.id == "illegal-address"))
      continue;
    finding.severity = std::max(finding.severity, severity);
    // NCCL's jobs get the switch search instead.
    if (job.is_mpi()) fit_advice(run, candidate.matches, finding);
    if (!job.empty() && candidate.strength != Role::warning) finding.jobs = {job};
    findings.add(std::move(finding));
  }
}

void explain_live_run(const Run& run, Findings& findings) {
  std::vector<FindingId> reported;
  for (const Finding& finding : findings.all()) reported.push_back(finding.id);
  std::map<JobName, Matches> by_job;
  for (const Match& match : matches_of(run.logs, run.events)) by_job[match.event->job].push_back(match);
  for (const auto& [job, matches] : by_job) explain_job(run, job, matches, reported, findings);
}

}  // namespace
}  // namespace from_logs

void diagnose_events(const Run& run, Findings& findings) {
  is_of_users_job(run) ? from_logs::explain_logs(run, findings) : from_logs::explain_live_run(run, findings);
}

}  // namespace colldiag::diagnose
