/// A queue pair's send queue.

#include <cstring>

#include "completions.hpp"
#include "queue_pair.hpp"

namespace fake_verbs {
namespace {

constexpr int kForEver = 7;  // as a number of retries for want of a receive

Pieces pieces_of(const ibv_send_wr& work) {
  return {work.sg_list, static_cast<std::size_t>(work.num_sge)};
}

ibv_wc_opcode completion_of(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
}

}  // namespace

int QueuePair::post(const ibv_send_wr& work) {
  const Pieces pieces = pieces_of(work);
  const auto length = static_cast<std::uint32_t>(length_of(pieces));
  const bool reads = work.opcode == IBV_WR_RDMA_READ;
  const bool is_inline = (work.send_flags & IBV_SEND_INLINE) != 0 && !reads;
  const bool signaled = created_.sq_sig_all != 0 || (work.send_flags & IBV_SEND_SIGNALED) != 0;
  const Lock lock(mutex_);
  if (work.opcode > IBV_WR_RDMA_READ || (state != IBV_QPS_RTS && state != IBV_QPS_ERR)) return EINVAL;
  if (sends_.size() >= created_.cap.max_send_wr || pieces.size() > created_.cap.max_send_sge ||
      (is_inline && length > created_.cap.max_inline_data))
    return ENOMEM;

  const bool repeats = repeats_last_write(work);
  if (!repeats) last_send_ = std::make_shared<Send>();
  Send& send = *last_send_;
  send.completion = {
      .wr_id = work.wr_id, .opcode = completion_of(work.opcode), .byte_len = length, .qp_num = qp_num};
  send.signaled = signaled;
  send.due = link_.reserve(length);
  if (repeats || state == IBV_QPS_ERR) {
    complete(send, repeats ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
    return 0;
  }
  send.pieces.assign(pieces.begin(), pieces.end());
  send.request.header = {.opcode = work.opcode,
                         .remote = {work.wr.rdma.remote_addr, length, work.wr.rdma.rkey},
                         .immediate = work.imm_data};
  Bytes& bytes = send.request.bytes;
  for (const ibv_sge& piece : is_inline ? pieces : Pieces{}) {
    const auto* const from = reinterpret_cast<const char*>(piece.addr);
    bytes.insert(bytes.end(), from, from + piece.length);
  }
  if (!is_inline && !reads && !gather(pd, pieces, 0, bytes)) send.completion.status = IBV_WC_LOC_PROT_ERR;
  sends_.push_back(last_send_);
  changed_.notify_all();
  return 0;
}

/// A bandwidth test writes the same bytes to the same place, faster than a CPU could deliver them. Such a
/// write only takes its time. The bytes need no comparing while the last write is under way, since they may
/// not change.
bool QueuePair::repeats_last_write(const ibv_send_wr& work) const {
  if (!last_send_ || !sends_.empty() || state != IBV_QPS_RTS || work.num_sge != 1) return false;
  const auto& [header, bytes] = last_send_->request;
  const ibv_sge& piece = *work.sg_list;
  return work.opcode == IBV_WR_RDMA_WRITE && header.opcode == work.opcode &&
         (work.send_flags & IBV_SEND_INLINE) == 0 && header.remote.addr == work.wr.rdma.remote_addr &&
         header.remote.lkey == work.wr.rdma.rkey && last_send_->pieces.size() == 1 &&
         std::memcmp(last_send_->pieces.data(), &piece, sizeof piece) == 0 &&
         (last_send_->due > Clock::now() ||
          std::memcmp(bytes.data(), reinterpret_cast<const void*>(piece.addr), bytes.size()) == 0);
}

void QueuePair::complete(const Send& send, ibv_wc_status status) {
  ibv_wc completion = send.completion;
  completion.status = status;
  if (send.signaled || status != IBV_WC_SUCCESS)
    static_cast<Completions*>(send_cq)->add(completion, send.due);
}

void QueuePair::run_requester() {
  Lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return ending_ || !sends_.empty(); });
    if (ending_) return;
    const std::shared_ptr<Send> send = sends_.front();
    const ibv_wc_status status = deliver(send, lock);
    if (sends_.empty() || sends_.front() != send) continue;
    sends_.pop_front();
    complete(*send, status);
    if (status != IBV_WC_SUCCESS) enter_error_state();
  }
}

/// Sends until the request is answered, the retries run out, or it has been flushed.
ibv_wc_status QueuePair::deliver(const std::shared_ptr<Send>& send, Lock& lock) {
  using namespace std::chrono_literals;
  if (send->completion.status != IBV_WC_SUCCESS) return send->completion.status;
  const auto flushed = [&] { return sends_.empty() || sends_.front() != send; };
  for (int timeouts = 0, refusals = 0;;) {
    send->request.header.path = path();
    lock.unlock();
    const Reply reply = adapter_.is_silent() ? Reply{Answer::lost_silently} : wire_.ask(send->request);
    lock.lock();
    if (flushed()) return IBV_WC_WR_FLUSH_ERR;
    if (reply.answer == Answer::no_access) return IBV_WC_REM_ACCESS_ERR;
    if (reply.answer == Answer::invalid) return IBV_WC_REM_INV_REQ_ERR;
    if (reply.answer == Answer::done)
      return scatter(pd, send->pieces, IBV_ACCESS_LOCAL_WRITE, reply.bytes) ? IBV_WC_SUCCESS
                                                                            : IBV_WC_LOC_PROT_ERR;

    const bool refused = reply.answer == Answer::no_receive;
    const bool times_out = reply.answer == Answer::lost && attributes_.timeout != 0;
    const Clock::duration pause = times_out ? 4096ns * (1L << attributes_.timeout % 32)
                                  : refused ? 1ms
                                            : 50ms;
    if (changed_.wait_for(lock, pause, flushed)) return IBV_WC_WR_FLUSH_ERR;
    if (times_out && timeouts++ == attributes_.retry_cnt) return IBV_WC_RETRY_EXC_ERR;
    if (refused && attributes_.rnr_retry != kForEver && refusals++ == attributes_.rnr_retry)
      return IBV_WC_RNR_RETRY_EXC_ERR;
  }
}

}  // namespace fake_verbs
