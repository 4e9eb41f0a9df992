#include "colldiag/diagnose/topology/machine.hpp"

#include <algorithm>
#include <set>

#include "colldiag/diagnose/gpu/gpu_busy.hpp"
#include "colldiag/model/network_choice.hpp"

namespace colldiag::diagnose::topo {
namespace {

bool is_default_nccl(const Trial& trial) {
  return trial.backend == Backend::nccl && trial.purpose == Purpose::defaults &&
         trial.status != Status::skipped;
}

void choose_gpus(Machine& machine) {
  std::set<std::string> in_use;
  for (const RankFacts* rank : machine.ranks) {
    if (rank->gpu() != nullptr) in_use.insert(rank->gpu()->bus_id);
  }
  for (const TopologyGpu& gpu : machine.facts().gpus) {
    if (in_use.empty() || in_use.contains(gpu.bus_id)) machine.gpus.push_back(gpu.bus_id);
  }
}

}  // namespace

std::vector<int> Machine::gpu_lineage() const {
  std::set<int> parts;
  for (const std::string& gpu : gpus) {
    for (const int part : graph.path_to_root(graph.find(gpu))) parts.insert(part);
  }
  return {parts.begin(), parts.end()};
}

Where Machine::where(const std::vector<std::string>& devices) const {
  Where where{.devices = devices};
  if (!host.empty()) where.hosts = {host};
  if (!devices.empty()) where.place = graph.place(graph.find(devices[0]));
  for (const RankFacts* rank : ranks) {
    if (rank->gpu() != nullptr && std::ranges::count(devices, rank->gpu()->bus_id) > 0)
      where.ranks.push_back(rank->rank);
  }
  return where;
}

std::vector<Machine> machines_of(const Run& run) {
  std::map<std::string, std::vector<const PairResult*>> copies;
  for (const PairResult& pair : run.pairs) {
    if (pair.backend == Backend::gpu) copies[pair.host].push_back(&pair);
  }
  std::vector<Machine> machines;
  for (const Host& host : run.hosts) {
    if (!host.topology) continue;
    Machine machine{.host = host.name,
                    .graph = topology::Graph(*host.topology),
                    .copies = copies[host.name],
                    .nics_matter = run.hosts.size() > 1};
    for (const int rank : host.ranks) {
      if (const RankFacts* facts = find_rank(run, rank)) machine.ranks.push_back(facts);
    }
    machines.push_back(std::move(machine));
  }
  if (machines.empty() && run.topology) {
    const bool live = run.topology->origin == TopologyOrigin::live;
    machines.push_back({.host = live ? run.topology->source : "",
                        .graph = topology::Graph(*run.topology),
                        .nics_matter = true});
  }
  const bool shared = shares_a_gpu(run);
  const std::set<std::string> busy = busy_hosts(run);
  std::map<std::string, std::set<std::string>> mig;
  for (const WatchedGpu& gpu : run.health.gpus) {
    if (gpu.card.mig == true) mig[gpu.host].insert(gpu.card.bus_id);
  }
  int most_nvlinks = 0;
  for (Machine& machine : machines) {
    choose_gpus(machine);
    if (!machine.ranks.empty()) machine.hca = usable_hca_list(run, *machine.ranks[0]);
    machine.speeds_count = !shared && !busy.contains(machine.host);
    machine.mig = mig[machine.host];
    for (const TopologyGpu& gpu : machine.facts().gpus) {
      if (gpu.mig) machine.mig.insert(gpu.bus_id);
      if (machines.size() > 1 && machine.facts().origin == TopologyOrigin::nccl_xml)
        most_nvlinks = std::max(most_nvlinks, gpu.nvlinks_up.value_or(0));
    }
  }
  for (Machine& machine : machines) machine.most_nvlinks = most_nvlinks;
  return machines;
}

bool speeds_count(const Run& run) {
  return !shares_a_gpu(run) && busy_hosts(run).empty();
}

bool nccl_passed(const Run& run) {
  return std::ranges::any_of(run.trials, is_default_nccl) &&
         std::ranges::none_of(run.trials,
                              [](const Trial& trial) { return is_default_nccl(trial) && trial.failed(); });
}

double steady_busbw(const Point& point) {
  return point.median_us > 0 ? std::max(point.busbw_gbs, point.busbw_gbs * point.time_us / point.median_us)
                             : point.busbw_gbs;
}

bool nccl_ran_well(const Run& run) {
  return nccl_passed(run) && std::ranges::none_of(run.trials, [](const Trial& trial) {
           const Point* largest = largest_point(trial);
           return is_default_nccl(trial) && largest != nullptr &&
                  largest->bytes >= topology::kSmallestJudgedBytes &&
                  steady_busbw(*largest) < expected_floor(trial, largest->bytes);
         });
}

bool nccl_used(const Run& run, const std::string& transport) {
  return std::ranges::any_of(run.trials, [&](const Trial& trial) {
    return is_default_nccl(trial) && std::ranges::count(trial.transport.observed, transport) > 0;
  });
}

}  // namespace colldiag::diagnose::topo
