#include "completions.hpp"

namespace fake_verbs {

void Completions::add(const ibv_wc& completion, Clock::time_point due) {
  const std::scoped_lock lock(mutex_);
  entries_.emplace_back(completion, due);
}

int Completions::poll(std::span<ibv_wc> done) {
  const std::scoped_lock lock(mutex_);
  const auto now = Clock::now();
  std::size_t count = 0;
  for (; count < done.size() && !entries_.empty() && entries_.front().second <= now; entries_.pop_front())
    done[count++] = entries_.front().first;
  return static_cast<int>(count);
}

}  // namespace fake_verbs

extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel*, int) {
  return new fake_verbs::Completions({.context = context, .cq_context = cq_context, .cqe = cqe});
}

int ibv_destroy_cq(ibv_cq* cq) {
  delete static_cast<fake_verbs::Completions*>(cq);
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return "success";
    case IBV_WC_LOC_LEN_ERR:
      return "local length error";
    case IBV_WC_LOC_PROT_ERR:
      return "local protection error";
    case IBV_WC_WR_FLUSH_ERR:
      return "Work Request Flushed Error";
    case IBV_WC_REM_INV_REQ_ERR:
      return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case IBV_WC_RETRY_EXC_ERR:
      return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return "RNR retry counter exceeded";
    default:
      return "unknown";
  }
}

}  // extern "C"
