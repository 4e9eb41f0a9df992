#pragma once

#include <functional>
#include <string>

#include <map>
#include "colldiag/model/run.hpp"
#include "colldiag/run/runner.hpp"

namespace colldiag::logs {
struct RecordedJob;
}

namespace colldiag::check {

/// The second half of a stage that started its workers early: gives them their turns and keeps the results.
using Pending = std::function<void()>;

/// The points of a check by which such a stage must be finished.
enum class Checkpoint { none, before_network, before_measuring, after_sweeps, after_load };

/// What a stage of a check works with, on rank 0. A stage runs jobs and adds evidence to `run`; it draws
/// no conclusions.
struct Context {
  run::Runner& runner;
  Run& run;
  std::function<void(const std::string&)> progress;  ///< shows one line on what is happening

  std::function<void(const Trial&)> on_point;  ///< if set, called when a sweep's trial gains a point

  /// The second halves of the stages that have started their workers.
  std::multimap<Checkpoint, Pending> pending;

  double nccl_start_s = 0;  ///< the longest that NCCL jobs took to become ready

  const logs::RecordedJob* recorded = nullptr;  ///< the job to replay

  /// Finishes the stages that are due at this point.
  void reach(Checkpoint checkpoint);

  const Profile& profile() const { return *run.profile; }

  /// A job for the live ranks, with the profile's timeouts.
  run::Job job(const JobName& name) const;

  /// The first live rank of each host.
  std::vector<int> host_leaders() const;
};

}  // namespace colldiag::check
