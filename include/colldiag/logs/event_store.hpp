#pragma once

#include <cstdint>
#include <set>
#include <unordered_map>
#include <vector>

#include "colldiag/logs/origin.hpp"
#include "colldiag/logs/timeline.hpp"

namespace colldiag::logs {

/// A line that a rule recognised, with what its structure gave.
struct Record {
  const Rule& rule;
  Line line;
  std::size_t position = 0;  ///< where in the line the rule matched
  Origin origin;
  Values values;
  std::uint64_t first_line = 0;  ///< of the traceback or message that it is part of
  bool uncaught = false;
};

/// Keeps one event for each rule, host and set of values in each attempt, up to a limit.
class EventStore {
 public:
  explicit EventStore(std::string source) : source_(std::move(source)) {}

  /// Returns the event if it quotes this record; the pointer is valid until the next call.
  Event* add(Record record);

  /// Once a rule has matched many thousands of lines, most further ones are only counted, which is much
  /// faster than reading them. True if that was done, so that add() must not be called.
  bool count_only(const Rule& rule);

  /// The event that last quoted a record of this rule.
  Event& latest(const Rule& rule) { return kept_[tallies_.at(&rule).latest].event; }

  Timeline& timeline() { return timeline_; }

  /// Sets the events so far apart from those that follow.
  void end_attempt(Timeline::Boundary boundary);

  /// The events in order of their lines; clues go to `clues`.
  std::vector<Event> finish(const Placement& placement, std::vector<Event>& clues);

 private:
  struct Kept {
    Event event;
    const Rule* rule = nullptr;
    std::set<int> other_ranks;
    std::set<int> tasks;  ///< the labels of lines that gave no rank
    std::set<int> local_ranks;
    StreamPosition first;
    StreamPosition last;
    int attempt = 0;
    bool replaced = false;  ///< a later attempt took the place of its own
    bool supervised = false;
    bool is_setup = false;  ///< a script's command failed before the job started
  };
  struct Tally {
    std::uint64_t lines = 0;
    std::vector<std::size_t> events;
    std::size_t latest = 0;
    StreamPosition last;
    int times_outlived = 0;
  };

  std::size_t place_for(const Record& record, Tally& tally, bool& is_new);
  void quote(Record& record, Kept& kept);
  void judge(Kept& kept) const;
  bool last_attempt_is_real();

  std::string source_;
  Timeline timeline_;
  std::vector<Kept> kept_;
  std::vector<std::size_t> current_;  ///< the events of this attempt
  std::unordered_map<const Rule*, Tally> tallies_;
  std::size_t ranks_kept_ = 0;
  struct {
    std::optional<double> time;
    std::int64_t output = 0;
  } ending_;  ///< of the last timeout or death that had a time
  int attempt_ = 0;
  Timeline::Boundary last_boundary_ = Timeline::Boundary::none;
};

}  // namespace colldiag::logs
