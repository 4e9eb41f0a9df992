/// A queue pair's receive queue, and what it does for the other end.

#include "completions.hpp"
#include "queue_pair.hpp"

namespace fake_verbs {
namespace {

bool is_send(const Header& header) {
  return header.opcode == IBV_WR_SEND || header.opcode == IBV_WR_SEND_WITH_IMM;
}

bool takes_a_receive(const Header& header) {
  return is_send(header) || header.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/// A request must find its way there, and the acknowledgement its way back.
bool are_joined(const Path& a, const Path& b) {
  const auto leads_to = [](const Path& from, const Path& to) {
    return from.destination == to.source && from.destination_number == to.source_number;
  };
  return a.fabric != 0 && a.fabric == b.fabric && leads_to(a, b) && leads_to(b, a);
}

}  // namespace

int QueuePair::post(const ibv_recv_wr& work) {
  const Pieces pieces(work.sg_list, static_cast<std::size_t>(work.num_sge));
  const Lock lock(mutex_);
  if (state == IBV_QPS_RESET || pieces.size() > created_.cap.max_recv_sge) return EINVAL;
  if (receives_.size() >= created_.cap.max_recv_wr) return ENOMEM;
  receives_.push_back({work.wr_id, {pieces.begin(), pieces.end()}});
  if (state == IBV_QPS_ERR) enter_error_state();
  return 0;
}

Answer QueuePair::admit(const Header& header) const {
  if (adapter_.is_silent()) return Answer::lost_silently;
  if ((state != IBV_QPS_RTR && state != IBV_QPS_RTS) || !are_joined(header.path, path())) return Answer::lost;
  return takes_a_receive(header) && receives_.empty() ? Answer::no_receive : Answer::done;
}

Reply QueuePair::carry_out(const Request& request) {
  const auto& [header, bytes] = request;
  if (is_send(header))
    return {scatter(pd, receives_.front().pieces, IBV_ACCESS_LOCAL_WRITE, bytes) ? Answer::done
                                                                                 : Answer::invalid};
  const bool reads = header.opcode == IBV_WR_RDMA_READ;
  const unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  const Pieces remote(&header.remote, 1);
  Reply reply;
  const bool done = (attributes_.qp_access_flags & access) != 0 &&
                    (reads ? gather(pd, remote, access, reply.bytes) : scatter(pd, remote, access, bytes));
  reply.answer = done ? Answer::done : Answer::no_access;
  return reply;
}

void QueuePair::respond(const Request& request, const Wire::Respond& reply) {
  const Header& header = request.header;
  const Lock lock(mutex_);
  if (const Answer refusal = admit(header); refusal != Answer::done) return reply({refusal});
  const Reply result = carry_out(request);
  // Before the completion, after which this process may end.
  reply(result);
  if (result.answer == Answer::no_access) {
    ++unacknowledged_events_;
    raise_event(context, {{.qp = this}, IBV_EVENT_QP_ACCESS_ERR});
  } else if (takes_a_receive(header)) {
    const bool fits = !is_send(header) || request.bytes.size() <= length_of(receives_.front().pieces);
    ibv_wc completion{.wr_id = receives_.front().id,
                      .status = result.answer == Answer::done ? IBV_WC_SUCCESS
                                : fits                        ? IBV_WC_LOC_PROT_ERR
                                                              : IBV_WC_LOC_LEN_ERR,
                      .opcode = is_send(header) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                      .byte_len = header.remote.length,
                      .qp_num = qp_num,
                      .src_qp = header.path.source_number,
                      .wc_flags = header.opcode == IBV_WR_SEND ? 0U : unsigned{IBV_WC_WITH_IMM}};
    completion.imm_data = header.immediate;
    receives_.pop_front();
    static_cast<Completions*>(recv_cq)->add(completion);
  }
  if (result.answer != Answer::done) enter_error_state();
}

}  // namespace fake_verbs
