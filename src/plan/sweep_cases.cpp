/// The trials of a sweep: its own collectives, further coverage, each algorithm, and retries.

#include <algorithm>

#include <fmt/format.h>

#include "colldiag/plan/coverage/generator.hpp"
#include "colldiag/plan/sweep_plan.hpp"

namespace colldiag::plan {
namespace {

constexpr int kCoverageIterations = 2;
constexpr double kLongestRetryS = 20;

/// Beside its timed calls, each size has one before them and one in place.
constexpr int kUntimedCalls = 2;

void add_coverage(const SweepPlan& plan, std::vector<SweepCase>& cases) {
  const CoverageSettings& coverage = plan.coverage;
  const std::uint64_t size = std::min(coverage.size.bytes, plan.sweep.max_size.bytes);
  const auto add = [&](std::string name, CallMode mode) -> SweepCase& {
    return cases.emplace_back(SweepCase{
        std::move(name), Collective::allreduce, {DataType::f32}, {size}, kCoverageIterations, mode, true});
  };
  for (const CallShape& shape : generate_shapes(plan.space, coverage.pairs))
    cases.push_back(case_of(shape, plan.space, 1));
  for (const CallMode mode : coverage.modes)
    add(fmt::format("allreduce {}", name_of(mode)), mode).split_channels = coverage.split_channels;
  int calls = coverage.allreduce_calls;
  for (const SweepCase& each : cases) {
    // A mode may be unavailable, and large messages may have to share buffers.
    const auto sizes =
        std::ranges::count_if(each.sizes, [](std::uint64_t bytes) { return bytes <= 16 * kMiB; });
    if (each.collective == Collective::allreduce && each.mode == CallMode::plain)
      calls -= static_cast<int>(sizes * std::ssize(each.datatypes)) *
               (each.iterations + (each.shape ? 0 : kUntimedCalls));
  }
  if (calls > 0)
    add("allreduce back-to-back", CallMode::plain).iterations = std::max(1, calls - kUntimedCalls);
  for (const CallShape& shape : coverage.huge_counts ? huge_shapes(plan.space) : std::vector<CallShape>{})
    cases.push_back(case_of(shape, plan.space, 1));
}

bool nccl_chose(const Run& run, const std::string& protocol) {
  return std::ranges::any_of(trials_of(run, JobKind::nccl_default), [&](const Trial* trial) {
    return std::ranges::count(trial->points, protocol, &Point::protocol) > 0;
  });
}

}  // namespace

std::vector<SweepCase> cases_of(const SweepPlan& plan) {
  std::vector<std::uint64_t> sizes = sizes_of(plan);
  // A check ends at its largest size even where that is no step of the factor. `sweep` keeps nccl-tests'
  // sizes.
  const bool one_more = plan.method.check_timed && sizes.back() < plan.sweep.max_size.bytes;
  if (one_more) sizes.push_back(plan.sweep.max_size.bytes);
  std::vector<SweepCase> cases;
  for (const Collective collective : plan.sweep.collectives) {
    cases.push_back({.name = std::string(name_of(collective)),
                     .collective = collective,
                     .datatypes = plan.sweep.datatypes,
                     .sizes = sizes,
                     .iterations = plan.sweep.iterations,
                     .last_size_optional = one_more});
  }
  add_coverage(plan, cases);
  return cases;
}

SweepCase case_of(const CallShape& shape, const CaseSpace& space, int calls) {
  return {.name = shape.words(),
          .collective = shape.collective,
          .datatypes = {shape.type},
          .sizes = {space.bytes_of(shape)},
          .iterations = calls,
          .coverage = true,
          .shape = shape};
}

SweepPlan plan_retry(const Run& run, SweepPlan failed) {
  const std::vector<const Trial*> trials = trials_of(run, failed.job);
  const auto first = std::ranges::find_if(trials, &Trial::failed);
  if (failed.cases.empty()) failed.cases = cases_of(failed);
  if (first != trials.end())
    std::erase_if(failed.cases, [&](const SweepCase& each) { return each.name != (*first)->collective; });
  for (SweepCase& each : failed.cases) {
    each.duration_s = std::min(each.duration_s, kLongestRetryS);
    // One call would often miss a fault that comes and goes.
    if (each.shape) each.iterations = failed.sweep.iterations;
  }
  failed.retry_of = failed.job;
  return failed;
}

std::vector<SweepPlan> plan_algorithms(const Run& run) {
  const std::vector<const Trial*> defaults = trials_of(run, JobKind::nccl_default);
  if (defaults.empty() || defaults[0]->status != Status::pass || run.ranks.size() < 2 ||
      settings_are_enforced(run))
    return {};
  std::vector<std::pair<std::string, std::string>> choices;
  for (const char* algorithm : {"Ring", "Tree"}) {
    // LL and LL128 corrupt data on links that do not keep stores whole and in order. NCCL, its network plugin
    // or the user then turns them off, so they are forced only where NCCL chose them.
    for (const std::string protocol : {"LL", "LL128", "Simple"}) {
      if (protocol == "Simple" || nccl_chose(run, protocol)) choices.emplace_back(algorithm, protocol);
    }
  }
  if (std::ranges::count(defaults[0]->transport.observed, "nvls") > 0)
    choices.emplace_back(run.hosts.size() > 1 ? "NVLSTree" : "NVLS", "Simple");
  if (run.hosts.size() == run.ranks.size() && run.ranks[0].software.nccl.version >= 22300)
    choices.emplace_back("PAT", "Simple");

  std::vector<SweepPlan> plans;
  const SweepPlan pattern = plan_nccl(run, Transport::defaults, all_ranks(run));
  for (const auto& [algorithm, protocol] : choices) {
    SweepPlan& plan = plans.emplace_back(pattern);
    plan.job = {JobKind::nccl_forced, fmt::format("{}/{}", algorithm, protocol)};
    plan.purpose = Purpose::forced;
    plan.settings = {{"NCCL_ALGO", algorithm}, {"NCCL_PROTO", protocol}};
    const Collective collective = algorithm == "PAT" ? Collective::allgather : Collective::allreduce;
    plan.cases = {{.name = fmt::format("{} {}/{}", name_of(collective), algorithm, protocol),
                   .collective = collective,
                   .datatypes = {DataType::f32, DataType::bf16},
                   .sizes = {64 * kKiB, 4 * kMiB},
                   .iterations = plan.sweep.iterations,
                   .coverage = true}};
  }
  return plans;
}

}  // namespace colldiag::plan
