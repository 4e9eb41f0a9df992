#pragma once

#include "colldiag/worker/sweep/call_checker.hpp"

namespace colldiag::worker {

/// A replayed call within its group.
Operation operation_of(const ReplayCall& call, const SweepSpec& spec);

/// Makes and checks this rank's calls of one case of a replay, without those above `room` bytes. All ranks
/// keep to one order of calls, so none can wait for a rank that waits for it.
Sample replay_case(Channel& channel, const SweepSpec& spec, std::size_t index, Communicator& communicator,
                   CallChecker& checker, std::uint64_t room);

}  // namespace colldiag::worker
