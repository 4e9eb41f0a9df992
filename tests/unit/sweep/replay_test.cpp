#include <atomic>

#include "colldiag/check/stages.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/plan/replay_plan.hpp"
#include "colldiag/render/replay_text.hpp"
#include "host_cluster.hpp"
#include "support/catch.hpp"
#include "support/one_host.hpp"

namespace colldiag::replay_test {
namespace {

using test::Effect;
using worker::Operation;

/// Four ranks, whose clocks are hours apart.
class Traces {
 public:
  Traces() {
    for (int rank = 0; rank < 4; ++rank) all.push_back({"node", "boot", rank, rank, 4, 1.8e9 - 3600 * rank});
  }

  /// `by` is the one member that records it; all do if it is absent.
  void call(const std::vector<int>& group, const TracedKind& kind, std::optional<int> by = {}) {
    for (int member = 0; member < std::ssize(group); ++member) {
      if (by.value_or(member) != member) continue;
      TracedCommunicator& own = communicator(group, member);
      own.kinds.push_back(kind);
      own.calls.push_back(
          {std::ssize(own.kinds) - 1, kind.is_transfer() ? 0 : ++own.collectives, ++now_us_, 0, 50 + member});
    }
  }

  void send(const std::vector<int>& group, int from, int to, std::int64_t count) {
    call(group, {"Send", count, "ncclBfloat16", to}, from);
    call(group, {"Recv", count, "ncclBfloat16", from}, to);
  }

  std::vector<ProcessTrace> all;

 private:
  TracedCommunicator& communicator(const std::vector<int>& group, int member) {
    auto& known = all[static_cast<std::size_t>(group[static_cast<std::size_t>(member)])].communicators;
    const std::string hash = json::encode(group);
    const auto own = std::ranges::find(known, hash, &TracedCommunicator::hash);
    return own != known.end()
               ? *own
               : known.emplace_back(TracedCommunicator{hash, member, static_cast<int>(group.size()), 1});
  }

  std::int64_t now_us_ = 0;
};

const std::vector<int> kWorld{0, 1, 2, 3};

/// Two groups of two shard their parameters, and a pipeline runs through all ranks. No count is a multiple of
/// 16 bytes.
Traces hybrid_job(int steps = 10) {
  Traces traces;
  for (int step = 0; step < steps; ++step) {
    for (const std::vector<int>& group : {std::vector{0, 2}, std::vector{3, 1}})
      traces.call(group, {"AllGather", 333, "ncclBfloat16"});
    for (int stage = 0; stage < 3; ++stage) traces.send({stage, stage + 1}, 0, 1, 101);
    for (const std::vector<int>& group : {std::vector{0, 2}, std::vector{3, 1}})
      traces.call(group, {"ReduceScatter", 333, "ncclFloat32"});
    traces.call(kWorld, {"Broadcast", 7, "ncclInt64", 3});
  }
  return traces;
}

Report replay_on_host(const Traces& traces, const test::PlantedFault& fault, double duration_s = 0) {
  Run run = test::one_host(4);
  const logs::RecordedJob job = logs::recorded_job(traces.all);
  run.replay = plan::describe_replay(run, job, "traces", duration_s);
  test::HostCluster cluster(4, fault);
  check::Context context{cluster, run, [](const std::string&) {}};
  context.recorded = &job;
  check::replay_job(context);
  check::localise_gpu(context);
  return diagnose::diagnose_run(run);
}

Effect healthy(const Operation&, int) {
  return Effect::none;
}

std::vector<std::string> outcomes(const Report& report) {
  std::vector<std::string> lines;
  for (const Trial* trial : trials_of(report.run, JobKind::nccl_replay))
    lines.push_back(trial->collective + ": " + std::string(name_of(trial->status)));
  return lines;
}

}  // namespace

TEST_CASE("each rank makes its own calls in its own order, whatever the clocks say") {
  std::array<std::vector<Collective>, 4> made;
  const Report report = replay_on_host(hybrid_job(), [&](const Operation& call, int rank) {
    made.at(static_cast<std::size_t>(rank)).push_back(call.collective);
    return Effect::none;
  });
  CHECK(outcomes(report) ==
        std::vector<std::string>{"allgather 333 x bfloat16 on 2 ranks: pass", "send 101 x bfloat16: pass",
                                 "reducescatter 333 x float on 2 ranks: pass",
                                 "broadcast 7 x int64 on 4 ranks: pass", "all calls in order: pass"});
  using enum Collective;
  std::vector<Collective> expected;
  for (int step = 0; step < 10; ++step)
    expected.insert(expected.end(), {allgather, sendrecv, sendrecv, reducescatter, broadcast});
  REQUIRE(made[1].size() == 4 * 5 + expected.size());
  CHECK(std::vector(made[1].end() - std::ssize(expected), made[1].end()) == expected);
  CHECK(report.run.replay->calls == 80);
  CHECK(report.run.trials[0].job_time_us.value() == 50);
  CHECK(report.run.trials[0].points.at(0).bytes == 2 * 333 * 2);
  CHECK_THAT(render::replay_table(report.run, {}), Has("50 us") && Has("the reduction"));
}

TEST_CASE("sends and receives that were grouped, and calls that only some ranks recorded, do not deadlock") {
  Traces traces;
  for (int step = 0; step < 3; ++step) {
    for (int rank = 0; rank < 4; ++rank) traces.call(kWorld, {"Send", 9, "ncclInt32", (rank + 1) % 4}, rank);
    for (int rank = 0; rank < 4; ++rank) traces.call(kWorld, {"Recv", 9, "ncclInt32", (rank + 3) % 4}, rank);
  }
  traces.call(kWorld, {"AllReduce", 5, "ncclFloat16"}, 2);
  traces.call(kWorld, {"AllReduce", 6, "ncclFloat16"}, 1);
  const Report report = replay_on_host(traces, healthy);
  CHECK(report.run.replay->calls == 14);
  CHECK(std::ranges::count(report.run.trials, Status::pass, &Trial::status) == 4);
}

TEST_CASE("a fault at one of the job's sizes is caught, and narrowed to its GPU") {
  const auto [collective, count, reduction] = GENERATE(table<Collective, std::uint64_t, Reduction>(
      {{Collective::reducescatter, 333, Reduction::avg}, {Collective::sendrecv, 101, Reduction::sum}}));
  const auto fault = [wanted = std::tuple(collective, count, reduction)](const Operation& call, int rank) {
    return rank == 2 && std::tie(call.collective, call.count, call.reduction) == wanted ? Effect::wrong_output
                                                                                        : Effect::none;
  };
  const Report report = replay_on_host(hybrid_job(), fault);
  const Finding& finding = report.findings.at(0);
  CHECK(finding.id.str() == "wrong-data");
  CHECK(finding.where.ranks == std::vector{2});
  CHECK_THAT(finding.summary, Has(collective == Collective::sendrecv ? "with the GPU of rank 2"
                                                                     : "reducescatter 333 x float avg"));
}

TEST_CASE("a replay goes on for its duration, and ends at the first wrong call") {
  const auto calls_in_order = [](const Report& report) {
    return trials_of(report.run, JobKind::nccl_replay).back()->points.at(0).checked_calls;
  };
  CHECK(calls_in_order(replay_on_host(hybrid_job(1), healthy)) == 5);
  const double began = now_s();
  CHECK(calls_in_order(replay_on_host(hybrid_job(1), healthy, 1)) > 5);
  CHECK(now_s() - began >= 1);

  std::atomic<int> calls = 0;
  const Report report = replay_on_host(
      hybrid_job(1),
      [&](const Operation& call, int rank) {
        return rank == 1 && call.collective == Collective::broadcast && ++calls == 4 + 20
                   ? Effect::wrong_output
                   : Effect::none;
      },
      600);
  CHECK(calls_in_order(report) == 20 * 5);
  CHECK_THAT(report.findings.at(0).summary,
             Has("broadcast 7 x int64 gave wrong results on rank 1 (NCCL replay)"));
}

TEST_CASE("an error in a replayed call costs its trial, and a call that does not fit is not passed") {
  Traces traces = hybrid_job(1);
  traces.call(kWorld, {"AllReduce", 1 << 24, "ncclFloat32"});
  CHECK(replay_on_host(traces, healthy).verdict == Verdict::incomplete);
  const Report report = replay_on_host(traces, [](const Operation& call, int) {
    return call.collective == Collective::reducescatter ? Effect::error : Effect::none;
  });
  CHECK(outcomes(report) == std::vector<std::string>{"allgather 333 x bfloat16 on 2 ranks: pass",
                                                     "send 101 x bfloat16: pass",
                                                     "reducescatter 333 x float on 2 ranks: fail",
                                                     "broadcast 7 x int64 on 4 ranks: pass",
                                                     "allreduce 16777216 x float on 4 ranks: skipped"});
}

TEST_CASE("a replay without the trace of one rank does not pass") {
  Traces traces = hybrid_job(1);
  CHECK(replay_on_host(traces, healthy).verdict == Verdict::pass);
  traces.all.erase(traces.all.begin() + 2);
  const Report report = replay_on_host(traces, healthy);
  CHECK(report.verdict == Verdict::incomplete);
  CHECK_THAT(json::encode(report.run.untested), Has("the calls of rank 2"));
}

TEST_CASE("a job whose ranks made different calls is named as the fault") {
  Traces traces = hybrid_job(1);
  for (const int rank : kWorld)
    traces.call(kWorld, {"AllReduce", 100, rank == 1 ? "ncclInt32" : "ncclFloat32"}, rank);
  const Report report = replay_on_host(traces, healthy);
  CHECK(report.verdict == Verdict::warn);
  CHECK(report.findings.at(0).id.name() == "collective-mismatch");
  CHECK_THAT(report.findings.at(0).evidence.at(1), Has("rank 1 called"));
}

TEST_CASE("what cannot be replayed is left out, with the reason") {
  Traces traces = hybrid_job(1);
  traces.call(kWorld, {"Gather", 8, "ncclFloat32"});
  traces.call(kWorld, {"AllGather", 8, "ncclFloat8e4m3"});
  for (int count = 1; count <= 200; ++count) traces.call(kWorld, {"AllReduce", count, "ncclFloat32"});
  traces.all[3].communicators.erase(traces.all[3].communicators.begin());
  Run run = test::one_host(4);
  run.ranks[1].cuda->gpu->compute_capability = 80;
  const logs::RecordedJob job = logs::recorded_job(traces.all);
  run.replay = plan::describe_replay(run, job, "traces", 0);
  const plan::ReplayPlan replay = plan::plan_replay(run, job);
  CHECK_THAT(json::encode(job.left_out), Has("Gather") && Has("traces of some of their ranks are missing"));
  CHECK_THAT(json::encode(replay.left_out), Has("8-bit floats need") && Has("only the 128 distinct calls"));
  CHECK(replay.sweep.cases.size() == 129);
  CHECK_THROWS_WITH(plan::describe_replay(test::one_host(2), job, "traces", 0),
                    Has("a job with 4 ranks, and this check has 2"));
}

}  // namespace colldiag::replay_test
