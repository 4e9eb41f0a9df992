#include "colldiag/plan/coverage/reducer.hpp"

#include <algorithm>
#include <set>

namespace colldiag::plan {
namespace {

/// The first in which they differ. Another collective may change later ones too.
std::optional<Dimension> changed_dimension(const CallShape& from, const CallShape& to) {
  const auto* const changed = std::ranges::find_if(
      kDimensions, [&](Dimension dimension) { return from.value(dimension) != to.value(dimension); });
  return changed == kDimensions.end() ? std::nullopt : std::optional(*changed);
}

bool some_change_passed(const ReducedCase& reduced, Dimension dimension) {
  return std::ranges::any_of(reduced.variations, [&](const Variation& variation) {
    return !variation.failed && changed_dimension(reduced.shape, variation.shape) == dimension;
  });
}

bool is_comparable(const ReducedCase& reduced, const CallShape& variation) {
  const std::optional<Dimension> changed = changed_dimension(reduced.shape, variation);
  return std::ranges::none_of(kDimensions, [&](Dimension dimension) {
    return dimension != changed && variation.value(dimension) != reduced.shape.value(dimension) &&
           some_change_passed(reduced, dimension);
  });
}

/// How many of the values of `from` a variation keeps.
std::ptrdiff_t values_kept(const CallShape& from, const CallShape& to) {
  return std::ranges::count_if(kDimensions, [&](Dimension dimension) {
    return from.value(dimension) && from.value(dimension) == to.value(dimension);
  });
}

}  // namespace

std::vector<CallShape> variations_of(const CallShape& failed, const CaseSpace& space, bool every_value) {
  std::vector<CallShape> variations;
  for (const Dimension dimension : kDimensions) {
    std::vector<CallShape> others;
    for (const int value : space.of(dimension)) {
      const CallShape other = failed.with(dimension, value);
      // A wider type would multiply the memory that a huge message needs.
      const bool too_large = other.size == SizeClass::huge && size_of(other.type) > 2 * size_of(failed.type);
      if (other != failed && !too_large) others.push_back(other);
    }
    if (!every_value && !others.empty()) {
      // The usual value, which the sweeps have shown to work; else the nearest call.
      others = {std::ranges::max(others, {}, [&](const CallShape& other) {
        return std::pair(values_kept(failed, other), other.value(dimension) == CallShape{}.value(dimension));
      })};
    }
    variations.insert(variations.end(), others.begin(), others.end());
  }
  return variations;
}

ValueNames values_that_matter(const ReducedCase& reduced) {
  ValueNames matters;
  for (const Dimension dimension : kDimensions) {
    std::set<int> failing;
    bool some_passed = false;
    for (const Variation& variation : reduced.variations) {
      if (changed_dimension(reduced.shape, variation.shape) != dimension) continue;
      if (variation.failed) failing.insert(variation.shape.value(dimension).value());
      some_passed = some_passed || (!variation.failed && is_comparable(reduced, variation.shape));
    }
    if (!some_passed) continue;
    failing.insert(reduced.shape.value(dimension).value());
    for (const int value : failing)
      matters[std::string(name_of(dimension))].push_back(value_name(dimension, value));
  }
  return matters;
}

bool explains(const ReducedCase& reduced, const CallShape& shape) {
  return std::ranges::all_of(reduced.matters, [&](const auto& entry) {
    const Dimension dimension = enum_named<Dimension>(entry.first).value();
    // A collective without a choice of placement is out of place.
    const std::optional<int> value =
        dimension == Dimension::placement ? static_cast<int>(shape.placement) : shape.value(dimension);
    return value && std::ranges::count(entry.second, value_name(dimension, *value)) > 0;
  });
}

}  // namespace colldiag::plan
