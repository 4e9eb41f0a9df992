#pragma once

#include <cstddef>
#include <cstdint>

#include "colldiag/model/collective.hpp"

namespace colldiag::worker {

inline constexpr int kGroupBytes = 16;

enum class Content {
  bits,    ///< data that is only moved
  input,   ///< one rank's share of a reduction
  result,  ///< the reduction of all shares
};

/// An endless sequence of test data; pattern.hpp says how it is computed.
struct Pattern {
  Content content = Content::bits;
  DataType type = DataType::f32;
  Reduction reduction = Reduction::sum;
  std::uint32_t key = 0;  ///< differs for each seed and iteration
  std::uint32_t ranks = 1;
  std::uint32_t rank = 0;
  std::uint32_t window = 1;  ///< how many ranks add something to each element of a sum
  int amplitude_shift = 0;
  std::uint64_t spread = 0;  ///< between the winner of a max or min and the farthest loser
  bool negatives = false;
  double avg_factor = 1;  ///< 1 / ranks, rounded to the type
  double relative_tolerance = 0;
  double absolute_tolerance = 0;
};

/// Data that a collective only moves. Each `source` has its own.
Pattern bits_pattern(DataType type, std::uint32_t key, int source);
Pattern input_pattern(DataType type, Reduction reduction, std::uint32_t key, int ranks, int rank);
Pattern result_pattern(DataType type, Reduction reduction, std::uint32_t key, int ranks);

/// What a buffer holds: `blocks` runs of `count` elements, back to back. Run b is the pattern from element
/// first + b * stride.
struct Span {
  Pattern pattern;
  std::uint64_t count = 0;
  std::uint64_t first = 0;
  std::uint32_t blocks = 1;
  std::uint64_t stride = 0;

  std::uint64_t elements() const { return count * blocks; }
};

/// The wrong elements of a buffer.
struct Tally {
  std::uint64_t wrong = 0;
  std::uint64_t first = UINT64_MAX;
};

enum class Filling { data, poison };

void fill_on_host(std::byte* buffer, const Span& span, Filling filling);
Tally compare_on_host(const std::byte* buffer, const Span& span);

}  // namespace colldiag::worker
