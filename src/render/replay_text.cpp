#include "colldiag/render/replay_text.hpp"

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/render/text_block.hpp"
#include "colldiag/render/wording.hpp"

namespace colldiag::render {
namespace {

std::string call_time(double us) {
  if (us <= 0) return "-";
  return us < 1e4 ? fmt::format("{:.0f} us", us) : fmt::format("{:.1f} ms", us / 1e3);
}

}  // namespace

std::string replay_in_words(const Replay& replay) {
  return fmt::format("The {} in {} hold {} in {}. They lack {}.", replay.source, replay.path,
                     count_of(replay.calls, "call"), count_of(replay.groups, "group"),
                     join(replay.lacked, "; "));
}

std::string replayed_times(const Trial& trial) {
  if (trial.job != JobKind::nccl_replay || trial.points.empty() || trial.points[0].time_us <= 0) return "";
  return call_time(trial.points[0].time_us) + " here" +
         (trial.job_time_us ? ", " + call_time(*trial.job_time_us) + " in the job" : "");
}

std::string replay_table(const Run& run, const Style& style) {
  if (!run.replay) return "";
  std::vector<std::vector<std::string>> rows{{"replayed", "data", "size", "calls", "here", "in the job"}};
  for (const Trial* trial : trials_of(run, JobKind::nccl_replay)) {
    std::vector<std::string>& row =
        rows.emplace_back(std::vector{trial->collective, status_in_a_word(*trial)});
    if (trial->points.empty()) {
      row.push_back(outcome_in_words(*trial));
      continue;
    }
    const Point& point = trial->points[0];
    row.insert(row.end(),
               {point.time_us > 0 ? format_size(point.bytes) : "-", std::to_string(point.checked_calls),
                call_time(point.time_us), call_time(trial->job_time_us.value_or(0))});
  }
  return (rows.size() > 1 ? columns(rows, "  ", style) : "") +
         hanging("  ", 2, replay_in_words(*run.replay), style) + "\n";
}

}  // namespace colldiag::render
