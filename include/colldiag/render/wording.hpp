#pragma once

/// Phrases that several formats share. None is escaped yet.

#include <string>

#include "colldiag/model/report.hpp"

namespace colldiag::render {

/// "ranks 0-3 on node01: Package 0 > GPU 1".
std::string where_in_words(const Where& where);

/// The action, whether it was tried, and what it costs.
std::string fix_in_words(const Fix& fix);

/// "ok", "WRONG", "HANG", ...
std::string status_in_a_word(const Trial& trial);

/// What went wrong in a trial, why it was skipped, or its one line of result.
std::string outcome_in_words(const Trial& trial);

/// "1 failure, 2 warnings"; empty if there is nothing to count.
std::string tally_in_words(const Report& report);

/// "24 generated cases covered 7 collectives, ...", as a sentence.
std::string coverage_in_words(const Coverage& coverage);

/// "NCCL SHM allreduce"; for a retry, also what was changed.
std::string trial_in_words(const Trial& trial);

/// Whether this finding alone makes the exit code 1.
bool closes_the_gate(const Finding& finding, const Options& options);

}  // namespace colldiag::render
