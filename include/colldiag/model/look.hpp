#pragma once

/// The raw samples that `attach` takes of a running job. Nothing here is a judgement: diagnose/job/ makes
/// those.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/model/event.hpp"
#include "colldiag/model/finding.hpp"
#include "colldiag/model/ras_status.hpp"
#include "colldiag/model/trace.hpp"

namespace colldiag {

/// The sources of a look, besides /proc.
enum class LookSource { ras, connections, gpus, stacks, traces };
constexpr auto names_of(LookSource) {
  return std::array{"ras", "connections", "gpus", "stacks", "traces"};
}

/// A source that could not be read.
struct UnreadSource {
  LookSource source = LookSource::ras;
  std::string why;
  COLLDIAG_FIELDS(source, why)
};

struct ThreadSample {
  std::string state;         ///< as in ps(1); empty once it has gone
  std::string sleeps_in;     ///< the kernel function
  std::int64_t wakeups = 0;  ///< its voluntary context switches
  COLLDIAG_FIELDS(state, sleeps_in, wakeups)
};

/// What a rank and its children have used since they started.
struct Usage {
  double main_cpu_s = 0;
  double queued_s = 0;      ///< for which the main thread was ready to run, and had no CPU
  double thread_cpu_s = 0;  ///< of its other threads, without those that a communication library has named
  double child_cpu_s = 0;
  std::int64_t io_bytes = 0;  ///< written, or read from storage
  std::int64_t major_faults = 0;
  std::int64_t swapped_bytes = 0;
  std::int64_t cpu_periods = 0;  ///< of its control group
  std::int64_t throttled_periods = 0;
  std::int64_t main_written_bytes = 0;
  COLLDIAG_FIELDS(main_cpu_s, queued_s, thread_cpu_s, child_cpu_s, io_bytes, major_faults, swapped_bytes,
                  cpu_periods, throttled_periods, main_written_bytes)
};

/// What a thread waits for, by its system call or else by its kernel function.
enum class WaitKind { none, lock, timer, child, file, stream, other };
constexpr auto names_of(WaitKind) {
  return std::array{"none", "lock", "timer", "child", "file", "stream", "other"};
}

/// A rank's main thread, that of a child, or another thread that waits for a file or a child.
struct Task {
  std::int64_t pid = 0;  ///< of its process
  std::string name;
  bool is_fork = false;  ///< a child that runs the rank's own command, as a DataLoader worker does
  bool is_new = false;   ///< its process started during the look
  WaitKind waits_for = WaitKind::none;
  std::string file;  ///< empty if it is not known
  COLLDIAG_FIELDS(pid, name, is_fork, is_new, waits_for, file)
};

struct ConnectionSample {
  std::int64_t sent = 0;  ///< bytes that the peer has acknowledged
  std::int64_t received = 0;
  std::int64_t send_queue = 0;
  std::int64_t receive_queue = 0;
  std::int64_t retransmitted = 0;  ///< segments
  int retries = 0;                 ///< retransmissions or window probes in a row that got no answer
  double receiver_limited_s = 0;   ///< for which the peer's window has held data back
  COLLDIAG_FIELDS(sent, received, send_queue, receive_queue, retransmitted, retries, receiver_limited_s)
  bool operator==(const ConnectionSample&) const = default;
};

struct SocketAddress {
  std::string address;
  int port = 0;
  COLLDIAG_FIELDS(address, port)
  auto operator<=>(const SocketAddress&) const = default;
};

/// One of a rank's TCP sockets.
struct Connection {
  SocketAddress local;
  SocketAddress peer;
  std::vector<ConnectionSample> samples;  ///< evenly spaced; only one if all are equal
  double sent_ago_s = 0;                  ///< at the last sample
  double received_ago_s = 0;
  COLLDIAG_FIELDS(local, peer, samples, sent_ago_s, received_ago_s)
};

struct ProcessExit {
  double at_s = 0;            ///< since 1970
  std::optional<int> status;  ///< as wait(2) gives it; nothing if its parent took it first
  COLLDIAG_FIELDS(at_s, status)
};

/// One rank of the user's job on this host.
struct JobProcess {
  std::int64_t pid = 0;        ///< 0 for a rank that its launcher counts and that has no process
  std::int64_t inner_pid = 0;  ///< in its own PID namespace, as RAS gives it
  std::optional<int> rank;
  std::vector<int> gpus;              ///< the N of each /dev/nvidiaN that it has mapped
  std::vector<ThreadSample> samples;  ///< of its main thread, evenly spaced
  std::vector<Usage> usage;           ///< at the start and at the end
  std::vector<Task> tasks;            ///< at the end; the main thread is first
  std::string written_file;           ///< the one that grew most
  std::vector<Connection> connections;
  std::vector<std::string> first_stack;  ///< innermost first: "name (file:line)"
  std::vector<std::string> stack;
  bool stack_is_main = true;        ///< and not that of another thread, which is in a collective
  std::optional<Event> last_error;  ///< in its output, if no work follows it
  std::uint32_t last_step = 0;      ///< a hash of the last line of that output which shows progress
  std::vector<std::uint32_t>
      shm_hashes;  ///< of Open MPI's shared memory, early and late; 0 if it cannot be read
  std::optional<ProcessExit> exit;
  COLLDIAG_FIELDS(pid, inner_pid, rank, gpus, samples, usage, tasks, written_file, connections, first_stack,
                  stack, stack_is_main, last_error, last_step, shm_hashes, exit)
};

struct GpuSample {
  int busy_percent = 0;
  int memory_percent = 0;  ///< of the time in which its memory was read or written
  std::int64_t nvlink_bytes = -1;
  COLLDIAG_FIELDS(busy_percent, memory_percent, nvlink_bytes)
};

/// A process that computes on a GPU.
struct GpuClient {
  std::int64_t pid = 0;  ///< in the host's PID namespace
  std::optional<int> busy_percent;
  COLLDIAG_FIELDS(pid, busy_percent)
};

struct GpuLook {
  int minor = 0;
  std::string bus_id;
  std::vector<GpuClient> clients;
  std::vector<GpuSample> samples;
  COLLDIAG_FIELDS(minor, bus_id, clients, samples)
};

struct RdmaSample {
  bool active = false;
  std::int64_t sent = 0;
  std::int64_t timeouts = 0;  ///< of packets that no peer acknowledged
  COLLDIAG_FIELDS(active, sent, timeouts)
};

/// A port of an adapter that the job has opened. Its counters are those of all its users.
struct RdmaLook {
  std::string name;                 ///< "mlx5_0:1"
  std::vector<RdmaSample> samples;  ///< at the start and at the end
  COLLDIAG_FIELDS(name, samples)
};

/// What the ranks' environments and libraries say of the job.
struct JobTraits {
  int size = 0;        ///< its ranks on all hosts; 0 if that is not known
  int store_port = 0;  ///< MASTER_PORT
  bool python = true;
  bool mpi = false;
  bool ras = false;      ///< NCCL's RAS runs, and sends keep-alives
  bool horovod = false;  ///< its ranks talk even while they wait
  /// If no rank has started: the launcher that waits, which is then the look's one process.
  std::string launcher;
  COLLDIAG_FIELDS(size, store_port, python, mpi, ras, horovod, launcher)
};

/// What one host shows of a running job within a few seconds.
struct HostLook {
  std::string host;
  std::string problem;  ///< why there are no processes
  JobTraits job;
  double began_s = 0;  ///< on the host's monotonic clock
  double window_s = 0;
  int first_ephemeral_port = 32768;
  std::vector<JobProcess> processes;
  bool may_go_on = false;                  ///< the job has a process here, or may yet start one
  std::optional<ProcessExit> parent_exit;  ///< of the process that --pid names
  std::vector<RasStatus> answers;
  std::vector<GpuLook> gpus;
  std::vector<RdmaLook> rdma;
  std::vector<ProcessTrace> traces;  ///< at the end
  std::vector<UnreadSource> unread;
  COLLDIAG_FIELDS(host, problem, job, began_s, window_s, first_ephemeral_port, processes, may_go_on,
                  parent_exit, answers, gpus, rdma, traces, unread)
};

/// What `attach --watch` adds to its last looks.
struct Watch {
  double stuck_for_s = 0;
  std::vector<HostLook> earlier;  ///< from when the job last made progress
  std::vector<Finding> findings;  ///< those of earlier looks
  COLLDIAG_FIELDS(stuck_for_s, earlier, findings)
};

}  // namespace colldiag
