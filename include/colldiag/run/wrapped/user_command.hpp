#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "colldiag/base/clock.hpp"
#include "colldiag/run/wrapped/job_folder.hpp"
#include "colldiag/run/wrapped/output_relay.hpp"

namespace colldiag::run {

/// Owns the user's command and passes signals on to it. The command stays in this process's group, so that
/// the terminal and a launcher's SIGKILL reach it. Use it in a process without threads.
class UserCommand {
 public:
  /// From here on, signals wait for pump().
  explicit UserCommand(std::vector<std::string> words);
  UserCommand(const UserCommand&) = delete;
  ~UserCommand();

  void start(const Settings& more);

  /// Replaces this process by the command.
  [[noreturn]] void become(const Settings& more) const;

  /// Waits that long at most for a signal or a child's end.
  void pump(double seconds);

  /// SIGTERM, and a few seconds later SIGKILL, to the command and all that it has started. Those that
  /// are `signalled` get no second SIGTERM.
  void stop(const std::vector<std::int64_t>& signalled);
  bool is_stopping() const { return kill_at_.has_value(); }

  /// Runs a function in a child that dies with this process, and that no signal for the job reaches.
  void start_helper(const std::function<void()>& body);
  void end_helper();
  bool has_helper() const { return helper_ != 0; }

  /// Ends this process by SIGINT if Ctrl-C has ended the command, since only then does a shell leave its
  /// loop.
  void pass_interrupt_to_shell() const;

  const CommandState& state() const { return state_; }

 private:
  void reap();
  void pass_on(int signal);
  void start_signal_recorder();
  void signal_all(int signal, const std::vector<std::int64_t>& except = {}) const;

  std::vector<std::string> words_;
  sigset_t first_mask_{};
  sigset_t taken_{};
  std::optional<OutputRelays> relays_;
  CommandState state_;
  pid_t helper_ = 0;
  pid_t signal_recorder_ = 0;  ///< it blocks all signals, so its pending ones were sent to the command too
  std::optional<Deadline> kill_at_;
  bool was_interrupted_by_key_ = false;
};

}  // namespace colldiag::run
