#include <algorithm>
#include <bit>
#include <cmath>

#include "colldiag/worker/sweep/pattern.hpp"

namespace colldiag::worker {
namespace {

struct NumberRange {
  int exact_bits;  ///< every whole number up to 2^exact_bits is a value of the type
  bool is_signed;
  int least_exponent;  ///< of the smallest floating-point value above zero; 0 for integers
};

NumberRange range_of(DataType type) {
  // Integers give up a bit or two, so that a power of two itself still fits.
  constexpr std::array<NumberRange, names_of(DataType{}).size()> kRanges{{{6, true, 0},
                                                                          {7, false, 0},
                                                                          {30, true, 0},
                                                                          {31, false, 0},
                                                                          {62, true, 0},
                                                                          {63, false, 0},
                                                                          {11, true, -24},
                                                                          {24, true, -149},
                                                                          {53, true, -1074},
                                                                          {8, true, -133},
                                                                          {4, true, -9},
                                                                          {3, true, -16}}};
  return kRanges[static_cast<std::size_t>(type)];
}

/// Sets the widest window of up to `ranks` whose sums stay exact, and gives the bits left for amplitudes.
int fit_sum(Pattern& pattern, int exact_bits) {
  const std::uint64_t limit = std::uint64_t{1} << exact_bits;
  const std::uint64_t window = std::min<std::uint64_t>(pattern.ranks, std::uint64_t{1} << exact_bits / 2);
  pattern.window = static_cast<std::uint32_t>(window);
  return static_cast<int>(std::bit_width((limit - window * (window - 1) / 2) / window)) - 1;
}

/// NCCL multiplies each share by 1 / ranks in the type and then adds, so each share and each sum may round.
void allow_for_rounding(Pattern& pattern, const NumberRange& range) {
  pattern.avg_factor = with_element_type(pattern.type, [&](auto element) {
    using T = decltype(element);
    return static_cast<double>(Math<T>(T(Math<T>(1.0 / pattern.ranks))));
  });
  pattern.relative_tolerance = (pattern.window + 2) * std::ldexp(1.0, -range.exact_bits);
  pattern.absolute_tolerance = pattern.window * std::ldexp(1.0, range.least_exponent);
}

template <class T, class Visitor>
void for_each_piece(const Span& span, Visitor visit) {
  for (std::uint64_t block = 0; block < span.blocks; ++block) {
    for (std::uint64_t number = 0; number < most_pieces<T>(span); ++number)
      visit(piece_of<T>(span, block, number));
  }
}

}  // namespace

Pattern bits_pattern(DataType type, std::uint32_t key, int source) {
  return {.content = Content::bits,
          .type = type,
          .key = scramble(key + scramble(static_cast<std::uint32_t>(source) + 1))};
}

Pattern input_pattern(DataType type, Reduction reduction, std::uint32_t key, int ranks, int rank) {
  const NumberRange range = range_of(type);
  const bool integral = range.least_exponent == 0;
  const bool compares = reduction == Reduction::max || reduction == Reduction::min;
  Pattern pattern{.content = Content::input,
                  .type = type,
                  .reduction = reduction,
                  .key = key,
                  .ranks = static_cast<std::uint32_t>(ranks),
                  .rank = static_cast<std::uint32_t>(rank),
                  .window = static_cast<std::uint32_t>(ranks),
                  .negatives = range.is_signed && !(integral && reduction == Reduction::avg)};
  int amplitude_bits = range.exact_bits;
  if (compares) {
    amplitude_bits = range.exact_bits - 1;
    // An unsigned type's values then straddle its top bit, which a signed comparison would get wrong.
    pattern.spread = (std::uint64_t{range.is_signed ? 2U : 3U} << amplitude_bits) / 2;
  } else if (integral && reduction != Reduction::avg) {
    amplitude_bits = 8 * static_cast<int>(size_of(type));  // wrapping is exact in any order
  } else if (reduction != Reduction::prod) {
    amplitude_bits = fit_sum(pattern, range.exact_bits);
  }
  pattern.amplitude_shift = (size_of(type) == 8 ? 64 : 32) - amplitude_bits;
  return pattern;
}

Pattern result_pattern(DataType type, Reduction reduction, std::uint32_t key, int ranks) {
  Pattern pattern = input_pattern(type, reduction, key, ranks, 0);
  pattern.content = Content::result;
  if (reduction == Reduction::avg && range_of(type).least_exponent != 0)
    allow_for_rounding(pattern, range_of(type));
  return pattern;
}

void fill_on_host(std::byte* buffer, const Span& span, Filling filling) {
  with_element_type(span.pattern.type, [&]<class T>(T) {
    for_each_piece<T>(span, [&](const Piece& piece) { fill_piece<T>(buffer, span.pattern, piece, filling); });
  });
}

Tally compare_on_host(const std::byte* buffer, const Span& span) {
  Tally tally;
  with_element_type(span.pattern.type, [&]<class T>(T) {
    for_each_piece<T>(span, [&](const Piece& piece) { tally_piece<T>(buffer, span.pattern, piece, tally); });
  });
  return tally;
}

}  // namespace colldiag::worker
