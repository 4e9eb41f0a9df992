/// Narrows a trial that went wrong within one host down to a GPU or a pair, by the search that finds hosts.

#include <algorithm>

#include "colldiag/check/network/group_sweeper.hpp"
#include "colldiag/check/stages.hpp"
#include "colldiag/diagnose/findings.hpp"
#include "colldiag/diagnose/network/graphs.hpp"

namespace colldiag::check {
namespace {

/// Whether the trial's own evidence leaves open which rank is at fault.
bool names_no_rank(const Trial& trial) {
  if (trial.backend != Backend::nccl || trial.purpose != Purpose::defaults || !trial.failed()) return false;
  if (trial.mismatches.empty())
    return trial.stop && trial.stop->ranks.size() > 1 && trial.stop->phase == Phase::collective;
  const Mismatch& first = trial.mismatches[0];
  if (first.call && first.call->receiver) return true;  // only the receiver sees what a sender spoils
  return std::ranges::any_of(trial.mismatches, [&](const Mismatch& other) {
    return other.rank != first.rank && !other.missing_rank;
  });
}

/// The ranks of the only host, or of one that fails on its own.
std::vector<int> ranks_to_search(const Run& run, const Trial& trial) {
  if (!run.network.narrowing)
    return plan::network::nccl_nodes(run, trial.ranks).size() == 1 ? trial.ranks : std::vector<int>{};
  const std::vector<NodeId> broken = diagnose::network::failed_alone(*run.network.narrowing);
  return broken.empty() ? std::vector<int>{} : run.network.narrowing->nodes[broken[0]].ranks;
}

}  // namespace

void localise_gpu(Context& context) {
  Run& run = context.run;
  const auto trial = std::ranges::find_if(run.trials, names_no_rank);
  if (trial == run.trials.end() || !context.profile().network.localise ||
      context.runner.live_ranks() != trial->ranks)
    return;
  Narrowing narrowing{.job = trial->job};
  plan::network::NarrowingScope scope;
  for (const int rank : ranks_to_search(run, *trial)) {
    scope.candidates.push_back(NodeId::at(narrowing.nodes.size()));
    narrowing.nodes.push_back({"rank " + std::to_string(rank), {rank}});
  }
  // Of two ranks, neither has another partner.
  if (narrowing.nodes.size() < 3) return;
  plan::network::narrow(narrowing, scope, network::GroupSweeper(context, *trial, 0));
  if (!narrowing.tests.empty()) run.network.gpu_narrowing = std::move(narrowing);
}

}  // namespace colldiag::check
