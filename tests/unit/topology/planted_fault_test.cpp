/// Plants one fault in generated and reference machines. Which pairs it breaks is worked out here from the
/// tree, apart from the code under test.

#include <random>
#include <set>

#include "colldiag/topology/localise.hpp"
#include "machines.hpp"
#include "support/catch.hpp"

namespace colldiag::test {
namespace {

using topology::GpuPair;

struct Planted {
  std::string words;  ///< as a finding names it
  std::set<GpuPair> breaks;
};

std::vector<Topology> some_machines(std::mt19937& random) {
  const auto pick = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  std::vector<Topology> machines;
  for (const std::string& name : topology::reference_names())
    machines.push_back(topology::load_reference(name));
  while (machines.size() < 24) {
    topology::MachineSpec spec{.compute_capability = 80,
                               .sockets = pick(1, 2),
                               .groups_per_socket = pick(1, 2),
                               .pcie_switches = pick(0, 2) > 0,
                               .gpus_per_group = pick(1, 3),
                               .pcie_gts = 8.0 * pick(1, 2)};
    const int gpus = spec.sockets * spec.groups_per_socket * spec.gpus_per_group;
    const int fabric = pick(0, 3);
    if (fabric == 0) spec.nvswitch_links.assign(pick(1, 4), 2);
    for (int gpu = 0; fabric == 1 && gpu + 1 < gpus; gpu += 2) spec.nvlink_mesh.push_back({gpu, gpu + 1, 4});
    if (gpus > 1) machines.push_back(topology::build_machine(spec, "generated"));
  }
  return machines;
}

std::vector<Planted> possible_faults(const Topology& machine) {
  const topology::Graph graph(machine);
  std::map<std::string, std::set<GpuPair>> faults;
  for (const TopologyPath& path : topology::all_paths(machine)) {
    if (graph.gpu(path.b) == nullptr) continue;
    const auto breaks = [&](const std::string& words) { faults[words].insert({path.a, path.b}); };
    breaks(graph.title(path.a));
    breaks(graph.title(path.b));
    if (path.type == PathType::nvl) {
      for (const std::string& nvswitch : machine.nvswitches) breaks(graph.title(nvswitch));
      if (machine.nvswitches.empty())
        breaks("the NVLink between " + graph.title(path.a) + " and " + graph.title(path.b));
      continue;
    }
    if (graph.gpu(path.a)->numa != graph.gpu(path.b)->numa)
      breaks("the link between Package 0 and Package 1");
    for (int part = 0; part < graph.size(); ++part) {
      const PartKind kind = graph.part(part).kind;
      const auto ends_below = std::ranges::count(graph.path_to_root(graph.find(path.a)), part) +
                              std::ranges::count(graph.path_to_root(graph.find(path.b)), part);
      if (ends_below == 1 && (kind == PartKind::gpu || kind == PartKind::pci_switch))
        breaks("the PCIe link above " + graph.title(part));
      if (ends_below > 0 && kind == PartKind::pci_switch) breaks(graph.title(part));
    }
  }
  std::vector<Planted> planted;
  for (const auto& [words, pairs] : faults) planted.push_back({words, pairs});
  return planted;
}

TEST_CASE("a planted fault is named, with nothing beside it that the evidence rules out") {
  std::mt19937 random(1);
  int named_alone = 0;
  for (const Topology& machine : some_machines(random)) {
    const topology::Graph graph(machine);
    const std::vector<Planted> faults = possible_faults(machine);
    std::set<GpuPair> all;
    for (const Planted& fault : faults) all.insert(fault.breaks.begin(), fault.breaks.end());
    for (const Planted& fault : faults) {
      CAPTURE(machine.source, fault.words);
      std::vector<GpuPair> good;
      std::ranges::set_difference(all, fault.breaks, std::back_inserter(good));
      const auto blames = topology::localise(graph, {fault.breaks.begin(), fault.breaks.end()}, good);
      REQUIRE(blames.size() == 1);
      std::set<std::string> named;
      for (const topology::Element& element : blames[0].elements) named.insert(describe(graph, element));
      for (const Planted& other : faults)
        REQUIRE(named.contains(other.words) == (other.breaks == fault.breaks));
      named_alone += static_cast<int>(blames[0].conclusive());
    }
  }
  CHECK(named_alone > 150);
}

TEST_CASE("the finding for a hanging, damaging or slow part gives its place; noise alone gives none") {
  std::mt19937 random(2);
  for (const Topology& machine : some_machines(random)) {
    Run healthy = run_on(machine);
    add_healthy_copies(healthy);
    for (PairResult& pair : healthy.pairs) pair.gbs *= 0.8 + static_cast<double>(random() % 30) / 100;
    CAPTURE(machine.source);
    REQUIRE(verdicts_of(healthy).empty());

    const std::vector<Planted> faults = possible_faults(machine);
    for (const Status status : {Status::hang, Status::fail, Status::pass}) {
      // A part's slowness shows against other pairs, which takes a few GPUs.
      const std::string gpu = machine.gpus[random() % machine.gpus.size()].bus_id;
      const std::string title = topology::Graph(machine).title(gpu);
      const Planted& fault = status == Status::pass ? *std::ranges::find(faults, title, &Planted::words)
                                                    : faults[random() % faults.size()];
      if (status == Status::pass && machine.gpus.size() < 4) continue;
      Run run = healthy;
      for (PairResult& pair : run.pairs) {
        if (!fault.breaks.contains({pair.from, pair.to})) continue;
        pair.status = status;
        pair.gbs /= 100;
      }
      const Finding first = findings_of(run).at(0);
      CAPTURE(fault.words, first.summary);
      CHECK(first.id.name() == (status == Status::pass ? "bandwidth-low" : "peer-copy-failed"));
      if (first.kind == Kind::cause) CHECK_THAT(first.summary, Has(fault.words));
      CHECK_FALSE(first.where.place.empty());
    }
  }
}

TEST_CASE("two bad GPUs are two findings") {
  Run run = run_on(topology::load_reference("8xh100"));
  add_healthy_copies(run);
  for (PairResult& pair : run.pairs) {
    if (pair.from == gpu_id(run, 2) || pair.to == gpu_id(run, 5)) pair.status = Status::hang;
  }
  const std::vector<Finding> findings = findings_of(run);
  REQUIRE(findings.size() == 2);
  CHECK(findings[0].where.ranks == std::vector{2});
  CHECK(findings[1].where.devices == std::vector{gpu_id(run, 5)});
}

TEST_CASE("every copy runs once, beside no copy that shares a GPU or a link") {
  std::mt19937 random(3);
  for (const Topology& machine : some_machines(random)) {
    std::vector<std::string> gpus;
    for (const TopologyGpu& gpu : machine.gpus) gpus.push_back(gpu.bus_id);
    std::vector<topology::Copy> copies;
    for (int from = 0; from < std::ssize(gpus); ++from) {
      for (int to = 0; to < std::ssize(gpus); ++to) {
        if (from != to) copies.push_back({from, to});
      }
    }
    const auto rounds = topology::copy_rounds(topology::Graph(machine), gpus, copies);
    if (machine.source == "8xh100") CHECK(rounds.size() == 14);
    std::vector<topology::Copy> scheduled;
    for (const auto& round : rounds) scheduled.insert(scheduled.end(), round.begin(), round.end());
    std::ranges::sort(scheduled);
    CHECK(scheduled == copies);
    for (const Planted& shared : possible_faults(machine)) {
      if (shared.words.starts_with("PCIe switch") || shared.words.starts_with("NVSwitch")) continue;
      const auto uses = [&](const topology::Copy& copy) {
        return shared.breaks.contains(std::minmax(gpus[copy.from], gpus[copy.to]));
      };
      CHECK(std::ranges::all_of(rounds,
                                [&](const auto& round) { return std::ranges::count_if(round, uses) <= 1; }));
    }
  }
}

}  // namespace
}  // namespace colldiag::test
