#include <memory>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/cli/command.hpp"
#include "colldiag/cli/expectations.hpp"
#include "colldiag/cli/outputs.hpp"
#include "colldiag/cli/run/run_setup.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/model/saved_runs.hpp"
#include "colldiag/render/attach_text.hpp"
#include "colldiag/render/explain_text.hpp"
#include "colldiag/render/run_text.hpp"
#include "colldiag/render/sweep_table.hpp"
#include "colldiag/render/terminal.hpp"
#include "colldiag/render/topology_text.hpp"

namespace colldiag::cli {
namespace {

struct ReportArguments {
  std::string path;
  Outputs outputs;
  GateFlags gate;
  ExpectFlags expectations;
};

Run load_saved_run(const std::string& path) {
  Run run = load_report(path == "-" ? "/dev/stdin" : path).run;
  if (run.command == Command::none || run.command == Command::compare) {
    throw InputError("cannot load the run '" + path +
                     "': it is not the --json of check, sweep, explain, attach, run or topo");
  }
  return run;
}

std::string saved_run_text(const Report& report) {
  const render::Style style = render::stdout_style();
  const Run& run = report.run;
  if (run.job) return render::run_report(report, style);
  if (run.command == Command::explain) return render::explain_report(report, style);
  if (run.command == Command::attach) return render::attach_report(report, style);
  if (run.command == Command::topo && run.topology) {
    return render::topology_text(*run.topology, report.findings, style) + render::conclusion(report, style);
  }
  if (auto table = render::saved_sweep_table(report)) return std::move(*table);
  return render::terminal_report(report, style);
}

Outcome run_report_command(const ReportArguments& arguments) {
  const std::string path =
      is_folder(arguments.path) ? ReportFolder::report_in(arguments.path) : arguments.path;
  arguments.outputs.validate({path, arguments.gate.baseline.value_or(""), arguments.expectations.expect});
  Run run = load_saved_run(path);
  arguments.gate.apply(run);
  arguments.expectations.apply(run);
  const Report report = diagnose::diagnose_saved_run(std::move(run));
  arguments.outputs.emit(report, saved_run_text(report));
  return {report.verdict, report.run.options.strict};
}

}  // namespace

Subcommand add_report_command(Flags program) {
  const auto arguments = std::make_shared<ReportArguments>();
  Flags command = program.add_command("report", "Diagnose and render a saved run again");
  command
      .add("RUN.json", "", arguments->path, "What --json wrote, or the folder of `run` (-: standard input)")
      .required();
  arguments->gate.add_options(command);
  arguments->expectations.add_options(command);
  arguments->outputs.add_all_options(command);
  command.footer(
      "The run keeps the --strict, --allow and --baseline that it was made with; these flags add to them.\n"
      "Example: colldiag report run.json --html run.html");
  return {command, [arguments] { return run_report_command(*arguments); }};
}

}  // namespace colldiag::cli
