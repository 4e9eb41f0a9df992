#include "colldiag/model/trial.hpp"

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/base/units.hpp"

namespace colldiag {

std::string path_name(const Trial& trial) {
  constexpr std::array kBackends{"NCCL ", "MPI ", "TCP ", "GPU ", "RDMA "};
  constexpr std::array kTransports{"default", "P2P", "SHM", "socket"};
  const std::string backend = kBackends[static_cast<std::size_t>(trial.backend)];
  if (!trial.is_sweep()) return backend + trial.collective;
  if (trial.coverage && trial.purpose == Purpose::forced)
    return backend + trial.job.name().substr(trial.job.name().find('/') + 1);
  if (trial.job.is(JobKind::mpi_non_dumpable)) return backend + "non-dumpable";
  if (trial.job.is(JobKind::mpi_between_hosts)) return backend + "between hosts";
  if (trial.job.is(JobKind::nccl_through_nics)) return backend + "through NICs";
  if (trial.job.is(JobKind::nccl_replay)) return backend + "replay";
  if (trial.job.is(JobKind::nccl_other_library)) return backend + "other library";
  return backend + kTransports[static_cast<std::size_t>(trial.transport.requested)];
}

std::string describe(const Stop& stop) {
  std::string text = "in " + (stop.operation.empty() ? std::string(name_of(stop.phase)) : stop.operation);
  if (stop.bytes) text += " at " + format_size(*stop.bytes);
  if (!stop.ranks.empty()) text += ", " + format_ranks(stop.ranks);
  return text;
}

const Point* largest_point(const Trial& trial) {
  const auto largest = std::max_element(trial.points.begin(), trial.points.end(),
                                        [](const Point& a, const Point& b) { return a.bytes < b.bytes; });
  return largest == trial.points.end() ? nullptr : &*largest;
}

double expected_floor(const Trial& trial, std::uint64_t bytes) {
  if (!trial.expected) return 0;
  for (const ExpectedPoint& point : trial.expected->points) {
    if (point.bytes == bytes) return point.low_gbs;
  }
  return 0;
}

}  // namespace colldiag
