/// Checked RDMA writes both ways on all of a host's connections at once.

#include <sched.h>

#include <future>
#include <utility>

#include <fmt/format.h>

#include "colldiag/worker/rdma/gpu_memory.hpp"
#include "colldiag/worker/rdma/placement.hpp"
#include "colldiag/worker/rdma/queue_pair.hpp"
#include "colldiag/worker/workers.hpp"

namespace colldiag::worker::rdma {
namespace {

using Pairs = std::map<int, QueuePair>;  ///< by their end's id

char message_byte(int sender, std::size_t offset) {
  return static_cast<char>(((offset + 1) * 0x9E3779B1U >> 13) + static_cast<std::size_t>(sender) * 31);
}

/// A RoCE GID holds an IPv4 address in IPv6's form.
std::string ip_of_gid(const std::string& gid) {
  constexpr std::string_view kMapped = "::ffff:";
  return gid.starts_with(kMapped) ? gid.substr(kMapped.size()) : gid;
}

/// Writes once on every connection, and waits for all. Gives the seconds that each took.
std::map<int, double> write_on_all(Pairs& pairs, std::uint32_t bytes, double timeout_s,
                                   ProbeOutcome if_silent) {
  std::map<int, double> seconds;
  for (auto& [id, pair] : pairs) {
    seconds[id] = -now_s();
    pair.post(bytes);
    if (pair.poll() > 0) seconds[id] += now_s();
  }
  const Deadline deadline = Deadline::in(timeout_s);
  for (bool waiting = true; waiting; sched_yield()) {
    waiting = false;
    const bool too_late = deadline.passed();
    for (auto& [id, pair] : pairs) {
      if (!pair.ok() || pair.in_flight() == 0) continue;
      if (pair.poll() > 0) {
        seconds[id] += now_s();
      } else if (too_late) {
        pair.fail(if_silent,
                  fmt::format("a write of {} was not acknowledged in {:g} s", format_size(bytes), timeout_s));
      } else {
        waiting = true;
      }
    }
  }
  return seconds;
}

void check_connections(Pairs& pairs, double timeout_s) {
  constexpr int kPings = 4;
  for (int ping = 0; ping < kPings; ++ping) {
    for (const auto& [id, seconds] : write_on_all(pairs, 8, timeout_s, ProbeOutcome::dropped)) {
      double& least_us = pairs.at(id).result.latency_us;
      if (pairs.at(id).ok() && (ping == 0 || seconds / 2 * 1e6 < least_us)) least_us = seconds / 2 * 1e6;
    }
  }
  write_on_all(pairs, kMessageBytes, 2 * timeout_s, ProbeOutcome::too_large);
}

/// Writes that completed, and the time that they took.
struct Tally {
  double messages = 0;
  double seconds = 0;

  void add(const Tally& more) {
    messages += more.messages;
    seconds += more.seconds;
  }
  double gbs() const { return messages * kMessageBytes / seconds * 1e-9; }
};

/// Keeps the queue full for `measure_s`, and then drains it. A queue that ran empty shows that this thread
/// lacked a CPU and the port had nothing to send, so the two polls before that do not count.
void measure_writes(QueuePair& pair, const End& end, const ProbeSpec& spec) {
  constexpr double kShortestMeasureS = 0.002;
  run_beside(end.device);
  const Deadline enough = Deadline::in(spec.measure_s);
  Deadline silence = Deadline::in(2 * spec.timeout_s);
  Tally all;
  Tally busy;
  Tally previous;
  double polled_at = now_s();
  do {
    const int queued = pair.in_flight();
    while (pair.ok() && pair.in_flight() < QueuePair::kMaxInFlight && !enough.passed())
      pair.post(kMessageBytes);
    const int done = pair.poll();
    const double now = now_s();
    const Tally latest{static_cast<double>(done), now - std::exchange(polled_at, now)};
    all.add(latest);
    if (done < queued) busy.add(previous);
    previous = done < queued ? latest : Tally{};
    if (done > 0) silence = Deadline::in(2 * spec.timeout_s);
    if (silence.passed()) pair.fail(ProbeOutcome::stalled, "writes stopped completing under load");
  } while (pair.ok() && (pair.in_flight() > 0 || !enough.passed()));
  if (!pair.ok()) return;
  const bool kept_busy = busy.seconds >= kShortestMeasureS;
  pair.result.gbs = kept_busy ? std::max(busy.gbs(), all.gbs()) : all.gbs();
  pair.result.cpu_wait = kept_busy ? 0 : 1 - busy.seconds / all.seconds;
}

/// The two directions take turns. Each connection has a thread, since one cannot keep eight ports busy.
void measure_connections(Pairs& pairs, const ProbeSpec& spec, Channel& channel) {
  for (int step = 0; step < 2 * spec.turns; ++step) {
    channel.barrier();
    std::vector<std::future<void>> senders;
    for (const End& end : spec.ends) {
      const auto pair = pairs.find(end.id);
      if (2 * end.turn + end.id % 2 == step && pair != pairs.end() && pair->second.ok())
        senders.push_back(
            std::async(measure_writes, std::ref(pair->second), std::cref(end), std::cref(spec)));
    }
    for (std::future<void>& sender : senders) sender.get();
  }
}

}  // namespace

void probe_ports(Channel& channel) {
  const auto spec = channel.spec(kProbeWorker);
  // The kernel takes up to a second to find that a RoCE peer has no route.
  channel.enter(
      {.phase = Phase::rdma_probe,
       .timeout_s = 20 + (10 + 4 * spec.turns) * spec.timeout_s + static_cast<double>(spec.ends.size())});
  Verbs verbs;
  Pairs pairs;
  for (const End& end : spec.ends) {
    Address address;
    run_beside(end.device);
    try {
      QueuePair& pair = pairs.try_emplace(end.id, verbs, end).first->second;
      for (std::size_t i = 0; i < kMessageBytes; ++i) pair.outbox()[i] = message_byte(end.id, i);
      address = pair.address();
    } catch (const PortError& error) {
      channel.record(kEndResult, {.id = end.id,
                                  .obstacle = error.obstacle,
                                  .sent = {.outcome = ProbeOutcome::closed, .error = error.what()}});
    }
    channel.put(kEndAddress, end.id, address);
  }
  if (spec.register_gpu_memory && !pairs.empty()) {
    const GpuMemory memory;
    for (const End& end : spec.ends) {
      if (memory.allocated() && pairs.contains(end.id))
        channel.record(kGpuRegistration, memory.register_with(verbs, end));
    }
  }
  if (!spec.connect) return;
  std::vector<std::future<void>> connections;
  for (auto& [id, pair] : pairs) {
    const Address peer = channel.get(kEndAddress, id ^ 1);
    if (peer.number == 0) pair.fail(ProbeOutcome::closed, "the other port could not be made ready");
    if (pair.ok() && pair.is_roce())
      channel.require_member(ip_of_gid(peer.gid), 0, ip_of_gid(pair.address().gid));
    connections.push_back(std::async(&QueuePair::connect, &pair, peer));
  }
  for (std::future<void>& connection : connections) connection.get();
  channel.barrier();
  check_connections(pairs, spec.timeout_s);
  if (spec.measure_s > 0) measure_connections(pairs, spec, channel);
  channel.barrier();
  for (auto& [id, pair] : pairs) {
    EndResult result{.id = id, .sent = pair.result};
    for (std::size_t i = 0; i < kMessageBytes; ++i)
      result.wrong_bytes += pair.inbox()[i] != message_byte(id ^ 1, i) ? 1 : 0;
    channel.record(kEndResult, result);
  }
}

}  // namespace colldiag::worker::rdma
