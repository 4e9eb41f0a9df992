/// The real rendezvous, supervisors, coordinator's loop and diagnosis, with each rank a thread that connects
/// over loopback. COLLDIAG_SEEDS=N runs N seeds of each case.

#include <atomic>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "colldiag/base/tcp_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/check/distributed_command.hpp"
#include "colldiag/run/child.hpp"
#include "colldiag/worker/channel.hpp"
#include "faults.hpp"
#include "support/catch.hpp"

using namespace colldiag;
using namespace colldiag::test;

namespace {

constexpr int kRanks = 320;
constexpr int kRanksPerHost = 8;
constexpr double kTimeoutS = 16;

/// Supervisors start this program as their worker.
[[gnu::constructor]] void work_if_asked(int argc, char** argv) {
  if (argc < 2 || argv[1] != std::string_view("worker")) return;
  worker::Channel channel{Fd(3)};
  channel.barrier();
  channel.await_turn();
  channel.barrier();
  channel.send(Verb::done);
  _exit(0);
}

/// A job on some of the ranks, so that others may stop with nothing to do.
void conduct(check::Context& context) {
  enter(Moment::before_job);
  run::Job job = context.job(JobKind::mpi_default);
  std::erase_if(job.ranks, [](int rank) { return rank % 16 != 0; });
  Trial trial{.backend = Backend::mpi, .collective = "allreduce", .job = job.name, .ranks = job.ranks};
  const run::JobId id = context.runner.start(std::move(job));
  context.runner.await_ready(id);
  enter(Moment::in_job);
  const run::JobResult result = context.runner.finish(id);
  std::tie(trial.status, trial.stop) = std::tie(result.status, result.stop);
  context.run.trials.push_back(trial);
  enter(Moment::after_job);
}

struct Outcome {
  std::vector<Report> reports;
  double reported_after_s = 0;  ///< from rank 0's start
  std::set<Verdict> verdicts;   ///< of the healthy ranks
};

Outcome launch(const std::vector<RankPlan>& plans) {
  run::raise_open_file_limit();
  const std::string port = std::to_string(local_port(listen_tcp("127.0.0.1", 0).get()));
  plant(plans);
  Outcome outcome;
  std::mutex mutex;
  const double root_starts_at = now_s() + plans[0].start_delay_s;
  const auto be_rank = [&](int rank) {
    const RankPlan& plan = plans[static_cast<std::size_t>(rank)];
    become_rank(rank);
    std::this_thread::sleep_for(std::chrono::duration<double>(plan.start_delay_s));
    check::DistributedCommand command{.run = begin_run(Command::check),
                                      .prepare = [](Run&) {},
                                      .refuse = [](const std::string&) {},
                                      .coordinate = conduct,
                                      .publish =
                                          [&](const Report& report) {
                                            if (plan.fault == Fault::killed) return;  // a thread cannot die
                                            const std::lock_guard lock(mutex);
                                            outcome.reports.push_back(report);
                                            outcome.reported_after_s = now_s() - root_starts_at;
                                          }};
    command.run.profile = {.gpu = false, .timeout = {kTimeoutS}, .start_timeout = {4}, .stall_timeout = {3}};
    Settings environment = current_environment();
    environment.merge(Settings{{"RANK", std::to_string(rank)},
                               {"WORLD_SIZE", std::to_string(kRanks)},
                               {"MASTER_ADDR", "127.0.0.1"},
                               {"MASTER_PORT", port},
                               {"LOCAL_RANK", std::to_string(rank % kRanksPerHost)},
                               {"LOCAL_WORLD_SIZE", std::to_string(kRanksPerHost)},
                               {"COLLDIAG_SECRET", "a secret"}});
    const Verdict verdict = check::run_process(std::move(command), environment,
                                               {.host = "node" + std::to_string(rank / kRanksPerHost)});
    const std::lock_guard lock(mutex);
    if (plan.fault == Fault::none) outcome.verdicts.insert(verdict);
  };
  {
    std::vector<std::jthread> faulty;
    std::vector<std::jthread> healthy;
    for (int rank = 0; rank < kRanks; ++rank) {
      const Fault fault = plans[static_cast<std::size_t>(rank)].fault;
      if (fault != Fault::absent) (fault == Fault::none ? healthy : faulty).emplace_back(be_rank, rank);
    }
    healthy.clear();
    thaw();  // a rank that wakes must not write a second report
  }
  return outcome;
}

class Planter {
 public:
  explicit Planter(unsigned seed) : random_(seed) {
    for (RankPlan& plan : plans) plan = {between(0, 1000) / 1e3, between(0, 30)};
    plans[0] = {between(0, 2000) / 1e3};
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  Moment any_moment() { return static_cast<Moment>(between(1, 3)); }  ///< after the start

  void put(int rank, Fault fault, Moment from) {
    if (!ranks.insert(rank).second) return;
    plans[static_cast<std::size_t>(rank)].fault = fault;
    plans[static_cast<std::size_t>(rank)].from = from;
  }

  std::vector<RankPlan> plans = std::vector<RankPlan>(kRanks);
  std::set<int> ranks;

 private:
  std::mt19937 random_;
};

void check_blame(const Planter& planted) {
  const Outcome outcome = launch(planted.plans);
  REQUIRE(outcome.reports.size() == 1);
  const Report& report = outcome.reports[0];
  std::set<int> blamed;
  for (const Finding& finding : report.findings) {
    CHECK(finding.id.name() == "rank-missing");
    blamed.insert(finding.where.ranks.begin(), finding.where.ranks.end());
  }
  CHECK(blamed == planted.ranks);
  CHECK(outcome.verdicts == std::set{planted.ranks.empty() ? Verdict::pass : Verdict::fail});
  CHECK(outcome.reported_after_s < kTimeoutS);
  if (!planted.ranks.contains(0)) CHECK(report.run.trials.size() == 1);
}

unsigned seeds() {
  return static_cast<unsigned>(parse_int(value_of(current_environment(), "COLLDIAG_SEEDS")).value_or(1));
}

}  // namespace

TEST_CASE("skew and delay alone blame nobody") {
  const unsigned seed = GENERATE(range(0U, seeds()));
  CAPTURE(seed);
  check_blame(Planter(seed));
}

TEST_CASE("ranks that are absent, frozen, killed or cut off are named, and no others") {
  const unsigned seed = GENERATE(range(0U, seeds()));
  CAPTURE(seed);
  Planter planter(100 + seed);
  const Moment moment = planter.any_moment();
  // The last rank is the deputy, which writes the report if it takes rank 0 to have stopped.
  planter.put(kRanks - 1, seed % 2 == 0 ? Fault::cut_off : Fault::frozen, moment);
  planter.put(planter.between(1, kRanks - 1), Fault::absent, Moment::start);
  planter.put(planter.between(1, kRanks - 1), Fault::frozen, Moment::start);
  for (const Fault fault : {Fault::frozen, Fault::killed, Fault::cut_off}) {
    planter.put(16 * planter.between(1, kRanks / 16 - 1), fault, moment);
    planter.put(planter.between(1, kRanks - 1), fault, moment);
  }
  check_blame(planter);
}

TEST_CASE("a rank that freezes with nothing left to do is no pass") {
  const unsigned seed = GENERATE(range(0U, seeds()));
  CAPTURE(seed);
  Planter planter(200 + seed);
  planter.put(planter.between(1, kRanks - 1), Fault::frozen, Moment::after_job);
  check_blame(planter);
}

TEST_CASE("a fault of rank 0 is reported once, by another rank") {
  const unsigned seed = GENERATE(range(0U, seeds()));
  const Fault fault = std::array{Fault::frozen, Fault::killed, Fault::absent}[seed % 3];
  CAPTURE(seed);
  Planter planter(300 + seed);
  planter.put(0, fault, planter.any_moment());
  check_blame(planter);
}
