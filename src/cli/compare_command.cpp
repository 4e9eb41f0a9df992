#include <algorithm>
#include <memory>

#include "colldiag/base/files.hpp"
#include "colldiag/base/json.hpp"
#include "colldiag/cli/command.hpp"
#include "colldiag/cli/outputs.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/model/saved_runs.hpp"
#include "colldiag/render/comparison_text.hpp"
#include "colldiag/render/fleet.hpp"
#include "colldiag/render/junit.hpp"
#include "colldiag/render/run_text.hpp"

namespace colldiag::cli {
namespace {

struct CompareFlags {
  std::vector<std::string> paths;
  bool strict = false;
  Outputs outputs;
};

/// Writes one format of a comparison, which is no report.
void emit_one(const Outputs& outputs, std::string Outputs::*format,
              const std::function<std::string()>& render) {
  Outputs only;
  only.*format = outputs.*format;
  if (!(only.*format).empty()) only.emit(render(), "");
}

template <class Result>
void emit_all(const Outputs& outputs, const Result& result, const Report& report, const std::string& text) {
  emit_one(outputs, &Outputs::json, [&] {
    json::Document document;
    json::write(document.root(), result);
    return document.dump(1) + "\n";
  });
  emit_one(outputs, &Outputs::junit, [&] { return render::junit_report(report); });
  emit_one(outputs, &Outputs::action, [&] { return render::action_env({result.verdict, result.findings}); });
  if (!outputs.takes_stdout()) Outputs{}.emit("", text);
}

Verdict compare_two(const CompareFlags& flags) {
  diagnose::Comparison comparison =
      diagnose::compare_reports(load_run(flags.paths[0]), load_run(flags.paths[1]));
  comparison.a.path = flags.paths[0];
  comparison.b.path = flags.paths[1];
  emit_all(flags.outputs, comparison, {}, render::comparison_text(comparison, render::stdout_style()));
  return comparison.verdict;
}

Verdict compare_many(const CompareFlags& flags) {
  std::vector<diagnose::NodeRun> runs;
  std::vector<Gap> unread =
      for_each_saved_run(flags.paths, [&](const Report& report, const std::string& path) {
        runs.push_back(diagnose::summarise_run(diagnose::diagnose_saved_run(report.run), path));
      });
  const diagnose::Fleet fleet = diagnose::compare_fleet(std::move(runs), std::move(unread));
  Report report = fleet.as_report();
  report.run.options.strict = flags.strict;
  emit_one(flags.outputs, &Outputs::html, [&] { return render::fleet_html(fleet); });
  emit_one(flags.outputs, &Outputs::prometheus, [&] { return render::fleet_prometheus(fleet); });
  emit_all(flags.outputs, fleet, report, render::fleet_text(fleet, render::stdout_style()));
  return fleet.verdict;
}

Outcome run_compare(const CompareFlags& flags) {
  flags.outputs.validate(flags.paths, InputKind::runs);
  if (flags.paths.size() > 2 || std::ranges::any_of(flags.paths, is_folder))
    return {compare_many(flags), flags.strict};
  if (flags.paths.size() < 2)
    throw InputError("a comparison needs B.json too: give two runs or more, or a folder");
  if (!flags.outputs.junit.empty() || !flags.outputs.html.empty() || !flags.outputs.prometheus.empty())
    throw InputError("--junit, --html and --prometheus need three runs or more, or a folder");
  return {compare_two(flags), flags.strict};
}

}  // namespace

Subcommand add_compare_command(Flags program) {
  const auto flags = std::make_shared<CompareFlags>();
  Flags command = program.add_command(
      "compare", "Show what differs between two saved runs, or which of many nodes stand out");
  command
      .add("RUN.json", "", flags->paths,
           "Runs saved with --json, or folders of them. Of two, the first is usually the one that works")
      .required();
  command.add("--strict", flags->strict, "Exit with 1 if more than minor things differ");
  flags->outputs.add_all_options(command);
  return {command, [flags] { return run_compare(*flags); }};
}

}  // namespace colldiag::cli
