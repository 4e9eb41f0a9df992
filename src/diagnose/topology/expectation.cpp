/// The bandwidth that each trial should reach.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/gpu/gpu_busy.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/diagnose/topology/machine.hpp"
#include "colldiag/topology/gpu_models.hpp"

namespace colldiag::diagnose {
namespace topo {
namespace {

bool is_measured_sweep(const Trial& trial) {
  return trial.backend == Backend::nccl && trial.status != Status::skipped && !trial.points.empty() &&
         !trial.is_retry() && !trial.coverage;
}

/// With `sweep -g` each rank drives several GPUs, and the ratio of the two bandwidths tells how many took
/// part.
int gpu_count(const Run& run, const Trial& trial) {
  for (const Trial* sibling :
       run.command == Command::sweep ? trials_of(run, trial.job) : std::vector<const Trial*>{}) {
    const std::optional<Collective> collective = enum_named<Collective>(sibling->collective);
    const Point* point = largest_point(*sibling);
    if (!collective || bus_factor(*collective, 1) > 0 || point == nullptr || point->algbw_gbs <= 0) continue;
    const double others = point->busbw_gbs / point->algbw_gbs / (2 * bus_factor(*collective, 2));
    return static_cast<int>(std::lround(1 / std::clamp(1 - others, 1e-6, 1.0)));
  }
  return static_cast<int>(trial.ranks.size());
}

/// Fills in the GPUs of one host that took part; none, if they cannot be told.
void choose_workload_gpus(const Machine& machine, const Trial& trial, topology::Workload& workload) {
  workload.gpus.clear();

  for (const RankFacts* rank : machine.ranks) {
    if (rank->gpu() == nullptr || !std::ranges::binary_search(trial.ranks, rank->rank)) continue;
    workload.gpus.push_back(rank->gpu()->bus_id);
    workload.hca = machine.hca;
    workload.rings_only = rank->settings.contains("NCCL_ALGO");
  }
  // Slices of one GPU have no links of their own.
  if (std::set(workload.gpus.begin(), workload.gpus.end()).size() < workload.gpus.size())
    workload.gpus.clear();
  if (workload.ranks == std::ssize(trial.ranks) || workload.gpus.empty()) return;
  const std::size_t here =
      workload.gpus.size() * static_cast<std::size_t>(workload.ranks) / trial.ranks.size();
  workload.gpus.clear();
  if (here != machine.facts().gpus.size()) return;
  for (const TopologyGpu& gpu : machine.facts().gpus) workload.gpus.push_back(gpu.bus_id);
}

std::optional<Expectation> from_hosts(const std::vector<Machine>& machines, const Trial& trial,
                                      topology::Workload workload) {
  std::optional<Expectation> slowest;

  for (const Machine& machine : machines) {
    choose_workload_gpus(machine, trial, workload);
    const TopologyGpu* gpu = workload.gpus.empty() ? nullptr : machine.graph.gpu(workload.gpus[0]);
    if (gpu == nullptr) continue;

    const auto model = topology::model_bandwidth(machine.graph, workload);
    if (!model) return std::nullopt;
    const auto floor = [](const topology::BandwidthModel& one) { return one.wire_gbs * one.floor_share; };
    if (!slowest || floor(*model) < floor(slowest->model)) slowest = {workload, *model};
  }
  return slowest;
}

std::optional<Expectation> from_reference(const Run& run, const Topology& reference,
                                          topology::Workload workload) {
  if (workload.ranks == 0) workload.ranks = static_cast<int>(reference.gpus.size());
  auto per_host = static_cast<std::size_t>(workload.ranks);
  std::size_t listed = 0;
  for (const Host& host : run.hosts) listed += host.ranks.size();
  const bool hosts_guessed = listed != per_host && per_host > reference.gpus.size();
  workload.one_nic = hosts_guessed && (reference.gpus.empty() || per_host % reference.gpus.size() != 0);
  workload.one_nvlink_domain =
      !reference.gpus.empty() && workload.ranks <= topology::nvlink_domain_size(reference.gpus[0]);
  if (listed == per_host && listed > 0) per_host = std::max<std::size_t>(1, listed / run.hosts.size());
  for (const TopologyGpu& gpu : reference.gpus) {
    if (workload.gpus.size() < per_host) workload.gpus.push_back(gpu.bus_id);
  }
  workload.gpus_guessed = workload.gpus.size() < reference.gpus.size();
  auto model = topology::model_bandwidth(topology::Graph(reference), workload);
  if (!model) return std::nullopt;
  model->links += " in " + reference.source;
  return Expectation{workload, *model, hosts_guessed};
}

/// Why the default allreduce's speed was not judged; empty if it was, or if there is none to judge.
std::string why_not_judged(const Run& run) {
  const auto trial = std::ranges::find_if(run.trials, [](const Trial& each) {
    return is_measured_sweep(each) && each.purpose == Purpose::defaults;
  });
  if (trial == run.trials.end() || trial->status != Status::pass || trial->ranks.size() < 2 ||
      shares_a_gpu(run))
    return "";
  const std::uint64_t bytes = largest_point(*trial)->bytes;
  if (const std::set<std::string> busy = busy_hosts(run); !busy.empty())
    return "other processes were using GPUs on " + format_list({busy.begin(), busy.end()});
  if (bytes < topology::kSmallestJudgedBytes)
    return "no message of " + format_size(topology::kSmallestJudgedBytes) + " or more was sent";
  if (expected_floor(*trial, bytes) > 0) return "";
  return trial->expected ? "the CPU and not a link limits this transport; set a floor with --min-busbw"
                         : "the rates of the links are unknown; set a floor with --min-busbw";
}

/// A demand that could not be checked must not pass.
void note_unchecked_expectations(Run& run, const std::vector<Machine>& machines) {
  if (const std::string why = why_not_judged(run); !why.empty() && run.command == Command::check) {
    const bool busy = !busy_hosts(run).empty();
    const bool demanded = run.topology_evidence.expected || (busy && run.baseline);
    if (hand_floor(run) == 0) add_gap(run, {"whether NCCL's bandwidth fits the hardware", why, demanded});
    const auto falls_short = [&](const Trial* trial) {
      return largest_point(*trial)->busbw_gbs < hand_floor(run);
    };
    if (busy && std::ranges::any_of(floor_trials(run), falls_short)) add_gap(run, {"--min-busbw", why, true});
  }
  if (hand_floor(run) > 0 && floor_trials(run).empty())
    add_gap(run, {"--min-busbw", "no NCCL collective was timed between two or more GPUs", true});
  const std::optional<Topology>& expected = run.topology_evidence.expected;
  if (!expected) return;
  const auto is_judged = [](const Trial& trial) {
    return trial.expected && largest_point(trial)->bytes >= topology::kSmallestJudgedBytes;
  };
  if (machines.empty() && std::ranges::none_of(run.trials, is_judged)) {
    add_gap(run, {"--expect",
                  fmt::format("there is neither a topology nor a bandwidth at {} or more to compare with {}",
                              format_size(topology::kSmallestJudgedBytes), expected->source),
                  true});
  }
  if (expected->nvlinks.empty()) return;
  for (const Machine& machine : machines) {
    if (std::ranges::all_of(machine.facts().gpus,
                            [](const TopologyGpu& gpu) { return gpu.nvlinks_up.has_value(); }))
      continue;
    add_gap(run, {"the NVLinks of " + expected->source, "their state is unknown on " + machine.facts().source,
                  true});
  }
}

}  // namespace

double hand_floor(const Run& run) {
  if (run.topology_evidence.min_busbw > 0) return run.topology_evidence.min_busbw;
  return run.profile && run.profile->gpu ? run.profile->topology.min_busbw : 0;
}

std::vector<const Trial*> floor_trials(const Run& run) {
  std::vector<const Trial*> trials;
  for (const Trial& trial : run.trials) {
    if (!is_measured_sweep(trial) || (trial.purpose != Purpose::defaults && run.command != Command::sweep))
      continue;
    trials.push_back(&trial);
  }
  const auto is_other = [](const Trial* trial) {
    return trial->collective != name_of(Collective::allreduce);
  };
  if (!std::ranges::all_of(trials, is_other)) std::erase_if(trials, is_other);
  // A lone GPU has no bus bandwidth.
  std::erase_if(trials, [](const Trial* trial) {
    return trial->ranks.size() < 2 && largest_point(*trial)->busbw_gbs <= 0;
  });
  return trials;
}

std::optional<Expectation> expectation_for(const Run& run, const std::vector<Machine>& machines,
                                           const Trial& trial) {
  const std::optional<Collective> collective = enum_named<Collective>(trial.collective);
  if (!collective || !is_measured_sweep(trial)) return std::nullopt;
  const topology::Workload workload{
      .collective = *collective, .transport = trial.transport, .ranks = gpu_count(run, trial)};
  if (run.options.share_gpu && workload.ranks > std::ssize(trial.ranks)) return std::nullopt;
  if (auto expectation = from_hosts(machines, trial, workload)) return expectation;
  if (!run.topology_evidence.expected) return std::nullopt;
  return from_reference(run, *run.topology_evidence.expected, workload);
}

}  // namespace topo

void expect_bandwidth(Run& run) {
  const std::vector<topo::Machine> machines = topo::machines_of(run);
  const bool speeds_count = topo::speeds_count(run);
  for (Trial& trial : run.trials) {
    if (trial.backend != Backend::nccl) continue;
    trial.expected.reset();
    const auto expectation = speeds_count ? topo::expectation_for(run, machines, trial) : std::nullopt;
    if (!expectation) continue;
    trial.expected = {.reasoning = expectation->model.reasoning()};
    std::set<std::uint64_t> sizes;
    for (const Point& point : trial.points) sizes.insert(point.bytes);
    for (const std::uint64_t bytes : sizes)
      trial.expected->points.push_back(expectation->model.at(bytes, expectation->workload));
  }
  topo::note_unchecked_expectations(run, machines);
}

}  // namespace colldiag::diagnose
