#include "colldiag/run/presence.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "colldiag/base/crypto.hpp"
#include "colldiag/base/line_stream.hpp"
#include "colldiag/base/local_socket.hpp"

namespace colldiag::run {

Presence::Presence(std::string job, int rank)
    : job_(std::move(job)), listener_(listen_locally(name_of_rank(rank))) {
  if (!listener_) return;
  answering_ = std::jthread([listener = listener_.get()](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [listener] { shutdown(listener, SHUT_RDWR); });
    for (pollfd call{listener, POLLIN, 0}; !stop.stop_requested(); poll(&call, 1, -1)) {
      if (Fd socket{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)})
        LineStream(std::move(socket)).send("here");
    }
  });
}

std::string Presence::name_of_rank(int rank) const {
  return "colldiag-" + digest(job_ + "\n" + std::to_string(rank));
}

Presence::LocalRanks Presence::ping_local_ranks(int size) const {
  std::vector<std::pair<int, LineStream>> calls;
  for (int rank = 0; rank < size; ++rank) {
    if (Fd socket = connect_locally(name_of_rank(rank))) calls.emplace_back(rank, std::move(socket));
  }
  const Deadline answered_by = Deadline::in(1);
  LocalRanks local;
  for (auto& [rank, call] : calls) {
    call.pump();
    (call.receive(answered_by) ? local.running : local.frozen).push_back(rank);
  }
  return local;
}

}  // namespace colldiag::run
