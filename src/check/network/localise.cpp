#include <fmt/format.h>

#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/check/network/group_sweeper.hpp"
#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/diagnose/gpu/gpu_busy.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/diagnose/topology/machine.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/model/rail_matching.hpp"
#include "colldiag/plan/network/narrowing.hpp"

namespace colldiag::check {
namespace network {
namespace {

namespace search = plan::network;

/// What went wrong with the whole job.
struct JobProblem {
  Trial trial;
  double floor_gbs = 0;  ///< if it passed: the bus bandwidth that it fell short of
  bool routine = false;  ///< nothing did; the hosts are only measured against each other
};

/// The bus bandwidth that a trial should have reached with its largest message; 0 if none is known.
double floor_of(const Run& run, const Trial& trial) {
  const std::vector<const Trial*> held_to_hand_floor = diagnose::topo::floor_trials(run);
  const double by_hand =
      std::ranges::count(held_to_hand_floor, &trial) > 0 ? diagnose::topo::hand_floor(run) : 0;
  return std::max(by_hand, expected_floor(trial, largest_point(trial)->bytes));
}

std::optional<JobProblem> find_problem(const Context& context) {
  std::optional<JobProblem> slow;
  for (const Trial& trial : context.run.trials) {
    if (trial.backend != Backend::nccl || trial.purpose != Purpose::defaults) continue;
    // A job that never ran for want of a rank is worth running on the hosts that are left.
    const bool lacked_a_rank = trial.status == Status::skipped && context.runner.live_ranks() != trial.ranks;
    if (trial.failed() || lacked_a_rank) return JobProblem{trial};
    if ((slow && !slow->routine) || trial.points.empty() || trial.coverage || shares_a_gpu(context.run))
      continue;
    const double floor_gbs = floor_of(context.run, trial);
    const Point& largest = *largest_point(trial);
    const bool judged = largest.bytes >= topology::kSmallestJudgedBytes;
    // On sockets the TCP probes have compared the hosts already.
    const bool comparable =
        judged && context.run.hosts.size() > 2 && std::ranges::count(trial.transport.observed, "socket") == 0;
    if (diagnose::topo::steady_busbw(largest) < floor_gbs) {
      slow = {trial, floor_gbs};
    } else if (!slow && comparable) {
      slow = {trial, 0, true};
    }
  }
  return slow;
}

/// The hosts that stopped answering, and those that the TCP probes have already found at fault.
std::set<std::string> hosts_known_bad(const Context& context, const JobProblem& problem) {
  std::set<std::string> hosts;
  std::vector<int> lost;
  std::ranges::set_difference(problem.trial.ranks, context.runner.live_ranks(), std::back_inserter(lost));
  for (const std::string& host : where_ranks(context.run, lost).hosts) hosts.insert(host);
  if (problem.trial.status == Status::pass) hosts.merge(diagnose::busy_hosts(context.run));
  for (const Survey& rail : problem.trial.failed() ? context.run.network.rdma.rails : std::vector<Survey>{}) {
    for (const NodeId node :
         diagnose::network::attribute(diagnose::network::judge_reach(rail).graph).blamed())
      hosts.insert(rail.endpoints[node].host);
  }
  const std::vector<std::string>& used = problem.trial.transport.observed;
  const bool slow_on_sockets = problem.floor_gbs > 0 && std::count(used.begin(), used.end(), "socket") > 0;
  for (const Survey& survey : context.run.network.surveys) {
    if (!survey.primary) continue;
    std::vector<diagnose::network::Fault> faults;
    if (problem.floor_gbs == 0) faults = diagnose::network::faults_of(diagnose::network::judge_reach(survey));
    if (slow_on_sockets)
      faults = diagnose::network::faults_of(
          diagnose::network::judge_speed(survey, context.profile().network.slow_fraction));
    for (const diagnose::network::Fault& fault : faults) {
      for (const NodeId node : fault.nodes) hosts.insert(survey.endpoints[node].host);
    }
  }
  return hosts;
}

/// By host and rail, the name of the active port; "" where the host has none.
std::map<std::string, std::vector<std::string>> ports_by_rail(const Run& run) {
  std::vector<std::vector<const IbPort*>> active;
  for (const HostNetwork& host : run.network.hosts) {
    std::ranges::copy_if(nccl_ib_ports(host, settings_of(run, host)),
                         std::back_inserter(active.emplace_back()), &IbPort::active);
  }
  const std::vector<std::vector<std::size_t>> rails = match_rails(active);
  std::map<std::string, std::vector<std::string>> ports;
  for (std::size_t host = 0; host < active.size(); ++host) {
    std::vector<std::string>& names = ports[run.network.hosts[host].host];
    for (std::size_t port = 0; port < active[host].size(); ++port) {
      names.resize(std::max(names.size(), rails[host][port] + 1));
      names[rails[host][port]] = port_name(*active[host][port]);
    }
  }
  return ports;
}

search::NarrowingScope scope_of(const Context& context, const JobProblem& problem,
                                const Narrowing& narrowing) {
  const std::vector<std::string>& used = problem.trial.transport.observed;
  const bool other_transport =
      std::count(used.begin(), used.end(), "socket") + std::count(used.begin(), used.end(), "net") > 0;
  std::map<std::string, std::vector<std::string>> ports;
  if (!other_transport) ports = ports_by_rail(context.run);
  const std::set<std::string> known_bad = hosts_known_bad(context, problem);
  // Only hosts with the same GPUs should be equally fast.
  const auto kind_of = [&](const NcclNode& node) {
    const GpuDevice* gpu = find_rank(context.run, node.ranks[0])->gpu();
    return std::pair(node.ranks.size(), gpu == nullptr || !narrowing.slow ? "" : gpu->name);
  };
  std::map<std::pair<std::size_t, std::string>, int> kinds;
  for (const NcclNode& node : narrowing.nodes) ++kinds[kind_of(node)];
  const auto usual = std::ranges::max_element(kinds, {}, [](const auto& kind) { return kind.second; })->first;
  search::NarrowingScope scope{.routine = problem.routine};
  for (const NcclNode& node : narrowing.nodes) {
    const std::string& host = find_rank(context.run, node.ranks[0])->host;
    if (!known_bad.contains(host) && (!narrowing.slow || kind_of(node) == usual))
      scope.candidates.push_back(NodeId::at(scope.nics.size()));
    scope.nics.push_back(ports[host]);
  }
  return scope;
}

}  // namespace
}  // namespace network

void localise(Context& context) {
  const std::vector<int> ranks = all_ranks(context.run);
  if (!context.profile().network.localise || plan::network::nccl_nodes(context.run, ranks).size() < 2) return;
  diagnose::expect_bandwidth(context.run);
  const std::optional<network::JobProblem> problem = network::find_problem(context);
  if (!problem || !plan::nccl_obstacle(context.run).empty()) return;
  Narrowing narrowing{.job = problem->trial.job,
                      .slow = problem->trial.status == Status::pass,
                      .nodes = plan::network::nccl_nodes(context.run, problem->trial.ranks)};
  plan::network::narrow(narrowing, network::scope_of(context, *problem, narrowing),
                        network::GroupSweeper(context, problem->trial, problem->floor_gbs));
  if (!narrowing.tests.empty()) context.run.network.narrowing = std::move(narrowing);
}

}  // namespace colldiag::check
