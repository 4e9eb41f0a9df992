#include "colldiag/check/network/group_sweeper.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "colldiag/base/text.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/plan/replay_plan.hpp"

namespace colldiag::check::network {
namespace {

constexpr double kMinTimeForRoundS = 6;
constexpr std::size_t kMaxNarrowSweepsKept = 8;

std::string how_it_failed(const Trial& trial) {
  if (!trial.mismatches.empty()) return "wrong data at " + format_size(trial.mismatches[0].bytes);
  const std::string word = trial.status == Status::fail ? "error" : std::string(name_of(trial.status));
  return trial.stop ? word + " " + describe(Stop{trial.stop->phase, trial.stop->operation, trial.stop->bytes})
                    : word;
}

/// Keeps the size at which data was most often wrong, with calls enough for that to show about eight times.
void focus_on_wrong_data(const Trial& trial, SweepCase& swept) {
  constexpr std::uint64_t kMaxCalls = 2000;
  const auto worst = std::ranges::max_element(trial.points, {}, &Point::wrong_calls);
  if (worst == trial.points.end() || worst->wrong_calls == 0) return;
  if (!swept.shape) swept.sizes = {worst->bytes};
  swept.datatypes = {worst->datatype};
  swept.last_size_optional = false;
  std::uint64_t calls = 0;
  std::uint64_t wrong = 0;
  for (const Point& point : trial.points) {
    calls += point.checked_calls;
    wrong += point.wrong_calls;
  }
  swept.iterations = static_cast<int>(std::min(kMaxCalls, 8 * calls / wrong));
}

}  // namespace

GroupSweeper::GroupSweeper(Context& context, const Trial& trial, double floor_gbs)
    : context_(context),
      floor_gbs_(floor_gbs),
      pattern_(plan::plan_search(plan::plan_default(context.run, trial.ranks), trial, context.nccl_start_s)) {
  pattern_.cases = plan::cases_of(pattern_);
  const auto same = std::ranges::find(pattern_.cases, trial.collective, &SweepCase::name);
  SweepCase swept = same == pattern_.cases.end() ? pattern_.cases.at(0) : *same;
  if (trial.job == JobKind::nccl_replay && context.recorded != nullptr)
    swept = plan::case_to_narrow(plan::plan_replay(context.run, *context.recorded).sweep, trial);
  focus_on_wrong_data(trial, swept);
  if (trial.status == Status::pass) {
    swept.sizes = {largest_point(trial)->bytes};
    swept.datatypes.resize(1);
    swept.last_size_optional = false;
  }
  pattern_.cases = {swept};
  pattern_.ranks.clear();
}

std::vector<GroupTest> GroupSweeper::operator()(const std::vector<plan::network::GroupPlan>& groups) {
  if (!context_.runner.cut_short().empty()) return give_up(context_.runner.cut_short());
  if (context_.runner.deadline().left_s() < kMinTimeForRoundS)
    return give_up("no time is left; raise --timeout");
  context_.progress("narrowing down: " + count_of(groups.size(), "smaller NCCL communicator"));
  const int round = ++context_.run.network.rounds;
  std::vector<plan::SweepPlan> plans;
  for (const plan::network::GroupPlan& group : groups) {
    plan::SweepPlan& plan = plans.emplace_back(pattern_);
    plan.ranks = group.ranks;
    plan.job = {JobKind::nccl_narrow, fmt::format("{}.{}", round, plans.size())};
    if (!group.test.nic.empty()) plan.settings["NCCL_IB_HCA"] = "=" + group.test.nic;
    for (const auto& [rank, nic] : group.nics) plan.rank_settings[rank]["NCCL_IB_HCA"] = "=" + nic;
  }
  std::vector<SweepResult> results = sweep_together(context_, plans);
  std::vector<GroupTest> tests;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const Trial& trial = results[i].trials.at(0);
    if (trial.status == Status::skipped) return give_up(trial.detail);
    tests.push_back(judge(groups[i].test, trial));
    if (!results[i].passed() && kept_++ < kMaxNarrowSweepsKept) keep(context_.run, std::move(results[i]));
  }
  return tests;
}

std::vector<GroupTest> GroupSweeper::give_up(const std::string& why) const {
  add_gap(context_.run, {"further narrowing of " + pattern_.retry_of.name(), why});
  return {};
}

GroupTest GroupSweeper::judge(GroupTest test, const Trial& trial) const {
  const Point* largest = largest_point(trial);
  test.passed = !trial.failed();
  test.corrupt = !trial.mismatches.empty();
  test.gbs = test.passed && largest != nullptr ? largest->busbw_gbs : 0;
  if (!test.passed) test.detail = how_it_failed(trial);
  // Pairs are judged against each other later. A larger group is held to what the whole job should give.
  if (test.nodes.size() > 2 && test.gbs < floor_gbs_) test.passed = false;
  return test;
}

}  // namespace colldiag::check::network
