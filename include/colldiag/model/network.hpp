#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/base/fields.hpp"
#include "colldiag/base/index.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/model/job_name.hpp"

namespace colldiag {

struct NetworkSettings {
  bool all_pairs = false;       ///< test every pair for reachability, however many nodes there are
  Duration probe_timeout{1.5};  ///< of silence, before a TCP probe fails; twice that when it is repeated
  double slow_fraction = 0.3;   ///< a pair is slow below this share of its peers' TCP bandwidth
  bool localise = true;         ///< narrow a failed NCCL job down with smaller communicators
  bool rdma = true;             ///< probe each RDMA port that NCCL would use
  bool through_nics = false;    ///< on a single host, also sweep NCCL through its RDMA NICs
  COLLDIAG_FIELDS(all_pairs, probe_timeout, slow_fraction, localise, rdma, through_nics)
};

/// One address of a network interface. An interface without any appears once, with an empty address.
struct Interface {
  std::string name;
  std::string address;
  int prefix = 0;  ///< the length of the subnet's prefix, in bits
  bool running = true;
  int mtu = 0;
  std::string driver;  ///< such as "mlx5_core", "veth" or "bridge"
  int speed_mbps = 0;  ///< 0 if the driver does not say
  COLLDIAG_FIELDS(name, address, prefix, running, mtu, driver, speed_mbps)
};

struct IbGid {
  int index = 0;
  std::string gid;
  std::string type;  ///< such as "RoCE v2"
  COLLDIAG_FIELDS(index, gid, type)
};

/// A port of an InfiniBand or RoCE adapter, as sysfs shows it.
struct IbPort {
  std::string device;
  int port = 1;
  std::string state;           ///< "ACTIVE", "INIT", "DOWN", ...
  std::string physical_state;  ///< "LinkUp", "Polling", "Disabled", ...
  double rate_gbps = 0;
  std::string link_layer;  ///< "InfiniBand" or "Ethernet"; "Unknown" on EFA
  std::string netdev;
  int mtu = 0;                                        ///< of `netdev`; sysfs does not show the port's own
  std::vector<IbGid> gids;                            ///< those that are set
  std::map<std::string, std::uint64_t> errors;        ///< error counters before the load
  std::map<std::string, std::uint64_t> errors_after;  ///< and after it
  bool spare = false;                                 ///< it manages NVSwitches
  std::string bus_id;
  std::string physical_function;  ///< of an SR-IOV function: its adapter's device, if sysfs shows that
  bool withheld = false;          ///< its file in /dev/infiniband is missing or cannot be opened
  bool emulated = false;          ///< Soft-RoCE or SoftiWARP, whose speed is the CPU's
  double pcie_gbs = 0;            ///< what its PCIe link carries; 0 if that is unknown
  int sm_lid = 0;                 ///< of its InfiniBand subnet's manager
  COLLDIAG_FIELDS(device, port, state, physical_state, rate_gbps, link_layer, netdev, mtu, gids, errors,
                  errors_after, spare, bus_id, physical_function, withheld, emulated, pcie_gbs, sm_lid)

  bool active() const { return state == "ACTIVE"; }
};

/// The network as a host's first rank sees it.
struct HostNetwork {
  std::string host;
  int rank = 0;
  std::vector<Interface> interfaces;  ///< in the order of getifaddrs(3), which decides NCCL's choice
  std::vector<IbPort> ib_ports;
  bool verbs_devices = false;  ///< /dev/infiniband holds the devices that NCCL opens
  COLLDIAG_FIELDS(host, rank, interfaces, ib_ports, verbs_devices)
};

/// A position in Survey::endpoints, or in Narrowing::nodes.
using NodeId = Index<struct NodeTag>;

/// How a probe ended.
enum class ProbeOutcome {
  pass,
  refused,    ///< the connection was answered with a reset
  no_route,   ///< a kernel or a router said that there is no way
  dropped,    ///< nothing answered
  closed,     ///< it connected, and was cut off or answered by another program
  stalled,    ///< it connected, and data of no size got through
  too_large,  ///< small packets pass and full-sized ones are dropped
  corrupt,
};
constexpr auto names_of(ProbeOutcome) {
  return std::array{"pass", "refused", "no-route", "dropped", "closed", "stalled", "too-large", "corrupt"};
}

/// One connection, and the data sent down it.
struct Probe {
  NodeId from;
  NodeId to;
  ProbeOutcome outcome = ProbeOutcome::pass;
  bool timed = false;
  bool again = false;  ///< run to confirm or clear a suspicion
  double gbs = 0;
  double latency_us = 0;
  int passing_mtu = 0;  ///< if too large: the largest packets that were seen to pass
  std::string error;
  double cpu_wait = 0;  ///< the share of the timed transfer that its two ends spent waiting for a CPU
  double loss = 0;      ///< the share of its segments that were sent again
  COLLDIAG_FIELDS(from, to, outcome, timed, again, gbs, latency_us, passing_mtu, error, cpu_wait, loss)
};

/// One host's place on a network.
struct Endpoint {
  std::string host;
  int rank = 0;
  Interface interface;
  bool silent = false;  ///< its workers did not report, so that probes of it say nothing about the network
  COLLDIAG_FIELDS(host, rank, interface, silent)
};

/// The TCP probes of one network: one interface on each of some hosts.
struct Survey {
  JobName job;
  bool primary = false;  ///< NCCL's first choice, which every NCCL job needs
  bool nccl = false;     ///< NCCL's socket transport may use it
  bool mpi = false;      ///< MPI's TCP transport may use it
  std::string ifname;    ///< the NCCL_SOCKET_IFNAME that selects it on every host; empty if none does
  std::vector<Endpoint> endpoints;
  std::vector<Probe> probes;      ///< of an all-pairs test of a large cluster, only the failures are kept
  std::uint64_t connections = 0;  ///< probes made, kept or not
  std::string cut_short;          ///< why the run ended before the survey did
  COLLDIAG_FIELDS(job, primary, nccl, mpi, ifname, endpoints, probes, connections, cut_short)
};

/// The ranks that NCCL takes to be on one machine: those of a host, or of one NCCL_HOSTID.
struct NcclNode {
  std::string name;
  std::vector<int> ranks;
  COLLDIAG_FIELDS(name, ranks)
};

/// One NCCL communicator over some of the nodes.
struct GroupTest {
  std::vector<NodeId> nodes;
  bool passed = false;
  bool again = false;    ///< run to confirm or clear a suspicion
  double gbs = 0;        ///< bus bandwidth at the largest size
  std::string nic;       ///< the adapter port that it was confined to, if any
  std::string detail;    ///< how it failed
  bool corrupt = false;  ///< it gave wrong data, which no later pass outweighs
  COLLDIAG_FIELDS(nodes, passed, again, gbs, nic, detail, corrupt)
};

/// The search for the nodes that made a whole NCCL job fail or run slowly.
struct Narrowing {
  JobName job;
  bool slow = false;  ///< the job passed, and the search compares speeds
  std::vector<NcclNode> nodes;
  std::vector<GroupTest> tests;
  std::optional<bool> rest_passed;  ///< whether the job passed without every node that is blamed
  COLLDIAG_FIELDS(job, slow, nodes, tests, rest_passed)
};

/// Why a port could not be made ready to connect.
enum class RdmaObstacle { no_library, no_device_node, no_provider, memlock, empty_gid, other };
constexpr auto names_of(RdmaObstacle) {
  return std::array{"no-library", "no-device-node", "no-provider", "memlock", "empty-gid", "other"};
}

struct RdmaPortFault {
  std::string host;
  std::string port;
  RdmaObstacle obstacle = RdmaObstacle::other;
  std::string error;
  COLLDIAG_FIELDS(host, port, obstacle, error)
};

/// A failed pair of one rail, tried again with another GID index or a smaller MTU.
struct RdmaAlternative {
  JobName job;  ///< the rail's
  std::optional<int> gid_index;
  int mtu = 0;
  bool passed = false;
  NodeId at;  ///< the endpoint that has the GID at `gid_index`; its peer used its own of that kind
  COLLDIAG_FIELDS(job, gid_index, mtu, passed, at)
};

/// Whether a port can register GPU memory, as GPUDirect RDMA needs.
struct GpuRegistration {
  std::string host;
  std::string port;
  std::string way;    ///< "nvidia_peermem" or "dma-buf"; empty if neither works
  std::string error;  ///< then, what each gave
  COLLDIAG_FIELDS(host, port, way, error)
};

/// In these surveys an endpoint's interface is a port, such as "mlx5_0:1".
struct RdmaEvidence {
  std::vector<RdmaPortFault> faults;
  std::vector<Survey> rails;
  std::optional<Survey> cross_rail;  ///< rails of a host against other rails of a second host
  std::vector<RdmaAlternative> alternatives;
  std::vector<GpuRegistration> gpu_memory;
  COLLDIAG_FIELDS(faults, rails, cross_rail, alternatives, gpu_memory)
};

struct NetworkEvidence {
  std::vector<HostNetwork> hosts;
  std::vector<Survey> surveys;
  std::optional<Narrowing> narrowing;
  int rounds = 0;                          ///< sets of tests that ran at once, TCP and NCCL
  std::optional<Narrowing> gpu_narrowing;  ///< within one host: each node is one rank
  RdmaEvidence rdma;
  COLLDIAG_FIELDS(hosts, surveys, narrowing, rounds, gpu_narrowing, rdma)
};

}  // namespace colldiag
