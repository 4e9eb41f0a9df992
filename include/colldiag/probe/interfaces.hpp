#pragma once

#include <vector>

#include "colldiag/model/network.hpp"

namespace colldiag::probe {

/// The interfaces of this process's network namespace. The kernel is asked directly, because a container's
/// /sys may show another namespace's. Throws std::system_error.
std::vector<Interface> read_interfaces();

/// The same without MTU, driver and speed, for which each interface's driver has to be asked.
std::vector<Interface> read_addresses();

}  // namespace colldiag::probe
