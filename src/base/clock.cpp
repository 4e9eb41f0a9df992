#include "colldiag/base/clock.hpp"

#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"

namespace colldiag {

double cpu_wait_s() {
  // Nanoseconds on a CPU, nanoseconds in the run queue, and the number of turns.
  const std::vector<std::string> words =
      split(read_system_file("/proc/thread-self/schedstat").value_or(""), " ");
  return words.size() < 2 ? 0 : parse_double(words[1]).value_or(0) * 1e-9;
}

}  // namespace colldiag
