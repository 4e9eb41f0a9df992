#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"
#include "colldiag/diagnose/rules.hpp"
#include "colldiag/diagnose/trials/transport_check.hpp"

namespace colldiag::diagnose {
namespace {

constexpr std::size_t kQuotedLogLines = 3;

std::string corruption_text(const Mismatch& mismatch) {
  switch (mismatch.look) {
    case Corruption::never_written:
      return "never written";
    case Corruption::flipped_bits:
      return std::has_single_bit(mismatch.flipped_mask)
                 ? fmt::format("bit {} flipped", std::countr_zero(mismatch.flipped_mask))
                 : fmt::format("flipped bits (mask {:#x})", mismatch.flipped_mask);
    case Corruption::share_missing:
      return mismatch.missing_rank ? fmt::format("rank {}'s share is missing", *mismatch.missing_rank)
                                   : "a rank's share is missing";
    case Corruption::nan:
      return "NaN";
    case Corruption::misplaced:
      return fmt::format("data that belongs at offset {}", mismatch.belongs_at.value_or(0));
    case Corruption::stale:
      return "an earlier call's result";
    case Corruption::past_end:
      return "memory after the output was overwritten";
    case Corruption::input_changed:
      return "the input was overwritten";
    case Corruption::other:
      break;
  }
  return "no known pattern";
}

/// The trial's name; where that stands for several calls, the call's own.
std::string call_text(const Trial& trial, const Mismatch& mismatch) {
  if (!mismatch.call) return trial.collective;
  const ReplayCall& call = *mismatch.call;
  return reduces(call.collective) ? fmt::format("{} {}", call.words(), name_of(call.reduction))
                                  : call.words();
}

std::string mismatch_text(const Trial& trial, const Mismatch& mismatch) {
  return fmt::format("{}, {} of {} ({}{}), rank {}: {} from offset {}; expected {}, got {}; {}",
                     path_name(trial), call_text(trial, mismatch), format_size(mismatch.bytes),
                     name_of(mismatch.datatype), mismatch.in_place ? ", in place" : "", mismatch.rank,
                     count_of(mismatch.count, "wrong element"), mismatch.first_offset, mismatch.expected,
                     mismatch.actual, corruption_text(mismatch));
}

void report_wrong_data(const Run& run, const Trial& trial, Findings& findings) {
  // Where a share is missing, the rank at fault is the one that lost it, not those that saw it.
  std::vector<int> seen_on;
  std::vector<int> lost_by;
  for (const Mismatch& mismatch : trial.mismatches) {
    seen_on.push_back(mismatch.rank);
    if (mismatch.missing_rank) lost_by.push_back(*mismatch.missing_rank);
  }
  std::vector<int> ranks = lost_by.empty() ? seen_on : lost_by;
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  const Mismatch& first = trial.mismatches[0];
  std::vector<std::string> evidence{mismatch_text(trial, first)};
  for (const Point& point : trial.points) {
    if (point.wrong_calls == 0 || evidence.size() > 1) continue;
    evidence.push_back(fmt::format(
        "{} of {} calls {} were wrong{}", point.wrong_calls, point.checked_calls,
        first.call ? fmt::format("in '{}'", trial.collective) : "at " + format_size(point.bytes),
        point.algorithm.empty() ? "" : fmt::format("; NCCL used {}/{}", point.algorithm, point.protocol)));
  }
  const bool on_gpu = trial.backend != Backend::mpi;
  findings.add(
      {.id = "wrong-data",
       .summary = fmt::format("{} gave wrong results on {} ({}): {}", call_text(trial, first),
                              format_ranks(seen_on), path_name(trial), corruption_text(first)),
       .where = on_gpu ? where_gpus(run, ranks) : where_ranks(run, ranks),
       .evidence = evidence,
       .next_step = on_gpu ? "do not train here; --profile burn-in tells a faulty GPU from a faulty path"
                           : "do not train here; test this host's memory, and try another MPI transport",
       .jobs = {trial.job},
       .subject = std::string(name_of(trial.backend))});
}

std::string stop_text(const Trial& trial) {
  return fmt::format("{}{} {} {}: {}", path_name(trial), trial.shape ? " " + trial.collective : "",
                     trial.status == Status::hang    ? "hung"
                     : trial.status == Status::crash ? "crashed"
                                                     : "failed",
                     describe(*trial.stop), trial.stop->error);
}

void report_stop(const Run& run, const Trial& trial, Findings& findings) {
  const Stop& stop = *trial.stop;
  const Severity severity = severity_in(run, trial.job);
  if (Finding* cause = findings.cause_of(trial.job, severity)) {
    const bool told =
        std::any_of(cause->evidence.begin(), cause->evidence.end(),
                    [&](const std::string& line) { return line.starts_with(path_name(trial)); });
    if (!told) cause->evidence.push_back(stop_text(trial));
    return;
  }
  const bool hung = trial.status == Status::hang;
  const bool all_alike = stop.ranks.size() > 1 && stop.ranks.size() == trial.ranks.size();
  Finding finding{
      .id = hung ? FindingId("hang") : FindingId("worker-crash"),
      .kind = Kind::symptom,
      .severity = severity,
      .summary = stop_text(trial),
      .where = trial.backend == Backend::mpi || trial.backend == Backend::tcp ? where_ranks(run, stop.ranks)
                                                                              : where_gpus(run, stop.ranks),
      .evidence = {fmt::format(
          "{}, {}, phase '{}': {}", path_name(trial), trial.collective, name_of(stop.phase),
          all_alike ? "all ranks stopped at the same point" : format_ranks(stop.ranks) + " stopped first")},
      .next_step =
          trial.backend == Backend::mpi
              ? "try another MPI layer (--mca pml ob1, or --mca btl self,tcp), and read that host's dmesg"
              : "run 'dmesg | colldiag explain -' on that host; then --profile burn-in, which tells a faulty "
                "GPU from software",
      .jobs = {trial.job},
      .subject = std::string(name_of(trial.backend))};
  for (std::size_t i = stop.log.size() - std::min(stop.log.size(), kQuotedLogLines); i < stop.log.size();
       ++i) {
    if (stop.log[i] != stop.error) finding.evidence.push_back("it printed: " + stop.log[i]);
  }
  // An NCCL job's stop stays a failure, since narrowing and the switch search report through it.
  const Finding* suspect = trial.backend == Backend::mpi ? findings.suspect_of(trial.job, severity) : nullptr;
  if (suspect != nullptr) {
    finding.severity = Severity::info;
    finding.summary += fmt::format("; this may follow from {}", suspect->id.name());
  }
  findings.add(std::move(finding));
}

void report_wrong_transport(const Run& run, const Trial& trial, Findings& findings) {
  findings.add({.id = "transport-mismatch",
                .severity = run.command == Command::sweep ? Severity::fail : Severity::warn,
                .summary = fmt::format("{} was not tested: {}", path_name(trial), trial.detail),
                .where = where_ranks(run, trial.ranks),
                .evidence = {fmt::format("with {}: {}", format_settings(trial.settings), trial.detail)},
                .jobs = {trial.job}});
}

}  // namespace

void diagnose_trials(const Run& run, Findings& findings) {
  if (run.command == Command::explain || run.command == Command::run)
    return;  // its trials are tables from logs, which the log rules judge
  for (const auto& [job, links] : run.stalled) {
    std::optional<Finding> finding = find_faulty_link({.links = links}, true);
    const Severity severity = severity_in(run, job);
    if (!finding) continue;
    if (Finding* cause = findings.cause_of(job, severity)) {
      cause->evidence.push_back(finding->evidence[0]);
      continue;
    }
    finding->severity = severity;
    finding->jobs = {job};
    findings.add(std::move(*finding));
  }
  for (const Trial& trial : run.trials) {
    const bool own_rules = !trial.is_sweep();
    if (!trial.failed() || (own_rules && findings.mentions(trial.job))) continue;
    // Wrong data counts wherever it shows, but a retry's only if it is news.
    if (!trial.mismatches.empty() && (!trial.is_retry() || findings.find("wrong-data") == nullptr))
      report_wrong_data(run, trial, findings);
    if (trial.is_retry()) continue;
    if (trial.stop) {
      report_stop(run, trial, findings);
    } else if (used_wrong_transport(trial)) {
      report_wrong_transport(run, trial, findings);
    } else if (trial.mismatches.empty()) {
      findings.add({.id = "worker-crash",
                    .kind = Kind::symptom,
                    .severity = severity_in(run, trial.job),
                    .summary = fmt::format("{} failed: {}", path_name(trial), trial.detail),
                    .where = where_ranks(run, trial.ranks),
                    .jobs = {trial.job}});
    }
  }
}

}  // namespace colldiag::diagnose
