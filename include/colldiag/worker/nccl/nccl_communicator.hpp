#pragma once

#include <functional>
#include <map>

#include "colldiag/worker/gpu/device_buffers.hpp"
#include "colldiag/worker/health/cublas.hpp"
#include "colldiag/worker/nccl/nccl_api.hpp"

namespace colldiag::worker {

class NcclCommunicator final : public Communicator {
 public:
  /// Creates the CUDA contexts.
  NcclCommunicator(const NcclApi& api, Channel& channel, const SweepSpec& spec);

  /// Builds the communicator with the other members.
  void connect();

  /// Builds this rank's groups of a replay. `before_each` is told the rank in a group that is about to be
  /// built.
  void connect_groups(const std::function<void(int)>& before_each);

  /// Not left to the destructor: after a failure it would wait for peers that have gone.
  void destroy();

  int size() const override {
    return part_ ? static_cast<int>(part_->ranks->size()) : channel_.assignment().members * spec_.method.gpus;
  }
  std::string call_name(Collective collective) const override;
  std::uint64_t room() override;
  void allocate(std::uint64_t bytes) override;
  void release() override;
  std::vector<Buffers*> buffers() override;
  std::string obstacle(const SweepCase& swept) override;
  void begin_case(const SweepCase& swept) override;
  void end_case() override;
  int whole_rank(int rank) const override;
  void use_group(std::optional<int> group) override;
  void enqueue(const Operation& operation, int repeat) override;
  void wait() override;
  Timing time(const Operation& operation, int iterations) override;

 private:
  struct Gpu {
    std::unique_ptr<DeviceBuffers> buffers;
    ncclComm_t comm = nullptr;
    std::map<DataType, ncclRedOp_t> premultiplied;
  };

  /// A communicator, and this rank's place in it.
  struct Part {
    ncclComm_t comm = nullptr;
    int rank = 0;
    const ReplayGroup* ranks = nullptr;  ///< null for the whole job
  };
  /// Buffers from NCCL's allocator, and the plain ones that they stand in for.
  struct Registered {
    void* memory = nullptr;
    void* handle = nullptr;
    std::byte* send = nullptr;
    std::byte* receive = nullptr;
    std::uint64_t capacity = 0;
  };
  /// Matrix multiplications on a stream of their own.
  struct Gemm {
    CudaStream stream;
    health::Cublas cublas;
    DeviceMemory memory;
  };

  ncclUniqueId share_id(int number, bool is_first);
  void use(const std::optional<Part>& part);
  void split(int channels);
  void register_buffers(const SweepCase& swept);
  void enqueue_gemms();
  ncclRedOp_t reduction_for(Gpu& gpu, const Operation& operation);
  ncclResult_t call(Gpu& gpu, const Operation& operation, int repeat);
  Timing time_steps(int steps, int calls_per_step, const std::function<void(int)>& enqueue_step);
  Timing time_graph(const Operation& operation, int iterations, int launches);

  const NcclApi& api_;
  Channel& channel_;
  const SweepSpec& spec_;
  std::vector<Gpu> gpus_;
  CallMode mode_ = CallMode::plain;
  Part whole_;
  std::map<int, Part> groups_;
  ReplayGroup split_ranks_;
  std::optional<Part> part_;  ///< in use in place of the whole
  Registered registered_;
  std::optional<Gemm> gemm_;
};

}  // namespace colldiag::worker
