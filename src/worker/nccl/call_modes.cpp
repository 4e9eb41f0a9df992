/// The ways in which training calls NCCL besides plainly: on a split communicator, with registered buffers,
/// beside GEMMs.

#include "colldiag/base/environment.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/worker/nccl/nccl_communicator.hpp"

namespace colldiag::worker {
namespace {

constexpr unsigned kGemmSide = 4096;
constexpr std::size_t kGemmMatrixBytes = sizeof(float) * kGemmSide * kGemmSide;

}  // namespace

std::string NcclCommunicator::obstacle(const SweepCase& swept) {
  const bool point_to_point =
      swept.collective == Collective::alltoall || swept.collective == Collective::sendrecv;
  const bool lacks_call = (point_to_point && api_.send == nullptr) ||
                          (swept.collective == Collective::reduce && api_.reduce == nullptr) ||
                          (swept.collective == Collective::allgather && api_.all_gather == nullptr) ||
                          (swept.collective == Collective::reducescatter && api_.reduce_scatter == nullptr);
  if (lacks_call) return "this NCCL has no " + call_name(swept.collective);
  if (swept.shape && swept.shape->reduction == Reduction::mulsum && api_.create_premul_sum == nullptr)
    return "this NCCL has no ncclRedOpCreatePreMulSum";
  if (swept.mode == CallMode::split && api_.comm_split == nullptr) return "it needs NCCL 2.18";
  if (swept.mode == CallMode::registered && (api_.comm_register == nullptr || api_.mem_alloc == nullptr))
    return "it needs NCCL 2.19";
  if (swept.mode != CallMode::beside_gemm) return "";
  channel_.enter({.phase = Phase::loading_cublas, .timeout_s = 6 * spec_.stall_timeout_s});
  CudaStream stream = make_stream();
  health::Cublas cublas(stream.get());
  if (!cublas) return cublas.error();
  gemm_.emplace(Gemm{std::move(stream), std::move(cublas), allocate_device(2 * kGemmMatrixBytes)});
  check_cuda(cudaMemsetAsync(gemm_->memory.get(), 0x3C, kGemmMatrixBytes, gemm_->stream.get()),
             "cudaMemsetAsync");
  enqueue_gemms();  // the first loads its kernels
  return "";
}

void NcclCommunicator::enqueue_gemms() {
  constexpr int kGemms = 200;  // about 40 ms on an H100
  std::byte* const memory = gemm_->memory.get();
  for (int i = 0; i < kGemms; ++i)
    gemm_->cublas.multiply({memory, memory, kGemmSide, kGemmSide, true},
                           reinterpret_cast<float*>(memory + kGemmMatrixBytes));
}

/// Into even and odd ranks, where that leaves each part a peer.
void NcclCommunicator::split(int channels) {
  const int rank = whole_.rank;
  // A file that states ranks or rings fits only the whole job. A shared GPU needs such a file.
  const Settings settings = current_environment();
  const bool fixed = settings.contains("NCCL_GRAPH_FILE") ||
                     (settings.contains("NCCL_TOPO_FILE") && settings.contains("NCCL_MULTI_RANK_GPU_ENABLE"));
  const int parts = size() >= 4 && !fixed ? 2 : 1;
  channel_.enter(
      {.phase = Phase::nccl_init, .operation = "ncclCommSplit", .timeout_s = 6 * spec_.stall_timeout_s});
  split_ranks_.clear();
  for (int member = rank % parts; member < size(); member += parts) split_ranks_.push_back(member);
  Part part{.rank = rank / parts, .ranks = &split_ranks_};
  NcclConfig limited{.min_ctas = channels, .max_ctas = channels};
  api_.check(api_.comm_split(whole_.comm, rank % parts, rank, &part.comm, channels > 0 ? &limited : nullptr),
             "ncclCommSplit");
  use(part);
}

void NcclCommunicator::use(const std::optional<Part>& part) {
  part_ = part;
  gpus_[0].comm = part.value_or(whole_).comm;
  gpus_[0].buffers->rank = part.value_or(whole_).rank;
}

void NcclCommunicator::use_group(std::optional<int> group) {
  use(group ? std::optional(groups_.at(*group)) : std::nullopt);
}

int NcclCommunicator::whole_rank(int rank) const {
  return part_ ? part_->ranks->at(static_cast<std::size_t>(rank)) : rank;
}

void NcclCommunicator::register_buffers(const SweepCase& swept) {
  Buffers& buffers = *gpus_[0].buffers;
  channel_.enter({.phase = Phase::allocation, .operation = "ncclCommRegister"});
  registered_ = {.send = buffers.send, .receive = buffers.receive, .capacity = buffers.capacity};
  buffers.capacity =
      (swept.sizes.back() / kMiB + 1) * kMiB * static_cast<std::uint64_t>(swept.iterations + 1);
  api_.check(api_.mem_alloc(&registered_.memory, 2 * buffers.capacity), "ncclMemAlloc");
  api_.check(api_.comm_register(gpus_[0].comm, registered_.memory, 2 * buffers.capacity, &registered_.handle),
             "ncclCommRegister");
  buffers.send = static_cast<std::byte*>(registered_.memory);
  buffers.receive = buffers.send + buffers.capacity;
}

void NcclCommunicator::begin_case(const SweepCase& swept) {
  mode_ = swept.mode;
  if (mode_ == CallMode::split) split(swept.split_channels);
  if (mode_ == CallMode::registered) register_buffers(swept);
}

void NcclCommunicator::end_case() {
  Gpu& gpu = gpus_[0];
  if (mode_ == CallMode::split) {
    // Destroying the part would wait for every other process on the GPU; exiting frees it.
    use(std::nullopt);
  } else if (mode_ == CallMode::registered) {
    api_.check(api_.comm_deregister(gpu.comm, registered_.handle), "ncclCommDeregister");
    channel_.barrier();  // a peer may still map this memory
    api_.check(api_.mem_free(registered_.memory), "ncclMemFree");
    gpu.buffers->send = registered_.send;
    gpu.buffers->receive = registered_.receive;
    gpu.buffers->capacity = registered_.capacity;
  } else if (mode_ == CallMode::beside_gemm) {
    check_cuda(cudaStreamSynchronize(gemm_->stream.get()), "the matrix multiplications");
  }
}

}  // namespace colldiag::worker
