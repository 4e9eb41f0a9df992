/// Adds to a failed case's finding the values that its variations showed to matter.

#include <algorithm>

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {
namespace {

/// "collective reducescatter and reduction (avg or max)".
std::string matters_in_words(const ValueNames& matters) {
  std::vector<std::string> parts;
  for (const Dimension dimension : kDimensions) {
    const auto found = matters.find(std::string(name_of(dimension)));
    if (found == matters.end()) continue;
    const std::string values = join(found->second, " or ");
    parts.push_back(found->first + " " +
                    (found->second.size() > 1 && matters.size() > 1 ? "(" + values + ")" : values));
  }
  return join(parts, " and ");
}

std::string reduction_in_words(const ReducedCase& reduced) {
  const std::string name = reduced.shape.words();
  if (reduced.variations.size() < 2) return fmt::format("{} was not reduced: {}", name, reduced.problem);
  return fmt::format(
      "{} ran again with one value changed, and {} of {} passed: {}{}", name,
      std::ranges::count(reduced.variations, false, &Variation::failed),
      count_of(reduced.variations.size() - 1, "variation"),
      reduced.matters.empty() ? "no single value matters" : "it needs " + matters_in_words(reduced.matters),
      reduced.problem.empty() ? "" : "; more may matter, since " + reduced.problem);
}

Finding* finding_of(const Trial& trial, Findings& findings) {
  const FindingId id = !trial.stop                    ? FindingId("wrong-data")
                       : trial.status == Status::hang ? FindingId("hang")
                                                      : FindingId("worker-crash");
  Finding* own = findings.find(id, std::string(name_of(Backend::nccl)));
  return own != nullptr ? own : findings.cause_of(trial.job, Severity::fail);
}

}  // namespace

void diagnose_reduced_cases(const Run& run, Findings& findings) {
  if (!run.coverage) return;
  const std::vector<const Trial*> trials = trials_of(run, JobKind::nccl_default);
  for (const ReducedCase& reduced : run.coverage->reduced) {
    const auto trial =
        std::ranges::find_if(trials, [&](const Trial* each) { return each->shape == reduced.shape; });
    Finding* finding = trial == trials.end() ? nullptr : finding_of(**trial, findings);
    if (finding == nullptr) continue;
    finding->evidence.insert(finding->evidence.begin(), reduction_in_words(reduced));
    if (run.coverage->reduced.size() == 1 && !reduced.matters.empty())
      finding->summary += "; it needs " + matters_in_words(reduced.matters);
  }
}

}  // namespace colldiag::diagnose
