#include "colldiag/worker/gpu/pattern_kernels.hpp"
#include "colldiag/worker/sweep/pattern.hpp"

namespace colldiag::worker {
namespace {

constexpr int kThreads = 256;

/// Each thread keeps this many 16-byte accesses in flight, which is what saturates the memory.
constexpr int kGroupsPerThread = 4;

/// One block of a span (blockIdx.y), and this thread's place in it.
template <class T>
struct Place {
  __device__ explicit Place(const Span& span)
      : whole_groups(span.count / kLanes<T>),
        tail_lanes(static_cast<int>(span.count % kLanes<T>)),
        buffer_group(blockIdx.y * whole_groups),
        pattern_group((span.first + blockIdx.y * span.stride) / kLanes<T>),
        own(std::uint64_t{blockIdx.x} * kThreads * kGroupsPerThread + threadIdx.x) {}

  __device__ bool has_tail() const { return own == 0 && tail_lanes != 0; }

  std::uint64_t whole_groups;
  int tail_lanes;
  std::uint64_t buffer_group;
  std::uint64_t pattern_group;
  std::uint64_t own;
};

template <class T>
__global__ void __launch_bounds__(kThreads) fill_kernel(Group* buffer, Span span, Filling filling) {
  const Place<T> place(span);
  const auto make = [&](std::uint64_t at) {
    const Group group = make_group<T>(span.pattern, place.pattern_group + at);
    return filling == Filling::poison ? poison_of(group) : group;
  };
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    const std::uint64_t at = place.own + i * kThreads;
    if (at < place.whole_groups) buffer[place.buffer_group + at] = make(at);
  }
  if (place.has_tail()) {
    const Group tail = make(place.whole_groups);
    memcpy(buffer + place.whole_groups, &tail, place.tail_lanes * sizeof(T));
  }
}

__device__ void add_tally(const Tally& tally, Tally* total) {
  if (tally.wrong == 0) return;
  atomicAdd(reinterpret_cast<unsigned long long*>(&total->wrong), tally.wrong);
  if (tally.first < total->first)
    atomicMin(reinterpret_cast<unsigned long long*>(&total->first), tally.first);
}

/// Kept out of line, so that the path which right data takes stays short.
template <class T>
__device__ __noinline__ void tally_slowly(const Group* memory, Pattern pattern, std::uint64_t index,
                                          int lanes, std::uint64_t offset, Tally* total) {
  const Group expected = make_group<T>(pattern, index);
  Group actual = expected;
  memcpy(&actual, memory, lanes * sizeof(T));
  Tally tally;
  tally_group<T>(pattern, actual, expected, lanes, offset, tally);
  add_tally(tally, total);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    compare_kernel(const Group* __restrict__ buffer, Span span, Tally* total) {
  const Place<T> place(span);
  const auto look_closer = [&](std::uint64_t at, int lanes) {
    const std::uint64_t group = place.buffer_group + at;
    tally_slowly<T>(buffer + group, span.pattern, place.pattern_group + at, lanes, group * kLanes<T>, total);
  };
  Group actual[kGroupsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    const std::uint64_t at = place.own + i * kThreads;
    if (at < place.whole_groups) actual[i] = buffer[place.buffer_group + at];
  }
  unsigned differing = 0;
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    const std::uint64_t at = place.own + i * kThreads;
    if (at < place.whole_groups &&
        !same_bits(actual[i], make_group<T>(span.pattern, place.pattern_group + at)))
      differing |= 1U << i;
  }
  for (; differing != 0; differing &= differing - 1)
    look_closer(place.own + (__ffs(differing) - 1) * kThreads, kLanes<T>);
  if (place.has_tail()) look_closer(place.whole_groups, place.tail_lanes);
}

/// For any address and any span, at one piece a thread.
template <class T>
__global__ void __launch_bounds__(kThreads)
    fill_pieces_kernel(std::byte* buffer, Span span, Filling filling) {
  const Piece piece = piece_of<T>(span, blockIdx.y, std::uint64_t{blockIdx.x} * kThreads + threadIdx.x);
  fill_piece<T>(buffer, span.pattern, piece, filling);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    compare_pieces_kernel(const std::byte* buffer, Span span, Tally* total) {
  const Piece piece = piece_of<T>(span, blockIdx.y, std::uint64_t{blockIdx.x} * kThreads + threadIdx.x);
  Tally tally;
  tally_piece<T>(buffer, span.pattern, piece, tally);
  add_tally(tally, total);
}

/// Whether each block starts at a group's start, both in memory and in the pattern.
template <class T>
bool has_whole_groups(const std::byte* buffer, const Span& span) {
  return reinterpret_cast<std::uintptr_t>(buffer) % kGroupBytes == 0 && span.first % kLanes<T> == 0 &&
         (span.blocks == 1 || (span.count % kLanes<T> == 0 && span.stride % kLanes<T> == 0));
}

template <class T>
dim3 grid_for_pieces(const Span& span) {
  return {static_cast<unsigned>(most_pieces<T>(span) / kThreads + 1), span.blocks};
}

dim3 grid_for(const Span& span) {
  const std::uint64_t groups = span.count * size_of(span.pattern.type) / kGroupBytes;
  return {static_cast<unsigned>(groups / (kThreads * kGroupsPerThread) + 1), span.blocks};
}

}  // namespace

cudaError_t enqueue_fill(std::byte* buffer, const Span& span, Filling filling, cudaStream_t stream) {
  with_element_type(span.pattern.type, [&](auto element) {
    using T = decltype(element);
    if (has_whole_groups<T>(buffer, span)) {
      fill_kernel<T>
          <<<grid_for(span), kThreads, 0, stream>>>(reinterpret_cast<Group*>(buffer), span, filling);
    } else {
      fill_pieces_kernel<T><<<grid_for_pieces<T>(span), kThreads, 0, stream>>>(buffer, span, filling);
    }
  });
  return cudaGetLastError();
}

cudaError_t enqueue_compare(const std::byte* buffer, const Span& span, Tally* tally, cudaStream_t stream) {
  with_element_type(span.pattern.type, [&](auto element) {
    using T = decltype(element);
    if (has_whole_groups<T>(buffer, span)) {
      compare_kernel<T>
          <<<grid_for(span), kThreads, 0, stream>>>(reinterpret_cast<const Group*>(buffer), span, tally);
    } else {
      compare_pieces_kernel<T><<<grid_for_pieces<T>(span), kThreads, 0, stream>>>(buffer, span, tally);
    }
  });
  return cudaGetLastError();
}

}  // namespace colldiag::worker
