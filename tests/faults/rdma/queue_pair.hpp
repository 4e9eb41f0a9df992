#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "wire.hpp"

namespace fake_verbs {

/// One end of a reliable connection. Two threads do the adapter's work: the requester sends one request at a
/// time and waits for its answer, and the responder carries out those of the other end.
class QueuePair : public ibv_qp {
 public:
  QueuePair(ibv_pd* domain, const ibv_qp_init_attr& wanted);
  ~QueuePair();

  /// These give 0 or an errno.
  int modify(const ibv_qp_attr& wanted, int mask);
  int post(const ibv_send_wr& work);
  int post(const ibv_recv_wr& work);

  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& created);
  void acknowledge_event();

 private:
  struct Send {
    Request request;
    std::vector<ibv_sge> pieces;
    ibv_wc completion;
    bool signaled;
    Clock::time_point due;  ///< when the link has carried it
  };
  struct Receive {
    std::uint64_t id;
    std::vector<ibv_sge> pieces;
  };
  using Lock = std::unique_lock<std::mutex>;

  // All but the two threads' own functions are called with the mutex held.
  Path path() const;
  void enter_error_state();
  void complete(const Send& send, ibv_wc_status status);

  bool repeats_last_write(const ibv_send_wr& work) const;
  void run_requester();
  ibv_wc_status deliver(const std::shared_ptr<Send>& send, Lock& lock);

  void respond(const Request& request, const Wire::Respond& reply);
  Answer admit(const Header& header) const;
  Reply carry_out(const Request& request);

  const Adapter adapter_;
  const PcieLink link_;
  const ibv_qp_init_attr created_;
  const Wire wire_;
  std::mutex mutex_;
  std::condition_variable changed_;
  ibv_qp_attr attributes_{};
  std::deque<std::shared_ptr<Send>> sends_;
  std::shared_ptr<Send> last_send_;
  std::deque<Receive> receives_;
  int unacknowledged_events_ = 0;
  bool ending_ = false;
  std::thread requester_;
  std::thread responder_;
};

template <class Work>
int post_list(ibv_qp* pair, Work* work, Work** refused) {
  for (; work != nullptr; work = work->next) {
    if (const int error = static_cast<QueuePair*>(pair)->post(*work); error != 0) {
      *refused = work;
      return error;
    }
  }
  return 0;
}

}  // namespace fake_verbs
