/// What the RDMA probes show: ports that cannot be used, and the ports, hosts or pairs at fault on each rail.

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/diagnose/network/rules.hpp"
#include "colldiag/diagnose/network/wording.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/model/network_choice.hpp"

namespace colldiag::diagnose {
namespace network {
namespace {

/// A job on one host sends nothing through its ports, and one that passed has coped.
Severity rdma_severity(const Run& run) {
  return run.hosts.size() > 1 && !nccl_outcome(run).passed ? Severity::fail : Severity::warn;
}

std::vector<JobName> jobs_on(const Run& run, const JobName& job) {
  std::vector<JobName> jobs =
      run.hosts.size() > 1 ? nccl_jobs_with(run, kCannotConnect) : std::vector<JobName>{};
  std::erase(jobs, JobKind::nccl_socket);
  jobs.push_back(job);
  return jobs;
}

/// The ports by their host and name.
using PortIndex = std::map<std::pair<std::string, std::string>, const IbPort*>;

PortIndex index_ports(const Run& run) {
  PortIndex ports;
  for (const HostNetwork& host : run.network.hosts) {
    for (const IbPort& port : host.ib_ports) ports[{host.host, port_name(port)}] = &port;
  }
  return ports;
}

/// How to make every RoCE port use its GID like that of `model` at `index`. One NCCL_IB_GID_INDEX serves only
/// if they all have it at one index, which pods on a shared NIC do not.
Fix gid_fix(const Run& run, const IbPort& model, int index, const std::string& note) {
  std::map<int, std::vector<std::string>> hosts_by_index;
  bool nccl_finds_it = true;
  bool nccl_is_old = false;
  for (const HostNetwork& host : run.network.hosts) {
    Settings settings = settings_of(run, host);
    settings.erase("NCCL_IB_GID_INDEX");
    const RankFacts* facts = find_rank(run, host.rank);
    for (const IbPort* port : nccl_ib_ports(host, settings)) {
      const std::optional<int> own = matching_gid_index(model, index, *port);
      if (!own || !port->active() || port->link_layer != model.link_layer) continue;
      std::vector<std::string>& hosts = hosts_by_index[*own];
      if (hosts.empty() || hosts.back() != host.host) hosts.push_back(host.host);
      nccl_finds_it = nccl_finds_it && nccl_gid_index(*port, settings) == own;
      nccl_is_old = nccl_is_old || (facts != nullptr &&
                                    nccl_gid_index(*port, settings, facts->software.nccl.version) != own);
    }
  }
  if (hosts_by_index.size() < 2)
    return setting_fix(run, FixKind::repair, {{"NCCL_IB_GID_INDEX", std::to_string(index)}}, note);
  if (nccl_finds_it && !nccl_is_old) {
    return setting_fix(run, FixKind::repair, {{"NCCL_IB_GID_INDEX", "-1"}},
                       "the right index differs between ports, and NCCL then finds each one's");
  }
  std::vector<std::string> places;
  for (const auto& [own, hosts] : hosts_by_index)
    places.push_back(fmt::format("{} on {}", own, format_list(hosts)));
  return repair(fmt::format(
      "set NCCL_IB_GID_INDEX on each host by itself: {}; or leave it unset, with {}", format_list(places),
      nccl_finds_it ? "NCCL 2.21 or later" : "NCCL_IB_ADDR_RANGE and NCCL_IB_ROCE_VERSION_NUM"));
}

/// The GID that NCCL would take by itself, if the port has such an entry.
std::optional<Fix> own_gid_fix(const Run& run, const RdmaPortFault& fault) {
  const IbPort* port = index_ports(run)[{fault.host, fault.port}];
  const int index = port == nullptr ? 0 : nccl_gid_index(*port, {});
  if (index == 0) return std::nullopt;
  return gid_fix(run, *port, index, "or leave it unset from NCCL 2.21");
}

void report_port_faults(const Run& run, Findings& findings) {
  std::map<RdmaObstacle, std::vector<const RdmaPortFault*>> by_obstacle;
  for (const RdmaPortFault& fault : run.network.rdma.faults) by_obstacle[fault.obstacle].push_back(&fault);
  for (const auto& [obstacle, faults] : by_obstacle) {
    std::set<std::string> hosts;
    std::set<std::string> ports;
    Finding finding{
        .id = "rdma-unreachable", .severity = rdma_severity(run), .jobs = jobs_on(run, JobKind::rdma)};
    for (const RdmaPortFault* fault : faults) {
      hosts.insert(fault->host);
      ports.insert(fault->port);
      if (finding.evidence.size() < 8)
        finding.evidence.push_back(fmt::format("{} {}: {}", fault->host, fault->port, fault->error));
    }
    finding.where = where_hosts(run, {hosts.begin(), hosts.end()}, {ports.begin(), ports.end()});
    finding.summary = fmt::format("{} on {} cannot be used for RDMA: {}", format_list(finding.where.devices),
                                  format_list(finding.where.hosts), faults[0]->error);
    if (obstacle == RdmaObstacle::memlock) {
      finding.id = "memlock-limit";
    } else if (obstacle <= RdmaObstacle::no_provider) {
      // NCCL falls back to sockets, which works if every host does.
      const bool everywhere = std::ranges::all_of(run.network.hosts, [&](const HostNetwork& host) {
        return hosts.contains(host.host) || std::ranges::none_of(host.ib_ports, &IbPort::active);
      });
      finding.id = everywhere ? FindingId("ib-unused") : FindingId("net-transport-differs");
      if (everywhere) {
        finding.severity = run.hosts.size() > 1 ? Severity::warn : Severity::info;
        finding.jobs.clear();
      }
      finding.fixes = {entry_of("ib-unused").fixes(run).at(obstacle == RdmaObstacle::no_device_node ? 1 : 0)};
    } else {
      finding.subject = name_of(obstacle);
      if (const auto fix = own_gid_fix(run, *faults[0]); fix && obstacle == RdmaObstacle::empty_gid)
        finding.fixes = {*fix};
    }
    if (finding.severity == Severity::info) finding.kind = Kind::note;
    findings.add(std::move(finding));
    if (Finding* earlier = obstacle == RdmaObstacle::memlock ? findings.find("memlock-limit") : nullptr)
      earlier->summary = "too little memory can be locked for RDMA";
  }
}

void add_alternatives(const Run& run, const Survey& rail, Finding& finding) {
  const RdmaAlternative* works = nullptr;
  const IbPort* port = nullptr;
  for (const RdmaAlternative& tried : run.network.rdma.alternatives) {
    if (tried.job != rail.job || !tried.passed || static_cast<std::size_t>(tried.at) >= rail.endpoints.size())
      continue;
    if (port == nullptr)
      port = index_ports(run)[{rail.endpoints[tried.at].host, rail.endpoints[tried.at].interface.name}];
    // Of several GIDs that pass, the one that NCCL prefers.
    if (port != nullptr && (works == nullptr || tried.gid_index == nccl_gid_index(*port, {}))) works = &tried;
  }
  if (works == nullptr) {
    finding.fixes = {
        repair("check the cable, switch port and route of each port, that UDP port 4791 is open for RoCE, "
               "and the partition key on InfiniBand")};
  } else if (works->gid_index) {
    finding.fixes = {gid_fix(run, *port, works->gid_index.value_or(0), "RDMA probes pass with it")};
  } else {
    finding.id = "mtu-mismatch";
    finding.fixes = {repair(fmt::format(
        "raise the MTU of the switch ports between them, or lower the ports' own: an RDMA MTU of {} passes",
        works->mtu))};
  }
}

/// A port that came up at a lower rate than its rail's others, or in a narrower slot, has a finding for that.
bool runs_at_its_own_rate(const Survey& rail, const JudgedTests& judged, const Probe& probe) {
  const auto rate = [](const Endpoint& endpoint) { return endpoint.interface.speed_mbps; };
  const int fastest = rate(*std::ranges::max_element(rail.endpoints, {}, rate));
  const int own = std::min(rate(rail.endpoints[probe.from]), rate(rail.endpoints[probe.to]));
  return own > 0 && own < fastest && probe.gbs >= judged.floor_gbs * own / fastest;
}

void report_rail(const Run& run, const Survey& rail, const JudgedTests& judged, bool timed,
                 Findings& findings) {
  const Attribution attribution = attribute(judged.graph);
  for (const Fault& fault : faults_of(judged.graph, attribution)) {
    const auto shows = [&](const Probe& probe) {
      const bool bad = probe.outcome != ProbeOutcome::pass || probe.gbs < judged.floor_gbs;
      return probe.timed == timed && bad && counts(rail, probe) &&
             fault.shown_by({probe.from, probe.to}, attribution);
    };
    const auto example = std::find_if(rail.probes.rbegin(), rail.probes.rend(), shows);
    if (example == rail.probes.rend() || (timed && fault.shape == Fault::Shape::unconfirmed)) continue;
    std::vector<std::string> hosts = hosts_at(rail, fault.nodes);
    hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
    const bool slow = example->outcome == ProbeOutcome::pass;
    if (slow && runs_at_its_own_rate(rail, judged, *example)) continue;
    const auto port_at = [&](NodeId node) {
      return rail.endpoints[node].host + " " + rail.endpoints[node].interface.name;
    };
    const char* between = fault.shape == Fault::Shape::node || fault.shape == Fault::Shape::island
                              ? " and the other hosts"
                              : "";
    Finding finding{.id = "rdma-unreachable",
                    .kind = fault.shape == Fault::Shape::unconfirmed ? Kind::suspect : Kind::cause,
                    .severity = slow ? Severity::warn : rdma_severity(run),
                    .summary = fmt::format(
                        "RDMA writes {} between {}{}",
                        slow                                        ? "are slow"
                        : example->outcome == ProbeOutcome::corrupt ? "arrive damaged"
                                                                    : "fail",
                        run.hosts.size() == 1 ? "the ports of " + hosts[0] : format_list(hosts), between),
                    .where = where_hosts(run, hosts, interface_names(rail, fault.nodes)),
                    .evidence = {fmt::format(
                        "{} to {}: {}", port_at(example->from), port_at(example->to),
                        slow ? fmt::format("{}, where {}", format_gbs(example->gbs),
                                           describe_usual_speed(rail.endpoints[fault.nodes[0]], judged))
                             : example->error)},
                    .next_step = fault.shape == Fault::Shape::unconfirmed
                                     ? "run colldiag again, with a longer --timeout, to confirm it"
                                     : "",
                    .jobs = slow ? std::vector<JobName>{} : jobs_on(run, JobKind::rdma),
                    // The same hosts on several rails are one fault, with all its ports.
                    .subject = "rdma " + join(hosts, ",")};
    if (slow) {
      finding.id = "network-slow";
      finding.fixes = entry_of("ib-link-degraded").fixes(run);
    } else if (example->outcome == ProbeOutcome::corrupt) {
      finding.id = "wrong-data";
      finding.severity = Severity::fail;
      finding.fixes = entry_of("nic-faulty").fixes(run);
    } else {
      add_alternatives(run, rail, finding);
    }
    if (!attribution.good.empty() && hosts.size() < run.hosts.size())
      finding.fixes.push_back(leave_out_fix(run, hosts));
    findings.add(std::move(finding));
  }
}

void report_rails_only(const Run& run, const Survey& across, Findings& findings) {
  if (across.endpoints.size() < 2 || across.probes.empty() ||
      std::ranges::count(across.probes, ProbeOutcome::pass, &Probe::outcome) > 0)
    return;
  const RankFacts* facts = find_rank(run, across.endpoints[0].rank);
  if (facts != nullptr && nccl_number(facts->settings, "NCCL_CROSS_NIC") == 0) return;
  const bool failed = nccl_outcome(run).failed;
  findings.add({.id = "rdma-unreachable",
                .kind = failed ? Kind::suspect : Kind::note,
                .severity = failed ? Severity::fail : Severity::info,
                .summary = "each RDMA rail works, and the rails are not connected to each other",
                .evidence = {fmt::format("{} {} does not reach {} {}", across.endpoints[0].host,
                                         across.endpoints[0].interface.name, across.endpoints[1].host,
                                         across.endpoints[1].interface.name)},
                .fixes = {setting_fix(run, FixKind::repair, {{"NCCL_CROSS_NIC", "0"}},
                                      "NCCL then keeps each ring on one rail")},
                .next_step = failed ? "run the job with that setting" : "",
                .jobs = nccl_jobs_with(run, kCannotConnect),
                .subject = "cross-rail"});
}

double slow_fraction_of(const Run& run) {
  return run.profile ? run.profile->network.slow_fraction : NetworkSettings{}.slow_fraction;
}

}  // namespace

void diagnose_rdma(const Run& run, Findings& findings) {
  report_port_faults(run, findings);
  for (const Survey& rail : run.network.rdma.rails) {
    report_rail(run, rail, judge_reach(rail), false, findings);
    report_rail(run, rail, judge_speed(rail, slow_fraction_of(run)), true, findings);
  }
  if (run.network.rdma.cross_rail) report_rails_only(run, *run.network.rdma.cross_rail, findings);
}

}  // namespace network

void derive_rdma_trial(Run& run) {
  using namespace network;
  std::erase_if(run.trials, [](const Trial& trial) { return trial.backend == Backend::rdma; });
  std::erase_if(run.pairs, [](const PairResult& pair) { return pair.backend == Backend::rdma; });
  Trial trial{.backend = Backend::rdma, .collective = "writes", .job = JobKind::rdma};
  std::vector<std::string> failed;
  std::set<int> ranks;
  std::uint64_t connections = 0;
  double gbs = 0;
  for (const Survey& rail : run.network.rdma.rails) {
    const std::string name = rail.job.name().substr(rail.job.name().find('/') + 1);
    if (!faults_of(judge_reach(rail)).empty()) failed.push_back(name);
    if (!rail.cut_short.empty()) add_gap(run, {"RDMA between the hosts", rail.cut_short, true});
    connections += rail.connections;
    gbs = std::max(gbs, judge_speed(rail, slow_fraction_of(run)).usual_gbs);
    for (const Endpoint& endpoint : rail.endpoints) ranks.insert(endpoint.rank);
    for (PairResult& pair : pair_results(rail)) {
      pair.backend = Backend::rdma;
      pair.host = name;
      run.pairs.push_back(std::move(pair));
    }
  }
  if (connections == 0) return;
  trial.ranks.assign(ranks.begin(), ranks.end());
  trial.status = failed.empty() ? Status::pass : Status::fail;
  trial.detail = failed.empty()
                     ? fmt::format("{} on {}, {} a port", count_of(connections, "connection"),
                                   count_of(run.network.rdma.rails.size(), "rail"), format_gbs(gbs))
                     : "on " + format_list(failed);
  run.trials.push_back(std::move(trial));
}

}  // namespace colldiag::diagnose
