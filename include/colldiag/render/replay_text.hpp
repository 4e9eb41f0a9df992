#pragma once

#include <string>

#include "colldiag/render/terminal.hpp"

namespace colldiag::render {

/// What was read, and what it lacked.
std::string replay_in_words(const Replay& replay);

/// "85 us here, 92 us in the job"; empty unless the trial timed a replayed call.
std::string replayed_times(const Trial& trial);

/// A row for each trial of the replay; empty if the run has none.
std::string replay_table(const Run& run, const Style& style);

}  // namespace colldiag::render
