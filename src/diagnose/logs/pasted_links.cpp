// Pasted output shows one host, and maybe only part of it. So a link that is down counts only where the
// output itself shows that it should be up.

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"
#include "colldiag/diagnose/topology/machine.hpp"
#include "colldiag/topology/gpu_models.hpp"
#include "colldiag/topology/lspci.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

std::int64_t nvlinks_up(const Match& gpu) {
  return parse_int(gpu.value("up")).value_or(0);
}

/// A card may lack a bridge, and a virtual machine that has part of a board lacks the links to the rest.
bool lacks_nvlinks(const Match& gpu, const Matches& all) {
  constexpr std::size_t kWholeBoard = 8;
  const std::string model = gpu.value("model");
  std::int64_t most = 0;
  std::size_t siblings = 0;
  for (const Match& other : all) {
    if (other.event->source != gpu.event->source || other.value("model") != model) continue;
    most = std::max(most, nvlinks_up(other));
    ++siblings;
  }
  if (gpu.value("down").empty()) return false;
  const std::int64_t up = nvlinks_up(gpu);
  if (model.empty() && up == 0) return siblings > 1;  // dcgmi shows links only of GPUs that have them
  if (!topology::is_nvlink_module({.model = model})) return up > 0 && up < most;
  const bool cut_down = contains(model, "A800") || contains(model, "H800");
  if (siblings >= kWholeBoard) return up < most || up == 0 || !cut_down;
  if (siblings == 1) return up > 0 && !cut_down;
  const bool in_a_cube = contains(model, "SXM2");
  return up < most && !in_a_cube;
}

std::optional<Finding> find_inactive_nvlinks(const Run& run) {
  const Matches all = clues_of(run.logs, Fact::nvlink_states);
  Finding finding{.id = "nvlink-error",
                  .kind = Kind::suspect,
                  .severity = Severity::warn,
                  .next_step =
                      "`nvidia-smi nvlink -s` on a good host of this kind; links are also inactive in MIG "
                      "mode, and on cards without a bridge"};
  for (const Match& gpu : all) {
    if (!lacks_nvlinks(gpu, all)) continue;
    finding.where.devices.push_back("GPU " + gpu.value("gpu"));
    finding.evidence.push_back(
        fmt::format("{}: {} up; inactive: {}", quote(gpu), gpu.value("up"), gpu.value("down")));
  }
  if (finding.evidence.empty()) return std::nullopt;
  finding.summary = "NVLinks are inactive on " + format_list(finding.where.devices);
  return finding;
}

/// Ports without a cable are common. One that a subnet manager gave a LID had a cable, and one whose link is
/// up lacks that manager.
std::optional<Finding> find_inactive_ports(const Run& run) {
  constexpr std::int64_t kNoLid = 0xffff;
  const Matches all = clues_of(run.logs, Fact::port_state);
  const auto is_active = [](const Match& port) { return to_lower(port.value("state")) == "active"; };
  const bool none_active = !run.logs.of_a_job && std::ranges::none_of(all, is_active);
  Finding finding{.id = "ib-port-down", .severity = Severity::warn};
  for (const Match& port : all) {
    const std::int64_t lid = parse_int(port.value("lid")).value_or(0);
    const bool infiniband = to_lower(port.value("layer")) != "ethernet";
    const bool was_in_use =
        infiniband && ((lid > 0 && lid != kNoLid) || to_lower(port.value("state")) != "down" ||
                       port.value("physical") == "LinkErrorRecovery");
    if (is_active(port) || !(was_in_use || none_active)) continue;
    finding.where.devices.push_back(port.value("port"));
    const std::string physical = port.value("physical");
    finding.evidence.push_back(fmt::format("{}: {} is {}{}", quote(port), port.value("port"),
                                           port.value("state"),
                                           physical.empty() ? "" : " (physically " + physical + ")"));
  }
  if (finding.evidence.empty()) return std::nullopt;
  finding.summary = "an InfiniBand or RoCE port is not active: " + format_list(finding.where.devices);
  return finding;
}

/// A link that cannot train at its own speed falls back to SDR. Storage ports may be slower by design,
/// but not that slow.
std::optional<Finding> find_ports_at_sdr(const Run& run) {
  constexpr std::int64_t kSdrGbps = 10;
  constexpr std::int64_t kEdrGbps = 100;
  const Matches active = those(clues_of(run.logs, Fact::port_state), [](const Match& port) {
    return to_lower(port.value("state")) == "active" && port.value("layer") == "InfiniBand" &&
           !port.value("rate").empty();
  });
  const auto rate_of = [](const Match& port) { return parse_int(port.value("rate")).value_or(0); };
  const auto fastest = std::ranges::max_element(active, {}, rate_of);
  Finding finding{.id = "ib-link-degraded", .severity = Severity::warn};
  for (const Match& port : active) {
    if (rate_of(port) > kSdrGbps || rate_of(*fastest) < kEdrGbps) continue;
    finding.where.devices.push_back(port.value("port"));
    finding.evidence.push_back(fmt::format("{}: {} runs at {} Gb/s, and {} at {}", quote(port),
                                           port.value("port"), rate_of(port), fastest->value("port"),
                                           rate_of(*fastest)));
  }
  if (finding.evidence.empty()) return std::nullopt;
  finding.summary =
      "an InfiniBand port has fallen back to its lowest rate: " + format_list(finding.where.devices);
  return finding;
}

/// By the rules that judge a live machine.
std::vector<Finding> find_pcie_faults(const Run& run) {
  std::vector<Finding> found;
  for (const PciListing& listing : run.logs.pci) {
    const Topology tree = topology::from_lspci(listing);
    topo::Machine machine{.host = listing.host, .graph = topology::Graph(tree), .nics_matter = true};
    for (const TopologyGpu& gpu : machine.facts().gpus) machine.gpus.push_back(gpu.bus_id);
    Findings own(run);
    topo::diagnose_links(run, machine, own);
    topo::diagnose_redirection(run, machine, {}, own);
    const std::string place = fmt::format("{}:{}", listing.source, listing.line);
    for (Finding finding : own.all()) {
      finding.subject += " " + place;
      finding.evidence.push_back("by the output of lspci at " + place);
      found.push_back(std::move(finding));
    }
  }
  return found;
}

}  // namespace

std::vector<Finding> find_pasted_faults(const Run& run) {
  std::vector<Finding> found = find_pcie_faults(run);
  for (const auto find : {find_inactive_nvlinks, find_inactive_ports, find_ports_at_sdr}) {
    if (std::optional<Finding> finding = find(run)) found.push_back(std::move(*finding));
  }
  return found;
}

}  // namespace colldiag::diagnose::from_logs
