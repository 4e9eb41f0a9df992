#include "colldiag/logs/event_store.hpp"

#include <algorithm>
#include <utility>

#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/match.hpp"
#include "colldiag/logs/system_log.hpp"
#include "colldiag/logs/timestamp.hpp"

namespace colldiag::logs {
namespace {

constexpr std::size_t kMaxEventsOfOneRule = 64;
constexpr std::size_t kMaxKeptRanks = 1 << 17;
constexpr std::uint64_t kLinesReadInFull = 20000;
constexpr std::uint64_t kSampleEvery = 251;
constexpr std::int64_t kLinesAfterANotice = 16;

/// Sizes, and the numbers in a message, differ from one repeat to the next without making it another event.
bool same_subject(const Values& a, const Values& b) {
  const auto same_words = [](std::string x, std::string y) {
    std::erase_if(x, is_digit);
    std::erase_if(y, is_digit);
    return x == y;
  };
  return std::ranges::all_of(b, [&](const auto& value) {
    const auto found = a.find(value.first);
    return value.first == "bytes" ||
           (found != a.end() && (found->second == value.second ||
                                 (value.first == "message" && same_words(found->second, value.second))));
  });
}

void read_time(const Line& line, Event& event) {
  event.time = line.time ? line.time : time_in(line.text);
  event.zone_s = line.time || !event.time ? std::nullopt : zone_in(line.text);
  event.uptime_s = event.time ? std::nullopt : uptime_in(line.text);
}

}  // namespace

std::size_t EventStore::place_for(const Record& record, Tally& tally, bool& is_new) {
  const auto same = std::ranges::find_if(tally.events, [&](std::size_t i) {
    const Kept& kept = kept_[i];
    return (kept.attempt == attempt_ || record.rule.scope == Scope::kernel) &&
           kept.event.host == record.origin.host && same_subject(kept.event.values, record.values);
  });
  is_new = same == tally.events.end();
  if (!is_new) return *same;
  if (tally.events.size() < kMaxEventsOfOneRule) {
    kept_.push_back({.event = {.count = 0}, .attempt = -1});
    return tally.events.emplace_back(kept_.size() - 1);
  }
  // The error that ends the job must not be lost among those that it outlived.
  const auto spare = std::ranges::find_if(tally.events, [&](std::size_t i) {
    const Kept& kept = kept_[i];
    return record.rule.recovery != Recovery::never && record.rule.role != Role::clue &&
           (kept.attempt != attempt_ || timeline_.worked_since(kept.last, record.rule) ||
            (record.uncaught && !kept.event.uncaught));
  });
  is_new = spare != tally.events.end() || kept_[tally.latest].attempt != attempt_;
  if (spare == tally.events.end()) return tally.latest;
  kept_[*spare].event = {.count = 0};
  return *spare;
}

void EventStore::quote(Record& record, Kept& kept) {
  Event& event = kept.event;
  event.signature = record.rule.name;
  event.text = excerpt(record.line.text, record.position, record.origin.start);
  event.source = source_;
  event.line = record.line.number;
  event.record = record.first_line;
  event.host = record.origin.host;
  event.rank = record.origin.rank;
  event.values = std::move(record.values);
  event.uncaught = record.uncaught;
  if (record.rule.role != Role::clue) read_time(record.line, event);
  // The tracebacks that follow a timeout or a launcher's notice have no time of their own.
  if (!event.time && record.uncaught && ending_.time &&
      timeline_.output() <= ending_.output + kLinesAfterANotice)
    event.time = ending_.time;
  if (event.time && (record.rule.form == Form::timeout || record.rule.form >= Form::death))
    ending_ = {event.time, timeline_.output()};
  ranks_kept_ -= kept.other_ranks.size() + kept.tasks.size() + kept.local_ranks.size();
  kept = {.event = std::move(event),
          .rule = &record.rule,
          .attempt = attempt_,
          .supervised = record.origin.supervised};
}

Event* EventStore::add(Record record) {
  const Rule& rule = record.rule;
  for (auto& [name, value] : record.values) value = printable(redacted(trim(value)));
  Tally& tally = tallies_[&rule];
  bool is_new = false;
  const std::size_t index = place_for(record, tally, is_new);
  Kept& kept = kept_[index];
  // An event stands where the job last met it, since that is where it may have ended the job.
  const bool outlived = !is_new && rule.recovery != Recovery::never && rule.role != Role::clue &&
                        timeline_.worked_since(kept.first, rule);
  const bool quotes = is_new || outlived || (record.uncaught && !kept.event.uncaught);
  // A program that logs the exceptions which it handles has ever new messages.
  constexpr int kHabitual = 3;
  if (tally.last.order > 0 && timeline_.worked_since(tally.last, rule)) ++tally.times_outlived;
  kept.event.recurring =
      kept.event.recurring || outlived || (rule.is_unnamed() && tally.times_outlived >= kHabitual);
  if (quotes && kept.attempt != attempt_) current_.push_back(index);
  if (quotes) quote(record, kept);
  if (quotes) tally.latest = index;
  if (!quotes && rule.scope == Scope::kernel) read_time(record.line, kept.event);
  ++kept.event.count;
  if (const Origin& origin = record.origin;
      ranks_kept_ < kMaxKeptRanks && (origin.rank || origin.local_rank || origin.task)) {
    std::set<int>& labels = origin.rank         ? kept.other_ranks
                            : origin.local_rank ? kept.local_ranks
                                                : kept.tasks;
    ranks_kept_ +=
        labels.insert(origin.rank.value_or(origin.local_rank.value_or(origin.task.value_or(0)))).second ? 1
                                                                                                        : 0;
  }
  kept.last = timeline_.note_event(rule, kept.event, record.line.number);
  if (quotes || kept.event.stage != LogStage::work) kept.event.stage = timeline_.stage();
  tally.last = kept.last;
  if (!quotes) return nullptr;
  kept.first = kept.last;
  kept.event.output_before = static_cast<std::uint64_t>(kept.first.output);
  return &kept.event;
}

bool EventStore::count_only(const Rule& rule) {
  Tally& tally = tallies_[&rule];
  if (++tally.lines <= kLinesReadInFull || tally.lines % kSampleEvery == 0 || tally.events.empty())
    return false;
  Kept& kept = kept_[tally.latest];
  if (kept.attempt != attempt_) return false;
  ++kept.event.count;
  kept.last = timeline_.note_event(rule, kept.event, kept.event.line);
  return true;
}

void EventStore::judge(Kept& kept) const {
  timeline_.judge(kept.last, *kept.rule, kept.event);
  if (kept.supervised && kept.rule->is_unnamed() && timeline_.progress() >= Progress::started)
    kept.event.after = std::max(kept.event.after, Progress::initialised);
}

void EventStore::end_attempt(Timeline::Boundary boundary) {
  for (const std::size_t index : std::exchange(current_, {})) {
    Kept& kept = kept_[index];
    judge(kept);
    kept.replaced = boundary != Timeline::Boundary::benchmark && kept.rule->scope != Scope::kernel;
    kept.is_setup =
        !timeline_.has_started() && kept.rule->form == Form::exit && boundary == Timeline::Boundary::likely;
  }
  ++attempt_;
  last_boundary_ = boundary;
  timeline_.begin_attempt();
}

/// False if the log shows nothing of the last attempt, or only the victims of the one before.
bool EventStore::last_attempt_is_real() {
  for (const std::size_t index : current_) {
    const Match match{&kept_[index].event, kept_[index].rule};
    if (match.is_failure())
      return last_boundary_ == Timeline::Boundary::certain ||
             !(match.is_victims() || match.rule->form == Form::exit);
  }
  return timeline_.progress() != Progress::none && !timeline_.steps_precede_death() &&
         !timeline_.counts_something_else();
}

std::vector<Event> EventStore::finish(const Placement& placement, std::vector<Event>& clues) {
  for (const std::size_t index : current_) judge(kept_[index]);
  const int first_current = last_attempt_is_real() ? attempt_ : attempt_ - 1;
  std::ranges::stable_sort(kept_, {}, [](const Kept& kept) { return kept.first.order; });
  std::vector<Event> events;
  for (Kept& kept : kept_) {
    Event& event = kept.event;
    std::set<int>& ranks = kept.other_ranks;
    for (const int task : kept.tasks) ranks.insert(placement.rank_of_task(task).value_or(-1));
    for (const int local : kept.local_ranks) ranks.insert(placement.rank_of_local(local).value_or(-1));
    ranks.erase(-1);
    if (!event.rank && !ranks.empty()) event.rank = *ranks.begin();
    ranks.erase(event.rank.value_or(-1));
    event.other_ranks.assign(ranks.begin(), ranks.end());
    if (event.host.empty() && event.rank) event.host = placement.host_of(*event.rank);
    if (kept.is_setup && kept.attempt < first_current) continue;
    if (kept.replaced && kept.attempt < first_current) event.stage = LogStage::earlier_attempt;
    (kept.rule->role == Role::clue ? clues : events).push_back(std::move(event));
  }
  return events;
}

}  // namespace colldiag::logs
