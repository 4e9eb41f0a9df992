#pragma once

#include <optional>
#include <string>
#include <vector>

#include "colldiag/logs/line.hpp"
#include "colldiag/logs/pattern.hpp"

namespace colldiag::logs {

/// Follows the Python tracebacks that processes print into one stream at once. It tells them apart by what
/// stands before their lines, so it needs to know no launcher's or logger's prefix.
class Tracebacks {
 public:
  static constexpr std::string_view kPhrases =
      "File \"|Traceback (most|Exception ignored |Error in atexit|During handling of the above|was the "
      "direct cause of|"
      "Original Traceback|terminated with the following error";

  /// What a line is to a traceback.
  struct Part {
    enum class Kind { outside, frame, exception, message } kind = Kind::outside;
    std::uint64_t record = 0;    ///< the line at which the first traceback of its chain starts
    bool uncaught = false;       ///< it reaches up to the program's first frame, so the process has ended
    bool ignored = false;        ///< it was logged as a warning, or Python ignores it, as in a destructor
    std::string_view own_frame;  ///< "train.py:25": the innermost frame outside libraries
    std::string_view exception;  ///< the line without its prefix
  };

  bool is_open() const { return !open_.empty(); }

  /// `phrase` is where one of kPhrases stands, if one does. The result is valid until the next call.
  Part read(const Line& line, std::optional<std::size_t> phrase);

  /// Whether a logged error says that the program ignores it. A caught exception below it is then no fault.
  bool read_logged_error(const Line& line);

  /// The first line of a traceback that a stream of so many lines ends in.
  std::optional<Line> unfinished(std::uint64_t lines) const;

 private:
  struct Traceback {
    std::string prefix;  ///< with NUL for each digit of a time
    std::string heading;
    std::uint64_t record = 0;
    std::uint64_t last_line = 0;
    std::string own_frame;
    int frames = 0;
    int lines_after = -1;  ///< of its process since the exception; -1 before that
    bool chained = false;  ///< the next traceback continues this one
    bool uncaught = false;
    bool ignored = false;
    bool follows_ignored_error = false;
  };

  Traceback* find(std::string_view line);
  Traceback& open(const Line& line, std::size_t prefix_size);
  Traceback& read_heading(const Line& line, std::size_t position);
  Traceback* read_frame(const Line& line, std::size_t position);

  std::vector<Traceback> open_;
  std::uint64_t line_below_ignored_error_ = 0;
};

/// The type and message of an exception's line without its prefix, as "error" and "message".
bool read_exception(std::string_view text, Values& values);

}  // namespace colldiag::logs
