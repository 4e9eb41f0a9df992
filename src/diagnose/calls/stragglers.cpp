#include <fmt/format.h>
#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"
#include "colldiag/diagnose/calls/waits.hpp"

namespace colldiag::diagnose {
namespace {

/// A rank is late for one group because it waits in another.
bool waits_in_another_group(const JobCalls& job, const Lateness& own) {
  return std::ranges::any_of(job.late, [&](const Lateness& other) {
    if (other.call.group == own.call.group || other.rank == own.rank || other.late_s < own.late_s / 2)
      return false;
    const auto group = std::ranges::find(job.groups, other.call.group, &CallGroup::name);
    const auto is_late_there = [&](const Lateness& row) {
      return row.rank == own.rank && row.call.group == other.call.group;
    };
    return group != job.groups.end() && std::ranges::count(group->ranks, own.rank) != 0 &&
           std::ranges::none_of(job.late, is_late_there);
  });
}

}  // namespace

void add_slowdowns(const Run& run, Findings& findings) {
  constexpr std::size_t kLinesShown = 6;
  for (const JobCalls& job : run.calls) {
    // The rank behind a slow connection is late too.
    if (auto slow = find_faulty_link(job, false)) return findings.add(std::move(*slow));
    std::vector<Lateness> rows;
    std::ranges::copy_if(job.late, std::back_inserter(rows),
                         [&](const Lateness& row) { return !waits_in_another_group(job, row); });
    if (rows.empty()) continue;
    std::ranges::sort(rows, std::greater{}, &Lateness::share);
    std::vector<int> ranks;
    std::vector<std::string> evidence;
    for (const Lateness& row : rows) {
      ranks.push_back(row.rank);
      if (evidence.size() == kLinesShown) continue;
      evidence.push_back(fmt::format(
          "{} came about {:.2f} s after the others {} times{}", name_ranks(job, {row.rank}), row.late_s,
          row.times, row.call.operation.empty() ? "" : ", last to " + describe_call(job, row.call)));
    }
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    const RankCalls* slowest = job.find(rows[0].rank);
    Finding finding{.id = "straggler",
                    .kind = ranks.size() == 1 ? Kind::cause : Kind::suspect,
                    .severity = Severity::warn,
                    .summary = fmt::format(
                        "{} {} about {:.2f} s late, step after step; the others wait for {:.0f}% of the time",
                        name_ranks(job, ranks), ranks.size() == 1 ? "is" : "are, at worst,", rows[0].late_s,
                        100 * rows[0].share),
                    .where = where_in_job(run, job, ranks),
                    .evidence = std::move(evidence),
                    .next_step = fmt::format(
                        "profile it with `{} record`; if its code and data are like the others', run "
                        "`colldiag` on its host to find a throttled GPU or a wrong CPU binding",
                        slowest == nullptr || slowest->is_python ? "py-spy" : "perf")};
    // One sample of a rank that only computes, or is just then in a collective, says nothing of why it is
    // late.
    if (slowest != nullptr && rows[0].on_gpu == true) {
      finding.summary += "; it enqueues its calls in time, and its GPU gets to them late";
      if (!slowest->gpu.empty()) finding.where.devices = {slowest->gpu};
      finding.next_step = fmt::format(
          "if its GPU has no more work than the others, test it with `colldiag --profile burn-in` on {}",
          slowest->host);
    } else if (slowest != nullptr && slowest->delay >= Delay::swapping && slowest->delay < Delay::gpu_work) {
      add_reason(*slowest, name_ranks(job, {slowest->rank}), finding);
    } else if (rows[0].on_gpu == false) {
      finding.summary += "; its CPU enqueues the calls late";
    }
    return findings.add(std::move(finding));
  }
}

}  // namespace colldiag::diagnose
