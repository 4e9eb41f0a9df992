#pragma once

#include <string>
#include <vector>

#include "colldiag/logs/rules/rule.hpp"
#include "colldiag/model/event.hpp"

namespace colldiag::logs {

/// An event with the rule that recognised it.
struct Match {
  const Event* event;
  const Rule* rule;

  Role role() const { return rule->role; }
  Form form() const { return rule->form; }

  /// A captured value; empty if there is none.
  std::string value(const std::string& name) const { return value_of(event->values, name); }

  /// Whether what the job did afterwards shows that this did not stop it.
  bool job_continued_after() const;

  /// Whether it shows that its attempt failed.
  bool is_failure() const;

  bool is_victims() const { return form() == Form::timeout || form() == Form::lost_peer; }

  /// Whether both are lines of one traceback, chain of exceptions or message.
  bool shares_record(const Match& other) const;

  /// Whether this is known to come before `other`: by their times, or by their places in one file.
  bool precedes(const Match& other) const;

  bool operator==(const Match&) const = default;
};

using Matches = std::vector<Match>;

template <class Predicate>
Matches those(Matches matches, Predicate keep) {
  std::erase_if(matches, [&](const Match& match) { return !keep(match); });
  return matches;
}

/// Events whose rule this version does not know are left out.
Matches matches_of(const LogSummary& logs, const std::vector<Event>& events);

/// The clues of the last attempt that give this fact.
Matches clues_of(const LogSummary& logs, Fact fact);

/// The clues which show that the log stops while the ranks meet, before any work.
Matches unfinished_start(const LogSummary& logs);

Ending ending_of(const LogSummary& logs, const Matches& matches);

/// Whether the line by itself is only a warning, as a script's error is once the work is done.
bool only_warns(const LogSummary& logs, const Match& match);

}  // namespace colldiag::logs
