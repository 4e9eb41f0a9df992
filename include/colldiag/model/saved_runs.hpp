#pragma once

#include <functional>
#include <string>
#include <vector>

#include "colldiag/model/report.hpp"

namespace colldiag {

/// Loads the runs one at a time: the files that are named, and the .json files under the folders that are.
/// Comparisons in a folder are skipped, and a file there that cannot be loaded is returned as a required gap.
/// Throws InputError for a named file that cannot be loaded, and for a folder without a run.
std::vector<Gap> for_each_saved_run(const std::vector<std::string>& paths,
                                    const std::function<void(const Report&, const std::string& path)>& visit);

/// Throws InputError, also for a comparison.
Report load_run(const std::string& path);

}  // namespace colldiag
