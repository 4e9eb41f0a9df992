#pragma once

/// The first step of judging looks: what each rank and each connection did while it was sampled.

#include <string>
#include <vector>

#include "colldiag/model/calls.hpp"
#include "colldiag/model/look.hpp"

namespace colldiag::diagnose {

/// What a rank's main thread did throughout.
enum class MainThread { gone, stopped, in_kernel, blocked, asleep, spinning, active };

enum class GpuUse {
  unknown,
  idle,
  polls,  ///< a kernel runs all the time and moves no data, as NCCL's does while it waits
  works,
};

struct SampledRank {
  const HostLook* look = nullptr;
  const JobProcess* process = nullptr;
  const JobProcess* earlier = nullptr;  ///< in the look at which the span starts, if that is another
  int number = 0;
  double span_s = 0;
  MainThread thread = MainThread::gone;
  std::int64_t wakeups = 0;
  Usage used;
  GpuUse gpu = GpuUse::unknown;
  bool polls = false;        ///< in a loop of tiny sleeps, as in MPI_Finalize; `thread` is then `spinning`
  bool shm_is_idle = false;  ///< no message has passed through the shared memory of its MPI
  bool shares_gpu = false;
  double outside_bytes = 0;  ///< exchanged with what is no rank
  bool has_peers = false;    ///< it has a connection to another rank, other than to the store
  bool joined_store = false;

  bool stack_moved() const {
    return !process->first_stack.empty() && !process->stack.empty() && process->first_stack != process->stack;
  }
};

/// One end of a connection between two ranks.
struct SampledLink {
  const SampledRank* from = nullptr;
  const SampledRank* to = nullptr;  ///< null if its host was not sampled
  const Connection* connection = nullptr;
  const Connection* other_end = nullptr;
  std::string peer_host;
  bool carries_data = false;  ///< and not the store's or RAS's own messages, which go on in a stuck job
  std::int64_t moved = 0;     ///< in both directions
};

/// It points into the looks.
class SampledJob {
 public:
  SampledJob(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier);
  SampledJob(const SampledJob&) = delete;

  std::vector<SampledRank> ranks;  ///< in order of number
  std::vector<SampledLink> links;
  int size = 0;  ///< 0 if it is not known
  bool sees_connections = true;
  std::map<std::string, std::string> hosts_by_address;

  /// Those that have connections to other sampled hosts, none of which those hosts' ranks have.
  std::vector<std::string> hosts_of_other_jobs() const;

  bool is_whole() const { return size == std::ssize(ranks); }

 private:
  void add_links();
};

/// Whether ranks exchange only a few small messages now and then, as a heartbeat thread does in a stuck job,
/// or have fallen silent early in the look.
bool moves_too_little_data(const SampledJob& job);

/// The connections that deliver nothing, or else those that hold up the job. `moves` is whether the job does.
std::vector<FaultyLink> faulty_links(const SampledJob& job, bool moves);

/// The same for RDMA ports.
std::vector<FaultyLink> faulty_ports(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier,
                                     bool moves);

/// Of ranks that all seem to wait: the one that leaves the others' data unread or unanswered; null if none
/// stands out.
const SampledRank* rank_that_does_not_answer(const SampledJob& job);

/// Sets `activity`, `working`, `delay` and `reason`.
void describe_activity(const SampledRank& rank, RankCalls& calls);

/// The ranks that are the odd one out in most samples, while the others wait and then go on, again and again.
std::vector<Lateness> ranks_often_alone(const SampledJob& job, bool waiters_spin);

}  // namespace colldiag::diagnose
