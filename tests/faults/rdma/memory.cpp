#include "memory.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <sstream>

#undef ibv_reg_mr

namespace fake_verbs {
namespace {

struct Region : ibv_mr {
  std::uint64_t iova;  ///< the address by which work requests name its first byte
  unsigned access;
};

struct Regions {
  std::shared_mutex mutex;
  std::map<std::uint32_t, Region> by_key;
  std::uint32_t last_key = 0;

  char* find(const ibv_pd* domain, const ibv_sge& piece, unsigned access) const {
    const auto found = by_key.find(piece.lkey);
    if (found == by_key.end()) return nullptr;
    const Region& region = found->second;
    const std::uint64_t offset = piece.addr - region.iova;
    const bool inside = offset <= region.length && piece.length <= region.length - offset;
    if (!inside || region.pd != domain || (region.access & access) != access) return nullptr;
    return static_cast<char*>(region.addr) + offset;
  }
};

Regions& regions() {
  static auto* const all = new Regions;  // threads outlive main()
  return *all;
}

/// GPU memory is not: CUDA only reserves its addresses.
bool is_readable(std::uintptr_t begin, std::uintptr_t end) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; begin < end && std::getline(maps, line);) {
    std::uintptr_t from = 0;
    std::uintptr_t to = 0;
    char dash = 0;
    char readable = 0;
    std::istringstream(line) >> std::hex >> from >> dash >> to >> readable;
    if (from <= begin && begin < to && readable == 'r') begin = to;
  }
  return begin >= end;
}

void copy_ascending(char* to, const char* from, std::size_t size) {
  for (std::size_t at = 0; at < size;) {
    std::uint64_t word = 0;
    if (reinterpret_cast<std::uintptr_t>(to + at) % sizeof word == 0 && size - at >= sizeof word) {
      std::memcpy(&word, from + at, sizeof word);
      __atomic_store_n(reinterpret_cast<std::uint64_t*>(to + at), word, __ATOMIC_RELEASE);
      at += sizeof word;
    } else {
      __atomic_store_n(to + at, from[at], __ATOMIC_RELEASE);
      ++at;
    }
  }
}

}  // namespace

std::size_t length_of(Pieces pieces) {
  std::size_t length = 0;
  for (const ibv_sge& piece : pieces) length += piece.length;
  return length;
}

bool gather(const ibv_pd* domain, Pieces pieces, unsigned access, Bytes& bytes) {
  const std::shared_lock lock(regions().mutex);
  for (const ibv_sge& piece : pieces) {
    if (piece.length == 0) continue;
    const char* const from = regions().find(domain, piece, access);
    if (from == nullptr) return false;
    bytes.insert(bytes.end(), from, from + piece.length);
  }
  return true;
}

bool scatter(const ibv_pd* domain, Pieces pieces, unsigned access, std::span<const char> bytes) {
  const std::shared_lock lock(regions().mutex);
  for (const ibv_sge& piece : pieces) {
    const std::size_t size = std::min<std::size_t>(piece.length, bytes.size());
    if (size == 0) continue;
    char* const to = regions().find(domain, piece, access);
    if (to == nullptr) return false;
    copy_ascending(to, bytes.data(), size);
    bytes = bytes.subspan(size);
  }
  return bytes.empty();
}

}  // namespace fake_verbs

using namespace fake_verbs;

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return new ibv_pd{.context = context};
}

int ibv_dealloc_pd(ibv_pd* pd) {
  delete pd;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
  const auto begin = reinterpret_cast<std::uintptr_t>(addr);
  if (!is_readable(begin, begin + length)) {
    errno = EFAULT;
    return nullptr;
  }
  const std::scoped_lock lock(regions().mutex);
  const std::uint32_t key = ++regions().last_key;
  return &(regions().by_key[key] = {{pd->context, pd, addr, length, key, key, key}, iova, access});
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr),
                          static_cast<unsigned>(access));
}

/// As on a kernel without dma-buf, so that NCCL stages its data in host memory.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int) {
  errno = EOPNOTSUPP;
  return nullptr;
}

int ibv_dereg_mr(ibv_mr* mr) {
  const std::scoped_lock lock(regions().mutex);
  const std::uint32_t key = mr->lkey;
  return regions().by_key.erase(key) == 1 ? 0 : EINVAL;
}

}  // extern "C"
