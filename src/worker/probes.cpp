#include "colldiag/worker/probes.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>

#include "colldiag/probe/cma.hpp"
#include "colldiag/probe/nvml.hpp"
#include "colldiag/probe/software.hpp"
#include "colldiag/worker/gpu/cuda.hpp"
#include "colldiag/worker/local_exchange.hpp"
#include "colldiag/worker/nccl/nccl_api.hpp"
#include "colldiag/worker/workers.hpp"

namespace colldiag::worker {
namespace {

constexpr double kNvmlInventoryTimeoutS = 3;

GpuDevice describe_device(int ordinal) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  int compute_mode = cudaComputeModeDefault;
  cudaDeviceGetAttribute(&compute_mode, cudaDevAttrComputeMode, ordinal);
  std::string uuid = "GPU";
  for (int i = 0; i < 16; ++i) {
    const bool starts_part = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    uuid +=
        fmt::format("{}{:02x}", starts_part ? "-" : "", static_cast<unsigned char>(properties.uuid.bytes[i]));
  }
  return {.ordinal = ordinal,
          .bus_id = bus_id_of(ordinal),
          .uuid = uuid,
          .name = properties.name,
          .compute_capability = 10 * properties.major + properties.minor,
          .memory_bytes = properties.totalGlobalMem,
          .exclusive = compute_mode != cudaComputeModeDefault};
}

CudaFacts read_cuda(int local_rank) {
  CudaFacts cuda{.runtime = CUDART_VERSION};
  cudaDriverGetVersion(&cuda.driver_api);
  cudaError_t error = cudaGetDeviceCount(&cuda.visible);
  if (error == cudaSuccess && cuda.visible == 0) error = cudaErrorNoDevice;
  if (error == cudaSuccess) {
    cuda.gpu = describe_device(device_for(local_rank));
  } else {
    cuda.visible = 0;
    cuda.error_code = error;
    cuda.error = cudaGetErrorString(error);
  }
  return cuda;
}

Inventory find_nccl(const InventorySpec& spec) {
  // The loader's comes first: asked later, the loader would hand back whichever NCCL is loaded by then.
  using enum NcclSource;
  const NcclLibrary loaders =
      spec.nccl == loader || spec.both_nccls ? NcclApi(loader).describe() : NcclLibrary{};
  const bool has_pytorch_nccl = !value_of(current_environment(), probe::kPytorchNcclVariable).empty();
  const NcclSource wanted =
      spec.nccl == loader && loaders.path.empty() && has_pytorch_nccl ? pytorch : spec.nccl;
  Inventory inventory{.nccl = wanted == loader ? loaders : NcclApi(wanted).describe()};
  if (!spec.both_nccls || !has_pytorch_nccl) return inventory;
  for (const NcclLibrary& other : {loaders, NcclApi(pytorch).describe()}) {
    if (other.error.empty() && other.path != inventory.nccl.path) inventory.other_nccl = other;
  }
  return inventory;
}

}  // namespace

void inventory_worker(Channel& channel) {
  Inventory inventory = find_nccl(channel.spec(kInventoryWorker));
  channel.enter({.phase = Phase::cuda_start});
  inventory.cuda = read_cuda(channel.assignment().local_rank);
  channel.record(kInventory, inventory);

  channel.enter({.phase = Phase::nvml, .timeout_s = kNvmlInventoryTimeoutS});
  const probe::Nvml nvml;
  if (!nvml) {
    inventory.cuda.nvml_error = nvml.describe(nvml.status());
    inventory.cuda.nvml_code = {ErrorKind::nvml, nvml.status()};
  }
  nvmlMemory_t memory{};
  nvmlDevice_t device = inventory.cuda.gpu ? nvml.device(inventory.cuda.gpu->bus_id) : nullptr;
  if (device != nullptr && COLLDIAG_NVML(nvml, nvmlDeviceGetMemoryInfo, device, &memory) == NVML_SUCCESS) {
    inventory.cuda.gpu->free_bytes = memory.free;
  }
  channel.record(kInventory, inventory);
}

void cma_worker(Channel& channel) {
  const auto spec = channel.spec(kCmaWorker);
  const int rank = channel.assignment().rank;
  const probe::CmaCard own = probe::offer_cma();
  if (spec.non_dumpable) prctl(PR_SET_DUMPABLE, 0);
  for (const auto& [peer, offer] : exchange_locally(channel, spec.job, rank, spec.peers, json::encode(own))) {
    CmaProbe result = probe::try_cma(own, json::decode<probe::CmaCard>(offer.text), offer.sender);
    result.rank = rank;
    result.peer = peer;
    result.non_dumpable = spec.non_dumpable;
    channel.record(kCmaProbe, result);
  }
  channel.barrier();  // the peers may still be reading this process
}

}  // namespace colldiag::worker
