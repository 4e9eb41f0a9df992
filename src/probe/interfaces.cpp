#include "colldiag/probe/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <bit>
#include <cstring>
#include <memory>
#include <set>
#include <span>

#include "colldiag/base/error.hpp"
#include "colldiag/base/fd.hpp"

namespace colldiag::probe {
namespace {

std::span<const unsigned char> address_bytes(const sockaddr* address, int family) {
  const auto* start = reinterpret_cast<const unsigned char*>(address);
  if (family == AF_INET) return {start + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
  return {start + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)};
}

void read_ip_address(const ifaddrs& entry, Interface& interface) {
  const int family = entry.ifa_addr == nullptr ? AF_UNSPEC : entry.ifa_addr->sa_family;
  if (family != AF_INET && family != AF_INET6) return;
  std::array<char, INET6_ADDRSTRLEN> text{};
  interface.address =
      inet_ntop(family, address_bytes(entry.ifa_addr, family).data(), text.data(), text.size());
  if (entry.ifa_netmask == nullptr) return;
  for (const unsigned char byte : address_bytes(entry.ifa_netmask, family)) {
    interface.prefix += std::popcount(byte);
  }
}

void read_link_settings(const Fd& socket, Interface& interface) {
  ifreq request{};
  interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
  if (ioctl(socket.get(), SIOCGIFMTU, &request) == 0) interface.mtu = request.ifr_mtu;
  const auto ask_ethtool = [&](void* command) {
    request.ifr_data = static_cast<char*>(command);
    return ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
  };
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  if (ask_ethtool(&driver))
    interface.driver.assign(driver.driver, strnlen(driver.driver, sizeof driver.driver));
  ethtool_cmd link{.cmd = ETHTOOL_GSET};
  if (ask_ethtool(&link)) interface.speed_mbps = std::max(0, static_cast<int>(ethtool_cmd_speed(&link)));
}

}  // namespace

std::vector<Interface> read_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::vector<Interface> interfaces;
  std::set<std::string> addressed;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    Interface interface { .name = entry->ifa_name, .running = (entry->ifa_flags & IFF_RUNNING) != 0 };
    // Nothing uses the address of an interface that is switched off. One that only lacks a carrier keeps it.
    if ((entry->ifa_flags & IFF_UP) != 0) read_ip_address(*entry, interface);
    if (!interface.address.empty()) addressed.insert(interface.name);
    interfaces.push_back(std::move(interface));
  }
  std::erase_if(interfaces,
                [&](const Interface& i) { return i.address.empty() && addressed.contains(i.name); });
  return interfaces;
}

std::vector<Interface> read_interfaces() {
  std::vector<Interface> interfaces = read_addresses();
  const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  for (Interface& interface : interfaces) read_link_settings(socket, interface);
  return interfaces;
}

}  // namespace colldiag::probe
