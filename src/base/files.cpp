#include "colldiag/base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include <poll.h>
#include <climits>
#include "colldiag/base/error.hpp"
#include "colldiag/base/fd.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/base/units.hpp"

namespace colldiag {
namespace {

namespace fs = std::filesystem;

/// Reads until the end, or until more than `max_bytes` are in. Leaves errno set on failure.
std::optional<std::string> read_up_to(const std::string& path, std::uint64_t max_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> block{};
  while (content.size() <= max_bytes) {
    const ssize_t got = read(file.get(), block.data(), block.size());
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return std::nullopt;
    if (got > 0) content.append(block.data(), static_cast<std::size_t>(got));
  }
  return content;
}

[[noreturn]] void throw_unwritable(const std::string& path, int code) {
  throw InputError(fmt::format("cannot write '{}': {}", path, errno_text(code)));
}

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t wrote = write(fd, content.data(), content.size());
    if (wrote < 0 && errno != EINTR) return false;
    if (wrote > 0) content.remove_prefix(static_cast<std::size_t>(wrote));
  }
  return true;
}

thread_local std::function<bool()> pipe_wait_expired;

constexpr int kPipePollMs = 20;

bool keep_waiting_for_pipe() {
  if (!pipe_wait_expired || !pipe_wait_expired()) return true;
  errno = ETIMEDOUT;
  return false;
}

/// A new file beside its target, which is removed unless it is put in the target's place.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path) {
    std::error_code error;
    target_ = fs::weakly_canonical(path, error);
    if (error) throw_unwritable(path, error.value());
    if (path.empty()) throw_unwritable(path, ENOENT);
    if (path.ends_with('/') || fs::is_directory(target_, error)) throw_unwritable(path, EISDIR);
    if (access(target_.c_str(), W_OK) != 0 && errno != ENOENT) throw_unwritable(path, errno);
    // The clock keeps the name apart from that of an equal process id in another container.
    const auto stamp = fs::file_time_type::clock::now().time_since_epoch().count();
    temporary_ =
        target_.parent_path() / fmt::format(".colldiag-{}-{:x}.tmp", getpid(), static_cast<unsigned>(stamp));
    file_ = Fd(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) throw_unwritable(path, errno);
  }
  Replacement(const Replacement&) = delete;
  ~Replacement() { unlink(temporary_.c_str()); }

  void commit(std::string_view content) {
    struct stat old {};
    if (stat(target_.c_str(), &old) == 0) fchmod(file_.get(), old.st_mode & 0777);
    if (!write_all(file_.get(), content) || fsync(file_.get()) != 0 ||
        rename(temporary_.c_str(), target_.c_str()) != 0) {
      throw_unwritable(path_, errno);
    }
  }

 private:
  std::string path_;
  fs::path target_;
  fs::path temporary_;
  Fd file_;
};

}  // namespace

std::optional<std::string> read_system_file(const std::string& path) {
  const auto content = read_up_to(path, 16 * kMiB);
  if (!content) return std::nullopt;
  return std::string(trim(*content));
}

std::string read_input_file(const std::string& path, std::uint64_t max_bytes) {
  const auto refuse_if_larger = [&](std::uint64_t bytes) {
    if (bytes > max_bytes)
      throw InputError(fmt::format("'{}' is larger than the limit of {}", path, format_size(max_bytes)));
  };
  std::error_code no_size;
  if (const std::uint64_t bytes = fs::file_size(path, no_size); !no_size) refuse_if_larger(bytes);
  auto content = read_up_to(path, max_bytes);
  if (!content) throw InputError(fmt::format("cannot read '{}': {}", path, errno_text(errno)));
  refuse_if_larger(content->size());
  return std::move(*content);
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool is_folder(const std::string& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

bool path_exists(const std::string& path) {
  return access(path.c_str(), F_OK) == 0;
}

std::string read_link(const std::string& path) {
  std::error_code ignored;
  return fs::read_symlink(path, ignored);
}

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored)) || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.starts_with("/dev/fd/");
}

void require_writable(const std::string& path) {
  if (!is_stream(path)) {
    const Replacement trial(path);
  } else if (access(path.c_str(), W_OK) != 0) {
    throw_unwritable(path, errno);
  }
}

PipeWaitLimit::PipeWaitLimit(std::function<bool()> expired) {
  pipe_wait_expired = std::move(expired);
}

PipeWaitLimit::~PipeWaitLimit() {
  pipe_wait_expired = nullptr;
}

bool write_stream(int fd, std::string_view content) {
  while (!content.empty()) {
    pollfd writable{fd, POLLOUT, 0};
    if (poll(&writable, 1, kPipePollMs) <= 0) {
      if (!keep_waiting_for_pipe()) return false;
      continue;
    }
    const ssize_t wrote = write(fd, content.data(), std::min<std::size_t>(content.size(), PIPE_BUF));
    if (wrote < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (wrote > 0) content.remove_prefix(static_cast<std::size_t>(wrote));
  }
  return true;
}

void write_file(const std::string& path, std::string_view content) {
  if (!is_stream(path)) return Replacement(path).commit(content);
  Fd stream;
  std::error_code ignored;
  while (!(stream = Fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK)))) {
    const int code = errno;
    if (code != ENXIO || !fs::is_fifo(path, ignored)) throw_unwritable(path, code);
    if (!keep_waiting_for_pipe())
      throw InputError(fmt::format("cannot write '{}': nothing reads this pipe", path));
    poll(nullptr, 0, kPipePollMs);
  }
  if (!write_stream(stream.get(), content)) throw_unwritable(path, errno);
}

}  // namespace colldiag
