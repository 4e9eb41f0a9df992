#pragma once

#include <string>

#include "colldiag/model/report.hpp"

namespace colldiag::render {

/// An Open MPI hostfile of the hosts that passed, each with as many slots as it had ranks. It is empty if
/// the run was incomplete, if a failure names no host, if NCCL was not seen to work on the others, or if some
/// of them share a name.
std::string good_hosts(const Report& report);

/// "--exclude=a,b", Slurm's flag for the hosts that did not pass; empty if all passed, or none.
std::string exclude_flag(const Report& report);

}  // namespace colldiag::render
