#include "colldiag/render/wording.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"

namespace colldiag::render {

std::string where_in_words(const Where& where) {
  std::vector<std::string> parts;
  if (!where.ranks.empty()) parts.push_back(format_ranks(where.ranks));
  if (!where.hosts.empty()) parts.push_back((parts.empty() ? "" : "on ") + format_list(where.hosts));
  std::string text = join(parts, " ");
  const std::string place = where.place.empty() ? format_list(where.devices) : where.place;
  if (!place.empty()) text += (text.empty() ? "" : ": ") + place;
  return text;
}

std::string fix_in_words(const Fix& fix) {
  std::string text = fix.action;
  if (fix.verified) text += *fix.verified ? "  [re-ran with it: passed]" : "  [re-ran with it: still fails]";
  if (!fix.runs.empty())
    text += fmt::format(fmt::runtime(fix.verified ? "  ({})" : "  [not proven: {}]"), fix.runs);
  return fix.cost.empty() ? text : text + "  " + fix.cost;
}

std::string status_in_a_word(const Trial& trial) {
  constexpr std::array kWords{"ok", "FAIL", "HANG", "CRASH", "skipped"};
  return trial.mismatches.empty() ? kWords[static_cast<std::size_t>(trial.status)] : "WRONG";
}

std::string outcome_in_words(const Trial& trial) {
  if (!trial.mismatches.empty()) {
    const Mismatch& first = trial.mismatches[0];
    return fmt::format("in {} at {}, rank {}", trial.collective, format_size(first.bytes), first.rank);
  }
  return trial.stop && trial.failed() ? describe(*trial.stop) : trial.detail;
}

std::string tally_in_words(const Report& report) {
  std::vector<std::string> counts;
  const auto count = [&](const char* noun, auto matches) {
    const auto found = std::count_if(report.findings.begin(), report.findings.end(), matches);
    if (found > 0) counts.push_back(count_of(static_cast<std::size_t>(found), noun));
  };
  count("failure", [](const Finding& f) { return f.severity == Severity::fail && !f.waived; });
  count("warning", [](const Finding& f) { return f.severity == Severity::warn && !f.waived; });
  count("waiver", [](const Finding& f) { return f.waived; });
  return join(counts, ", ");
}

std::string coverage_in_words(const Coverage& coverage) {
  std::vector<std::string> counts;
  for (const Dimension dimension : kDimensions) {
    const auto found = coverage.values.find(std::string(name_of(dimension)));
    if (found != coverage.values.end()) counts.push_back(count_of(found->second.size(), found->first));
  }
  const auto sizes = coverage.values.find(std::string(name_of(Dimension::size)));
  const bool huge =
      sizes != coverage.values.end() && std::ranges::count(sizes->second, name_of(SizeClass::huge)) > 0;
  return fmt::format("{} covered {}{}, in {} of {} pairs of values.",
                     count_of(coverage.cases, "generated case"), join(counts, ", "),
                     huge ? " with counts above 2^31" : "", coverage.pairs, coverage.possible_pairs);
}

std::string trial_in_words(const Trial& trial) {
  std::string name = path_name(trial);
  if (trial.is_sweep()) name += " " + trial.collective;
  if (trial.purpose == Purpose::fix) name += " again with " + format_settings(trial.settings);
  if (trial.purpose == Purpose::narrow) name += " on " + format_ranks(trial.ranks);
  return name;
}

bool closes_the_gate(const Finding& finding, const Options& options) {
  return !finding.waived &&
         (finding.severity == Severity::fail || (finding.severity == Severity::warn && options.strict));
}

}  // namespace colldiag::render
