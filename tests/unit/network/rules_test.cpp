#include "colldiag/diagnose/rules.hpp"

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/network/host_list.hpp"
#include "colldiag/plan/network/surveys.hpp"
#include "colldiag/render/good_hosts.hpp"
#include "support/catch.hpp"

namespace colldiag::diagnose {
namespace {

using Names = std::vector<std::string>;

/// Hosts h0, h1, ... with a rank, an eth0, two active RoCE ports and one that is unplugged everywhere.
Run roce_cluster(int count, const Settings& settings = {}) {
  Run run;
  for (int i = 0; i < count; ++i) {
    const std::string name = "h" + std::to_string(i);
    run.hosts.push_back({name, {i}});
    run.ranks.push_back({.rank = i, .host = name, .settings = settings});
    IbPort port{"mlx5_0", 1, "ACTIVE", "LinkUp", 200, "Ethernet", "rdma0", 4200};
    port.gids = {{0, "fe80:0000:0000:0000:0001:0002:0003:0004", "IB/RoCE v1"},
                 {3, "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2"}};
    port.errors = port.errors_after = {{"symbol_error", 7}};
    HostNetwork host{
        name, i, {{"eth0", "10.0.0." + std::to_string(i + 1), 24, true, 1500}}, {port, port}, true};
    host.ib_ports[1].device = "mlx5_1";
    host.ib_ports.push_back({"mlx5_2", 1, "DOWN", "Disabled", 10, "Ethernet"});
    run.network.hosts.push_back(host);
  }
  return run;
}

void add_nccl_trial(Run& run, Status status, const std::string& transport) {
  run.trials.push_back(
      {.transport = {.observed = {transport}}, .status = status, .job = JobKind::nccl_default});
  if (status != Status::pass) run.trials.back().stop = Stop{.phase = Phase::nccl_init};
}

/// Surveys the run's networks, with `outcome` deciding each probe by the interfaces at its ends.
template <class Outcome>
void survey_with(Run& run, Outcome outcome) {
  run.network.surveys = plan::network::plan_surveys(run);
  for (Survey& survey : run.network.surveys) {
    const int count = static_cast<int>(survey.endpoints.size());
    for (int i = 0; i < count * count; ++i) {
      const ProbeOutcome reach =
          outcome(survey.endpoints[i / count].interface, survey.endpoints[i % count].interface);
      survey.probes.push_back(
          {.from = NodeId::at(i / count), .to = NodeId::at(i % count), .outcome = reach, .again = true});
    }
  }
}

std::vector<Finding> network_findings(const Run& run) {
  Findings findings(run);
  diagnose_network(run, findings);
  return std::move(findings).ranked();
}

Finding only_finding(const Run& run) {
  const std::vector<Finding> findings = network_findings(run);
  REQUIRE(findings.size() == 1);
  return findings[0];
}

TEST_CASE("a healthy fabric, with old errors and unplugged ports, raises nothing") {
  Run run = roce_cluster(4, {{"NCCL_IB_GID_INDEX", "3"}});
  add_nccl_trial(run, Status::pass, "ib");
  CHECK(network_findings(run).empty());
  CHECK(network_findings({}).empty());
}

TEST_CASE("each way in which a port differs from its peers is found, unless NCCL leaves that port out") {
  using Damage = void (*)(IbPort&);
  const auto [id, evidence, damage] = GENERATE(table<std::string, std::string, Damage>({
      {"ib-port-down", "DOWN", +[](IbPort& port) { port.state = "DOWN"; }},
      {"ib-link-degraded", "100 Gb/s, but other hosts have 200", +[](IbPort& port) { port.rate_gbps = 100; }},
      {"mtu-mismatch", "MTU 1500", +[](IbPort& port) { port.mtu = 1500; }},
      {"ib-config-differs", "link layer InfiniBand", +[](IbPort& port) { port.link_layer = "InfiniBand"; }},
      {"ib-config-differs", "RoCE v1 over IPv4", +[](IbPort& port) { port.gids[1].type = "IB/RoCE v1"; }},
      {"ib-config-differs", "is an empty entry", +[](IbPort& port) { port.gids[1].index = 5; }},
      {"ib-link-errors", "symbol_error +5", +[](IbPort& port) { port.errors_after["symbol_error"] = 12; }},
  }));
  Run run = roce_cluster(4, {{"NCCL_IB_GID_INDEX", "3"}});
  damage(run.network.hosts[2].ib_ports[1]);
  const Finding finding = only_finding(run);
  CHECK(finding.id.name() == id);
  CHECK(finding.severity == Severity::warn);
  CHECK(finding.where.hosts == Names{"h2"});
  CHECK(finding.where.devices == Names{"mlx5_1:1"});
  CHECK_THAT(join(finding.evidence, "\n"), Has(evidence));
  for (RankFacts& facts : run.ranks) facts.settings["NCCL_IB_HCA"] = "mlx5_0";
  CHECK(network_findings(run).empty());
}

TEST_CASE("a port without a subnet manager is only a note on one host") {
  Run run = roce_cluster(1);
  run.network.hosts[0].ib_ports[0].state = "INIT";
  CHECK(only_finding(run).severity == Severity::info);
}

TEST_CASE("sockets beside an active port warn, with the reason") {
  Run run = roce_cluster(2, {{"NCCL_IB_DISABLE", "1"}});
  add_nccl_trial(run, Status::pass, "socket");
  CHECK(only_finding(run).id.name() == "ib-unused");
  CHECK(only_finding(run).fixes[0].action == "unset NCCL_IB_DISABLE");
  for (RankFacts& facts : run.ranks) facts.settings.clear();
  run.network.hosts[1].verbs_devices = false;
  CHECK_THAT(only_finding(run).evidence.back(), Has("no /dev/infiniband/uverbs* on h1"));
  for (HostNetwork& host : run.network.hosts) host.ib_ports.clear();
  CHECK(network_findings(run).empty());
}

TEST_CASE("a TCP fault only warns where NCCL passed over InfiniBand, and lists the job that it broke") {
  Run run = roce_cluster(4);
  survey_with(run, [](const Interface&, const Interface& to) {
    return to.address == "10.0.0.2" ? ProbeOutcome::refused : ProbeOutcome::pass;
  });
  CHECK(only_finding(run).severity == Severity::fail);
  CHECK(only_finding(run).summary == "connections between h1 and the other hosts are refused");
  add_nccl_trial(run, Status::pass, "ib");
  CHECK(only_finding(run).severity == Severity::warn);
  run.trials[0].status = Status::hang;
  run.trials[0].stop = Stop{.phase = Phase::collective};
  CHECK(only_finding(run).jobs == std::vector<JobName>{JobKind::nccl_default, JobKind::tcp_default});
}

TEST_CASE("one address on two hosts names both and no other, whichever of them each peer reaches") {
  Run run = roce_cluster(GENERATE(3, 4, 6));
  run.network.hosts[2].interfaces[0] = {"eth0", "10.0.0.2", 24, true, 1500, "twin"};
  survey_with(run, [](const Interface& from, const Interface& to) {
    const bool reaches_twin = from.address == "10.0.0.1" || from.driver == "twin";
    return to.address == "10.0.0.2" && reaches_twin != (to.driver == "twin") ? ProbeOutcome::refused
                                                                             : ProbeOutcome::pass;
  });
  CHECK(only_finding(run).summary == "h1, h2 have the same address on eth0");
}

TEST_CASE("a container's bridge address matters only if it fails") {
  Run run = roce_cluster(3);
  for (HostNetwork& host : run.network.hosts)
    host.interfaces = {{"eth0", "172.17.0.2", 16, true, 1500, "veth"}};
  survey_with(run, [](const Interface&, const Interface&) { return ProbeOutcome::pass; });
  CHECK(network_findings(run).empty());
  survey_with(run, [](const Interface&, const Interface&) { return ProbeOutcome::refused; });
  CHECK(only_finding(run).id.name() == "container-bridge-network");
  CHECK_THAT(only_finding(run).fixes[0].action, Has("--network=host"));
}

TEST_CASE("docker0 warns only where MPI would dial it") {
  Run run = roce_cluster(3);
  for (HostNetwork& host : run.network.hosts)
    host.interfaces.push_back({"docker0", "172.17.0.1", 16, true, 1500, "bridge"});
  const auto outcome = [](const Interface& from, const Interface&) {
    return from.name == "eth0" ? ProbeOutcome::pass : ProbeOutcome::refused;
  };
  survey_with(run, outcome);
  CHECK(only_finding(run).severity == Severity::warn);
  CHECK(only_finding(run).fixes[0].settings == Settings{{"OMPI_MCA_btl_tcp_if_include", "eth0"}});
  run.logs.mpi_layer = "ucx";
  CHECK(only_finding(run).severity == Severity::info);
  for (RankFacts& facts : run.ranks) facts.settings["OMPI_MCA_btl_tcp_if_exclude"] = "lo,docker0";
  survey_with(run, outcome);
  CHECK(network_findings(run).empty());
}

TEST_CASE("a missing interface fails on one host too, with a fix for the run to try") {
  Run run = roce_cluster(1, {{"NCCL_SOCKET_IFNAME", "ens5"}});
  add_nccl_trial(run, Status::fail, "socket");
  const Finding finding = only_finding(run);
  CHECK(finding.id.name() == "socket-ifname-missing");
  CHECK(finding.evidence == Names{"h0 has eth0 (10.0.0.1)"});
  CHECK(finding.fixes[0].settings == Settings{{"NCCL_SOCKET_IFNAME", "eth0"}});
  CHECK_FALSE(finding.fixes[0].verified);
  CHECK(finding.jobs == std::vector<JobName>{JobKind::nccl_default});
}

TEST_CASE(
    "Slurm's exclude list uses short names, ranges when it is long, and quotes what a shell would read") {
  CHECK(network::slurm_exclude({"b.example.org", "a", "10.0.0.1"}) == "--exclude=10.0.0.1,a,b");
  CHECK(network::slurm_exclude({"g08", "g09", "g10", "g11", "g13", "g7", "head", "n100", "n101"}) ==
        "--exclude='head,g7,g[08-11,13],n[100-101]'");
  CHECK(network::slurm_exclude({"a;b"}) == "--exclude='a;b'");
}

TEST_CASE("good hosts are those that were tested and that no failure names") {
  Report report{.verdict = Verdict::fail, .run = roce_cluster(3)};
  add_nccl_trial(report.run, Status::pass, "ib");
  report.findings = {{.id = "gpu-faulty", .where = {.hosts = {"h1"}}},
                     {.id = "mtu-mismatch", .severity = Severity::warn, .where = {.hosts = {"h2"}}}};
  CHECK(render::good_hosts(report) == "h0 slots=1\nh2 slots=1\n");
  report.findings[0].waived = true;
  CHECK(render::exclude_flag(report).empty());
  report.findings.push_back({.id = "cma-denied"});
  CHECK(render::good_hosts(report).empty());
  report = {Verdict::incomplete, {}, report.run};
  CHECK(render::good_hosts(report).empty());
}

}  // namespace
}  // namespace colldiag::diagnose
