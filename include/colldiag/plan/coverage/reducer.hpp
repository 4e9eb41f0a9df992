#pragma once

/// Reduces a failed case to the values that matter, by changing one value at a time.

#include <vector>

#include "colldiag/plan/coverage/case_space.hpp"

namespace colldiag::plan {

/// The shape with each other value of each dimension, or with only one other value of each.
std::vector<CallShape> variations_of(const CallShape& failed, const CaseSpace& space, bool every_value);

/// A collective that passed counts only if it kept the other values that matter.
ValueNames values_that_matter(const ReducedCase& reduced);

/// Whether a shape has the values that matter.
bool explains(const ReducedCase& reduced, const CallShape& shape);

}  // namespace colldiag::plan
