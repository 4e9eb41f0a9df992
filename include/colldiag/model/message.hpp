#pragma once

/// What workers, supervisors and rank 0 say to each other, one JSON line at a time.

#include <optional>
#include <string>
#include <vector>

#include "colldiag/base/environment.hpp"
#include "colldiag/base/index.hpp"
#include "colldiag/model/event.hpp"
#include "colldiag/model/nccl_choices.hpp"
#include "colldiag/model/phase.hpp"
#include "colldiag/model/request_fields.hpp"
#include "colldiag/model/worker.hpp"

namespace colldiag {

/// Raise it with any change to these messages, or to a worker's spec or records.
inline constexpr int kProtocolVersion = 8;

/// The version and the protocol. Ranks work together only if theirs are equal.
std::string build_name();

/// A worker's position in Job::ranks.
using MemberId = Index<struct MemberTag>;

enum class Verb {
  hello,     ///< supervisor to rank 0: RankFacts, with build_name() as the key
  spawn,     ///< rank 0 to supervisor: a Spawn
  assign,    ///< supervisor to worker: a WorkerStart
  step,      ///< worker: the Step that it begins
  waiting,   ///< worker: it has done its part of the step, and waits for its peers
  record,    ///< worker: a result of the type that `key` names
  put,       ///< worker: shares `body` under `key`
  get,       ///< worker: waits for `key`
  barrier,   ///< worker: waits for all members, and gets the minimum of their numbers
  hold,      ///< worker: waits for the job's turn
  resume,    ///< to a worker: ends its wait
  failed,    ///< worker: the Error that ends it
  done,      ///< worker: it has finished
  kill,      ///< rank 0 to supervisor: end the job's workers
  vanished,  ///< supervisor to rank 0: a nested MPI worker has gone without a message
  exited,    ///< supervisor to rank 0: an Exit
  ping,      ///< rank 0 to supervisor, and back at once; `key` says whether that rank is the deputy
  signal,    ///< supervisor to rank 0: it was told to stop
  leave,     ///< the report is out, and `body` is the verdict; to rank 0: the deputy writes it instead
  active,    ///< supervisor to rank 0: a worker has used the CPU, or with the key "output", printed
  daemon,    ///< to the supervisor of `member`, through rank 0: the arguments for its host's MPI daemon
  altered,   ///< either way: a message failed authentication, so this is the last one
};
constexpr auto names_of(Verb) {
  return std::array{"hello",   "spawn",  "assign", "step",   "waiting", "record", "put",      "get",
                    "barrier", "hold",   "resume", "failed", "done",    "kill",   "vanished", "exited",
                    "ping",    "signal", "leave",  "active", "daemon",  "altered"};
}

struct Message {
  Verb verb = Verb::hello;
  int job = 0;
  MemberId member;
  std::string key;
  std::string body;  ///< JSON, or plain text, by verb
  COLLDIAG_FIELDS(verb, job, member, key, body)
};

/// What one worker is to do.
struct Assignment {
  MemberId member;
  int members = 1;
  int rank = 0;  ///< the rank that it stands for
  int local_rank = 0;
  std::string spec;   ///< JSON, of a type in worker/requests.hpp
  Settings settings;  ///< under a nested mpirun, the worker sets these itself; an empty one is unset
  COLLDIAG_FIELDS(member, members, rank, local_rank, spec, settings)

  /// Its rank within the job's communicator.
  int index() const { return member.number(); }
};

/// What a worker takes from its own rank's flags and environment, since no peer may say it.
struct RankInputs {
  std::string topo_file;  ///< NCCL_TOPO_FILE
  std::string master;     ///< see Launch
  int master_port = 0;
  std::int64_t pid = 0;  ///< this and the next three are the flags of `attach`
  bool force_ras = false;
  double window_s = 0;
  double rest_s = 0;   ///< between the looks of a watch
  std::string folder;  ///< this and the rest are of `run`; see JobFolder
  double stuck_for_s = 0;
  bool may_stop = false;
  COLLDIAG_FIELDS(topo_file, master, master_port, pid, force_ras, window_s, rest_s, folder, stuck_for_s,
                  may_stop)
};

/// Which peers have proved that they belong to this user's job.
struct Authentication {
  bool root = false;         ///< without it, no stack and no line of a log leaves this rank
  bool all_ranks = false;    ///< without it, an address from a peer is checked before it is used
  std::string root_address;  ///< at which this rank reached rank 0; empty on a local socket
  COLLDIAG_FIELDS(root, all_ranks, root_address)
};

struct WorkerStart {
  Assignment assignment;
  RankInputs inputs;
  Authentication authenticated;
  COLLDIAG_FIELDS(assignment, inputs, authenticated)
};

/// What a worker is doing.
struct Step {
  Phase phase = Phase::start;
  std::string operation;
  std::optional<std::uint64_t> bytes;
  double timeout_s = 0;  ///< how long it may take; 0 for the job's own limit
  COLLDIAG_FIELDS(phase, operation, bytes, timeout_s)
};

/// One host's part in a nested MPI job that runs on several. MPI numbers its ranks host by host.
struct MpiHosts {
  Token name;                ///< of the job, which nobody else can guess
  std::vector<int> slots;    ///< the workers on each host
  std::vector<int> members;  ///< the first on each host
  int own = 0;               ///< host 0 starts the launcher
  COLLDIAG_FIELDS(name, slots, members, own)
};

/// Asks a supervisor for one worker, or for a nested MPI job with one worker per assignment.
struct Spawn {
  WorkerKind worker = WorkerKind::inventory;
  bool nested_mpi = false;
  std::vector<Assignment> assignments;
  Settings settings;
  std::optional<MpiHosts> hosts;
  bool all_authenticated = false;  ///< every rank has proved the key to rank 0
  COLLDIAG_FIELDS(worker, nested_mpi, assignments, settings, hosts, all_authenticated)
};

/// How a worker's process ended, and what it printed.
struct Exit {
  int code = 0;
  int signal = 0;
  int spawn_errno = 0;  ///< it could not be started
  std::string state;    ///< if it was killed: its scheduler state just before (R, S, D, T), as in ps(1)
  bool out_of_memory = false;  ///< the kernel's OOM killer ended it
  bool out_of_tasks = false;   ///< its control group refused a thread or process while it ran
  std::vector<Event> events;
  LogSummary summary;
  NcclChoices nccl;
  std::vector<std::string> tail;  ///< its last lines
  std::optional<int> died_first;  ///< the MPI rank that a nested mpirun names
  COLLDIAG_FIELDS(code, signal, spawn_errno, state, out_of_memory, out_of_tasks, events, summary, nccl, tail,
                  died_first)
};

}  // namespace colldiag
