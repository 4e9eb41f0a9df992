#include "adapter.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <mutex>

namespace fake_verbs {
namespace {

Address address_of(int lid) {
  Address text{};
  std::snprintf(text.data(), text.size(), "%#x", lid);
  return text;
}

Address address_of(const ibv_gid& gid) {
  Address text{};
  for (std::size_t word = 0; word < 8; ++word) {
    std::snprintf(&text[5 * word], text.size() - 5 * word, word < 7 ? "%02x%02x:" : "%02x%02x",
                  gid.raw[2 * word], gid.raw[2 * word + 1]);
  }
  return text;
}

}  // namespace

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path) >> std::ws, line);
  return line;
}

ibv_gid Adapter::gid(int index) const {
  ibv_gid entry{};
  inet_pton(AF_INET6, attribute("ports/1/gids/" + std::to_string(index)).c_str(), entry.raw);
  return entry;
}

Address Adapter::source_of(const ibv_ah_attr& route) const {
  if (!is_roce()) return address_of(lid());
  const ibv_gid own = gid(route.grh.sgid_index);
  const bool routed =
      attribute("ports/1/gid_attrs/types/" + std::to_string(route.grh.sgid_index)) == "RoCE v2";
  return routed && own.raw[0] != 0xfe ? address_of(own) : Address{};
}

Address Adapter::destination_of(const ibv_ah_attr& route) const {
  return is_roce() ? address_of(route.grh.dgid) : address_of(route.dlid);
}

void Adapter::note_connection(const ibv_ah_attr& route) const {
  std::ofstream(folder_ + "connections", std::ios::app)
      << std::to_string(route.grh.sgid_index) + " " + destination_of(route).data() + "\n";
}

Clock::time_point PcieLink::reserve(std::size_t bytes) const {
  static std::mutex mutex;
  static auto* const busy_until = new std::map<std::string, Clock::time_point>;  // threads outlive main()
  const std::chrono::duration<double> needed(static_cast<double>(bytes) / bytes_per_s_);
  const std::scoped_lock lock(mutex);
  Clock::time_point& until = (*busy_until)[name_];
  return until = std::max(until, Clock::now()) + std::chrono::duration_cast<Clock::duration>(needed);
}

}  // namespace fake_verbs
