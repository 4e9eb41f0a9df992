/// Why NCCL's search for rings and trees finds nothing.

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/topology/machine.hpp"
#include "colldiag/topology/gpu_models.hpp"
#include "colldiag/topology/pcie.hpp"

namespace colldiag::diagnose::topo {
namespace {

using topology::Graph;

constexpr FindingId kNoPath = "topology-no-path";

/// The slowest ring that NCCL's search tries inside a host, in its own GB/s.
constexpr double kSlowestRingGbs = 3;

/// NCCL charges peer traffic through an Intel CPU this much more.
constexpr double kIntelOverhead = 1.2;

struct NarrowLink {
  int part = topology::kNoPart;
  PcieRate rate;
  int gpus = 0;  ///< those behind it

  /// If not, it is too narrow only when each GPU's traffic goes through the CPU.
  bool certain() const { return topology::nccl_link_gbs(rate) < kSlowestRingGbs; }
};

/// The links above some GPUs that NCCL's search may find too narrow; only the certain ones, if there are any.
std::vector<NarrowLink> narrow_links(const Graph& graph, const std::vector<std::string>& gpus) {
  std::map<int, int> behind;
  for (const std::string& gpu : gpus) {
    for (const int part : graph.path_to_root(graph.find(gpu))) ++behind[part];
  }
  std::vector<NarrowLink> links;
  for (const auto& [part, count] : behind) {
    const PcieRate rate = topology::working_rate(graph.part(part));
    if (rate.gts > 0 && !topology::uses_c2c(graph, part) &&
        topology::nccl_link_gbs(rate) < kSlowestRingGbs * kIntelOverhead * count)
      links.push_back({part, rate, count});
  }
  if (std::ranges::any_of(links, &NarrowLink::certain))
    std::erase_if(links, [](const NarrowLink& link) { return !link.certain(); });
  return links;
}

/// `origin` says who gives the link's rate; `machine` is the host, if it is known.
Finding narrow_finding(const Graph& graph, const NarrowLink& link, const std::string& origin,
                       const Machine* machine) {
  const std::string& bus_id = graph.part(link.part).bus_id;
  const bool on_machine = machine != nullptr && machine->graph.find(bus_id) != topology::kNoPart;
  const Graph& named = on_machine ? machine->graph : graph;
  const TopologyPart& real = named.part(named.find(bus_id));
  Finding finding{.id = kNoPath,
                  .kind = link.certain() ? Kind::cause : Kind::suspect,
                  .severity = Severity::warn,
                  .where = on_machine ? machine->where({bus_id})
                                      : Where{.devices = {bus_id}, .place = graph.place(link.part)},
                  .subject = bus_id};
  if (machine != nullptr && !machine->host.empty()) finding.where.hosts = {machine->host};
  // A file that lists one GPU of many does not give its number.
  const bool unnumbered = !on_machine && real.kind == PartKind::gpu;
  const std::string title = unnumbered ? "the GPU at " + bus_id : named.title(bus_id);
  if (unnumbered) finding.where.place = graph.place(graph.parent(link.part)) + " > GPU " + bus_id;
  finding.summary = fmt::format("{} sits behind a {} link{}", title, topology::describe(link.rate), origin);
  if (real.link && real.link->device_max.gbs > link.rate.gbs)
    finding.summary += "; the card can do " + topology::describe(real.link->device_max);
  finding.evidence = {
      fmt::format("NCCL rates that link at {:.2g} GB/s{}, and its search tries no ring under {:g} GB/s; it "
                  "falls back to one slow channel",
                  topology::nccl_link_gbs(link.rate),
                  link.gpus > 1 ? fmt::format(" for {} GPUs", link.gpus) : "", kSlowestRingGbs)};
  const PcieRate actual = topology::working_rate(real);
  if (on_machine && actual.gbs > link.rate.gbs) {
    finding.evidence.push_back("the link really does " + topology::describe(actual));
    finding.fixes = {
        repair("save NCCL's topology with NCCL_TOPO_DUMP_FILE, correct link_speed and link_width of " +
               bus_id + ", and load it with NCCL_TOPO_FILE")};
  } else {
    finding.fixes = {repair(topology::is_degraded(real)
                                ? "power the host off, then reseat the card and its riser"
                                : "move the card to an x8 or x16 slot wired to the CPU")};
  }
  if (!link.certain())
    finding.next_step = "run the job without the GPUs behind this link: NCCL's message should go";
  return finding;
}

const Machine* machine_named(const std::vector<Machine>& machines, const std::string& host) {
  const auto found = std::ranges::find(machines, host, &Machine::host);
  return found == machines.end() ? nullptr : &*found;
}

/// Those GPUs of NCCL's topology that the job uses; all, if it uses none of them.
std::vector<std::string> gpus_in_job(const Topology& view, const Machine* machine) {
  std::vector<std::string> all;
  std::vector<std::string> used;
  for (const TopologyGpu& gpu : view.gpus) {
    all.push_back(gpu.bus_id);
    if (machine != nullptr && std::ranges::count(machine->gpus, gpu.bus_id) > 0) used.push_back(gpu.bus_id);
  }
  return used.empty() ? all : used;
}

std::vector<Finding> explain_by_files(const Run& run, const std::vector<Machine>& machines) {
  std::vector<Finding> found;
  for (const NcclTopoFile& file : run.topology_evidence.files) {
    const std::optional<Topology> view = nccl_view(file.text);
    if (!view) continue;
    const Where users = where_ranks(run, file.ranks);
    const Machine* machine = users.hosts.empty() ? nullptr : machine_named(machines, users.hosts[0]);
    const Graph graph(*view);
    for (const NarrowLink& link : narrow_links(graph, gpus_in_job(*view, machine))) {
      Finding finding = narrow_finding(graph, link, " in NCCL_TOPO_FILE", machine);
      if (finding.where.ranks.empty()) finding.where.ranks = users.ranks;
      finding.fixes = {
          repair(fmt::format("correct link_speed and link_width of {} in {}, or unset NCCL_TOPO_FILE",
                             finding.subject, file.path))};
      found.push_back(std::move(finding));
    }
  }
  return found;
}

std::vector<Finding> explain_by_links(const Run& run, const std::vector<Machine>& machines,
                                      const std::optional<Topology>& dump) {
  std::vector<Finding> found;
  for (const Machine& machine : machines) {
    for (const NarrowLink& link : narrow_links(machine.graph, machine.gpus))
      found.push_back(narrow_finding(machine.graph, link, "", &machine));
  }
  if (!found.empty() || !dump) return found;
  const Machine* machine = run.hosts.empty() ? nullptr : machine_named(machines, run.hosts[0].name);
  const Graph graph(*dump);
  for (const NarrowLink& link : narrow_links(graph, gpus_in_job(*dump, nullptr)))
    found.push_back(narrow_finding(graph, link, " in NCCL's view", machine));
  return found;
}

/// No link is narrow, so what NCCL could not read or was wrongly told is the likeliest reason.
Finding explain_by_gaps(const Run& run, const std::vector<Machine>& machines,
                        const std::optional<Topology>& dump) {
  Finding finding{.id = kNoPath,
                  .kind = Kind::suspect,
                  .severity = Severity::warn,
                  .next_step =
                      "run with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=GRAPH, and compare the links that NCCL "
                      "prints with `colldiag topo`"};
  if (std::ranges::any_of(run.ranks, [](const RankFacts& rank) { return !rank.devices.sys_visible; })) {
    finding.evidence.emplace_back("/sys is hidden, so NCCL cannot see the PCIe tree");
  }
  for (const TopologyGpu& gpu : dump ? dump->gpus : std::vector<TopologyGpu>{}) {
    const Graph graph(*dump);
    if (graph.part(graph.find(gpu.bus_id)).link) continue;
    finding.evidence.push_back(
        fmt::format("NCCL read no link for {0}: /sys/bus/pci/devices/{0}/max_link_speed is missing or empty",
                    gpu.bus_id));
    finding.where.devices.push_back(gpu.bus_id);
  }
  for (const NcclTopoFile& file : run.topology_evidence.files) {
    if (finding.evidence.size() >= 8) break;
    const std::optional<Topology> view = nccl_view(file.text);
    const Where users = where_ranks(run, file.ranks);
    const Machine* machine = users.hosts.empty() ? nullptr : machine_named(machines, users.hosts[0]);
    if (!file.error.empty()) finding.evidence.push_back(file.error);
    if (!view || machine == nullptr || run.options.share_gpu) continue;
    for (const std::string& line : differences(*view, *machine))
      finding.evidence.push_back(file.path + ": " + line);
  }
  if (finding.evidence.empty())
    finding.evidence.emplace_back("none of the PCIe links that could be read is too narrow");
  return finding;
}

/// `topo` runs no NCCL, but can tell what its search will make of a link.
void predict_no_path(const Machine& machine, Findings& findings) {
  const bool stated = machine.facts().origin == TopologyOrigin::nccl_xml;
  if (machine.gpus.size() < 2 && !stated) return;
  std::vector<std::string> gpus = machine.gpus;
  std::erase_if(gpus, [&](const std::string& gpu) { return machine.graph.gpu(gpu)->nvlinks_up > 0; });
  for (const NarrowLink& link : narrow_links(machine.graph, gpus)) {
    if (!link.certain()) continue;
    Finding finding = narrow_finding(machine.graph, link, "", &machine);
    finding.kind = Kind::suspect;
    finding.next_step =
        "run `colldiag` on the machine with a rank for each GPU, to see whether NCCL finds a path";
    if (stated)
      finding.fixes.push_back(
          repair("if the link is faster than that, correct its link_speed and link_width in the file"));
    findings.add(std::move(finding));
  }
}

}  // namespace

void diagnose_no_path(const Run& run, const std::vector<Machine>& machines, Findings& findings) {
  if (run.command == Command::topo && !machines.empty()) return predict_no_path(machines[0], findings);
  if (run.command == Command::explain) return;
  std::map<JobName, const Event*> by_job;
  for (const Event& event : run.events) {
    if (suggests(event, kNoPath)) by_job.emplace(event.job, &event);
  }
  if (by_job.empty()) return;
  // A forced transport takes paths away that the user's job has.
  const auto defaults = std::ranges::find_if(by_job, [&](const auto& entry) {
    return std::ranges::all_of(trials_of(run, entry.first), [&](const Trial* trial) {
      return trial->purpose == Purpose::defaults || run.command == Command::sweep;
    });
  });
  const Event& event = *(defaults == by_job.end() ? by_job.begin() : defaults)->second;

  const std::optional<Topology> dump = nccl_view(run.topology_evidence.nccl_dump);
  std::vector<Finding> found = explain_by_files(run, machines);
  if (found.empty()) found = explain_by_links(run, machines, dump);
  if (found.empty()) found = {explain_by_gaps(run, machines, dump)};
  for (Finding& finding : found) {
    if (finding.where.hosts.empty() && !event.host.empty()) finding.where.hosts = {event.host};
    if (defaults == by_job.end()) {
      finding.kind = Kind::note;
      finding.severity = Severity::info;
      finding.evidence.push_back(
          fmt::format("NCCL said so only in {}, not with your own settings", event.job.name()));
    }
    findings.add(std::move(finding));
  }
}

}  // namespace colldiag::diagnose::topo
