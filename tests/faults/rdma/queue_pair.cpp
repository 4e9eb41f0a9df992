/// A queue pair's life and states.

#include "queue_pair.hpp"

#include <system_error>

#include "completions.hpp"

namespace fake_verbs {

QueuePair::QueuePair(ibv_pd* domain, const ibv_qp_init_attr& wanted)
    : ibv_qp{.context = domain->context,
             .qp_context = wanted.qp_context,
             .pd = domain,
             .send_cq = wanted.send_cq,
             .recv_cq = wanted.recv_cq,
             .state = IBV_QPS_RESET,
             .qp_type = wanted.qp_type},
      adapter_(domain->context),
      link_(adapter_),
      created_(wanted) {
  qp_num = wire_.number();
  requester_ = std::thread(&QueuePair::run_requester, this);
  responder_ = std::thread([this] { wire_.serve(std::bind_front(&QueuePair::respond, this)); });
}

QueuePair::~QueuePair() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return unacknowledged_events_ == 0; });
  ending_ = true;
  state = IBV_QPS_RESET;
  sends_.clear();
  changed_.notify_all();
  lock.unlock();
  wire_.stop();
  requester_.join();
  responder_.join();
}

int QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  const Lock lock(mutex_);
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state;
  if (next == IBV_QPS_ERR) {
    enter_error_state();
    return 0;
  }
  if (next == IBV_QPS_RESET) {
    sends_.clear();
    receives_.clear();
    last_send_.reset();
    changed_.notify_all();
  } else if (next == IBV_QPS_INIT && state == IBV_QPS_RESET) {
    if (wanted.port_num != 1 || wanted.pkey_index != 0) return EINVAL;
    attributes_.port_num = wanted.port_num;
    attributes_.qp_access_flags = wanted.qp_access_flags;
  } else if (next == IBV_QPS_RTR && state == IBV_QPS_INIT) {
    const ibv_ah_attr& route = wanted.ah_attr;
    if (adapter_.is_roce() && route.is_global == 0) return EINVAL;
    if (route.is_global != 0 && adapter_.gid(route.grh.sgid_index).global.interface_id == 0) return ENODATA;
    attributes_.ah_attr = route;
    attributes_.path_mtu = wanted.path_mtu;
    attributes_.dest_qp_num = wanted.dest_qp_num;
    adapter_.note_connection(route);
  } else if (next == IBV_QPS_RTS && state == IBV_QPS_RTR) {
    attributes_.timeout = wanted.timeout;
    attributes_.retry_cnt = wanted.retry_cnt;
    attributes_.rnr_retry = wanted.rnr_retry;
  } else {
    return EINVAL;
  }
  state = next;
  return 0;
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& created) {
  const Lock lock(mutex_);
  attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = state;
  attributes.cap = created_.cap;
  created = created_;
}

void QueuePair::acknowledge_event() {
  const Lock lock(mutex_);
  --unacknowledged_events_;
  changed_.notify_all();
}

Path QueuePair::path() const {
  const ibv_ah_attr& route = attributes_.ah_attr;
  return {adapter_.fabric(), adapter_.source_of(route), adapter_.destination_of(route), qp_num,
          attributes_.dest_qp_num};
}

void QueuePair::enter_error_state() {
  state = IBV_QPS_ERR;
  for (; !sends_.empty(); sends_.pop_front()) complete(*sends_.front(), IBV_WC_WR_FLUSH_ERR);
  for (; !receives_.empty(); receives_.pop_front()) {
    static_cast<Completions*>(recv_cq)->add({.wr_id = receives_.front().id,
                                             .status = IBV_WC_WR_FLUSH_ERR,
                                             .opcode = IBV_WC_RECV,
                                             .qp_num = qp_num});
  }
  changed_.notify_all();
}

}  // namespace fake_verbs

using fake_verbs::QueuePair;

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (qp_init_attr->qp_type != IBV_QPT_RC || qp_init_attr->srq != nullptr) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  try {
    return new QueuePair(pd, *qp_init_attr);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return nullptr;
  }
}

int ibv_destroy_qp(ibv_qp* qp) {
  delete static_cast<QueuePair*>(qp);
  return 0;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return static_cast<QueuePair*>(qp)->modify(*attr, attr_mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr* init_attr) {
  static_cast<QueuePair*>(qp)->query(*attr, *init_attr);
  return 0;
}

}  // extern "C"
