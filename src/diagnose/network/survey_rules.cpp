#include <fmt/format.h>

#include <csignal>
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/network/rules.hpp"
#include "colldiag/diagnose/network/wording.hpp"

namespace colldiag::diagnose::network {
namespace {

using Shape = Fault::Shape;

/// Each direction's latest probe that failed or was slow, of the pairs that show the fault.
std::vector<const Probe*> probes_showing(const Symptoms& symptoms, const JudgedTests& judged, bool timed) {
  std::map<std::pair<NodeId, NodeId>, const Probe*> latest;
  for (const Probe& probe : symptoms.survey.probes) {
    const Pair pair(probe.from, probe.to);
    const auto edge = judged.graph.edges.find(pair);
    if (probe.timed != timed || edge == judged.graph.edges.end() || edge->second.passed) continue;
    if (probe.outcome == ProbeOutcome::pass && probe.gbs >= judged.floor_gbs) continue;
    if (!symptoms.fault.shown_by(pair, symptoms.attribution)) continue;
    const Probe*& kept = latest[{probe.from, probe.to}];
    if (kept == nullptr || kept->outcome != ProbeOutcome::corrupt) kept = &probe;
  }
  std::vector<const Probe*> probes;
  for (const auto& [ends, probe] : latest) probes.push_back(probe);
  return probes;
}

/// Wrong data if there was any, and else the most_common outcome. `pass` stands for slow.
const Probe& typical(const std::vector<const Probe*>& probes) {
  std::map<ProbeOutcome, std::size_t> counts;
  for (const Probe* probe : probes) ++counts[probe->outcome];
  // On a busy host, the search for a packet size that passes can time out as well.
  if (counts.contains(ProbeOutcome::too_large))
    counts[ProbeOutcome::too_large] += counts[ProbeOutcome::stalled];
  const auto weight = [&](const Probe* p) {
    return std::tuple(p->outcome == ProbeOutcome::corrupt, counts[p->outcome], p->outcome, p->again,
                      p->passing_mtu, p->gbs);
  };
  return **std::max_element(probes.begin(), probes.end(),
                            [&](auto* a, auto* b) { return weight(a) < weight(b); });
}

std::vector<std::string> probe_evidence(const Symptoms& symptoms) {
  std::map<ProbeOutcome, std::vector<const Probe*>> by_outcome;
  for (const Probe* probe : symptoms.probes) by_outcome[probe->outcome].push_back(probe);
  std::vector<std::string> lines;
  for (const auto& [outcome, probes] : by_outcome) {
    std::vector<std::string> ways;
    for (const Probe* probe : probes)
      ways.push_back(join(hosts_at(symptoms.survey, {probe->from, probe->to}), " to "));
    const Probe& example = typical(probes);
    const std::string what =
        outcome == ProbeOutcome::pass ? "at most " + format_gbs(example.gbs) : describe_failure(example);
    lines.push_back(what + ": " + format_list(ways));
  }
  return lines;
}

/// "between n2 and the other hosts".
std::string between(const Symptoms& symptoms) {
  const std::vector<std::string> hosts = hosts_at(symptoms.survey, symptoms.fault.nodes);
  const Shape shape = symptoms.fault.shape;
  if (shape == Shape::node || shape == Shape::island)
    return "between " + format_list(hosts) + " and the other hosts";
  if (shape != Shape::unconfirmed && hosts.size() == 2) return "between " + hosts[0] + " and " + hosts[1];
  if (shape == Shape::everyone) return "between any of the " + count_of(hosts.size(), "host");
  return "on some paths of " + format_list(hosts);
}

void describe_unreachable(const Symptoms& symptoms, const Probe& example, Finding& finding) {
  const std::map<ProbeOutcome, const char*> verbs{{ProbeOutcome::refused, "are refused"},
                                                  {ProbeOutcome::no_route, "have no route"},
                                                  {ProbeOutcome::dropped, "are dropped"},
                                                  {ProbeOutcome::closed, "are cut off"},
                                                  {ProbeOutcome::stalled, "open, but carry no data"}};
  const Endpoint& from = symptoms.survey.endpoints[example.from];
  const Endpoint& to = symptoms.survey.endpoints[example.to];
  finding.id = "peer-unreachable";
  finding.summary = fmt::format("connections {} {}", between(symptoms), verbs.at(example.outcome));
  const Fix route = repair(fmt::format("on {}, check the link and the route: ip route get {}; ip neigh",
                                       from.host, shell_quote(to.interface.address)));
  const Fix firewall =
      repair(fmt::format("allow TCP from {} to {} on all ports of net.ipv4.ip_local_port_range "
                         "(nft list ruleset on {}; security groups)",
                         from.interface.address, to.interface.address, to.host));
  finding.fixes = {example.outcome == ProbeOutcome::no_route ? route : firewall};
  if (example.outcome == ProbeOutcome::dropped) finding.fixes.push_back(route);
}

void describe_black_hole(const Symptoms& symptoms, const Probe& example, Finding& finding) {
  const Interface& interface = symptoms.survey.endpoints[symptoms.fault.nodes[0]].interface;
  const std::string hosts = format_list(finding.where.hosts);
  finding.id = "mtu-mismatch";
  finding.summary = fmt::format("large packets are dropped {}: {} has MTU {}, and only {} passes",
                                between(symptoms), interface.name, interface.mtu, example.passing_mtu);
  finding.fixes = {repair(fmt::format("raise the MTU to {} on the switch ports and hops that lead to {}",
                                      interface.mtu, hosts)),
                   workaround(fmt::format("on {}: ip link set dev {} mtu {}", hosts,
                                          shell_quote(interface.name), example.passing_mtu))};
}

void describe_slow(const Symptoms& symptoms, const Probe& example, const JudgedTests& judged,
                   Finding& finding) {
  const Endpoint& slow = symptoms.survey.endpoints[symptoms.fault.nodes[0]];
  finding.id = "network-slow";
  finding.summary = fmt::format("TCP {} runs at {}; {}", between(symptoms), format_gbs(example.gbs),
                                describe_usual_speed(slow, judged));
  if (!symptoms.attribution.good.empty()) {
    const int peers = symptoms.survey.endpoints[symptoms.attribution.good[0]].interface.speed_mbps;
    if (slow.interface.speed_mbps > 0 && slow.interface.speed_mbps < peers) {
      finding.evidence.push_back(fmt::format("its link came up at {} Mb/s, and a good host's at {} Mb/s",
                                             slow.interface.speed_mbps, peers));
    }
  }
  finding.fixes = {
      repair(fmt::format("on {0}, compare with a good host: ethtool {1}; tc qdisc show dev {1}; then "
                         "its cable and switch port",
                         format_list(finding.where.hosts), shell_quote(slow.interface.name)))};
}

/// What sets the culprits apart from the rest, and how to run without them.
void add_contrast(const Run& run, const Symptoms& symptoms, Finding& finding) {
  const Shape shape = symptoms.fault.shape;
  if (shape == Shape::unconfirmed) {
    finding.kind = Kind::suspect;
    finding.next_step = "run colldiag again, with a longer --timeout or more hosts, to confirm it";
  } else if (shape == Shape::pair) {
    finding.evidence.emplace_back("it happened again when repeated, and each of them works with other hosts");
  } else if (shape != Shape::everyone) {
    finding.evidence.push_back(fmt::format("confirmed against good hosts; the other {} work with each other",
                                           symptoms.attribution.good.size()));
  }
  const bool some_are_left =
      !symptoms.attribution.good.empty() && finding.where.hosts.size() < run.hosts.size();
  if (some_are_left && symptoms.survey.primary)
    finding.fixes.push_back(leave_out_fix(run, finding.where.hosts));
}

void add_other_interface(const Run& run, Finding& finding) {
  const std::optional<Fix> fix = working_interface_fix(run, FixKind::workaround);
  if (!fix) return;
  finding.evidence.push_back(fmt::format("the same hosts pass through {}, so the fault is in {} or behind it",
                                         fix->settings.begin()->second, format_list(finding.where.devices)));
  finding.fixes.insert(finding.fixes.begin(), *fix);
}

/// A network besides NCCL's first choice may never carry anything, and a setting keeps it out of use.
void demote_other_network(const Run& run, const Survey& survey, Finding& finding) {
  const NcclOutcome nccl = nccl_outcome(run);
  const bool nccl_exposed = survey.nccl && !nccl.passed && !nccl.bypasses_tcp;
  const bool mpi_on_tcp = run.logs.mpi_layer.empty() || run.logs.mpi_layer == "ob1";
  finding.severity = nccl_exposed || (survey.mpi && mpi_on_tcp) ? Severity::warn : Severity::info;
  if (nccl_exposed && nccl.failed) finding.kind = Kind::suspect;
  if (!nccl_exposed) finding.jobs = {survey.job};
  std::optional<Fix> fix = working_interface_fix(run, FixKind::repair);
  if (!fix) return;
  const std::string ifname = fix->settings.begin()->second;
  Settings settings = survey.nccl ? fix->settings : Settings{};
  if (survey.mpi) settings["OMPI_MCA_btl_tcp_if_include"] = ifname.substr(ifname.starts_with('=') ? 1 : 0);
  if (finding.id == "wrong-socket-interface") finding.fixes.clear();
  finding.fixes.insert(finding.fixes.begin(),
                       setting_fix(run, FixKind::repair, settings, "TCP probes pass there"));
}

/// MPI passed within each host, and then stuck or gave up between them, on a network that it uses.
void add_mpi_failure(const Run& run, Finding& finding) {
  const std::vector<const Trial*> trials = trials_of(run, JobKind::mpi_between_hosts);
  const auto could_not_connect = [](const Trial* trial) {
    return trial->stop && trial->mismatches.empty() && trial->stop->code.kind != ErrorKind::lost &&
           trial->stop->code != ErrorCode{ErrorKind::signal, SIGSEGV};
  };
  const bool ucx = run.logs.mpi_layer != "ob1";  // MPICH does not say, and mostly runs on UCX
  if (std::ranges::none_of(trials, could_not_connect) || (ucx && nccl_outcome(run).bypasses_tcp)) return;
  finding.severity = Severity::fail;
  finding.jobs.emplace_back(JobKind::mpi_between_hosts);
  const std::optional<Fix> working = working_interface_fix(run, FixKind::repair);
  if (!working) return;
  std::string ifname = working->settings.begin()->second;
  std::erase(ifname, '=');
  Settings settings{{ucx ? "UCX_NET_DEVICES" : "OMPI_MCA_btl_tcp_if_include", ifname}};
  // If NCCL is on the same interface, neither setting is enough alone.
  const bool nccl_too = std::ranges::count(finding.fixes, working->settings, &Fix::settings) != 0;
  std::erase_if(finding.fixes, [&](const Fix& fix) {
    return fix.settings == settings || fix.settings == working->settings;
  });
  if (nccl_too) settings.insert(working->settings.begin(), working->settings.end());
  finding.fixes.insert(finding.fixes.begin(),
                       setting_fix(run, FixKind::repair, settings,
                                   (nccl_too ? "NCCL and MPI then use " : "MPI then uses ") + ifname));
}

Finding finding_for(const Run& run, const Symptoms& symptoms, const JudgedTests& judged) {
  const Survey& survey = symptoms.survey;
  const Probe& example = typical(symptoms.probes);
  const NcclOutcome nccl = nccl_outcome(run);
  Finding finding{.severity = nccl.passed && nccl.bypasses_tcp ? Severity::warn : Severity::fail,
                  .where = where_hosts(run, hosts_at(survey, symptoms.fault.nodes),
                                       interface_names(survey, symptoms.fault.nodes)),
                  .evidence = probe_evidence(symptoms)};
  if (example.outcome != ProbeOutcome::pass)
    finding.jobs = example.outcome == ProbeOutcome::corrupt
                       ? nccl_jobs_with(run, {Outcome::wrong_data, Outcome::init_error, Outcome::init_hang,
                                              Outcome::error, Outcome::hang})
                       : nccl_jobs_with(run, kCannotConnect);
  finding.jobs.push_back(survey.job);

  const bool connects = example.outcome == ProbeOutcome::pass || example.outcome == ProbeOutcome::too_large ||
                        example.outcome == ProbeOutcome::corrupt;
  if (connects || !blame_interface(run, symptoms, finding)) {
    if (example.outcome == ProbeOutcome::pass) {
      describe_slow(symptoms, example, judged, finding);
      finding.severity = nccl.bypasses_tcp ? Severity::info : Severity::warn;
    } else if (example.outcome == ProbeOutcome::too_large) {
      describe_black_hole(symptoms, example, finding);
    } else if (example.outcome == ProbeOutcome::corrupt) {
      finding.id = "wrong-data";
      finding.summary = "TCP delivers wrong data " + between(symptoms);
      finding.fixes = entry_of("nic-faulty").fixes(run);
    } else {
      describe_unreachable(symptoms, example, finding);
    }
    add_contrast(run, symptoms, finding);
    if (survey.primary && !example.timed) add_other_interface(run, finding);
  }
  if (!survey.primary) demote_other_network(run, survey, finding);
  if (survey.mpi && example.outcome != ProbeOutcome::pass) add_mpi_failure(run, finding);
  if (example.outcome == ProbeOutcome::corrupt) finding.severity = Severity::fail;
  finding.subject = join(finding.where.devices, ",") + " on " + join(finding.where.hosts, ",");
  return finding;
}

void add_faults(const Run& run, const Survey& survey, const JudgedTests& judged, bool timed,
                Findings& findings) {
  const Attribution attribution = attribute(judged.graph);
  for (const Fault& fault : faults_of(judged.graph, attribution)) {
    Symptoms symptoms{survey, attribution, fault};
    symptoms.probes = probes_showing(symptoms, judged, timed);
    if (symptoms.probes.empty()) continue;
    Finding finding = finding_for(run, symptoms, judged);
    // A slow measurement that was never repeated blames no one.
    if (finding.id == "network-slow" && fault.shape == Shape::unconfirmed) finding.severity = Severity::info;
    findings.add(std::move(finding));
  }
}

/// Under loss a stream's speed is mostly chance, so where all hosts lose packets none is singled out.
void report_shared_loss(const Run& run, const Survey& survey, double loss, Findings& findings) {
  const std::vector<NodeId> nodes = judge_reach(survey).graph.nodes;
  findings.add(
      {.id = "network-slow",
       .severity = nccl_outcome(run).bypasses_tcp ? Severity::info : Severity::warn,
       .summary = fmt::format("TCP between all the hosts loses about {:.1f}% of its packets", 100 * loss),
       .where = {.devices = interface_names(survey, nodes)},
       .evidence = {"each host resends packets with every partner, so no host stands out"},
       .fixes = {repair("look at what they share: the switch's drop counters, and `tc qdisc show`")},
       .subject = "loss"});
}

}  // namespace

void diagnose_surveys(const Run& run, Findings& findings) {
  const double slow_fraction = (run.profile ? run.profile->network : NetworkSettings{}).slow_fraction;
  for (const Survey& survey : run.network.surveys) {
    if (!survey.nccl && !survey.mpi) continue;
    if (const double loss = shared_loss(survey); loss > 0) report_shared_loss(run, survey, loss, findings);
    add_faults(run, survey, judge_reach(survey), false, findings);
    add_faults(run, survey, judge_speed(survey, slow_fraction), true, findings);
  }
}

}  // namespace colldiag::diagnose::network
