#include "colldiag/logs/unpack.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <memory>

#include "colldiag/base/error.hpp"
#include "colldiag/base/fd.hpp"
#include "colldiag/base/units.hpp"

namespace colldiag::logs {
namespace {

constexpr std::size_t kBlockSize = 64 * kKiB;
constexpr std::size_t kHeadSize = 64 * kKiB;
constexpr int kDeepestPacking = 6;
constexpr std::uint64_t kMaxMembers = 100000;
/// A file may unpack to this much, and to kMaxExpansion times its own size more.
constexpr std::uint64_t kFreeExpansion = kGiB;
constexpr std::uint64_t kMaxExpansion = 1000;

/// On AMD processors the kernel copies several times more slowly to an address just past the start of a page.
struct alignas(64) ReadBlock {
  std::array<char, kBlockSize> bytes;
};

bool is_tar(std::string_view head) {
  return head.size() > 262 && head.substr(257, 5) == "ustar";
}

/// libarchive is asked only where these show packing, since it would take a log of NUL bytes for an empty
/// tar.
bool is_packed(std::string_view head) {
  constexpr auto kMagic = std::to_array<std::string_view>({"\x1F\x8B", "\x28\xB5\x2F\xFD", "\x50\x2A\x4D\x18",
                                                           "\xFD"
                                                           "7zXZ",
                                                           "PK\x03\x04"});
  return std::ranges::any_of(kMagic, [&](std::string_view magic) { return head.starts_with(magic); }) ||
         (head.starts_with("BZh") && head.size() > 10 && head.substr(4, 6) == "1AY&SY") || is_tar(head);
}

class Unpacker {
 public:
  const std::function<void(Stream&)>& visit;
  const std::function<void(const std::string&, const std::string&)>& damaged;
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  std::uint64_t members = 0;

  void open(Stream& stream, int depth) {
    try {
      fill_head(stream);
      if (!is_packed(stream.head)) return visit(stream);
      if (depth == kDeepestPacking)
        throw InputError(fmt::format("it is packed more than the limit of {} times", kDeepestPacking));
      read_archive(stream, depth);
    } catch (const InputError& error) {
      if (depth > 0 && over_limit()) throw;
      damaged(stream.name, error.what());
    }
  }

 private:
  struct ArchiveInput {
    Stream& stream;
    bool head_given = false;
    std::string problem;
  };

  bool over_limit() const {
    return unpacked > kFreeExpansion + kMaxExpansion * packed || members > kMaxMembers;
  }

  void require_within_limit() const {
    if (over_limit()) {
      throw InputError(fmt::format(
          "it unpacks to more than the limit of {} plus {} times its size, or of {} files; unpack it first",
          format_size(kFreeExpansion), kMaxExpansion, kMaxMembers));
    }
  }

  /// What comes before damage is still read: the error waits for the next call.
  static void fill_head(Stream& stream) {
    try {
      for (std::string_view more; stream.head.size() < kHeadSize; stream.head += more) {
        if (!(more = stream.next()).empty()) continue;
        stream.next = [] { return std::string_view(); };
        return;
      }
    } catch (const InputError& error) {
      if (stream.head.empty()) throw;
      stream.next = [error]() -> std::string_view { throw error; };
    }
  }

  static la_ssize_t feed_archive(archive*, void* context, const void** buffer) {
    ArchiveInput& feed = *static_cast<ArchiveInput*>(context);
    try {
      const std::string_view bytes =
          std::exchange(feed.head_given, true) ? feed.stream.next() : feed.stream.head;
      *buffer = bytes.data();
      return static_cast<la_ssize_t>(bytes.size());
    } catch (const InputError& error) {
      feed.problem = error.what();
      return ARCHIVE_FATAL;
    }
  }

  void read_archive(Stream& stream, int depth) {
    const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                        archive_read_free);
    // One layer at a time: behind a filter, libarchive would take a log that starts with NULs for an empty
    // tar.
    const bool is_archive = stream.head.starts_with("PK") || is_tar(stream.head);
    if (is_archive) archive_read_support_format_tar(reader.get());
    if (is_archive) archive_read_support_format_zip_streamable(reader.get());
    for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                               archive_read_support_filter_xz, archive_read_support_filter_bzip2,
                               archive_read_support_format_raw, archive_read_support_format_empty})
      support(reader.get());
    ArchiveInput feed{stream};
    const auto fail = [&] {
      const char* reason = archive_error_string(reader.get());
      return InputError(!feed.problem.empty() ? feed.problem
                                              : fmt::format("it is damaged or cut short ({})",
                                                            reason != nullptr ? reason : "cannot unpack"));
    };
    if (archive_read_open(reader.get(), &feed, nullptr, feed_archive, nullptr) < ARCHIVE_WARN) throw fail();
    std::string block(kHeadSize, '\0');
    bool broken = false;
    const auto next = [&] {
      // One block of the filter at a time, so that an error costs no more than that block.
      const la_ssize_t size = archive_read_data(reader.get(), block.data(), block.size());
      broken = size == ARCHIVE_FATAL;
      if (size < 0) throw fail();
      unpacked += static_cast<std::uint64_t>(size);
      require_within_limit();
      return std::string_view(block.data(), static_cast<std::size_t>(size));
    };
    archive_entry* entry = nullptr;
    for (int status = 0;
         !broken && (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
      if (status < ARCHIVE_WARN) throw fail();
      ++members;
      require_within_limit();
      if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) continue;
      const bool is_member = archive_format(reader.get()) != ARCHIVE_FORMAT_RAW;
      const char* name = archive_entry_pathname(entry);
      Stream inner{is_member ? fmt::format("{}/{}", stream.name, name != nullptr ? name : "?") : stream.name,
                   is_member ? static_cast<double>(archive_entry_mtime(entry)) : stream.written, "", next};
      open(inner, depth + 1);
      // What a reader leaves must be unpacked to be skipped, so it counts against the limit too.
      if (!is_member) return;
      if (!broken && archive_entry_is_data_encrypted(entry) == 0) {
        while (!next().empty()) {
        }
      }
    }
  }
};

}  // namespace

std::string whole_content(Stream& stream) {
  constexpr std::uint64_t kMaxBytes = 256 * kMiB;
  std::string bytes = std::move(stream.head);
  for (std::string_view more; !(more = stream.next()).empty(); bytes += more) {
    if (bytes.size() > kMaxBytes)
      throw InputError("it is larger than the limit of " + format_size(kMaxBytes));
  }
  return bytes;
}

void unpack_file(const std::string& path, const std::function<void(Stream&)>& visit,
                 const std::function<void(const std::string&, const std::string&)>& damaged) {
  const Fd file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0)
    throw InputError(fmt::format("cannot read {}: {}", path, errno_text(errno)));
  Unpacker unpacker{visit, damaged};
  const auto block = std::make_unique<ReadBlock>();
  const auto next = [&] {
    const ssize_t size = TEMP_FAILURE_RETRY(::read(file.get(), block->bytes.data(), kBlockSize));
    if (size < 0) throw InputError("it cannot be read: " + errno_text(errno));
    unpacker.packed += static_cast<std::uint64_t>(size);
    return std::string_view(block->bytes.data(), static_cast<std::size_t>(size));
  };
  Stream stream{
      path == "-" ? "stdin" : path,
      static_cast<double>(status.st_mtim.tv_sec) + static_cast<double>(status.st_mtim.tv_nsec) / 1e9, "",
      next};
  unpacker.open(stream, 0);
}

}  // namespace colldiag::logs
