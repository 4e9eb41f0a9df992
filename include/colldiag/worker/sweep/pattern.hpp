#pragma once

/// Test data whose reduction over any number of ranks is known exactly, in any order, at a fixed cost.
///
/// Memory is cut into groups of 16 bytes. A hash of the group's index gives each element an amplitude `a`,
/// and the group a signed power-of-two scale and a first rank. A rank at position p after that one holds
///
///   sum:       (a + p) * scale if p < window, else 0. The window keeps every partial sum exact in the type.
///   max, min:  (a + offset) * scale, with the offset most extreme at p = 0.
///   product:   a * scale at p = 0, 2 at p = 1, and -1 after that.
///
/// Inputs and results are therefore all of the form mult * a + add. Data that is only moved is plain hash
/// bits. The same code runs in kernels and on the host.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstring>
#include <type_traits>

#include "colldiag/worker/sweep/span.hpp"

#ifdef __CUDACC__
#define COLLDIAG_PORTABLE __host__ __device__ __forceinline__
#else
#define COLLDIAG_PORTABLE inline
#endif
#ifdef __CUDA_ARCH__
#define COLLDIAG_UNROLL _Pragma("unroll")
#else
#define COLLDIAG_UNROLL
#endif

namespace colldiag::worker {

struct alignas(kGroupBytes) Group {
  std::uint32_t words[4];
};

template <class T>
inline constexpr int kLanes = kGroupBytes / sizeof(T);

/// Unsigned arithmetic wide enough for an element.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// What an element is computed in. Signed integers share the unsigned code: both wrap alike.
template <class T>
using Math =
    std::conditional_t<std::is_integral_v<T>, Word<T>, std::conditional_t<sizeof(T) == 8, double, float>>;

/// mult * a + add.
template <class T>
struct Line {
  Math<T> mult;
  Math<T> add;
};

COLLDIAG_PORTABLE std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6BU;
  x = (x ^ x >> 13) * 0xC2B2AE35U;
  return x ^ x >> 16;
}

/// An odd multiplier for each lane, so that one hash gives all lanes unrelated top bits.
COLLDIAG_PORTABLE constexpr std::uint64_t lane_multiplier(int lane) {
  const std::uint64_t x = 0x9E3779B97F4A7C15ULL * static_cast<std::uint64_t>(lane + 1);
  return ((x ^ x >> 29) * 0xBF58476D1CE4E5B9ULL) | 1;
}

template <class T>
COLLDIAG_PORTABLE Line<T> line_of(const Pattern& pattern, std::uint32_t hash, std::uint32_t second_hash) {
  using M = Math<T>;
  const bool negative = pattern.negatives && (hash & 4) != 0;
  const M size = std::is_integral_v<T> ? M(1) : M(1U << (hash & 3));
  const M scale = negative ? M(0) - size : size;
  const bool result = pattern.content == Content::result;
  const auto first = static_cast<std::uint32_t>(std::uint64_t{second_hash} * pattern.ranks >> 32);
  const std::uint32_t position =
      result ? 0 : pattern.rank - first + (pattern.rank < first ? pattern.ranks : 0);

  if (pattern.reduction == Reduction::prod) {
    if (position > 0) return {0, position == 1 ? M(2) : M(0) - M(1)};
    if (!result || pattern.ranks == 1) return {scale, 0};
    return {pattern.ranks % 2 == 0 ? 2 * scale : M(0) - 2 * scale, 0};
  }
  if (pattern.reduction == Reduction::max || pattern.reduction == Reduction::min) {
    const auto spread = static_cast<Word<T>>(pattern.spread);
    const Word<T> behind = position < spread ? position : spread;
    return {scale, M((pattern.reduction == Reduction::max) != negative ? spread - behind : behind) * scale};
  }
  const std::uint32_t sum_of_positions = pattern.window * (pattern.window - 1) / 2;
  if (result) return {M(pattern.window) * scale, M(sum_of_positions) * scale};
  if (position >= pattern.window) return {0, 0};
  // In a mulsum, odd ranks multiply by -1, which undoes this sign.
  const M own = pattern.reduction == Reduction::mulsum && pattern.rank % 2 == 1 ? M(0) - scale : scale;
  return {own, M(position) * own};
}

/// The 16 bytes at a group index.
template <class T>
COLLDIAG_PORTABLE Group make_group(const Pattern& pattern, std::uint64_t index) {
  const std::uint32_t hash = scramble(static_cast<std::uint32_t>(index) + pattern.key +
                                      static_cast<std::uint32_t>(index >> 32) * 0x9E3779B9U);
  const std::uint32_t second_hash = (hash ^ pattern.key) * 0x2C1B3C6DU;
  Group group;
  if (pattern.content == Content::bits) {
    COLLDIAG_UNROLL
    for (int i = 0; i < 4; ++i)
      group.words[i] = hash * static_cast<std::uint32_t>(lane_multiplier(i)) + (second_hash >> (4 * i + 1));
    return group;
  }

  using M = Math<T>;
  Line<T> line = line_of<T>(pattern, hash, second_hash);
  line.add += line.mult;  // amplitudes start at 1
  const auto source = static_cast<Word<T>>(std::uint64_t{second_hash} << 32 | hash);
  M values[kLanes<T>];
  COLLDIAG_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    values[lane] =
        line.mult * M(source * static_cast<Word<T>>(lane_multiplier(lane)) >> pattern.amplitude_shift) +
        line.add;
  }
  if (pattern.content == Content::result && pattern.reduction == Reduction::avg) {
    COLLDIAG_UNROLL
    for (M& value : values)
      value = std::is_integral_v<T> ? value / M(pattern.ranks) : value * M(pattern.avg_factor);
  }
  T elements[kLanes<T>];
  COLLDIAG_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) elements[lane] = T(values[lane]);
  std::memcpy(&group, elements, sizeof group);
  return group;
}

/// Every bit inverted, so that an element that was never written cannot pass by chance.
COLLDIAG_PORTABLE Group poison_of(const Group& group) {
  return {{~group.words[0], ~group.words[1], ~group.words[2], ~group.words[3]}};
}

COLLDIAG_PORTABLE bool same_bits(const Group& a, const Group& b) {
  return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1]) | (a.words[2] ^ b.words[2]) |
          (a.words[3] ^ b.words[3])) == 0;
}

template <class T>
COLLDIAG_PORTABLE T element_of(const Group& group, int lane) {
  T element;
  std::memcpy(static_cast<void*>(&element), reinterpret_cast<const char*>(&group) + lane * sizeof(T),
              sizeof element);
  return element;
}

template <class T>
COLLDIAG_PORTABLE Word<T> bits_of(const T& element) {
  Word<T> bits = 0;
  std::memcpy(&bits, &element, sizeof element);
  return bits;
}

/// Bit for bit, except in a floating-point average, which gets the pattern's tolerance.
template <class T>
COLLDIAG_PORTABLE bool acceptable(const Pattern& pattern, const T& actual, const T& expected) {
  if (bits_of(actual) == bits_of(expected)) return true;
  if (pattern.relative_tolerance == 0) return false;
  const auto wanted = static_cast<double>(Math<T>(expected));
  const double error = static_cast<double>(Math<T>(actual)) - wanted;
  const double allowed =
      pattern.relative_tolerance * (wanted < 0 ? -wanted : wanted) + pattern.absolute_tolerance;
  return error <= allowed && -error <= allowed;
}

/// Adds a group's wrong elements among its first `lanes` to a tally. `offset` is that of its first element.
template <class T>
COLLDIAG_PORTABLE void tally_group(const Pattern& pattern, const Group& actual, const Group& expected,
                                   int lanes, std::uint64_t offset, Tally& tally) {
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane >= lanes || acceptable(pattern, element_of<T>(actual, lane), element_of<T>(expected, lane)))
      continue;
    ++tally.wrong;
    if (offset + lane < tally.first) tally.first = offset + lane;
  }
}

/// The part of one of a pattern's groups that lies in a span.
struct Piece {
  std::uint64_t group;
  std::uint64_t offset;  ///< in the buffer, in elements
  int first_lane;
  int lanes;  ///< 0 after the block's end
};

/// No block of the span has more pieces.
template <class T>
COLLDIAG_PORTABLE std::uint64_t most_pieces(const Span& span) {
  return span.count / kLanes<T> + 2;
}

template <class T>
COLLDIAG_PORTABLE Piece piece_of(const Span& span, std::uint64_t block, std::uint64_t number) {
  const std::uint64_t begin = span.first + block * span.stride;
  const std::uint64_t end = begin + span.count;
  const std::uint64_t group = begin / kLanes<T> + number;
  const std::uint64_t group_end = (group + 1) * kLanes<T>;
  const std::uint64_t from = number == 0 ? begin : group * kLanes<T>;
  const std::uint64_t to = group_end < end ? group_end : end;
  return {group, block * span.count + (from - begin), static_cast<int>(from % kLanes<T>),
          from < to ? static_cast<int>(to - from) : 0};
}

/// A piece's data, from lane 0 on.
template <class T>
COLLDIAG_PORTABLE Group make_piece(const Pattern& pattern, const Piece& piece) {
  const Group whole = make_group<T>(pattern, piece.group);
  if (piece.first_lane == 0) return whole;
  Group shifted = whole;
  std::memcpy(&shifted, reinterpret_cast<const char*>(&whole) + piece.first_lane * sizeof(T),
              piece.lanes * sizeof(T));
  return shifted;
}

template <class T>
COLLDIAG_PORTABLE void fill_piece(std::byte* buffer, const Pattern& pattern, const Piece& piece,
                                  Filling filling) {
  if (piece.lanes == 0) return;
  const Group data = make_piece<T>(pattern, piece);
  const Group group = filling == Filling::poison ? poison_of(data) : data;
  std::memcpy(buffer + piece.offset * sizeof(T), &group, piece.lanes * sizeof(T));
}

template <class T>
COLLDIAG_PORTABLE void tally_piece(const std::byte* buffer, const Pattern& pattern, const Piece& piece,
                                   Tally& tally) {
  if (piece.lanes == 0) return;
  const Group expected = make_piece<T>(pattern, piece);
  Group actual = expected;
  std::memcpy(&actual, buffer + piece.offset * sizeof(T), piece.lanes * sizeof(T));
  if (!same_bits(actual, expected))
    tally_group<T>(pattern, actual, expected, piece.lanes, piece.offset, tally);
}

/// Calls `visit` with a value of the type that stores the elements of `type`.
template <class Visitor>
auto with_element_type(DataType type, Visitor visit) {
  switch (type) {
    case DataType::i8:
    case DataType::u8:
      return visit(std::uint8_t{});
    case DataType::i32:
    case DataType::u32:
      return visit(std::uint32_t{});
    case DataType::i64:
    case DataType::u64:
      return visit(std::uint64_t{});
    case DataType::f16:
      return visit(__half{});
    case DataType::bf16:
      return visit(__nv_bfloat16{});
    case DataType::f8e4m3:
      return visit(__nv_fp8_e4m3{});
    case DataType::f8e5m2:
      return visit(__nv_fp8_e5m2{});
    case DataType::f64:
      return visit(double{});
    case DataType::f32:
      break;
  }
  return visit(float{});
}

}  // namespace colldiag::worker
