#include "colldiag/run/wrapped/user_command.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cmath>
#include <map>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/process.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/container.hpp"

namespace colldiag::run {
namespace {

double wall_clock_s() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Gives 0 in the child.
pid_t fork_dependent() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(1);
  return child;
}

void end_child(pid_t& pid) {
  if (pid > 0) kill(std::exchange(pid, 0), SIGKILL);
}

}  // namespace

UserCommand::UserCommand(std::vector<std::string> words) : words_(std::move(words)) {
  sigemptyset(&taken_);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU,
                           SIGURG, SIGPWR, SIGWINCH, SIGPIPE})
    sigaddset(&taken_, signal);
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) sigaddset(&taken_, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &taken_, &first_mask_);
}

UserCommand::~UserCommand() {
  end_child(helper_);
  end_child(signal_recorder_);
}

void UserCommand::become(const Settings& more) const {
  for (const auto& [name, value] : more) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = words_;
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  sigprocmask(SIG_SETMASK, &first_mask_, nullptr);
  execvp(arguments[0], arguments.data());
  const int code = errno;
  write_stream(STDERR_FILENO,
               fmt::format("colldiag: cannot run '{}': {}\n", printable(words[0]), errno_text(code)));
  _exit(code == ENOENT ? 127 : 126);
}

void UserCommand::start(const Settings& more) {
  // Ranks whose launcher has died then stay within reach of stop().
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  relays_.emplace();
  state_.outputs = relays_->copies();
  state_.began_s = wall_clock_s();
  state_.uptime_s = now_s();
  state_.oom_kills = probe::read_cgroup().oom_kills.value_or(0);
  const pid_t pid = fork();
  if (pid <= 0) {
    relays_->redirect();
    become(more);
  }
  state_.pid = pid;
  relays_->close_inputs();
  start_signal_recorder();
}

void UserCommand::start_signal_recorder() {
  end_child(signal_recorder_);
  if ((signal_recorder_ = fork_dependent()) != 0) return;
  prctl(PR_SET_NAME, "job-signals");
  for (const std::string& name : list_directory("/proc/self/fd")) close(std::stoi(name));
  for (;;) pause();
}

void UserCommand::start_helper(const std::function<void()>& body) {
  end_helper();
  helper_ = fork_dependent();
  if (helper_ != 0) return void(helper_ = std::max(helper_, 0));
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
  body();
  _exit(0);
}

void UserCommand::end_helper() {
  end_child(helper_);
}

void UserCommand::reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (pid == helper_) helper_ = 0;
    if (pid == signal_recorder_) signal_recorder_ = 0;
    if (pid != state_.pid || state_.status) continue;
    if (kill_at_) signal_all(SIGKILL);
    relays_->drain();
    state_.status = status;
    state_.ended_s = wall_clock_s();
  }
}

/// The terminal, mpirun and Slurm signal the whole group or step. A second signal would make many programs
/// skip their checkpoint.
void UserCommand::pass_on(int signal) {
  constexpr int kTimeForTheRestMs = 50;
  struct sigaction first {};
  const bool is_ignored = sigaction(signal, nullptr, &first) == 0 && first.sa_handler == SIG_IGN;
  if ((signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT) && !is_ignored)
    state_.signal = signal;
  if (state_.pid == 0 || state_.status) return;
  poll(nullptr, 0, kTimeForTheRestMs);
  const std::string status = read_system_file(fmt::format("/proc/{}/status", signal_recorder_)).value_or("");
  const std::uint64_t pending = std::strtoull(status_field(status, "ShdPnd").c_str(), nullptr, 16);
  if ((pending >> static_cast<unsigned>(signal - 1) & 1U) == 0)
    return void(kill(static_cast<pid_t>(state_.pid), signal));
  // Others that it holds have reached the command too.
  sigset_t held;
  sigemptyset(&held);
  for (int other = 1; other <= SIGRTMAX; ++other) {
    if ((pending >> static_cast<unsigned>(other - 1) & 1U) != 0 && other != SIGCHLD) sigaddset(&held, other);
  }
  const timespec at_once{};
  for (int other = 0; (other = sigtimedwait(&held, nullptr, &at_once)) > 0;)
    state_.signal = other == SIGTERM ? other : state_.signal;
  start_signal_recorder();
}

void UserCommand::pump(double seconds) {
  const timespec wait{static_cast<time_t>(seconds), static_cast<long>(std::fmod(seconds, 1) * 1e9)};
  siginfo_t origin{};
  const int signal = sigtimedwait(&taken_, &origin, &wait);
  if (signal == SIGINT && origin.si_code == SI_KERNEL) was_interrupted_by_key_ = true;
  if (signal == SIGWINCH && relays_) relays_->copy_window_size();
  if (signal > 0 && signal != SIGCHLD && signal != SIGPIPE) pass_on(signal);
  reap();
  if (kill_at_ && kill_at_->passed() && !state_.status) signal_all(SIGKILL);
}

void UserCommand::pass_interrupt_to_shell() const {
  const int status = state_.status.value_or(0);
  if (!was_interrupted_by_key_ || (state_.pid != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT)))
    return;
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
  raise(SIGINT);
}

void UserCommand::stop(const std::vector<std::int64_t>& signalled) {
  if (kill_at_ || state_.pid == 0 || state_.status) return;
  kill_at_ = Deadline::in(kTimeToEndS);
  signal_all(SIGTERM, signalled);
  signal_all(SIGCONT);
}

void UserCommand::signal_all(int signal, const std::vector<std::int64_t>& except) const {
  std::multimap<std::int64_t, pid_t> children;
  for (const std::string& name : list_directory("/proc")) {
    if (parse_int(name)) children.emplace(read_process_stat("/proc/" + name).parent, std::stoi(name));
  }
  for (std::vector<pid_t> parents{getpid()}; !parents.empty();) {
    const auto child = children.extract(parents.back());
    if (!child) parents.pop_back();
    if (!child || child.mapped() == helper_ || child.mapped() == signal_recorder_ ||
        relays_->is_relay(child.mapped()))
      continue;
    if (std::ranges::count(except, child.mapped()) == 0) kill(child.mapped(), signal);
    parents.push_back(child.mapped());
  }
}

}  // namespace colldiag::run
