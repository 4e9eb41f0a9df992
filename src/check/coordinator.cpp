#include "colldiag/check/coordinator.hpp"

#include <algorithm>

#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"

namespace colldiag::check {
namespace {

bool uses_gpus(const Run& run) {
  return run.profile->gpu;
}

bool all_have_gpus(const Run& run) {
  return uses_gpus(run) &&
         std::ranges::all_of(run.ranks, [](const RankFacts& facts) { return facts.gpu() != nullptr; });
}

bool may_run_pytorch(const Run& run) {
  return run.launch.pytorch || (run.launch.launcher == "srun" && run.ranks[0].software.pytorch_nccl);
}

bool checks_health(const Run& run) {
  return uses_gpus(run) && (run.profile->health.checks || run.profile->health.burn_in.seconds > 0);
}

void sweep_all(Context& context, const std::vector<plan::SweepPlan>& plans) {
  for (SweepResult& result : sweep_in_turn(context, plans)) keep(context.run, std::move(result));
}

void sweep_mpi_between_hosts(Context& context) {
  SweepResult result = std::move(sweep_in_turn(context, {plan::plan_mpi_between_hosts(context.run)})[0]);
  if (result.trials[0].status == Status::skipped)
    return add_gap(context.run, {"MPI between hosts", result.trials[0].detail});
  keep(context.run, std::move(result));
}

/// Says what the sweeps left untested. A skipped default sweep leaves the verdict open.
void note_sweep_gaps(Context& context) {
  Run& run = context.run;
  if (!context.runner.cut_short().empty())
    return add_gap(run, {"the rest of the run", context.runner.cut_short(), true});
  const bool several_ranks = run.ranks.size() > 1;
  bool nccl_ran = false;
  for (const Trial& trial : run.trials) {
    if (trial.job == JobKind::nccl_replay) continue;
    const bool wanted = trial.purpose == Purpose::defaults || run.command == Command::sweep;
    if (trial.status == Status::skipped && wanted && trial.is_sweep() && (nccl_ran || !trial.coverage))
      add_gap(run, trial.coverage ? Gap{path_name(trial) + " " + trial.collective, trial.detail}
                                  : Gap{path_name(trial), trial.detail, true});
    nccl_ran = nccl_ran || (trial.backend == Backend::nccl && trial.status != Status::skipped);
  }
  if (nccl_ran && shares_a_gpu(run))
    add_gap(run, {"bandwidth", "ranks take turns on one GPU, so the figures do not measure any link"});
  if (run.command != Command::check) return;
  if (!context.profile().gpu) add_gap(run, {"GPUs and NCCL", "this profile uses no GPU"});
  if (uses_gpus(run) && !checks_health(run))
    add_gap(run, {"each GPU's own health", "the config turns that off"});
  const auto forced_some_ranks = [&](const Trial& trial) {
    return trial.job.is(JobKind::nccl_forced) && trial.status != Status::skipped &&
           trial.ranks.size() < run.ranks.size();
  };
  if (std::ranges::any_of(run.trials, forced_some_ranks))
    add_gap(run, {"forced transports on all ranks",
                  "they ran on the first and the last rank of each host; use --profile full"});
  if (!several_ranks)
    add_gap(run, {"communication between ranks",
                  "there is only one; start one for each GPU, or several with --share-gpu"});
  const auto without_mpi = std::ranges::find_if(
      run.ranks, [&](const RankFacts& facts) { return !facts.software.mpi_error.empty(); });
  if (without_mpi != run.ranks.end()) add_gap(run, {"MPI", without_mpi->software.mpi_error});
}

/// One step of a command. It has either `run`, or `start` and `finish_at`.
struct Stage {
  const char* name;                       ///< its key in Run::stage_s
  bool (*applies)(const Run&) = nullptr;  ///< null: always
  Checkpoint after = Checkpoint::none;    ///< the stages that are due there finish first
  std::function<void(Context&)> run;
  Pending (*start)(Context&) = nullptr;
  Checkpoint finish_at = Checkpoint::none;
  bool needs_gpu_memory = false;  ///< where that is short, it finishes before the next stage starts
  bool even_if_cut_short = false;
};

void run_stages(Context& context, const std::vector<Stage>& stages) {
  for (const Stage& stage : stages) {
    const auto timed = [&context, name = stage.name](const Pending& work) {
      const double began = now_s();
      work();
      context.run.stage_s[name] += now_s() - began;
    };
    context.reach(stage.after);
    if (stage.applies != nullptr && !stage.applies(context.run)) continue;
    if (!stage.even_if_cut_short && !context.runner.cut_short().empty()) continue;
    timed([&] {
      if (stage.run) return stage.run(context);
      const Pending finish = stage.start(context);
      if (stage.needs_gpu_memory && plan::must_start_in_turn(context.run)) return finish();
      context.pending.emplace(stage.finish_at, [timed, finish] { timed(finish); });
    });
  }
}

}  // namespace

void run_check_stages(Context& context) {
  using enum Checkpoint;
  const std::vector<Stage> stages{
      {.name = "probe", .applies = job_may_use_mpi, .start = start_cma_probe, .finish_at = before_network},
      {.name = "inventory", .applies = uses_gpus, .run = take_inventory},
      {.name = "network", .after = before_network, .run = test_network},
      {.name = "torch-start", .applies = may_run_pytorch, .run = test_torch_start},
      {.name = "rdma",
       .applies = [](const Run& run) { return run.profile->network.rdma; },
       .run = probe_rdma},
      {.name = "gpu-watch", .applies = checks_health, .start = start_gpu_watch, .finish_at = after_load},
      {.name = "topology", .start = start_topology, .finish_at = before_measuring, .needs_gpu_memory = true},
      {.name = "gpu-checks",
       .applies = [](const Run& run) { return checks_health(run) && all_have_gpus(run); },
       .start = start_gpu_checks,
       .finish_at = before_measuring,
       .needs_gpu_memory = true},
      {.name = "peer-copies",
       .applies = all_have_gpus,
       .start = start_peer_copies,
       .finish_at = after_sweeps,
       .needs_gpu_memory = true},
      {.name = "sweeps",
       .run = [](Context& c) { sweep_all(c, plan::plan_check(c.run, all_ranks(c.run))); },
       .even_if_cut_short = true},
      {.name = "sweeps",
       .applies =
           [](const Run& run) {
             return run.hosts.size() > 1 && job_may_use_mpi(run) && !run.profile->mpi.collectives.empty();
           },
       .run = sweep_mpi_between_hosts},
      {.name = "algorithms",
       .applies = [](const Run& run) { return uses_gpus(run) && run.profile->coverage.algorithms; },
       .run = [](Context& c) { sweep_all(c, plan::plan_algorithms(c.run)); }},
      {.name = "replay",
       .applies = [](const Run& run) { return run.replay.has_value(); },
       .after = after_sweeps,
       .run = replay_job},
      {.name = "burn-in", .applies = all_have_gpus, .after = after_sweeps, .run = burn_in},
      {.name = "network", .after = after_load, .run = read_network_counters},
      {.name = "sweeps", .run = note_coverage, .even_if_cut_short = true},
      {.name = "sweeps", .run = note_sweep_gaps, .even_if_cut_short = true},
      // What follows only explains failures. Running out of time in it leaves nothing untested.
      {.name = "localise", .run = localise},
      {.name = "localise", .applies = all_have_gpus, .run = localise_gpu},
      {.name = "reduce", .run = reduce_failed_cases},
      {.name = "fixes",
       .applies = [](const Run& run) { return run.profile->prove_fixes; },
       .run = prove_fixes},
  };
  run_stages(context, stages);
}

void run_sweep_stages(Context& context, const std::vector<Transport>& transports) {
  const auto benchmark = [&](Context& c) {
    sweep_all(c, plan::plan_benchmark(c.run, transports, c.run.method.value(), c.runner.live_ranks()));
    note_sweep_gaps(c);
  };
  const std::vector<Stage> stages{
      {.name = "inventory", .run = take_inventory},
      {.name = "topology", .start = start_topology, .finish_at = Checkpoint::before_measuring},
      {.name = "sweeps", .run = benchmark, .even_if_cut_short = true},
  };
  run_stages(context, stages);
}

}  // namespace colldiag::check
