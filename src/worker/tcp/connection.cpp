#include "colldiag/worker/tcp/connection.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "colldiag/base/error.hpp"

namespace colldiag::worker::tcp {

Connection::Connection(const SocketAddress& address, const ListenerId& listener_id, double timeout_s,
                       int segment_bytes)
    : socket_(address.open_socket()), listener_id_(listener_id), timeout_s_(timeout_s) {
  // Closing discards what is unsent, so that no probe's data is left to disturb the next.
  const linger abort_on_close{1, 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &abort_on_close, sizeof abort_on_close);
  if (segment_bytes > 0)
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_MAXSEG, &segment_bytes, sizeof segment_bytes);

  int code = connect(socket_.get(), address.get(), address.size()) == 0 ? 0 : errno;
  if (code == EINPROGRESS) {
    socklen_t size = sizeof code;
    code = ETIMEDOUT;
    if (wait_for(POLLOUT, Deadline::in(timeout_s)) != 0)
      getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &size);
  }
  if (code == ETIMEDOUT) {
    fail(ProbeOutcome::dropped, fmt::format("no answer in {:g} s", timeout_s));
  } else if (code != 0) {
    const bool closed = code == ECONNRESET;
    fail(code == ECONNREFUSED ? ProbeOutcome::refused
         : closed             ? ProbeOutcome::closed
                              : ProbeOutcome::no_route,
         errno_text(code));
  }
  await_listener_id();
}

void Connection::await_listener_id() {
  const Deadline deadline = Deadline::in(timeout_s_);
  ListenerId id;
  for (std::size_t got = 0; ok() && got < sizeof id;) {
    if (wait_for(POLLIN, deadline) == 0) return fail(ProbeOutcome::stalled, "connected, but nothing arrived");
    got += moved_by(recv(socket_.get(), reinterpret_cast<char*>(&id) + got, sizeof id - got, 0));
  }
  if (id != listener_id_) fail(ProbeOutcome::closed, "something else answered");
}

Delivery Connection::deliver(std::uint64_t bytes, double window_s) {
  const Request request{listener_id_, bytes, offset_, static_cast<std::uint64_t>(window_s * 1e6)};
  offset_ += bytes;
  const double start = now_s();
  const Reply reply = exchange(request, Deadline::in(window_s + timeout_s_));
  if (reply.listener_id != listener_id_) fail(ProbeOutcome::closed, "something else answered");
  if (reply.wrong > 0)
    fail(ProbeOutcome::corrupt, fmt::format("{} of {} bytes arrived wrong", reply.wrong, reply.received));
  Delivery delivery{ok() ? reply.received : 0, now_s() - start};
  delivered_ += delivery.bytes;
  if (window_s > 0) {
    const double so_far_s = cpu_wait_s() + reply.cpu_wait_s;
    delivery.cpu_wait_s = so_far_s - std::exchange(cpu_wait_s_, so_far_s);
  }
  return delivery;
}

void Connection::deliver_one_segment() {
  int segment = 0;
  socklen_t size = sizeof segment;
  if (ok() && getsockopt(socket_.get(), IPPROTO_TCP, TCP_MAXSEG, &segment, &size) == 0)
    deliver(static_cast<std::uint64_t>(segment) - sizeof(Request), 0);
}

double Connection::loss() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || delivered_ == 0) return 0;
  return std::min(1.0, static_cast<double>(info.tcpi_total_retrans) * info.tcpi_snd_mss /
                           static_cast<double>(delivered_));
}

void Connection::fail(ProbeOutcome outcome, const std::string& error) {
  if (!ok()) return;
  outcome_ = outcome;
  error_ = error;
}

short Connection::wait_for(short events, Deadline deadline) const {
  pollfd watched{socket_.get(), events, 0};
  while (poll(&watched, 1, deadline.left_ms()) < 0 && errno == EINTR) {
  }
  return watched.revents;
}

std::size_t Connection::moved_by(ssize_t result) {
  if (result == 0) fail(ProbeOutcome::closed, "the other end closed the connection");
  if (result < 0 && errno != EAGAIN && errno != EINTR) fail(ProbeOutcome::closed, errno_text(errno));
  return static_cast<std::size_t>(std::max<ssize_t>(result, 0));
}

Reply Connection::exchange(const Request& request, Deadline deadline) {
  Reply reply;
  std::size_t reply_bytes = 0;
  std::uint64_t sent = 0;
  while (ok() && reply_bytes < sizeof reply) {
    const bool more = sent < sizeof request + request.bytes;
    const short ready = wait_for(more ? POLLIN | POLLOUT : POLLIN, deadline);
    if (ready == 0) {
      fail(ProbeOutcome::stalled,
           fmt::format("connected, but {} did not arrive", format_size(request.bytes)));
    } else if (ready != POLLOUT) {
      char* into = reinterpret_cast<char*>(&reply) + reply_bytes;
      reply_bytes += moved_by(recv(socket_.get(), into, sizeof reply - reply_bytes, 0));
    } else if (sent < sizeof request) {
      const char* header = reinterpret_cast<const char*>(&request) + sent;
      sent += moved_by(send(socket_.get(), header, sizeof request - sent, MSG_NOSIGNAL | MSG_MORE));
    } else {
      const std::uint64_t done = sent - sizeof request;
      const std::span<const char> piece = pattern(request.offset + done, request.bytes - done);
      sent += moved_by(send(socket_.get(), piece.data(), piece.size(), MSG_NOSIGNAL));
    }
  }
  return reply;
}

}  // namespace colldiag::worker::tcp
