/// ACS and the IOMMU, which get in the way of peer traffic over PCIe on bare metal.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/topology/machine.hpp"

namespace colldiag::diagnose::topo {
namespace {

using topology::GpuPair;

/// How the pairs that a setting touches fared.
struct PairOutcomes {
  bool troubled = false;
  bool untested = false;

  void add(const GpuPair& pair, const PairVerdicts& verdicts) {
    const GpuPair key = std::minmax(pair.first, pair.second);
    troubled = troubled || std::ranges::count(verdicts.failed, key) > 0 ||
               std::ranges::count(verdicts.slow, key) > 0;
    untested = untested || !verdicts.worst.contains(key);
  }

  /// A setting under which every copy went well is only worth a note.
  void grade(const Run& run, Finding& finding) const {
    const bool in_doubt = untested && !nccl_ran_well(run);
    finding.kind = troubled || in_doubt ? Kind::suspect : Kind::note;
    finding.severity = troubled || in_doubt ? Severity::warn : Severity::info;
    finding.evidence.emplace_back(troubled   ? "copies on these paths failed or were slow"
                                  : in_doubt ? "not all of these paths were tried"
                                  : untested ? "NCCL was not slow with it"
                                             : "copies on these paths went well");
    if (troubled) finding.jobs = nccl_jobs_with(run, {Outcome::hang, Outcome::error, Outcome::wrong_data});
    if (finding.kind == Kind::suspect)
      finding.next_step = "change it on one host, and compare `colldiag` before and after";
  }
};

/// The pairs of GPUs that could use peer access over PCIe.
std::vector<GpuPair> pcie_peers(const Machine& machine) {
  std::vector<GpuPair> pairs;
  for (const std::string& a : machine.gpus) {
    for (const std::string& b : machine.gpus) {
      if (a < b && machine.graph.nvlink(a, b).count == 0 && !machine.graph.refuses_peer_access(a, b))
        pairs.emplace_back(a, b);
    }
  }
  return pairs;
}

void check_acs(const Run& run, const Machine& machine, const PairVerdicts& verdicts, Findings& findings) {
  if (std::ranges::count(machine.facts().parts, true, &TopologyPart::acs_redirect) == 0) return;
  std::vector<GpuPair> pairs = pcie_peers(machine);
  for (const TopologyNic& nic : machine.facts().nics) {
    if (!machine.nics_matter || !nic.rdma.value_or(false) || !nic.up.value_or(true)) continue;
    for (const std::string& gpu : machine.gpus) pairs.emplace_back(gpu, nic.bus_id);
  }
  std::set<std::string> ports;
  PairOutcomes exposure;
  for (const GpuPair& pair : pairs) {
    const topology::PcieRoute route = machine.graph.pcie_route(pair.first, pair.second);
    if (route.through_cpu()) continue;
    for (const int index : route.below_top()) {
      if (!machine.graph.part(index).acs_redirect.value_or(false)) continue;
      ports.insert(machine.graph.part(index).bus_id);
      exposure.add(pair, verdicts);
    }
  }
  if (ports.empty()) return;
  Finding finding{.id = "acs-enabled",
                  .summary = fmt::format("ACS on {} sends peer traffic through the CPU",
                                         count_of(ports.size(), "PCIe switch port")),
                  .where = machine.where({ports.begin(), ports.end()})};
  finding.evidence = {"request or completion redirection is on at " + format_list(finding.where.devices, 8)};
  exposure.grade(run, finding);
  findings.add(std::move(finding));
}

void check_iommu(const Run& run, const Machine& machine, const PairVerdicts& verdicts, Findings& findings) {
  const auto translated = [&](const std::string& gpu) {
    return machine.graph.gpu(gpu)->iommu == IommuMode::translated;
  };
  std::set<std::string> gpus;
  PairOutcomes exposure;
  for (const GpuPair& pair : pcie_peers(machine)) {
    if (!translated(pair.first) && !translated(pair.second)) continue;
    gpus.insert({pair.first, pair.second});
    exposure.add(pair, verdicts);
  }
  if (gpus.empty()) return;
  Finding finding{.id = "iommu-p2p",
                  .where = machine.where({gpus.begin(), gpus.end()}),
                  .evidence = {std::string("the GPUs' IOMMU groups are of type DMA and not identity, and ") +
                               (machine.graph.gpu(*gpus.begin())->nvlinks_up
                                    ? "they offer peer access over PCIe"
                                    : "whether they offer peer access is unknown")}};
  finding.where.place.clear();
  exposure.grade(run, finding);
  findings.add(std::move(finding));
}

}  // namespace

void diagnose_redirection(const Run& run, const Machine& machine, const PairVerdicts& pairs,
                          Findings& findings) {
  if (machine.facts().virtual_machine.value_or(false)) return;
  check_acs(run, machine, pairs, findings);
  check_iommu(run, machine, pairs, findings);
}

}  // namespace colldiag::diagnose::topo
