#include "colldiag/diagnose/gate/baseline.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "colldiag/diagnose/rules.hpp"
#include "support/catch.hpp"

namespace colldiag::diagnose {
namespace {

/// Times one size from its single iterations.
Point timed_point(std::uint64_t bytes, const std::vector<double>& iterations_us) {
  const double mean = std::accumulate(iterations_us.begin(), iterations_us.end(), 0.0) /
                      static_cast<double>(iterations_us.size());
  const double gbs = static_cast<double>(bytes) / mean / 1e3;
  const auto [fastest, slowest] = std::minmax_element(iterations_us.begin(), iterations_us.end());
  return {.bytes = bytes,
          .time_us = mean,
          .algbw_gbs = gbs,
          .busbw_gbs = gbs,
          .min_us = *fastest,
          .p99_us = *slowest};
}

Run measured_run(const std::vector<double>& large_us, double small_us = 20) {
  Run run;
  for (int rank = 0; rank < 2; ++rank) {
    const GpuDevice gpu{.uuid = "GPU-" + std::to_string(rank), .name = "H100"};
    run.ranks.push_back({.rank = rank, .host = "a", .cuda = CudaFacts{.gpu = gpu}});
  }
  run.trials.push_back({.collective = "allreduce",
                        .transport = {.observed = {"p2p"}},
                        .status = Status::pass,
                        .points = {timed_point(kKiB, {small_us}), timed_point(64 * kMiB, large_us)}});
  return run;
}

Finding judged(const Run& then, Run now) {
  now.baseline = baseline_of(then, "old.json");
  Findings findings(now);
  diagnose_baseline(now, findings);
  REQUIRE(findings.all().size() == 1);
  return findings.all()[0];
}

TEST_CASE("a forced transport is held only to a baseline that had as many ranks on it") {
  const auto with_forced = [](std::vector<int> ranks, double time_us) {
    Run run = measured_run({200});
    Trial forced = measured_run({time_us}).trials[0];
    forced.transport.requested = Transport::p2p;
    forced.purpose = Purpose::forced;
    forced.ranks = std::move(ranks);
    run.trials.push_back(std::move(forced));
    return run;
  };
  CHECK(judged(with_forced({0, 1, 2, 3}, 200), with_forced({0, 3}, 900)).id.name() == "baseline-held");
  CHECK(judged(with_forced({0, 3}, 200), with_forced({0, 3}, 900)).id.name() == "baseline-regression");
}

TEST_CASE("noise never fails a baseline, and a halved bandwidth always does") {
  std::mt19937 random(8);
  const auto noisy = [&](double time_us, bool spikes) {
    std::uniform_real_distribution<double> jitter(0.92, 1.08);
    std::vector<double> iterations(5);
    for (double& iteration : iterations) iteration = time_us * jitter(random);
    for (std::size_t i = 0; spikes && i < random() % 5; ++i) iterations[i] *= 2 + random() % 20;
    return measured_run(iterations);
  };
  for (int round = 0; round < 300; ++round) {
    CHECK(judged(noisy(200, false), noisy(200, true)).id.name() == "baseline-held");
    CHECK(judged(noisy(200, false), noisy(400, true)).severity == Severity::fail);
  }
}

TEST_CASE("a regression gives the figures, and what changed") {
  Run now = measured_run({800});
  now.trials[0].transport.observed = {"shm"};
  now.ranks[0].settings["NCCL_P2P_DISABLE"] = "1";
  now.ranks[0].software.nccl.version = 23007;
  const Finding finding = judged(measured_run({200}), now);
  CHECK(finding.summary == "NCCL default: 75% slower than in the baseline");
  REQUIRE(finding.evidence.size() == 4);
  CHECK(finding.evidence[0] == "allreduce at 64 MiB: 83.9 GB/s, down from 336 GB/s; the limit is 268 GB/s");
  CHECK(finding.evidence[1] == "it used p2p; now shm");
  CHECK_THAT(finding.evidence[2], Has("now NCCL 2.30.7"));
  CHECK(finding.evidence[3] == "NCCL_P2P_DISABLE was unset; now 1");
}

TEST_CASE("a path that the job would not use only warns") {
  Run then = measured_run({200});
  Run now = measured_run({800});
  then.trials[0].purpose = now.trials[0].purpose = Purpose::forced;
  CHECK(judged(then, now).severity == Severity::warn);
  now.trials[0].status = Status::skipped;
  CHECK_THAT(judged(then, now).summary, Has("now skipped"));
}

TEST_CASE("a path that the CPU carries may lose more") {
  const auto over_mpi = [](double time_us) {
    Run run = measured_run({time_us});
    run.trials[0].backend = Backend::mpi;
    return run;
  };
  CHECK(judged(measured_run({200}), measured_run({280})).id.name() == "baseline-regression");
  CHECK(judged(over_mpi(200), over_mpi(280)).id.name() == "baseline-held");
  CHECK(judged(over_mpi(200), over_mpi(450)).id.name() == "baseline-regression");
}

TEST_CASE("latency warns only when it has tripled") {
  CHECK(judged(measured_run({200}), measured_run({200}, 50)).id.name() == "baseline-held");
  CHECK(judged(measured_run({200}), measured_run({200}, 70)).severity == Severity::warn);
}

TEST_CASE("another host may use a baseline; another set-up or other sizes may not") {
  const Run then = measured_run({200});
  Run now = then;
  now.ranks[0].host = now.ranks[1].host = "b";
  CHECK(judged(then, now).id.name() == "baseline-held");
  SECTION("a rank fewer") {
    now.ranks.pop_back();
  }
  SECTION("another GPU") {
    now.ranks[1].cuda->gpu->name = "A100";
  }
  SECTION("no size in common") {
    now.trials[0].points = {timed_point(kMiB, {30})};
  }
  CHECK(judged(then, now).id.name() == "baseline-mismatch");
}

}  // namespace
}  // namespace colldiag::diagnose
