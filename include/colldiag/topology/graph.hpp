#pragma once

#include <map>
#include <string>
#include <vector>

#include "colldiag/model/topology.hpp"

namespace colldiag::topology {

/// An index of Topology::parts that stands for none.
inline constexpr int kNoPart = -1;

/// The NVLinks that join two GPUs.
struct NvLinkWay {
  int count = 0;
  double gbs = 0;
  bool switched = false;
};

/// The way between two devices through the PCIe tree.
struct PcieRoute {
  PathType type = PathType::sys;
  std::vector<int> up;    ///< from the first device up to, but without, `top`
  std::vector<int> down;  ///< the same from the second device
  int top = kNoPart;

  /// Every part from one end to the other.
  std::vector<int> parts() const;

  /// The parts whose link to their parent is crossed.
  std::vector<int> below_top() const;

  bool through_cpu() const { return type >= PathType::phb; }
};

/// Answers questions about a Topology, which must outlive it. A saved run may hold anything, so a part or
/// a bus id that leads nowhere gives an empty answer.
class Graph {
 public:
  explicit Graph(const Topology& topology);
  explicit Graph(Topology&&) = delete;  ///< it keeps a reference

  const Topology& topology() const { return topology_; }
  int size() const { return static_cast<int>(topology_.parts.size()); }
  const TopologyPart& part(int index) const;
  int parent(int index) const;
  int find(const std::string& bus_id) const;
  const TopologyGpu* gpu(const std::string& bus_id) const;
  const NumaNode* numa_node(const std::string& bus_id) const;

  /// A part and its ancestors, nearest first.
  std::vector<int> path_to_root(int index) const;

  /// "GPU 1 (0000:05:00.0)", "PCIe switch 0000:01:00.0", "NUMA 0".
  std::string title(int index) const;
  std::string title(const std::string& bus_id) const;

  /// "Package 0 > NUMA 0 > HostBridge > PCIBridge 0000:00:1c.0 > GPU 1 (0000:05:00.0)".
  std::string place(int index) const;

  /// A GPU's NVLinks to switches, one by one and summed.
  std::vector<const NvLinkBundle*> switch_links(const std::string& gpu) const;
  NvLinkWay to_switches(const std::string& gpu) const;

  NvLinkWay nvlink(const std::string& a, const std::string& b) const;
  PcieRoute pcie_route(const std::string& a, const std::string& b) const;

  /// NVLink where there is one, and PCIe otherwise.
  TopologyPath path(const std::string& a, const std::string& b) const;

  bool refuses_peer_access(const std::string& a, const std::string& b) const;

 private:
  const Topology& topology_;
  std::map<std::string, int> parts_;
  std::map<std::string, int> numa_;
  std::multimap<std::string, const NvLinkBundle*> bundles_;  ///< by GPU; a direct bundle under both ends
};

/// The paths of every pair of GPUs, then of every GPU to every NIC that has a bus id.
std::vector<TopologyPath> all_paths(const Topology& topology);

}  // namespace colldiag::topology
