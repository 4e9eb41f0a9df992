/// What the workers of a sweep are started with: each one's request and settings.

#include <algorithm>
#include <map>
#include <memory>

#include "colldiag/base/crypto.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/check/sweep_job.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/plan/replay_plan.hpp"
#include "colldiag/run/nested_mpi.hpp"
#include "colldiag/run/remote_settings.hpp"

namespace colldiag::check {
namespace {

/// Makes NCCL say which transport it uses, on the worker's own output.
const Settings kNcclLogging{{"NCCL_DEBUG", "INFO"},
                            {"NCCL_DEBUG_SUBSYS", "INIT,GRAPH,ENV,P2P,SHM,NET,NVLS"},
                            {"NCCL_DEBUG_FILE", ""}};

/// Dumping is a collective step inside NCCL's init, so all ranks ask for it or none; NCCL's rank 0 writes it.
bool wants_topology_dump(const Run& run, const plan::SweepPlan& plan) {
  if (plan.purpose != Purpose::defaults || plan.job.is(JobKind::nccl_replay)) return false;
  const auto dumps_itself = [](const RankFacts& facts) {
    return facts.settings.contains("NCCL_TOPO_DUMP_FILE");
  };
  return std::none_of(run.ranks.begin(), run.ranks.end(), dumps_itself);
}

/// Where the job itself uses RDMA, only NCCL's first interface carries anything, and the others may lead
/// nowhere.
std::map<std::string, std::string> first_interfaces(const Run& run) {
  std::map<std::string, std::string> names;
  for (const HostNetwork& host : run.network.hosts) {
    const std::vector<Interface> chosen = nccl_interfaces(host, settings_of(run, host));
    if (chosen.size() > 1 && std::ranges::any_of(host.ib_ports, &IbPort::active))
      names[host.host] = "=" + chosen[0].name;
  }
  return names;
}

/// The MPI settings in which each rank differs from its host's first, whose environment its worker inherits.
std::map<int, Settings> own_mpi_settings(Run& run, const std::vector<int>& ranks) {
  std::map<std::string, Settings> inherited;
  std::map<int, Settings> differences;
  for (const int rank : ranks) {
    const RankFacts& facts = *find_rank(run, rank);
    Settings own = run::mpi_settings(facts.settings);
    const Settings& first = inherited.try_emplace(facts.host, own).first->second;
    for (const auto& [name, value] : first) own.try_emplace(name);
    for (const auto& [name, value] : own) {
      if (value == value_of(first, name)) continue;
      if (run::may_set_remotely(name, value)) {
        differences[rank][name] = value;
      } else {
        add_gap(run,
                {"MPI with each rank's own " + name, "a host's ranks were given the value of its first"});
      }
    }
  }
  return differences;
}

/// Gives each worker only its own calls and groups of a replay.
class ReplayShares {
 public:
  explicit ReplayShares(const plan::SweepPlan& plan) : plan_(plan) {
    for (std::size_t index = 0; index < plan.cases.size(); ++index) {
      for (const ReplayCall& call : plan.cases[index].calls) {
        for (const int rank : plan::ranks_in(call, plan.groups)) calls_[rank].emplace_back(index, &call);
      }
    }
  }

  void add_to(worker::SweepSpec& spec, int rank) const {
    for (const ReplayGroup& group : plan_.groups)
      spec.groups.push_back(std::ranges::count(group, rank) > 0 ? group : ReplayGroup{});
    if (!calls_.contains(rank)) return;
    for (const auto& [index, call] : calls_.at(rank)) spec.cases[index].calls.push_back(*call);
  }

 private:
  const plan::SweepPlan& plan_;
  std::map<int, std::vector<std::pair<std::size_t, const ReplayCall*>>> calls_;
};

std::vector<SweepCase> without_calls(std::vector<SweepCase> cases) {
  for (SweepCase& each : cases) each.calls = {};
  return cases;
}

/// Whether all of a plan's communicators have all of the job's ranks, in their order.
bool has_only_whole_communicators(const Run& run, const plan::SweepPlan& plan) {
  return plan.ranks.size() == run.ranks.size() &&
         std::ranges::all_of(plan.groups,
                             [&](const ReplayGroup& group) { return group.empty() || group == plan.ranks; });
}

}  // namespace

run::Job SweepJob::make_job() {
  const Run& run = context_.run;
  const bool nccl = plan_.backend == Backend::nccl;
  const worker::SweepSpec common{
      .sweep = plan_.sweep,
      .method = plan_.method,
      .cases = without_calls(plan_.cases),
      .seed = static_cast<std::uint32_t>(std::hash<std::string>{}(run.started + plan_.job.name())),
      .stall_timeout_s = plan_.stall_timeout_s,
      .non_dumpable = plan_.non_dumpable,
      .dump_topology = wants_topology_dump(run, plan_),
      .whole_job = has_only_whole_communicators(run, plan_) &&
                   (plan_.purpose == Purpose::defaults ||
                    (!plan_.retry_of.empty() && plan_.transport == Transport::defaults)),
      .forced = plan_.transport != Transport::defaults,
      .traced = nccl && run.command != Command::sweep && plan_.retry_of.empty() &&
                (plan_.transport == Transport::defaults ? run.hosts.size() > 1
                                                        : plan_.transport == Transport::socket),
      // The user's job never tears a forced transport down.
      .destroys = plan_.transport == Transport::defaults && run.profile->coverage.teardown};
  const auto sharers =
      std::make_shared<std::map<int, std::vector<int>>>(ranks_by_shared_gpu(run, plan_.ranks));
  const auto sharers_of = [=, this](int rank) {
    const auto found = sharers->find(rank);
    return static_cast<int>(found == sharers->end() ? 1 : found->second.size()) *
           (context_.run.options.share_gpu ? plan_.method.gpus : 1);
  };

  const auto shares = std::make_shared<ReplayShares>(plan_);

  run::Job job{.name = plan_.job,
               .ranks = plan_.ranks,
               .settings = plan_.settings,
               .nested_mpi = !nccl,
               .start_timeout_s = plan_.start_timeout_s,
               .stall_timeout_s = plan_.stall_timeout_s};
  job.set_worker(nccl ? worker::kNcclWorker : worker::kMpiWorker, [=, this](int rank) {
    const RankFacts& facts = *find_rank(context_.run, rank);
    worker::SweepSpec spec = common;
    const bool other_nccl = plan_.job.is(JobKind::nccl_other_library);
    spec.nccl = (other_nccl ? facts.software.other_nccl.value() : facts.software.nccl).source;
    spec.sharers = sharers_of(rank);
    spec.own_bus_id = context_.run.options.share_gpu && spec.sharers > 1 && plan_.method.gpus == 1 &&
                      plan::nccl_shares_gpus(context_.run) && !facts.settings.contains("NCCL_TOPO_FILE");
    shares->add_to(spec, rank);
    return spec;
  });
  job.on_record = [this](int rank, const std::string& type, const std::string& body) {
    take_record(rank, type, body);
  };
  if (!nccl) {
    if (plan_.job.is(JobKind::mpi_between_hosts)) job.joint_mpi_name = random_token();
    job.rank_settings = [own = own_mpi_settings(context_.run, plan_.ranks)](int rank) {
      return own.contains(rank) ? own.at(rank) : Settings{};
    };
    return job;
  }
  const bool forces_sockets = plan_.transport == Transport::socket && !plan_.settings.contains(kSocketIfname);
  job.rank_settings = [=, this, interfaces = forces_sockets ? first_interfaces(run) : Settings{}](int rank) {
    Settings settings = kNcclLogging;
    // A line for each call would cost a benchmark's small sizes their accuracy.
    if (context_.run.command == Command::check) settings["NCCL_DEBUG_SUBSYS"] += ",TUNING";
    if (const std::string name = value_of(interfaces, find_rank(context_.run, rank)->host); !name.empty())
      settings[kSocketIfname] = name;
    if (context_.run.options.share_gpu && sharers_of(rank) > 1)
      settings.merge(plan::sharing_settings(context_.run, *find_rank(context_.run, rank)));
    if (plan_.rank_settings.contains(rank)) settings.merge(Settings(plan_.rank_settings.at(rank)));
    return settings;
  };
  return job;
}

}  // namespace colldiag::check
