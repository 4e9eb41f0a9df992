#include "colldiag/worker/sweep/mismatch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "colldiag/base/units.hpp"
#include "colldiag/worker/sweep/pattern.hpp"

namespace colldiag::worker {
namespace {

constexpr int kMaxFlippedBits = 2;

template <class T>
T element_at(const Pattern& pattern, std::uint64_t index) {
  return element_of<T>(make_group<T>(pattern, index / kLanes<T>), static_cast<int>(index % kLanes<T>));
}

/// An element as a number that orders as its data type does.
template <class T>
long double number_of(DataType type, const T& element) {
  if constexpr (std::is_integral_v<T>) {
    const bool is_signed = type == DataType::i8 || type == DataType::i32 || type == DataType::i64;
    return is_signed ? static_cast<long double>(static_cast<std::make_signed_t<T>>(element)) : element;
  } else {
    return Math<T>(element);
  }
}

template <class T>
std::string element_text(DataType type, const T& element) {
  const long double number = number_of(type, element);
  return fmt::format(
      "{} (0x{:0{}x})",
      std::is_integral_v<T> ? fmt::format("{:.0f}", number) : fmt::format("{}", static_cast<double>(number)),
      bits_of(element), 2 * sizeof(T));
}

/// For each rank, the result at `index` had that rank put in zeros, which is how a lost share looks.
template <class T>
std::vector<T> results_without_each_rank(const Pattern& result, std::uint64_t index) {
  std::vector<T> shares;
  for (int rank = 0; rank < static_cast<int>(result.ranks); ++rank) {
    const Reduction plain = result.reduction == Reduction::mulsum ? Reduction::sum : result.reduction;
    shares.push_back(element_at<T>(
        input_pattern(result.type, plain, result.key, static_cast<int>(result.ranks), rank), index));
  }
  if (result.reduction == Reduction::max || result.reduction == Reduction::min) {
    const auto beats = [&](const T& a, const T& b) {
      const long double lead = number_of(result.type, a) - number_of(result.type, b);
      return result.reduction == Reduction::max ? lead > 0 : lead < 0;
    };
    const auto winner = std::min_element(shares.begin(), shares.end(), beats);
    std::vector<T> results(shares.size(), std::min(*winner, T(Math<T>(0)), beats));
    *winner = T(Math<T>(0));
    results[static_cast<std::size_t>(winner - shares.begin())] =
        *std::min_element(shares.begin(), shares.end(), beats);
    return results;
  }
  Math<T> total = 0;
  for (const T& share : shares) total += Math<T>(share);
  for (T& share : shares) {
    Math<T> rest = result.reduction == Reduction::prod ? 0 : total - Math<T>(share);
    if (result.reduction == Reduction::avg)
      rest = std::is_integral_v<T> ? rest / Math<T>(result.ranks) : rest * Math<T>(result.avg_factor);
    share = T(rest);
  }
  return shares;
}

template <class T>
struct WrongElement {
  std::uint64_t offset;  ///< in the buffer
  std::uint64_t index;   ///< in the pattern
  T actual;
  T expected;

  Word<T> flipped() const { return bits_of(actual) ^ bits_of(expected); }
};

/// The ranks whose missing share would explain every one of these elements.
template <class T>
std::vector<int> ranks_that_explain(const Pattern& pattern, const std::vector<WrongElement<T>>& wrong) {
  std::vector<int> ranks;
  for (int rank = 0; pattern.content == Content::result && rank < static_cast<int>(pattern.ranks); ++rank)
    ranks.push_back(rank);
  for (const WrongElement<T>& element : wrong) {
    if (ranks.empty()) break;
    const std::vector<T> without = results_without_each_rank<T>(pattern, element.index);
    std::erase_if(ranks, [&](int rank) {
      const T& wanted = without[static_cast<std::size_t>(rank)];
      return !acceptable(pattern, element.actual, wanted) &&
             number_of(pattern.type, element.actual) != number_of(pattern.type, wanted);
    });
  }
  return ranks;
}

template <class T>
void name_look(const Pattern& pattern, const std::vector<WrongElement<T>>& wrong, Mismatch& mismatch) {
  const auto all = [&](auto holds) { return std::all_of(wrong.begin(), wrong.end(), holds); };
  const bool few_bits =
      all([](const auto& element) { return std::popcount(element.flipped()) <= kMaxFlippedBits; });
  // One small number can differ by a bit and by a share at once, and a few bytes can match a share by chance.
  // A lost share spoils many.
  const bool too_few = (few_bits && wrong.size() == 1) || wrong.size() * sizeof(T) < sizeof(float);
  const std::vector<int> ranks = too_few ? std::vector<int>{} : ranks_that_explain(pattern, wrong);
  if (all([](const auto& element) { return std::popcount(element.flipped()) == 8 * sizeof(T); })) {
    mismatch.look = Corruption::never_written;
  } else if (!ranks.empty()) {
    mismatch.look = Corruption::share_missing;
    if (ranks.size() == 1) mismatch.missing_rank = ranks[0];
  } else if (few_bits) {
    mismatch.look = Corruption::flipped_bits;
    for (const WrongElement<T>& element : wrong) mismatch.flipped_mask |= element.flipped();
  } else if (all([&](const auto& element) { return std::isnan(number_of(pattern.type, element.actual)); })) {
    mismatch.look = Corruption::nan;
  }
}

std::uint64_t pattern_index(const Span& span, std::uint64_t offset) {
  return span.first + offset / span.count * span.stride + offset % span.count;
}

/// Whether the wrong elements are those that `span` has, `shift` elements further on.
template <class T>
bool found_in(const Span& span, const std::vector<WrongElement<T>>& wrong, std::int64_t shift) {
  return std::ranges::all_of(wrong, [&](const WrongElement<T>& element) {
    const std::uint64_t offset = element.offset + static_cast<std::uint64_t>(shift);
    return offset < span.elements() &&
           bits_of(element_at<T>(span.pattern, pattern_index(span, offset))) == bits_of(element.actual);
  });
}

/// Recognises data that is right for an earlier call, or for another place in this one.
template <class T>
void trace_origin(const Span& span, std::span<const Span> earlier, const std::vector<WrongElement<T>>& wrong,
                  Mismatch& mismatch) {
  // Fewer could match by chance. NCCL's chunks start at multiples of 16 bytes.
  constexpr std::size_t kMinElements = 16;
  constexpr auto kMaxShift = static_cast<std::int64_t>(32 * kMiB / sizeof(T));
  if (wrong.size() < kMinElements) return;
  const auto is_origin = [&](const Span& other) {
    return other.pattern.type == span.pattern.type && found_in(other, wrong, 0);
  };
  if (std::ranges::any_of(earlier, is_origin)) {
    mismatch.look = Corruption::stale;
    return;
  }
  const std::int64_t farthest = std::min(kMaxShift, static_cast<std::int64_t>(span.elements()));
  for (std::int64_t distance = kLanes<T>; distance < farthest; distance += kLanes<T>) {
    for (const std::int64_t shift : {distance, -distance}) {
      if (!found_in(span, wrong, shift)) continue;
      mismatch.look = Corruption::misplaced;
      mismatch.belongs_at = wrong[0].offset + static_cast<std::uint64_t>(shift);
      return;
    }
  }
}

template <class T>
Mismatch describe_as(const Span& span, const Tally& tally, std::span<const std::byte> sample,
                     std::span<const Span> earlier) {
  const Pattern& pattern = span.pattern;
  std::vector<WrongElement<T>> wrong;
  for (std::uint64_t i = 0; i < sample.size() / sizeof(T); ++i) {
    const std::uint64_t offset = tally.first + i;
    WrongElement<T> element{offset, pattern_index(span, offset), {}, {}};
    std::memcpy(static_cast<void*>(&element.actual), &sample[i * sizeof(T)], sizeof(T));
    element.expected = element_at<T>(pattern, element.index);
    if (!acceptable(pattern, element.actual, element.expected)) wrong.push_back(element);
  }
  Mismatch mismatch{.datatype = pattern.type, .first_offset = tally.first, .count = tally.wrong};
  if (wrong.empty()) {
    mismatch.expected = mismatch.actual = "correct when read again";
    return mismatch;
  }
  mismatch.expected = element_text(pattern.type, wrong[0].expected);
  mismatch.actual = element_text(pattern.type, wrong[0].actual);
  name_look(pattern, wrong, mismatch);
  if (mismatch.look == Corruption::other) trace_origin(span, earlier, wrong, mismatch);
  return mismatch;
}

}  // namespace

Mismatch describe_mismatch(const Span& span, const Tally& tally, std::span<const std::byte> sample,
                           std::span<const Span> earlier) {
  return with_element_type(span.pattern.type, [&](auto element) {
    return describe_as<decltype(element)>(span, tally, sample, earlier);
  });
}

}  // namespace colldiag::worker
