#include "colldiag/model/replay.hpp"

#include <fmt/format.h>

namespace colldiag {

std::string ReplayCall::words() const {
  return fmt::format("{} {} x {}", receiver ? "send" : name_of(collective), count, name_of(type));
}

}  // namespace colldiag
