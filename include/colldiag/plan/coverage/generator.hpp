#pragma once

#include <vector>

#include "colldiag/plan/coverage/case_space.hpp"

namespace colldiag::plan {

/// The calls of the common frameworks, and as few more as cover every value of the space, or every pair of
/// values that one call can have. The same space always gives the same shapes.
std::vector<CallShape> generate_shapes(const CaseSpace& space, bool pairs);

/// One call of each collective with more than 2^31 elements, in the smallest type.
std::vector<CallShape> huge_shapes(const CaseSpace& space);

Coverage coverage_of(const CaseSpace& space, const std::vector<CallShape>& tested);

}  // namespace colldiag::plan
