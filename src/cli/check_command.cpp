#include <fmt/format.h>

#include <memory>

#include "colldiag/base/error.hpp"
#include "colldiag/check/coordinator.hpp"
#include "colldiag/check/distributed_command.hpp"
#include "colldiag/cli/command.hpp"
#include "colldiag/cli/expectations.hpp"
#include "colldiag/cli/input_files.hpp"
#include "colldiag/cli/outputs.hpp"
#include "colldiag/cli/progress.hpp"
#include "colldiag/cli/rank_flags.hpp"
#include "colldiag/plan/profiles.hpp"
#include "colldiag/plan/replay_plan.hpp"
#include "colldiag/render/terminal.hpp"

namespace colldiag::cli {
namespace {

struct CheckFlags {
  std::string profile = "quick";
  std::string config;
  std::optional<std::string> replay;
  std::optional<double> timeout_s;
  std::optional<double> duration_s;
  Options options;
  Settings launch;
  ExpectFlags expect;
  GateFlags gate;
  Outputs outputs;
};

Profile profile_for(const CheckFlags& flags) {
  Profile profile = plan::load_profile(flags.profile, flags.config);
  if (flags.replay && !profile.gpu)
    throw InputError("--replay makes NCCL calls, which this profile leaves out; use --profile quick");
  double& burn_in_s = profile.health.burn_in.seconds;
  if (flags.duration_s && burn_in_s == 0 && !flags.replay)
    throw InputError(
        "--duration is the length of a burn-in or a replay; add --profile burn-in or --replay PATH");
  const double replay_s = flags.replay ? flags.duration_s.value_or(0) : 0;
  if (!flags.replay) burn_in_s = flags.duration_s.value_or(burn_in_s);
  if (flags.timeout_s && *flags.timeout_s <= burn_in_s + replay_s)
    throw InputError(fmt::format("--timeout must be longer than the {}; shorten that with --duration",
                                 replay_s > 0 ? "replay" : "burn-in"));
  plan::set_timeout(profile,
                    flags.timeout_s ? *flags.timeout_s - burn_in_s - replay_s : profile.timeout.seconds);
  profile.timeout.seconds += replay_s;
  return profile;
}

/// Only rank 0 reads the job to replay.
void prepare_check(const CheckFlags& flags, Run& run, std::optional<logs::RecordedJob>& recorded) {
  flags.outputs.validate(
      {flags.config, flags.gate.baseline.value_or(""), flags.expect.expect, flags.replay.value_or("")});
  flags.outputs.validate(files_read_by(run));
  flags.gate.apply(run);
  flags.expect.apply(run);
  if (!flags.replay) return;
  recorded = logs::read_recorded_job(*flags.replay);
  run.replay = plan::describe_replay(run, *recorded, *flags.replay, flags.duration_s.value_or(0));
}

Outcome run_check(const CheckFlags& flags) {
  Progress progress;
  std::optional<logs::RecordedJob> recorded;
  check::DistributedCommand command{
      .run = begin_run(Command::check),
      .prepare = [&](Run& run) { prepare_check(flags, run, recorded); },
      .refuse = print_error,
      .coordinate =
          [&](check::Context& context) {
            context.recorded = recorded ? &*recorded : nullptr;
            check::run_check_stages(context);
          },
      .progress = [&](const std::string& text) { progress.show(text); },
      .publish =
          [&](const Report& report) {
            progress.clear();
            flags.outputs.emit(report, render::terminal_report(report, render::stdout_style()));
          }};
  command.run.options = flags.options;
  command.launch_flags = flags.launch;
  command.run.profile = profile_for(flags);
  return {check::run_distributed(std::move(command)), flags.gate.strict};
}

}  // namespace

Subcommand add_check_command(Flags program) {
  Flags command =
      program.add_command("check", "Test collectives here, and explain what fails (the default command)");
  const auto flags = std::make_shared<CheckFlags>();
  CheckFlags* const to = flags.get();
  command.add("--profile", "NAME", to->profile, "quick (default), full, burn-in, or host (needs no GPU)");
  command.add("--config", "FILE", to->config, "A JSON file that overrides keys of the profile");
  command.add_parsed(
      "--timeout", "SECONDS",
      [to](const std::string& text) { to->timeout_s = parse_positive_duration(text); },
      "End with a report within this time, whatever happens");
  command.add_parsed(
      "--duration", "TIME", [to](const std::string& text) { to->duration_s = parse_positive_duration(text); },
      "The length of the replay (default: one pass), or else of the burn-in (10m), such as 90s or 2h");
  command.add_parsed(
      "--replay", "PATH", [to](const std::string& text) { to->replay = text; },
      "Also make a job's own calls, from its traces or Flight Recorder dumps");
  add_gpu_options(command, to->options);
  add_launch_options(command, to->launch);
  command.add("--non-dumpable", to->options.non_dumpable,
              "Test as an application that protects its memory would run");
  to->expect.add_options(command);
  to->gate.add_options(command);
  to->outputs.add_all_options(command);
  command.add("--fix-env", "FILE", to->outputs.fix_env,
              "Write the settings that were proven to help, for 'source'");
  command.add("--good-hosts", "FILE", to->outputs.good_hosts, "Write a hostfile of the hosts that passed");
  command.footer(
      "Start it as you start your job (mpirun -np 8 colldiag; torchrun --nproc-per-node 8 -m colldiag),\n"
      "or bare for one rank on each visible GPU.\n"
      "Exit code: 0 pass or warn, 1 fail, 2 bad usage or input, 3 incomplete.");
  return {command, [flags] { return run_check(*flags); }};
}

}  // namespace colldiag::cli
