// Within a host, Open MPI sends through files in /dev/shm, and every message changes one of them.

#include <fstream>

#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/job/sources.hpp"

namespace colldiag::probe {
namespace {

std::optional<std::size_t> hash_of_file(const std::string& path) {
  constexpr std::size_t kBlockBytes = 1 << 16;
  constexpr int kMaxBlocks = 1024;
  std::ifstream file(path);
  std::string block(kBlockBytes, '\0');
  std::size_t hash = 0;
  for (int count = 0; file && count < kMaxBlocks; ++count) {
    file.read(block.data(), kBlockBytes);
    hash = 31 * hash + std::hash<std::string>{}(block);
  }
  return file.eof() ? std::optional(hash) : std::nullopt;
}

/// None if the process has shared memory that cannot be opened by name, as with UCX and MPICH.
std::vector<std::string> segments_of(std::int64_t pid) {
  std::vector<std::string> paths;
  for (const std::string& line : split(read_system_file(process_folder(pid) + "/maps").value_or(""), "\n")) {
    if (!contains(line, " rw-s ")) continue;
    if (line.ends_with("(deleted)")) return {};
    const std::string path = line.substr(line.rfind(' ') + 1);
    if (contains(path, "/vader_segment.") || contains(path, "/sm_segment.")) paths.push_back(path);
  }
  return paths;
}

}  // namespace

void hash_mpi_segments(std::vector<JobProcess>& processes) {
  std::map<std::string, std::optional<std::size_t>> hashes;
  for (JobProcess& process : processes) {
    if (!process.gpus.empty()) continue;
    std::size_t sum = 0;
    bool all_read = true;
    for (const std::string& path : segments_of(process.pid)) {
      const auto [known, is_new] = hashes.try_emplace(path);
      if (is_new) known->second = hash_of_file(path);
      all_read = all_read && known->second;
      sum += known->second.value_or(0);
    }
    process.shm_hashes.push_back(all_read ? static_cast<std::uint32_t>(sum) : 0);
  }
}

}  // namespace colldiag::probe
