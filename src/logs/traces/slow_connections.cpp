// A connection is slow if it needs far longer for a byte than others of its communicator, and that fills
// much of the time. No figure depends on two hosts' clocks agreeing.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "colldiag/base/units.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"
#include "colldiag/logs/traces/timed_links.hpp"

namespace colldiag::logs {
namespace {

constexpr double kTimesSlower = 3;
constexpr double kMinBusyShare = 0.3;
constexpr double kMinBusyS = 0.5;
constexpr int kMinSlowSteps = 6;

struct LinkLoad {
  const TracedLink* link = nullptr;
  double bytes = 0;
  double span_s = 0;
  double busy_s = 0;       ///< with data on its way, at least
  double most_busy_s = 0;  ///< and at most
};

/// A send over RDMA is posted when the receiver is ready, and completes when the data is there.
LinkLoad load_by_sender(const TracedLink& link) {
  const TracedConnection& end = *link.sender.connection;
  return {&link, static_cast<double>(end.recent_bytes), end.recent_s, end.recent_sending_s,
          end.recent_sending_s};
}

/// Counts the time beyond the quickest step's for which a step was ready, awaited, and the next to arrive.
LinkLoad load_by_steps(const TimedLink& timed) {
  const std::vector<StepTimes>& steps = timed.steps;
  LinkLoad load{.link = timed.link, .span_s = steps.back().arrived_s - steps.front().arrived_s};
  std::vector<double> times;
  for (std::size_t at = 1; at < steps.size(); ++at) {
    const StepTimes& step = steps[at];
    const double due_s = std::max({step.ready_s + timed.offset_s, step.posted_s, steps[at - 1].arrived_s});
    load.busy_s += times.emplace_back(std::max(step.arrived_s - due_s, 0.0));
    load.bytes += step.bytes;
  }
  load.most_busy_s = load.busy_s + timed.quickest_s * static_cast<double>(times.size());
  // One pause, as of a process or for a lost packet, is no slow connection.
  std::ranges::sort(times, std::greater{});
  const double pause_s = times[0] - times[kMinSlowSteps - 1];
  load.busy_s -= pause_s;
  load.span_s -= pause_s;
  return load;
}

std::vector<LinkLoad> loads_of(const std::vector<TracedLink>& links, bool transfers) {
  std::vector<LinkLoad> loads;
  for (const TracedLink& link : links) {
    // Receives from several peers may be posted as one, so that a send also waits for other senders.
    if (link.sender && link.sender.is_rdma() && !link.transfers && !transfers)
      loads.push_back(load_by_sender(link));
  }
  for (const TimedLink& timed : timed_links(links, transfers)) {
    if (std::ssize(timed.steps) > kMinSlowSteps) loads.push_back(load_by_steps(timed));
  }
  std::erase_if(loads, [](const LinkLoad& load) { return load.bytes <= 0 || load.span_s <= 0; });
  return loads;
}

/// The usual time for a byte, on the others that carry at least as much a second as a quarter of this one.
std::optional<double> usual_time_s(const std::vector<LinkLoad>& loads, const LinkLoad& own) {
  constexpr std::size_t kMostCompared = 256;
  std::vector<double> times;
  for (std::size_t at = 0; at < loads.size(); at += loads.size() / kMostCompared + 1) {
    const LinkLoad& other = loads[at];
    const bool has_same_ends = other.link->from == own.link->from && other.link->to == own.link->to;
    if (!has_same_ends && 4 * other.bytes / other.span_s >= own.bytes / own.span_s)
      times.push_back(other.most_busy_s / other.bytes);
  }
  return times.empty() ? std::nullopt : std::optional(quantile_of(times, 0.5));
}

/// The time from one call to the next.
double call_period_s(const TracedCommunicator& own) {
  return own.calls.size() < 2
             ? 0
             : static_cast<double>(own.calls.back().enqueued_us - own.calls.front().enqueued_us) / 1e6 /
                   static_cast<double>(own.calls.size() - 1);
}

}  // namespace

std::vector<FaultyLink> slow_connections(const TracedJob& traced) {
  std::vector<FaultyLink> found;
  for (const TracedGroup& group : traced.groups) {
    const std::vector<TracedLink> links = links_of(group);
    for (const bool transfers : {false, true}) {
      const std::vector<LinkLoad> loads = loads_of(links, transfers);
      for (const LinkLoad& load : loads) {
        const TracedEnd& sender = load.link->sender;
        if (load.busy_s < std::max(kMinBusyS, kMinBusyShare * load.span_s) ||
            sender.connection->active_s < sender.member->process->active_s() - kRecentS)
          continue;
        const std::optional<double> usual_s = usual_time_s(loads, load);
        if (!usual_s || load.busy_s < kTimesSlower * *usual_s * load.bytes) continue;
        const auto rate = [](double per_s) {
          return format_size(static_cast<std::uint64_t>(std::min(per_s, 1e15))) + "/s";
        };
        FaultyLink& slow = found.emplace_back(
            faulty_link(traced, group, *load.link,
                        fmt::format("data moves at {} while it is due, and at {} on the others",
                                    rate(load.bytes / load.busy_s), rate(1 / *usual_s))));
        slow.share = std::min(1.0, (load.busy_s - *usual_s * load.bytes) / load.span_s);
        slow.cost_s = slow.share * call_period_s(*sender.member->own);
      }
    }
  }
  std::ranges::sort(found, std::greater{}, &FaultyLink::share);
  return found;
}

}  // namespace colldiag::logs
