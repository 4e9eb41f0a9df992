#include <netinet/in.h>

#include "colldiag/probe/interfaces.hpp"
#include "colldiag/worker/tcp/connection.hpp"
#include "colldiag/worker/tcp/dialer.hpp"
#include "colldiag/worker/tcp/listener.hpp"
#include "support/catch.hpp"

namespace colldiag::worker::tcp {
namespace {

const Interface kLoopback{"lo", "127.0.0.1", 8, true, 65536};
const ListenSpec kListening{"lo", kLoopback.address, "the run's token", 7};

Probe dial(const Target& target, const std::string& token = kListening.token, double measure_s = 0) {
  return probe_target({"lo", kLoopback.mtu, token, 3, {}, 20, measure_s}, target);
}

/// A bare connection to a listener, for saying what a dialer would not.
Fd connect_to(const Listener& listener) {
  const SocketAddress address(kLoopback.address, listener.port(), "lo");
  Fd socket(::socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(connect(socket.get(), address.get(), address.size()) == 0);
  ListenerId id;
  REQUIRE(recv(socket.get(), &id, sizeof id, MSG_WAITALL) == sizeof id);
  return socket;
}

TEST_CASE("a probe measures latency, and bandwidth if it is timed") {
  const Listener listener(kListening);
  const Probe plain = dial({7, "127.0.0.1", listener.port()});
  CHECK(plain.outcome == ProbeOutcome::pass);
  CHECK(plain.latency_us > 0);
  CHECK(plain.gbs == 0);
  const Probe timed = dial({7, "127.0.0.1", listener.port()}, kListening.token, 0.01);
  CHECK(timed.outcome == ProbeOutcome::pass);
  CHECK(timed.gbs > 0);
}

TEST_CASE("a listener serves only its run's token and its own node number, and outlives other callers") {
  const Listener listener(kListening);
  const Fd idle = connect_to(listener);
  CHECK(dial({7, "127.0.0.1", listener.port()}, "another run's token").outcome == ProbeOutcome::closed);
  CHECK(dial({8, "127.0.0.1", listener.port()}).outcome == ProbeOutcome::closed);
  CHECK(dial({7, "127.0.0.1", listener.port()}).outcome == ProbeOutcome::pass);
}

TEST_CASE("a listener binds its own address only, and closes with its owner") {
  std::optional<Listener> listener(std::in_place, kListening);
  const int port = listener->port();
  const auto can_bind = [&](const char* text) {
    const SocketAddress address(text, port, "lo");
    return bind(address.open_socket().get(), address.get(), address.size()) == 0;
  };
  CHECK_FALSE(can_bind("127.0.0.1"));
  CHECK(can_bind("127.0.0.2"));
  listener.reset();
  CHECK(can_bind("127.0.0.1"));
}

TEST_CASE("a listener counts wrong bytes") {
  const Listener listener(kListening);
  const Fd socket = connect_to(listener);
  const Request request{{kListening.token, 7}, 1000, 55, 60'000'000};
  const std::span<const char> right = pattern(55, 1000);
  std::string payload(right.begin(), right.end());
  payload[0] ^= 1;
  payload[999] ^= 4;
  REQUIRE(send(socket.get(), &request, sizeof request, 0) == sizeof request);
  REQUIRE(send(socket.get(), payload.data(), payload.size(), 0) == 1000);
  Reply reply;
  REQUIRE(recv(socket.get(), &reply, sizeof reply, MSG_WAITALL) == sizeof reply);
  CHECK(reply.received == 1000);
  CHECK(reply.wrong == 2);
}

TEST_CASE("a port that does not listen refuses, and one that never reads stalls") {
  const SocketAddress any_port("127.0.0.1", 0, "lo");
  const Fd socket = any_port.open_socket();
  REQUIRE(bind(socket.get(), any_port.get(), any_port.size()) == 0);
  sockaddr_in bound{};
  socklen_t size = sizeof bound;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size);
  const Target target{7, "127.0.0.1", ntohs(bound.sin_port)};
  CHECK(dial(target).outcome == ProbeOutcome::refused);
  REQUIRE(listen(socket.get(), 1) == 0);
  CHECK(probe_target({"lo", kLoopback.mtu, "token", 3, {}, 0.2}, target).outcome == ProbeOutcome::stalled);
}

TEST_CASE("the loopback interface is read") {
  const std::vector<Interface> interfaces = probe::read_interfaces();
  const auto lo =
      std::find_if(interfaces.begin(), interfaces.end(), [](const auto& i) { return i.name == "lo"; });
  REQUIRE(lo != interfaces.end());
  CHECK(lo->address == "127.0.0.1");
  CHECK(lo->prefix == 8);
  CHECK(lo->mtu >= 1500);
}

}  // namespace
}  // namespace colldiag::worker::tcp
