#include "faults.hpp"

#include <linux/filter.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <span>
#include <string>

namespace colldiag::test {
namespace {

std::vector<RankPlan> planted;
std::atomic<Moment> current_moment;
std::atomic<bool> thawed;

const RankPlan& own_plan() {
  static constexpr RankPlan kHealthy;
  std::array<char, 17> name{};
  prctl(PR_GET_NAME, name.data());
  return name[0] == '#' ? planted.at(std::stoul(&name[1])) : kHealthy;
}

bool is_tcp(int fd) {
  int domain = AF_UNIX;
  socklen_t size = sizeof domain;
  getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
  return domain != AF_UNIX;
}

void act_out(const RankPlan& plan, std::span<const pollfd> descriptors) {
  if (plan.fault == Fault::none || current_moment < plan.from) return;
  sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog filter{1, &drop_all};
  for (const pollfd& descriptor : descriptors) {
    if (!is_tcp(descriptor.fd)) continue;
    if (plan.fault == Fault::killed) shutdown(descriptor.fd, SHUT_RDWR);
    if (plan.fault != Fault::cut_off) continue;
    setsockopt(descriptor.fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    // The message that ended the wait is lost too. It may be the run's last ping, and an answer would be a
    // pass.
    recv(descriptor.fd, nullptr, 1 << 20, MSG_DONTWAIT | MSG_TRUNC);
  }
  while (plan.fault != Fault::cut_off && !thawed) usleep(20000);
}

}  // namespace

void plant(std::vector<RankPlan> plans) {
  planted = std::move(plans);
  current_moment = Moment::start;
  thawed = false;
}

void become_rank(int rank) {
  prctl(PR_SET_NAME, ("#" + std::to_string(rank)).c_str());
}

void enter(Moment moment) {
  current_moment = moment;
}

void thaw() {
  thawed = true;
}

}  // namespace colldiag::test

extern "C" int poll(pollfd* fds, nfds_t nfds, int timeout) {
  const timespec limit{timeout / 1000, timeout % 1000 * 1000000L};
  const int ready = ppoll(fds, nfds, timeout < 0 ? nullptr : &limit, nullptr);
  colldiag::test::act_out(colldiag::test::own_plan(), {fds, nfds});
  return ready;
}

extern "C" ssize_t send(int fd, const void* buf, size_t n, int flags) {
  const colldiag::test::RankPlan& plan = colldiag::test::own_plan();
  if (plan.send_delay_ms > 0) usleep(static_cast<useconds_t>(plan.send_delay_ms) * 1000);
  if (plan.fault == colldiag::test::Fault::frozen) colldiag::test::act_out(plan, {});
  return syscall(SYS_sendto, fd, buf, n, flags, nullptr, 0);
}
