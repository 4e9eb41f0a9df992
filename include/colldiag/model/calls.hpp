#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/base/fields.hpp"

namespace colldiag {

/// Numbers from here on stand for processes whose rank in the job no source gives.
inline constexpr int kFirstUnnumbered = 1 << 24;

/// The operation of ranks and launchers that wait for the others to start.
inline constexpr const char* kRendezvous = "the rendezvous";

/// A collective, send or receive of the user's job.
struct Call {
  std::string group;        ///< empty if the source does not say
  std::int64_t number = 0;  ///< of a collective within its group; 0 if unknown
  std::string operation;
  std::string data;         ///< such as "1024 x Float"
  std::optional<int> peer;  ///< of a send or receive, as a rank of the job
  std::string source;       ///< the program's own file and line
  bool replayed = false;    ///< by a CUDA graph, whose calls are seen only when the GPU reaches them
  COLLDIAG_FIELDS(group, number, operation, data, peer, source, replayed)
};

/// A process group or communicator.
struct CallGroup {
  std::string name;
  std::string description;
  std::vector<int> ranks;
  bool complete = false;  ///< `ranks` lists every member
  COLLDIAG_FIELDS(name, description, ranks, complete)
};

enum class Presence {
  reported,
  silent,        ///< it left no dump, or printed nothing
  unresponsive,  ///< it does not answer NCCL's RAS
  stopped,       ///< by a signal or a debugger
  gone,
};
constexpr auto names_of(Presence) {
  return std::array{"reported", "silent", "unresponsive", "stopped", "gone"};
}

/// Why a rank would be late, by what its process shows.
enum class Delay {
  unknown,
  exception,
  kernel,  ///< its GPU runs a kernel that moves no data
  end_of_data,
  swapping,
  throttling,
  no_cpu,
  checkpoint,
  loader,
  file,
  command,
  transfer,
  gpu_work,
  cpu_work,
};
constexpr auto names_of(Delay) {
  return std::array{"",           "exception", "kernel", "end-of-data", "swapping", "throttling", "no-cpu",
                    "checkpoint", "loader",    "file",   "command",     "transfer", "gpu-work",   "cpu-work"};
}

/// How far one rank has got.
struct RankCalls {
  int rank = 0;
  std::string host;
  std::int64_t pid = 0;
  Presence presence = Presence::reported;
  std::map<std::string, std::int64_t>
      entered;                   ///< the last collective that it entered, in the groups where that is known
  std::vector<Call> unfinished;  ///< the first in each group and to each peer
  std::optional<Call> last;
  std::optional<Call> departure;   ///< a recent call that breaks the order which the rank had kept until then
  std::string activity;            ///< what its process does, such as "asleep in a timer"
  bool working = false;            ///< it computes or moves data, so that it may only be slow
  std::vector<std::string> stack;  ///< innermost frame first
  bool is_python = true;
  Delay delay = Delay::unknown;
  std::string reason;  ///< the same in words that follow "it", with what shows it
  std::string gpu;     ///< its PCI bus id, if a trace gives it
  COLLDIAG_FIELDS(rank, host, pid, presence, entered, unfinished, last, departure, activity, working, stack,
                  is_python, delay, reason, gpu)
};

struct LinkEnd {
  std::optional<int> rank;
  std::string host;    ///< its name, or else its address; empty if neither is known
  std::string device;  ///< an RDMA port or adapter
  std::string place;   ///< the way down the PCI tree to that
  COLLDIAG_FIELDS(rank, host, device, place)
};

/// A connection of the job's that delivers nothing, or less than the others.
struct FaultyLink {
  LinkEnd from;
  LinkEnd to;
  bool stalled = false;
  std::string evidence;
  bool certain = true;  ///< false if an end may have been stopped or killed instead
  double share = 0;     ///< of the time, for which a slow one holds up the job; 0 if that is not known
  double cost_s = 0;    ///< for each call
  COLLDIAG_FIELDS(from, to, stalled, evidence, certain, share, cost_s)
};

/// Ranks that made the same call.
struct CallSide {
  Call call;
  std::vector<int> ranks;
  COLLDIAG_FIELDS(call, ranks)
};

/// The first place in a group at which its ranks made different calls.
struct CallMismatch {
  std::vector<CallSide> sides;  ///< the largest first
  bool certain = true;
  COLLDIAG_FIELDS(sides, certain)
};

/// A rank that comes to a group's collectives after the others, again and again.
struct Lateness {
  int rank = 0;
  Call call;
  int times = 0;
  double late_s = 0;           ///< each time
  double share = 0;            ///< of the job's time, which the others spend waiting
  std::optional<bool> on_gpu;  ///< whether it enqueued the call in time, and its GPU was still busy
  COLLDIAG_FIELDS(rank, call, times, late_s, share, on_gpu)
};

/// What one communicator's recent calls cost.
struct GroupTraffic {
  std::string group;
  int ranks = 0;
  std::optional<double> share;  ///< of the time, on the usual rank; nothing if some calls were not timed
  std::string operation;        ///< the collective that moved most data
  std::int64_t bytes = 0;
  double busbw_gbs = 0;
  std::string gpu_model;  ///< empty if ranks share a GPU
  int nodes = 0;
  COLLDIAG_FIELDS(group, ranks, share, operation, bytes, busbw_gbs, gpu_model, nodes)
};

struct TrafficRow {
  int rank = 0;
  std::string tenths;  ///< a digit for each slice of time: how much of it was spent in calls
  COLLDIAG_FIELDS(rank, tenths)
};

struct TrafficCell {
  int from = 0;  ///< the first of Traffic::ranks_a_row ranks
  int to = 0;
  std::int64_t bytes = 0;
  COLLDIAG_FIELDS(from, to, bytes)
};

/// What traces show of the job's recent calls, in a size that does not grow with the job.
struct Traffic {
  std::vector<GroupTraffic> groups;
  double span_s = 0;
  int ranks_a_row = 1;
  std::vector<TrafficRow> rows;  ///< of so many ranks, the one that spent least time in calls
  std::vector<TrafficCell> cells;
  COLLDIAG_FIELDS(groups, span_s, ranks_a_row, rows, cells)
};

enum class CallSource { none, logs, dumps, ras, processes, traces };
constexpr auto names_of(CallSource) {
  return std::array{"", "logs", "dumps", "ras", "processes", "traces"};
}

enum class Motion {
  unknown,  ///< one sample, which may be of a running job
  moving,
  paused,  ///< no rank communicates, works or waits for another
  stuck,
  working,  ///< ranks work, and none communicates or waits
};
constexpr auto names_of(Motion) {
  return std::array{"unknown", "moving", "paused", "stuck", "working"};
}

/// Who has reached which call in which group, by one source.
struct JobCalls {
  CallSource source = CallSource::none;
  Motion motion = Motion::unknown;
  double observed_s = 0;         ///< how long the job was watched in that state
  std::vector<RankCalls> ranks;  ///< in order of rank
  std::vector<CallGroup> groups;
  std::vector<CallMismatch> mismatches;  ///< the earliest first
  std::vector<Lateness> late;
  std::vector<FaultyLink> links;
  std::vector<std::string> other_jobs;  ///< hosts whose samples are of another job
  int sampled = 0;  ///< the ranks whose processes were looked at; 0 unless it is derived from Run::looks
  int size = 0;     ///< of the whole job; 0 if it is not known
  Traffic traffic;
  COLLDIAG_FIELDS(source, motion, observed_s, ranks, groups, mismatches, late, links, other_jobs, sampled,
                  size, traffic)

  /// Null if it is not listed.
  const RankCalls* find(int rank) const;
};

/// Sorts sides by size, the largest first.
CallMismatch mismatch_between(std::vector<CallSide> sides, bool certain);

/// Whether a source file belongs to Python, PyTorch or another installed package.
bool is_library_file(std::string_view path);

/// The function of torch.distributed that a stack is in, "backward" for DDP's reductions, or empty.
std::string collective_in(const std::vector<std::string>& stack);

/// The innermost frames of the program itself, and then the innermost of all.
std::vector<std::string> frames_to_show(const std::vector<std::string>& stack);

}  // namespace colldiag
