#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "colldiag/logs/replay/recorded_job.hpp"

namespace colldiag::logs {

/// One rank's record of a call.
struct CallRecord {
  ReplayCall call;
  std::size_t communicator = 0;  ///< tells apart those with the same ranks
  std::int64_t number = 0;       ///< of a collective, the same on all ranks; 0 for a send or receive
  double enqueued_s = 0;
  std::optional<double> lasted_us;
};

/// Joins the ranks' records of each call. A call that only some ranks recorded is made by all of its group.
class CallMerger {
 public:
  CallMerger(std::string source, int size) : job_{std::move(source), size} {}

  /// The number for ReplayCall::group; nothing unless these are different ranks of the job.
  std::optional<int> group_of(const ReplayGroup& ranks);

  /// Leaves out a call that moves nothing, or whose numbers cannot be right.
  void add(int rank, const CallRecord& record);

  /// Notes that the input has this rank's records, and whether they have lost their earliest calls.
  void note_rank(int rank, bool lost_earliest);

  /// Lists calls as not tested. They are `required` if a complete input would have let them be made.
  void leave_out(const std::string& what, const std::string& why, bool required = false);

  /// The order is each rank's own, except where those contradict each other, as grouped sends and receives
  /// do.
  RecordedJob finish() &&;

 private:
  RecordedJob job_;
  std::map<ReplayGroup, int> group_numbers_;
  std::map<int, std::vector<CallRecord>> records_;
  std::set<int> recorded_ranks_;
  bool lost_earliest_ = false;
};

}  // namespace colldiag::logs
