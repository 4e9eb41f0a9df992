#pragma once

#include <string>
#include <vector>

#include "colldiag/model/calls.hpp"

namespace colldiag::diagnose {

/// Ranks that are inside one call, and the ranks that they wait for.
struct Wait {
  Call call;
  std::vector<int> waiting;
  std::vector<int> awaited;   ///< they have not reached it
  std::vector<int> finished;  ///< they have left it
};

/// Who waits for whom, the call with the most ranks in it first.
std::vector<Wait> waits_of(const JobCalls& job);

/// The ranks that are left once those that nobody waits for are taken away, again and again.
std::vector<int> ranks_in_cycles(const std::vector<Wait>& waits);

/// Its program has made a collective call that its GPU has not started.
bool has_enqueued_more(const RankCalls& rank);

/// "ranks 0-3", or "process 12 on node1" where no rank is known.
std::string name_ranks(const JobCalls& job, const std::vector<int>& ranks);

/// "all_reduce #6 of group 3 (tensor), 65536 x Float, at train.py:44".
std::string describe_call(const JobCalls& job, const Call& call);

/// "ranks 0,1 wait for rank 2 in ...".
std::string describe_wait(const JobCalls& job, const Wait& wait);

/// What is known of one rank: its process, its last call and its stack. Empty if nothing is.
std::string describe_rank(const JobCalls& job, const RankCalls& rank);

}  // namespace colldiag::diagnose
