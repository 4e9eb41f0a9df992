#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/compare/traits.hpp"
#include "colldiag/diagnose/gpu/gpu_busy.hpp"

namespace colldiag::diagnose::compare {
namespace {

/// Only what the user's own settings choose says much about their job.
Relevance relevance_of(const Trial& trial) {
  return trial.purpose == Purpose::defaults && trial.transport.requested == Transport::defaults
             ? Relevance::likely
             : Relevance::possible;
}

/// The trials that were timed, by "NCCL default, allreduce".
std::map<std::string, const Trial*> timed_trials(const Run& run) {
  std::map<std::string, const Trial*> trials;
  for (const Trial& trial : run.trials) {
    if (!trial.is_retry() && !trial.coverage && trial.status == Status::pass && !trial.points.empty() &&
        trial.ranks.size() != 1) {
      trials.try_emplace(path_name(trial) + ", " + trial.collective, &trial);
    }
  }
  return trials;
}

std::optional<std::pair<Point, Point>> largest_common_points(const Trial& a, const Trial& b) {
  std::map<std::pair<std::uint64_t, DataType>, const Point*> of_b;
  for (const Point& point : b.points) {
    if (point.busbw_gbs > 0) of_b.try_emplace({point.bytes, point.datatype}, &point);
  }
  std::optional<std::pair<Point, Point>> largest;
  for (const Point& point : a.points) {
    const auto match = of_b.find({point.bytes, point.datatype});
    if (match == of_b.end() || point.busbw_gbs <= 0 || (largest && largest->first.bytes >= point.bytes))
      continue;
    largest.emplace(point, *match->second);
  }
  return largest;
}

/// The bandwidth of the fastest iteration, which other work on the machine disturbs least.
double best_gbs(const Point& point) {
  return point.min_us > 0 && point.time_us > point.min_us ? point.busbw_gbs * point.time_us / point.min_us
                                                          : point.busbw_gbs;
}

}  // namespace

void add_result_traits(const Run& run, Traits& traits) {
  std::map<std::string, const Trial*> worst;
  for (const Trial& trial : run.trials) {
    if (trial.is_retry()) continue;
    const Trial*& kept = worst.try_emplace(path_name(trial), &trial).first->second;
    if (trial.failed() && !kept->failed()) kept = &trial;
  }
  for (const auto& [path, trial] : worst) {
    traits.add({Area::results, path, relevance_of(*trial)},
               trial->mismatches.empty() ? std::string(name_of(trial->status)) : "wrong data");
    std::vector<std::string> used = trial->transport.observed;
    std::sort(used.begin(), used.end());
    if (trial->backend == Backend::nccl)
      traits.add({Area::results, path + " used", relevance_of(*trial)}, join(used, "+"));
  }
  if (run.ranks.empty()) return;
  traits.add({Area::results, "ranks", Relevance::possible}, std::to_string(run.ranks.size()));
  traits.add({Area::results, "hosts", Relevance::possible}, std::to_string(run.hosts.size()));
  if (run.profile) traits.add({Area::results, "profile", Relevance::minor}, run.profile->name);
}

std::vector<Difference> compare_collectives(const Run& a, const Run& b, int& alike,
                                            std::vector<Difference>& within_noise) {
  // GPU links repeat to within a few percent. Whatever runs on CPUs, or takes turns on a GPU, does not.
  constexpr double kSteadyFactor = 1.25;
  constexpr double kNoisyFactor = 3;
  const bool disturbed =
      shares_a_gpu(a) || shares_a_gpu(b) || !busy_hosts(a).empty() || !busy_hosts(b).empty();
  const auto of_b = timed_trials(b);
  std::vector<Difference> differences;
  for (const auto& [name, trial] : timed_trials(a)) {
    const auto other = of_b.find(name);
    const auto points = other == of_b.end() ? std::nullopt : largest_common_points(*trial, *other->second);
    // Profiles differ in how many ranks they force onto a transport.
    if (!points || (trial->transport.requested != Transport::defaults && a.ranks.size() == b.ranks.size() &&
                    trial->ranks.size() != other->second->ranks.size()))
      continue;
    const bool b_is_slower = points->second.busbw_gbs < points->first.busbw_gbs;
    const Point& slow = b_is_slower ? points->second : points->first;
    const Point& fast = b_is_slower ? points->first : points->second;
    const bool noisy =
        disturbed || trial->backend == Backend::mpi || trial->transport.requested == Transport::socket;
    const bool is_noise = best_gbs(slow) * (noisy ? kNoisyFactor : kSteadyFactor) >= fast.busbw_gbs;
    alike += is_noise ? 1 : 0;
    if (is_noise && slow.busbw_gbs > 0.95 * fast.busbw_gbs) continue;
    (is_noise ? within_noise : differences)
        .push_back({.area = Area::bandwidth,
                    .name = fmt::format("{} at {}", name, format_size(slow.bytes)),
                    .a = format_gbs(points->first.busbw_gbs),
                    .b = format_gbs(points->second.busbw_gbs),
                    .relevance = is_noise ? Relevance::minor
                                 : noisy  ? Relevance::possible
                                          : relevance_of(*trial),
                    .note = fmt::format("{} reaches {:.0f}% of {}", b_is_slower ? "B" : "A",
                                        100 * slow.busbw_gbs / fast.busbw_gbs, b_is_slower ? "A" : "B")});
  }
  return differences;
}

}  // namespace colldiag::diagnose::compare
