#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/cli/command.hpp"
#include "colldiag/cli/rank_flags.hpp"
#include "colldiag/cli/run/run_setup.hpp"
#include "colldiag/model/saved_runs.hpp"
#include "colldiag/plan/profiles.hpp"
#include "colldiag/run/wrapped/beside_job.hpp"

namespace colldiag::cli {
namespace {

struct RunFlags {
  RunSetup setup;
  bool no_check = false;
  std::string profile;
  std::string config;
  GateFlags gate;
};

bool may_have_gpus(const Settings& environment) {
  const std::string visible = value_of(environment, "CUDA_VISIBLE_DEVICES", "all");
  return (path_exists("/dev/nvidiactl") || path_exists("/dev/dxg")) && !visible.empty() && visible != "-1" &&
         visible != "NoDevFiles";
}

std::string scheduler_job_id(const Settings& environment) {
  for (const char* name :
       {"COLLDIAG_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "RAY_JOB_ID"}) {
    if (environment.contains(name)) return environment.at(name);
  }
  return "";
}

std::string default_folder(const RunSetup& setup, const Settings& environment) {
  std::string name =
      setup.job_id.empty() ? setup.check.started + "-" + std::to_string(getpid()) : setup.job_id;
  for (const char* part : {"SLURM_RESTART_COUNT", "SLURM_STEP_ID"}) {
    if (environment.contains(part)) name += "." + environment.at(part);
  }
  std::erase_if(name, std::not_fn(is_name_character));
  return "colldiag-runs/" + name;
}

void choose_ranks(RunSetup& setup, const Settings& environment) {
  const auto detect = [&] {
    Settings variables = setup.launch;
    variables.insert(environment.begin(), environment.end());
    setup.launcher = run::detect_launcher(variables);
  };
  detect();
  // Started bare, it stands beside a launcher, which may use other hosts too.
  if (setup.launcher.name == "none" && !setup.launcher.larger_job.empty()) {
    setup.launch["--nnodes"] = "1";
    detect();
  }
  const bool is_once_on_each_node =
      setup.launcher.name == "srun" &&
      value_of(environment, "SLURM_STEP_NUM_TASKS") == value_of(environment, "SLURM_STEP_NUM_NODES");
  if (!setup.checks) {
    setup.launch["--nproc-per-node"] = "1";
  } else if (is_once_on_each_node && setup.check.profile->gpu) {
    setup.launch.try_emplace("--nproc-per-node", "gpu");
  }
}

Outcome run_run(RunFlags& flags) {
  RunSetup& setup = flags.setup;
  if (setup.job.empty())
    throw InputError("give the job's command after --, as in: colldiag run -- torchrun train.py");
  const Settings environment = current_environment();
  setup.checks = !flags.no_check;
  // Without a first check, the ranks do not count their GPUs, which would disturb the job.
  const char* usual = setup.checks && may_have_gpus(environment) ? "quick" : "host";
  const Options options = setup.check.options;
  setup.check = begin_run(Command::check);
  setup.check.options = options;
  Profile& profile = setup.check.profile.emplace(
      plan::load_profile(flags.profile.empty() ? usual : flags.profile, flags.config));
  if (run::starts_pytorch(setup.job)) profile.mpi.collectives.clear();
  flags.gate.apply(setup.check);
  choose_ranks(setup, environment);
  setup.job_id = scheduler_job_id(environment);
  if (setup.launcher.process == 0) {
    if (!setup.out.empty()) ReportFolder::require_writable(setup.out);
    setup.outputs.validate({flags.config, flags.gate.baseline.value_or("")});
    std::vector<std::string> files;
    std::ranges::copy_if(setup.job, std::back_inserter(files),
                         [](const std::string& word) { return path_exists(word) && !is_folder(word); });
    setup.outputs.validate(files);
  }
  if (setup.out.empty()) setup.out = default_folder(setup, environment);
  // Only the first process has checked that the outputs are no inputs.
  const std::string& action = setup.outputs.action;
  if (setup.launcher.process == 0) {
    setup.outputs.empty_earlier_files();
  } else if (!is_stream(action) && read_system_file(action).value_or("").starts_with("COLLDIAG_ACTION=")) {
    Outputs{.action = action}.empty_earlier_files();
  }
  if (setup.launcher.local_rank.value_or(0) == 0) ReportFolder::set_earlier_run_aside(setup);
  setup.action_time_at_start = ReportFolder::time_of_action(setup.out);
  return {.code = run_job(setup)};
}

}  // namespace

Subcommand add_run_command(Flags program, const std::vector<std::string>& job) {
  const auto flags = std::make_shared<RunFlags>();
  RunSetup* const to = &flags->setup;
  to->job = job;
  Flags command = program.add_command("run", "Check, run, watch and explain a job: colldiag run -- COMMAND");
  command.add("--no-check", flags->no_check, "Start the job at once");
  command.add("--profile", "NAME", flags->profile,
              "Of the check: quick, full, burn-in or host (default: quick, or host without a GPU)");
  command.add("--config", "FILE", flags->config, "A JSON file that overrides keys of the profile");
  command.add("--allow", "ID[,ID]", flags->gate.allow, "Findings that do not keep the job from starting");
  command.add_parsed(
      "--stuck-for", "TIME",
      [to](const std::string& text) { to->stuck_for_s = parse_positive_duration(text); },
      "How long ranks may wait (default: 2m)");
  command.add_parsed(
      "--on-stuck", "report|stop",
      [to](const std::string& text) {
        if (text != "report" && text != "stop") throw InputError("'" + text + "' is neither report nor stop");
        to->may_stop = text == "stop";
      },
      "Leave a stuck job running (default), or end it on every host");
  command.add("--out", "DIR", to->out,
              "For the report and its evidence (default: a new folder in colldiag-runs)");
  add_gpu_options(command, to->check.options);
  add_launch_options(command, to->launch);
  to->outputs.add_all_options(command);
  command.footer(
      "Once on each node:  srun colldiag run -- torchrun ... train.py\n"
      "Around each rank:   mpirun -np 16 colldiag run -- python train.py\n"
      "Around a launcher:  colldiag run -- horovodrun -np 8 python train.py\n"
      "Exit code: the job's own; 75 if it did not succeed and a host must be left out; 1 if colldiag stopped "
      "it or did\nnot start it.");
  return {command, [flags] { return run_run(*flags); }};
}

}  // namespace colldiag::cli
