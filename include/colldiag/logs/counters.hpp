#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "colldiag/logs/line.hpp"

namespace colldiag::logs {

/// A line that shows a program at work.
struct Step {
  enum class Kind {
    measured,   ///< a counter rose beside a measurement, as in "step 20 loss 2.3"
    fraction,   ///< only a count out of a total rose, as in a progress bar
    heartbeat,  ///< the same line came again, seconds later
  };
  Kind kind = Kind::measured;
  std::uint64_t since = 0;  ///< the line at which the counter started, or last started again
  bool restarted = false;
  bool complete = false;    ///< it has reached its total
  std::uint64_t label = 0;  ///< stands for the last word before the number, if any
};

/// Finds progress by its shape: a number that keeps rising after the same words.
class Counters {
 public:
  std::optional<Step> read(const Line& line);

  /// Whether the last line could be a step with other digits.
  bool had_a_counter() const { return had_a_counter_; }

 private:
  struct Counter {
    std::uint64_t key = 0;
    double value = 0;
    double stride = 0;
    int rises = 0;  ///< in a row
    bool proven = false;
    bool restarted = false;
    std::uint64_t since = 0;
  };

  /// The counter, if the value is a step of it.
  const Counter* advance(std::uint64_t key, double value, int rises_needed, std::uint64_t line);
  bool is_heartbeat(std::uint64_t key, double seconds);

  bool had_a_counter_ = false;
  static constexpr std::size_t kCounters = 1024;
  std::vector<Counter> counters_ = std::vector<Counter>(kCounters);
};

}  // namespace colldiag::logs
