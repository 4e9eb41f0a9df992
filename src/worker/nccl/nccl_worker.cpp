#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cstring>

#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/worker/nccl/nccl_communicator.hpp"
#include "colldiag/worker/nccl/own_trace.hpp"
#include "colldiag/worker/workers.hpp"

namespace colldiag::worker {
namespace {

/// Lifts the rank's CPU binding for a while. mpirun often binds a rank to one core, on which the workers
/// of all transports would otherwise start one after another.
class AllCpus {
 public:
  AllCpus() {
    sched_getaffinity(0, sizeof bound_, &bound_);
    cpu_set_t all;
    std::memset(&all, 0xFF, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
  }
  AllCpus(const AllCpus&) = delete;

  /// Leaves every thread where it would be had it been bound all along.
  ~AllCpus() {
    for (const std::string& name : list_directory("/proc/self/task")) {
      const auto thread = static_cast<pid_t>(parse_int(name).value_or(0));
      cpu_set_t own;
      if (sched_getaffinity(thread, sizeof own, &own) != 0) continue;
      CPU_AND(&own, &own, &bound_);
      sched_setaffinity(thread, sizeof own, CPU_COUNT(&own) > 0 ? &own : &bound_);
    }
  }

 private:
  cpu_set_t bound_{};
};

/// A file that lives in memory only, named to NCCL by an environment variable.
class MemoryFile {
 public:
  MemoryFile(const char* variable, const std::string& content) : fd_(memfd_create(variable, MFD_CLOEXEC)) {
    if (!fd_) throw_errno("memfd_create");
    replace(content);
    setenv(variable, path().c_str(), 1);
  }

  void replace(const std::string& content) const {
    if (ftruncate(fd_.get(), 0) != 0 || pwrite(fd_.get(), content.data(), content.size(), 0) < 0)
      throw_errno("write");
  }

  std::string path() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

 private:
  Fd fd_;
};

/// Takes out the user's settings that would break this job, though not the user's own.
void fit_settings(const SweepSpec& spec) {
  setenv("NCCL_COMM_BLOCKING", "1", 1);  // these calls do not poll for completion
  setenv("NCCL_RAS_ENABLE", "0", 1);     // RAS shares its port with any job that is running here
  if (spec.forced && spec.method.graph_launches == 0) use_one_work_queue();
  // The jobs start together and then take turns, so connecting at the first call would cost time in each
  // turn.
  if (spec.forced) setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

/// These name the whole job's root, and its rings on its own transports.
void unset_settings_of_whole_job(const NcclApi& api) {
  // An empty group makes NCCL copy its files into the environment, which it does only once.
  api.check(api.group_start(), "ncclGroupStart");
  api.check(api.group_end(), "ncclGroupEnd");
  for (const char* name : {"NCCL_COMM_ID", "NCCL_GRAPH_FILE"}) unsetenv(name);
}

/// NCCL removes a segment that not all of a host's ranks have mapped only when the communicator is destroyed.
void remove_shm_segments() {
  for (const std::string& word : split(read_system_file("/proc/self/maps").value_or(""), " \n")) {
    if (word.starts_with("/dev/shm/nccl-")) unlink(word.c_str());
  }
}

/// A topology in which this rank's GPU has a bus id of its own. Without it, NCCL uses P2P between ranks on
/// one GPU whatever it is told. It ignores a device nested in a GPU, which hides the real bus id.
std::string shared_gpu_topology(const Assignment& assignment, int rank) {
  const int ordinal = device_for(assignment.local_rank);
  int major = 0;
  int minor = 0;
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
             "cudaDeviceGetAttribute");
  check_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal),
             "cudaDeviceGetAttribute");
  constexpr int kFirstBus = 0xA0;
  return fmt::format(
      R"(<system version="1">
<cpu numaid="0" affinity="{0}" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="207">
<pci busid="0000:{1:02x}:00.0" {2}>
<gpu dev="0" sm="{3}" rank="{4}" gdr="0" keep="1"/>
<pci busid="{5}" {2}/>
</pci>
</cpu>
</system>
)",
      join(std::vector<std::string>(16, "ffffffff"), ","), (kFirstBus + assignment.local_rank) % 256,
      R"(class="0x030200" vendor="0x10de" device="0x0000" subsystem_vendor="0x10de" subsystem_device="0x0000" )"
      R"(link_speed="32.0 GT/s PCIe" link_width="16")",
      10 * major + minor, rank, bus_id_of(ordinal));
}

}  // namespace

void nccl_sweep_worker(Channel& channel) {
  const auto spec = channel.spec(kNcclWorker);
  if (spec.non_dumpable) prctl(PR_SET_DUMPABLE, 0);
  fit_settings(spec);
  std::optional<AllCpus> starting(std::in_place);
  const NcclApi api(spec.nccl);
  if (const std::string error = api.describe().error; !error.empty()) throw Failure(error);

  std::optional<MemoryFile> dump;
  std::optional<MemoryFile> topology;
  if (spec.dump_topology) dump.emplace("NCCL_TOPO_DUMP_FILE", "");
  channel.enter({.phase = Phase::cuda_context});
  if (spec.own_bus_id)
    topology.emplace("NCCL_TOPO_FILE",
                     shared_gpu_topology(channel.assignment(), channel.assignment().index()));
  NcclCommunicator communicator(api, channel, spec);

  channel.enter({.phase = Phase::nccl_init, .operation = "ncclGetUniqueId"});
  std::optional<OwnTrace> trace;
  if (spec.traced) trace.emplace();
  if (!spec.whole_job) unset_settings_of_whole_job(api);
  communicator.connect();
  communicator.connect_groups([&](int rank) {
    if (topology) topology->replace(shared_gpu_topology(channel.assignment(), rank));
  });
  if (trace) trace->watch(channel);
  // A topology that colldiag made up says nothing about the machine.
  if (dump && !topology) channel.record(records::kTopology, read_system_file(dump->path()).value_or(""));
  starting.reset();

  run_sweep(channel, spec, communicator);
  // A switch keeps SHARP's resources for a while unless they are given back.
  if (spec.destroys || value_of(current_environment(), "NCCL_COLLNET_ENABLE", "0") != "0")
    communicator.destroy();
  remove_shm_segments();
}

}  // namespace colldiag::worker
