#pragma once

#include <map>
#include <optional>

#include "colldiag/check/sweeps.hpp"
#include "colldiag/worker/sweep/spec.hpp"

namespace colldiag::check {

/// One planned sweep while it runs: makes its job, and builds its trials from what the workers send.
class SweepJob {
 public:
  /// Starts the workers, unless the plan is skipped.
  SweepJob(Context& context, plan::SweepPlan plan);
  SweepJob(const SweepJob&) = delete;

  /// Nothing if the plan is skipped.
  std::optional<run::JobId> id() const { return id_; }

  const Trial& first_trial() const { return trials_[0]; }

  /// Waits for the workers' end. Collectives that a failure kept from their turn are run by new workers.
  SweepResult finish();

 private:
  /// The samples of one point, until every worker's is in.
  struct PartialPoint {
    std::vector<std::pair<int, Point>> by_rank;
    int ranks = 1;
  };

  run::Job make_job();
  void take_record(int rank, const std::string& type, const std::string& body);
  void take_sample(int rank, worker::Sample sample);
  int world_rank(int reporter, int communicator_rank) const;
  std::size_t complete_trials() const;
  void name_stalled_connections(const run::JobResult& result);
  std::vector<SweepCase> cases_left(const SweepResult& so_far) const;

  Context& context_;
  plan::SweepPlan plan_;
  std::vector<Trial> trials_;
  std::optional<run::JobId> id_;
  std::map<int, std::size_t> samples_from_;
  std::map<std::size_t, PartialPoint> partial_points_;
  std::map<std::size_t, std::size_t> swept_by_;  ///< workers, by case
  std::map<int, ProcessTrace> traces_;
};

}  // namespace colldiag::check
