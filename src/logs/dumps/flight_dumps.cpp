// Which of the dumps in a folder belong to the job.

#include <algorithm>

#include "colldiag/base/error.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"
#include "colldiag/logs/origin.hpp"
#include "colldiag/logs/pattern.hpp"
#include "colldiag/logs/timestamp.hpp"

namespace colldiag::logs {
namespace {

int rank_in_name(const std::string& name) {
  static const Pattern labelled(R"(.*rank[_-]?(\d+)(?:\.\w+)*$)");
  static const Pattern last(R"((\d+)(?:\.[a-z]\w*)*$)");
  static const Pattern anywhere(R"(.*rank[_-]?(\d+))");
  for (const Pattern* pattern : {&labelled, &last, &anywhere}) {
    if (const auto rank = parse_rank(pattern->first_group(name))) return *rank;
  }
  throw InputError(
      "it is a Flight Recorder dump, and only its name can tell its rank; end the name with the rank");
}

bool may_be_of(const FlightRecords& dumps, const LogSummary& logs) {
  constexpr double kLongestTimeoutS = 3600;
  constexpr double kWidestZoneGapS = 14 * 3600;
  const bool sizes_differ = logs.world_size > 0 && logs.world_size != dumps.world_size &&
                            std::ranges::any_of(dumps.groups, &CallGroup::complete);
  if (!logs.began || !logs.ended || dumps.last_call_s == 0) return !sizes_differ;
  const double last_call_s = dumps.last_call_s + logs.zone_s.value_or(0);
  const double distance =
      std::max(seconds_between(last_call_s, *logs.began), seconds_between(*logs.ended, last_call_s));
  return distance < kLongestTimeoutS + (logs.zone_s || sizes_differ ? 0 : kWidestZoneGapS);
}

}  // namespace

void FlightDumps::add(const std::string& name, std::string_view bytes, double written) {
  constexpr std::size_t kMaxJobs = 256;
  const int rank = rank_in_name(name);
  const ValueTree dump =
      bytes.starts_with('\x80') ? ValueTree::from_pickle(bytes) : ValueTree::from_json(bytes);
  if (dump.type(dump.root()) != ValueTree::Type::dict) throw InputError("it is not a Flight Recorder dump");
  const auto same = std::ranges::find_if(jobs_, [&](const FlightRecords& job) { return job.may_take(dump); });
  if (same == jobs_.end() && jobs_.size() == kMaxJobs)
    throw InputError("the dumps are of more than the limit of 256 jobs");
  FlightRecords& own = same != jobs_.end() ? *same : jobs_.emplace_back();
  own.all_sizes = all_sizes_;
  own.add(rank, dump, written);
}

std::optional<FlightRecords> FlightDumps::take(Run& run) && {
  std::erase_if(jobs_, [](const FlightRecords& job) { return job.ranks.empty(); });
  std::ranges::sort(jobs_, std::greater{}, &FlightRecords::last_call_s);
  const auto own =
      std::ranges::find_if(jobs_, [&](const FlightRecords& job) { return may_be_of(job, run.logs); });
  std::size_t others = 0;
  for (auto job = jobs_.begin(); job != jobs_.end(); ++job) others += job == own ? 0 : job->ranks.size();
  if (others > 0)
    add_gap(run, {count_of(others, "Flight Recorder dump"),
                  "their time or their groups are those of another job"});
  return own == jobs_.end() ? std::nullopt : std::optional(std::move(*own));
}

}  // namespace colldiag::logs
