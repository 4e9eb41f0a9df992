#include "colldiag/worker/rdma/queue_pair.hpp"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include <fmt/format.h>

#include "colldiag/base/error.hpp"
#include "colldiag/probe/infiniband.hpp"

#define COLLDIAG_VERB(verbs, name) (verbs).find<decltype(name)>(#name)

namespace colldiag::worker::rdma {
namespace {

/// Every object pins memory, so any of them can run into the limit.
template <class T>
T* made(T* object, const char* call) {
  if (object != nullptr) return object;
  throw PortError(errno == ENOMEM ? RdmaObstacle::memlock : RdmaObstacle::other,
                  fmt::format("{} failed: {}", call, errno_text(errno)));
}

/// Why libibverbs does not list or open a device that the kernel has.
PortError why_unusable(const std::string& device) {
  const std::string path = probe::verbs_node_of(device);
  if (path.empty())
    return {RdmaObstacle::no_device_node,
            "the kernel offers no verbs device for it; ib_uverbs is not loaded"};
  if (access(path.c_str(), R_OK | W_OK) != 0)
    return {RdmaObstacle::no_device_node, path + ": " + errno_text(errno)};
  return {RdmaObstacle::no_provider, "libibverbs has no provider library for " + device};
}

/// As NCCL does: with relaxed ordering where libibverbs has it. Without, AMD's CPUs take far less from a NIC.
ibv_mr* register_memory(const Verbs& verbs, ibv_pd* domain, std::span<char> bytes, bool relaxed_ordering) {
  constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  const auto with_options = relaxed_ordering ? COLLDIAG_VERB(verbs, ibv_reg_mr_iova2) : nullptr;
  if (with_options == nullptr)
    return COLLDIAG_VERB(verbs, ibv_reg_mr)(domain, bytes.data(), bytes.size(), kAccess);
  return with_options(domain, bytes.data(), bytes.size(), reinterpret_cast<std::uintptr_t>(bytes.data()),
                      kAccess | IBV_ACCESS_RELAXED_ORDERING);
}

/// An InfiniBand GID holds a floating LID in its third word, and the number of its subnet in the fourth.
std::uint16_t word_of(const ibv_gid& gid, std::size_t word) {
  return static_cast<std::uint16_t>(gid.raw[2 * word] << 8 | gid.raw[2 * word + 1]);
}

}  // namespace

ibv_pd* Verbs::domain_of(const std::string& device) {
  if (!library_) throw PortError(RdmaObstacle::no_library, library_.error());
  if (domains_.contains(device)) return domains_.at(device);
  int count = 0;
  ibv_device** const listed = COLLDIAG_VERB(*this, ibv_get_device_list)(&count);
  const std::span devices(listed, listed == nullptr ? 0 : static_cast<std::size_t>(count));
  const auto found =
      std::ranges::find_if(devices, [&](const ibv_device* each) { return each->name == device; });
  if (found == devices.end()) throw why_unusable(device);
  ibv_context* const context = COLLDIAG_VERB(*this, ibv_open_device)(*found);
  if (context == nullptr)
    throw PortError(RdmaObstacle::no_device_node, "ibv_open_device failed: " + errno_text(errno));
  return domains_[device] = made(COLLDIAG_VERB(*this, ibv_alloc_pd)(context), "ibv_alloc_pd");
}

std::uintptr_t Mailboxes::address_of(int end_id) {
  constexpr std::uintptr_t kFirst = 0x3000'0000'0000;  // far from the program, the heap and other mappings
  return kFirst + static_cast<std::uint32_t>(end_id) % (1U << 24) * kBytes;
}

Mailboxes::Mailboxes(int end_id) : start_(reinterpret_cast<char*>(address_of(end_id))) {
  void* const mapped = mmap(start_, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped != start_) throw std::runtime_error("cannot map the probe's buffers at their fixed address");
}

Mailboxes::~Mailboxes() {
  munmap(start_, kBytes);
}

QueuePair::QueuePair(Verbs& verbs, const End& end) : verbs_(verbs), end_(end), memory_(end.id) {
  ibv_pd* const domain = verbs.domain_of(end.device);
  const auto port = static_cast<std::uint8_t>(end.port);
  if (verbs.find<int(ibv_context*, std::uint8_t, ibv_port_attr*)>("ibv_query_port")(domain->context, port,
                                                                                    &port_) != 0)
    throw PortError(RdmaObstacle::other, "ibv_query_port failed");
  if (COLLDIAG_VERB(verbs, ibv_query_gid)(domain->context, port, end.gid_index, &gid_) != 0 ||
      gid_.global.interface_id == 0)
    throw PortError(RdmaObstacle::empty_gid, fmt::format("GID index {} is empty", end.gid_index));

  region_ = {made(register_memory(verbs, domain, memory_.bytes(), end.relaxed_ordering), "ibv_reg_mr"),
             COLLDIAG_VERB(verbs, ibv_dereg_mr)};
  completions_ = {
      made(COLLDIAG_VERB(verbs, ibv_create_cq)(domain->context, kMaxInFlight, nullptr, nullptr, 0),
           "ibv_create_cq"),
      COLLDIAG_VERB(verbs, ibv_destroy_cq)};
  ibv_qp_init_attr wanted{
      .send_cq = completions_.get(),
      .recv_cq = completions_.get(),
      .cap = {.max_send_wr = kMaxInFlight, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = 1};
  pair_ = {made(COLLDIAG_VERB(verbs, ibv_create_qp)(domain, &wanted), "ibv_create_qp"),
           COLLDIAG_VERB(verbs, ibv_destroy_qp)};
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .pkey_index = static_cast<std::uint16_t>(end.pkey_index),
                   .port_num = port};
  modify(init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
  if (!ok()) throw PortError(RdmaObstacle::other, result.error);
}

Address QueuePair::address() const {
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, gid_.raw, gid.data(), gid.size());
  return {pair_->qp_num, port_.lid, gid.data(), port_.active_mtu, region_->rkey};
}

void QueuePair::modify(ibv_qp_attr& attributes, int mask, const char* state) {
  const int error =
      ok() ? COLLDIAG_VERB(verbs_, ibv_modify_qp)(pair_.get(), &attributes, mask | IBV_QP_STATE) : 0;
  if (error != 0)
    fail(ProbeOutcome::no_route, fmt::format("ibv_modify_qp to {} failed: {}", state, errno_text(error)));
}

void QueuePair::connect(const Address& peer) {
  peer_ = peer;
  int mtu = std::min<int>(port_.active_mtu, peer.mtu);
  if (end_.max_mtu > 0)
    mtu = std::min(mtu, static_cast<int>(std::bit_width(static_cast<unsigned>(end_.max_mtu) / 256)));
  ibv_qp_attr receive{.qp_state = IBV_QPS_RTR,
                      .path_mtu = static_cast<ibv_mtu>(mtu),
                      .dest_qp_num = peer.number,
                      .max_dest_rd_atomic = 1,
                      .min_rnr_timer = 12};
  ibv_ah_attr& route = receive.ah_attr;
  inet_pton(AF_INET6, peer.gid.c_str(), route.grh.dgid.raw);
  const bool routed = word_of(route.grh.dgid, 3) != word_of(gid_, 3);
  const std::uint16_t floating_lid = routed && !is_roce() ? word_of(route.grh.dgid, 2) : 0;
  route.is_global = is_roce() || routed || (port_.flags & IBV_QPF_GRH_REQUIRED) != 0;
  route.dlid = floating_lid != 0 ? floating_lid : peer.lid;
  route.sl = static_cast<std::uint8_t>(end_.service_level);
  route.port_num = static_cast<std::uint8_t>(end_.port);
  route.grh.sgid_index = static_cast<std::uint8_t>(end_.gid_index);
  route.grh.hop_limit = 255;
  route.grh.traffic_class = static_cast<std::uint8_t>(end_.traffic_class);
  modify(receive,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "RTR");
  // It resends after 0.5 s. The probe has a deadline of its own.
  ibv_qp_attr send{
      .qp_state = IBV_QPS_RTS, .max_rd_atomic = 1, .timeout = 17, .retry_cnt = 7, .rnr_retry = 7};
  modify(send, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
         "RTS");
}

void QueuePair::post(std::uint32_t bytes) {
  if (!ok()) return;
  ibv_sge piece{Mailboxes::address_of(end_.id), bytes, region_->lkey};
  ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  request.wr.rdma = {Mailboxes::address_of(end_.id ^ 1) + kMessageBytes, peer_.key};
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(pair_.get(), &request, &refused); error != 0)
    return fail(ProbeOutcome::closed, "ibv_post_send failed: " + errno_text(error));
  ++in_flight_;
}

int QueuePair::poll() {
  std::array<ibv_wc, kMaxInFlight> done;
  const int count = std::max(0, ibv_poll_cq(completions_.get(), done.size(), done.data()));
  in_flight_ -= count;
  for (const ibv_wc& completion : std::span(done).first(static_cast<std::size_t>(count))) {
    if (completion.status != IBV_WC_SUCCESS)
      fail(completion.status == IBV_WC_RETRY_EXC_ERR ? ProbeOutcome::dropped : ProbeOutcome::closed,
           COLLDIAG_VERB(verbs_, ibv_wc_status_str)(completion.status));
  }
  return count;
}

void QueuePair::fail(ProbeOutcome outcome, const std::string& error) {
  if (!ok()) return;
  result.outcome = outcome;
  result.error = error;
}

}  // namespace colldiag::worker::rdma

#undef COLLDIAG_VERB
