#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace colldiag {

/// A small system file (/proc, /sys, /etc) without surrounding white space, or nothing if it is unreadable.
std::optional<std::string> read_system_file(const std::string& path);

/// A file that the user named. Throws InputError if it is unreadable or larger than `max_bytes`.
std::string read_input_file(const std::string& path, std::uint64_t max_bytes);

/// The sorted names in a directory; empty if it is unreadable.
std::vector<std::string> list_directory(const std::string& path);

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);

/// Where a symbolic link points; empty if it is not one.
std::string read_link(const std::string& path);

/// Whether writing to the path adds to what is there. /dev/stdout may be a link to a regular file that is in
/// use.
bool is_stream(const std::string& path);

/// Throws InputError unless write_file() could write `path`. Changes nothing.
void require_writable(const std::string& path);

/// While one exists, this thread gives up on a pipe that nobody reads as soon as `expired` says so.
class PipeWaitLimit {
 public:
  explicit PipeWaitLimit(std::function<bool()> expired);
  PipeWaitLimit(const PipeWaitLimit&) = delete;
  ~PipeWaitLimit();
};

/// Writes to a descriptor that may be a pipe. False, with errno set, on failure.
bool write_stream(int fd, std::string_view content);

/// Replaces a regular file atomically; writes straight into a device or a pipe. Throws InputError.
void write_file(const std::string& path, std::string_view content);

}  // namespace colldiag
