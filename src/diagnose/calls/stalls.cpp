#include "colldiag/diagnose/calls/stalls.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/calls/stall_findings.hpp"

namespace colldiag::diagnose {
namespace {

/// Decides which ranks are at fault.
class StallJudge : public StallFindings {
 public:
  using StallFindings::StallFindings;

  std::optional<Finding> judge() const {
    if (job_.sampled > 0 && job_.observed_s < allowed_s_) return std::nullopt;
    if (auto link = find_faulty_link(job_, true)) return link;
    // A trace of a job that has ended may still show where ranks made different calls.
    if (job_.source == CallSource::traces && job_.sampled == 0 && job_.motion == Motion::paused &&
        job_.mismatches.empty())
      return std::nullopt;
    const RankList down = ranks_that([](const RankCalls& rank) { return rank.presence > Presence::silent; });
    if (!down.empty() && down.size() < job_.ranks.size()) return stalled(down, true);
    if (!job_.mismatches.empty() && (job_.motion != Motion::moving || job_.source == CallSource::dumps ||
                                     job_.source == CallSource::traces))
      return differing(job_.mismatches[0]);
    if (job_.motion == Motion::paused && job_.sampled > 0) return all_idle();
    if (waits_.empty() || job_.motion == Motion::moving || job_.motion == Motion::paused) return std::nullopt;
    std::optional<Finding> finding;
    for (const auto step : {&StallJudge::absent_ranks, &StallJudge::ranks_left_in_a_call,
                            &StallJudge::only_ranks_not_waiting, &StallJudge::cycle}) {
      if (!finding) finding = (this->*step)();
    }
    if (!finding && (job_.source == CallSource::dumps || job_.source == CallSource::traces))
      finding = finding_at(
          "hang", Kind::symptom, {},
          std::ssize(job_.ranks) < job_.size || job_.source == CallSource::dumps
              ? fmt::format("ranks wait in calls, and there are too few {} to show which is at fault",
                            name_of(job_.source))
              : "ranks wait in calls, and none stands out");
    // Blocked for a few seconds, a job may be at rest. After the time that the user allows, it is stuck.
    if (finding && job_.motion == Motion::unknown &&
        (allowed_s_ == 0 || job_.source != CallSource::processes)) {
      finding->kind = std::max(finding->kind, Kind::suspect);
      finding->severity = Severity::warn;
      if (job_.source == CallSource::ras)
        finding->next_step =
            "a running job shows differing counts too: give explain a second RAS answer, or run `colldiag "
            "attach` beside the job";
    }
    return finding;
  }

 private:
  /// Ranks are often ended before they print, and people paste parts of logs.
  bool too_many_for_a_log(std::size_t silent) const {
    return job_.source == CallSource::logs && silent > std::max<std::size_t>(1, job_.ranks.size() / 4);
  }

  bool lacks_traces() const {
    return job_.source == CallSource::traces && std::ssize(job_.ranks) < job_.size;
  }

  /// One rank waits, and the rest of the job has gone exactly as far as the rank that it waits for.
  std::optional<Finding> extra_call(const RankList& idle) const {
    const auto may_yet_call = [&](const RankCalls& rank) {
      return rank.working || (job_.source == CallSource::traces && has_enqueued_more(rank)) ||
             (rank.delay == Delay::kernel && rank.unfinished.empty() && job_.source == CallSource::traces);
    };
    if (waiting_.size() != 1 || job_.ranks.size() < 3 || std::ranges::any_of(job_.ranks, may_yet_call) ||
        job_.source == CallSource::logs || job_.source == CallSource::processes || lacks_traces() ||
        waits_[0].call.peer)
      return std::nullopt;
    const auto calls_made = [](const RankCalls& rank) {
      std::int64_t total = 0;
      for (const auto& [group, count] : rank.entered) total += count;
      return total;
    };
    const RankCalls& waiter = *job_.find(*waiting_.begin());
    const std::int64_t usual = calls_made(*job_.find(idle[0]));
    const RankList unusual = ranks_that([&](const RankCalls& rank) { return calls_made(rank) != usual; });
    if (unusual != RankList{waiter.rank} || job_.motion == Motion::unknown) return std::nullopt;
    return finding_at("collective-mismatch", Kind::suspect, unusual,
                      fmt::format("{} made a call that no other rank made: {}", name_ranks(job_, unusual),
                                  describe_call(job_, waits_[0].call)));
  }

  /// A frozen or dead rank leaves no dump, but neither does one whose file was lost. It is a suspect only if
  /// it is the one without, and no call that it must have entered or that others must enter explains the
  /// waits.
  bool only_dump_may_be_the_culprits() const {
    const std::size_t out_of_order =
        ranks_that([](const RankCalls& rank) { return rank.departure && !rank.unfinished.empty(); }).size();
    return missing_dumps_ == 1 && ranks_in_cycles(waits_).empty() &&
           (out_of_order == 0 || out_of_order == waiting_.size()) &&
           std::ranges::all_of(waits_, [](const Wait& wait) { return wait.finished.empty(); });
  }

  /// Those that are waited for, and are in no call.
  std::optional<Finding> absent_ranks() const {
    RankList idle = ranks_that(
        [&](const RankCalls& rank) { return awaited_.contains(rank.rank) && rank.unfinished.empty(); });
    const auto is_silent = [&](int rank) { return job_.find(rank)->presence == Presence::silent; };
    const auto silent = static_cast<std::size_t>(std::ranges::count_if(idle, is_silent));
    // If many ranks are silent, their files are more likely missing than they.
    if (!is_minority(silent) || too_many_for_a_log(silent) ||
        (missing_dumps_ > 0 && (silent < idle.size() || !only_dump_may_be_the_culprits())))
      std::erase_if(idle, is_silent);
    // One rank that waits alone may as well have made an extra call.
    if (idle.empty() || (missing_dumps_ > 0 && waiting_.size() == 1 && !is_silent(idle[0])))
      return std::nullopt;
    if (auto extra = extra_call(idle)) return extra;
    if (!is_minority(idle.size()) && (job_.motion == Motion::unknown || job_.source == CallSource::logs))
      return std::nullopt;
    // RAS does not count sends and receives. A rank that waits in one polls its GPU, and so uses the CPU. And
    // ranks may wait for one that works in ways that no source shows.
    if (job_.source != CallSource::traces || is_inferred())
      idle = preferring(
          idle, [](const RankCalls& rank) { return !rank.activity.empty() && rank.delay != Delay::kernel; });
    // A rank that has enqueued the call may be held up by one that has not.
    if (job_.source == CallSource::traces)
      idle = preferring(idle, [](const RankCalls& rank) {
        return rank.delay != Delay::kernel && !has_enqueued_more(rank);
      });
    idle =
        preferring(idle, [](const RankCalls& rank) { return rank.working && rank.delay != Delay::unknown; });
    idle = preferring(idle, [](const RankCalls& rank) { return !rank.working; });
    const bool by_inference = is_inferred() || (job_.source == CallSource::logs && is_silent(idle[0]));
    return stalled(idle, idle.size() == 1 && !by_inference);
  }

  /// Those that are in a call which all its members have entered, so that they wait for no program.
  std::optional<Finding> ranks_left_in_a_call() const {
    RankList stuck;
    const Wait* common = nullptr;
    for (const Wait& wait : waits_) {
      const auto group = std::ranges::find(job_.groups, wait.call.group, &CallGroup::name);
      const auto is_held_up = [&](int rank) { return held_up_.contains(rank); };
      if (group == job_.groups.end() || !group->complete || std::ranges::any_of(wait.waiting, is_held_up))
        continue;
      if (wait.finished.empty()) {
        common = common != nullptr ? common : &wait;
      } else if (missing_dumps_ == 0 && wait.finished.size() < wait.waiting.size() &&
                 std::ranges::none_of(wait.finished, [&](int rank) { return waiting_.contains(rank); })) {
        Finding finding = finding_at("collective-mismatch", Kind::suspect, wait.finished,
                                     fmt::format("{} finished a call in which all others are stuck, as it "
                                                 "would after making other calls than they",
                                                 name_ranks(job_, wait.finished)));
        finding.next_step =
            "give explain the Flight Recorder dumps, which show the first call that differs; if none does, "
            "test the hosts with `mpirun ... colldiag`";
        return finding;
      } else {
        stuck.insert(stuck.end(), wait.waiting.begin(), wait.waiting.end());
      }
    }
    std::ranges::sort(stuck);
    stuck.erase(std::unique(stuck.begin(), stuck.end()), stuck.end());
    if (!stuck.empty() && is_minority(stuck.size()) && missing_dumps_ == 0) return stalled(stuck, false);
    if (!stuck.empty()) return data_not_arrived(stuck);
    const auto is_silent = [](const RankCalls& rank) { return rank.presence == Presence::silent; };
    if (common == nullptr || std::ranges::any_of(job_.ranks, is_silent)) return std::nullopt;
    return inside_one_call(*common);
  }

  /// For groups whose members are unknown.
  std::optional<Finding> only_ranks_not_waiting() const {
    const RankList rest = ranks_that(
        [&](const RankCalls& rank) { return !waiting_.contains(rank.rank) && rank.unfinished.empty(); });
    if (rest.empty() || !is_minority(rest.size()) || too_many_for_a_log(rest.size()) ||
        job_.source == CallSource::ras || missing_dumps_ > 0 || lacks_traces())
      return std::nullopt;
    return stalled(preferring(rest, [](const RankCalls& rank) { return rank.presence == Presence::silent; }),
                   false);
  }

  std::optional<Finding> cycle() const {
    const RankList members = ranks_in_cycles(waits_);
    if (members.empty() || job_.motion == Motion::unknown || job_.source == CallSource::logs)
      return std::nullopt;
    RankList odd = preferring(members, [](const RankCalls& rank) { return rank.departure.has_value(); });
    const bool by_order = odd.size() == 1 && members.size() > 1;
    if (!by_order && missing_dumps_ > 0) return std::nullopt;
    std::map<int, std::size_t> fellow_waiters;
    for (const Wait& wait : waits_) {
      for (const int rank : wait.waiting)
        fellow_waiters[rank] = std::max(fellow_waiters[rank], wait.waiting.size());
    }
    const std::size_t fewest =
        fellow_waiters[*std::ranges::min_element(odd, {}, [&](int rank) { return fellow_waiters[rank]; })];
    odd = preferring(odd, [&](const RankCalls& rank) { return fellow_waiters[rank.rank] == fewest; });
    std::string summary = name_ranks(job_, members) + " wait for one another in different calls";
    if (by_order) {
      summary += fmt::format(", since {} left its usual order with {}", name_ranks(job_, odd),
                             describe_call(job_, *job_.find(odd[0])->departure));
    } else if (odd.size() < members.size()) {
      summary += fmt::format("; the fewest are in that of {}", name_ranks(job_, odd));
    }
    return finding_at("collective-mismatch", by_order ? Kind::cause : Kind::suspect, odd, summary);
  }
};

}  // namespace

Where where_in_job(const Run& run, const JobCalls& job, const std::vector<int>& ranks) {
  Where where;
  std::set<std::string> hosts;
  for (const int number : ranks) {
    const RankCalls* rank = job.find(number);
    const auto logged = std::ranges::lower_bound(run.logs.ranks, number, {}, &LoggedRank::rank);
    const bool is_logged = logged != run.logs.ranks.end() && logged->rank == number;
    hosts.insert(is_logged ? logged->host : rank != nullptr ? rank->host : "");
    if (number < kFirstUnnumbered) where.ranks.push_back(number);
  }
  hosts.erase("");
  where.hosts.assign(hosts.begin(), hosts.end());
  return where;
}

std::optional<Finding> find_stall(const Run& run) {
  const auto weakness = [](const Finding& finding) {
    // To the sources that count calls, the rank behind a dead connection looks stalled.
    return std::tuple(finding.id != "connection-stalled" || finding.kind != Kind::cause, finding.id == "hang",
                      finding.severity, finding.id != "connection-stalled" && finding.id != "kernel-stuck",
                      finding.kind);
  };
  std::optional<Finding> best;
  for (const JobCalls& job : run.calls) {
    std::optional<Finding> finding = StallJudge(run, job).judge();
    if (finding && (!best || weakness(*finding) < weakness(*best))) best = std::move(finding);
  }
  return best;
}

}  // namespace colldiag::diagnose
