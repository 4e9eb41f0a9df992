#include <algorithm>

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/logs/advice_table.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"
#include "colldiag/logs/pattern.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

/// "A=1 what it does", or a sentence.
Fix fix_from(const Run& run, std::string_view text) {
  static const logs::Pattern setting(R"(^(?P<name>(?-i:[A-Z]+_\w+))=(?P<value>\S+) (?P<note>.*))");
  logs::Values values;
  if (!setting.capture(text, values)) return repair(std::string(text));
  return setting_fix(run, FixKind::workaround, {{values["name"], values["value"]}}, values["note"]);
}

std::string context_of(const Run& run, const Finding& finding) {
  std::string context;
  for (const std::string& line : finding.evidence) context += line.substr(line.find(": ") + 1);
  for (const Match& match : matches_of(run.events)) {
    if (contains(context, match.event->text)) context += " " + match.event->signature;
  }
  for (const Event& clue : run.logs.clues) {
    const bool is_last_work = clue.signature == "clue/checkpoint" && clue.after < Progress::started;
    context += is_last_work ? " saving" : " " + clue.signature;
  }
  return context;
}

/// Whether `value` does what `advised` would.
bool serves_as(const std::string& name, const std::string& value, const std::string& advised) {
  if (name == "NCCL_IB_TIMEOUT") {
    const auto exponent = parse_int(value);
    return exponent == 0 || exponent >= parse_int(advised);  // 0 waits without end
  }
  return to_lower(value) == to_lower(advised) || (advised == "LOC" && value == "0");  // NCCL's older spelling
}

bool is_set_already(const Run& run, const Fix& fix) {
  return !fix.settings.empty() && std::ranges::all_of(fix.settings, [&](const auto& setting) {
    return serves_as(setting.first, value_of(run.logs.settings, setting.first), setting.second);
  });
}

/// Where a sentence says "set NAME to" and the job had set NAME, its value is what there is to check.
void name_logged_values(const Run& run, std::string& sentence) {
  for (const auto& [name, value] : run.logs.settings) {
    const std::string advice = fmt::format("set {} to ", name);
    if (const std::size_t at = sentence.find(advice); at != std::string::npos)
      sentence.replace(at, advice.size(),
                       fmt::format("make sure that {} ({} in these logs) is ", name, value));
  }
}

}  // namespace

void fit_advice(const Run& run, Finding& finding) {
  const Entry& entry = entry_of(finding.id);
  if (finding.fixes.empty() && entry.fixes != nullptr) finding.fixes = entry.fixes(run);
  const std::string context = context_of(run, finding);
  const auto row = std::ranges::find_if(advice_table(), [&](const Advice& advice) {
    return advice.id == finding.id && logs::Pattern(advice.when).found_in(context);
  });
  if (row != advice_table().end()) {
    std::vector<Fix> fixes;
    for (const std::string_view text : row->fixes) {
      if (!text.empty()) fixes.push_back(fix_from(run, text));
    }
    if (row->usual == Usual::kept_but_settings)
      std::erase_if(finding.fixes, [](const Fix& fix) { return !fix.settings.empty(); });
    if (row->usual != Usual::dropped) fixes.insert(fixes.end(), finding.fixes.begin(), finding.fixes.end());
    finding.fixes = std::move(fixes);
    if (!row->next_step.empty()) finding.next_step = row->next_step;
    if (!row->summary.empty()) finding.summary = row->summary;
  }
  const bool had_fixes = !finding.fixes.empty();
  std::erase_if(finding.fixes, [&](const Fix& fix) { return is_set_already(run, fix); });
  for (Fix& fix : finding.fixes) name_logged_values(run, fix.action);
  name_logged_values(run, finding.next_step);
  if (had_fixes && finding.fixes.empty())
    finding.fixes = {repair(
        "the usual settings against this are set already: run `mpirun ... colldiag`, which tries others")};
}

}  // namespace colldiag::diagnose::from_logs
