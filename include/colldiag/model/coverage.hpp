#pragma once

/// The values from which a check's cases are generated, and what became of those cases.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/model/collective.hpp"

namespace colldiag {

enum class Root { first, middle, last };
constexpr auto names_of(Root) {
  return std::array{"first", "middle", "last"};
}

enum class Placement { out_of_place, in_place };
constexpr auto names_of(Placement) {
  return std::array{"out-of-place", "in-place"};
}

/// An unaligned call has an odd count, and buffers that start one element after a multiple of 16 bytes.
enum class Alignment { aligned, unaligned };
constexpr auto names_of(Alignment) {
  return std::array{"aligned", "unaligned"};
}

/// A tiny message is the smallest possible, and a huge one has more than 2^31 elements.
enum class SizeClass { tiny, small, medium, large, huge };
constexpr auto names_of(SizeClass) {
  return std::array{"tiny", "small", "medium", "large", "huge"};
}

enum class Dimension { collective, type, reduction, root, placement, alignment, size };
constexpr auto names_of(Dimension) {
  return std::array{"collective", "type", "reduction", "root", "placement", "alignment", "size"};
}

inline constexpr std::array kDimensions{Dimension::collective, Dimension::type,      Dimension::reduction,
                                        Dimension::root,       Dimension::placement, Dimension::alignment,
                                        Dimension::size};

/// One value in each dimension. A dimension that the collective lacks holds its first value.
struct CallShape {
  Collective collective = Collective::allreduce;
  DataType type = DataType::f32;
  Reduction reduction = Reduction::sum;
  Root root = Root::first;
  Placement placement = Placement::out_of_place;
  Alignment alignment = Alignment::aligned;
  SizeClass size = SizeClass::medium;
  COLLDIAG_FIELDS(collective, type, reduction, root, placement, alignment, size)

  /// The number of its value; nothing if the collective lacks the dimension.
  std::optional<int> value(Dimension dimension) const;

  /// Another collective resets the values that it cannot take.
  CallShape with(Dimension dimension, int number) const;

  /// Such as "reducescatter bfloat16 avg in-place unaligned large".
  std::string words() const;

  bool operator==(const CallShape&) const = default;
};

std::string value_name(Dimension dimension, int number);
int rank_of(Root root, int ranks);

/// The names of values, by the name of their dimension.
using ValueNames = std::map<std::string, std::vector<std::string>>;

/// A failed case run again, with at most one value changed.
struct Variation {
  CallShape shape;
  bool failed = false;
  COLLDIAG_FIELDS(shape, failed)
};

struct ReducedCase {
  CallShape shape;
  std::vector<Variation> variations;
  ValueNames matters;   ///< the values that fail, in each dimension in which another value passed
  std::string problem;  ///< why it was not reduced, or only in part
  COLLDIAG_FIELDS(shape, variations, matters, problem)
};

/// What the generated cases that ran have covered.
struct Coverage {
  std::size_t cases = 0;
  ValueNames values;
  std::size_t pairs = 0;
  std::size_t possible_pairs = 0;
  std::vector<ReducedCase> reduced;
  COLLDIAG_FIELDS(cases, values, pairs, possible_pairs, reduced)
};

}  // namespace colldiag
