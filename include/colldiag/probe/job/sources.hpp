#pragma once

/// The sources of a look. Each records what it reads, and judges nothing.

#include <map>

#include "colldiag/base/environment.hpp"
#include "colldiag/probe/job/observer.hpp"

namespace colldiag::probe {

/// What a source read, or why it could not.
template <class T>
struct Reading {
  std::vector<T> values;
  std::string problem;
  COLLDIAG_FIELDS(values, problem)
};

// ---- /proc

std::string process_folder(std::int64_t pid);

Settings environment_of(std::int64_t pid);

/// Where each of a process's descriptors points, by its number.
std::map<std::string, std::string> open_files_of(std::int64_t pid);

/// Reads every process of the user's.
FoundJob search_processes(const JobSearch& search);

ThreadSample sample_main_thread(std::int64_t pid);

/// Adds to the `usage` of each process.
void sample_usage(std::vector<JobProcess>& processes);

/// Fills in `tasks`; `file` only if asked. `pids_before` is what /proc listed when the look began.
void read_tasks(std::vector<JobProcess>& processes, const std::vector<std::string>& pids_before,
                bool with_files);

/// Adds to the `shm_hashes` of each process that has no GPU.
void hash_mpi_segments(std::vector<JobProcess>& processes);

/// The offsets in the regular files that a process has open for writing, by path.
std::map<std::string, std::int64_t> write_offsets(std::int64_t pid);

/// Fills in `last_error` from the end of the files that the ranks print to.
void read_last_errors(std::vector<JobProcess>& processes);

/// Fills in `last_step` likewise, and from what the job has printed elsewhere.
void read_last_steps(std::vector<JobProcess>& processes, const std::vector<std::string>& other_output);

// ---- The others

/// Samples the processes' TCP sockets through sock_diag.
class ConnectionSampler {
 public:
  explicit ConnectionSampler(const std::vector<JobProcess>& processes);

  void sample();

  /// Gives each process its connections, and returns why there are none.
  std::string finish(std::vector<JobProcess>& processes);

 private:
  std::map<std::uint64_t, std::pair<std::size_t, Connection>> by_inode_;  ///< with the index of its process
  std::string problem_;
};

/// Adds a sample to each port of the adapters that the processes have opened.
void sample_rdma(const std::vector<JobProcess>& processes, std::vector<RdmaLook>& ports,
                 const std::string& root = "");

Reading<GpuLook> sample_gpus(const std::vector<JobProcess>& processes, Deadline end);

/// The profiler plugin's files that the processes have mapped, and those of this host's ranks that have died.
Reading<ProcessTrace> sample_traces(const HostLook& look, bool with_history);

/// Moves each `stack` to `first_stack`, and takes a new one with py-spy. Returns why there are none.
std::string take_stacks(std::vector<JobProcess>& processes);

/// The sockets that listen on an address's port, as "socket:[inode]".
std::vector<std::string> listeners_on(const std::string& address);

/// Sets `ras`, and says in the look why it may not be asked. `with_nccl` are all the user's processes that
/// have NCCL.
void find_ras(FoundJob& job, const std::vector<std::int64_t>& with_nccl, bool force);

/// Asks until `end`, and waits for an answer until `latest`.
Reading<RasStatus> sample_ras(const FoundJob& job, Deadline end, Deadline latest);

}  // namespace colldiag::probe
