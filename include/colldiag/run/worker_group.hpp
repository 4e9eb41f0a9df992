#pragma once

#include <poll.h>

#include <functional>
#include <memory>

#include "colldiag/base/line_stream.hpp"
#include "colldiag/logs/nccl_choice_reader.hpp"
#include "colldiag/logs/scanner.hpp"
#include "colldiag/model/message.hpp"
#include "colldiag/run/child.hpp"
#include "colldiag/run/hangup_order.hpp"
#include "colldiag/run/remote_settings.hpp"

namespace colldiag::run {

/// A supervisor's part of one job: a worker, or a nested mpirun with its workers. It passes their messages
/// on, reads what they print, and reports how they ended.
class WorkerGroup {
 public:
  using Send = std::function<void(const Message&)>;

  /// A failure to start is reported through `send`, like any other end.
  WorkerGroup(int job, Spawn spawn, const RankSetup& setup, Authentication authenticated, Send send);
  WorkerGroup(const WorkerGroup&) = delete;
  ~WorkerGroup();

  void watch(std::vector<pollfd>& descriptors) const;

  /// Does whatever can be done without blocking.
  void pump();

  /// Passes rank 0's message on to the worker that it names.
  void deliver(const Message& message);

  void kill();

  /// Its process is about to end, so the next pump should come soon.
  bool ending() const { return kill_deadline_ || (child_ && child_->output() < 0); }

  bool over() const { return over_; }

 private:
  static constexpr double kActivityS = 0.5;

  struct Slot {
    Assignment assignment;
    std::optional<LineStream> stream;
    pid_t pid = 0;
    bool finished = false;  ///< it said "done" or "failed", or has gone
    std::string state;
    double cpu_s = 0;
  };

  void attempt(const std::function<void()>& start);
  void start_workers();
  void start_daemon(const std::string& arguments);
  void relay_launch_request(const std::string& request);
  void attach_worker(Slot& slot, LineStream stream, pid_t pid);
  void admit_nested_workers();
  void relay(Slot& slot);
  void relay_all();
  void take_output(std::string_view output);
  void report_activity();
  void withhold_output(Exit& exit) const;
  void report_end(Exit exit);

  int job_;
  Spawn spawn_;
  const RankSetup& setup_;
  Settings environment_;
  Authentication authenticated_;
  Send send_;
  std::vector<Slot> slots_;
  std::unique_ptr<Child> child_;
  Fd listener_;
  std::optional<HangupOrder> hangups_;  ///< of nested workers
  std::vector<std::pair<LineStream, pid_t>> unidentified_;
  logs::Scanner scanner_{""};
  logs::NcclChoiceReader nccl_choices_;
  std::string tail_;
  std::optional<std::int64_t> oom_kills_before_;
  std::optional<std::int64_t> refused_tasks_before_;
  std::optional<Deadline> kill_deadline_;
  std::vector<std::string> shm_files_;
  Deadline activity_due_ = Deadline::in(kActivityS);
  bool over_ = false;
  bool printed_ = false;  ///< since activity was last reported
};

}  // namespace colldiag::run
