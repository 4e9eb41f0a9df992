#include "colldiag/worker/tcp/listener.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <cstring>

#include "colldiag/base/clock.hpp"
#include "colldiag/base/error.hpp"

namespace colldiag::worker::tcp {
namespace {

/// Beyond this the oldest is dropped, so that idle strangers cannot use up the descriptors.
constexpr std::size_t kMaxVisits = 256;

std::uint64_t count_wrong_bytes(std::span<const char> data, std::uint64_t offset) {
  std::uint64_t wrong = 0;
  for (std::size_t done = 0; done < data.size();) {
    const std::span<const char> expected = pattern(offset + done, data.size() - done);
    if (std::memcmp(&data[done], expected.data(), expected.size()) != 0) {
      for (std::size_t i = 0; i < expected.size(); ++i) wrong += data[done + i] != expected[i] ? 1 : 0;
    }
    done += expected.size();
  }
  return wrong;
}

/// One accepted connection.
class ProbeConnection {
 public:
  ProbeConnection(Fd socket, const ListenerId& listener_id)
      : socket_(std::move(socket)), reply_{listener_id} {
    send(fd(), &listener_id, sizeof listener_id, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  int fd() const { return socket_.get(); }
  bool open() const { return static_cast<bool>(socket_); }

  void read_some(std::span<char> buffer) {
    if (ignoring_) {
      receive(buffer.data(), buffer.size());
    } else if (header_bytes_ < sizeof request_) {
      read_header();
    } else {
      read_payload(buffer);
    }
  }

 private:
  std::size_t receive(void* into, std::size_t most) {
    const ssize_t got = recv(fd(), into, most, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) socket_.reset();
    return static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  }

  void read_header() {
    header_bytes_ +=
        receive(reinterpret_cast<char*>(&request_) + header_bytes_, sizeof request_ - header_bytes_);
    if (header_bytes_ < sizeof request_) return;
    if (request_.listener_id != reply_.listener_id) socket_.reset();
    window_ = Deadline::in(static_cast<double>(request_.window_us) * 1e-6);
    reply_.received = reply_.wrong = 0;
  }

  void read_payload(std::span<char> buffer) {
    const std::size_t got = receive(buffer.data(), std::min(buffer.size(), request_.bytes - reply_.received));
    reply_.wrong += count_wrong_bytes(buffer.first(got), request_.offset + reply_.received);
    reply_.received += got;
    if (got == 0 || (reply_.received < request_.bytes && !window_.passed())) return;
    if (request_.window_us > 0) reply_.cpu_wait_s = cpu_wait_s();
    send(fd(), &reply_, sizeof reply_, MSG_DONTWAIT | MSG_NOSIGNAL);
    header_bytes_ = 0;
    // Closing with data unread would reset the connection, and could take the reply with it.
    ignoring_ = reply_.received < request_.bytes;
  }

  Fd socket_;
  Request request_;
  Reply reply_;
  std::size_t header_bytes_ = 0;
  Deadline window_ = Deadline::in(0);
  bool ignoring_ = false;
};

}  // namespace

Listener::Listener(const ListenSpec& spec)
    : listener_id_(spec.token, spec.node), stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!stop_) throw_errno("eventfd");
  const SocketAddress address(spec.address, 0, spec.interface);
  socket_ = address.open_socket();
  if (bind(socket_.get(), address.get(), address.size()) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen on " + spec.address);
  }
  thread_ = std::thread(&Listener::serve, this);
}

Listener::~Listener() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

int Listener::port() const {
  // The port is at the same place in both families' addresses, and this is the larger.
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  if (getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0)
    throw_errno("getsockname");
  return ntohs(address.sin6_port);
}

void Listener::serve() const {
  std::vector<char> buffer(256 * kKiB);
  std::vector<ProbeConnection> visits;
  for (;;) {
    std::vector<pollfd> watched{{stop_.get(), POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    for (const ProbeConnection& visit : visits) watched.push_back({visit.fd(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    if (watched[0].revents != 0) return;
    for (std::size_t i = 0; i < visits.size(); ++i) {
      if (watched[i + 2].revents != 0) visits[i].read_some(buffer);
    }
    std::erase_if(visits, [](const ProbeConnection& visit) { return !visit.open(); });
    if (watched[1].revents == 0) continue;
    Fd accepted(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (visits.size() == kMaxVisits) visits.erase(visits.begin());
    if (accepted) visits.emplace_back(std::move(accepted), listener_id_);
  }
}

}  // namespace colldiag::worker::tcp
