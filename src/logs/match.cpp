#include "colldiag/logs/match.hpp"

#include <algorithm>
#include <cmath>

#include "colldiag/logs/rules/rule_set.hpp"
#include "colldiag/logs/timeline.hpp"
#include "colldiag/logs/timestamp.hpp"

namespace colldiag::logs {

bool Match::job_continued_after() const {
  if (rule->recovery == Recovery::never) return false;
  // A program that dies of an error of its own is not the one that was asked to stop.
  if (event->stage == LogStage::shutdown)
    return !event->uncaught || form() == Form::cancellation || value("error").ends_with("CancelledError");
  // Processes that have finished close their connections, and clean up, in no fixed order.
  const bool at_exit = role() == Role::error || form() == Form::lost_peer || form() == Form::library_error ||
                       form() == Form::wrapper || (role() == Role::hint && form() == Form::fault);
  if (event->stage == LogStage::teardown && at_exit && !event->crash_followed && !event->uncaught)
    return true;
  if (event->recurring && !event->uncaught && !event->crash_followed) return form() < Form::death;
  const bool may_be_handled =
      rule->recovery == Recovery::progress || (form() == Form::exception && !event->uncaught);
  if (!may_be_handled) return event->after >= Progress::running && !event->crash_followed;
  // Other ranks finish starting after one has failed, and an unknown error is then the only lead.
  return event->after != Progress::none && !(rule->is_unnamed() && event->crash_followed);
}

bool Match::is_failure() const {
  return role() <= Role::error && role() != Role::warning && rule->scope != Scope::kernel &&
         !job_continued_after() && (form() != Form::mention || event->stage == LogStage::end);
}

bool Match::shares_record(const Match& other) const {
  return event->record != 0 && event->record == other.event->record && event->source == other.event->source;
}

bool Match::precedes(const Match& other) const {
  constexpr double kClockErrorS = 1;
  // Within a file, a difference of this size is more likely one of time zones.
  constexpr double kSmallestZoneGapS = 25 * 60;
  const Event& a = *event;
  const Event& b = *other.event;
  double lead = a.time && b.time ? seconds_between(*a.time, *b.time) : 0;
  const bool zoned = a.zone_s && b.zone_s;
  if (zoned) lead += *a.zone_s - *b.zone_s;
  if (a.source != b.source) return lead > kClockErrorS;
  const bool by_time = std::abs(lead) > 2 * kClockErrorS && (zoned || std::abs(lead) < kSmallestZoneGapS);
  return by_time && form() != Form::exit && other.form() != Form::exit ? lead > 0 : a.line < b.line;
}

Matches matches_of(const LogSummary& logs, const std::vector<Event>& events) {
  Matches matches;
  if (events.empty()) return matches;
  const RuleSet& rules = RuleSet::with(logs.site_rules);
  for (const Event& event : events) {
    if (const Rule* rule = rules.find(event.signature)) matches.push_back({&event, rule});
  }
  return matches;
}

Matches clues_of(const LogSummary& logs, Fact fact) {
  return those(matches_of(logs, logs.clues), [&](const Match& clue) {
    return clue.rule->fact == fact && clue.event->stage != LogStage::earlier_attempt;
  });
}

Matches unfinished_start(const LogSummary& logs) {
  if (logs.progress >= Progress::started) return {};
  const auto is_last = [](const Match& clue) { return clue.event->after == Progress::none; };
  const Matches starting = clues_of(logs, Fact::init_started);
  if (!starting.empty() || logs.progress != Progress::none) return those(starting, is_last);
  if (!clues_of(logs, Fact::rendezvous_done).empty() || !clues_of(logs, Fact::interface).empty()) return {};
  return those(clues_of(logs, Fact::rendezvous_started),
               [](const Match& clue) { return clue.event->stage == LogStage::end; });
}

bool only_warns(const LogSummary& logs, const Match& match) {
  return match.rule->alone == VerdictIfAlone::warn ||
         (logs.progress == Progress::finished && match.event->stage == LogStage::teardown &&
          match.role() == Role::cause && match.rule->recovery == Recovery::progress);
}

Ending ending_of(const LogSummary& logs, const Matches& matches) {
  // At the end of a job, ranks warn about once a second for as long as they outlive rank 0.
  constexpr std::uint64_t kRepeatsAtExit = 5;
  const Matches failures = those(matches, [&](const Match& s) {
    return s.event->stage != LogStage::earlier_attempt && s.is_failure() &&
           (logs.of_a_job || (s.rule->scope == Scope::job && !s.rule->any_program));
  });
  const auto is_fatal = [&](const Match& s) {
    if (s.rule->alone != VerdictIfAlone::pass) return !only_warns(logs, s);
    return (logs.progress < Progress::started && s.event->output_before < kOutputOfRunningJob) ||
           s.event->count > kRepeatsAtExit * (1 + s.event->other_ranks.size());
  };
  if (std::ranges::any_of(failures, is_fatal)) {
    const auto ended_by = [&](const Match& cancellation) {
      return cancellation.form() == Form::cancellation && std::ranges::none_of(failures, [&](const Match& s) {
               const bool passed_on = s.form() == Form::exit && s.rule->recovery == Recovery::work &&
                                      cancellation.rule->recovery != Recovery::never;
               return (s.event->uncaught || s.form() == Form::death || s.form() == Form::timeout ||
                       passed_on) &&
                      s.form() != Form::cancellation && s.precedes(cancellation) &&
                      !s.shares_record(cancellation);
             });
    };
    return std::ranges::any_of(failures, ended_by) ? Ending::cancelled : Ending::failed;
  }
  if (logs.progress == Progress::finished) return Ending::finished;
  return logs.of_a_job ? Ending::cut_off : Ending::unknown;
}

}  // namespace colldiag::logs
