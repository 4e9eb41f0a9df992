// No step arrives before it is sent, so the quickest one bounds the difference between two hosts' clocks.

#include "colldiag/logs/traces/timed_links.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "colldiag/logs/dumps/flight_records.hpp"

namespace colldiag::logs {
namespace {

using Clock = std::string;
using Direction = std::pair<Clock, Clock>;

Direction direction_of(const TracedLink& link) {
  const auto clock_of = [](const TracedEnd& end) {
    return end.member->process->host + end.member->process->boot_id;
  };
  return {clock_of(link.sender), clock_of(link.receiver)};
}

std::vector<StepTimes> steps_at_both_ends(const TracedLink& link) {
  const TracedConnection& sender = *link.sender.connection;
  const TracedConnection& receiver = *link.receiver.connection;
  const auto seconds = [](const TracedEnd& end, std::int64_t us) {
    return end.member->process->uptime_s + static_cast<double>(us) / 1e6;
  };
  std::vector<StepTimes> steps;
  for (std::int64_t at = 0; at < std::ssize(receiver.latest); ++at) {
    const std::int64_t sent_at = receiver.first_step + at - sender.first_step;
    if (sent_at < 0 || sent_at >= std::ssize(sender.latest)) continue;
    const TracedStep& step = receiver.latest[static_cast<std::size_t>(at)];
    steps.push_back({seconds(link.sender, sender.latest[static_cast<std::size_t>(sent_at)].first_us),
                     seconds(link.receiver, step.first_us), seconds(link.receiver, step.second_us),
                     static_cast<double>(step.bytes)});
  }
  return steps;
}

double delay_of(const StepTimes& step) {
  return step.arrived_s - step.ready_s;
}

struct QuickestStep {
  double delay_s = 0;  ///< its time, plus the difference between the clocks
  double known_s = 0;  ///< the part of its time that the pace of queued steps accounts for

  double rest_s() const { return delay_s - known_s; }
};

QuickestStep quickest_of(std::span<const StepTimes> steps) {
  const StepTimes quickest = std::ranges::min(steps, {}, delay_of);
  std::vector<double> for_a_byte_s;
  for (std::size_t at = 1; at < steps.size(); ++at) {
    const StepTimes& step = steps[at];
    if (step.bytes > 0 &&
        std::max(step.ready_s + delay_of(quickest), step.posted_s) < steps[at - 1].arrived_s)
      for_a_byte_s.push_back((step.arrived_s - steps[at - 1].arrived_s) / step.bytes);
  }
  return {delay_of(quickest), for_a_byte_s.empty() ? 0 : quantile_of(for_a_byte_s, 0.25) * quickest.bytes};
}

struct ClockOffset {
  Clock reference;
  double ahead_s = 0;
};

/// Hosts that send both ways, as in a tree, have their clocks compared as NTP does it.
std::map<Clock, ClockOffset> compare_clocks(const std::map<Direction, QuickestStep>& quickest) {
  std::map<Clock, ClockOffset> offsets;
  const auto start_at = [&](const Clock& reference) {
    if (!offsets.emplace(reference, ClockOffset{reference}).second) return;
    for (std::vector<Clock> open{reference}; !open.empty();) {
      const Clock from = open.back();
      open.pop_back();
      for (auto out = quickest.lower_bound({from, ""}); out != quickest.end() && out->first.first == from;
           ++out) {
        const Clock& to = out->first.second;
        const auto back = quickest.find({to, from});
        if (back == quickest.end() || offsets.contains(to)) continue;
        offsets[to] = {reference, offsets[from].ahead_s + (out->second.rest_s() - back->second.rest_s()) / 2};
        open.push_back(to);
      }
    }
  };
  for (const auto& [direction, step] : quickest) {
    start_at(direction.first);
    start_at(direction.second);
  }
  return offsets;
}

/// Around a ring each clock is added as often as it is subtracted, which leaves the true sum of the steps.
struct Ring {
  std::vector<TimedLink> links;
  std::map<Clock, int> sent_less_received;
  double sum_s = 0;

  bool is_closed() const {
    return std::ranges::all_of(sent_less_received, [](const auto& clock) { return clock.second == 0; });
  }
};

}  // namespace

std::vector<TimedLink> timed_links(const std::vector<TracedLink>& links, bool transfers) {
  std::vector<TimedLink> used;
  // A connection whose queue never empties has no quick step, but another between the same hosts may have
  // one.
  std::map<Direction, QuickestStep> quickest;
  for (const TracedLink& link : links) {
    if (!link.sender || !link.receiver || link.sender.is_rdma() || link.transfers != transfers) continue;
    std::vector<StepTimes> steps = steps_at_both_ends(link);
    const TracedMember& receiver = *link.receiver.member;
    const double since_s = receiver.process->uptime_s + receiver.own->active_s - kRecentS;
    const auto recent =
        std::ranges::find_if(steps, [&](const StepTimes& step) { return step.arrived_s > since_s; });
    if (recent == steps.end()) continue;
    const QuickestStep own = quickest_of({recent, steps.end()});
    QuickestStep& kept = quickest.try_emplace(direction_of(link), own).first->second;
    if (own.delay_s < kept.delay_s) kept = own;
    used.push_back({&link, std::move(steps)});
  }

  const std::map<Clock, ClockOffset> offsets = compare_clocks(quickest);
  std::vector<TimedLink> timed;
  std::map<int, Ring> rings;
  for (TimedLink& own : used) {
    const Direction direction = direction_of(*own.link);
    const QuickestStep& step = quickest.at(direction);
    const ClockOffset& from = offsets.at(direction.first);
    const ClockOffset& to = offsets.at(direction.second);
    const double rest_s = step.rest_s() - (to.ahead_s - from.ahead_s);
    own.offset_s = step.delay_s;
    own.quickest_s = step.known_s;
    if (from.reference == to.reference) {
      own.quickest_s += std::max(rest_s, 0.0);
      timed.push_back(std::move(own));
      continue;
    }
    Ring& ring = rings[transfers ? 0 : own.link->channel];
    ++ring.sent_less_received[from.reference];
    --ring.sent_less_received[to.reference];
    ring.sum_s += rest_s;
    ring.links.push_back(std::move(own));
  }
  for (auto& [channel, ring] : rings) {
    if (!ring.is_closed()) continue;
    for (TimedLink& own : ring.links) {
      own.quickest_s += std::max(ring.sum_s, 0.0) / static_cast<double>(ring.links.size());
      timed.push_back(std::move(own));
    }
  }
  return timed;
}

}  // namespace colldiag::logs
