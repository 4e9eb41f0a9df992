#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "colldiag/model/trace.hpp"

namespace colldiag::logs {

enum class TraceDetail {
  position,  ///< a few calls, and no steps
  history,
};

/// By the start of a file.
bool is_trace(std::string_view head);

/// Throws InputError.
ProcessTrace read_trace(std::string_view bytes, TraceDetail detail);

/// Reads only the parts in use, and notes whether the file's process lives. Throws InputError.
ProcessTrace read_trace_file(const std::string& path, TraceDetail detail);

/// The same for a file that this process writes itself, whose lock a close would drop.
ProcessTrace read_own_trace(int descriptor);

/// Removes the traces of earlier jobs and attempts from `traces`, and returns how many those were.
std::size_t keep_latest_job(std::vector<ProcessTrace>& traces);

}  // namespace colldiag::logs
