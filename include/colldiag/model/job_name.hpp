#pragma once

#include <array>
#include <string>
#include <string_view>

namespace colldiag {

/// What a set of workers is started for. Saved runs hold the names, so do not reword them.
enum class JobKind {
  none,
  cma,
  topology,
  network_read,
  gpu_start,
  gpu_watch,
  gpu_check,
  gpu_burn_in,
  peer_copy,
  tcp_default,
  tcp_other,  ///< on interfaces that the job would not use
  torch_start,
  rdma,  ///< the suffix is "/" and the rail; without one, all rails
  mpi_default,
  mpi_non_dumpable,
  mpi_between_hosts,
  nccl_default,
  nccl_socket,
  nccl_through_nics,
  nccl_other_library,  ///< see SoftwareFacts::other_nccl
  nccl_burn_in,        ///< the suffix is the round
  nccl_narrow,         ///< the suffix is the round and the group
  nccl_varied,         ///< variations of a failed case; the suffix counts these jobs
  nccl_replay,
  nccl_forced,  ///< the suffix is another transport, or an algorithm and a protocol
  nccl_tests,   ///< a table in a log; the suffix is its number
  attach,
  wrapped,  ///< the hosts of `colldiag run`
};
constexpr auto names_of(JobKind) {
  return std::array{"",
                    "cma",
                    "topology",
                    "network/read",
                    "gpu/start",
                    "gpu/watch",
                    "gpu/check",
                    "gpu/burn-in",
                    "gpu/peer-copy",
                    "tcp/as-is",
                    "tcp/other",
                    "torch/start",
                    "rdma",
                    "mpi/default",
                    "mpi/non-dumpable",
                    "mpi/hosts",
                    "nccl/default",
                    "nccl/socket",
                    "nccl/nics",
                    "nccl/other-library",
                    "nccl/burn-in-",
                    "nccl/narrow-",
                    "nccl/varied-",
                    "nccl/replay",
                    "nccl/",
                    "nccl-tests/",
                    "attach",
                    "job"};
}

/// Names one job within a run: its kind's name, a suffix where a run has several of the kind, and "#2" on a
/// rerun.
class JobName {
 public:
  JobName() = default;
  JobName(JobKind kind, std::string_view suffix = "");

  /// A name of no known kind is kept, and is of JobKind::none.
  static JobName from_json(std::string name);

  const std::string& name() const { return name_; }
  bool empty() const { return name_.empty(); }

  /// Also true of its reruns, which `==` tells from the first run.
  bool is(JobKind kind) const { return kind_ == kind; }
  bool is_mpi() const;
  std::string suffix() const;

  JobName rerun(int number) const;
  bool is_rerun() const;

  friend bool operator==(const JobName& a, const JobName& b) { return a.name_ == b.name_; }
  friend auto operator<=>(const JobName& a, const JobName& b) { return a.name_ <=> b.name_; }

 private:
  std::string name_;
  JobKind kind_ = JobKind::none;
};

}  // namespace colldiag
