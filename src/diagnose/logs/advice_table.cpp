#include "colldiag/diagnose/logs/advice_table.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

/// Windows names a machine so, and WSL takes the name over.
#define COLLDIAG_WSL "(?:clue/wsl|(?-i:DESKTOP|LAPTOP)-)"

constexpr std::string_view kGlooInterface =
    "set GLOO_SOCKET_IFNAME to the interface that joins the hosts (`ip -br addr`); Gloo does not read NCCL's "
    "variable";
constexpr std::string_view kNoCuMem = "NCCL_CUMEM_ENABLE=0 NCCL then allocates with cudaMalloc";
constexpr std::string_view kNoCuMemHost =
    "NCCL_CUMEM_HOST_ENABLE=0 NCCL then shares host memory through /dev/shm";
constexpr std::string_view kEfaGroup =
    "on EFA, give the nodes' security group an inbound and an outbound rule that allow all traffic from and "
    "to that same group, and keep them in one subnet";
constexpr std::string_view kOneLibfabric = "install one release of libfabric and aws-ofi-nccl on all nodes";
constexpr std::string_view kMpiInterface =
    "name the interface that joins the hosts (`ip -br addr`): mpirun --mca btl_tcp_if_include IFACE ..., and "
    "in Open MPI 4 also --mca oob_tcp_if_include IFACE";
constexpr std::string_view kHorovodInterface =
    "name the interface that joins the hosts (`ip -br addr`): horovodrun --network-interface IFACE ...";
constexpr std::string_view kVllmAddress =
    "on each node, set VLLM_HOST_IP before `ray start`, to the address that `ray list nodes` shows for it";
constexpr std::string_view kFreeInRay =
    "ask for no more GPUs than `ray status` shows free, or join more nodes with `ray start --address`";
constexpr std::string_view kUcxGidIndex =
    "on RoCE, compare `show_gids` on both hosts, and set UCX_IB_GID_INDEX to a RoCE v2 entry whose address "
    "the peer can reach";
constexpr std::string_view kSameSteps =
    "make every rank run the same number of steps, or call hvd.join() after a rank's last one";
constexpr std::string_view kGidIndex =
    "set NCCL_IB_GID_INDEX to the RoCE v2 entry with the routed address (`show_gids`)";
constexpr std::string_view kNoP2p =
    "NCCL_P2P_DISABLE=1 if the first collective hangs: peer access is often broken on GeForce cards, and "
    "under ACS or an IOMMU";
constexpr std::string_view kSlowCheckpoint =
    "the log's last work is a checkpoint: call collective saves on every rank, and raise the timeout if one "
    "rank writes for long";
constexpr std::string_view kLongerTimeout =
    "if one rank only needs longer, as to prepare data: raise the timeout, with "
    "init_process_group(timeout=...)";

constexpr Advice kAdvice[] = {
    {"cma-denied",
     "cma-denied/ptrace-scope",
     Usual::kept_but_settings,
     {"OMPI_MCA_btl_vader_single_copy_mechanism=none Open MPI then copies through shared memory"}},
    {"shm-too-small",
     "enough space for /(?:tmp|var|scratch)/",
     Usual::dropped,
     {"set TMPDIR to a local folder with room, or mpirun --mca btl_vader_backing_directory /dev/shm ..."}},
    {"shm-too-small", "shm-too-small/(?:pytorch|mpi|errno)", Usual::kept_but_settings, {}},
    {"namespace-mismatch",
     "unlink shared memory",
     Usual::kept,
     {"set RemoveIPC=no in /etc/systemd/logind.conf, and restart systemd-logind: it deletes the segments of "
      "users who are not logged in"}},
    {"host-oom-kill",
     "oom.kill event.*Step",
     Usual::kept,
     {"ask Slurm for more memory: sbatch --mem=SIZE, or --mem=0 for all of a node's"}},
    {"no-gpu-visible",
     "no-gpu-visible/runtime",
     Usual::dropped,
     {"on the host: check the driver with `nvidia-smi`, install the NVIDIA Container Toolkit, run "
      "`nvidia-ctk runtime configure --runtime=docker`, and restart Docker"}},
    {"no-gpu-visible",
     "couldn't communicate with|Driver ?Not ?Loaded|not appear to be running",
     Usual::kept,
     {"on the host: modprobe nvidia; if that fails, the module is not built for this kernel (`dkms status`), "
      "or Secure Boot refuses it"}},
    {"nvml-version-mismatch",
     "nvml-version-mismatch/(?:nvml|kernel)",
     Usual::dropped,
     {"if the host's driver was upgraded, reboot it or reload the nvidia kernel modules",
      "if the image holds its own libnvidia-ml or libcuda, remove it: the runtime mounts the host's"}},
    {"duplicate-gpu",
     "duplicate-gpu/nccl",
     Usual::dropped,
     {"start one rank for each GPU, and let each choose the GPU of its local rank before its first "
      "collective, as with torch.cuda.set_device(LOCAL_RANK)"}},
    {"imex-channel-missing",
     "no-permission",
     Usual::kept,
     {"give the job's user write access to /dev/nvidia-caps-imex-channels/channel*"}},

    {"gpu-faulty",
     COLLDIAG_WSL ".*unknown-error|unknown-error.*" COLLDIAG_WSL,
     Usual::dropped,
     {kNoCuMem, kNoCuMemHost, "update WSL (`wsl --update`) and the Windows driver"},
     "run again with the first setting",
     "CUDA failed with error 999, as NCCL's cuMem calls do under WSL"},
    {"gpu-faulty",
     "alloc.h.*Cuda failure 999",
     Usual::dropped,
     {kNoCuMem, "on the host: rmmod nvidia_uvm && modprobe nvidia_uvm, or reboot"}},
    {"gpu-faulty",
     "gpu-faulty/unknown-error",
     Usual::dropped,
     {"on the host: rmmod nvidia_uvm && modprobe nvidia_uvm, or reboot; if it comes back, run `colldiag "
      "--profile burn-in`"}},
    {"driver-too-old",
     "unsupported-call",
     Usual::kept,
     {kNoCuMem, kNoCuMemHost},
     "`nvidia-smi -q` shows whether the GPU is virtual or partitioned"},
    {"peer-access-failure",
     "custom_all_reduce",
     Usual::kept,
     {"start the server with --disable-custom-all-reduce"}},
    {"peer-access-failure",
     "failure 217",
     Usual::dropped,
     {"NCCL_P2P_DISABLE=1 NCCL then copies through host memory",
      "NCCL_CUMEM_HOST_ENABLE=0 if it fails without P2P too"}},
    {"invalid-device-ordinal",
     "hidden-peer",
     Usual::dropped,
     {"let each task see all GPUs of its node: srun --gpus-per-node=N in place of --gpus-per-task, or "
      "--gpu-bind=none",
      "NCCL_P2P_DISABLE=1 NCCL then copies through host memory"}},
    {"invalid-device-ordinal",
     "xla|jax",
     Usual::kept,
     {"with one GPU a task, as under --gpus-per-task=1: jax.distributed.initialize(local_device_ids=[0])"}},
    {"cuda-oom",
     "kv-cache",
     Usual::dropped,
     {"end other processes on the GPU, or change the server's share of it (--gpu-memory-utilization, "
      "--mem-fraction-static)",
      "shorten the context (--max-model-len), or use more GPUs"}},

    {"topology-mismatch",
     "graph-file",
     Usual::dropped,
     {"unset NCCL_GRAPH_FILE, and remove it from /etc/nccl.conf and ~/.nccl.conf, where a cloud's image may "
      "set it"}},
    {"topology-mismatch",
     "xml-nic",
     Usual::kept,
     {"name only real NICs in NCCL_SOCKET_IFNAME and NCCL_IB_HCA, and use the newest NCCL"}},
    {"topology-mismatch",
     "no-pci-path",
     Usual::dropped,
     {"use NCCL 2.10 or later under WSL; elsewhere, make the host's /sys/class/pci_bus visible to the job"}},
    {"topology-no-path",
     "topology-no-path/fatal",
     Usual::dropped,
     {"in a container or a virtual machine, make /sys/bus/pci readable, or point NCCL_TOPO_FILE at the "
      "provider's file for this machine type",
      "use the newest NCCL: an older one may not know this machine's layout"}},
    {"library-missing",
     "nccl-network",
     Usual::kept,
     {"unset NCCL_NET, so that NCCL chooses among the networks that work"}},
    {"library-missing",
     "google-receiver",
     Usual::dropped,
     {"run Google's tcpx-daemon or tcpxo-daemon beside the job on every node, in the version that goes with "
      "the plugin"}},
    {"library-missing",
     "tensorflow-nccl",
     Usual::dropped,
     {"use a GPU build of TensorFlow for Linux, or "
      "MirroredStrategy(cross_device_ops=tf.distribute.HierarchicalCopyAllReduce())"}},
    {"library-missing",
     "xla-nccl",
     Usual::dropped,
     {"pip install nvidia-nccl-cu12, or put libnccl.so.2 on LD_LIBRARY_PATH"}},

    {"wrong-socket-interface",
     "mpi-wrong-peer|/open-mpi|btl_tcp",
     Usual::dropped,
     {kMpiInterface},
     "if the job runs with that interface named, this is it"},
    {"wrong-socket-interface",
     "wrong-socket-interface/vllm",
     Usual::dropped,
     {kVllmAddress},
     "if the server starts with VLLM_HOST_IP set, this is it"},
    {"wrong-socket-interface", "peer-unreachable/horovod", Usual::dropped, {kHorovodInterface}},
    {"wrong-socket-interface",
     "gloo",
     Usual::dropped,
     {kGlooInterface,
      "make the host's name resolve to its routed address, and not to 127.0.1.1, in /etc/hosts"},
     "if the job runs with GLOO_SOCKET_IFNAME set, this is it"},
    {"socket-ifname-missing",
     "socket-ifname-missing/ucx",
     Usual::dropped,
     {"unset UCX_NET_DEVICES, or name devices that every host has (`ucx_info -d`)"}},
    {"socket-ifname-missing",
     "no-family",
     Usual::kept,
     {"NCCL_SOCKET_FAMILY=AF_INET NCCL then leaves IPv6 alone"}},
    {"socket-ifname-missing",
     "gloo",
     Usual::dropped,
     {"set GLOO_SOCKET_IFNAME to an interface that this host has (`ip -br addr`), by its whole name"}},
    {"peer-unreachable",
     "peer-unreachable/ucx",
     Usual::dropped,
     {"check that the ports in UCX_NET_DEVICES are active (`ibstat`), that /dev/infiniband is there, and on "
      "RoCE UCX_IB_GID_INDEX and UDP port 4791",
      "UCX_TLS=tcp,sm,self UCX then uses TCP, which is slower"}},
    {"peer-unreachable", "peer-unreachable/open-mpi", Usual::kept, {kMpiInterface}},
    {"peer-unreachable", "peer-unreachable/horovod", Usual::kept, {kHorovodInterface}},
    {"peer-unreachable", "gloo", Usual::kept, {kGlooInterface}},
    {"peer-unreachable",
     "peer-unreachable/store",
     Usual::dropped,
     {"give every node the same rendezvous endpoint or MASTER_ADDR, as a host name that resolves to that "
      "node's own address there too (see /etc/hosts): otherwise no node starts the store",
      "allow TCP to that one port, and start the first node before the others time out"}},
    {"peer-unreachable",
     "(?:socket|linux)\\.cc.*peer-unreachable/(?:connect-failed|timed-out|retrying|refused)",
     Usual::dropped,
     {"if the peer was alive, check that NCCL_SOCKET_IFNAME names the interface that joins the hosts (`ip "
      "route get PEER`)",
      "allow TCP between the nodes on all ports in net.ipv4.ip_local_port_range: look at firewalls, security "
      "groups and network policies"}},
    {"ib-local-protection-error",
     "ib_mlx5_log",
     Usual::kept_but_settings,
     {"UCX_IB_GPU_DIRECT_RDMA=no UCX then copies through host memory"}},
    {"ib-retry-exceeded",
     "ib_mlx5_log",
     Usual::dropped,
     {"check that the peer is alive, then both ports and their cables: `ibstat`, `perfquery`, `ib_write_bw` "
      "between the two nodes",
      kUcxGidIndex}},
    {"ib-retry-exceeded", "clue/roce|Gid |GID |ffff:", Usual::kept, {kGidIndex}},
    {"rdma-unreachable",
     "NET/OFI|libfabric",
     Usual::dropped,
     {kEfaGroup},
     "read the peer's log; if it was alive, run `fi_pingpong -p efa` between the two hosts"},
    {"rdma-unreachable",
     "UCX +ERROR",
     Usual::dropped,
     {kUcxGidIndex, "name only ports that reach the peer in UCX_NET_DEVICES"}},
    {"rdma-unreachable",
     "gid-table",
     Usual::dropped,
     {kGidIndex, "use the newest NCCL, which skips the entries that it cannot read"}},
    {"rdma-failure",
     "rdma-failure/sharp",
     Usual::dropped,
     {"NCCL_COLLNET_ENABLE=0 NCCL then reduces without SHARP"}},
    {"rdma-failure",
     "mixed-ports",
     Usual::dropped,
     {"name only ports of one link layer in NCCL_IB_HCA",
      "NCCL_IB_MERGE_NICS=0 NCCL then keeps the ports apart"}},
    {"rdma-failure",
     "rdma-failure/nvshmem",
     Usual::dropped,
     {"name only active, connected ports in NVSHMEM_HCA_LIST, and on RoCE the right NVSHMEM_IB_GID_INDEX "
      "(see show_gids)"}},
    {"rdma-failure",
     "ibv_reg_mr.*rdma-failure/gpu-memory",
     Usual::kept,
     {"NCCL_NET_GDR_LEVEL=LOC if the memory was a GPU's: NCCL then copies through host memory"}},
    {"rdma-failure",
     "port-down",
     Usual::dropped,
     {"a link went down: check the cable, the transceiver and the switch port, and leave the port out with "
      "NCCL_IB_HCA=^DEVICE meanwhile"},
     "`ibstat`, and link_downed in /sys/class/infiniband/*/ports/1/counters, on that host"},
    {"rdma-failure", "libfabric-fork", Usual::dropped, {"FI_EFA_FORK_SAFE=1 libfabric then allows the fork"}},
    {"rdma-failure",
     "NET/OFI Unable to register memory .type = 2",
     Usual::dropped,
     {"install a newer libfabric (the EFA installer)",
      "FI_EFA_SET_CUDA_SYNC_MEMOPS=0 an older one cannot register cuMem memory otherwise"},
     "`fi_info --version`, and `lsmod | grep efa_nv_peermem`"},
    {"rdma-failure",
     "cxi",
     Usual::dropped,
     {"FI_MR_CACHE_MONITOR=userfaultfd the default monitor misses NCCL's memory",
      "FI_CXI_DEFAULT_CQ_SIZE=131072 the default queue overflows"},
     "`fi_info -p cxi` on each node"},
    {"rdma-failure",
     "libfabric-endpoint",
     Usual::dropped,
     {kOneLibfabric, "give the container every EFA device in /dev/infiniband"},
     "`fi_info -p efa` and `ulimit -l` where the job runs"},
    {"rdma-failure",
     "NET/OFI|libfabric",
     Usual::dropped,
     {kEfaGroup, kOneLibfabric},
     "`fi_info -p efa` on each node, then `fi_pingpong -p efa` between two"},
    {"rdma-failure",
     "UCX|rdma-failure/ucx",
     Usual::dropped,
     {"name only active, connected ports in UCX_NET_DEVICES (`ibstat`)",
      "UCX_TLS=tcp,sm,self UCX then uses TCP, which is slower"},
     "`ib_write_bw` between the hosts"},
    {"gpudirect-unavailable",
     "dmabuf",
     Usual::kept,
     {"NCCL_DMABUF_ENABLE=0 NCCL then uses nvidia_peermem, or host memory"}},
    {"gpudirect-unavailable",
     "ibv_reg_mr",
     Usual::kept,
     {"NCCL_NET_GDR_LEVEL=LOC NCCL then copies through host memory"}},
    {"settings-differ",
     "google-shim",
     Usual::dropped,
     {"set it as the message says, or `source /usr/local/gib/scripts/set_nccl_env.sh` and override none of "
      "its variables"}},
    {"library-missing",
     "no-backend",
     Usual::dropped,
     {"install a CUDA build of PyTorch for Linux; on Windows and macOS, use init_process_group(\"gloo\")"}},

    {"launcher-mismatch",
     "no-variables",
     Usual::dropped,
     {"start the program with torchrun --nproc-per-node=N, or export RANK, WORLD_SIZE, MASTER_ADDR and "
      "MASTER_PORT"}},
    {"launcher-mismatch",
     "launcher-mismatch/option",
     Usual::dropped,
     {"use the options of the MPI that `mpirun --version` names: Open MPI has -x and -N, where MPICH and "
      "Intel MPI have -genv and -ppn"}},
    {"launcher-mismatch",
     "opal-init",
     Usual::dropped,
     {"use one Open MPI: set OPAL_PREFIX to the folder of the libmpi that the program loads (/opt/hpcx/ompi "
      "in NVIDIA's images), or unset it and remove the other from PATH and LD_LIBRARY_PATH"}},
    {"launcher-mismatch",
     "launcher-mismatch/",
     Usual::dropped,
     {"srun --mpi=pmix ..., or another type from `srun --mpi=list` that this MPI was built with",
      "PMIX_MCA_gds=hash for a container whose PMIx is of another version",
      "start it with the mpirun of the same MPI, inside the allocation"}},
    {"port-in-use",
     "gloo/transport",
     Usual::dropped,
     {"Gloo listens on one local port for each pair of ranks in each group: create fewer Gloo groups, or "
      "widen net.ipv4.ip_local_port_range"},
     "compare `ss -tan | wc -l` on that host, while the job starts, with `sysctl "
     "net.ipv4.ip_local_port_range`"},
    {"ssh-launch-failure",
     "no-agent",
     Usual::dropped,
     {"install an ssh client where mpirun runs (apt-get install openssh-client); Open MPI asks for one even "
      "on one host"}},
    {"ssh-launch-failure",
     "kubectl: ",
     Usual::dropped,
     {"mpirun --mca plm_rsh_no_tree_spawn 1 ..., so that only the launcher pod starts daemons"}},
    {"ssh-launch-failure",
     "ssh-launch-failure/pod",
     Usual::dropped,
     {"make `kubectl exec WORKER -- true` work from the launcher pod: it needs the right to create "
      "pods/exec, the API server, and the kubelet of the worker's node on port 10250"}},
    {"ssh-launch-failure",
     "Could not resolve",
     Usual::dropped,
     {"make each name in the host file resolve on the launching host; in Kubernetes, wait until the workers "
      "are ready and in DNS"}},
    {"ssh-launch-failure",
     "Host key verification",
     Usual::dropped,
     {"ssh-keyscan every host into ~/.ssh/known_hosts, or mpirun --mca plm_rsh_args '-o "
      "StrictHostKeyChecking=accept-new' ..."}},
    {"ssh-launch-failure",
     "no-daemon",
     Usual::dropped,
     {"install the same Open MPI in the same folder on every node, and start mpirun by its whole path"}},
    {"not-enough-slots",
     "'node:.*not-enough-slots/ray",
     Usual::dropped,
     {kVllmAddress, kFreeInRay},
     {},
     "no node of Ray's has both the address and the GPUs that the job asks for"},
    {"not-enough-slots", "not-enough-slots/ray", Usual::dropped, {kFreeInRay}},
    {"not-enough-slots",
     "Unable to create step|Unable to allocate res",
     Usual::dropped,
     {"ask srun for no more nodes, CPUs, GPUs and memory than the allocation or the partition has (`scontrol "
      "show job`)"}},
    {"collective-mismatch",
     "ddp-shapes",
     Usual::dropped,
     {"build the same model on every rank: look for sizes that depend on the rank's data, such as a "
      "vocabulary or a count of classes"}},
    {"collective-mismatch",
     "ddp-unused",
     Usual::dropped,
     {"use every parameter in the loss on every rank, or pass find_unused_parameters=True to "
      "DistributedDataParallel"}},
    {"collective-mismatch",
     "inconsistent 0 params",
     Usual::kept,
     {},
     "a count of 0 mostly means that the first collective failed: run `mpirun ... colldiag`, or try "
     "NCCL_P2P_DISABLE=1"},
    {"application-error",
     "ddp-twice",
     Usual::dropped,
     {"use activation checkpointing with use_reentrant=False, or pass static_graph=True to "
      "DistributedDataParallel"}},
    {"application-error",
     "pyxis: failed to import",
     Usual::dropped,
     {"check the image's name and enroot's credentials for its registry; the path of a .sqsh file must start "
      "with / or ./"}},
    {"application-error",
     "nccl-algorithm",
     Usual::dropped,
     {"unset NCCL_ALGO and NCCL_PROTO, in /etc/nccl.conf too; since NCCL 2.24, NCCL_ALGO=allreduce:NAME "
      "forces allreduce alone"}},
    {"application-error",
     "nccl-setting",
     Usual::dropped,
     {"correct that variable as the message says, or unset it"}},
    {"application-error",
     "privileged-port",
     Usual::dropped,
     {"choose a MASTER_PORT of 1024 or above, such as 29500: lower ones need root"}},
    {"application-error",
     "disk-full",
     Usual::dropped,
     {"free space where the job writes (`df -h`, `quota`), or move its checkpoints and caches"}},
    {"application-error",
     "application-error/(?:shell|no-script)",
     Usual::dropped,
     {"correct that command; its program and files must be there on every node, and inside the container"}},

    {"rank-stalled", "rank-stalled/horovod", Usual::dropped, {kSameSteps}},
    {"rank-stalled",
     "rank-stalled/jax",
     Usual::dropped,
     {"read that process's own log, and `dmesg -T` of its host: most often it has died"}},
    {"hang", "hang/horovod", Usual::dropped, {kSameSteps}},
    {"hang",
     "hang/xla|This thread has been waiting",
     Usual::dropped,
     {"make every process run the same computations in the same order", kNoP2p}},
    {"hang",
     "hang/server",
     Usual::dropped,
     {"if a step only needs longer, as to load or compile: raise the server's timeout (SGLang's is "
      "--watchdog-timeout)",
      kNoP2p}},
    {"hang",
     "hang/deepep",
     Usual::dropped,
     {"look for a rank that died or came late first; between hosts, check NVSHMEM_HCA_LIST and "
      "NVSHMEM_IB_GID_INDEX, and use the NVSHMEM release that this DeepEP asks for"}},
    {"hang", "Test timeout \\(", Usual::dropped, {kNoP2p}},
    {"rank-stalled", "saving", Usual::dropped, {kSlowCheckpoint}},
    {"hang", "saving", Usual::dropped, {kSlowCheckpoint}},
    {"hang", R"(SeqNum=[1-3],|clue/unfinished-table)", Usual::dropped, {kNoP2p, kLongerTimeout}},
    {"hang", "timed? ?out", Usual::dropped, {kLongerTimeout}},
    {"job-cancelled",
     "hangup",
     Usual::dropped,
     {"start the job in tmux or screen, or with setsid: torchrun passes a terminal's SIGHUP on even under "
      "nohup"}},
    {"worker-crash",
     "Cuda failure.*clue/(?:no-cuda-link|wsl)|" COLLDIAG_WSL ".*Cuda failure",
     Usual::dropped,
     {"NCCL_SHM_DISABLE=1 under WSL, GPUs cannot share pinned host memory", kNoCuMem}},
    {"worker-crash",
     "invalid permissions for mapped object",
     Usual::dropped,
     {"if MPI was given a GPU buffer, use a CUDA-aware MPI and UCX (`ucx_info -d | grep cuda`), and keep "
      "cuda_copy in UCX_TLS"}},
    {"worker-crash",
     "worker-crash/rendezvous",
     Usual::dropped,
     {"if another job shares the endpoint, give each its own port and --rdzv-id, or use torchrun "
      "--standalone"},
     "read the log of the node that holds the endpoint: it has ended first"},
    {"worker-crash",
     "initialization error",
     Usual::dropped,
     {"check the driver with `nvidia-smi`, and nvidia-fabricmanager on an NVSwitch host; do not fork a "
      "process that has used CUDA"}},
    {"worker-crash",
     "Cuda failure.*invalid argument",
     Usual::dropped,
     {kNoCuMemHost, "NCCL_P2P_DISABLE=1 NCCL then copies through host memory"}},
    {"worker-crash",
     "worker-crash/srun-launch",
     Usual::dropped,
     {},
     "read slurmd's log on that node (`scontrol show config | grep SlurmdLogFile`), and try `srun hostname` "
     "there"},
    {"worker-crash",
     "worker-crash/ray",
     Usual::dropped,
     {},
     "read the dead worker's own log in /tmp/ray/session_latest/logs, and `dmesg -T` of its node for an OOM "
     "kill"},
};

}  // namespace

std::span<const Advice> advice_table() {
  return kAdvice;
}

}  // namespace colldiag::diagnose::from_logs
