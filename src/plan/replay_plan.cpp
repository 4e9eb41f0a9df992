#include "colldiag/plan/replay_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <set>

#include "colldiag/base/error.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"

namespace colldiag::plan {
namespace {

constexpr std::size_t kMaxDistinctCalls = 128;

/// With a sum and an average, each out of place and in place.
constexpr int kVariants = 4;

/// Of one rank. The ranks meet before each round, which tells rank 0 that they make progress.
constexpr int kCallsOfRound = 16;
constexpr int kMaxRounds = 128;

/// One pass through the job's calls ends after this long.
constexpr double kLongestPassS = 20;

/// The recorded calls that differ at most in their ranks.
struct DistinctCall {
  std::vector<const logs::TimedCall*> calls;
  std::uint64_t bytes = 0;
};

int size_of_group(const ReplayCall& call, const std::vector<ReplayGroup>& groups) {
  return static_cast<int>(groups[static_cast<std::size_t>(call.group)].size());
}

std::uint64_t bytes_in(const ReplayCall& call, const std::vector<ReplayGroup>& groups) {
  return message_bytes(call.collective, call.type, call.count, size_of_group(call, groups));
}

/// "allgather 262400 x float on 4 ranks", "send 1024 x bfloat16".
std::string replay_name(const ReplayCall& call, const std::vector<ReplayGroup>& groups) {
  return call.receiver ? call.words()
                       : fmt::format("{} on {} ranks", call.words(), size_of_group(call, groups));
}

/// No source records the reduction or the placement, so a call's repeats take turns with them.
ReplayCall variant_of(ReplayCall call, int repeat, bool may_average) {
  const bool is_float = call.type >= DataType::f16 && call.type <= DataType::bf16;
  if (repeat % 2 == 1 && may_average && is_float && reduces(call.collective)) call.reduction = Reduction::avg;
  call.in_place = repeat / 2 % 2 == 1 && works_in_place(call.collective);
  return call;
}

/// Puts each call into the first round that has room on all its ranks, and keeps each rank's order.
void append_in_rounds(const std::vector<ReplayCall>& calls, const std::vector<ReplayGroup>& groups,
                      SweepCase& swept) {
  std::map<int, int> next_places;
  const int first_place = swept.rounds * kCallsOfRound;
  for (ReplayCall call : calls) {
    const std::vector<int> ranks = ranks_in(call, groups);
    for (const int rank : ranks)
      call.round =
          std::max(call.round, next_places.try_emplace(rank, first_place).first->second / kCallsOfRound);
    for (const int rank : ranks)
      next_places[rank] = std::max(next_places[rank], call.round * kCallsOfRound) + 1;
    call.number = static_cast<std::uint32_t>(swept.calls.size());
    swept.rounds = std::max(swept.rounds, call.round + 1);
    swept.calls.push_back(call);
  }
}

SweepCase timed_case(const std::string& name, const DistinctCall& distinct,
                     const std::vector<ReplayGroup>& groups, bool may_average) {
  const ReplayCall& any = distinct.calls[0]->call;
  SweepCase swept{.name = name,
                  .collective = any.collective,
                  .datatypes = {any.type},
                  .sizes = {distinct.bytes},
                  .coverage = true};
  for (int repeat = 0; repeat < kVariants; ++repeat) {
    std::set<std::tuple<int, int, std::optional<int>>> seen;
    std::vector<ReplayCall> calls;
    for (const logs::TimedCall* timed : distinct.calls) {
      const ReplayCall& call = timed->call;
      if (seen.emplace(call.group, call.root, call.receiver).second)
        calls.push_back(variant_of(call, repeat, may_average));
    }
    append_in_rounds(calls, groups, swept);
  }
  return swept;
}

SweepCase case_in_order(const std::vector<ReplayCall>& calls, const std::vector<ReplayGroup>& groups,
                        double duration_s) {
  SweepCase swept{.name = "all calls in order",
                  .datatypes = {DataType::f32},
                  .sizes = {0},
                  .iterations = duration_s > 0 ? INT_MAX : 1,
                  .coverage = true,
                  .duration_s = duration_s > 0 ? duration_s : kLongestPassS};
  append_in_rounds(calls, groups, swept);
  const int dropped = std::max(0, swept.rounds - kMaxRounds);
  std::erase_if(swept.calls, [&](const ReplayCall& call) { return call.round < dropped; });
  for (ReplayCall& call : swept.calls) call.round -= dropped;
  swept.rounds -= dropped;
  return swept;
}

std::optional<double> median_time_us(const DistinctCall& distinct) {
  std::vector<double> times;
  for (const logs::TimedCall* timed : distinct.calls) {
    if (timed->lasted_us) times.push_back(*timed->lasted_us);
  }
  return times.empty() ? std::nullopt : std::optional(logs::quantile_of(times, 0.5));
}

/// By name. Of too many, those that moved the most data stay.
std::map<std::string, DistinctCall> distinct_calls(const Run& run, const logs::RecordedJob& job,
                                                   std::vector<Gap>& left_out) {
  std::map<std::string, DistinctCall> distinct;
  for (const logs::TimedCall& timed : job.calls) {
    DistinctCall& alike = distinct[replay_name(timed.call, job.groups)];
    alike.calls.push_back(&timed);
    alike.bytes = bytes_in(timed.call, job.groups);
  }
  ValueNames lacking;
  std::vector<std::pair<double, std::string>> by_data;
  for (const auto& [name, alike] : distinct) {
    const ReplayCall& call = alike.calls[0]->call;
    std::string why = why_lacking(run, call.collective);
    if (why.empty()) why = why_lacking(run, call.type);
    if (why.empty()) {
      by_data.emplace_back(static_cast<double>(alike.bytes) * static_cast<double>(alike.calls.size()), name);
    } else {
      lacking[why].push_back(name);
    }
  }
  std::ranges::sort(by_data, std::greater{});
  for (std::size_t i = kMaxDistinctCalls; i < by_data.size(); ++i)
    lacking[fmt::format("only the {} distinct calls that moved most data are made", kMaxDistinctCalls)]
        .push_back(by_data[i].second);
  for (const auto& [why, names] : lacking) {
    left_out.push_back({"the replay of " + format_list(names, 2), why});
    for (const std::string& name : names) distinct.erase(name);
  }
  return distinct;
}

}  // namespace

Replay describe_replay(const Run& run, const logs::RecordedJob& job, const std::string& path,
                       double duration_s) {
  if (job.size != run.launch.size)
    throw InputError(fmt::format(
        "the {} in '{}' are of a job with {}, and this check has {}; start it as that job was started",
        job.source, printable(path), count_of(static_cast<std::size_t>(job.size), "rank"), run.launch.size));
  std::set<int> groups;
  bool any_reduces = false;
  bool any_transfer = false;
  for (const logs::TimedCall& timed : job.calls) {
    groups.insert(timed.call.group);
    any_reduces = any_reduces || reduces(timed.call.collective);
    any_transfer = any_transfer || timed.call.receiver;
  }
  Replay replay{printable(path), job.source, groups.size(), job.calls.size(), job.lacked, duration_s};
  const auto mismatch = std::ranges::find_if(job.mismatches, &CallMismatch::certain);
  if (mismatch != job.mismatches.end()) replay.mismatch = *mismatch;
  if (any_reduces)
    replay.lacked.emplace_back(only_sums_run(run) ? "the reduction (sum is used)"
                                                  : "the reduction (sum is used, and for floats also avg)");
  if (any_transfer) replay.lacked.emplace_back("which sends and receives were grouped (each is made alone)");
  replay.lacked.emplace_back("the buffers (aligned ones are used, in place and out of place)");
  return replay;
}

ReplayPlan plan_replay(const Run& run, const logs::RecordedJob& job) {
  ReplayPlan replay{plan_nccl(run, Transport::defaults, all_ranks(run))};
  SweepPlan& plan = replay.sweep;
  plan.job = JobKind::nccl_replay;
  plan.method.average = 2;  // the rank that came last has not waited
  plan.groups.resize(job.groups.size());
  if (plan.skip_reason.empty() && std::ssize(plan.ranks) != job.size)
    plan.skip_reason = "some ranks are missing";
  if (!plan.skip_reason.empty()) return replay;

  const bool may_average = !only_sums_run(run);
  const std::map<std::string, DistinctCall> distinct = distinct_calls(run, job, replay.left_out);
  std::map<std::string, int> repeats;
  std::vector<ReplayCall> in_order;
  for (const logs::TimedCall& timed : job.calls) {
    const std::string name = replay_name(timed.call, job.groups);
    const auto alike = distinct.find(name);
    if (alike == distinct.end()) continue;
    if (!repeats.contains(name)) {
      plan.cases.push_back(timed_case(name, alike->second, job.groups, may_average));
      if (const std::optional<double> time_us = median_time_us(alike->second))
        replay.job_times_us[name] = *time_us;
    }
    in_order.push_back(variant_of(timed.call, repeats[name]++, may_average));
    const auto group = static_cast<std::size_t>(timed.call.group);
    if (plan.groups[group].empty()) plan.groups[group] = job.groups[group];
  }
  if (in_order.empty()) {
    plan.skip_reason = "none of its calls can be made here";
  } else {
    plan.cases.push_back(case_in_order(in_order, job.groups, run.replay.value().duration_s));
  }
  return replay;
}

std::vector<int> ranks_in(const ReplayCall& call, const std::vector<ReplayGroup>& groups) {
  const ReplayGroup& group = groups[static_cast<std::size_t>(call.group)];
  if (!call.receiver) return group;
  return {group[static_cast<std::size_t>(call.root)], group[static_cast<std::size_t>(*call.receiver)]};
}

SweepCase case_to_narrow(const SweepPlan& replay, const Trial& trial) {
  constexpr int kCallsAfterStop = 16;
  const auto same = std::ranges::find(replay.cases, trial.collective, &SweepCase::name);
  const std::vector<ReplayCall>& calls = (same == replay.cases.end() ? replay.cases.at(0) : *same).calls;
  const auto bytes_of = [&](const ReplayCall& call) { return bytes_in(call, replay.groups); };
  // Of calls that stopped back to back, the largest stands for all.
  const ReplayCall call =
      trial.mismatches.empty() ? std::ranges::max(calls, {}, bytes_of) : trial.mismatches[0].call.value();
  return {.name = replay_name(call, replay.groups),
          .collective = call.collective,
          .datatypes = {call.type},
          .sizes = {bytes_of(call)},
          .iterations = kCallsAfterStop,
          .coverage = true,
          .shape =
              CallShape{call.collective, call.type, call.reduction, call.root == 0 ? Root::first : Root::last,
                        call.in_place ? Placement::in_place : Placement::out_of_place},
          .count = call.count};
}

}  // namespace colldiag::plan
