// Which of the job's connections and ports are at fault, and which only lead to a rank that is.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/diagnose/job/sampled_job.hpp"

namespace colldiag::diagnose {
namespace {

/// More than small messages leave in a queue while their acknowledgement is delayed.
constexpr std::int64_t kBacklogBytes = 32 * 1024;
/// TCP's third retry comes 1.4 s after the first loss, at the earliest.
constexpr int kRetriesOfAStall = 3;

double share_of_samples(const Connection& connection, std::int64_t ConnectionSample::*queue) {
  const auto filled = std::ranges::count_if(
      connection.samples, [&](const ConnectionSample& s) { return s.*queue >= kBacklogBytes; });
  return static_cast<double>(filled) /
         static_cast<double>(std::max<std::size_t>(connection.samples.size(), 1));
}

template <class T>
T rise_of(const Connection& connection, T ConnectionSample::*counter) {
  return connection.samples.back().*counter - connection.samples.front().*counter;
}

/// A full queue to a rank that does not read is that rank's fault.
bool is_held_by_receiver(const SampledLink& link) {
  if (link.other_end != nullptr)
    return share_of_samples(*link.other_end, &ConnectionSample::receive_queue) > 0.3;
  return rise_of(*link.connection, &ConnectionSample::receiver_limited_s) > 0.3 * link.from->look->window_s &&
         link.connection->samples.back().retries < kRetriesOfAStall;
}

bool loses_everything(const SampledLink& link) {
  const ConnectionSample& last = link.connection->samples.back();
  return last.send_queue > 0 && last.retries >= kRetriesOfAStall && !is_held_by_receiver(link);
}

std::string text_of(const SocketAddress& end) {
  return fmt::format(fmt::runtime(contains(end.address, ":") ? "[{}]:{}" : "{}:{}"), end.address, end.port);
}

FaultyLink faulty(const SampledLink& link, bool stalled, const std::string& evidence) {
  return {.from = {link.from->number, link.from->look->host},
          .to = {link.to != nullptr ? std::optional(link.to->number) : std::nullopt, link.peer_host},
          .stalled = stalled,
          .evidence = fmt::format("{} ({} to {})", evidence, text_of(link.connection->local),
                                  text_of(link.connection->peer))};
}

struct Load {
  const SampledLink* link = nullptr;
  std::int64_t sent = 0;
  double backlog = 0;  ///< the share of the time with data queued
};

/// A healthy job may fill all of its links. One is slow if others carry as much and are idle for most of the
/// time. A host's connections share its link unevenly, so beside a slow one, any that is not idle counts.
void add_slow_links(const std::vector<Load>& loads, std::vector<FaultyLink>& found) {
  constexpr double kSlowBacklog = 0.6;
  constexpr double kFastBacklog = 0.2;
  std::vector<std::int64_t> fast;
  for (const Load& load : loads) {
    if (load.backlog <= kFastBacklog) fast.push_back(load.sent);
  }
  std::ranges::sort(fast);
  const auto count_alike = [&](const Load& load) {
    return static_cast<std::size_t>(fast.end() - std::ranges::lower_bound(fast, load.sent / 2));
  };
  const auto lags = [&](const Load& load) {
    return load.backlog > kFastBacklog && count_alike(load) > 0 && !is_held_by_receiver(*load.link);
  };
  std::set<std::string_view> slow_senders;
  std::set<std::string_view> slow_receivers;
  for (const Load& load : loads) {
    if (load.backlog < kSlowBacklog || !lags(load)) continue;
    slow_senders.insert(load.link->from->look->host);
    slow_receivers.insert(load.link->peer_host);
  }
  for (const Load& load : loads) {
    const std::string& sender = load.link->from->look->host;
    const std::string& receiver = load.link->peer_host;
    const bool shares_a_link =
        sender != receiver && (slow_senders.contains(sender) || slow_receivers.contains(receiver));
    if (!lags(load) || (load.backlog < kSlowBacklog && !shares_a_link)) continue;
    const Connection& connection = *load.link->connection;
    const std::int64_t lost = rise_of(connection, &ConnectionSample::retransmitted);
    found.push_back(faulty(
        *load.link, false,
        fmt::format("it delivers {}/s, with data queued for {:.0f}% of the time{}; {} with as much to send "
                    "had a queue for under {:.0f}%",
                    format_size(static_cast<std::uint64_t>(static_cast<double>(load.sent) /
                                                           load.link->from->look->window_s)),
                    100 * load.backlog, lost > 0 ? fmt::format(" and {} segments sent again", lost) : "",
                    count_of(count_alike(load), "connection"), 100 * kFastBacklog)));
  }
}

}  // namespace

std::vector<FaultyLink> faulty_links(const SampledJob& job, bool moves) {
  constexpr std::size_t kSamplesForAShare = 10;
  std::vector<FaultyLink> found;
  std::array<std::vector<Load>, 2> loads;  // between hosts, and within one
  for (const SampledLink& link : job.links) {
    const Connection& connection = *link.connection;
    const ConnectionSample& last = connection.samples.back();
    if (loses_everything(link) && (link.carries_data || !moves))
      found.push_back(
          faulty(link, !moves,
                 fmt::format("{} wait to be acknowledged, after {} retries",
                             format_size(static_cast<std::uint64_t>(last.send_queue)), last.retries)));
    const std::int64_t sent = rise_of(connection, &ConnectionSample::sent);
    if (link.carries_data && sent > kBacklogBytes && connection.samples.size() >= kSamplesForAShare)
      loads.at(link.peer_host == link.from->look->host ? 1 : 0)
          .push_back({&link, sent, share_of_samples(connection, &ConnectionSample::send_queue)});
  }
  if (!found.empty()) return found;
  for (const std::vector<Load>& alike : loads) add_slow_links(alike, found);
  return found;
}

bool moves_too_little_data(const SampledJob& job) {
  constexpr double kMinBytesPerS = 16 * 1024;
  return std::ranges::all_of(job.links, [](const SampledLink& link) {
    const std::vector<ConnectionSample>& samples = link.connection->samples;
    std::size_t changes = 0;
    for (std::size_t at = 1; at < samples.size(); ++at)
      changes += samples[at].sent != samples[at - 1].sent ? 1 : 0;
    // The last data of a job that has just got stuck.
    const bool has_ceased = link.from->earlier == nullptr &&
                            samples[samples.size() / 3].sent == samples.back().sent &&
                            samples[samples.size() / 3].received == samples.back().received;
    return !link.carries_data || has_ceased ||
           (static_cast<double>(link.moved) < kMinBytesPerS * link.from->span_s &&
            3 * changes < samples.size());
  });
}

std::vector<FaultyLink> faulty_ports(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier,
                                     bool moves) {
  constexpr std::int64_t kTimeoutsOfASlowPort = 3;
  std::map<std::pair<std::string_view, std::string_view>, RdmaSample> first;
  for (const std::vector<HostLook>* round : {&earlier, &looks}) {
    for (const HostLook& look : *round) {
      for (const RdmaLook& port : look.rdma) {
        if (!port.samples.empty()) first.try_emplace({look.host, port.name}, port.samples.front());
      }
    }
  }
  std::vector<FaultyLink> found;
  for (const HostLook& look : looks) {
    for (const RdmaLook& port : look.rdma) {
      if (port.samples.empty()) continue;
      const RdmaSample& last = port.samples.back();
      const std::int64_t timeouts = last.timeouts - first[{look.host, port.name}].timeouts;
      // One that was never cabled has sent nothing.
      const bool is_down = !last.active && last.sent > 0 && !moves;
      if (!is_down && timeouts < (moves ? kTimeoutsOfASlowPort : 1)) continue;
      found.push_back({.from = {.host = look.host, .device = port.name},
                       .stalled = !moves,
                       .evidence = is_down ? "the port is down, and has carried traffic before"
                                           : fmt::format("local_ack_timeout_err rose by {}", timeouts)});
    }
  }
  return found;
}

const SampledRank* rank_that_does_not_answer(const SampledJob& job) {
  constexpr double kClockErrorS = 0.012;
  struct Traffic {
    bool unread = false;
    bool unsent = false;
    double sent_ago_s = INFINITY;
    double received_ago_s = INFINITY;
  };
  std::map<const SampledRank*, Traffic> by_rank;
  for (const SampledLink& link : job.links) {
    if (!link.carries_data) continue;
    const Connection& connection = *link.connection;
    const ConnectionSample& last = connection.samples.back();
    Traffic& traffic = by_rank[link.from];
    traffic.unread = traffic.unread || share_of_samples(connection, &ConnectionSample::receive_queue) == 1;
    traffic.unsent = traffic.unsent || last.send_queue > 0;
    traffic.sent_ago_s = std::min(traffic.sent_ago_s, connection.sent_ago_s);
    traffic.received_ago_s = std::min(traffic.received_ago_s, connection.received_ago_s);
  }
  const auto only = [&](auto fits) -> const SampledRank* {
    return std::ranges::count_if(by_rank, fits) == 1 ? std::ranges::find_if(by_rank, fits)->first : nullptr;
  };
  // Those before it in a ring stop reading too, since they cannot send.
  if (const SampledRank* rank = only([](const auto& own) { return own.second.unread && !own.second.unsent; }))
    return rank;
  if (!job.is_whole() || by_rank.size() != job.ranks.size()) return nullptr;
  // Each of the others sent something when it entered the call.
  double longest_s = 0;
  for (const auto& [rank, traffic] : by_rank) longest_s = std::max(longest_s, traffic.sent_ago_s);
  const SampledRank* silent =
      only([&](const auto& own) { return own.second.sent_ago_s > longest_s - kClockErrorS; });
  return silent != nullptr && by_rank[silent].received_ago_s < longest_s - kClockErrorS ? silent : nullptr;
}

}  // namespace colldiag::diagnose
