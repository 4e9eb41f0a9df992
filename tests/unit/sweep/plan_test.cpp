#include <algorithm>

#include "colldiag/diagnose/trials/transport_check.hpp"
#include "colldiag/plan/profiles.hpp"
#include "colldiag/plan/sweep_plan.hpp"
#include "colldiag/plan/switches.hpp"
#include "support/catch.hpp"
#include "support/one_host.hpp"

using namespace colldiag;

TEST_CASE("a check sweeps the user's settings untouched, before it forces any") {
  const Run run = test::one_host(2);
  const auto plans = plan::plan_check(run, {0, 1});
  std::vector<std::string> jobs;
  for (const auto& each : plans) jobs.push_back(each.job.name() + each.skip_reason);
  CHECK(jobs ==
        std::vector<std::string>{"nccl/default", "mpi/default", "nccl/p2p", "nccl/shm", "nccl/socket"});
  CHECK(plans[0].settings.empty());
  CHECK(plan::cases_of(plans[0]).at(0).sizes.back() == kGiB);
  CHECK(plan::sizes_of(plans[4]).back() == 16 * kMiB);
}

TEST_CASE("the quick check forces the first and the last rank of each host, and sweeps all by default") {
  Run run = test::one_host(6);
  run.ranks[4].host = "second";
  run.ranks[1].host = run.ranks[2].host = "second";
  const std::vector<int> all = all_ranks(run);
  CHECK(plan::plan_check(run, all).front().ranks == all);
  CHECK(plan::plan_check(run, all).back().ranks == std::vector{0, 1, 4, 5});
  SECTION("as in the full profile") {
    run.profile->force_all_ranks = true;
  }
  SECTION("on a shared GPU with the user's topology") {
    run.ranks[3].cuda = run.ranks[0].cuda;
    run.ranks[0].settings["NCCL_TOPO_FILE"] = "0.xml";
  }
  CHECK(plan::plan_check(run, all).back().ranks == all);
}

TEST_CASE("a transport that cannot be had is skipped with the reason") {
  Run run = test::one_host(2);
  const auto reason = [&](Transport transport) {
    return plan::plan_nccl(run, transport, {0, 1}).skip_reason;
  };
  SECTION("one rank on each host") {
    run.ranks[1].host = "other";
    CHECK(reason(Transport::shm) == "no two ranks are on one host");
    CHECK(reason(Transport::socket).empty());
  }
  SECTION("a shared GPU") {
    run.ranks[1].cuda = run.ranks[0].cuda;
    CHECK(reason(Transport::defaults) == "there are fewer GPUs than ranks");
    run.options.share_gpu = true;
    CHECK(reason(Transport::p2p).empty());
    run.ranks[0].software.nccl.version = 22803;
    CHECK_THAT(reason(Transport::p2p), Has("2.30 or later"));
    CHECK(reason(Transport::socket).empty());
  }
}

TEST_CASE("workers start in turn on an exclusive or nearly full GPU") {
  Run run = test::one_host(2);
  CHECK_FALSE(plan::must_start_in_turn(run));
  GpuDevice& gpu = *run.ranks[1].cuda->gpu;
  if (GENERATE(true, false)) {
    gpu.exclusive = true;
  } else {
    gpu.free_bytes = 2 * kGiB;
  }
  CHECK(plan::must_start_in_turn(run));
}

TEST_CASE("a transport that was asked for but not used is never a pass") {
  const auto judged = [](Transport requested, std::vector<std::string> observed) {
    Trial trial{.transport = {requested, std::move(observed)}, .status = Status::pass};
    diagnose::check_transport(test::one_host(2), trial);
    return trial.status;
  };
  CHECK(judged(Transport::p2p, {"ib", "p2p"}) == Status::pass);
  CHECK(judged(Transport::p2p, {"shm"}) == Status::skipped);
  CHECK(judged(Transport::shm, {"p2p", "shm"}) == Status::fail);
  CHECK(judged(Transport::socket, {"p2p"}) == Status::fail);
  CHECK(judged(Transport::socket, {}) == Status::fail);
}

TEST_CASE("the search finds the smallest set of switches that cures a fault") {
  int failed_runs = 0;
  const auto search = [&](const std::function<bool(const Settings&)>& cures) {
    return plan::search_switches({}, [&](const Settings& settings) {
      failed_runs += cures(settings) ? 0 : 1;
      return std::optional(cures(settings));
    });
  };
  SECTION("one switch costs one failed run") {
    CHECK(search([](const Settings& s) { return s.contains("NCCL_P2P_DISABLE"); }) ==
          Settings{{"NCCL_P2P_DISABLE", "1"}});
    CHECK(failed_runs == 1);
  }
  SECTION("two together") {
    CHECK(search([](const Settings& s) {
            return s.contains("NCCL_P2P_DISABLE") && s.contains("NCCL_SHM_DISABLE");
          })->size() == 2);
  }
  SECTION("one is better than two cheaper ones") {
    const auto cures = [](const Settings& s) {
      return s.contains("NCCL_IB_DISABLE") || (s.contains("NCCL_PROTO") && s.contains("NCCL_NVLS_ENABLE"));
    };
    CHECK(search(cures) == Settings{{"NCCL_IB_DISABLE", "1"}});
  }
  SECTION("none helps") {
    CHECK_FALSE(search([](const Settings&) { return false; }));
    CHECK(failed_runs == 1);
  }
  SECTION("the fault has gone by itself") {
    CHECK(search([](const Settings&) { return true; }) == Settings{});
  }
}

TEST_CASE("the quick profile checks 100 allreduce calls, and the ways in which training makes them") {
  const Run run = test::one_host(2);
  std::vector<std::string> names;
  std::size_t calls = 0;
  for (const SweepCase& each : plan::cases_of(plan::plan_check(run, {0, 1}).at(0))) {
    if (!each.shape) names.push_back(each.name);
    if (each.collective == Collective::allreduce)
      calls += std::min<std::size_t>(each.sizes.size(), 4) * (each.iterations + (each.shape ? 0 : 2));
  }
  CHECK(names == std::vector<std::string>{"allreduce", "broadcast", "allreduce graph", "allreduce split",
                                          "allreduce back-to-back"});
  CHECK(calls >= 100);
}

TEST_CASE("only the quick profile limits the channels of its split communicator") {
  const auto [profile, channels] = GENERATE(std::pair("quick", 1), std::pair("full", 0));
  Run run = test::one_host(2);
  run.profile = plan::load_profile(profile, "");
  const std::vector<SweepCase> cases = plan::cases_of(plan::plan_check(run, {0, 1}).at(0));
  CHECK(std::ranges::find(cases, CallMode::split, &SweepCase::mode)->split_channels == channels);
}

TEST_CASE("NCCL_ALGO without rings leaves out the collectives that NCCL would refuse") {
  Run run = test::one_host(2);
  const auto [value, collectives] = GENERATE(
      table<std::string, std::size_t>({{"Tree", 1}, {"^Ring", 1}, {"Ring,Tree", 2}, {"allreduce:tree", 2}}));
  run.ranks[0].settings["NCCL_ALGO"] = value;
  CHECK(plan::plan_check(run, {0, 1}).at(0).sweep.collectives.size() == collectives);
}

TEST_CASE("LL and LL128 are forced only where NCCL chose them") {
  Run run = test::one_host(2);
  run.trials = {{.status = Status::pass, .points = {{.protocol = "Simple"}}, .job = JobKind::nccl_default}};
  for (const plan::SweepPlan& each : plan::plan_algorithms(run))
    CHECK(each.settings.at("NCCL_PROTO") == "Simple");
  run.trials[0].points.push_back({.protocol = "LL"});
  CHECK(plan::plan_algorithms(run).size() == 4);
  run.trials[0].points.push_back({.protocol = "LL128"});
  run.trials[0].transport.observed = {"nvls"};
  CHECK(plan::plan_algorithms(run).size() == 7);
}

TEST_CASE("a forced transport does not bring back a protocol that the user turned off") {
  Run run = test::one_host(2);
  CHECK_FALSE(plan::plan_nccl(run, Transport::shm, {0, 1}).settings.contains("NCCL_PROTO"));
  run.ranks[0].settings["NCCL_PROTO"] = "^LL";
  CHECK(plan::plan_nccl(run, Transport::shm, {0, 1}).settings.at("NCCL_PROTO") == "Simple");
  CHECK(plan::plan_nccl(run, Transport::defaults, {0, 1}).settings.empty());
}

TEST_CASE("nothing is forced where Google's plugin enforces its settings") {
  Run run = test::one_host(2);
  run.ranks[0].settings["NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE"] = "/usr/local/nvidia/lib64/policy";
  for (const plan::SweepPlan& each : plan::plan_check(run, {0, 1}))
    CHECK(each.settings.empty() == each.skip_reason.empty());
  run.trials = {{.status = Status::pass, .points = {{.protocol = "LL"}}, .job = JobKind::nccl_default}};
  CHECK(plan::plan_algorithms(run).empty());
}

TEST_CASE("jobs take turns where /dev/shm would not hold them all") {
  Run run = test::one_host(8);
  CHECK_FALSE(plan::nccl_jobs_compete(run));
  run.ranks[0].shm.free_bytes = kGiB;
  CHECK(plan::nccl_jobs_compete(run));
}

TEST_CASE("a single host's NCCL is forced through its NICs only where it has working ones") {
  Run run = test::one_host(2);
  const auto through_nics = [&]() -> std::optional<plan::SweepPlan> {
    for (const plan::SweepPlan& each : plan::plan_check(run, {0, 1})) {
      if (each.job == JobKind::nccl_through_nics) return each;
    }
    return std::nullopt;
  };
  run.network.hosts = {{.ib_ports = {{.device = "mlx5_0", .state = "ACTIVE", .link_layer = "InfiniBand"}},
                        .verbs_devices = true}};
  CHECK_FALSE(through_nics());
  run.profile->network.through_nics = true;
  const Settings settings = through_nics().value().settings;
  CHECK(value_of(settings, "NCCL_P2P_DISABLE") + value_of(settings, "NCCL_SHM_DISABLE") == "11");
  CHECK_FALSE(settings.contains("NCCL_NET"));
  SECTION("rails that are not joined") {
    run.ranks[0].settings["NCCL_CROSS_NIC"] = "0";
  }
  SECTION("ports that did not reach each other") {
    run.network.hosts[0].ib_ports.push_back(
        {.device = "mlx5_1", .state = "ACTIVE", .link_layer = "InfiniBand"});
  }
  SECTION("no port is up") {
    run.network.hosts[0].ib_ports[0].state = "DOWN";
  }
  CHECK_FALSE(through_nics());
}
