#pragma once

#include <string>
#include <vector>

#include "colldiag/model/baseline.hpp"
#include "colldiag/model/calls.hpp"
#include "colldiag/model/event.hpp"
#include "colldiag/model/facts.hpp"
#include "colldiag/model/finding.hpp"
#include "colldiag/model/launch.hpp"
#include "colldiag/model/look.hpp"
#include "colldiag/model/profile.hpp"
#include "colldiag/model/trial.hpp"
#include "colldiag/model/wrapped_job.hpp"

namespace colldiag {

/// The command that wrote a report.
enum class Command { none, check, sweep, explain, topo, compare, attach, run };
constexpr auto names_of(Command) {
  return std::array{"", "check", "sweep", "explain", "topo", "compare", "attach", "run"};
}

struct Options {
  bool strict = false;
  bool share_gpu = false;
  bool non_dumpable = false;
  std::string nccl_lib;
  std::vector<std::string> allow;  ///< waived finding ids
  COLLDIAG_FIELDS(strict, share_gpu, non_dumpable, nccl_lib, allow)
};

struct Host {
  std::string name;
  std::vector<int> ranks;
  std::optional<Topology> topology;
  COLLDIAG_FIELDS(name, ranks, topology)
};

/// Something that was not tested. A required gap makes the verdict "incomplete", unless something failed.
struct Gap {
  std::string what;
  std::string why;
  bool required = false;
  ErrorCode code;  ///< if an error is the reason
  COLLDIAG_FIELDS(what, why, required, code)
};

/// The connections that the traces of colldiag's own NCCL workers show to be stalled.
struct StalledTrial {
  JobName job;
  std::vector<FaultyLink> links;
  COLLDIAG_FIELDS(job, links)
};

/// All the evidence of one command. The diagnosis is a pure function of it.
struct Run {
  Command command = Command::none;
  std::string version;
  std::string started;  ///< ISO 8601, UTC
  double duration_s = 0;
  std::map<std::string, double> stage_s;  ///< the time that each stage of a check took
  Options options;
  std::optional<Profile> profile;
  std::optional<Method> method;  ///< of `colldiag sweep`
  Launch launch;
  std::vector<Gap> untested;
  std::vector<Trial> trials;
  std::vector<PairResult> pairs;
  std::vector<Host> hosts;
  std::vector<RankFacts> ranks;  ///< in order of rank; missing ranks are absent
  std::vector<CmaProbe> cma;
  std::vector<StalledTrial> stalled;
  std::vector<Event> events;
  LogSummary logs;
  std::vector<JobCalls> calls;  ///< of the user's job: one for each kind of source
  std::vector<HostLook> looks;  ///< at the user's running job: one for each host
  std::optional<Watch> watch;
  std::optional<WrappedJob> job;
  std::optional<Topology> topology;
  TopologyEvidence topology_evidence;
  NetworkEvidence network;
  HealthEvidence health;
  std::optional<Baseline> baseline;
  std::optional<Coverage> coverage;
  std::optional<Replay> replay;
  COLLDIAG_FIELDS(command, version, started, duration_s, stage_s, options, profile, method, launch, untested,
                  trials, pairs, hosts, ranks, cma, stalled, events, logs, calls, looks, watch, job, topology,
                  topology_evidence, network, health, baseline, coverage, replay)
};

/// A run of `command` that starts now.
Run begin_run(Command command);

/// The version of colldiag.
const char* program_version();

/// Lists something as not tested, unless it is listed already.
void add_gap(Run& run, Gap gap);

/// The facts of a rank, or null if it never arrived.
const RankFacts* find_rank(const Run& run, int rank);
RankFacts* find_rank(Run& run, int rank);

/// The ranks that arrived.
std::vector<int> all_ranks(const Run& run);

/// The trials of one job.
std::vector<const Trial*> trials_of(const Run& run, const JobName& job);

/// These ranks with their hosts.
Where where_ranks(const Run& run, const std::vector<int>& ranks);

/// These ranks with their hosts and their GPUs.
Where where_gpus(const Run& run, const std::vector<int>& ranks);

/// False if no rank has an MPI, or under a launcher whose jobs use none. MPI's faults are then only notes.
bool job_may_use_mpi(const Run& run);

/// Whether the evidence is of the user's own job, and not of colldiag's tests.
bool is_of_users_job(const Run& run);

/// Whether two ranks use one GPU, so that bandwidth says nothing about links.
bool shares_a_gpu(const Run& run);

}  // namespace colldiag
