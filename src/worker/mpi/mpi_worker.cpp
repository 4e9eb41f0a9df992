#include <dlfcn.h>
#include <fmt/format.h>

#include <sys/prctl.h>

#include <cstdlib>
#include <cstring>

#include "colldiag/base/library.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/mpi.hpp"
#include "colldiag/worker/sweep/communicator.hpp"
#include "colldiag/worker/workers.hpp"

namespace colldiag::worker {
namespace {

using probe::MpiHandle;

void check_mpi(const probe::MpiLibrary& mpi, int result, const std::string& call) {
  if (result == 0) return;
  std::array<char, 1024> text{};  // the largest MPI_MAX_ERROR_STRING
  int length = 0;
  mpi.call("MPI_Error_string", result, text.data(), &length);
  ErrorCode code{ErrorKind::other};
  if (probe::own_mpi().family == probe::MpiFamily::open_mpi) {
    code.kind = ErrorKind::mpi;
    mpi.call("MPI_Error_class", result, &code.native);
  }
  throw Failure(fmt::format("{} failed: {}", call, join(split(text.data(), "\n"), " ")), code);
}

class HostBuffers final : public Buffers {
 public:
  void allocate(std::uint64_t bytes) {
    send_memory_ = std::vector<std::byte>(bytes);
    receive_memory_ = std::vector<std::byte>(bytes);
    send = send_memory_.data();
    receive = receive_memory_.data();
    capacity = bytes;
  }

  void fill(std::byte* buffer, const Span& span, Filling filling) override {
    fill_on_host(buffer, span, filling);
  }
  Tally compare(const std::byte* buffer, const Span& span) override { return compare_on_host(buffer, span); }
  void read(const std::byte* buffer, std::span<std::byte> out) override {
    std::memcpy(out.data(), buffer, out.size());
  }

 private:
  std::vector<std::byte> send_memory_;
  std::vector<std::byte> receive_memory_;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(const probe::MpiLibrary& mpi) : mpi_(mpi) {
    mpi.call("MPI_Comm_rank", world_, &buffers_.rank);
    mpi.call("MPI_Comm_size", world_, &size_);
  }

  int size() const override { return size_; }
  std::string call_name(Collective collective) const override {
    return collective == Collective::allreduce ? "MPI_Allreduce" : "MPI_Bcast";
  }
  std::uint64_t room() override { return kGiB; }  // counts must fit an int
  void allocate(std::uint64_t bytes) override { buffers_.allocate(bytes); }
  void release() override { buffers_.allocate(0); }
  std::vector<Buffers*> buffers() override { return {&buffers_}; }

  void enqueue(const Operation& operation, int repeat) override { call(operation, repeat); }
  void wait() override {}

  void run(const Operation& operation, int repeats) override {
    Communicator::run(operation, repeats);
    // A broadcast has one buffer, so the root's output is its own business.
    if (operation.collective == Collective::broadcast && buffers_.rank == operation.root) {
      std::memmove(buffers_.output(operation), buffers_.input(operation), operation.bytes());
    }
  }

  Timing time(const Operation& operation, int iterations) override {
    Timing timing;
    for (int i = 0; i < iterations; ++i) {
      const double began = now_s();
      call(operation, i);
      timing.each_us.push_back(1e6 * (now_s() - began));
      timing.mean_us += timing.each_us.back() / iterations;
    }
    return timing;
  }

 private:
  void call(const Operation& operation, int repeat) {
    void* const in = buffers_.input(operation, repeat);
    void* const out = buffers_.output(operation, repeat);
    const int count = static_cast<int>(operation.count);
    const MpiHandle type = types_.at(operation.type);
    const int result =
        operation.collective == Collective::allreduce
            ? allreduce_(operation.in_place ? in_place_ : in, out, count, type,
                         reductions_.at(static_cast<std::size_t>(operation.reduction)), world_)
            : broadcast_(buffers_.rank == operation.root ? in : out, count, type, operation.root, world_);
    check_mpi(mpi_, result, call_name(operation.collective));
  }

  using Allreduce = int(void*, void*, int, MpiHandle, MpiHandle, MpiHandle);
  using Broadcast = int(void*, int, MpiHandle, int, MpiHandle);

  const probe::MpiLibrary& mpi_;
  Allreduce* allreduce_ = mpi_.find<Allreduce>("MPI_Allreduce");
  Broadcast* broadcast_ = mpi_.find<Broadcast>("MPI_Bcast");
  MpiHandle world_ = mpi_.constant("MPI_COMM_WORLD");
  void* in_place_ = reinterpret_cast<void*>(mpi_.constant("MPI_IN_PLACE"));
  /// The profile admits only these types and reductions for MPI.
  std::map<DataType, MpiHandle> types_{{DataType::i32, mpi_.constant("MPI_INT32_T")},
                                       {DataType::i64, mpi_.constant("MPI_INT64_T")},
                                       {DataType::f32, mpi_.constant("MPI_FLOAT")},
                                       {DataType::f64, mpi_.constant("MPI_DOUBLE")}};
  std::array<MpiHandle, 4> reductions_{mpi_.constant("MPI_SUM"), mpi_.constant("MPI_PROD"),
                                       mpi_.constant("MPI_MAX"), mpi_.constant("MPI_MIN")};
  HostBuffers buffers_;
  int size_ = 1;
};

/// Empty unless MPI has loaded UCX.
std::string loaded_ucx_version() {
  constexpr const char* kUcx = "libucp.so.0";
  if (dlopen(kUcx, RTLD_LAZY | RTLD_NOLOAD) == nullptr) return "";
  const auto version = Library(kUcx).find<const char*()>("ucp_get_version_string");
  return version == nullptr ? "" : version();
}

/// Open MPI 4's mpirun names the shmem component that it chose, yet its ranks try them all again. The posix
/// one makes a file in /dev/shm for that, which stays if the worker is killed before it removes it.
void use_launchers_shmem_component() {
  if (const char* chosen = std::getenv("OMPI_MCA_shmem_RUNTIME_QUERY_hint"))
    setenv("OMPI_MCA_shmem", chosen, 0);
}

}  // namespace

void mpi_sweep_worker(Channel& channel) {
  const auto spec = channel.spec(kMpiWorker);
  for (const auto& [name, value] : channel.assignment().settings)
    value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
  use_launchers_shmem_component();
  if (spec.non_dumpable) prctl(PR_SET_DUMPABLE, 0);
  channel.enter({.phase = Phase::mpi_init, .operation = "MPI_Init"});
  const probe::MpiLibrary mpi;
  if (!mpi.problem().empty()) throw Failure(mpi.problem());
  check_mpi(mpi, mpi.init(), "MPI_Init");
  channel.record(records::kUcxVersion, loaded_ucx_version());
  MpiCommunicator communicator(mpi);
  run_sweep(channel, spec, communicator);
  check_mpi(mpi, mpi.call("MPI_Finalize"), "MPI_Finalize");
}

}  // namespace colldiag::worker
