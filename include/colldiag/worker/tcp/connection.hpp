#pragma once

#include <string>

#include "colldiag/base/clock.hpp"
#include "colldiag/model/network.hpp"
#include "colldiag/worker/tcp/wire.hpp"

namespace colldiag::worker::tcp {

/// A payload that the listener has confirmed.
struct Delivery {
  std::uint64_t bytes = 0;  ///< fewer than were sent, if the window closed first
  double seconds = 0;
  double cpu_wait_s = 0;  ///< of both ends, since the last delivery that had a window
};

/// The dialing end of a connection to a Listener. It keeps its first failure, and then does nothing more.
class Connection {
 public:
  /// `segment_bytes` caps the size of TCP segments, unless it is 0.
  Connection(const SocketAddress& address, const ListenerId& listener_id, double timeout_s,
             int segment_bytes = 0);

  ProbeOutcome outcome() const { return outcome_; }
  const std::string& error() const { return error_; }
  bool ok() const { return outcome_ == ProbeOutcome::pass; }

  /// Sends checked data. A slow link delivers part of it in the window; a stalled one fails the connection.
  Delivery deliver(std::uint64_t bytes, double window_s);

  /// Delivers exactly one full segment. Under segmentation offload, as on a veth, only such a packet meets
  /// the MTU of the path.
  void deliver_one_segment();

  /// The share of its segments that had to be sent again.
  double loss() const;

 private:
  void fail(ProbeOutcome outcome, const std::string& error);
  short wait_for(short events, Deadline deadline) const;
  std::size_t moved_by(ssize_t result);
  void await_listener_id();
  Reply exchange(const Request& request, Deadline deadline);

  Fd socket_;
  ListenerId listener_id_;
  double timeout_s_;
  std::uint64_t offset_ = 0;
  std::uint64_t delivered_ = 0;
  double cpu_wait_s_ = 0;
  ProbeOutcome outcome_ = ProbeOutcome::pass;
  std::string error_;
};

}  // namespace colldiag::worker::tcp
