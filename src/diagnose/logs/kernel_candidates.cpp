// A kernel log goes back to the last boot, so its lines count only if they may be from the job's time.

#include <algorithm>

#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/gpu/xid.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"
#include "colldiag/logs/timestamp.hpp"
#include "colldiag/logs/xid_line.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

enum class Timing { during_the_job, doubtful, outside };

std::optional<Candidate> candidate_from_kernel(const Match& match) {
  if (!match.rule->finding.empty()) return candidate_of(match);
  const XidEvent event = logs::xid_of(*match.event).value_or(XidEvent{});
  const Xid xid = look_up_xid(event);
  if (xid.severity == Severity::info) return std::nullopt;
  Role strength = Role::cause;
  if (xid.follows) {
    strength = Role::hint;
  } else if (xid.severity == Severity::warn) {
    strength = Role::warning;
  } else if (xid.finding == "gpu-driver-error") {
    // The catalogue lists the program, the driver and the card alike as causes of these.
    strength = Role::suspect;
  }
  return Candidate{xid.finding, strength, describe_xid(event.number), "", {match}};
}

Timing timing_of(const Run& run, const Analysis& analysis, const Candidate& fault) {
  constexpr double kLongestTimeoutS = 3600;
  // Where logs do not give their time zones: a container's is mostly UTC, and the kernel's that of the host.
  constexpr double kWidestZoneGapS = 14 * 3600;
  constexpr double kBootS = 600;
  const LogSummary& job = run.logs;
  const Event& event = *fault.matches.front().event;
  const auto job_shows = [&](auto is_wanted) {
    return std::ranges::any_of(analysis.candidates, [&](const Candidate& seen) {
      return seen.matches.front().rule->scope != logs::Scope::kernel && is_wanted(seen.id);
    });
  };
  // A GPU that was lost long ago still keeps a job from starting.
  if (job.progress == Progress::none && job_shows([](FindingId id) {
        return id == "no-gpu-visible" || id == "gpu-faulty" || id == "gpu-fell-off-bus";
      }))
    return Timing::during_the_job;
  if (event.time && job.began && job.ended) {
    const bool zoned = event.zone_s && job.zone_s;
    const double time = *event.time + (zoned ? *job.zone_s - *event.zone_s : 0);
    const double distance =
        std::max(logs::seconds_between(time, *job.began), logs::seconds_between(*job.ended, time)) -
        kLongestTimeoutS;
    return distance <= 0                         ? Timing::during_the_job
           : distance > kWidestZoneGapS || zoned ? Timing::outside
                                                 : Timing::doubtful;
  }
  const auto is_effect = [&](FindingId id) {
    return id == fault.id || std::ranges::count(entry_of(fault.id).consequences, id) != 0;
  };
  if (!job.of_a_job || job_shows(is_effect)) return Timing::during_the_job;
  if (event.uptime_s && *event.uptime_s < kBootS) return Timing::outside;
  // It did not end a job that finished, or that died of an exception in its own code.
  const bool died_by_itself =
      analysis.first && analysis.first->event->uncaught &&
      (analysis.first->rule->finding == "application-error" || analysis.first->rule->finding == "cuda-oom");
  return analysis.ending == Ending::finished || died_by_itself ? Timing::doubtful : Timing::during_the_job;
}

/// The out-of-memory killer ends other programs too, and the job's own end may have another cause.
bool killed_another_program(const Analysis& analysis, const Candidate& fault, const Matches& lines) {
  const auto is_effect = [&](const Candidate& seen) {
    return seen.matches.front().rule->scope != logs::Scope::kernel &&
           (seen.id == fault.id || std::ranges::count(entry_of(fault.id).consequences, seen.id) != 0);
  };
  const auto names = [&](const char* value) {
    return std::ranges::any_of(lines, [&](const Match& s) {
      return s.rule == fault.matches.front().rule && !s.value(value).empty();
    });
  };
  const bool has_own_end =
      analysis.ending == Ending::finished || (analysis.first && analysis.first->event->uncaught);
  return has_own_end && names("stranger") && !names("own") &&
         std::ranges::none_of(analysis.candidates, is_effect);
}

}  // namespace

void add_kernel_candidates(const Run& run, const Matches& lines, Analysis& analysis) {
  for (const Match& line : lines) {
    std::optional<Candidate> fault = candidate_from_kernel(line);
    if (!fault) continue;
    const Timing timing = timing_of(run, analysis, *fault);
    if (timing == Timing::outside) {
      analysis.earlier.push_back(line);
      continue;
    }
    if (killed_another_program(analysis, *fault, lines)) {
      fault->strength = Role::warning;
      fault->summary = "the host ran out of memory, and the kernel killed a program that is not the job's";
    }
    if (timing == Timing::doubtful && fault->strength != Role::warning) {
      fault->strength = Role::warning;
      if (fault->summary.empty()) fault->summary = entry_of(fault->id).title;
      fault->summary += line.event->time && run.logs.began
                            ? "; this was outside the job's time, unless the logs differ in their time zone"
                            : "; the job shows no effect of it, and the logs do not show when this was";
    }
    analysis.add(std::move(*fault));
  }
}

}  // namespace colldiag::diagnose::from_logs
