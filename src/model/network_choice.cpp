#include "colldiag/model/network_choice.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>

#include <fmt/format.h>
#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"

namespace colldiag {
namespace {

constexpr std::size_t kMaxNcclInterfaces = 16;

/// A value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA: prefixes with optional ports, after an optional "^" that
/// inverts the list and an optional "=" that makes the names exact.
class NameFilter {
 public:
  explicit NameFilter(std::string_view text) {
    inverted_ = text.starts_with('^');
    text.remove_prefix(inverted_ ? 1 : 0);
    exact_ = text.starts_with('=');
    entries_ = split(text.substr(exact_ ? 1 : 0), ",");
  }

  bool admits(const std::string& name, std::optional<int> port = {}) const {
    const auto matches = [&](const std::string& entry) {
      const std::vector<std::string> parts = split(entry, ":");
      if (parts.empty() || !(exact_ ? name == parts[0] : name.starts_with(parts[0]))) return false;
      return !port || parts.size() < 2 || contains(entry, parts[0] + "::") || parse_int(parts[1]) == *port;
    };
    return (entries_.empty() || std::any_of(entries_.begin(), entries_.end(), matches)) != inverted_;
  }

 private:
  bool inverted_ = false;
  bool exact_ = false;
  std::vector<std::string> entries_;
};

/// The first address of each interface that `wanted` accepts.
template <class Predicate>
std::vector<Interface> first_addresses(const std::vector<Interface>& interfaces, Predicate wanted) {
  std::vector<Interface> chosen;
  std::set<std::string> seen;
  for (const Interface& interface : interfaces) {
    const bool usable = !interface.address.empty() && interface.address != "::1";
    if (usable && wanted(interface) && seen.insert(interface.name).second) chosen.push_back(interface);
  }
  return chosen;
}

std::vector<Interface> named_by(const std::vector<Interface>& interfaces, std::string_view list) {
  const NameFilter filter(list);
  std::vector<Interface> chosen =
      first_addresses(interfaces, [&](const auto& i) { return filter.admits(i.name); });
  if (chosen.size() > kMaxNcclInterfaces) chosen.resize(kMaxNcclInterfaces);
  return chosen;
}

/// The interface on the subnet of NCCL_COMM_ID, if that gives the address as a number.
std::vector<Interface> towards_comm_id(const HostNetwork& host, const Settings& settings) {
  const std::string id = value_of(settings, "NCCL_COMM_ID");
  const std::vector<std::string> parts = split(id, id.starts_with('[') ? "[]%" : ":");
  if (parts.empty()) return {};
  std::vector<Interface> found = first_addresses(host.interfaces, [&](const Interface& i) {
    return in_subnet(parts[0], i.address + "/" + std::to_string(i.prefix));
  });
  if (found.size() > 1) found.resize(1);
  return found;
}

/// Whether a list of Open MPI's, of names and networks, holds the interface.
bool in_mpi_list(const std::string& list, const Interface& interface) {
  const std::vector<std::string> entries = split(list, ", ");
  return std::any_of(entries.begin(), entries.end(), [&](const std::string& entry) {
    return entry == interface.name || in_subnet(interface.address, entry);
  });
}

/// Without PCI addresses, mlx5_8 comes before mlx5_10.
bool in_pci_order(const IbPort* a, const IbPort* b) {
  if (a->bus_id.empty() != b->bus_id.empty()) return b->bus_id.empty();
  if (a->bus_id != b->bus_id) return a->bus_id < b->bus_id;
  return a->device == b->device ? a->port < b->port : strverscmp(a->device.c_str(), b->device.c_str()) < 0;
}

/// An InfiniBand GID that a router can reach holds a floating LID in its third word.
int routable_gid_index(const IbPort& port, const Settings& settings) {
  const std::int64_t index = nccl_number(settings, "NCCL_IB_ROUTABLE_FLID_GID_INDEX").value_or(1);
  const auto gid = std::ranges::find(port.gids, index, &IbGid::index);
  const std::vector<std::string> words = split(gid == port.gids.end() ? "" : gid->gid, ":");
  return words.size() == 8 && parse_int(words[2], 16).value_or(0) != 0 ? gid->index : 0;
}

/// NCCL ignores a range that has no mask, is malformed, or is of the other family.
std::string address_range(const Settings& settings, bool ipv4) {
  const std::string range = value_of(settings, "NCCL_IB_ADDR_RANGE");
  const std::string address = range.substr(0, range.find('/'));
  return is_ipv6(address) != ipv4 && in_subnet(address, range) ? range : "";
}

std::vector<int> gids_like(const IbGid& model, const IbPort& port) {
  const auto kind = [](const IbGid& gid) {
    return std::tuple(gid.type, is_ipv4_gid(gid), gid.gid.starts_with("fe80:"));
  };
  std::vector<int> indices;
  for (const IbGid& gid : port.gids) {
    if (kind(gid) == kind(model)) indices.push_back(gid.index);
  }
  return indices;
}

/// A pod sees all of its host's adapters in sysfs, and can open only those that it was given.
void keep_those_given(std::vector<const IbPort*>& ports) {
  if (std::ranges::any_of(ports, [](const IbPort* port) { return port->active() && !port->withheld; }))
    std::erase_if(ports, [](const IbPort* port) { return port->withheld; });
}

}  // namespace

const Settings& settings_of(const Run& run, const HostNetwork& host) {
  static const Settings kNone;
  const RankFacts* facts = find_rank(run, host.rank);
  return facts == nullptr ? kNone : facts->settings;
}

std::vector<Interface> usable_interfaces(const HostNetwork& host, const Settings& settings) {
  const std::string family = value_of(settings, "NCCL_SOCKET_FAMILY");
  return first_addresses(host.interfaces, [&](const Interface& interface) {
    return interface.running && family != (is_ipv6(interface.address) ? "AF_INET" : "AF_INET6");
  });
}

std::vector<Interface> nccl_interfaces(const HostNetwork& host, const Settings& settings) {
  const std::vector<Interface> usable = usable_interfaces(host, settings);
  const std::vector<Interface> towards_root = towards_comm_id(host, settings);
  const std::string asked = value_of(settings, kSocketIfname);
  const bool is_set = asked.size() > 1;  // NCCL ignores a value of one character
  std::vector<Interface> chosen = named_by(usable, is_set ? asked : "ib");
  if (!is_set && chosen.empty()) chosen = towards_root;
  for (const char* fallback : {"^docker,lo,virbr", "docker", "lo", "virbr"}) {
    if (!is_set && chosen.empty()) chosen = named_by(usable, fallback);
  }
  if (!chosen.empty() && !towards_root.empty()) {
    std::erase_if(chosen, [&](const Interface& other) { return other.name == towards_root[0].name; });
    chosen.insert(chosen.begin(), towards_root[0]);
  }
  return chosen;
}

std::vector<Interface> mpi_interfaces(const HostNetwork& host, const Settings& settings) {
  const auto parameter = [&](const std::string& name) { return value_of(settings, "OMPI_MCA_" + name); };
  if (!selects(parameter("pml"), {"ob1"})) {
    const std::string devices = value_of(settings, "UCX_NET_DEVICES");
    return first_addresses(host.interfaces, [&](const Interface& i) { return in_mpi_list(devices, i); });
  }
  if (!selects(parameter("btl"), {"tcp"})) return {};
  const std::string included = parameter("btl_tcp_if_include");
  const std::string excluded = value_of(settings, "OMPI_MCA_btl_tcp_if_exclude", "127.0.0.1/8,sppp");
  // Unlike NCCL, it takes an interface without a carrier too, such as an idle docker0.
  return first_addresses(host.interfaces, [&](const Interface& interface) {
    if (is_link_local(interface.address)) return false;
    return included.empty() ? !in_mpi_list(excluded, interface) : in_mpi_list(included, interface);
  });
}

std::optional<std::int64_t> nccl_number(const Settings& settings, const std::string& name) {
  const std::string text = value_of(settings, name);
  if (text.empty()) return std::nullopt;
  return std::strtoll(text.c_str(), nullptr, 0);
}

std::vector<const IbPort*> nccl_ib_ports(const HostNetwork& host, const Settings& settings) {
  std::vector<const IbPort*> ports;
  if (nccl_number(settings, "NCCL_IB_DISABLE").value_or(0) != 0) return ports;
  const NameFilter filter(value_of(settings, "NCCL_IB_HCA"));
  for (const IbPort& port : host.ib_ports) {
    const bool supported = !port.spare && (port.link_layer == "InfiniBand" || port.link_layer == "Ethernet");
    if (supported && filter.admits(port.device, port.port)) ports.push_back(&port);
  }
  keep_those_given(ports);
  std::ranges::stable_sort(ports, in_pci_order);
  return ports;
}

bool is_efa(const IbPort& port) {
  return port.link_layer == "Unknown";
}

std::vector<const IbPort*> data_ports(const HostNetwork& host, const Settings& settings) {
  std::vector<const IbPort*> efa;
  for (const IbPort& port : host.ib_ports) {
    if (is_efa(port)) efa.push_back(&port);
  }
  keep_those_given(efa);
  std::vector<const IbPort*> ports = nccl_ib_ports(host, settings);
  ports.insert(ports.end(), efa.begin(), efa.end());
  return ports;
}

bool shares_an_adapter(const IbPort& port, const std::vector<const IbPort*>& ports) {
  return !port.physical_function.empty() &&
         std::ranges::count(ports, port.physical_function, &IbPort::device) > 0;
}

std::string usable_hca_list(const Run& run, const RankFacts& rank) {
  const auto host = std::ranges::find(run.network.hosts, rank.host, &HostNetwork::host);
  std::vector<std::string> adapters;
  if (host != run.network.hosts.end() && std::ranges::any_of(host->ib_ports, &IbPort::withheld)) {
    for (const IbPort* port : data_ports(*host, rank.settings))
      adapters.push_back(port->physical_function.empty() ? port->device : port->physical_function);
  }
  return adapters.empty() ? value_of(rank.settings, "NCCL_IB_HCA") : "=" + join(adapters, ",");
}

bool hca_list_admits(const std::string& list, const std::string& device) {
  return NameFilter(list).admits(device);
}

std::string port_name(const IbPort& port) {
  return port.device + ":" + std::to_string(port.port);
}

bool is_ipv4_gid(const IbGid& gid) {
  return gid.gid.starts_with("0000:0000:0000:0000:0000:ffff:");
}

int nccl_gid_index(const IbPort& port, const Settings& settings, int nccl_version) {
  constexpr int kChoosesRoceGid = 22100;
  constexpr int kCrossesSubnets = 22200;
  const auto is_before = [&](int version) { return nccl_version != 0 && nccl_version < version; };
  if (port.link_layer != "Ethernet")
    return is_before(kCrossesSubnets) ? 0 : routable_gid_index(port, settings);
  if (const std::int64_t asked = nccl_number(settings, "NCCL_IB_GID_INDEX").value_or(-1); asked >= 0)
    return static_cast<int>(asked);
  if (is_before(kChoosesRoceGid)) return 0;
  const bool wants_ipv4 = value_of(settings, "NCCL_IB_ADDR_FAMILY") != "AF_INET6";
  const std::string version =
      fmt::format("v{}", nccl_number(settings, "NCCL_IB_ROCE_VERSION_NUM").value_or(2));
  const std::string range = address_range(settings, wants_ipv4);
  const IbGid* chosen = nullptr;
  for (const IbGid& gid : port.gids) {
    if (is_ipv4_gid(gid) != wants_ipv4 || gid.gid.starts_with("fe80:") ||
        (!range.empty() && !in_subnet(address_of(gid), range)))
      continue;
    if (chosen == nullptr || (!chosen->type.ends_with(version) && gid.type.ends_with(version))) chosen = &gid;
  }
  return chosen == nullptr ? 0 : chosen->index;
}

std::optional<int> matching_gid_index(const IbPort& port, int index, const IbPort& other) {
  const auto gid = std::ranges::find(port.gids, index, &IbGid::index);
  if (gid == port.gids.end()) return std::nullopt;
  const std::vector<int> own = gids_like(*gid, port);
  const std::vector<int> others = gids_like(*gid, other);
  const auto place = static_cast<std::size_t>(std::ranges::find(own, index) - own.begin());
  return place < others.size() ? std::optional(others[place]) : std::nullopt;
}

std::string address_of(const IbGid& gid) {
  const std::vector<std::string> words = split(gid.gid, ":");
  if (!is_ipv4_gid(gid) || words.size() != 8) return gid.gid;
  const std::int64_t address = parse_int(words[6] + words[7], 16).value_or(0);
  return fmt::format("{}.{}.{}.{}", address >> 24 & 0xff, address >> 16 & 0xff, address >> 8 & 0xff,
                     address & 0xff);
}

}  // namespace colldiag
