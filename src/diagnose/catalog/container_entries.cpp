#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/container/container_fixes.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/software/mpi_stack.hpp"

namespace colldiag::diagnose {
namespace {

std::vector<Fix> cma_denied_fixes(const Run& run) {
  std::vector<Fix> fixes = avoid_cma_fixes(run);
  fixes.push_back(allow_cma_calls_fix(run));
  fixes.push_back(add_ptrace_capability_fix(run));
  return fixes;
}

std::vector<Fix> namespace_fixes(const Run& run) {
  return {one_container_fix(run)};
}

std::vector<Fix> shm_fixes(const Run& run) {
  return {larger_shm_fix(run, kGiB), setting_fix(run, FixKind::workaround, {{"NCCL_SHM_DISABLE", "1"}},
                                                 "NCCL then keeps its buffers out of /dev/shm")};
}

std::vector<Fix> cumem_host_fixes(const Run& run) {
  return {setting_fix(run, FixKind::workaround, {{"NCCL_CUMEM_HOST_ENABLE", "0"}}, "NCCL then uses /dev/shm"),
          restart_fix(run, {.docker = "--cap-add SYS_NICE",
                            .kubernetes = "securityContext: {capabilities: {add: [SYS_NICE]}}",
                            .host = "turn NUMA support on in the virtual machine"})};
}

std::vector<Fix> memlock_fixes(const Run& run) {
  return {restart_fix(
      run, {.docker = "--ulimit memlock=-1",
            .kubernetes = "securityContext: {capabilities: {add: [IPC_LOCK]}}",
            .slurm = "srun --propagate=NONE ..., with LimitMEMLOCK=infinity in slurmd's unit",
            .host = "ulimit -l unlimited (the hard limit is memlock in /etc/security/limits.conf)"})};
}

std::vector<Fix> open_files_fixes(const Run& run) {
  return {repair("ulimit -n 65536 before the job starts, if the hard limit (ulimit -Hn) allows it"),
          restart_fix(run, {.docker = "--ulimit nofile=65536",
                            .slurm = "srun --propagate=NONE ..., with LimitNOFILE=65536 in slurmd's unit",
                            .host = "raise nofile in /etc/security/limits.conf"})};
}

std::vector<Fix> pids_fixes(const Run& run) {
  return {restart_fix(run, {.docker = "--pids-limit 32768 --ulimit nproc=32768",
                            .host = "ulimit -u 32768, and raise the control group's pids.max (systemd: "
                                    "TasksMax; kubelet: podPidsLimit)"}),
          workaround("start fewer data-loader workers and threads (OMP_NUM_THREADS)")};
}

std::vector<Fix> oom_fixes(const Run& run) {
  return {
      restart_fix(run, {.docker = "--memory=SIZE",
                        .kubernetes = "resources: {limits: {memory: SIZE}}",
                        .slurm = "srun --mem=SIZE ...",
                        .host = "free or add host memory"}),
      workaround(
          "use less host memory: fewer data-loader workers, less prefetching; files in /dev/shm count too")};
}

std::vector<Fix> no_gpu_fixes(const Run& run) {
  return {add_gpus_fix(run), repair("unset CUDA_VISIBLE_DEVICES, or set it to GPUs that exist")};
}

std::vector<Fix> cgroup_lost_fixes(const Run& run) {
  Fix lasting = restart_fix(run, {.docker = "--device nvidia.com/gpu=all",
                                  .host = "hand the GPUs to the container as CDI devices"});
  lasting.action += "  (CDI devices survive systemctl daemon-reload)";
  return {workaround("restart the container"), lasting};
}

}  // namespace

std::vector<Entry> container_entries() {
  return {
      {.id = "cma-denied",
       .layer = Layer::container,
       .title = "a rank is not permitted to read or write another rank's memory, which MPI needs",
       .meaning =
           "MPI moves large messages within a host by cross-memory attach (CMA). A seccomp filter, Yama, a "
           "non-dumpable process, or a difference in user, capabilities or user namespace forbids it. UCX "
           "aborts; Open MPI's own layer falls back. The GPU driver and NCCL play no part.",
       .evidence = "Ranks call process_vm_readv and process_vm_writev on themselves and on each other. In "
                   "logs: UCX's or Open MPI's error for these calls.",
       .fixes = cma_denied_fixes,
       .factors = {Factor::cma}},
      {.id = "cma-unavailable",
       .layer = Layer::container,
       .title = "this kernel does not offer cross-memory attach",
       .meaning = "The kernel or sandbox lacks process_vm_readv or process_vm_writev, so MPI must copy large "
                  "messages twice.",
       .evidence = "The calls return ENOSYS.",
       .fixes = avoid_cma_fixes,
       .factors = {Factor::cma}},
      {.id = "namespace-mismatch",
       .layer = Layer::container,
       .title = "ranks on one host do not share their namespaces",
       .meaning = "Ranks of one host run in different PID or IPC namespaces or see different /dev/shm, "
                  "usually because each has a container of its own. Shared-memory transports then address "
                  "the wrong process or miss each other's files.",
       .evidence = "The ranks' namespace ids or /dev/shm differ. In logs: a peer's process or segment cannot "
                   "be found.",
       .fixes = namespace_fixes,
       .settling_check = "compare `readlink /proc/self/ns/pid /proc/self/ns/ipc /proc/self/ns/user` between "
                         "the ranks of a host",
       .factors = {Factor::cma}},
      {.id = "shm-too-small",
       .layer = Layer::container,
       .title = "/dev/shm has too little free space",
       .meaning = "NCCL, MPI and data loaders keep buffers in /dev/shm, of which Docker gives 64 MiB. The "
                  "size alone is no fault: recent NCCL does not need it.",
       .evidence = "A trial fails for lack of space there. In logs: a shared-memory segment cannot be "
                   "created or extended.",
       .fixes = shm_fixes,
       .settling_check = "`df -h /dev/shm` where the job runs, while it runs: Docker's default of 64M, or "
                         "nothing left, confirms it",
       .consequences = {"illegal-address"},
       .factors = {Factor::nccl_version, Factor::shm}},
      {.id = "cumem-host-numa",
       .layer = Layer::container,
       .title = "NCCL cannot allocate host memory through cuMem here",
       .meaning = "From 2.24 NCCL shares host buffers through CUDA's cuMem calls, which need NUMA system "
                  "calls that containers and virtual machines may lack.",
       .evidence = "A cuMem host allocation fails.",
       .fixes = cumem_host_fixes,
       .settling_check = "run with NCCL_CUMEM_HOST_ENABLE=0: if the job then starts, this is it",
       .factors = {Factor::nccl_version, Factor::sysfs}},
      {.id = "memlock-limit",
       .layer = Layer::container,
       .title = "the limit on locked memory is too low for RDMA",
       .meaning = "InfiniBand and RoCE lock the memory that they register, and RLIMIT_MEMLOCK caps it.",
       .evidence = "A low limit on a host with RDMA devices. In logs: registering memory or creating a queue "
                   "fails for lack of memory.",
       .fixes = memlock_fixes,
       .settling_check =
           "`ulimit -l` inside the job, not in a login shell: anything but unlimited confirms it",
       .factors = {Factor::memlock}},
      {.id = "too-many-open-files",
       .layer = Layer::container,
       .title = "the limit on open files is too low",
       .meaning = "NCCL and MPI hold several descriptors for each peer and channel.",
       .evidence = "A call fails with EMFILE, or the hard limit is under 256.",
       .fixes = open_files_fixes,
       .settling_check = "`ulimit -n` where the job runs",
       .consequences = {"shm-too-small"},
       .factors = {Factor::open_files}},
      {.id = "pids-limit",
       .layer = Layer::container,
       .title = "no more processes or threads may be started",
       .meaning = "RLIMIT_NPROC or the control group's pids.max is used up. Each thread counts.",
       .evidence = "Starting a process or thread fails with EAGAIN, a worker dies while the count in its "
                   "control group's pids.events rises, or the limit leaves little room.",
       .fixes = pids_fixes,
       .settling_check =
           "`ulimit -u` and `cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids.current` where the job runs",
       .factors = {Factor::pids}},
      {.id = "address-space-limit",
       .layer = Layer::container,
       .title = "the limit on virtual memory is too low",
       .meaning = "RLIMIT_AS counts reserved addresses, not used memory. Each thread's stack, each library "
                  "and CUDA reserve far more than they use.",
       .evidence = "ulimit -v is under 2 GiB.",
       .fixes =
           [](const Run&) {
             return std::vector{
                 repair("ulimit -v unlimited  (in the job's script; a scheduler sets it from VSizeFactor or "
                        "h_vmem)")};
           },
       .settling_check = "`ulimit -v` where the job runs",
       .consequences = {"host-oom-kill", "pids-limit"},
       .factors = {Factor::memory_limit}},
      {.id = "host-oom-kill",
       .layer = Layer::container,
       .title = "the kernel killed a process for lack of host memory",
       .meaning = "The host or the container ran out of memory. The peers of the killed rank then see closed "
                  "connections.",
       .evidence = "A worker dies of SIGKILL while its control group's oom_kill count rises. In logs: the "
                   "kernel's or Slurm's OOM message.",
       .fixes = oom_fixes,
       .settling_check = "`dmesg -T | grep -i oom` on the host, `sacct -j JOB -o State,MaxRSS`, or `kubectl "
                         "describe pod` (OOMKilled)",
       .factors = {Factor::memory_limit}},
      {.id = "no-gpu-visible",
       .layer = Layer::container,
       .title = "CUDA sees no GPU",
       .meaning = "The container was started without GPUs, CUDA_VISIBLE_DEVICES hides them, or the host has "
                  "no driver or no GPU.",
       .evidence = "CUDA counts no device. The device nodes, the kernel module and the PCI bus tell the "
                   "reasons apart.",
       .fixes = no_gpu_fixes,
       .settling_check = "`nvidia-smi -L` and `echo $CUDA_VISIBLE_DEVICES` where the job runs",
       .consequences = {"invalid-device-ordinal"},
       .factors = {Factor::mig, Factor::visible_gpus, Factor::driver_cuda, Factor::gpu_selection,
                   Factor::container_runtime}},
      {.id = "nvml-cgroup-lost",
       .layer = Layer::container,
       .title = "the container has lost access to its GPUs",
       .meaning = "The device nodes are there, but the control group no longer allows them. This follows a "
                  "systemd reload on the host.",
       .evidence = "Opening /dev/nvidiactl gives EPERM. In logs: NVML fails to start with an unknown error.",
       .fixes = cgroup_lost_fixes,
       .settling_check =
           "if `nvidia-smi` works on the host and in a new container, but no longer in this one, this is it",
       .consequences = {"no-gpu-visible"},
       .factors = {Factor::cgroup_version},
       .at_fault = AtFault::host},
  };
}

}  // namespace colldiag::diagnose
