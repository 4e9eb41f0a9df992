#include "colldiag/worker/nccl/nccl_communicator.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>

namespace colldiag::worker {
namespace {

using CudaGraph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using CudaGraphExec = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

/// Left free for the buffers that NCCL allocates when it first connects.
constexpr std::uint64_t kNcclReserve = 512 * kMiB;

/// After this long in a wait, the worker tells rank 0 that it is not the one that holds things up.
constexpr double kLongWaitS = 0.1;

/// The bits of 1 and of -1 in each data type.
std::uint64_t unit_bits(DataType type, bool negative) {
  constexpr std::array<std::uint64_t, names_of(DataType{}).size()> kOnes{
      1, 1, 1, 1, 1, 1, 0x3C00, 0x3F800000, 0x3FF0000000000000, 0x3F80, 0x38, 0x3C};
  const std::uint64_t one = kOnes[static_cast<std::size_t>(type)];
  if (!negative) return one;
  return one == 1 ? UINT64_MAX : one | std::uint64_t{1} << (8 * size_of(type) - 1);
}

}  // namespace

NcclCommunicator::NcclCommunicator(const NcclApi& api, Channel& channel, const SweepSpec& spec)
    : api_(api), channel_(channel), spec_(spec) {
  const Assignment& assignment = channel.assignment();
  const int each = spec.method.gpus;
  for (int i = 0; i < each; ++i) {
    gpus_.push_back({std::make_unique<DeviceBuffers>(device_for(assignment.local_rank * each + i),
                                                     assignment.index() * each + i)});
  }
}

ncclUniqueId NcclCommunicator::share_id(int number, bool is_first) {
  ncclUniqueId id{};
  if (is_first) {
    api_.check(api_.get_unique_id(&id), "ncclGetUniqueId");
    channel_.put(kNcclId, number, {{std::begin(id.internal), std::end(id.internal)}});
  } else {
    NcclId given = channel_.get(kNcclId, number);
    given.bytes.resize(sizeof id);
    std::memcpy(&id, given.bytes.data(), sizeof id);
    // NCCL connects to nothing if the id holds no address. With NCCL_COMM_ID, the user chose the port.
    const auto [address, port] = given.listener(api_.describe().version);
    const bool users_port =
        value_of(current_environment(), "NCCL_COMM_ID").ends_with(":" + std::to_string(port));
    if (!address.empty()) channel_.require_member(address, users_port ? 0 : port);
  }
  return id;
}

void NcclCommunicator::connect() {
  const ncclUniqueId id = share_id(0, channel_.assignment().index() == 0);
  channel_.enter({.phase = Phase::nccl_init, .operation = "ncclCommInitRank"});
  if (gpus_.size() > 1) api_.check(api_.group_start(), "ncclGroupStart");
  for (Gpu& gpu : gpus_) {
    gpu.buffers->make_current();
    api_.check(api_.comm_init_rank(&gpu.comm, size(), id, gpu.buffers->rank), "ncclCommInitRank");
  }
  if (gpus_.size() > 1) api_.check(api_.group_end(), "ncclCommInitRank");
  whole_ = {gpus_[0].comm, gpus_[0].buffers->rank};
}

/// All ranks build their groups in one order, so that none waits for a rank that waits for it.
void NcclCommunicator::connect_groups(const std::function<void(int)>& before_each) {
  for (int group = 0; group < std::ssize(spec_.groups); ++group) {
    const ReplayGroup& ranks = spec_.groups[static_cast<std::size_t>(group)];
    const auto own = std::ranges::find(ranks, whole_.rank);
    if (own == ranks.end()) continue;
    Part& part = groups_[group] = {whole_.comm, static_cast<int>(own - ranks.begin()), &ranks};
    if (std::ssize(ranks) == size() && std::ranges::is_sorted(ranks)) continue;
    const ncclUniqueId id = share_id(group + 1, part.rank == 0);
    before_each(part.rank);
    api_.check(api_.comm_init_rank(&part.comm, static_cast<int>(ranks.size()), id, part.rank),
               "ncclCommInitRank");
  }
}

void NcclCommunicator::destroy() {
  for (Gpu& gpu : gpus_) api_.check(api_.comm_destroy(gpu.comm), "ncclCommDestroy");
}

std::string NcclCommunicator::call_name(Collective collective) const {
  constexpr std::array<const char*, names_of(Collective{}).size()> kNames{
      "ncclAllReduce",    "ncclBroadcast",     "ncclReduce",
      "ncclAllGather",    "ncclReduceScatter", "ncclSend/ncclRecv to all",
      "ncclSend/ncclRecv"};
  return kNames[static_cast<std::size_t>(collective)];
}

std::uint64_t NcclCommunicator::room() {
  std::uint64_t least = UINT64_MAX;
  for (const Gpu& gpu : gpus_) {
    std::size_t free = 0;
    std::size_t total = 0;
    gpu.buffers->make_current();
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    least = std::min<std::uint64_t>(least, free / static_cast<std::size_t>(spec_.sharers));
  }
  return (least - std::min(kNcclReserve, least / 2)) / 2;
}

void NcclCommunicator::allocate(std::uint64_t bytes) {
  for (Gpu& gpu : gpus_) gpu.buffers->allocate(bytes);
}

void NcclCommunicator::release() {
  for (Gpu& gpu : gpus_) gpu.buffers->release();
}

std::vector<Buffers*> NcclCommunicator::buffers() {
  std::vector<Buffers*> all;
  for (Gpu& gpu : gpus_) all.push_back(gpu.buffers.get());
  return all;
}

ncclRedOp_t NcclCommunicator::reduction_for(Gpu& gpu, const Operation& operation) {
  if (operation.reduction != Reduction::mulsum) return static_cast<ncclRedOp_t>(operation.reduction);
  const auto [entry, is_new] = gpu.premultiplied.try_emplace(operation.type);
  std::uint64_t scalar = unit_bits(operation.type, gpu.buffers->rank % 2 == 1);
  if (is_new) {
    api_.check(api_.create_premul_sum(&entry->second, &scalar, static_cast<ncclDataType_t>(operation.type),
                                      ncclScalarHostImmediate, gpu.comm),
               "ncclRedOpCreatePreMulSum");
  }
  return entry->second;
}

ncclResult_t NcclCommunicator::call(Gpu& gpu, const Operation& operation, int repeat) {
  std::byte* const in = gpu.buffers->input(operation, repeat);
  std::byte* const out = gpu.buffers->output(operation, repeat);
  const int rank = gpu.buffers->rank;
  const std::size_t count = operation.count;
  const auto type = static_cast<ncclDataType_t>(operation.type);
  const ncclRedOp_t reduction = reduction_for(gpu, operation);
  CUstream_st* const stream = gpu.buffers->stream();
  const auto exchange = [&](std::optional<int> to, std::optional<int> from, std::size_t offset) {
    if (to) api_.check(api_.send(in + offset, count, type, *to, gpu.comm, stream), "ncclSend");
    if (from) api_.check(api_.receive(out + offset, count, type, *from, gpu.comm, stream), "ncclRecv");
  };

  switch (operation.collective) {
    case Collective::allreduce:
      return api_.all_reduce(in, out, count, type, reduction, gpu.comm, stream);
    case Collective::broadcast:
      return api_.broadcast(in, out, count, type, operation.root, gpu.comm, stream);
    case Collective::reduce:
      return api_.reduce(in, out, count, type, reduction, operation.root, gpu.comm, stream);
    case Collective::allgather:
      return api_.all_gather(in, out, count, type, gpu.comm, stream);
    case Collective::reducescatter:
      return api_.reduce_scatter(in, out, count, type, reduction, gpu.comm, stream);
    case Collective::alltoall:
      api_.group_start();
      for (int peer = 0; peer < size(); ++peer)
        exchange(peer, peer, static_cast<std::size_t>(peer) * count * size_of(operation.type));
      break;
    case Collective::sendrecv:
      api_.group_start();
      if (operation.receiver) {
        exchange(rank == operation.root ? operation.receiver : std::nullopt,
                 rank == *operation.receiver ? std::optional(operation.root) : std::nullopt, 0);
      } else {
        exchange((rank + 1) % size(), (rank + size() - 1) % size(), 0);
      }
      break;
  }
  return api_.group_end();
}

void NcclCommunicator::enqueue(const Operation& operation, int repeat) {
  const auto check = [&](ncclResult_t result) {
    if (result != ncclSuccess) api_.check(result, call_name(operation.collective).c_str());
  };
  if (gpus_.size() > 1) check(api_.group_start());
  for (Gpu& gpu : gpus_) check(call(gpu, operation, repeat));
  if (gpus_.size() > 1) check(api_.group_end());
}

void NcclCommunicator::wait() {
  const Deadline long_wait = Deadline::in(kLongWaitS);
  bool said_so = false;
  const auto check_errors = [&](ncclComm_t comm) {
    ncclResult_t error = ncclSuccess;
    api_.check(api_.get_async_error(comm, &error), "ncclCommGetAsyncError");
    api_.check(error, "a collective in flight");
  };
  for (const Gpu& gpu : gpus_) {
    cudaError_t state = cudaSuccess;
    while ((state = cudaStreamQuery(gpu.buffers->stream())) == cudaErrorNotReady) {
      check_errors(gpu.comm);
      for (const auto& [group, part] : groups_) check_errors(part.comm);
      if (long_wait.passed() && !std::exchange(said_so, true)) channel_.send(Verb::waiting);
      sched_yield();  // NCCL's proxy thread may share this core
    }
    check_cuda(state, "a collective's kernel");
  }
}

Timing NcclCommunicator::time_steps(int steps, int calls_per_step,
                                    const std::function<void(int)>& enqueue_step) {
  const DeviceBuffers& first = *gpus_[0].buffers;
  first.make_current();
  std::vector<CudaEvent> marks;
  for (int i = 0; spec_.method.time_each && i <= steps; ++i) marks.push_back(make_event());
  const auto mark = [&](int i) {
    if (!marks.empty())
      check_cuda(cudaEventRecord(marks[static_cast<std::size_t>(i)].get(), first.stream()),
                 "cudaEventRecord");
  };

  const double began = now_s();
  mark(0);
  for (int i = 0; i < steps; ++i) {
    enqueue_step(i);
    mark(i + 1);
  }
  wait();
  Timing timing{.mean_us = 1e6 * (now_s() - began) / steps / calls_per_step};
  for (std::size_t i = 1; i < marks.size(); ++i)
    timing.each_us.push_back(elapsed_us(marks[i - 1], marks[i]) / calls_per_step);
  return timing;
}

Timing NcclCommunicator::time_graph(const Operation& operation, int iterations, int launches) {
  for (const Gpu& gpu : gpus_) {
    check_cuda(cudaStreamBeginCapture(gpu.buffers->stream(), cudaStreamCaptureModeThreadLocal),
               "cudaStreamBeginCapture");
  }
  for (int i = 0; i < iterations; ++i) enqueue(operation, i);
  std::vector<CudaGraph> graphs;
  for (const Gpu& gpu : gpus_) {
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(gpu.buffers->stream(), &graph), "cudaStreamEndCapture");
    graphs.emplace_back(graph);
  }
  std::vector<CudaGraphExec> ready;
  for (const CudaGraph& graph : graphs) {
    cudaGraphExec_t instance = nullptr;
    gpus_[ready.size()].buffers->make_current();
    check_cuda(cudaGraphInstantiateWithFlags(&instance, graph.get(), 0), "cudaGraphInstantiate");
    ready.emplace_back(instance);
  }
  channel_.barrier();
  return time_steps(launches, iterations, [&](int) {
    for (std::size_t i = 0; i < gpus_.size(); ++i)
      check_cuda(cudaGraphLaunch(ready[i].get(), gpus_[i].buffers->stream()), "cudaGraphLaunch");
  });
}

Timing NcclCommunicator::time(const Operation& operation, int iterations) {
  constexpr int kReplays = 2;
  if (mode_ == CallMode::graph) return time_graph(operation, iterations, kReplays);
  if (mode_ == CallMode::beside_gemm) enqueue_gemms();
  const Method& method = spec_.method;
  if (method.graph_launches > 0) return time_graph(operation, iterations, method.graph_launches);
  return time_steps(iterations, method.group, [&](int step) {
    if (method.group > 1) api_.check(api_.group_start(), "ncclGroupStart");
    for (int i = 0; i < method.group; ++i) enqueue(operation, step * method.group + i);
    if (method.group > 1) api_.check(api_.group_end(), "ncclGroupEnd");
    if (method.blocking) wait();
  });
}

}  // namespace colldiag::worker
