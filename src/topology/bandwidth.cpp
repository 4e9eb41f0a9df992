#include "colldiag/topology/bandwidth.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include <cmath>
#include "colldiag/base/text.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/topology/gpu_models.hpp"
#include "colldiag/topology/pcie.hpp"

namespace colldiag::topology {
namespace {

/// NCCL's rings reach about this share of a link's rate.
constexpr double kRingEfficiency = 0.8;

/// Floors, as shares of the links' rate.
constexpr double kNvLinkFloor = 0.72 * kRingEfficiency;
constexpr double kFewNvLinkRanksFloor = 0.55 * kRingEfficiency;
constexpr double kNvLinkPointToPointFloor = 0.25;
constexpr double kHopperPointToPointFloor = 0.56;
constexpr double kPcieSwitchFloor = 0.35;
constexpr double kPeerAccessFloor = 0.4;
constexpr double kCautiousPeerAccessFloor = 0.3;
constexpr double kHostMemoryFloor = 0.15;
constexpr double kCautiousNetworkFloor = 0.15;
constexpr double kNetworkPointToPointFloor = 0.2;
constexpr double kMultiNodeNvLinkFloor = 0.5;

/// An allreduce of eight GPUs that reduces in the NVSwitches (NVLS).
constexpr double kHopperNvlsFloor = 0.76;
constexpr double kBlackwellNvlsFloor = 0.70;

/// Between two hosts a tree crosses the network once. Beyond that, each doubling costs a little.
double network_floor(double hosts) {
  return hosts <= 2 ? 0.62 : 0.58 - 0.015 * std::log2(hosts);
}

/// An allreduce takes a tree, whose depth grows with the logarithm of the hosts. The other collectives take a
/// step for each rank.
double network_latency_us(const Workload& workload, double hosts) {
  return workload.collective == Collective::allreduce ? 200 + 130 * std::log2(hosts)
                                                      : 330 + 30.0 * workload.ranks;
}

/// Through host memory, the CPU and not the link sets the pace, and CPUs differ widely. These cap the floor.
constexpr double kHostMemoryGbsPerGpu = 2.5;
constexpr double kHostMemoryGbsPerHost = 8;
constexpr double kPcie5HostMemoryGbsPerGpu = 5;
constexpr double kPcie5Gts = 32;

/// Reducing inside the NVSwitches makes the bus bandwidth of an allreduce exceed the wire's.
constexpr double kInSwitchReductionGain = 1.15;

bool is_point_to_point(Collective collective) {
  return collective == Collective::alltoall || collective == Collective::sendrecv;
}

bool used(const Workload& workload, std::string_view transport) {
  return std::ranges::count(workload.transport.observed, transport) > 0;
}

std::optional<BandwidthModel> on_nvswitches(const Graph& graph, const Workload& workload) {
  std::optional<BandwidthModel> model;
  for (const std::string& bus_id : workload.gpus) {
    const TopologyGpu* gpu = graph.gpu(bus_id);
    const NvLinkWay way = graph.to_switches(bus_id);
    // A rank that sees only its own GPU cannot read the others' links; a board wires them all alike.
    if (gpu != nullptr && !gpu->nvlinks_up && way.count == 0) continue;
    if (gpu == nullptr || way.count == 0) return std::nullopt;
    const int links = std::max(way.count, full_nvlink_count(graph, *gpu));
    const double gbs = way.gbs / way.count * links;
    if (model && model->wire_gbs <= gbs) continue;
    const bool reduces_in_switch =
        gpu->compute_capability >= 90 && workload.collective == Collective::allreduce;
    model = {.links = fmt::format("{} NVLinks a GPU to the NVSwitches", links),
             .wire_gbs = gbs,
             .ceiling_share = reduces_in_switch ? kInSwitchReductionGain : 1};
  }
  return model;
}

/// Rings fill every link only of an even mesh: a pair, four GPUs all joined, or a cube. A GPU must reach more
/// than one other, or the mesh is just bridged pairs.
std::optional<BandwidthModel> on_mesh(const Graph& graph, const Workload& workload) {
  const std::size_t size = workload.gpus.size();
  if (!std::has_single_bit(size) || (size > 2 && is_point_to_point(workload.collective))) return std::nullopt;
  std::optional<NvLinkWay> each;
  for (const std::string& gpu : workload.gpus) {
    NvLinkWay total;
    std::size_t neighbours = 0;
    for (const std::string& other : workload.gpus) {
      const NvLinkWay way = graph.nvlink(gpu, other);
      if (way.count == 0 || way.switched) continue;
      total.count += std::min(way.count, 1000);
      total.gbs += way.gbs;
      ++neighbours;
    }
    // With half of the GPUs as neighbours of each, the mesh cannot fall into separate parts.
    if (2 * neighbours < size || (each && each->count != total.count)) return std::nullopt;
    each = total;
  }
  return BandwidthModel{.links = count_of(static_cast<std::size_t>(each->count), "direct NVLink") + " a GPU",
                        .wire_gbs = each->gbs};
}

/// 0 unless the workload is known or likely to reduce in the NVSwitches.
double nvls_floor(const Graph& graph, const Workload& workload, const BandwidthModel& model) {
  const bool offered = model.ceiling_share > 1 && workload.gpus.size() >= 8 && !workload.rings_only &&
                       workload.transport.requested == Transport::defaults;
  if (!offered || !(workload.transport.observed.empty() || used(workload, "nvls"))) return 0;
  return graph.gpu(workload.gpus[0])->compute_capability >= 100 ? kBlackwellNvlsFloor : kHopperNvlsFloor;
}

std::optional<BandwidthModel> over_nvlink(const Graph& graph, const Workload& workload) {
  std::optional<BandwidthModel> model = on_nvswitches(graph, workload);
  if (!model) model = on_mesh(graph, workload);
  if (!model) return std::nullopt;
  const bool point_to_point = is_point_to_point(workload.collective);
  const bool few = workload.gpus.size() < 4;
  model->floor_share = point_to_point ? kNvLinkPointToPointFloor : few ? kFewNvLinkRanksFloor : kNvLinkFloor;
  model->floor_share = std::max(model->floor_share, nvls_floor(graph, workload, *model));
  model->over_nvlink = true;
  // On a mesh, a broadcast or reduce reaches its speed late.
  const bool chained = has_root(workload.collective) && graph.to_switches(workload.gpus[0]).count == 0;
  model->latency_us = 40 + (chained ? 25.0 : 5.0) * workload.ranks;
  // Published only for Hopper's NVSwitches, where sends reach their speed late.
  if (point_to_point && !few && graph.to_switches(workload.gpus[0]).count > 0 &&
      graph.gpu(workload.gpus[0])->compute_capability == 90) {
    model->floor_share = kHopperPointToPointFloor;
    model->latency_us = 600;
  }
  if (!workload.transport.observed.empty() && !used(workload, "p2p") && !used(workload, "nvls"))
    model->bypassed = "NVLink";
  model->well_known = !point_to_point && !few;
  return model;
}

/// How far the traffic between a host's GPUs goes, nearest first.
enum class PciePath { switches, one_numa_node, numa_nodes, host_memory };

PciePath pcie_path(const Graph& graph, const Workload& workload) {
  const std::vector<std::string>& gpus = workload.gpus;
  const Transport requested = workload.transport.requested;
  if (gpus.size() == 1 || requested == Transport::shm || requested == Transport::socket ||
      used(workload, "shm"))
    return PciePath::host_memory;
  PciePath path = PciePath::switches;
  for (const std::string& bus_id : gpus) {
    const TopologyGpu* gpu = graph.gpu(bus_id);
    if (gpu != nullptr && lacks_peer_access(*gpu) && !used(workload, "p2p")) return PciePath::host_memory;
    if (bus_id == gpus[0]) continue;
    if (graph.refuses_peer_access(gpus[0], bus_id)) return PciePath::host_memory;
    const PcieRoute route = graph.pcie_route(gpus[0], bus_id);
    if (route.through_cpu())
      path = std::max(path, route.type == PathType::sys ? PciePath::numa_nodes : PciePath::one_numa_node);
  }
  return path;
}

/// `gts` is the speed of the slowest link on the path.
double pcie_floor(const Graph& graph, const Workload& workload, PciePath path, double gts, double wire_gbs) {
  const Transport requested = workload.transport.requested;
  // Sockets run at the speed of the CPU's cores, and forced peer access at that of the chipset.
  if (requested == Transport::socket ||
      (requested == Transport::p2p && path != PciePath::switches && workload.gpus.size() > 1))
    return 0;
  // The published tables are of one host. A virtual machine hides switches and sockets that GPUs share.
  const bool fitted = std::ssize(workload.gpus) == workload.ranks && requested != Transport::shm &&
                      !graph.topology().virtual_machine.value_or(false);
  // NCCL's use of peer access depends on the CPU and on its own version, so it must be seen.
  const bool peer_access = fitted && gts <= kPcie5Gts && path != PciePath::host_memory &&
                           workload.transport.observed == std::vector<std::string>{"p2p"};
  const bool point_to_point = is_point_to_point(workload.collective);
  if (peer_access && !point_to_point && path != PciePath::numa_nodes && !workload.gpus_guessed)
    return kPeerAccessFloor;
  if (path == PciePath::switches) return kPcieSwitchFloor;
  // Sends among more than two GPUs collapse in a healthy CPU.
  if (peer_access && (!point_to_point || workload.ranks == 2)) return kCautiousPeerAccessFloor;
  const double most_gbs =
      fitted && gts >= kPcie5Gts
          ? kPcie5HostMemoryGbsPerGpu
          : std::min(kHostMemoryGbsPerGpu, kHostMemoryGbsPerHost / static_cast<double>(workload.gpus.size()));
  return std::min(kHostMemoryFloor, most_gbs / wire_gbs);
}

std::optional<BandwidthModel> over_pcie(const Graph& graph, const Workload& workload) {
  const std::vector<std::string>& gpus = workload.gpus;
  const PciePath path = pcie_path(graph, workload);
  const bool through_cpu = path != PciePath::switches;
  std::map<int, int> gpus_below;
  for (const std::string& gpu : gpus) {
    if (capable_rate(graph.part(graph.find(gpu))).gbs <= 0 || uses_c2c(graph, graph.find(gpu)))
      return std::nullopt;
    for (const int part : graph.path_to_root(graph.find(gpu))) ++gpus_below[part];
  }
  BandwidthModel model{.latency_us = 100 + 10.0 * workload.ranks};
  double gts = INFINITY;
  for (const auto& [part, count] : gpus_below) {
    const PcieRate rate = capable_rate(graph.part(part));
    if (rate.gbs <= 0 || (!through_cpu && count == std::ssize(gpus))) continue;
    gts = std::min(gts, rate.gts);
    // A ring crosses a switch's uplink once; traffic through the host, or to all peers, once for each GPU.
    const int sharers = through_cpu || is_point_to_point(workload.collective) ? count : 1;
    if (model.wire_gbs > 0 && model.wire_gbs <= rate.gbs / sharers) continue;
    model.wire_gbs = rate.gbs / sharers;
    model.ceiling_share = sharers;
    model.links = fmt::format("PCIe {} above {}{}{}", describe(rate), graph.title(part),
                              sharers > 1 ? fmt::format(", shared by {} GPUs", sharers) : "",
                              through_cpu ? ", through the CPU" : "");
  }
  if (model.wire_gbs <= 0) return std::nullopt;
  model.floor_share = pcie_floor(graph, workload, path, gts, model.wire_gbs);
  // NVLinks that join only some of the GPUs can still lift the top of the range.
  for (const std::string& gpu : gpus) {
    if (gpu != gpus[0])
      model.ceiling_share = std::max(model.ceiling_share, graph.nvlink(gpus[0], gpu).gbs / model.wire_gbs);
  }
  return model;
}

std::optional<BandwidthModel> within_host(const Graph& graph, const Workload& workload) {
  const Transport requested = workload.transport.requested;
  if (requested == Transport::defaults || requested == Transport::p2p) {
    if (auto model = over_nvlink(graph, workload)) return model;
  }
  return over_pcie(graph, workload);
}

/// GB/s of the NICs that the workload's GPUs use. A GPU takes its own share of the host's NICs, or one.
BandwidthModel nics_of(const Graph& graph, const Workload& workload,
                       const std::vector<const TopologyNic*>& nics) {
  const std::size_t each =
      std::max<std::size_t>(1, nics.size() / std::max<std::size_t>(1, graph.topology().gpus.size()));
  const std::size_t count = workload.one_nic ? 1 : std::min(nics.size(), each * workload.gpus.size());
  double gbs = INFINITY;
  for (const TopologyNic* nic : nics) {
    // An adapter with two ports may have more of them than its PCIe link can fill.
    const double pcie_gbs = capable_rate(graph.part(graph.find(nic->bus_id))).gbs;
    gbs = std::min({gbs, nic->gbits / 8, pcie_gbs > 0 ? pcie_gbs : gbs});
  }
  return {.links = fmt::format("{} of {:.0f} Gb/s a host", count_of(count, "NIC"), gbs * 8),
          .wire_gbs = gbs * static_cast<double>(count)};
}

/// Whether the GPUs are of the kind for which clusters' figures are published: Ampere or later, on NVLink or
/// Grace.
bool is_training_gpu(const Graph& graph, const std::string& bus_id) {
  const TopologyGpu* gpu = graph.gpu(bus_id);
  return gpu != nullptr && gpu->compute_capability >= 80 &&
         (is_nvlink_module(*gpu) || gpu->nvlinks_up >= 12 || uses_c2c(graph, graph.find(bus_id)));
}

std::optional<BandwidthModel> over_network(const Graph& graph, const Workload& workload, double hosts) {
  const bool on_sockets = used(workload, "socket") || workload.transport.requested == Transport::socket;
  std::vector<const TopologyNic*> nics = data_nics(graph.topology(), on_sockets ? "" : workload.hca);
  const bool judged = !nics.empty() && workload.transport.requested != Transport::socket;
  for (const TopologyNic& nic : graph.topology().nics) {
    if (on_sockets && nic.gbits > 0 && nic.up.value_or(true) && (nics.empty() || nic.gbits > nics[0]->gbits))
      nics = {&nic};
  }
  if (nics.empty()) return std::nullopt;

  BandwidthModel model = nics_of(graph, workload, nics);
  const bool published = is_training_gpu(graph, workload.gpus[0]) && !workload.one_nic && !on_sockets;
  model.floor_share = published ? network_floor(hosts) : kCautiousNetworkFloor;
  if (is_point_to_point(workload.collective))
    model.floor_share =
        std::min(model.floor_share, kNetworkPointToPointFloor) / static_cast<double>(workload.gpus.size());
  if (on_sockets)
    model.floor_share =
        judged ? std::min(2 * model.floor_share, 0.3 * nics[0]->gbits / 8 / model.wire_gbs) : 0;
  model.latency_us = network_latency_us(workload, hosts);
  model.ceiling_share = workload.collective == Collective::allreduce ? 2.0 : 1.0;
  model.bypassed = judged && on_sockets ? "RDMA" : "";
  model.over_network = true;
  return model;
}

/// One NVLink domain spans the hosts, as in a GB200 rack.
std::optional<BandwidthModel> over_multi_node_nvlink(const Graph& graph, const Workload& workload) {
  std::optional<BandwidthModel> model = on_nvswitches(graph, workload);
  if (!model) return std::nullopt;
  model->links += " that join the hosts";
  model->floor_share =
      is_point_to_point(workload.collective) ? kNvLinkPointToPointFloor / 2 : kMultiNodeNvLinkFloor;
  model->latency_us = 100 + 5.0 * workload.ranks;
  model->over_nvlink = true;
  return model;
}

}  // namespace

ExpectedPoint BandwidthModel::at(std::uint64_t bytes, const Workload& workload) const {
  constexpr double kMinLatencyUs = 3;
  const double moved = static_cast<double>(bytes) * bus_factor(workload.collective, workload.ranks);
  const double transfer_us = moved / (wire_gbs * kRingEfficiency * 1e3);
  return {.bytes = bytes,
          .low_gbs = wire_gbs * floor_share * transfer_us / (transfer_us + latency_us),
          .high_gbs = std::min(wire_gbs * ceiling_share, moved / (kMinLatencyUs * 1e3))};
}

std::string BandwidthModel::reasoning() const {
  const std::string rate = fmt::format("{}: {} each way", links, format_gbs(wire_gbs));
  if (floor_share == 0) return rate + "; no floor is set, as the CPU and not the link limits this transport";
  return fmt::format(
      "{}; a healthy machine reaches {:.0f}% of that on large messages{}, less {:.0f} us an operation", rate,
      100 * floor_share, well_known ? "" : " (a cautious figure)", latency_us);
}

std::optional<BandwidthModel> model_bandwidth(const Graph& graph, const Workload& workload) {
  if (workload.ranks < 2 || workload.gpus.empty()) return std::nullopt;
  const bool alone = workload.gpus.size() == 1;
  std::optional<BandwidthModel> local = alone ? over_pcie(graph, workload) : within_host(graph, workload);
  if (local && !(local->wire_gbs > 0)) return std::nullopt;
  if (std::ssize(workload.gpus) >= workload.ranks) return local;

  const bool used_nics = workload.transport.requested == Transport::socket ||
                         (workload.transport.observed.empty() && !workload.one_nvlink_domain) ||
                         used(workload, "socket") || used(workload, "ib") || used(workload, "net");
  if (!used_nics) return over_multi_node_nvlink(graph, workload);
  const double hosts = workload.ranks / static_cast<double>(workload.gpus.size());
  std::optional<BandwidthModel> network = over_network(graph, workload, hosts);
  // A lone GPU of a training machine has a NIC beside it, and sends nothing through the CPU.
  if (network && alone && is_training_gpu(graph, workload.gpus[0])) return network;
  if (!network || !local) return std::nullopt;
  // The slower of the two limits the job. NCCL's rings across hosts reach less of NVLink than one host does.
  const double local_floor = local->wire_gbs * std::min(local->floor_share, network_floor(hosts));
  if (local_floor < network->wire_gbs * network->floor_share) {
    network->floor_share = local_floor / network->wire_gbs;
    network->links += ", behind " + local->links;
  }
  network->over_nvlink = local->over_nvlink;
  return network;
}

bool may_manage_nvswitches(const Topology& machine, double gbits) {
  return gbits <= 100 && std::ranges::any_of(machine.gpus, [](const TopologyGpu& gpu) {
           return gpu.compute_capability >= 100 && is_nvlink_module(gpu);
         });
}

std::vector<const TopologyNic*> data_nics(const Topology& machine, const std::string& hca) {
  std::vector<const TopologyNic*> nics;
  double fastest = 0;
  // A list that names no EFA device, such as the user's own NCCL_IB_HCA, says nothing of them.
  const auto names_efa = [](const std::string& text) {
    return contains(text, "rdmap") || contains(text, "efa");
  };
  for (const TopologyNic& nic : machine.nics) {
    const bool admitted = nic.names.empty() || (names_efa(nic.names[0]) && !names_efa(hca)) ||
                          hca_list_admits(hca, nic.names[0]);
    if (!nic.rdma.value_or(false) || !nic.up.value_or(true) || nic.gbits <= 0 || !admitted ||
        may_manage_nvswitches(machine, nic.gbits))
      continue;
    nics.push_back(&nic);
    fastest = std::max(fastest, nic.gbits);
  }
  std::erase_if(nics, [&](const TopologyNic* nic) { return nic->gbits < fastest; });
  return nics;
}

}  // namespace colldiag::topology
