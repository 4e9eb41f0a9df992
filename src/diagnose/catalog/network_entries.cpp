#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"

namespace colldiag::diagnose {
namespace network_fixes {

using Fixes = std::vector<Fix>;

Fixes peer_unreachable(const Run&) {
  return {repair("check that the peer is alive and that `ip route get PEER` leaves by the right interface"),
          repair("allow TCP between the nodes on all ports in net.ipv4.ip_local_port_range, in both "
                 "directions (`nft list ruleset`, security groups, network policies)")};
}

Fixes mtu_mismatch(const Run&) {
  return {
      repair("give every node and switch port on the path one MTU: `ip link set dev IFACE mtu 1500`; "
             "check with `ping -M do -s 1472 PEER`")};
}

Fixes network_slow(const Run&) {
  return {
      repair("compare `ethtool IFACE`, `ethtool -S IFACE` and `tc qdisc show` with a good node; "
             "reseat or replace the cable")};
}

Fixes socket_interface(const Run&) {
  return {
      repair("set NCCL_SOCKET_IFNAME to an interface that joins the nodes and that each of them has "
             "(`ip -br addr`)")};
}

Fixes container_bridge(const Run& run) {
  return {restart_fix(run, {.docker = "--network=host",
                            .kubernetes = "hostNetwork: true",
                            .apptainer = "start the container without --net"})};
}

Fixes ib_retry_exceeded(const Run& run) {
  return {repair("check that the peer is alive, then both ports and their cables: `ibstat`, `perfquery`, "
                 "`ib_write_bw` between the two nodes"),
          repair("on RoCE, give all nodes the same GID type (NCCL_IB_GID_INDEX; see `show_gids`), MTU and "
                 "flow control"),
          setting_fix(run, FixKind::workaround, {{"NCCL_IB_TIMEOUT", "22"}},
                      "waits longer on a large or congested fabric")};
}

Fixes ib_local_protection(const Run& run) {
  return {setting_fix(run, FixKind::workaround, {{"NCCL_NET_GDR_LEVEL", "LOC"}},
                      "turns GPUDirect RDMA off, at a cost in bandwidth"),
          repair("on the host, load nvidia-peermem, and turn off PCIe ACS or boot with iommu=pt, so that the "
                 "adapter can reach GPU memory")};
}

Fixes ib_port_down(const Run&) {
  return {
      repair("check the cable and the switch port (`ibstat`, `iblinkinfo`); a port in INIT needs a "
             "subnet manager (`sminfo`)")};
}

Fixes ib_cable(const Run&) {
  return {
      repair("reseat or replace the cable or transceiver; `mlxlink -d DEVICE -c` shows the link's state")};
}

Fixes ib_config(const Run&) {
  return {
      repair("configure the port as on the other nodes (`ibv_devinfo -v`, `show_gids`), or leave it out "
             "with NCCL_IB_HCA=^DEVICE")};
}

Fixes ib_unused(const Run& run) {
  return {repair("install the verbs library and its providers where the job runs (libibverbs1 and "
                 "ibverbs-providers, or rdma-core)"),
          restart_fix(run, {.docker = "--device=/dev/infiniband --ulimit memlock=-1",
                            .kubernetes = "request the cluster's RDMA resource under resources.limits",
                            .host = "make /dev/infiniband visible and writable where the job runs; if the "
                                    "host lacks it, modprobe ib_uverbs"})};
}

Fixes gpudirect(const Run&) {
  return {
      repair("on the host: modprobe nvidia_peermem; or use NVIDIA's open kernel modules on Linux 5.12 or "
             "later, which offer dma-buf")};
}

Fixes same_network(const Run& run) {
  return {repair("give every host the same /dev/infiniband, verbs libraries and NCCL network plugin"),
          setting_fix(run, FixKind::workaround, {{"NCCL_NET", "Socket"}},
                      "on every host, at a cost in bandwidth")};
}

Fixes rdma_route(const Run& run) {
  return {repair("compare `show_gids` on both hosts, and set NCCL_IB_GID_INDEX to a RoCE v2 entry whose "
                 "address the peer can reach"),
          setting_fix(run, FixKind::workaround, {{"NCCL_CROSS_NIC", "0"}},
                      "if rails are not connected to each other")};
}

Fixes imex_channel(const Run& run) {
  return {restart_fix(run, {.docker = "-e NVIDIA_IMEX_CHANNELS=0",
                            .kubernetes = "claim a ComputeDomain's channel under resourceClaims",
                            .host = "start nvidia-imex, and create /dev/nvidia-caps-imex-channels/channel0"}),
          setting_fix(run, FixKind::workaround, {{"NCCL_MNNVL_ENABLE", "0"}},
                      "NCCL then uses the NICs between hosts")};
}

Fixes node_faulty(const Run&) {
  return {repair("drain the node, and run `colldiag --profile full` on it alone")};
}

Fixes nic_faulty(const Run&) {
  return {repair("check the adapter, its cable and its switch port (`ibstat`, `ethtool IFACE`, `dmesg`)")};
}

Fixes link_faulty(const Run&) {
  return {repair("check the switches and routes between these nodes (`ibtracert`, `traceroute`)")};
}

std::vector<Entry> tcp_entries() {
  return {
      {.id = "peer-unreachable",
       .layer = Layer::network,
       .title = "a node cannot reach another",
       .meaning = "Connections between some nodes are refused, dropped or have no route. NCCL and MPI hang "
                  "or abort at the first message between them.",
       .evidence =
           "TCP probes that fail twice, while the other nodes reach each other; or a connect error in a log.",
       .fixes = peer_unreachable,
       .settling_check = "read the peer's own log first; if it was alive, `mpirun ... colldiag --profile "
                         "host` tests every pair of hosts",
       .log_order = LogOrder::connection},
      {.id = "mtu-mismatch",
       .layer = Layer::network,
       .title = "nodes or switch ports disagree about the MTU",
       .meaning = "Where a hop silently drops packets above its MTU, start-up works and the first large "
                  "message hangs.",
       .evidence = "A transfer stalls with full-sized packets and passes with smaller ones; or the nodes' "
                   "MTUs differ.",
       .fixes = mtu_mismatch,
       .settling_check = "compare active_mtu in `ibv_devinfo`, and the MTU in `ip link`, on both hosts and "
                         "the switch between them",
       .factors = {Factor::mtu}},
      {.id = "network-slow",
       .layer = Layer::network,
       .title = "a node or a link is much slower than its peers",
       .meaning = "A collective runs at the speed of its slowest link, so one slow node slows the whole job.",
       .evidence =
           "Bandwidth far below that of the other pairs, measured again against nodes known to be fast.",
       .fixes = network_slow,
       .factors = {Factor::network_speed},
       .bottleneck_order = 5,
       .medium = Medium::network,
       .exclusion = Exclusion::on_warning},
      {.id = "socket-ifname-missing",
       .layer = Layer::settings,
       .title = "the network interface that was asked for does not exist",
       .meaning = "NCCL_SOCKET_IFNAME matches no running interface with an address, so NCCL cannot start, "
                  "even on one node.",
       .evidence = "NCCL's matching rules applied to each host's interfaces; or 'no socket interface found' "
                   "in a log.",
       .fixes = socket_interface,
       .settling_check = "`ip -br addr` on every host: each needs an interface that is up, has an address "
                         "and matches NCCL_SOCKET_IFNAME"},
      {.id = "wrong-socket-interface",
       .layer = Layer::settings,
       .title = "the chosen network interface does not connect the nodes",
       .meaning = "NCCL or MPI picks a bridge, a veth, loopback or another interface that the other nodes "
                  "cannot reach.",
       .evidence = "Probes fail on the chosen interface, and it has one address on several nodes or another "
                   "interface works.",
       .fixes = socket_interface,
       .settling_check = "set NCCL_SOCKET_IFNAME to the interface that `ip route get PEER` names: if the job "
                         "then runs, this is it",
       .consequences = {"peer-unreachable"},
       .factors = {Factor::interface}},
      {.id = "container-bridge-network",
       .layer = Layer::container,
       .title = "the container is on a bridge network private to its host",
       .meaning = "Ranks advertise addresses such as 172.17.0.2, which mean nothing on other hosts.",
       .evidence =
           "Probes fail, and the chosen interface is a veth with an address from a container runtime's pool.",
       .fixes = container_bridge,
       .settling_check = "`ip addr` in the container: if it shows none of the host's addresses and the job "
                         "spans hosts, this is it",
       .consequences = {"wrong-socket-interface", "peer-unreachable"},
       .factors = {Factor::interface, Factor::container_runtime}},
  };
}

std::vector<Entry> infiniband_entries() {
  return {
      {.id = "ib-retry-exceeded",
       .layer = Layer::network,
       .title = "an InfiniBand or RoCE peer stopped acknowledging packets",
       .meaning =
           "The adapter gave up resending. The peer has died, or the fabric loses packets between the two.",
       .evidence = "A completion with status 12 (IBV_WC_RETRY_EXC_ERR) in NCCL's or UCX's log.",
       .fixes = ib_retry_exceeded,
       .factors = {Factor::rdma_ports},
       .log_order = LogOrder::connection,
       .follows_dead_peer = true},
      {.id = "ib-local-protection-error",
       .layer = Layer::network,
       .title = "the network adapter is not permitted to access a registered buffer",
       .meaning =
           "Usually GPUDirect RDMA is blocked by PCIe ACS or an IOMMU, or its kernel module is missing.",
       .evidence = "A completion with status 4 (IBV_WC_LOC_PROT_ERR) in NCCL's or UCX's log.",
       .fixes = ib_local_protection,
       .settling_check =
           "run with NCCL_NET_GDR_LEVEL=LOC: if the job then works, the NIC cannot reach GPU memory"},
      {.id = "ib-port-down",
       .layer = Layer::hardware,
       .title = "an InfiniBand or RoCE port is not active",
       .meaning = "The node has fewer working ports than its peers, so NCCL runs slower or cannot connect.",
       .evidence = "Port states in /sys/class/infiniband, compared across nodes.",
       .fixes = ib_port_down,
       .bottleneck_order = 4,
       .medium = Medium::network},
      {.id = "ib-link-degraded",
       .layer = Layer::hardware,
       .title = "an InfiniBand or RoCE link runs below its peers' rate",
       .meaning = "The link came up with fewer lanes or at a lower speed than the same port on other nodes.",
       .evidence =
           "Port rates in /sys/class/infiniband, compared across nodes and across the rails of a node.",
       .fixes = ib_cable,
       .bottleneck_order = 4,
       .medium = Medium::network},
      {.id = "ib-link-errors",
       .layer = Layer::hardware,
       .title = "an InfiniBand or RoCE port counted errors during the run",
       .meaning =
           "A marginal cable or a lossy fabric causes retries, which slow a job and in the end break it.",
       .evidence = "Error counters in /sys/class/infiniband, read before and after the load.",
       .fixes = ib_cable},
      {.id = "ib-config-differs",
       .layer = Layer::network,
       .title = "an InfiniBand or RoCE port is configured differently from its peers",
       .meaning = "Ports with different link layers or GID types cannot talk to each other.",
       .evidence = "Link layers and GID tables in /sys/class/infiniband, compared across nodes and with "
                   "NCCL_IB_GID_INDEX.",
       .fixes = ib_config},
      {.id = "ib-unused",
       .layer = Layer::network,
       .title = "NCCL fell back to sockets although an InfiniBand or RoCE port is active",
       .meaning = "The job runs, at a fraction of the fabric's bandwidth.",
       .evidence = "The default NCCL trial reports the socket transport, and every host has an active port.",
       .fixes = ib_unused},
      {.id = "rdma-unreachable",
       .layer = Layer::network,
       .title = "two RDMA ports cannot connect",
       .meaning = "Their GIDs, routes, rails or partition keys do not lead to each other, so a queue pair "
                  "never becomes ready.",
       .evidence = "RDMA writes with NCCL's own GID that fail twice; or an error from connecting a queue "
                   "pair in a log.",
       .fixes = rdma_route,
       .settling_check = "`ib_write_bw -d DEVICE -x GID_INDEX` between the two ports",
       .factors = {Factor::rdma_ports},
       .log_order = LogOrder::connection},
      {.id = "gpudirect-unavailable",
       .layer = Layer::driver,
       .title = "the NIC cannot use GPU memory",
       .meaning = "Without nvidia_peermem or dma-buf, NCCL copies all RDMA traffic through host memory, at a "
                  "fraction of the bandwidth.",
       .evidence =
           "None of a rank's RDMA connections says GDRDMA, although a NIC shares a PCIe switch with its GPU.",
       .fixes = gpudirect,
       .settling_check = "`lsmod | grep nvidia_peermem` on the host",
       .bottleneck_order = 4,
       .medium = Medium::network},
      {.id = "net-transport-differs",
       .layer = Layer::settings,
       .title = "hosts chose different NCCL networks",
       .meaning = "A host that lacks RDMA devices or a plugin falls back to sockets, and cannot connect to "
                  "those that do not.",
       .evidence = "The network that NCCL says it uses, compared across ranks.",
       .fixes = same_network,
       .settling_check = "compare the 'Using network' lines of all hosts under NCCL_DEBUG=INFO",
       .factors = {Factor::rdma_ports}},
      {.id = "imex-channel-missing",
       .layer = Layer::container,
       .title = "the hosts share an NVLink domain, and the process has no IMEX channel",
       .meaning =
           "Multi-node NVLink shares memory through an IMEX channel. Without one, NCCL refuses to start.",
       .evidence = "GPUs of several hosts report one NVLink domain, and /dev/nvidia-caps-imex-channels is "
                   "empty; or NCCL says that MNNVL does not work.",
       .fixes = imex_channel,
       .settling_check =
           "`ls /dev/nvidia-caps-imex-channels` in the container, and `nvidia-imex-ctl -N` on the host"},
  };
}

std::vector<Entry> narrowing_entries() {
  return {
      {.id = "node-faulty",
       .layer = Layer::hardware,
       .title = "NCCL fails in every communicator that includes one node",
       .meaning = "The fault follows the node, whichever partner it is given.",
       .evidence = "Small NCCL communicators fail with the node and pass without it.",
       .fixes = node_faulty},
      {.id = "nic-faulty",
       .layer = Layer::hardware,
       .title = "NCCL fails through one node's network adapter",
       .meaning = "The node works alone, and fails with any other.",
       .evidence = "Small NCCL communicators against a good node, confined to each adapter port in turn.",
       .fixes = nic_faulty},
      {.id = "link-faulty",
       .layer = Layer::network,
       .title = "NCCL fails between nodes that each work with others",
       .meaning = "The fault is on the path between them: a switch, a cable or a route.",
       .evidence = "Their NCCL communicator fails again, while each passes with another partner.",
       .fixes = link_faulty},
  };
}

}  // namespace network_fixes

std::vector<Entry> network_entries() {
  std::vector<Entry> entries = network_fixes::tcp_entries();
  for (const auto& more : {network_fixes::infiniband_entries(), network_fixes::narrowing_entries()}) {
    entries.insert(entries.end(), more.begin(), more.end());
  }
  return entries;
}

}  // namespace colldiag::diagnose
