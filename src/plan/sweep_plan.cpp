#include "colldiag/plan/sweep_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "colldiag/base/error.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/plan/network/rails.hpp"

namespace colldiag::plan {
namespace {

constexpr int kNcclThatSharesGpus = 23000;

/// Each call on a shared GPU waits for a time slice, and its bandwidth is not judged.
constexpr int kSharedGpuIterations = 3;

/// What a worker's CUDA context and NCCL buffers may take, four jobs over.
constexpr std::uint64_t kRoomForAllWorkers = 6 * kGiB;

Settings settings_that_force(Transport transport) {
  switch (transport) {
    case Transport::p2p:
      return {{"NCCL_P2P_DISABLE", "0"},
              {"NCCL_P2P_LEVEL", "SYS"},
              {"NCCL_NET_DISABLE_INTRA", "1"},
              {"NCCL_NVLS_ENABLE", "0"}};
    case Transport::shm:
      return {{"NCCL_P2P_DISABLE", "1"},
              {"NCCL_SHM_DISABLE", "0"},
              {"NCCL_NET_DISABLE_INTRA", "1"},
              {"NCCL_NVLS_ENABLE", "0"},
              {"NCCL_MNNVL_ENABLE", "0"}};
    case Transport::socket:
      return {{"NCCL_P2P_DISABLE", "1"},  {"NCCL_SHM_DISABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"},
              {"NCCL_MNNVL_ENABLE", "0"}, {"NCCL_NET", "Socket"},    {"NCCL_IB_DISABLE", "1"}};
    case Transport::defaults:
      break;
  }
  return {};
}

/// The user's algorithms may not exist on another transport, and LL128 may corrupt data there. Unsetting
/// would bring back the values in NCCL's files, or a protocol that the user turned off, so they get ones that
/// are safe.
void fit_tuning(const Run& run, Settings& settings) {
  for (const auto& [name, safe] : Settings{{"NCCL_ALGO", "Ring,Tree"}, {"NCCL_PROTO", "Simple"}}) {
    for (const RankFacts& facts : run.ranks) {
      if (facts.settings.contains(name)) settings[name] = safe;
    }
  }
}

std::string why_not_forced(const Run& run, Transport transport, const std::vector<int>& ranks) {
  if (transport == Transport::defaults) return "";
  if (ranks.size() == 1) return "one rank has no peer";
  if (run.command != Command::sweep && settings_are_enforced(run))
    return "Google's NCCL plugin ends a job whose settings differ from its policy";
  if (transport == Transport::socket) return "";
  if (!any_two_on_one_host(run, ranks)) return "no two ranks are on one host";
  if (shares_a_gpu(run) && !nccl_shares_gpus(run)) {
    return fmt::format("NCCL {} shares a GPU over sockets only; this needs 2.30 or later",
                       format_nccl_version(run.ranks[0].software.nccl.version));
  }
  return "";
}

/// A transport that is broken for a host shows between any two of its ranks, and the first and the last are
/// usually the farthest apart. The default sweep and the peer copies test every GPU.
std::vector<int> ranks_to_force(const Run& run, const std::vector<int>& ranks) {
  // The user's own topology for a shared GPU states each rank's number, so it fits only the whole job.
  const bool has_fixed_ranks = shares_a_gpu(run) && run.ranks[0].settings.contains("NCCL_TOPO_FILE");
  if (run.profile->force_all_ranks || has_fixed_ranks) return ranks;
  std::map<std::string, std::pair<int, int>> by_host;
  for (const int rank : ranks)
    by_host.try_emplace(nccl_host_of(*find_rank(run, rank)), rank, rank).first->second.second = rank;
  std::set<int> chosen;
  for (const auto& [host, ends] : by_host) chosen.insert({ends.first, ends.second});
  return {chosen.begin(), chosen.end()};
}

/// Takes out the values that the ranks lack, unless that leaves none; then it gives the reason.
template <class Value>
std::string drop_lacking(const Run& run, std::vector<Value>& values) {
  std::vector<Value> kept = values;
  std::erase_if(kept, [&](Value value) { return !why_lacking(run, value).empty(); });
  if (kept.empty()) return why_lacking(run, values.at(0));
  values = kept;
  return "";
}

std::string why_not_benchmarked(const Run& run, const SweepPlan& plan) {
  const int size = static_cast<int>(plan.ranks.size()) * plan.method.gpus;
  if (plan.method.root >= size)
    throw InputError(fmt::format("the root (-r {}) is not among the {} ranks", *plan.method.root, size));
  if (plan.method.gpus == 1) return why_not_forced(run, plan.transport, plan.ranks);
  for (const RankFacts& facts : run.ranks) {
    const int visible = facts.cuda->visible;
    const bool enough = visible == plan.method.gpus || visible >= (facts.local_rank + 1) * plan.method.gpus;
    if (!enough && !run.options.share_gpu)
      return fmt::format("rank {} sees too few GPUs for -g {}: {}", facts.rank, plan.method.gpus, visible);
  }
  return "";
}

/// Ranks on one GPU are set up for the first library's way of sharing it.
bool has_second_nccl(const Run& run) {
  return std::ranges::all_of(run.ranks, [&](const RankFacts& facts) {
    const std::optional<NcclLibrary>& other = facts.software.other_nccl;
    return other && (!shares_a_gpu(run) || (other->version >= kNcclThatSharesGpus) == nccl_shares_gpus(run));
  });
}

/// On a fabric of separate rails, two NICs of one host do not reach each other.
bool has_nics_to_loop_through(const Run& run) {
  if (run.hosts.size() != 1 || run.ranks.size() < 2 || run.network.hosts.empty()) return false;
  const HostNetwork& host = run.network.hosts[0];
  const std::vector<const IbPort*> ports = network::rail_ports(run, host);
  const bool seen_apart = run.profile->network.rdma && run.network.rdma.rails.empty() &&
                          std::ranges::count(ports, "InfiniBand", &IbPort::link_layer) > 1;
  return host.verbs_devices && !ports.empty() && !seen_apart &&
         nccl_number(run.ranks[0].settings, "NCCL_CROSS_NIC") != 0;
}

std::string why_not_between_hosts(const Run& run) {
  constexpr std::size_t kMaxHosts = 512;  // the launcher holds a connection to each
  if (run.launch.launcher != "mpirun" && run.launch.launcher != "hydra")
    return "it needs a start by mpirun or mpiexec";
  if (run.hosts.size() > kMaxHosts) return fmt::format("there are more than {} hosts", kMaxHosts);
  const std::vector<const Trial*> within = trials_of(run, JobKind::mpi_default);
  const auto passed = [&](const Trial* trial) {
    return trial->status == Status::pass && trial->ranks.size() == run.ranks.size();
  };
  if (within.empty() || !std::ranges::all_of(within, passed)) return "it did not pass within each host";
  if (!run.network.surveys.empty() &&
      !std::ranges::any_of(run.network.surveys, diagnose::network::joins_all_hosts))
    return "no network joins all of them";
  return "";
}

SweepPlan with_profiles_timeouts(const Run& run, SweepPlan plan) {
  plan.start_timeout_s = run.profile->start_timeout.seconds;
  plan.stall_timeout_s = run.profile->stall_timeout.seconds;
  plan.non_dumpable = plan.non_dumpable || run.options.non_dumpable;
  return plan;
}

}  // namespace

std::vector<std::uint64_t> sizes_of(const SweepPlan& plan) {
  const SweepSettings& sweep = plan.sweep;
  std::vector<std::uint64_t> sizes{sweep.min_size.bytes};
  for (;;) {
    const std::uint64_t last = sizes.back();
    const auto factor = static_cast<std::uint64_t>(sweep.factor);
    if (factor > 1 && last > sweep.max_size.bytes / factor) return sizes;
    const std::uint64_t next =
        factor > 1 ? std::max<std::uint64_t>(last * factor, 1) : last + plan.method.step_bytes;
    if (next == last || next > sweep.max_size.bytes) return sizes;
    sizes.push_back(next);
  }
}

bool nccl_shares_gpus(const Run& run) {
  return !run.ranks.empty() && run.ranks[0].software.nccl.version >= kNcclThatSharesGpus;
}

std::string nccl_obstacle(const Run& run) {
  for (const RankFacts& facts : run.ranks) {
    if (facts.gpu() == nullptr) return fmt::format("rank {} has no usable GPU", facts.rank);
  }
  for (const RankFacts& facts : run.ranks) {
    if (!facts.software.nccl.error.empty()) return fmt::format("rank {} has no usable NCCL", facts.rank);
  }
  return shares_a_gpu(run) && !may_share_gpus(run) ? "there are fewer GPUs than ranks" : "";
}

bool must_start_in_turn(const Run& run) {
  const auto sharers = ranks_by_shared_gpu(run);
  return std::any_of(run.ranks.begin(), run.ranks.end(), [&](const RankFacts& facts) {
    const GpuDevice* gpu = facts.gpu();
    return gpu != nullptr && (gpu->exclusive || gpu->free_bytes.value_or(gpu->memory_bytes) <
                                                    kRoomForAllWorkers * sharers.at(facts.rank).size());
  });
}

bool nccl_jobs_compete(const Run& run) {
  // A rank's segments take up to 128 MiB, in each of four jobs.
  constexpr std::int64_t kShmPerRank = 512 * kMiB;
  const auto per_host =
      static_cast<std::int64_t>(run.ranks.size() / std::max<std::size_t>(1, run.hosts.size()));
  return std::ranges::any_of(run.ranks, [&](const RankFacts& facts) {
    const std::int64_t shm = facts.shm.free_bytes.value_or(kUnlimited);
    return facts.gpu() != nullptr && ((per_host > 1 && shm != kUnlimited && shm < per_host * kShmPerRank) ||
                                      value_of(facts.settings, "NCCL_COLLNET_ENABLE", "0") != "0");
  });
}

bool settings_are_enforced(const Run& run) {
  return std::ranges::any_of(run.ranks, [](const RankFacts& facts) {
    return facts.settings.contains("NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE") ||
           to_lower(value_of(facts.settings, "NCCL_NET")) == "gib";
  });
}

SweepPlan plan_nccl(const Run& run, Transport transport, const std::vector<int>& ranks) {
  SweepPlan plan{.job = {JobKind::nccl_forced, name_of(transport)},
                 .transport = transport,
                 .purpose = transport == Transport::defaults ? Purpose::defaults : Purpose::forced,
                 .ranks = ranks,
                 .sweep = run.profile->nccl,
                 .settings = settings_that_force(transport),
                 .skip_reason = nccl_obstacle(run)};
  if (plan.skip_reason.empty()) plan.skip_reason = drop_lacking(run, plan.sweep.datatypes);
  if (plan.skip_reason.empty()) plan.skip_reason = drop_lacking(run, plan.sweep.reductions);
  if (plan.skip_reason.empty() && run.command != Command::sweep)
    plan.skip_reason = why_not_forced(run, transport, ranks);
  if (transport != Transport::defaults && run.command != Command::sweep) fit_tuning(run, plan.settings);
  if (transport != Transport::defaults || shares_a_gpu(run)) {
    plan.sweep.max_size.bytes =
        std::clamp(run.profile->forced_max_size.bytes, plan.sweep.min_size.bytes, plan.sweep.max_size.bytes);
  }
  if (run.command == Command::check && shares_a_gpu(run))
    plan.sweep.iterations =
        std::min(plan.sweep.iterations, transport == Transport::defaults ? kSharedGpuIterations : 1);
  return with_profiles_timeouts(run, std::move(plan));
}

SweepPlan plan_default(const Run& run, const std::vector<int>& ranks) {
  SweepPlan plan = plan_nccl(run, Transport::defaults, ranks);
  std::erase_if(plan.sweep.collectives,
                [&](Collective collective) { return !why_lacking(run, collective).empty(); });
  if (ranks.size() == 1 || !plan.skip_reason.empty()) return plan;
  plan.coverage = run.profile->coverage;
  plan.space = case_space(run, plan.sweep.max_size.bytes);
  return plan;
}

SweepPlan plan_search(SweepPlan plan, const Trial& trial, double start_s) {
  // A search waits out several hangs.
  constexpr double kStartTimeoutS = 20;
  constexpr double kStallTimeoutS = 4;
  plan.purpose = Purpose::narrow;
  plan.retry_of = trial.job;
  // A machine on which the whole job was slow to start is slow with a part of it too.
  const double measured_s = trial.stop && trial.stop->phase != Phase::collective ? 0 : start_s;
  plan.start_timeout_s = std::max(std::min(plan.start_timeout_s, kStartTimeoutS), 2 * measured_s);
  plan.stall_timeout_s = std::min(plan.stall_timeout_s, std::max(kStallTimeoutS, measured_s));
  return plan;
}

Settings sharing_settings(const Run& run, const RankFacts& facts) {
  if (nccl_shares_gpus(run)) return {{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}, {"NCCL_IGNORE_DISABLED_P2P", "2"}};
  // An older NCCL accepts a GPU twice only if it takes the ranks to be on different hosts.
  return {{"NCCL_HOSTID", fmt::format("{}-rank{}", nccl_host_of(facts), facts.rank)}};
}

std::vector<SweepPlan> plan_benchmark(const Run& run, const std::vector<Transport>& transports,
                                      const Method& method, const std::vector<int>& ranks) {
  std::vector<SweepPlan> plans;
  for (const Transport transport : transports) {
    SweepPlan& plan = plans.emplace_back(plan_nccl(run, transport, ranks));
    plan.method = method;
    plan.method.check_timed = false;
    if (plan.skip_reason.empty()) plan.skip_reason = why_not_benchmarked(run, plan);
  }
  return plans;
}

SweepPlan plan_mpi_between_hosts(const Run& run) {
  return with_profiles_timeouts(run, {.job = JobKind::mpi_between_hosts,
                                      .backend = Backend::mpi,
                                      .ranks = all_ranks(run),
                                      .sweep = run.profile->mpi,
                                      .skip_reason = why_not_between_hosts(run)});
}

std::vector<SweepPlan> plan_check(const Run& run, const std::vector<int>& ranks) {
  const Profile& profile = *run.profile;
  std::vector<SweepPlan> plans;
  SweepPlan mpi = with_profiles_timeouts(
      run, {.job = JobKind::mpi_default, .backend = Backend::mpi, .ranks = ranks, .sweep = profile.mpi});
  std::erase_if(mpi.ranks, [&](int rank) { return !find_rank(run, rank)->software.mpi_error.empty(); });
  if (mpi.ranks.empty()) mpi.sweep.collectives.clear();
  if (!job_may_use_mpi(run)) mpi.purpose = Purpose::forced;
  if (profile.gpu) plans.push_back(plan_default(run, ranks));
  plans.push_back(mpi);  // both default sweeps come first, as they decide the verdict
  if (profile.gpu) {
    const std::vector<int> forced = ranks_to_force(run, ranks);
    for (const Transport transport : profile.transports) plans.push_back(plan_nccl(run, transport, forced));
  }
  if (profile.gpu && has_second_nccl(run)) {
    SweepPlan& other = plans.emplace_back(plan_nccl(run, Transport::defaults, ranks));
    other.job = JobKind::nccl_other_library;
    other.purpose = Purpose::forced;
  }
  if (profile.gpu && profile.network.through_nics && has_nics_to_loop_through(run)) {
    SweepPlan& nics = plans.emplace_back(plan_nccl(run, Transport::socket, ranks));
    nics.job = JobKind::nccl_through_nics;
    nics.transport = Transport::defaults;
    nics.settings.erase("NCCL_NET");
    nics.settings.erase("NCCL_IB_DISABLE");
  }
  if (profile.also_non_dumpable && !run.options.non_dumpable) {
    SweepPlan& guarded = plans.emplace_back(mpi);
    guarded.job = JobKind::mpi_non_dumpable;
    guarded.purpose = Purpose::forced;
    guarded.non_dumpable = true;
  }
  std::erase_if(plans, [](const SweepPlan& plan) { return plan.sweep.collectives.empty(); });
  return plans;
}

}  // namespace colldiag::plan
