#pragma once

/// The search for the nodes that break a whole NCCL job, by smaller communicators.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "colldiag/model/run.hpp"

namespace colldiag::plan::network {

/// One communicator to try.
struct GroupPlan {
  GroupTest test;                   ///< without its result
  std::vector<int> ranks;           ///< ascending
  std::map<int, std::string> nics;  ///< the port that each rank is confined to, if `test` names one
};

/// Runs communicators that share no rank, all at once, and gives their results in order; or none, when
/// there is no time left.
using RunGroups = std::function<std::vector<GroupTest>(const std::vector<GroupPlan>&)>;

struct NarrowingScope {
  std::vector<NodeId> candidates;              ///< the nodes against which nothing is known yet, ascending
  std::vector<std::vector<std::string>> nics;  ///< by node and rail, its active port or ""; may be empty
  bool routine = false;  ///< nothing is known to be wrong, so one round that shows nothing ends the search
};

/// The ranks grouped as NCCL groups them: by NCCL_HOSTID where that is set, and else by host.
std::vector<NcclNode> nccl_nodes(const Run& run, const std::vector<int>& ranks);

/// Adds tests to `narrowing` until the fault is placed, or cannot be.
void narrow(Narrowing& narrowing, const NarrowingScope& scope, const RunGroups& run_groups);

}  // namespace colldiag::plan::network
