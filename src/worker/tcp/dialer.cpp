#include "colldiag/worker/tcp/dialer.hpp"

#include "colldiag/base/ip_address.hpp"
#include "colldiag/worker/tcp/connection.hpp"

namespace colldiag::worker::tcp {
namespace {

constexpr int kPings = 8;
constexpr std::uint64_t kPingBytes = 8;
constexpr std::uint64_t kLargeBytes = 128 * kKiB;  ///< more than any MTU
constexpr double kLargeWindowS = 0.25;
constexpr std::uint64_t kChunkBytes = 4 * kMiB;
constexpr double kChunkWindowS = 0.2;
constexpr std::size_t kMinChunks = 3;

/// The least that IPv4 and IPv6 allow, those of common overlays and clouds, Ethernet's, IPoIB's and jumbo.
constexpr std::array kCommonMtus{576, 1280, 1400, 1450, 1460, 1500, 2044, 4092, 8896, 9000};

double one_way_latency_us(Connection& connection) {
  double least_s = 0;
  for (int ping = 0; ping < kPings && connection.ok(); ++ping) {
    const double seconds = connection.deliver(kPingBytes, 0).seconds;
    least_s = ping == 0 ? seconds : std::min(least_s, seconds);
  }
  return least_s / 2 * 1e6;
}

/// The best chunk, since a busy processor can only slow one down; but of the later half, since slow start
/// holds the first back and a traffic shaper lets them burst.
void measure_bandwidth(Connection& connection, double measure_s, Probe& probe) {
  connection.deliver(kPingBytes, kChunkWindowS);  // starts the count of waits for a CPU
  const Deadline enough = Deadline::in(measure_s);
  std::vector<Delivery> chunks;
  while (connection.ok() && (chunks.size() < kMinChunks || !enough.passed())) {
    chunks.push_back(connection.deliver(kChunkBytes, kChunkWindowS));
    if (chunks.back().bytes < kChunkBytes) break;
  }
  if (!connection.ok()) return;
  const auto gbs = [](const Delivery& chunk) {
    return static_cast<double>(chunk.bytes) / chunk.seconds * 1e-9;
  };
  const Delivery& best =
      *std::ranges::max_element(chunks.begin() + std::ssize(chunks) / 2, chunks.end(), {}, gbs);
  probe.gbs = gbs(best);
  probe.loss = connection.loss();
  probe.cpu_wait = std::clamp(best.cpu_wait_s / best.seconds, 0.0, 1.0);
}

/// The largest common MTU, below the interface's own, at which the data gets through; 0 if there is none.
int largest_passing_mtu(const DialSpec& spec, const Target& target, const SocketAddress& address) {
  const int headers = is_ipv6(target.address) ? 60 : 40;
  int passing = 0;
  for (const int mtu : kCommonMtus) {
    if (mtu >= spec.mtu) break;
    Connection capped(address, {spec.token, target.node}, spec.timeout_s / 4, mtu - headers);
    capped.deliver_one_segment();
    capped.deliver(kLargeBytes, kLargeWindowS);
    if (!capped.ok()) break;
    passing = mtu;
  }
  return passing;
}

}  // namespace

Probe probe_target(const DialSpec& spec, const Target& target) {
  const SocketAddress address(target.address, target.port, spec.interface);
  Probe probe{.from = spec.node, .to = target.node, .timed = spec.measure_s > 0};
  bool small_passed = false;
  {
    Connection connection(address, {spec.token, target.node}, spec.timeout_s);
    const double latency_us = one_way_latency_us(connection);
    small_passed = connection.ok();
    if (small_passed) probe.latency_us = latency_us;
    if (probe.timed) {
      measure_bandwidth(connection, spec.measure_s, probe);
    } else {
      connection.deliver_one_segment();
      connection.deliver(kLargeBytes, kLargeWindowS);
    }
    probe.outcome = connection.outcome();
    probe.error = connection.error();
  }
  if (small_passed && probe.outcome == ProbeOutcome::stalled)
    probe.passing_mtu = largest_passing_mtu(spec, target, address);
  if (probe.passing_mtu > 0) probe.outcome = ProbeOutcome::too_large;
  return probe;
}

}  // namespace colldiag::worker::tcp
