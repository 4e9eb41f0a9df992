#pragma once

#include "colldiag/logs/traces/traced_links.hpp"

namespace colldiag::logs {

/// Within this time, two hosts' clocks drift apart by a few milliseconds at most.
inline constexpr double kRecentS = 60;

struct StepTimes {
  double ready_s = 0;  ///< on the sender's clock
  double posted_s = 0;
  double arrived_s = 0;
  double bytes = 0;
};

/// A socket takes data before it has arrived, so its steps are timed at both ends, by two clocks.
struct TimedLink {
  const TracedLink* link = nullptr;
  std::vector<StepTimes> steps;
  double offset_s = 0;    ///< by how much the receiver's clock is ahead of the sender's, at most
  double quickest_s = 0;  ///< about how much of that is really the time of the quickest step
};

/// The recently used socket connections, of sends and receives or of collectives. Leaves out those whose
/// clocks cannot be compared, as in a ring that lacks a trace.
std::vector<TimedLink> timed_links(const std::vector<TracedLink>& links, bool transfers);

}  // namespace colldiag::logs
