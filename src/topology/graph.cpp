#include "colldiag/topology/graph.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"

namespace colldiag::topology {

std::vector<int> PcieRoute::parts() const {
  std::vector<int> all = up;
  if (top != kNoPart) all.push_back(top);
  all.insert(all.end(), down.rbegin(), down.rend());
  return all;
}

std::vector<int> PcieRoute::below_top() const {
  std::vector<int> all = up;
  all.insert(all.end(), down.rbegin(), down.rend());
  return all;
}

Graph::Graph(const Topology& topology) : topology_(topology) {
  for (int i = 0; i < size(); ++i) {
    if (!part(i).bus_id.empty()) parts_.emplace(part(i).bus_id, i);
  }
  for (const TopologyGpu& device : topology.gpus) {
    if (device.numa) numa_.emplace(device.bus_id, *device.numa);
  }
  for (const TopologyNic& device : topology.nics) {
    if (device.numa) numa_.emplace(device.bus_id, *device.numa);
  }
  for (const NvLinkBundle& bundle : topology.nvlinks) {
    bundles_.emplace(bundle.gpu, &bundle);
    if (bundle.end == NvLinkEnd::gpu) bundles_.emplace(bundle.peer, &bundle);
  }
}

const TopologyPart& Graph::part(int index) const {
  static const TopologyPart none;
  return index >= 0 && index < size() ? topology_.parts[static_cast<std::size_t>(index)] : none;
}

int Graph::parent(int index) const {
  const int above = part(index).parent;
  return above >= 0 && above < index ? above : kNoPart;
}

int Graph::find(const std::string& bus_id) const {
  const auto found = parts_.find(bus_id);
  return found == parts_.end() ? kNoPart : found->second;
}

const TopologyGpu* Graph::gpu(const std::string& bus_id) const {
  const auto found = std::ranges::find(topology_.gpus, bus_id, &TopologyGpu::bus_id);
  return found == topology_.gpus.end() ? nullptr : &*found;
}

const NumaNode* Graph::numa_node(const std::string& bus_id) const {
  const auto id = numa_.find(bus_id);
  if (id == numa_.end()) return nullptr;
  const auto found = std::ranges::find(topology_.numa_nodes, id->second, &NumaNode::id);
  return found == topology_.numa_nodes.end() ? nullptr : &*found;
}

std::vector<int> Graph::path_to_root(int index) const {
  std::vector<int> parts;
  for (; index != kNoPart; index = parent(index)) parts.push_back(index);
  return parts;
}

std::string Graph::title(int index) const {
  const TopologyPart& named = part(index);
  if (named.bus_id.empty()) return named.name;
  const bool numbered = named.kind == PartKind::gpu || named.kind == PartKind::nic;
  return numbered ? fmt::format("{} ({})", named.name, named.bus_id) : named.name + " " + named.bus_id;
}

std::string Graph::title(const std::string& bus_id) const {
  const int index = find(bus_id);
  return index == kNoPart ? bus_id : title(index);
}

std::string Graph::place(int index) const {
  std::vector<std::string> steps;
  for (const int above : path_to_root(index)) {
    if (part(above).kind != PartKind::machine) steps.insert(steps.begin(), title(above));
  }
  return join(steps, " > ");
}

std::vector<const NvLinkBundle*> Graph::switch_links(const std::string& gpu) const {
  std::vector<const NvLinkBundle*> links;
  for (auto [at, end] = bundles_.equal_range(gpu); at != end; ++at) {
    if (at->second->end == NvLinkEnd::nvswitch) links.push_back(at->second);
  }
  return links;
}

NvLinkWay Graph::to_switches(const std::string& gpu) const {
  NvLinkWay way{.switched = true};
  for (const NvLinkBundle* bundle : switch_links(gpu)) {
    way.count += std::clamp(bundle->count, 0, 1000);
    way.gbs += bundle->gbs;
  }
  return way;
}

NvLinkWay Graph::nvlink(const std::string& a, const std::string& b) const {
  if (a == b) return {};
  for (auto [at, end] = bundles_.equal_range(a); at != end; ++at) {
    const NvLinkBundle& bundle = *at->second;
    if (bundle.end == NvLinkEnd::gpu && (bundle.gpu == b || bundle.peer == b))
      return {bundle.count, bundle.gbs};
  }
  // The switches of two baseboards are trunked together, so all of a host's NVSwitches are one fabric.
  const NvLinkWay narrower = std::ranges::min(to_switches(a), to_switches(b), {}, &NvLinkWay::count);
  return narrower.count > 0 ? narrower : NvLinkWay{};
}

PcieRoute Graph::pcie_route(const std::string& a, const std::string& b) const {
  PcieRoute route{.up = path_to_root(find(a)), .down = path_to_root(find(b))};
  while (!route.up.empty() && !route.down.empty() && route.up.back() == route.down.back()) {
    route.top = route.up.back();
    route.up.pop_back();
    route.down.pop_back();
  }
  const PartKind top = part(route.top).kind;
  const NumaNode* node_a = numa_node(a);
  const NumaNode* node_b = numa_node(b);
  if (top > PartKind::host_bridge) {
    const auto is_switch = [&](int index) { return part(index).kind == PartKind::pci_switch; };
    route.type = std::ranges::count_if(route.parts(), is_switch) > 1 ? PathType::pxb : PathType::pix;
  } else if (node_a != nullptr && node_b != nullptr) {
    route.type = node_a == node_b ? PathType::phb : PathType::sys;
  } else {
    route.type = top >= PartKind::numa || topology_.numa_nodes.size() < 2 ? PathType::phb : PathType::sys;
  }
  return route;
}

bool Graph::refuses_peer_access(const std::string& a, const std::string& b) const {
  return std::ranges::any_of(topology_.peer_refusals, [&](const PeerRefusal& refusal) {
    return std::minmax(refusal.a, refusal.b) == std::minmax(a, b);
  });
}

}  // namespace colldiag::topology
