#include "colldiag/logs/tracebacks.hpp"

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/logs/timestamp.hpp"
#include "colldiag/model/calls.hpp"

namespace colldiag::logs {
namespace {

constexpr std::size_t kMaxOpenTracebacks = 128;
constexpr std::size_t kLongestPrefix = 256;
/// Other processes may print this many lines between two of one traceback.
constexpr std::uint64_t kLongestInterruption = 200;
/// An exception's message may have this many more lines.
constexpr int kLinesOfAMessage = 6;

/// A logger's time moves on while it prints a traceback.
std::string without_times(std::string_view prefix) {
  static const Pattern time(R"((\d\d:\d\d:\d\d(?:[.,]\d+)?))");
  std::string masked(prefix);
  for (std::string_view found; contains(masked, ":") && !(found = time.first_group(masked)).empty();)
    std::fill_n(masked.begin() + (found.data() - masked.data()), found.size(), '\0');
  return masked;
}

bool has_prefix(std::string_view line, std::string_view prefix) {
  // Trailing blanks are often stripped from a line that has nothing else.
  if (line.size() < prefix.size() && prefix.find_first_not_of(' ', line.size()) != std::string_view::npos)
    return false;
  for (std::size_t i = 0; i < std::min(line.size(), prefix.size()); ++i) {
    if (prefix[i] != line[i] && prefix[i] != '\0') return false;
  }
  return true;
}

}  // namespace

bool read_exception(std::string_view text, Values& values) {
  // Other output lands between the frames, so a capitalised word is not enough.
  static const Pattern form(
      R"((?-i)^(?P<error>(?:[A-Za-z_][\w<>]*\.)+(?:[A-Z]\w*[a-z]\w*|\w*error|timeout)(?:\(\w+\))?|[A-Z]+[a-z0-9]+[A-Z]\w*|\w*(?:Error|Exception)))"
      R"((?::\s*(?P<message>\S.{0,160})?|\s*$))");
  return form.capture(text.substr(0, 400), values);
}

Tracebacks::Traceback* Tracebacks::find(std::string_view line) {
  Traceback* longest = nullptr;
  for (Traceback& traceback : open_) {
    if ((longest == nullptr || traceback.prefix.size() > longest->prefix.size()) &&
        has_prefix(line, traceback.prefix))
      longest = &traceback;
  }
  return longest;
}

Tracebacks::Traceback& Tracebacks::open(const Line& line, std::size_t prefix_size) {
  const std::string_view prefix = line.text.substr(0, std::min(prefix_size, kLongestPrefix));
  if (Traceback* known = find(prefix); known != nullptr && known->prefix.size() == prefix.size())
    return *known;
  if (open_.size() == kMaxOpenTracebacks) open_.erase(open_.begin());
  return open_.emplace_back(Traceback{.prefix = without_times(prefix), .record = line.number});
}

Tracebacks::Traceback& Tracebacks::read_heading(const Line& line, std::size_t position) {
  const std::string_view text = line.text.substr(position);
  const bool ignores = text.starts_with("Exception ignored") || text.starts_with("Error in atexit");
  const bool starts = text.starts_with("Traceback");
  Traceback* known = ignores || starts ? nullptr : find(line.text);
  Traceback& traceback = known != nullptr ? *known : open(line, position);
  if (ignores || (starts && !traceback.chained))
    traceback = {.prefix = std::move(traceback.prefix),
                 .record = line.number,
                 .ignored = ignores,
                 .follows_ignored_error = line.number == line_below_ignored_error_};
  traceback.chained = !starts;
  traceback.lines_after = -1;
  traceback.frames = 0;
  if (starts)
    traceback.heading =
        line.text.substr(0, position + 40).substr(position - std::min(position, kLongestPrefix));
  return traceback;
}

Tracebacks::Traceback* Tracebacks::read_frame(const Line& line, std::size_t position) {
  static const Pattern form(R"re(^File "(?P<file>[^"]+)", line (?P<line>\d+)(?:, in (?P<function>\S+))?)re");
  Values values;
  if (!form.capture(line.text.substr(position), values)) return nullptr;
  const bool indented = position >= 2 && line.text.substr(position - 2, 2) == "  ";
  // A heading often runs on from a progress bar or a logger's message, which its frames lack.
  std::optional<Traceback> headed;
  if (!open_.empty() && open_.back().frames == 0 && open_.back().last_line + 1 >= line.number &&
      open_.back().prefix.size() > position) {
    headed = std::move(open_.back());
    open_.pop_back();
  }
  Traceback& traceback = open(line, indented ? position - 2 : position);
  if (headed && !traceback.chained) {
    headed->prefix = std::move(traceback.prefix);
    traceback = std::move(*headed);
  }
  // Ray prints the frames of the remote exception right below its own, without a heading.
  traceback.lines_after = -1;
  traceback.chained = false;
  const std::string& file = values["file"];
  const std::string& function = values["function"];
  // A handler's traceback starts at the function that holds it. <string> is a child process or an exec(),
  // and a package handles errors while it is imported.
  // A syntax error in the main script has a frame without a function, and no heading.
  const bool is_main = (function.empty() && traceback.heading.empty()) || function == "_run_module_as_main" ||
                       (function == "<module>" && file != "<string>" && !contains(file, "-packages/"));
  if (traceback.frames++ == 0 && is_main) traceback.uncaught = true;
  static const Pattern below_error(R"((?-i)\b(?:W\d{4} |WARNING\b|DEBUG\b))");
  traceback.ignored =
      traceback.ignored || function == "_run_finalizers" || below_error.found_in(traceback.prefix);
  if (!is_library_file(file) && !file.starts_with('<') && !file.starts_with("python/ray/"))
    traceback.own_frame = file + ":" + values["line"];
  return &traceback;
}

Tracebacks::Part Tracebacks::read(const Line& line, std::optional<std::size_t> phrase) {
  using enum Part::Kind;
  std::erase_if(open_, [&](const Traceback& traceback) {
    return traceback.lines_after >= kLinesOfAMessage ||
           line.number > traceback.last_line + kLongestInterruption;
  });
  Part part{frame};
  Traceback* traceback = nullptr;
  if (phrase) {
    const bool is_frame = line.text.substr(*phrase, 4) == "File";
    traceback = is_frame ? read_frame(line, *phrase) : &read_heading(line, *phrase);
    // What stands before a heading may be a message of its own.
    if (!is_frame) part.kind = message;
  }
  if (traceback == nullptr) {
    if ((traceback = find(line.text)) == nullptr) return {};
    const std::string_view text = line.text.substr(std::min(traceback->prefix.size(), line.text.size()));
    Values values;
    if (traceback->lines_after >= 0) {
      // A line with a time of its own is a logger's or a launcher's.
      if (time_in(text)) return {};
      part.kind = message;
      ++traceback->lines_after;
    } else if (read_exception(text, values)) {
      part = {.kind = exception, .exception = text};
      traceback->lines_after = 0;
      // Such a message goes on with the traceback of another process.
      traceback->chained = trim(text).ends_with(':');
    } else if (traceback->frames == 0 || !text.starts_with("    ")) {
      return {};
    }
  }
  traceback->last_line = line.number;
  part.record = traceback->record;
  part.uncaught = traceback->uncaught && !traceback->ignored && !traceback->follows_ignored_error;
  part.ignored = traceback->ignored || (traceback->follows_ignored_error && !traceback->uncaught);
  part.own_frame = traceback->own_frame;
  return part;
}

bool Tracebacks::read_logged_error(const Line& line) {
  static const Pattern ignores(
      R"([,;.(-] ?(?:ignoring|ignored|continuing|non-?fatal)(?: it| anyway)?\W*$|[:\]] ?ignoring (?:an? |the )?(?:error|exception|failure))");
  if (!ignores.found_in(line.text)) return false;
  line_below_ignored_error_ = line.number + 1;
  return true;
}

std::optional<Line> Tracebacks::unfinished(std::uint64_t lines) const {
  constexpr std::uint64_t kLinesOfAFrame = 8;
  const auto latest = std::ranges::max_element(open_, {}, &Traceback::last_line);
  if (latest == open_.end() || latest->lines_after >= 0 || latest->ignored || latest->heading.empty() ||
      latest->last_line + kLinesOfAFrame < lines)
    return std::nullopt;
  return Line{latest->heading, latest->record};
}

}  // namespace colldiag::logs
