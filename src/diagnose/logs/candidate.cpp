#include "colldiag/diagnose/logs/candidate.hpp"

#include <algorithm>
#include <utility>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/logs/cause.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

/// A warning shows its fault for certain, but a suspect of the same id may have ended the job.
int certainty(Role role) {
  return role == Role::cause ? 0 : role == Role::suspect ? 1 : role == Role::warning ? 2 : 3;
}

/// The other faults that give the same lines. They follow all the candidates that a line names first.
void add_alternatives(Analysis& analysis) {
  std::vector<Candidate> alternatives;
  for (const Candidate& candidate : analysis.candidates) {
    if (candidate.strength != Role::suspect && candidate.strength != Role::hint) continue;
    const Match& lead = candidate.matches.front();
    for (const FindingId id : lead.rule->alternatives) {
      const std::string summary = "the same line could mean that " + std::string(entry_of(id).title);
      alternatives.push_back({.id = id,
                              .strength = candidate.strength,
                              .summary = summary,
                              .matches = {lead},
                              .is_alternative = true});
    }
  }
  for (Candidate& alternative : alternatives) {
    if (analysis.find(alternative.id) == nullptr) analysis.candidates.push_back(std::move(alternative));
  }
}

/// An exception's chain is told from its last link, which is what the user saw.
Candidate exception_candidate(const Match& exception, const Matches& faults) {
  const Matches chain = those(
      faults, [&](const Match& s) { return s.form() == Form::exception && s.shares_record(exception); });
  Candidate candidate = candidate_of(chain.empty() ? exception : chain.back());
  if (chain.size() > 1 && chain.front().value("error") != chain.back().value("error")) {
    const std::string message = chain.front().value("message");
    candidate.summary += ", after " + chain.front().value("error") + (message.empty() ? "" : ": " + message);
  }
  if (candidate.matches.front() != exception) candidate.matches.push_back(exception);
  return candidate;
}

/// Gives the failure's lines their names. An error that no rule names is a candidate only if it came first.
void add_named_candidates(const Run& run, const Failure& failure, Analysis& analysis) {
  Matches faults = failure.faults;
  std::stable_partition(faults.begin(), faults.end(), [&](const Match& s) { return s == failure.first; });
  const bool has_a_name = std::ranges::any_of(
      faults, [](const Match& s) { return s.role() <= Role::hint && s.role() != Role::warning; });
  const bool is_only_lead = failure.first ? failure.first->role() == Role::error
                                          : std::ranges::none_of(failure.effects, &Match::is_victims);
  for (const Match& match : faults) {
    if (match.form() == Form::exception) {
      analysis.add(exception_candidate(match, faults));
    } else if (match.role() != Role::error) {
      analysis.add(candidate_of(match));
    } else if (!has_a_name && is_only_lead && match.is_failure()) {
      analysis.add({match.rule->finding, Role::hint, describe_error(run, match), "", {match}});
    }
  }
}

}  // namespace

bool Candidate::is_fatal() const {
  return strength != Role::warning && std::any_of(matches.begin(), matches.end(), [](const Match& s) {
           return s.rule->recovery != logs::Recovery::progress;
         });
}

Candidate* Analysis::find(FindingId id) {
  const auto found =
      std::find_if(candidates.begin(), candidates.end(), [&](const Candidate& t) { return t.id == id; });
  return found == candidates.end() ? nullptr : &*found;
}

bool Analysis::blames_something() const {
  return std::any_of(candidates.begin(), candidates.end(),
                     [](const Candidate& t) { return t.strength != Role::warning; });
}

void Analysis::add(Candidate candidate) {
  Candidate* known = find(candidate.id);
  if (known == nullptr) return candidates.push_back(std::move(candidate));
  if (certainty(candidate.strength) < certainty(known->strength)) std::swap(*known, candidate);
  known->matches.insert(known->matches.end(), candidate.matches.begin(), candidate.matches.end());
  known->clues.insert(known->clues.end(), candidate.clues.begin(), candidate.clues.end());
}

void Analysis::dismiss(FindingId id, Candidate* better) {
  const Candidate* candidate = find(id);
  if (candidate == nullptr) return;
  for (const Match& match : candidate->matches) {
    const auto same = [&](const Match& other) { return other.event == match.event; };
    if (better != nullptr && std::any_of(better->matches.begin(), better->matches.end(), same)) continue;
    const bool is_clue = better != nullptr && match.rule->recovery == logs::Recovery::never;
    (is_clue ? better->clues : effects).push_back(match);
  }
  candidates.erase(candidates.begin() + (candidate - candidates.data()));
}

Candidate candidate_of(const Match& match) {
  return {match.rule->finding, match.role(), meaning_of(match), match.rule->next, {match}};
}

Analysis analyse_matches(const Run& run, const Matches& matches) {
  Analysis analysis{.ending = logs::ending_of(run.logs, matches)};
  const bool failed = analysis.ending == Ending::failed || analysis.ending == Ending::cancelled;
  Matches of_kernel;
  Matches standing;
  for (const Match& match : matches) {
    if (match.rule->scope == logs::Scope::kernel) {
      of_kernel.push_back(match);
    } else if (match.event->stage == LogStage::earlier_attempt) {
      if (match.role() <= Role::symptom && (match.is_failure() || match.form() >= Form::death))
        analysis.earlier.push_back(match);
    } else if (match.job_continued_after() || (match.rule->any_program && !run.logs.of_a_job)) {
      continue;
    } else if (failed || match.role() == Role::warning || match.rule->scope != logs::Scope::job) {
      standing.push_back(match);
    } else if (logs::only_warns(run.logs, match)) {
      const std::string subject = match.role() == Role::symptom ? who(where_seen({match})) + " " : "";
      analysis.add({match.rule->finding, Role::warning, subject + meaning_of(match), "", {match}});
    }
  }
  Failure failure = find_cause(standing);
  add_named_candidates(run, failure, analysis);
  analysis.first = failure.first;
  analysis.effects = std::move(failure.effects);
  analysis.unrelated = std::move(failure.unrelated);
  add_kernel_candidates(run, of_kernel, analysis);
  for (const Match& clue : matches_of(run.logs, run.logs.clues)) {
    if (Candidate* supported = analysis.find(clue.rule->supports)) supported->clues.push_back(clue);
  }
  add_address_candidates(run, analysis);
  add_disagreement_candidates(run, analysis);
  if (is_of_users_job(run)) add_version_candidates(run, analysis);
  rank_candidates(analysis);
  add_alternatives(analysis);
  return analysis;
}

Finding to_finding(const Run& run, const Candidate& candidate) {
  const bool shown = candidate.strength == Role::cause || candidate.strength == Role::warning;
  Finding finding{.id = candidate.id,
                  .kind = shown ? Kind::cause : Kind::suspect,
                  .severity = candidate.strength == Role::warning ? Severity::warn : Severity::fail,
                  .summary = candidate.summary,
                  .where = where_seen(candidate.matches),
                  .evidence = quote_some(candidate.matches),
                  .next_step = candidate.check};
  for (std::string& clue : quote_some(candidate.clues)) finding.evidence.push_back(std::move(clue));
  if (finding.summary.empty() && entry_of(candidate.id).title.empty())
    finding.summary = candidate.matches.front().event->text;
  if (finding.next_step.empty() && !shown) finding.next_step = entry_of(candidate.id).settling_check;
  if (candidate.is_alternative) finding.severity = Severity::info;
  // A launcher kills the ranks that outlive a failure, and names the first, whose own lines may have no
  // prefix.
  const Match& lead = candidate.matches.front();
  const bool is_death = lead.form() == Form::death && candidate.strength == Role::hint;
  const Matches first_to_fail = those(matches_of(run.logs, run.events), [&](const Match& s) {
    return s.rule->fact == Fact::first_to_fail && s.event->stage != LogStage::earlier_attempt &&
           s.event->rank && s.event->source == lead.event->source &&
           s.value("code").starts_with('-') == is_death && s.value("code") != "-15";
  });
  if (first_to_fail.size() == 1 && (is_death || (finding.where.ranks.empty() && lead.event->uncaught)))
    finding.where = where_seen(first_to_fail);
  // The kernel names a GPU and no rank; the job's own log says which rank had it.
  for (const LoggedRank& rank : run.logs.ranks) {
    const auto lists = [](const auto& list, const auto& item) {
      return std::find(list.begin(), list.end(), item) != list.end();
    };
    const bool same_host =
        lists(finding.where.hosts, rank.host) || (finding.where.hosts.empty() && run.hosts.size() == 1);
    if (same_host && lists(finding.where.devices, rank.bus_id) && !lists(finding.where.ranks, rank.rank)) {
      finding.where.ranks.push_back(rank.rank);
    }
  }
  return finding;
}

}  // namespace colldiag::diagnose::from_logs
