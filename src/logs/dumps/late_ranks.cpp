#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>
#include <utility>
#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"

namespace colldiag::logs {
namespace {

constexpr int kMinLateSteps = 4;
constexpr double kMinShareLost = 0.2;
/// Under this, lateness is noise. The watchdog finds that a call has ended up to 0.1 s after it has.
constexpr double kMinLatenessS = 0.05;
constexpr double kMinPolledLatenessS = 0.15;
constexpr double kMinTimedLatenessS = 0.005;

/// A value for each rank and each call that all of them made.
using Timings = std::vector<std::vector<double>>;
using Peers = std::vector<const GroupHistory*>;

/// Subtracts from each call's values their lower median, which of two ranks is the earlier.
void subtract_usual(Timings& timings) {
  std::vector<double> column(timings.size());
  for (std::size_t call = 0; call < timings[0].size(); ++call) {
    for (std::size_t rank = 0; rank < timings.size(); ++rank) column[rank] = timings[rank][call];
    const double usual = quantile_of(column, 0.5);
    for (std::vector<double>& row : timings) row[call] -= usual;
  }
}

/// From the times of entry alone. Each rank's clock is set by the calls to which it comes earliest, unless
/// several calls show that the clocks agree as they are.
Timings lateness_by_entry(Timings entered) {
  constexpr double kTogetherS = 0.02;
  const std::vector<double> reference = entered[0];
  const auto together = [&](std::size_t call) {
    return std::ranges::all_of(
        entered, [&](const auto& row) { return std::abs(row[call] - reference[call]) < kTogetherS; });
  };
  int calls_together = 0;
  for (std::size_t call = 0; call < reference.size(); ++call) calls_together += together(call) ? 1 : 0;
  if (calls_together >= 2) {
    subtract_usual(entered);
    return entered;
  }
  for (std::vector<double>& row : entered) {
    const double mean = std::reduce(row.begin(), row.end()) / static_cast<double>(row.size());
    for (double& time : row) time -= mean;
  }
  const Timings before = entered;
  subtract_usual(entered);
  // Of two ranks, neither is the usual one: each is measured against the other.
  for (std::size_t call = 0; entered.size() == 2 && call < reference.size(); ++call) {
    entered[0][call] = before[0][call] - before[1][call];
    entered[1][call] = -entered[0][call];
  }
  const auto set_clocks = [&] {
    for (std::vector<double>& row : entered) {
      const double earliest = quantile_of(row, 0.1);
      for (double& late : row) late -= earliest;
    }
  };
  set_clocks();
  // One long pause shifts a rank's mean, and with it the usual time of the calls. A second pass undoes that.
  if (entered.size() > 2) {
    subtract_usual(entered);
    set_clocks();
  }
  return entered;
}

struct LostTime {
  std::vector<std::size_t> calls;
  double share = 0;
};

/// A rank that is late for several calls in a row costs that time once, so each counts only up to the next.
LostTime loss_of(const std::vector<double>& late, const std::vector<double>& times, double floor_s) {
  LostTime loss;
  std::vector<double> costs;
  double unspent = 0;
  for (std::size_t call = 0; call + 1 < late.size(); ++call) {
    const double cost = std::min(late[call], times[call + 1] - times[call]);
    if (late[call] < floor_s || cost <= 0) continue;
    unspent += cost;
    if (unspent < late[call] / 2) continue;
    loss.calls.push_back(call);
    costs.push_back(std::exchange(unspent, 0));
  }
  if (costs.empty()) return loss;
  // The median, so that one long pause among a few short ones is no straggler; and from the second, since a
  // start is uneven.
  const std::size_t from = costs.size() > 1 ? 1 : 0;
  double span = times.back() - times[loss.calls[from]];
  // Nor does one pause of the job, as for a checkpoint, hide one.
  std::vector<double> periods;
  for (std::size_t i = from + 1; i < loss.calls.size(); ++i)
    periods.push_back(times[loss.calls[i]] - times[loss.calls[i - 1]]);
  if (periods.size() > kMinLateSteps) span -= std::ranges::max(periods) - quantile_of(periods, 0.5);
  if (span > 0)
    loss.share = std::min(1.0, quantile_of(costs, 0.5) * static_cast<double>(costs.size() - from) / span);
  return loss;
}

/// The rank that has come last to the latest steps, each time well after all others. Among earlier steps and
/// pauses its share would be too small. Where steps vary with the data, other ranks have been as late as
/// often.
std::optional<std::pair<std::size_t, LostTime>> newly_late(const Timings& late, const Timings& times) {
  constexpr std::size_t kSteps = 5;
  constexpr double kMinShare = 1.0 / 3;
  struct Lag {
    std::size_t call = 0;
    std::size_t rank = 0;
    double behind_s = 0;
  };
  std::vector<Lag> lags;
  for (std::size_t call = 0; call + 1 < times[0].size(); ++call) {
    const std::size_t last = static_cast<std::size_t>(
        std::ranges::max_element(late, {}, [&](const auto& row) { return row[call]; }) - late.begin());
    const std::vector<double>& pace = times[last == 0 ? 1 : 0];
    double behind_s = pace[call + 1] - pace[call];
    for (std::size_t rank = 0; rank < late.size(); ++rank) {
      if (rank != last) behind_s = std::min(behind_s, late[last][call] - late[rank][call]);
    }
    if (behind_s >= kMinLatenessS) lags.push_back({call, last, behind_s});
  }
  if (lags.size() < kSteps) return std::nullopt;
  const double usual_s = std::ranges::max(std::span(lags).last(kSteps), {}, &Lag::behind_s).behind_s;
  std::erase_if(lags, [&](const Lag& lag) { return lag.behind_s < usual_s / 2; });
  const std::size_t rank = lags.back().rank;
  LostTime loss;
  double lost_s = 0;
  for (; !lags.empty() && lags.back().rank == rank; lags.pop_back()) {
    if (loss.calls.size() < kSteps) lost_s += lags.back().behind_s;
    loss.calls.insert(loss.calls.begin(), lags.back().call);
  }
  if (loss.calls.size() < std::max(kSteps, lags.size())) return std::nullopt;
  const std::vector<double>& pace = times[rank == 0 ? 1 : 0];
  loss.share = std::min(1.0, lost_s / (pace.back() - pace[loss.calls[loss.calls.size() - kSteps]]));
  return loss.share >= kMinShare ? std::optional(std::pair(rank, loss)) : std::nullopt;
}

void add_late_peers(const FlightRecords& records, const Peers& peers, std::vector<Lateness>& found) {
  std::uint32_t first = 0;
  std::uint32_t last = UINT32_MAX;
  for (const GroupHistory* peer : peers) {
    first = std::max(first, peer->calls.front()->number);
    last = std::min(last, peer->calls.back()->number);
  }
  if (peers.size() < 2 || last <= first) return;
  const auto call_of = [&](const GroupHistory* peer, std::size_t at) {
    return peer->calls[first - peer->calls.front()->number + at];
  };
  const std::size_t count = last - first + 1;
  const RecordedCall& sample = *call_of(peers[0], 0);
  const bool by_wait = sample.lasted_s >= 0 || sample.timed;

  Timings timings(peers.size(), std::vector<double>(count));
  std::vector<bool> usable(count, true);
  for (std::size_t rank = 0; rank < peers.size(); ++rank) {
    for (std::size_t at = 0; at < count; ++at) {
      const RecordedCall& call = *call_of(peers[rank], at);
      // The last rank to come waits least.
      timings[rank][at] =
          by_wait ? -call.lasted_s : static_cast<double>(call.created_ns - sample.created_ns) / 1e9;
      const std::string operation = to_lower(records.kinds[call.kind].operation);
      const bool root_need_not_wait = contains(operation, "broadcast") || operation == "reduce" ||
                                      operation == "scatter" || operation == "gather";
      if (by_wait && (call.lasted_s < 0 || root_need_not_wait)) usable[at] = false;
    }
  }
  if (by_wait) subtract_usual(timings);
  if (!by_wait) timings = lateness_by_entry(std::move(timings));

  const double floor_s = !by_wait ? kMinLatenessS : sample.timed ? kMinTimedLatenessS : kMinPolledLatenessS;
  std::vector<LostTime> losses;
  std::vector<double> shares;
  // The pace of a rank that waits counts, since the late one enters its next call at once.
  Timings times(2, std::vector<double>(count));
  for (std::size_t at = 0; at < count; ++at) {
    for (std::size_t rank = 0; rank < times.size(); ++rank)
      times[rank][at] = static_cast<double>(call_of(peers[rank], at)->created_ns - sample.created_ns) / 1e9;
    for (std::vector<double>& row : timings) row[at] = usable[at] ? row[at] : 0;
  }
  for (std::size_t rank = 0; rank < peers.size(); ++rank)
    shares.push_back(losses.emplace_back(loss_of(timings[rank], times[rank == 0 ? 1 : 0], floor_s)).share);
  const double least_share = std::max(kMinShareLost, 3 * quantile_of(shares, 0.5));
  std::map<std::size_t, LostTime> late_ones;
  for (std::size_t rank = 0; rank < peers.size(); ++rank) {
    if (std::ssize(losses[rank].calls) >= kMinLateSteps && losses[rank].share >= least_share)
      late_ones[rank] = std::move(losses[rank]);
  }
  // A rank that is late now displaces those that have been on time ever since it began.
  if (const auto recent = sample.timed ? newly_late(timings, times) : std::nullopt) {
    late_ones.insert(*recent);
    std::erase_if(late_ones,
                  [&](const auto& own) { return own.second.calls.back() < recent->second.calls.front(); });
  }
  for (const auto& [rank, loss] : late_ones) {
    std::vector<double> late;
    for (const std::size_t at : loss.calls) late.push_back(timings[rank][at]);
    found.push_back({peers[rank]->rank, records.describe(*call_of(peers[rank], loss.calls.back())),
                     static_cast<int>(late.size()), quantile_of(late, 0.5), loss.share});
  }
}

/// The stages of a pipeline reach a common call at different times by design. Their peers tell them apart.
std::set<int> pipeline_stage(const FlightRecords& records, int rank) {
  std::set<int> peers;
  for (const RecordedCall& call : records.ranks.at(rank).calls) {
    if (const auto& peer = records.kinds[call.kind].peer) peers.insert(*peer);
  }
  return peers;
}

}  // namespace

double quantile_of(std::vector<double> values, double share) {
  const auto at =
      values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

std::vector<Lateness> late_ranks(const FlightRecords& records, std::span<const GroupHistory> members) {
  std::map<std::set<int>, Peers> stages;
  for (const GroupHistory& member : members) {
    const bool unbroken =
        !member.calls.empty() &&
        member.calls.back()->number - member.calls.front()->number + 1 == member.calls.size();
    if (unbroken) stages[pipeline_stage(records, member.rank)].push_back(&member);
  }
  std::vector<Lateness> found;
  for (const auto& [stage, peers] : stages) add_late_peers(records, peers, found);
  return found;
}

}  // namespace colldiag::logs
