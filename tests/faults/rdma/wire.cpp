#include "wire.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <system_error>

namespace fake_verbs {
namespace {

sockaddr_un place_of(std::uint32_t number) {
  sockaddr_un place{.sun_family = AF_UNIX};
  std::snprintf(place.sun_path, sizeof place.sun_path, "/sys/class/queue_pairs/%u", number);
  return place;
}

int new_socket() {
  return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

}  // namespace

Wire::Wire() : listener_(new_socket()), stopped_(eventfd(0, EFD_CLOEXEC)) {
  std::random_device random;
  int error = EADDRINUSE;
  while (error == EADDRINUSE) {
    number_ = 2 + random() % 0xfffff0;  // of 24 bits; 0 and 1 are for management
    const sockaddr_un place = place_of(number_);
    error = bind(listener_, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0 ? 0 : errno;
  }
  if (error == 0 && stopped_ >= 0 && listen(listener_, SOMAXCONN) == 0) return;
  close(listener_);
  close(stopped_);
  throw std::system_error(error != 0 ? error : EMFILE, std::generic_category());
}

Wire::~Wire() {
  unlink(place_of(number_).sun_path);
  close(listener_);
  close(stopped_);
}

void Wire::stop() const {
  eventfd_write(stopped_, 1);
}

bool Wire::await(int socket, short event) const {
  std::array<pollfd, 2> watched{{{socket, event}, {stopped_, POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
    if (errno != EINTR) return false;
  }
  return watched[1].revents == 0;
}

bool Wire::transfer(int socket, short direction, const void* data, std::size_t size) const {
  char* const bytes = static_cast<char*>(const_cast<void*>(data));
  for (std::size_t at = 0; at < size;) {
    const ssize_t moved = direction == POLLOUT ? send(socket, bytes + at, size - at, MSG_NOSIGNAL)
                                               : recv(socket, bytes + at, size - at, 0);
    if (moved > 0) {
      at += static_cast<std::size_t>(moved);
    } else if (moved == 0 || errno != EAGAIN || !await(socket, direction)) {
      return false;
    }
  }
  return true;
}

template <class Head>
bool Wire::write(int socket, const Head& head, const Bytes& bytes) const {
  const std::size_t size = bytes.size();
  return transfer(socket, POLLOUT, &head, sizeof head) && transfer(socket, POLLOUT, &size, sizeof size) &&
         transfer(socket, POLLOUT, bytes.data(), size);
}

template <class Head>
bool Wire::read(int socket, Head& head, Bytes& bytes) const {
  std::size_t size = 0;
  if (!transfer(socket, POLLIN, &head, sizeof head) || !transfer(socket, POLLIN, &size, sizeof size))
    return false;
  bytes.resize(size);
  return transfer(socket, POLLIN, bytes.data(), size);
}

Reply Wire::ask(const Request& request) const {
  const sockaddr_un place = place_of(request.header.path.destination_number);
  const int socket = new_socket();
  Reply reply;
  const bool answered = connect(socket, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0 &&
                        write(socket, request.header, request.bytes) &&
                        read(socket, reply.answer, reply.bytes);
  close(socket);
  return answered ? reply : Reply{};
}

void Wire::serve(const std::function<void(const Request&, const Respond&)>& handle) const {
  for (Request request; await(listener_, POLLIN);) {
    const int socket = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0) continue;
    if (read(socket, request.header, request.bytes))
      handle(request, [&](const Reply& reply) { write(socket, reply.answer, reply.bytes); });
    close(socket);
  }
}

}  // namespace fake_verbs
