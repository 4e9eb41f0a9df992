#pragma once

#include "colldiag/check/context.hpp"

namespace colldiag::check {

/// Runs the stages of `colldiag check`.
void conduct_check(Context& context);

/// Runs `colldiag sweep`: the profile's NCCL sweep on each transport, by the run's method.
void conduct_sweep(Context& context, const std::vector<Transport>& transports);

}  // namespace colldiag::check
