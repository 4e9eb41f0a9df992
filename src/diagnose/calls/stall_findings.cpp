#include "colldiag/diagnose/calls/stall_findings.hpp"

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stalls.hpp"

namespace colldiag::diagnose {
namespace {

/// Most ranks, or a stage of a pipeline, may compute for this long while others wait, in a job with nothing
/// wrong.
constexpr double kLongestStepS = 30;

/// The command that prints a rank's stack, and where to type it.
std::string stack_command(const RankCalls& rank) {
  const std::string pid = rank.pid != 0 ? std::to_string(rank.pid) : "PID";
  return fmt::format(
             fmt::runtime(rank.is_python ? "`py-spy dump --native -p {}`" : "`gdb -p {} -batch -ex bt`"),
             pid) +
         (rank.host.empty() ? "" : " on " + rank.host);
}

}  // namespace

StallFindings::StallFindings(const Run& run, const JobCalls& job)
    : run_(run), job_(job), waits_(waits_of(job)) {
  for (const Wait& wait : waits_) {
    awaited_.insert(wait.awaited.begin(), wait.awaited.end());
    waiting_.insert(wait.waiting.begin(), wait.waiting.end());
    if (!wait.awaited.empty()) held_up_.insert(wait.waiting.begin(), wait.waiting.end());
  }
}

Finding StallFindings::finding_at(FindingId id, Kind kind, const RankList& ranks, std::string summary,
                                  std::vector<std::string> evidence) const {
  constexpr std::size_t kRanksShown = 2;
  constexpr std::size_t kLinesShown = 8;
  for (std::size_t i = 0; i < std::min(ranks.size(), kRanksShown) && id != "hang"; ++i) {
    const RankCalls* rank = job_.find(ranks[i]);
    if (std::string line = rank != nullptr ? describe_rank(job_, *rank) : ""; !line.empty())
      evidence.push_back(std::move(line));
  }
  for (const bool about_them : {true, false}) {
    for (const Wait& wait : waits_) {
      const auto listed = [&](int rank) { return std::ranges::binary_search(ranks, rank); };
      if (evidence.size() < kLinesShown && about_them == (std::ranges::any_of(wait.awaited, listed) ||
                                                          std::ranges::any_of(wait.waiting, listed)))
        evidence.push_back(describe_wait(job_, wait));
    }
  }
  if (evidence.empty()) evidence.push_back(summary);
  return {.id = id,
          .kind = kind,
          .summary = std::move(summary),
          .where = where_in_job(run_, job_, ranks),
          .evidence = std::move(evidence)};
}

Finding StallFindings::stalled(const RankList& ranks, bool sure) const {
  std::map<std::string, RankList> by_manner;
  for (const int rank : ranks) by_manner[how_it_stalled(*job_.find(rank))].push_back(rank);
  std::vector<std::string> parts;
  for (const auto& [manner, alike] : by_manner) parts.push_back(name_ranks(job_, alike) + " " + manner);
  std::string summary = join(parts, " and ");
  const auto others = static_cast<std::size_t>(
      std::ranges::count_if(waiting_, [&](int rank) { return !std::ranges::binary_search(ranks, rank); }));
  if (others > 0) summary += fmt::format(", while {} waited", count_of(others, "other rank"));
  if (job_.observed_s > 0 && others > 0) summary += fmt::format(" for {:.0f} s or more", job_.observed_s);
  if (ranks.size() > 1 && !sure) summary += "; the fault may be with any of them";
  Finding finding = finding_at("rank-stalled", sure ? Kind::cause : Kind::suspect, ranks, summary);
  const RankCalls& first = *job_.find(ranks[0]);
  const std::string pid = first.pid != 0 ? std::to_string(first.pid) : "PID";
  if (first.presence == Presence::stopped) {
    finding.fixes = {{.action = fmt::format("kill -CONT {} on {}, or detach the debugger", pid, first.host)}};
  } else if (first.presence != Presence::reported || !first.unfinished.empty()) {
    finding.next_step = fmt::format(
        "read the log of {}, and `dmesg -T` of its host for an Xid or an OOM kill", name_ranks(job_, ranks));
  } else if (job_.sampled > 0 && first.activity.empty()) {
    finding.kind = Kind::suspect;
    finding.next_step = fmt::format("run `colldiag attach` on {} to see whether it works or is stuck",
                                    first.host.empty() ? "its host" : first.host);
  } else {
    finding.next_step = fmt::format("see what {} does instead, while the job hangs: {}",
                                    name_ranks(job_, {ranks[0]}), stack_command(first));
    if (!first.is_python)
      finding.fixes = {{.action = "make every rank reach each collective, or abort the job with MPI_Abort"}};
    // A CUDA graph's call is seen only when the GPU reaches it.
    if (job_.source == CallSource::traces && first.activity.empty() && first.last &&
        (first.last->replayed || has_enqueued_more(first)))
      finding.fixes = {{.action = "find out whether its program or an earlier kernel holds it up: `colldiag "
                                  "attach` beside the job tells them apart"}};
  }
  if (first.presence == Presence::unresponsive || first.presence == Presence::gone ||
      (!first.unfinished.empty() && first.presence != Presence::stopped))
    finding.fixes = {
        {.action = "restart from the last checkpoint; if it is the same host again, leave that out",
         .kind = FixKind::workaround}};
  if (ranks.size() == 1 || first.delay != Delay::kernel)
    add_reason(first, ranks.size() == 1 ? "it" : name_ranks(job_, {first.rank}), finding);
  if (first.presence != Presence::reported) return finding;
  if (is_rendezvous()) finding.id = "rank-missing";
  if (ranks.size() == 1 && first.delay == Delay::kernel) finding.id = "kernel-stuck";
  if (first.delay == Delay::kernel) finding.kind = Kind::suspect;
  if (std::ranges::all_of(ranks, [&](int rank) { return job_.find(rank)->working; })) {
    finding.id = "straggler";
    finding.kind = Kind::suspect;
    const bool may_be_a_step =
        job_.observed_s < kLongestStepS && (first.delay == Delay::gpu_work || !is_minority(ranks.size()));
    finding.severity = may_be_a_step ? Severity::info : Severity::warn;
    finding.next_step =
        allowed_s_ > 0
            ? fmt::format("if that should have ended by now, `{} top -p {}` shows where the time goes",
                          first.is_python ? "py-spy" : "perf", pid)
            : "it works, and may only be slow: `colldiag attach --watch` tells whether the wait ends";
  }
  return finding;
}

std::optional<Finding> StallFindings::all_idle() const {
  RankList ranks = ranks_that([](const RankCalls& rank) { return rank.pid != 0 && !rank.activity.empty(); });
  if (ranks.empty()) return std::nullopt;
  const std::string who = is_alone()
                              ? name_ranks(job_, ranks) + " is stuck on the host, and not on the GPU: it has"
                              : "every rank has";
  ranks = preferring(ranks, [](const RankCalls& rank) { return rank.delay != Delay::unknown; });
  const RankCalls& first = *job_.find(ranks[0]);
  if (allowed_s_ == 0 && !is_alone() && first.delay == Delay::unknown) return std::nullopt;
  Finding finding = finding_at("job-stalled", Kind::suspect, ranks,
                               fmt::format("{} been idle for {:.0f} s or more{}", who, job_.observed_s,
                                           is_alone() ? "" : ", and none waits for another"));
  finding.next_step = "see what it waits for: " + stack_command(first);
  add_reason(first, is_alone() ? "it" : name_ranks(job_, {first.rank}), finding);
  if (first.delay == Delay::end_of_data)
    finding.fixes = {
        {.action = "end or join its threads and children before it exits, or make the threads daemons"}};
  if (allowed_s_ == 0) finding.severity = Severity::warn;
  if (first.delay == Delay::unknown || std::ssize(ranks) == job_.sampled) finding.where.ranks.clear();
  return finding;
}

Finding StallFindings::differing(const CallMismatch& mismatch) const {
  RankList odd;
  std::vector<std::string> evidence;
  const std::vector<CallSide>& sides = mismatch.sides;
  const bool has_majority = sides.size() > 1 && sides[0].ranks.size() > sides[1].ranks.size();
  for (const CallSide& side : sides) {
    evidence.push_back(name_ranks(job_, side.ranks) + " called " + describe_call(job_, side.call));
    if (!has_majority || &side != sides.data()) odd.insert(odd.end(), side.ranks.begin(), side.ranks.end());
  }
  if (sides.size() < 2 || odd.empty())
    return finding_at("collective-mismatch", Kind::suspect, {}, "the ranks made different calls");
  std::ranges::sort(odd);
  if (!has_majority) odd = preferring(odd, [](const RankCalls& rank) { return rank.departure.has_value(); });
  if (!has_majority && contains(sides[0].call.operation, "barrier")) odd = sides[0].ranks;
  if (!has_majority && contains(sides[1].call.operation, "barrier")) odd = sides[1].ranks;
  const bool is_open = !has_majority && missing_dumps_ > 0 && odd.size() > 1;
  const bool first_is_odd = !has_majority && std::ranges::count(sides[0].ranks, odd[0]) != 0;
  const CallSide& own = sides[first_is_odd ? 0 : 1];
  const CallSide& usual = sides[first_is_odd ? 1 : 0];
  const auto in_short = [&](const Call& call) {
    return own.call.operation == usual.call.operation
               ? fmt::format("{} #{} on {}", call.operation, call.number, call.data)
               : call.operation;
  };
  Finding finding =
      finding_at("collective-mismatch", mismatch.certain ? Kind::cause : Kind::suspect, odd,
                 fmt::format("{} called {} where {} called {}", name_ranks(job_, own.ranks),
                             in_short(own.call), name_ranks(job_, usual.ranks), in_short(usual.call)),
                 evidence);
  if (is_open) finding.where = {};
  if (contains(own.call.operation, "barrier")) {
    finding.summary += ", as a rank does that has come to the end of its data first";
    finding.fixes = {uneven_data_fix()};
  }
  return finding;
}

Finding StallFindings::data_not_arrived(const RankList& stuck) const {
  Finding finding = finding_at(
      "hang", Kind::symptom, stuck,
      fmt::format(
          "{} did not finish a call that all ranks have launched, so the fault is below the program: in a "
          "connection, a link or a GPU",
          name_ranks(job_, stuck)));
  finding.where.ranks.clear();
  finding.next_step =
      "while it hangs, `colldiag attach` on each host names a dead connection; afterwards, test those "
      "hosts with "
      "`mpirun ... colldiag --profile full`, and give explain their `dmesg -T`";
  return finding;
}

std::optional<Finding> StallFindings::inside_one_call(const Wait& wait) const {
  RankList ranks = wait.waiting;
  if (wait.call.peer) ranks = {std::min(ranks[0], *wait.call.peer), std::max(ranks[0], *wait.call.peer)};
  if (is_rendezvous()) return all_in_rendezvous(ranks);
  if (is_alone()) {
    Finding finding =
        finding_at("kernel-stuck", Kind::suspect, ranks,
                   fmt::format("{} has been stuck on the GPU, and not on the host, for {:.0f} s or more",
                               name_ranks(job_, ranks), job_.observed_s));
    finding.evidence.resize(1);
    add_reason(job_.ranks[0], "it", finding);
    return finding;
  }
  if (job_.sampled > 0 && job_.sampled < job_.size && is_inferred()) {
    Finding finding = finding_at(
        "hang", Kind::symptom, {},
        fmt::format("every rank that was seen has waited for {:.0f} s or more; the cause may be with the {} "
                    "that {} not",
                    job_.observed_s, count_of(static_cast<std::size_t>(job_.size - job_.sampled), "rank"),
                    job_.size - job_.sampled == 1 ? "was" : "were"));
    finding.next_step = "start `colldiag attach` once on each of the job's hosts";
    return finding;
  }
  if (job_.source == CallSource::processes) {
    Finding finding =
        finding_at("hang", Kind::symptom, {},
                   fmt::format("every rank has been blocked for {:.0f} s or more, and none stands out",
                               job_.observed_s));
    finding.next_step =
        "Flight Recorder dumps would show whether their calls differ; if they do not, test the hosts with "
        "`mpirun ... colldiag`";
    return finding;
  }
  // A log does not say how many ranks it lacks, nor a call without a number that it is the same one.
  if (job_.source == CallSource::logs && (wait.call.number == 0 || std::ssize(ranks) != run_.logs.world_size))
    return std::nullopt;
  Finding finding = finding_at("hang", Kind::symptom, ranks,
                               fmt::format("{} are all inside the same call, so the fault is below the "
                                           "program: in a GPU, a link or the network",
                                           name_ranks(job_, ranks)));
  finding.where.ranks.clear();
  if (job_.source == CallSource::traces)
    finding.evidence.emplace_back(
        "the traces show no stalled network connection; within NVLink or shared memory they can name none, "
        "and no "
        "GPU's kernel started or ended apart from the others");
  finding.next_step = fmt::format(
      "run `mpirun ... colldiag --profile full` on {}, and give explain their `dmesg -T`",
      finding.where.hosts.empty() ? "the hosts of those ranks" : format_list(finding.where.hosts, 16));
  return finding;
}

std::string StallFindings::how_it_stalled(const RankCalls& rank) const {
  switch (rank.presence) {
    case Presence::silent:
      return job_.source == CallSource::dumps ? "left no dump" : "printed no error";
    case Presence::unresponsive:
      return "stopped answering NCCL";
    case Presence::stopped:
      return "stopped on a signal or for a debugger";
    case Presence::gone:
      return rank.delay == Delay::end_of_data ? "has ended" : "died";
    case Presence::reported:
      break;
  }
  if (is_rendezvous()) return "has not joined the rendezvous";
  return rank.unfinished.empty() ? "did not enter the next collective"
                                 : "did not finish a call that others have finished";
}

Finding StallFindings::all_in_rendezvous(const RankList& ranks) const {
  const bool are_launchers = job_.size == 0;
  Finding finding =
      finding_at("rank-missing", Kind::suspect, {},
                 fmt::format("{} has waited for {:.0f} s or more for others to join the rendezvous",
                             are_launchers ? "torchrun has started no rank, and" : "every rank that was seen",
                             job_.observed_s));
  finding.next_step =
      "check that the launcher runs on every node, with the same --nnodes and endpoint, and that each can "
      "reach that endpoint";
  // Nodes may start minutes apart.
  if (allowed_s_ == 0) finding.severity = Severity::warn;
  if (are_launchers) finding.evidence = {describe_rank(job_, *job_.find(ranks[0]))};
  return finding;
}

}  // namespace colldiag::diagnose
