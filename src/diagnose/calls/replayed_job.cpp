#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/waits.hpp"
#include "colldiag/diagnose/rules.hpp"

namespace colldiag::diagnose {

void diagnose_replayed_job(const Run& run, Findings& findings) {
  if (!run.replay || !run.replay->mismatch) return;
  Finding finding{
      .id = "collective-mismatch",
      .severity = Severity::warn,
      .summary =
          "the replayed job's ranks made different calls, which is a fault of the program and not of "
          "this machine; all ranks made each of them in the replay",
      .next_step = "colldiag explain " + shell_quote(run.replay->path)};
  for (const CallSide& side : run.replay->mismatch->sides)
    finding.evidence.push_back(
        fmt::format("{} called {}", format_ranks(side.ranks), describe_call({}, side.call)));
  findings.add(std::move(finding));
}

}  // namespace colldiag::diagnose
