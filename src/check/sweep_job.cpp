#include "colldiag/check/sweep_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include <span>
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/trials/transport_check.hpp"
#include "colldiag/logs/traces/traced_job.hpp"

namespace colldiag::check {
namespace {

constexpr std::size_t kMaxMismatches = 8;

template <class Result>
void set_bandwidths(Result& result, std::uint64_t bytes, double bus_factor) {
  result.algbw_gbs = result.time_us > 0 ? 1e-3 * static_cast<double>(bytes) / result.time_us : 0;
  result.busbw_gbs = result.algbw_gbs * bus_factor;
}

Point combine_points(const std::vector<std::pair<int, Point>>& by_rank, double bus_factor, int average) {
  const auto& [slowest_rank, slowest] =
      *std::max_element(by_rank.begin(), by_rank.end(),
                        [](const auto& a, const auto& b) { return a.second.time_us < b.second.time_us; });
  Point point = slowest;
  point.slowest_rank = slowest_rank;
  point.time_us = point.median_us = 0;
  point.wrong = 0;
  InPlaceResult& in_place = point.in_place.emplace();
  const auto ranks = static_cast<double>(by_rank.size());
  for (const auto& [rank, part] : by_rank) {
    point.time_us += part.time_us / ranks;
    point.median_us += part.median_us / ranks;
    point.min_us = std::min(point.min_us, part.min_us);
    point.p99_us = std::max(point.p99_us, part.p99_us);
    point.wrong += part.wrong;
    point.wrong_calls = std::max(point.wrong_calls, part.wrong_calls);
    point.checked_calls = std::max(point.checked_calls, part.checked_calls);
    in_place.time_us += part.in_place->time_us / ranks;
    in_place.wrong += part.in_place->wrong;
  }
  if (average != 1) {
    const auto key = [average](const auto& part) {
      return average == 0 ? part.first : average == 2 ? part.second.time_us : -part.second.time_us;
    };
    const Point& chosen = std::ranges::min_element(by_rank, {}, key)->second;
    point.time_us = chosen.time_us;
    in_place.time_us = chosen.in_place->time_us;
  }
  set_bandwidths(point, point.bytes, bus_factor);
  set_bandwidths(in_place, point.bytes, bus_factor);
  return point;
}

/// Adds what NCCL said that it chose: each rank's network, and the algorithm and protocol of each size.
void add_nccl_choices(const run::JobResult& result, const SweepCase& swept, Trial& trial) {
  for (const run::Member& member : trial.coverage ? std::span<const run::Member>{} : result.members) {
    if (!member.exit.nccl.network.empty())
      trial.transport.networks[member.exit.nccl.network].push_back(member.rank);
    if (member.exit.nccl.gpudirect == false) trial.transport.without_gpudirect.push_back(member.rank);
  }
  for (Point& point : trial.points) {
    for (const NcclTuning& tuning :
         result.members.empty() ? std::span<const NcclTuning>{} : result.members[0].exit.nccl.tunings) {
      const bool same_call = tuning.function.empty() ? swept.collective == Collective::allreduce
                                                     : tuning.function == name_of(swept.collective);
      if (!same_call || !point.algorithm.empty() ||
          (tuning.bytes != point.count * size_of(point.datatype) && tuning.bytes != point.bytes))
        continue;
      point.algorithm = tuning.algorithm;
      point.protocol = tuning.protocol;
    }
  }
}

std::vector<std::string> observed_transports(Backend backend, const run::JobResult& result) {
  std::set<std::string> names;
  for (const run::Member& member : result.members) {
    const LogSummary& summary = member.exit.summary;
    if (backend == Backend::nccl) names.insert(summary.transports.begin(), summary.transports.end());
    if (backend == Backend::mpi && !summary.mpi_layer.empty()) names.insert(summary.mpi_layer);
  }
  return {names.begin(), names.end()};
}

}  // namespace

SweepJob::SweepJob(Context& context, plan::SweepPlan plan) : context_(context), plan_(std::move(plan)) {
  if (plan_.skip_reason.empty()) plan_.skip_reason = context.runner.cut_short();
  if (plan_.cases.empty()) plan_.cases = plan::cases_of(plan_);
  while (!plan_.skip_reason.empty() && plan_.cases.size() > 1 && plan_.cases.back().coverage)
    plan_.cases.pop_back();
  for (const SweepCase& each : plan_.cases) {
    trials_.push_back({.backend = plan_.backend,
                       .collective = each.name,
                       .transport = {plan_.transport},
                       .purpose = plan_.purpose,
                       .job = plan_.job,
                       .retry_of = plan_.retry_of,
                       .settings = plan_.settings,
                       .ranks = plan_.ranks,
                       .detail = plan_.skip_reason,
                       .coverage = each.coverage,
                       .shape = each.shape});
  }
  if (plan_.skip_reason.empty()) id_ = context.runner.start(make_job());
}

void SweepJob::take_record(int rank, const std::string& type, const std::string& body) {
  Run& run = context_.run;
  if (type == worker::records::kSample.name) {
    take_sample(rank, json::decode<worker::Sample>(body));
  } else if (type == worker::records::kSwept.name) {
    const auto swept = json::decode<worker::Swept>(body);
    ++swept_by_[swept.index];
    if (!swept.skip_reason.empty()) trials_.at(swept.index).detail = swept.skip_reason;
  } else if (type == worker::records::kTopology.name && rank == plan_.ranks[0]) {
    run.topology_evidence.nccl_dump = json::decode<std::string>(body);
  } else if (type == worker::records::kTrace.name) {
    ProcessTrace& trace = traces_[rank] = json::decode<ProcessTrace>(body);
    std::tie(trace.host, trace.rank, trace.size) =
        std::tuple(find_rank(run, rank)->host, rank, run.launch.size);
  } else if (type == worker::records::kUcxVersion.name && plan_.purpose == Purpose::defaults) {
    find_rank(run, rank)->software.ucx = json::decode<std::string>(body);
  } else if (type == worker::records::kSizeLimit.name && rank == plan_.ranks[0] && plan_.retry_of.empty()) {
    run.untested.push_back(
        {fmt::format("{} above {}", path_name(trials_[0]), format_size(json::decode<std::uint64_t>(body))),
         "larger messages do not fit the free memory"});
  }
}

int SweepJob::world_rank(int reporter, int communicator_rank) const {
  std::vector<int> ranks = plan_.ranks;
  if (plan_.job.is(JobKind::mpi_between_hosts)) {
    std::map<std::string, int> first_on_host;
    for (const int rank : ranks) first_on_host.try_emplace(find_rank(context_.run, rank)->host, rank);
    std::ranges::stable_sort(ranks, {},
                             [&](int rank) { return first_on_host.at(find_rank(context_.run, rank)->host); });
  } else if (plan_.backend == Backend::mpi) {
    const std::string& host = find_rank(context_.run, reporter)->host;
    std::erase_if(ranks, [&](int rank) { return find_rank(context_.run, rank)->host != host; });
  }
  return plan_.method.gpus > 1 ? communicator_rank : ranks.at(static_cast<std::size_t>(communicator_rank));
}

void SweepJob::take_sample(int rank, worker::Sample sample) {
  Trial& trial = trials_.at(sample.index);
  for (Mismatch& mismatch : sample.mismatches) {
    if (trial.mismatches.size() == kMaxMismatches) break;
    mismatch.rank = world_rank(rank, mismatch.rank);
    if (mismatch.missing_rank) mismatch.missing_rank = world_rank(rank, *mismatch.missing_rank);
    trial.mismatches.push_back(std::move(mismatch));
  }
  const std::size_t index = samples_from_[rank]++;
  PartialPoint& partial = partial_points_[index];
  partial.by_rank.emplace_back(rank, sample.point);
  partial.ranks = std::max(partial.ranks, sample.ranks);
  if (partial.by_rank.size() < plan_.ranks.size()) return;
  // A replayed call may leave ranks out.
  const auto took_no_part = [](const auto& part) { return part.second.checked_calls == 0; };
  if (!std::ranges::all_of(partial.by_rank, took_no_part)) std::erase_if(partial.by_rank, took_no_part);
  trial.points.push_back(combine_points(partial.by_rank,
                                        bus_factor(plan_.cases[sample.index].collective, partial.ranks),
                                        plan_.method.average));
  if (plan_.backend == Backend::mpi && partial.ranks == 1)
    trial.points.back().algbw_gbs = trial.points.back().busbw_gbs = 0;  // nothing moved
  partial_points_.erase(index);
  if (context_.on_point) context_.on_point(trial);
}

std::size_t SweepJob::complete_trials() const {
  return static_cast<std::size_t>(std::count_if(swept_by_.begin(), swept_by_.end(), [&](const auto& entry) {
    return entry.second == plan_.ranks.size();
  }));
}

/// Each failure may cost a timeout, so coverage goes on only after one, and not for the collective that
/// failed.
std::vector<SweepCase> SweepJob::cases_left(const SweepResult& so_far) const {
  std::vector<SweepCase> left(plan_.cases.begin() + std::ssize(so_far.trials), plan_.cases.end());
  const SweepCase& last = plan_.cases[so_far.trials.size() - 1];
  std::erase_if(left, [&](const SweepCase& each) {
    return each.coverage && (plan_.resumed || each.collective == last.collective || each.duration_s > 0);
  });
  return left;
}

/// A worker that is frozen sends no trace, and one that has ended leaves its peers' steps open.
void SweepJob::name_stalled_connections(const run::JobResult& result) {
  std::vector<const ProcessTrace*> traces;
  for (const auto& [rank, trace] : traces_) {
    if (trace.is_consistent()) traces.push_back(&trace);
  }
  if (traces.size() < result.members.size()) return;
  std::vector<FaultyLink> links = logs::calls_of(traces).links;
  std::erase_if(links, [](const FaultyLink& link) { return !link.stalled || !link.certain; });
  if (!links.empty()) context_.run.stalled.push_back({plan_.job, std::move(links)});
}

SweepResult SweepJob::finish() {
  if (!id_) return {std::move(trials_), {}};
  run::JobResult result = context_.runner.finish(*id_);
  const auto unstarted = std::ranges::find(result.members, 0, &run::Member::steps);
  // The job's own launcher has started every rank, so this is no fault of the job's.
  if (plan_.job.is(JobKind::mpi_between_hosts) && unstarted != result.members.end() &&
      result.status != Status::skipped) {
    for (Trial& trial : trials_)
      trial.detail =
          fmt::format("a second MPI job could not be started on {}: {}",
                      find_rank(context_.run, unstarted->rank)->host, result.stop.value_or(Stop{}).error);
    return {std::move(trials_), {}};
  }

  if (result.status == Status::hang) name_stalled_connections(result);

  // A stop costs the trial that it came in, or all of them if none had begun.
  const std::size_t complete = complete_trials();
  const bool midway = result.stop && result.status != Status::skipped &&
                      (complete > 0 || result.stop->phase == Phase::collective);
  const std::size_t first_hit = !result.stop                       ? trials_.size()
                                : result.status == Status::skipped ? complete
                                                                   : std::min(complete, trials_.size() - 1);
  if (midway) trials_.resize(first_hit + 1);
  // Coverage would only repeat a failure to start.
  while (result.stop && !midway && trials_.size() > first_hit + 1 && trials_.back().coverage)
    trials_.pop_back();
  for (std::size_t i = 0; i < trials_.size(); ++i) {
    Trial& trial = trials_[i];
    trial.transport.observed = observed_transports(plan_.backend, result);
    add_nccl_choices(result, plan_.cases[i], trial);
    std::sort(trial.mismatches.begin(), trial.mismatches.end(), [](const Mismatch& a, const Mismatch& b) {
      return std::tie(a.in_place, a.bytes, a.rank) < std::tie(b.in_place, b.bytes, b.rank);
    });
    // The log that names the transport comes with a worker's end, which a run cut short may not have seen.
    const bool unconfirmed = result.status == Status::skipped && plan_.transport != Transport::defaults &&
                             trial.transport.observed.empty();
    trial.status = i < first_hit && !unconfirmed ? Status::pass : result.status;
    if (trial.status == Status::skipped) trial.detail = result.stop->error;
    if (trial.failed()) trial.stop = result.stop;
    if (trial.status == Status::pass && !trial.detail.empty()) trial.status = Status::skipped;
    if (!trial.mismatches.empty() && !trial.failed()) trial.status = Status::fail;
    diagnose::check_transport(context_.run, trial);
  }

  SweepResult outcome{std::move(trials_), std::move(result.events)};
  plan::SweepPlan rest = plan_;
  rest.cases = midway ? cases_left(outcome) : std::vector<SweepCase>{};
  if (rest.cases.empty() || !plan_.retry_of.empty()) return outcome;
  rest.resumed = true;
  SweepResult more = sweep_in_turn(context_, {rest})[0];
  outcome.trials.insert(outcome.trials.end(), more.trials.begin(), more.trials.end());
  outcome.events.insert(outcome.events.end(), more.events.begin(), more.events.end());
  return outcome;
}

}  // namespace colldiag::check
