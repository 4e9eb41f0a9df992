#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "colldiag/logs/counters.hpp"
#include "colldiag/logs/job_span.hpp"
#include "colldiag/logs/rules/rule.hpp"
#include "colldiag/model/event.hpp"

namespace colldiag::logs {

/// Other ranks print a step or two after one has died, so it takes this many to show that the job went on.
inline constexpr std::int64_t kStepsOfRunningJob = 10;
/// More lines than a script or a logger prints before a job starts, or after it has failed.
inline constexpr std::int64_t kOutputOfRunningJob = 150;

/// A point in a stream, by how much of each kind of line came before it.
struct StreamPosition {
  std::int64_t order = 0;
  std::int64_t steps = 0;
  std::int64_t heartbeats = 0;
  std::int64_t output = 0;
};

/// Follows the current attempt of one stream: its work, its failures and its end.
class Timeline {
 public:
  /// Why the current attempt is over.
  enum class Boundary {
    none,
    likely,  ///< work or a launch follows a death, as it also does where the logs of hosts were joined
    certain,
    benchmark,  ///< the next does not replace it
  };

  void note_output() { ++now_.output; }
  Boundary note_step(const Step& step, const Line& line);
  /// For the roles from `launch` on.
  Boundary note_sign(Role role, const Line& line);
  StreamPosition note_event(const Rule& rule, const Event& event, std::uint64_t line);
  void begin_attempt();

  /// After so many steps, more of them tell nothing new about any event.
  bool is_settled() const;

  /// Fills in what followed an event of the current attempt.
  void judge(StreamPosition moment, const Rule& rule, Event& event) const;
  /// Whether the job has worked on since then, for as long as this kind of event asks.
  bool worked_since(StreamPosition moment, const Rule& rule) const;

  std::int64_t output() const { return now_.output; }
  /// Whether a job had been launched or had worked before the first death.
  bool has_started() const { return has_started_; }
  LogStage stage() const { return stage_; }
  Progress progress() const;
  bool completed_a_count() const { return steps_at_completion_ > 0; }
  std::optional<double> last_step_time() { return steps_.latest(); }
  /// Whether the steps after the last attempt's death were printed before it, and only stand below it.
  bool steps_precede_death();
  /// Whether the work after the last attempt's death is another program's, such as an evaluation.
  bool counts_something_else() const;

 private:
  struct FatalLine {
    std::uint64_t line = 0;
    std::int64_t order = 0;
    std::optional<double> time;
    bool final = false;       ///< a launcher or the scheduler ended the job
    bool relaunched = false;  ///< something has started since
    std::int64_t new_steps = 0;
    std::int64_t old_steps = 0;  ///< of counters that ran before it
  };

  /// What an attempt has counted.
  struct Work {
    std::set<std::uint64_t> labels;
    std::int64_t steps = 0;
    bool complete = false;

    void note(const Step& step);
  };

  StreamPosition now_;
  StreamPosition start_;
  StreamPosition last_event_;
  std::int64_t ready_ = 0;  ///< this and the next four are values of now_.order
  std::int64_t launched_ = 0;
  std::int64_t finished_ = 0;
  std::int64_t closed_ = 0;
  std::int64_t last_failure_ = 0;
  std::int64_t steps_at_end_ = 0;
  std::optional<StreamPosition> failure_;  ///< the first that the job has not outlived
  bool cancelled_ = false;                 ///< that failure is a cancellation
  std::optional<FatalLine> death_;
  std::optional<double> earlier_death_time_;
  LogStage stage_ = LogStage::work;
  bool has_started_ = false;
  bool in_benchmarks_ = false;
  std::int64_t steps_at_completion_ = 0;  ///< when a count last reached its total
  JobSpan steps_;
  Work work_;         ///< of this attempt, up to its death
  Work later_work_;   ///< since then
  Work interrupted_;  ///< of the attempt before
};

}  // namespace colldiag::logs
