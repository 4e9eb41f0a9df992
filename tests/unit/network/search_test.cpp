#include "colldiag/base/json.hpp"
#include "colldiag/render/good_hosts.hpp"
#include "colldiag/render/terminal.hpp"
#include "support/catch.hpp"
#include "support/simulated_cluster.hpp"

namespace colldiag::simulation {
namespace {

using Hosts = std::set<std::string>;

Report check(const Scenario& scenario) {
  return diagnose::diagnose_run(gather(scenario));
}

Hosts named(std::initializer_list<int> nodes) {
  Hosts hosts;
  for (const int node : nodes) hosts.insert(host_name(node));
  return hosts;
}

TEST_CASE("a healthy cluster pays for a few rounds and raises nothing") {
  const int nodes = GENERATE(2, 3, 4, 5, 9, 16, 17, 40);
  const Report report = check({.nodes = nodes});
  CHECK(report.verdict == Verdict::pass);
  CHECK(report.run.network.rounds <= 7);
  CHECK(report.findings.empty());
  CHECK(report.run.network.narrowing.has_value() == (nodes > 2));
  const auto probes = report.run.network.surveys.at(0).probes;
  const auto untimed = std::count_if(probes.begin(), probes.end(), [](const Probe& p) { return !p.timed; });
  CHECK((nodes <= 16 ? untimed == nodes * (nodes - 1) : untimed <= 6 * nodes));
}

TEST_CASE("one host starts no probes") {
  const Report report = check({.nodes = 1, .ranks_per_node = 4});
  CHECK(report.run.network.hosts.size() == 1);
  CHECK(report.run.network.surveys.empty());
  CHECK(report.verdict == Verdict::pass);
}

TEST_CASE("each defect gets its own finding, on its own host") {
  const auto [defect, id] = GENERATE(table<Defect, std::string>({{Defect::unreachable, "peer-unreachable"},
                                                                 {Defect::black_hole, "mtu-mismatch"},
                                                                 {Defect::slow, "network-slow"},
                                                                 {Defect::corrupt, "wrong-data"},
                                                                 {Defect::gpu, "node-faulty"},
                                                                 {Defect::fabric, "nic-faulty"}}));
  const int nodes = GENERATE(3, 4, 7, 20);
  for (const int bad : {0, nodes / 2, nodes - 1}) {
    const Report report = check({.nodes = nodes, .ranks_per_node = 2, .defects = {{bad, defect}}});
    INFO(render::terminal_report(report, {}));
    CHECK(report.findings.at(0).id.name() == id);
    CHECK(report.findings[0].kind == Kind::cause);
    CHECK(report.findings[0].where.ranks == std::vector{2 * bad, 2 * bad + 1});
    CHECK(blamed_hosts(report) == named({bad}));
    CHECK(render::exclude_flag(report) == "--exclude=" + host_name(bad));
    CHECK(split(render::good_hosts(report), "\n").size() == static_cast<std::size_t>(nodes - 1));
    if (defect != Defect::slow) CHECK(report.findings[0].fixes.back().verified == true);
  }
}

TEST_CASE("up to three bad nodes are found within the bound on rounds, and no good node is blamed") {
  const std::vector kinds{Defect::unreachable, Defect::black_hole, Defect::slow, Defect::gpu, Defect::fabric};
  for (unsigned seed = 0; seed < 120; ++seed) {
    const int nodes = 8 + static_cast<int>(seed % 11);
    const Scenario scenario =
        random_scenario(nodes, 1 + seed % 3, seed % 2 == 0 ? kinds : std::vector{kinds[seed % 5]}, seed);
    const Report report = check(scenario);
    INFO("seed " << seed << "\n" << render::terminal_report(report, {}));
    CHECK(blamed_hosts(report) == defective_hosts(scenario));
    CHECK(report.run.network.rounds <= 2 * std::log2(nodes) + 4);
  }
}

TEST_CASE("probes that fail or crawl once blame no one") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    const Report report =
        check({.nodes = 3 + static_cast<int>(seed), .hiccups = 0.15, .gpu = false, .seed = seed});
    INFO(render::terminal_report(report, {}));
    CHECK(report.findings.empty());
  }
}

TEST_CASE("a dropped pair is told from a bad node") {
  const Report report = check({.nodes = 12, .defects = {{5, Defect::black_hole}}, .dropped_pairs = {{2, 9}}});
  CHECK(blamed_hosts(report) == named({2, 5, 9}));
  CHECK(report.findings.at(1).summary == "connections between node0002 and node0009 are dropped");
}

TEST_CASE("a node that only one host can reach is blamed, and not its many partners") {
  const Report report = check({.nodes = 5, .dropped_pairs = {{4, 1}, {4, 2}, {4, 3}}, .gpu = false});
  CHECK(blamed_hosts(report) == named({4}));
}

TEST_CASE("a distant pair of a large cluster is found by the all-pairs test") {
  Scenario scenario{.nodes = 70, .dropped_pairs = {{3, 37}}, .gpu = false};
  CHECK(check(scenario).verdict == Verdict::pass);
  scenario.all_pairs = true;
  const Report report = check(scenario);
  CHECK(blamed_hosts(report) == named({3, 37}));
  CHECK(report.run.network.surveys[0].connections >= 70 * 69);
  CHECK(report.run.network.surveys[0].probes.size() < 70 * 12);
}

TEST_CASE("a split network blames its smaller part") {
  const int nodes = GENERATE(8, 40);
  const Report report = check({.nodes = nodes, .split_at = 3});
  CHECK(blamed_hosts(report) == named({0, 1, 2}));
  CHECK_THAT(report.findings.at(0).summary, Has("and the other hosts"));
}

TEST_CASE("two hosts that cannot reach each other are both named, and neither is good") {
  const Report report = check({.nodes = 2, .defects = {{1, Defect::unreachable}}});
  CHECK(blamed_hosts(report) == named({0, 1}));
  CHECK(render::good_hosts(report).empty());
  CHECK(render::exclude_flag(report).empty());
}

TEST_CASE("a frozen host is not taken for a network fault") {
  const Report report = check({.nodes = 4, .defects = {{2, Defect::frozen}}, .gpu = false});
  CHECK(report.findings.empty());
  CHECK(report.run.trials.at(0).ranks == std::vector{0, 1, 3});
}

TEST_CASE("without a frozen host, NCCL is tried on the others") {
  const Report report = check({.nodes = 4, .defects = {{2, Defect::frozen}}});
  REQUIRE(report.run.network.narrowing);
  CHECK(report.run.network.narrowing->tests.at(0).nodes == std::vector<NodeId>{0, 1, 3});
  CHECK(report.run.network.narrowing->rest_passed == true);
}

TEST_CASE("NCCL's bad pair is found, near or far, by halving") {
  for (int far = 1; far < 13; ++far) {
    const Report report = check({.nodes = 13, .nccl_bad_pairs = {{NodeId::at(far / 3), NodeId::at(far)}}});
    INFO(render::terminal_report(report, {}));
    CHECK(report.findings.at(0).id.name() == "link-faulty");
    CHECK(report.findings[0].kind == Kind::cause);
    CHECK(blamed_hosts(report) == named({far / 3, far}));
  }
}

TEST_CASE("a bad port is named") {
  const int ranks = GENERATE(1, 4);
  const Report report =
      check({.nodes = 4, .ranks_per_node = ranks, .defects = {{1, Defect::port}}, .ib_ports = 4});
  CHECK(report.findings.at(0).id.name() == "nic-faulty");
  CHECK(report.findings[0].where.devices == std::vector<std::string>{"mlx5_1:1"});
  CHECK(blamed_hosts(report) == named({1}));
}

TEST_CASE("a bad port is named where a rail's ports differ in name") {
  const int bad = GENERATE(0, 1, 2);
  const Report report =
      check({.nodes = 3, .defects = {{bad, Defect::port}}, .ib_ports = 4, .own_port_names = true});
  INFO(render::terminal_report(report, {}));
  CHECK(report.findings.at(0).id.name() == "nic-faulty");
  CHECK(report.findings[0].where.devices == std::vector{fmt::format("mlx5_{}:1", bad + 1)});
  CHECK(blamed_hosts(report) == named({bad}));
  CHECK(report.run.network.narrowing.value().rest_passed == true);
}

TEST_CASE("of two nodes, the one that fails alone is blamed; if neither does, both are suspects") {
  CHECK(blamed_hosts(check({.nodes = 2, .defects = {{1, Defect::gpu}}})) == named({1}));
  const Report report = check({.nodes = 2, .defects = {{1, Defect::port}}, .ib_ports = 2});
  CHECK(report.findings.at(0).kind == Kind::suspect);
  CHECK(report.findings[0].where.devices == std::vector<std::string>{"mlx5_1:1"});
  CHECK(blamed_hosts(report) == named({0, 1}));
}

TEST_CASE("a fault on every node ends the narrowing early, and blames none of them") {
  Scenario scenario{.nodes = 6};
  for (int node = 0; node < 6; ++node) scenario.defects[node] = Defect::gpu;
  const Report report = check(scenario);
  CHECK(report.verdict == Verdict::fail);
  CHECK(blamed_hosts(report).empty());
  CHECK(report.run.network.narrowing->tests.size() == 3 + 6);
  CHECK(render::good_hosts(report).empty());
}

TEST_CASE("a fault that needs many nodes gives the smallest failing group as a suspect") {
  const Report report = check({.nodes = 16, .nccl_max_nodes = 3});
  CHECK(report.findings.at(0).kind == Kind::suspect);
  CHECK(report.findings[0].where.hosts.size() == 4);
  CHECK(render::good_hosts(report).empty());
}

TEST_CASE("a slow NCCL job is traced to its slow node") {
  const Report report = check({.nodes = 8, .defects = {{6, Defect::nccl_slow}}, .min_busbw = 80});
  INFO(render::terminal_report(report, {}));
  const auto slow = std::find_if(report.findings.begin(), report.findings.end(),
                                 [](const Finding& finding) { return finding.id.name() == "network-slow"; });
  REQUIRE(slow != report.findings.end());
  CHECK(slow->where.hosts == std::vector{host_name(6)});
  CHECK(slow->fixes.back().verified == true);
  CHECK(render::exclude_flag(report) == "--exclude=node0006");
  CHECK(check({.nodes = 8, .min_busbw = 80}).findings.empty());
}

TEST_CASE("a slow host is found against its peers, though the job has no floor to miss") {
  const int nodes = GENERATE(3, 4, 5, 16);
  const int slow = GENERATE(0, 2);
  const Report report = check({.nodes = nodes, .defects = {{slow, Defect::nccl_slow}}});
  CAPTURE(nodes, slow);
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings[0].id.name() == "network-slow");
  CHECK(report.findings[0].where.hosts == std::vector{host_name(slow)});
}

TEST_CASE("packet loss on every host singles out none, and on one host names it") {
  Run run = simulation::gather({.nodes = 6, .defects = {{4, Defect::slow}}, .gpu = false});
  for (Probe& probe : run.network.surveys.at(0).probes)
    probe.loss = probe.from.number() == 4 || probe.to.number() == 4 ? 0.02 : 0;
  CHECK(diagnose::diagnose_run(run).findings.at(0).where.hosts == std::vector{host_name(4)});
  for (Probe& probe : run.network.surveys.at(0).probes) probe.loss = 0.02;
  const Report report = diagnose::diagnose_run(run);
  REQUIRE(report.findings.size() == 1);
  CHECK(contains(report.findings[0].summary, "all the hosts loses about 2.0%"));
  CHECK(report.findings[0].where.hosts.empty());
}

TEST_CASE("ranks with their own NCCL_HOSTID are narrowed as nodes") {
  const Report report = check({.nodes = 4, .defects = {{2, Defect::gpu}}, .host_ids = true});
  CHECK(report.findings.at(0).id.name() == "node-faulty");
  CHECK(report.findings[0].where.ranks == std::vector{2});
}

TEST_CASE("wherever the deadline falls, no good node is given as a cause, and the run does not pass") {
  for (int jobs = 1; jobs < 22; ++jobs) {
    const Report report = check(
        {.nodes = 6, .defects = {{1, Defect::gpu}, {4, Defect::unreachable}}, .jobs_before_deadline = jobs});
    INFO(jobs << " jobs\n" << render::terminal_report(report, {}));
    CHECK(report.verdict != Verdict::pass);
    for (const Finding& finding : report.findings) {
      if (finding.kind != Kind::cause) continue;
      CHECK((finding.where.hosts == std::vector{host_name(1)} ||
             finding.where.hosts == std::vector{host_name(4)}));
    }
    CHECK_THAT(render::good_hosts(report), !Has(host_name(1)));
  }
}

TEST_CASE("a saved run gives the same findings, and a damaged one does no harm") {
  const Report report =
      check({.defects = {{1, Defect::port}, {4, Defect::slow}, {6, Defect::black_hole}}, .ib_ports = 2});
  Run saved = json::decode<Run>(json::encode(report.run));
  CHECK(json::encode(diagnose::diagnose_run(saved).findings) == json::encode(report.findings));
  saved.network.surveys[0].endpoints.resize(3);
  saved.network.surveys[0].probes.push_back({-1, 1, ProbeOutcome::dropped});
  saved.network.narrowing->nodes.resize(1);
  saved.network.narrowing->tests.push_back({.nodes = {-4}});
  CHECK(blamed_hosts(diagnose::diagnose_run(saved)).empty());
}

TEST_CASE("a wait for a CPU excuses as much slowness as it accounts for") {
  const auto blamed_after_waiting = [](double share) {
    Run run = gather({.defects = {{4, Defect::slow}}, .gpu = false});  // a tenth of the bandwidth
    for (Probe& probe : run.network.surveys[0].probes) probe.cpu_wait = share;
    return blamed_hosts(diagnose::diagnose_run(run));
  };
  CHECK(blamed_after_waiting(0.5) == Hosts{host_name(4)});
  CHECK(blamed_after_waiting(0.9).empty());
}

}  // namespace
}  // namespace colldiag::simulation
