#include "colldiag/check/distributed_command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <system_error>

#include "colldiag/base/files.hpp"
#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/check/stages.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/probe/host.hpp"
#include "colldiag/probe/software.hpp"
#include "colldiag/run/child.hpp"
#include "colldiag/run/rendezvous.hpp"
#include "colldiag/run/signals.hpp"
#include "colldiag/run/supervisor.hpp"
#include "colldiag/run/wrapped/beside_job.hpp"

namespace colldiag::check {
namespace {

using Role = run::RendezvousResult::Role;

constexpr std::string_view kRefused = "refused";

/// The part of the timeout that is kept for ending the workers and writing the report.
constexpr double kShutdownS = 1.2;

/// The first rank to exit makes the launcher kill the others, so those without a report stay a little.
constexpr double kLingerS = 2;

std::vector<Host> hosts_of(const std::vector<RankFacts>& ranks) {
  std::vector<Host> hosts;
  std::map<std::string, std::size_t> places;
  for (const RankFacts& facts : ranks) {
    const auto [place, is_new] = places.try_emplace(facts.host, hosts.size());
    if (is_new) hosts.push_back({.name = facts.host});
    hosts[place->second].ranks.push_back(facts.rank);
  }
  return hosts;
}

run::Launcher launcher_of(const DistributedCommand& command, const Settings& environment) {
  Settings variables = command.launch_flags;
  variables.insert(environment.begin(), environment.end());
  run::Launcher launcher = run::detect_launcher(variables);
  if (!command.job.empty()) run::leave_room_for(command.job, variables, launcher);
  return launcher;
}

class RankProcess {
 public:
  RankProcess(DistributedCommand command, Settings environment, RankFacts facts)
      : command_(std::move(command)),
        run_(command_.run),
        environment_(std::move(environment)),
        launcher_(launcher_of(command_, environment_)),
        facts_(std::move(facts)) {
    facts_.local_rank = launcher_.local_rank.value_or(-1);  // rank 0 then numbers the ranks of each host
    launcher_.job_ids["the colldiag command"] = name_of(command_.job.empty() ? run_.command : Command::run);
    choose_nccl();
  }

  Verdict execute() {
    std::optional<run::Rendezvous> rendezvous;
    try {
      if (!launcher_.larger_job.empty() && launcher_.processes > 1) return without_peers();
      if (launcher_.ranks == 0) launcher_.ranks = count_ranks();
      facts_.rank = launcher_.process * launcher_.ranks;
      const auto given = parse_double(value_of(command_.launch_flags, "--join-timeout"));
      const double meeting_began = now_s();
      for (double join_s = given.value_or(run_.profile->start_timeout.seconds);;) {
        run::RendezvousResult met =
            rendezvous.emplace(launcher_, environment_, run::RendezvousTimes{join_s, ping_s()}).await();
        run_.stage_s["meeting"] = now_s() - meeting_began;
        if (given) uncounted_s_ = run_.stage_s["meeting"];
        run_.launch = met.launch;
        if (met.role == Role::lead) return lead(met);
        if (met.role != Role::follow)
          return met.role == Role::report ? report_alone() : leave_report_to_others(met.launch.problem);
        if (const std::optional<Verdict> verdict = follow(std::move(met.links))) return *verdict;
        if (!given) join_s = std::min(join_s, deadline(-kShutdownS).left_s() / 2);
      }
    } catch (const std::system_error& error) {
      if (published_) throw;
      if (launcher_.process != 0) return leave_report_to_others(error.what());
      run_.launch = run::launch_of(launcher_);
      run_.launch.problem = error.what();
      run_.launch.code = {ErrorKind::system, error.code().value()};
      return report_alone();
    }
  }

 private:
  /// A PyTorch job loads the NCCL of its wheels, unless another is preloaded.
  void choose_nccl() {
    SoftwareFacts& software = facts_.software;
    const std::string bundled = software.pytorch_nccl ? software.pytorch_nccl->path : "";
    const bool as_pytorch =
        launcher_.pytorch && !contains(value_of(environment_, "LD_PRELOAD"), "libnccl.so");
    if (as_pytorch && !bundled.empty()) software.nccl = {.path = bundled, .source = NcclSource::pytorch};
    if (!run_.options.nccl_lib.empty())
      software.nccl = {.path = run_.options.nccl_lib, .source = NcclSource::given};
    environment_[probe::kGivenNcclVariable] = run_.options.nccl_lib;
    environment_[probe::kPytorchNcclVariable] = bundled;
  }

  double allowed_s() const {
    return command_.job.empty() ? run_.profile->timeout.seconds + run_.profile->health.burn_in.seconds
                                : kNoTimeoutS;
  }

  /// Rank 0's deadline is the only one. The other ranks work for as long as its pings come.
  Deadline deadline(double later_s) const {
    return Deadline::in(std::max(allowed_s() + later_s, allowed_s() / 2) + uncounted_s_ - (now_s() - began_));
  }

  double ping_s() const { return std::clamp(allowed_s() / 4 / run::kPingsUntilLost, 0.3, 1.0); }

  /// Supervises one of this process's ranks.
  run::SupervisorExit supervise(run::Link link, int index, bool deputy = false) {
    RankFacts facts = facts_;
    if (launcher_.ranks != 1) facts.local_rank = std::max(facts.local_rank, 0) * launcher_.ranks + index;
    run::RankSetup setup{environment_, command_.inputs, is_attach_, launcher_.carries_token(),
                         std::bind_front(&RankProcess::show_worker_output, this)};
    setup.inputs.topo_file = value_of(facts.settings, "NCCL_TOPO_FILE");
    setup.inputs.master = launcher_.master;
    setup.inputs.master_port = launcher_.master_port;
    run::SupervisorExit ended = run::supervise(std::move(link), facts, setup, ping_s(), deputy);
    if (ended.altered)
      command_.refuse(
          fmt::format("rank {} on {} has ended its connection to rank 0: a message was altered on its way",
                      facts_.rank + index, facts_.host));
    return ended;
  }

  /// Only the first, since the retries that follow a failure repeat it.
  void show_worker_output(const std::vector<std::string>& lines) {
    std::call_once(showed_output_, [&] {
      command_.refuse("a worker on " + facts_.host +
                      " failed. Rank 0 has proved no key, so its last lines are only here:");
      for (const std::string& line : lines) command_.refuse("  " + line);
    });
  }

  /// Supervises `own_ranks` ranks in threads of this process, and coordinates them with the linked ones.
  /// `conduct` gives the final message.
  void coordinate(run::Links links, int own_ranks, Run& run,
                  const std::function<std::string(run::Cluster&, Context&)>& conduct) {
    std::vector<std::jthread> supervisors;
    run::Links all = std::move(links);  // destroyed before the threads are joined, which ends them
    std::optional<run::Cluster> cluster;
    const auto dismiss = [&](std::string_view message) {
      cluster ? cluster->dismiss(message) : run::dismiss(all, message);
    };
    try {
      for (int rank = 0; rank < own_ranks; ++rank) {
        auto [ours, theirs] = socket_pair();
        all.emplace(rank, run::Link{LineStream(std::move(ours)), true});
        supervisors.emplace_back([this, rank, link = std::move(theirs)]() mutable {
          try {
            supervise({LineStream(std::move(link)), true}, rank);
          } catch (const std::bad_alloc&) {
            return;  // its link has closed, so the report names it as lost, beside the limit on memory
          }
        });
      }
      cluster.emplace(std::move(all), own_ranks, deadline(-kShutdownS), ping_s());
      if (const std::string mismatch = cluster->build_mismatch(); !mismatch.empty())
        throw InputError(mismatch);
      run.ranks = cluster->take_facts();
      run.hosts = hosts_of(run.ranks);
      Context context{*cluster, run, command_.progress};
      dismiss(conduct(*cluster, context));
    } catch (const InputError& error) {
      command_.refuse(error.what());  // before any rank exits and the launcher ends this one
      dismiss(kRefused);
      throw InputError("");
    } catch (const std::exception&) {
      dismiss("");
      throw;
    }
  }

  void run_tests(Context& context) {
    try {
      command_.coordinate(context);
    } catch (const run::InvalidRecord& error) {
      add_gap(run_, {"the rest of the run", error.what(), true});
    }
  }

  /// The ranks that a second process claimed. One that was lost has merely been started again.
  void note_duplicate_ranks(run::RendezvousResult& met) {
    std::vector<int> ranks;
    for (const int process : met.listener ? met.listener->close() : std::set<int>{}) {
      const int rank = met.first_ranks.at(static_cast<std::size_t>(process));
      if (std::ranges::count(run_.launch.lost, rank) == 0) ranks.push_back(rank);
    }
    if (ranks.empty()) return;
    add_gap(run_, {"whether all ranks belong to this job",
                   "a second process also claimed " + format_ranks(ranks) +
                       "; give each job a port of its own, or a COLLDIAG_JOB_ID",
                   true});
  }

  Verdict lead(run::RendezvousResult& met) {
    Verdict verdict = Verdict::fail;
    coordinate(std::move(met.links), launcher_.ranks, run_, [&](run::Cluster& cluster, Context& context) {
      command_.prepare(run_);
      const Launch& launch = run_.launch;
      if (!launcher_.larger_job.empty()) add_gap(run_, {"the rest of the job", launcher_.larger_job, true});
      if (!launch.missing.empty())
        add_gap(run_, absence_gap(format_ranks(launch.missing), "no connection to rank 0"));
      // A rank that connected and sent nothing has no host. Whatever came with it is still tested.
      if (!run_.ranks.empty()) run_tests(context);
      // A rank whose supervisor had nothing to do may have stopped unnoticed.
      const std::vector<int> silent = cluster.silent_ranks();
      if (!silent.empty() && std::ranges::none_of(run_.untested, &Gap::required))
        add_gap(run_,
                {"whether " + format_ranks(silent) + " still ran at the end", cluster.cut_short(), true});
      run_.launch.lost = cluster.lost_ranks();
      run_.launch.altered = cluster.altered_ranks();
      if (const std::set<std::string>& refusals = cluster.refusals(); !refusals.empty())
        add_gap(run_, {"some connections between hosts",
                       format_list({refusals.begin(), refusals.end()}, 2),
                       true,
                       {ErrorKind::refused}});
      note_duplicate_ranks(met);
      if (!cluster.replaced()) verdict = publish();
      return std::string(name_of(verdict));
    });
    return verdict;
  }

  int count_ranks() {
    constexpr int kSmallestGroup = 2;
    if (!run_.profile->gpu) return kSmallestGroup;
    if (!command_.one_rank_per_gpu && (launcher_.processes == 1 || run_.method.value_or(Method{}).gpus > 1))
      return 1;
    Run inventory = run_;
    coordinate({}, 1, inventory, [](run::Cluster&, Context& context) {
      take_inventory(context);
      return "";
    });
    const int gpus =
        !inventory.ranks.empty() && inventory.ranks[0].cuda ? inventory.ranks[0].cuda->visible : 0;
    return std::max(gpus, run_.options.share_gpu ? kSmallestGroup : 1);
  }

  /// Nothing if rank 0 went away while it waited for ranks, and may be started again.
  std::optional<Verdict> follow(run::Links links) {
    const int last = launcher_.ranks - 1;
    std::vector<std::jthread> siblings;
    for (int index = 0; index < last; ++index)
      siblings.emplace_back(
          [this, index, link = std::move(links.at(index))]() mutable { supervise(std::move(link), index); });
    const run::SupervisorExit ended =
        supervise(std::move(links.at(last)), last, launcher_.process == launcher_.processes - 1);
    if (ended.final_message == kRefused) throw InputError("");
    if (ended.final_message) {
      const auto verdict = enum_named<Verdict>(*ended.final_message);
      if (!verdict) run::sleep_unless_stopped(kLingerS);  // rank 0 has yet to say what went wrong
      return verdict.value_or(Verdict::incomplete);
    }
    if (ended.altered) return leave_report_to_others("");
    if (!ended.run_began && !launcher_.is_parent && run::stop_signal() == 0) return std::nullopt;
    if (!ended.root_stopped && command_.on_root_unreachable) command_.on_root_unreachable();
    if (!ended.root_stopped)
      return leave_report_to_others("the connection to rank 0 has stopped carrying data");
    if (!ended.deputy) return Verdict::fail;
    run_.launch.lost = {0};
    return report_alone();
  }

  static Gap absence_gap(const std::string& what, const std::string& why) {
    const int signal = run::stop_signal();
    if (signal == 0) return {what, why, true};
    return {what, "interrupted by " + run::signal_name(signal), true, {ErrorKind::interrupted, signal}};
  }

  /// The environment counts other processes, and does not say how to reach them.
  Verdict without_peers() {
    run_.launch = run::launch_of(launcher_);
    facts_.rank = launcher_.process;
    if (launcher_.process == 0) return report_alone(launcher_.larger_job);
    leave_report_to_others(launcher_.larger_job);
    return Verdict::incomplete;
  }

  /// No test can run: writes the job's report from what this process knows.
  Verdict report_alone(const std::string& why = "the ranks could not connect to each other") {
    command_.prepare(run_);
    facts_.local_rank = std::max(facts_.local_rank, 0);
    run_.ranks = {facts_};
    run_.hosts = hosts_of(run_.ranks);
    run_.untested.push_back(absence_gap("collectives", run_.launch.problem.empty() ||
                                                               run_.launch.code.kind != ErrorKind::none ||
                                                               !run_.launch.missing.empty()
                                                           ? why
                                                           : run_.launch.problem));
    return publish();
  }

  /// Says in one line why this process takes no part, and stays out of the way of the one that reports.
  Verdict leave_report_to_others(const std::string& problem) const {
    if (run::stop_signal() != 0) {
      std::this_thread::sleep_for(std::chrono::duration<double>(kLingerS / 5));
      return Verdict::incomplete;
    }
    if (facts_.local_rank <= 0 && !problem.empty())
      command_.refuse(fmt::format("{} {} on {} is not tested: {}", launcher_.ranks == 1 ? "rank" : "node",
                                  launcher_.process, facts_.host, problem));
    run::sleep_unless_stopped(kLingerS + (launcher_.kills_on_failure ? deadline(0).left_s() : 0));
    return Verdict::fail;
  }

  Verdict publish() {
    run_.duration_s = now_s() - began_;
    if (command_.conclude) command_.conclude(run_);
    const Report report = diagnose::diagnose_run(std::move(run_));
    published_ = true;
    const Deadline at_least = Deadline::in(kShutdownS / 3);
    const PipeWaitLimit limit(
        [&, end = deadline(0)] { return at_least.passed() && (end.passed() || run::stop_signal() != 0); });
    command_.publish(report);
    return report.verdict;
  }

  const double began_ = now_s();
  double uncounted_s_ = 0;  ///< the wait that --join-timeout allowed
  DistributedCommand command_;
  Run& run_;
  Settings environment_;  ///< the user's, from before MPI was pinned
  run::Launcher launcher_;
  RankFacts facts_;
  const bool is_attach_ = run_.command == Command::attach;
  bool published_ = false;
  std::once_flag showed_output_;
};

}  // namespace

Verdict run_process(DistributedCommand command, const Settings& environment, const RankFacts& facts) {
  return RankProcess(std::move(command), environment, facts).execute();
}

Verdict run_distributed(DistributedCommand command) {
  const double began = now_s();
  const Settings environment = current_environment();
  const RankFacts facts = probe::read_rank(environment);
  command.run.stage_s["probe"] = now_s() - began;
  run::catch_stop_signals();
  if (launcher_of(command, environment).is_parent && command.job.empty()) run::stop_with_launcher();
  run::raise_open_file_limit();
  return run_process(std::move(command), environment, facts);
}

}  // namespace colldiag::check
