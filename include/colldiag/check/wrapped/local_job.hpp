#pragma once

#include <optional>

#include "colldiag/model/message.hpp"
#include "colldiag/model/report.hpp"
#include "colldiag/probe/job/observer.hpp"
#include "colldiag/run/wrapped/job_folder.hpp"
#include "colldiag/worker/job_specs.hpp"

namespace colldiag::worker {
class Channel;
}

namespace colldiag::check {

/// What one `colldiag run` does for its own command and host.
class LocalJob {
 public:
  /// Unless `may_share_text`, no stack and no line of output goes into an answer.
  LocalJob(const RankInputs& inputs, const worker::JobSpec& spec, bool may_share_text);

  worker::JobAnswer answer(worker::JobTurn turn);

 private:
  void await_start();
  HostLook look(worker::JobTurn turn, double rest_s);
  bool made_no_progress();
  bool stop();
  void ask_for_dumps() const;
  worker::Evidence collect();
  Report explain(const std::string& log) const;
  std::optional<FindingId> find_ignored_failure() const;
  WrappedCommand command() const;

  RankInputs inputs_;
  worker::JobSpec spec_;
  bool may_share_text_;
  run::JobFolder folder_;
  Settings environment_ = current_environment();
  std::optional<probe::JobObserver> observer_;
  bool end_was_told_ = false;
  std::vector<HostLook> latest_;
  std::vector<HostLook> still_since_;  ///< the last look in which this host's ranks communicated or worked
  double busy_at_s_ = 0;               ///< when the command last used a CPU
  double cpu_s_ = 0;
  std::optional<Finding> own_finding_;
  std::optional<FindingId> ignored_failure_;
};

/// The body of the worker that answers rank 0 with it.
void job_worker(worker::Channel& channel);

}  // namespace colldiag::check
