#pragma once

#include <string>
#include <vector>

#include "colldiag/logs/scanner.hpp"
#include "colldiag/model/run.hpp"

namespace colldiag::logs {

/// Adds one stream's scan to the run's events, summary and trials.
void add_scan(Scan scan, Run& run);

/// The path itself, or the sorted files under a folder that may be a job's output. Throws InputError.
std::vector<std::string> files_of(const std::string& path);

/// Reads files, folders and "-" as the logs of one job. What could not be read goes into Run::untested.
/// Throws InputError for a path that was named and cannot be opened.
void read_job_logs(const std::vector<std::string>& paths, Run& run);

}  // namespace colldiag::logs
