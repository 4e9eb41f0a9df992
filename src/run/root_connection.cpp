#include "colldiag/run/root_connection.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <algorithm>

#include "colldiag/base/error.hpp"
#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/json.hpp"
#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/tcp_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/model/local_networks.hpp"
#include "colldiag/probe/interfaces.hpp"
#include "colldiag/run/signals.hpp"

namespace colldiag::run {
namespace {

using RootFailure = RootConnection::Failure;

/// One address and port of rank 0.
struct Dial {
  std::string address;
  std::optional<Link> link;  ///< nothing once it has failed
  bool connected = false;
  std::optional<Handshake> handshake;  ///< once something has answered
  bool claimed = false;
  bool greeted = false;  ///< what answered was a rank 0
  RootFailure failure = RootFailure::unreachable;
  std::string outcome = errno_text(ETIMEDOUT);

  void fail(RootFailure how, std::string text) {
    link.reset();
    failure = how;
    outcome = std::move(text);
  }

  void fail(int code) {
    fail(code == ECONNREFUSED ? RootFailure::closed : RootFailure::unreachable, errno_text(code));
  }
};

/// Where this host may find rank 0. An address from a store that this host has too would lead back here.
std::vector<std::string> addresses_to_try(const RootAddress& root, std::string& problem) {
  if (root.token.empty()) return resolve_name(root.host, problem);
  std::vector<std::string> addresses = root.addresses;
  const std::vector<std::string> own = addresses.empty() ? addresses : own_addresses();
  std::erase_if(addresses, [&](const std::string& address) { return std::ranges::count(own, address) != 0; });
  if (addresses.empty()) addresses.emplace_back(kLoopback);
  return addresses;
}

std::vector<Dial> start_dials(const RootAddress& root, std::string& problem) {
  std::vector<Dial> dials;
  const auto add = [&](const std::string& address, Fd socket, bool local) {
    const int code = errno;
    Dial& dial = dials.emplace_back(Dial{address});
    if (!socket) return dial.fail(code);
    if (local && !peer_of_same_user(socket.get()))
      return dial.fail(RootFailure::refused, "it is another user's");
    dial.link = {LineStream(std::move(socket)), local};
  };
  if (!root.local_socket.empty()) add("its local socket", connect_locally(root.local_socket), true);
  if (root.ports.empty() || (!dials.empty() && dials[0].link)) return dials;
  dials.clear();
  for (const std::string& address : addresses_to_try(root, problem)) {
    for (const int port : root.ports) add(address, start_connecting(address, port), false);
  }
  return dials;
}

void continue_handshake(Dial& dial, Link& link, const std::string& line, JobKey& key, const Claim& claim) {
  using enum Handshake::State;
  if (!dial.handshake) dial.handshake.emplace(KeyExchange::Side::client, link);
  const Handshake::State state = dial.handshake->advance(line, link, key);
  dial.greeted = state != other_program;
  dial.claimed = state == done;
  if (state == done) link.stream.send(json::encode(claim));
  if (state == other_program) dial.fail(RootFailure::unreachable, "another program listens there");
  if (state == other_build) dial.fail(RootFailure::refused, std::string("it is ") + kOtherBuild);
  if (state == other_key) dial.fail(RootFailure::refused, std::string("refused: ") + kOtherKey);
}

bool is_admitted(Dial& dial, const std::string& line) {
  const Admission admission =
      json::decode_if_valid<Admission>(line).value_or(Admission{Answer::refused, "its answer is not valid"});
  if (admission.answer == Answer::late) dial.fail(RootFailure::late, admission.reason);
  if (admission.answer == Answer::refused) dial.fail(RootFailure::refused, "refused: " + admission.reason);
  return admission.answer == Answer::admitted;
}

/// Whether the dial has become a link.
bool advance(Dial& dial, Link& link, JobKey& key, const Claim& claim) {
  if (!std::exchange(dial.connected, true)) {
    const int code = connection_error(link.stream.fd());
    if (code != 0) return dial.fail(code), false;
    dial.failure = RootFailure::silent;
    dial.outcome = "it accepts the connection, and does not answer";
  }
  link.stream.pump();
  const auto line = link.stream.take();
  if (line && dial.claimed) return is_admitted(dial, *line);
  if (line) {
    continue_handshake(dial, link, *line, key, claim);
  } else if (!link.stream.open()) {
    dial.fail(RootFailure::unreachable,
              link.stream.altered() ? "a message was altered on its way" : "it closed the connection");
  }
  return false;
}

}  // namespace

std::string local_socket_of(const Launcher& launcher, const std::string& token) {
  return "colldiag-" + digest(fmt::format("{}\n{}\n{}", token, launcher.job, fmt::join(launcher.ports, " ")));
}

std::vector<std::string> own_addresses() {
  std::vector<Interface> own = probe::read_addresses();
  std::erase_if(own, [](const Interface& mine) {
    return mine.address.empty() || is_loopback(mine.address) || is_link_local(mine.address);
  });
  std::ranges::stable_sort(own, {}, [](const Interface& mine) {
    return std::pair(interface_use(mine.name) == InterfaceUse::local_bridge, is_ipv6(mine.address));
  });
  std::vector<std::string> addresses;
  for (const Interface& mine : own) addresses.push_back(mine.address);
  return addresses;
}

RootConnection connect_to_root(const RootAddress& root, JobKey& key, const Claim& claim, double connect_s,
                               Deadline deadline) {
  RootConnection result;
  std::vector<Dial> dials = start_dials(root, result.problem);
  const Deadline connected_by = Deadline::in(connect_s);
  const auto pending = [&](const Dial& dial) {
    return dial.link && (dial.connected || !connected_by.passed());
  };
  // A port of several that accepts and stays silent may be another program's, and rank 0 may yet take the
  // next.
  if (root.ports.size() > 1) deadline = Deadline::in(std::min(deadline.left_s(), 2 * connect_s));
  // Only one dial at a time goes through the handshake, since rank 0 takes one claim.
  const auto is_claiming = [](const Dial& dial) { return dial.link && dial.handshake; };
  while (std::ranges::any_of(dials, pending) && !deadline.passed() && stop_signal() == 0) {
    const auto in_turn = [&](const Dial& dial) {
      return dial.link && (dial.handshake || std::ranges::none_of(dials, is_claiming));
    };
    std::vector<pollfd> descriptors;
    for (const Dial& dial : dials)
      descriptors.push_back(
          {in_turn(dial) ? dial.link->stream.fd() : -1, dial.connected ? short{POLLIN} : short{POLLOUT}, 0});
    if (poll(descriptors.data(), descriptors.size(), kTickMs) <= 0) continue;
    for (std::size_t i = 0; i < dials.size(); ++i) {
      if (descriptors[i].revents != 0 && in_turn(dials[i]) && advance(dials[i], *dials[i].link, key, claim))
        return {std::move(dials[i].link)};
    }
  }
  if (dials.empty()) return result;
  std::vector<std::string> outcomes;
  for (const Dial& dial : dials) {
    result.failure = std::max(result.failure, dial.failure);
    result.greeted = result.greeted || dial.greeted;
    const std::string outcome = fmt::format("{} ({})", dial.address, dial.outcome);
    if (std::ranges::count(outcomes, outcome) == 0) outcomes.push_back(outcome);
  }
  result.problem =
      fmt::format("no connection to rank 0 on {}{}, at {}", root.host,
                  root.ports.empty() ? "" : ", port " + format_ranges(root.ports), format_list(outcomes));
  return result;
}

}  // namespace colldiag::run
