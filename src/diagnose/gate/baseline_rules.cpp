#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/gate/baseline.hpp"
#include "colldiag/diagnose/network/rules.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace gate {
namespace {

/// Sizes down to this fraction of the largest are judged together, so that one odd size decides nothing.
constexpr std::uint64_t kJudgedSizeSpan = 4;

/// Latency is far noisier than bandwidth, so only a rise by both of these counts.
constexpr double kLatencyFactor = 3;
constexpr double kLatencyRiseUs = 20;
constexpr std::uint64_t kLargestLatencySize = 4 * kKiB;

/// One size that both runs measured.
struct Match {
  const Point* then;
  const Point* now;
};

/// A lone rank has no bus bandwidth.
double speed_of(const Point& point) {
  return point.busbw_gbs > 0 ? point.busbw_gbs : point.algbw_gbs;
}

/// How much better the fastest iteration was than the mean. Noise slows some iterations; a fault slows all.
double best_over_mean(const Point& point) {
  return point.min_us > 0 ? std::max(1.0, std::min(point.time_us, point.p99_us) / point.min_us) : 1;
}

double share_kept(const Match& match) {
  return speed_of(*match.now) * best_over_mean(*match.now) / speed_of(*match.then);
}

/// In order of size.
std::vector<Match> common_points(const Trial& then, const Trial& now) {
  std::vector<Match> matches;
  for (const Point& old : then.points) {
    const auto same = std::find_if(now.points.begin(), now.points.end(), [&](const Point& point) {
      return point.bytes == old.bytes && point.datatype == old.datatype && point.reduction == old.reduction;
    });
    if (same != now.points.end() && speed_of(old) > 0 && speed_of(*same) > 0)
      matches.push_back({&old, &*same});
  }
  std::stable_sort(matches.begin(), matches.end(),
                   [](const Match& a, const Match& b) { return a.now->bytes < b.now->bytes; });
  return matches;
}

/// Of the largest sizes, the one in the middle by how much speed it kept.
Match typical_large(std::vector<Match> matches) {
  const std::uint64_t largest = matches.back().now->bytes;
  std::erase_if(matches, [&](const Match& match) { return match.now->bytes < largest / kJudgedSizeSpan; });
  std::sort(matches.begin(), matches.end(),
            [](const Match& a, const Match& b) { return share_kept(a) < share_kept(b); });
  return matches[matches.size() / 2];
}

const Trial* same_path(const Run& run, const Trial& then) {
  const auto same = std::find_if(run.trials.begin(), run.trials.end(), [&](const Trial& trial) {
    return trial.backend == then.backend && trial.collective == then.collective &&
           trial.purpose == then.purpose && trial.transport.requested == then.transport.requested &&
           (trial.transport.requested == Transport::defaults || trial.ranks.size() == then.ranks.size());
  });
  return same == run.trials.end() ? nullptr : &*same;
}

/// Where the CPU moves the data, or ranks take turns on a GPU, speed also depends on whatever else runs.
bool depends_on_cpu_scheduling(const Run& run, const Trial& trial) {
  const std::vector<std::string>& used = trial.transport.observed;
  return trial.backend == Backend::mpi || std::find(used.begin(), used.end(), "socket") != used.end() ||
         shares_a_gpu(run);
}

double share_required(const Run& run, const Trial& trial) {
  const double share = 1 - run.baseline->tolerance;
  return depends_on_cpu_scheduling(run, trial) ? share * share * share : share;
}

/// What differs between the runs, which is where to look first.
std::vector<std::string> changes(const Baseline& then, const Baseline& now) {
  std::vector<std::string> lines;
  if (then.software != now.software)
    lines.push_back("software was " + then.software + "; now " + now.software);
  Settings all = then.settings;
  all.insert(now.settings.begin(), now.settings.end());
  for (const auto& setting : all) {
    const std::string before = value_of(then.settings, setting.first, "unset");
    const std::string after = value_of(now.settings, setting.first, "unset");
    if (before != after) lines.push_back(fmt::format("{} was {}; now {}", setting.first, before, after));
  }
  return lines;
}

Finding regression(const Trial& trial, Severity severity, const std::string& what, std::string evidence) {
  return {.id = "baseline-regression",
          .kind = Kind::symptom,
          .severity = severity,
          .summary = path_name(trial) + ": " + what,
          .evidence = {std::move(evidence)},
          .subject = path_name(trial)};
}

std::optional<Finding> lost_bandwidth(const Run& run, const Trial& trial, const Match& match) {
  const double required = share_required(run, trial);
  if (share_kept(match) >= required) return std::nullopt;
  const double then = speed_of(*match.then);
  const double now = speed_of(*match.now);
  return regression(trial, trial.purpose == Purpose::defaults ? Severity::fail : Severity::warn,
                    fmt::format("{:.0f}% slower than in the baseline", 100 * (1 - now / then)),
                    fmt::format("{} at {}: {}, down from {}; the limit is {}", trial.collective,
                                format_size(match.now->bytes), format_gbs(now), format_gbs(then),
                                format_gbs(then * required)));
}

std::optional<Finding> gained_latency(const Run& run, const Trial& trial, const Match& match) {
  const double then = match.then->time_us;
  const double best = match.now->time_us / best_over_mean(*match.now);
  if (depends_on_cpu_scheduling(run, trial) || match.now->bytes > kLargestLatencySize ||
      best < std::max(then * kLatencyFactor, then + kLatencyRiseUs)) {
    return std::nullopt;
  }
  return regression(trial, Severity::warn, "small messages take longer than in the baseline",
                    fmt::format("{} at {}: {:.0f} us, up from {:.0f} us", trial.collective,
                                format_size(match.now->bytes), match.now->time_us, then));
}

struct Comparison {
  std::size_t trials = 0;  ///< those that both runs measured
  std::vector<Finding> regressions;
};

void compare_trial(const Run& run, const Trial& then, Comparison& comparison) {
  const Trial* now = same_path(run, then);
  if (now == nullptr || now->failed()) return;  // a failed trial has a finding of its own
  if (now->status == Status::skipped) {
    comparison.regressions.push_back(
        regression(*now, Severity::warn, "passed in the baseline, and is now skipped", now->detail));
    return;
  }
  const std::vector<Match> matches = common_points(then, *now);
  if (matches.empty()) return;
  ++comparison.trials;
  std::optional<Finding> finding = lost_bandwidth(run, *now, typical_large(matches));
  if (!finding) finding = gained_latency(run, *now, matches.front());
  if (!finding) return;
  if (then.transport.observed != now->transport.observed) {
    finding->evidence.push_back(fmt::format("it used {}; now {}", join(then.transport.observed, "+"),
                                            join(now->transport.observed, "+")));
  }
  comparison.regressions.push_back(std::move(*finding));
}

/// One TCP stream varies severalfold with the CPUs' load, and a NIC's own writes do not.
void compare_networks(const Run& run, const Baseline& then, const Baseline& now, Comparison& comparison) {
  const auto compare = [&](const char* name, double before, double after, double required,
                           Severity severity) {
    if (before <= 0 || after <= 0) return;
    ++comparison.trials;
    if (after >= before * required) return;
    comparison.regressions.push_back(
        {.id = "baseline-regression",
         .kind = Kind::symptom,
         .severity = severity,
         .summary = fmt::format("{} between the hosts: {:.0f}% slower than in the baseline", name,
                                100 * (1 - after / before)),
         .evidence = {fmt::format("the median pair reaches {}, down from {}; the limit is {}",
                                  format_gbs(after), format_gbs(before), format_gbs(before * required))},
         .subject = name});
  };
  constexpr double kTcpShare = 0.25;
  const double share = 1 - run.baseline->tolerance;
  compare("RDMA", then.rdma_gbs, now.rdma_gbs, share, Severity::fail);
  compare("TCP", then.tcp_gbs, now.tcp_gbs, kTcpShare * share,
          network::nccl_outcome(run).bypasses_tcp ? Severity::warn : Severity::fail);
}

Finding mismatch(const Baseline& baseline, const std::string& why) {
  return {.id = "baseline-mismatch",
          .severity = Severity::warn,
          .summary = "no speed was compared with the baseline " + baseline.path,
          .evidence = {why}};
}

}  // namespace
}  // namespace gate

void diagnose_baseline(const Run& run, Findings& findings) {
  if (!run.baseline) return;
  const Baseline now = baseline_of(run, "");
  const auto other = std::ranges::find(run.baseline->other_setups, now.setup, &Baseline::setup);
  const Baseline& then = other == run.baseline->other_setups.end() ? *run.baseline : *other;
  if (then.setup != now.setup) {
    return findings.add(gate::mismatch(then, "it had " + then.setup + "; this run has " + now.setup));
  }
  gate::Comparison comparison;
  for (const Trial& trial : then.trials) gate::compare_trial(run, trial, comparison);
  gate::compare_networks(run, then, now, comparison);
  // Findings of one path merge, and the first gives its summary: let that be the worst.
  std::stable_sort(comparison.regressions.begin(), comparison.regressions.end(),
                   [](const Finding& a, const Finding& b) { return a.severity < b.severity; });
  for (const Finding& finding : comparison.regressions) findings.add(finding);
  if (!comparison.regressions.empty()) {
    Finding context = comparison.regressions[0];
    context.evidence = gate::changes(then, now);
    findings.add(context);
  } else if (comparison.trials == 0) {
    findings.add(gate::mismatch(then, "no collective passed at the same size in both runs"));
  } else {
    findings.add({.id = "baseline-held",
                  .kind = Kind::note,
                  .severity = Severity::info,
                  .summary = fmt::format("{} kept the speed of the baseline {}",
                                         count_of(comparison.trials, "trial"), then.path)});
  }
}

}  // namespace colldiag::diagnose
