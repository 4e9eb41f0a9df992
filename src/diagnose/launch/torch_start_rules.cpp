#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "colldiag/base/error.hpp"
#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"

#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace {

constexpr std::size_t kQuotedStartFailures = 3;

std::string name_of_host(const Run& run, int rank) {
  const RankFacts* facts = find_rank(run, rank);
  return facts == nullptr ? format_ranks({rank}) : facts->host;
}

/// Where the launcher is not PyTorch's, the job may never start that way.
Finding start_finding(const Run& run, FindingId id, const char* subject, const std::vector<int>& leaders) {
  const bool sure = run.launch.pytorch && run.launch.launcher != "mpirun" && run.launch.launcher != "hydra";
  return {.id = id,
          .severity = sure ? Severity::fail : Severity::warn,
          .where = where_ranks(run, leaders),
          .jobs = {JobKind::torch_start},
          .subject = subject};
}

/// A fault that the TCP probes found on one of these hosts breaks PyTorch's connections too.
bool explained_by_network(const Run& run, std::initializer_list<int> leaders, Findings& findings) {
  for (const Finding& finding : findings.all()) {
    if (finding.severity != Severity::fail ||
        (finding.id != "peer-unreachable" && finding.id != "container-bridge-network"))
      continue;
    const auto named = [&](int rank) {
      return std::ranges::count(finding.where.hosts, name_of_host(run, rank)) != 0;
    };
    if (std::ranges::none_of(leaders, named)) continue;
    findings.add({.id = finding.id, .jobs = {JobKind::torch_start}, .subject = finding.subject});
    return true;
  }
  return false;
}

void check_master(const Run& run, const TorchStart& start, Findings& findings) {
  const Launch& launch = run.launch;
  if (start.port_errno != 0) {
    Finding finding = start_finding(run, "port-in-use", "master", {0});
    finding.summary = fmt::format("PyTorch's rank 0 cannot listen on MASTER_PORT {}: {}", launch.master_port,
                                  errno_text(start.port_errno));
    if (start.port_errno == EADDRINUSE)
      finding.next_step = "`ss -ltnp` on that host names the process that holds the port";
    findings.add(std::move(finding));
  }
  std::vector<int> failed;
  std::vector<std::string> evidence;
  for (const TorchHost& host : start.hosts) {
    const bool elsewhere =
        host.master_addresses.empty() || std::ranges::all_of(host.master_addresses, is_loopback);
    if (host.master_error.empty() || (!elsewhere && explained_by_network(run, {0, host.rank}, findings)))
      continue;
    failed.push_back(host.rank);
    if (evidence.size() == kQuotedStartFailures) continue;
    evidence.push_back(
        fmt::format("on {}, {}{}", name_of_host(run, host.rank),
                    host.master_addresses.empty() ? "" : "it is " + format_list(host.master_addresses) + ": ",
                    host.master_error));
  }
  if (failed.empty()) return;
  Finding finding = start_finding(run, "peer-unreachable", "master", failed);
  finding.summary = fmt::format("MASTER_ADDR {}, port {}, does not lead to rank 0 from {}", launch.master,
                                launch.master_port, format_list(finding.where.hosts));
  finding.evidence = std::move(evidence);
  finding.fixes = {repair(
      fmt::format("set MASTER_ADDR to an address of {} that every host reaches, and open port {} there",
                  name_of_host(run, 0), launch.master_port))};
  finding.where = {};  // the setting is at fault, unless it works for some other host
  if (failed.size() + 1 < start.hosts.size()) finding.where = where_ranks(run, failed);
  findings.add(std::move(finding));
}

std::string gloo_choice_text(const Run& run, const TorchHost& host) {
  const std::string name = name_of_host(run, host.rank);
  if (host.source == GlooSource::fallback)
    return fmt::format("{}'s name resolves to none of its addresses, so Gloo takes {}", name, host.address);
  if (host.source == GlooSource::setting)
    return fmt::format("GLOO_SOCKET_IFNAME={} gives {} on {}", host.ifname, host.address, name);
  return fmt::format("{} resolves its own name to {}", name, host.address);
}

std::vector<Fix> gloo_fixes(const Run& run) {
  std::vector<Fix> fixes;
  for (const TorchStart& again : run.launch.torch_starts) {
    if (again.settings.empty() || !std::ranges::all_of(again.hosts, &TorchHost::gloo_works)) continue;
    Fix& fix = fixes.emplace_back(setting_fix(run, FixKind::repair, again.settings));
    fix.verified = true;
    fix.runs = "1 of 1 run passed with it, 0 of 1 without";
  }
  if (fixes.empty())
    fixes.push_back(repair("on each host, set GLOO_SOCKET_IFNAME to the interface that reaches the others"));
  return fixes;
}

void check_gloo_interface(const Run& run, const TorchStart& start, Findings& findings) {
  for (const TorchHost& host : start.hosts) {
    if (!host.address.empty()) continue;
    Finding finding = start_finding(run, "socket-ifname-missing", "gloo", {host.rank});
    finding.summary =
        host.source == GlooSource::setting
            ? fmt::format(
                  "GLOO_SOCKET_IFNAME={} names an interface that has no address, so Gloo cannot start",
                  host.ifname)
            : "Gloo finds no address to listen on, not even loopback";
    finding.fixes = gloo_fixes(run);
    findings.add(std::move(finding));
  }
}

void check_gloo_connections(const Run& run, const TorchStart& start, Findings& findings) {
  std::map<int, const TorchHost*> by_rank;
  for (const TorchHost& host : start.hosts) by_rank[host.rank] = &host;
  std::set<int> called;
  std::set<int> on_loopback;
  std::vector<std::string> evidence;
  for (const TorchHost& host : start.hosts) {
    for (const GlooFailure& failure : host.failures) {
      if (!by_rank.contains(failure.peer)) continue;
      const TorchHost& peer = *by_rank[failure.peer];
      if (!is_loopback(peer.address) && explained_by_network(run, {host.rank, peer.rank}, findings)) continue;
      called.insert(peer.rank);
      if (is_ipv6(host.address) != is_ipv6(peer.address)) called.insert(host.rank);
      for (const TorchHost* end : {&host, &peer}) {
        if (is_loopback(end->address) && is_loopback(peer.address)) on_loopback.insert(end->rank);
      }
      if (evidence.size() < kQuotedStartFailures)
        evidence.push_back(fmt::format("{} calls {} at {}: {}", name_of_host(run, host.rank),
                                       name_of_host(run, peer.rank), peer.address, failure.error));
    }
  }
  if (called.empty()) return;
  called.merge(std::set(on_loopback));
  Finding finding = start_finding(run, "wrong-socket-interface", "gloo", {called.begin(), called.end()});
  finding.summary =
      fmt::format("Gloo would listen on {} on {}, so PyTorch's CPU collectives and vLLM cannot start",
                  on_loopback.empty() ? "an address that the others cannot use" : "loopback",
                  format_list(finding.where.hosts));
  finding.evidence = {gloo_choice_text(run, *by_rank[*called.begin()])};
  finding.evidence.insert(finding.evidence.end(), evidence.begin(), evidence.end());
  finding.fixes = gloo_fixes(run);
  if (by_rank[*called.begin()]->source != GlooSource::setting)
    finding.fixes.push_back(
        repair("in each host's /etc/hosts, give its own name the address that the others reach"));
  findings.add(std::move(finding));
}

/// The greater address calls, so a lone 127.x.x.x among 10.x.x.x is never called.
void note_unused_loopback_address(const Run& run, const TorchStart& start, Findings& findings) {
  const auto on_loopback = [](const TorchHost& host) { return is_loopback(host.address); };
  if (!std::ranges::all_of(start.hosts, &TorchHost::gloo_works) ||
      std::ranges::all_of(start.hosts, on_loopback))
    return;
  const auto host = std::ranges::find_if(start.hosts, on_loopback);
  if (host == start.hosts.end()) return;
  findings.add(
      {.id = "wrong-socket-interface",
       .kind = Kind::note,
       .severity = Severity::info,
       .summary = fmt::format(
           "Gloo listens on loopback on {}; that works here only because this host makes all the calls",
           name_of_host(run, host->rank)),
       .where = where_ranks(run, {host->rank}),
       .evidence = {gloo_choice_text(run, *host)},
       .fixes = gloo_fixes(run),
       .subject = "gloo"});
}

}  // namespace

void diagnose_torch_start(const Run& run, Findings& findings) {
  if (run.launch.torch_starts.empty()) return;
  const TorchStart& start = run.launch.torch_starts[0];
  check_master(run, start, findings);
  check_gloo_interface(run, start, findings);
  check_gloo_connections(run, start, findings);
  note_unused_loopback_address(run, start, findings);
}

}  // namespace colldiag::diagnose
