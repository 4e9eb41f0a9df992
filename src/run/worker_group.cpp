#include "colldiag/run/worker_group.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <system_error>

#include <numeric>
#include "colldiag/base/crypto.hpp"
#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/json.hpp"
#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/process.hpp"
#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/container.hpp"
#include "colldiag/run/nested_mpi.hpp"

namespace colldiag::run {
namespace {

constexpr std::size_t kTailBytes = 16 * kKiB;
constexpr std::size_t kTailLines = 12;
constexpr double kKillTimeoutS = 3;

/// What a nested mpirun gets to remove its files, when the supervisor itself is leaving.
constexpr double kCleanupTimeoutS = 0.3;

/// The rank in mpirun's "noticed that process rank 2 with PID ...", if it is there.
std::optional<int> rank_that_died_first(std::string_view output) {
  constexpr std::string_view kMark = "noticed that process rank ";
  const std::size_t at = output.find(kMark);
  const std::string_view rest = at == std::string_view::npos ? "" : output.substr(at + kMark.size());
  return parse_int(rest.substr(0, rest.find(' ')));
}

/// A library that writes to the wrong descriptor can put anything on a worker's socket. That fails the
/// worker.
Message worker_message(const std::string& line) {
  using enum Verb;
  constexpr std::array kOfWorkers{step, waiting, record, put, get, barrier, hold, failed, done};
  const auto message = json::decode_if_valid<Message>(line);
  if (message && std::ranges::count(kOfWorkers, message->verb) != 0) return *message;
  return {
      .verb = failed,
      .body = json::encode(Error{{ErrorKind::other}, "its worker wrote a line that is no valid message"})};
}

/// The last lines that say something. Routine lines and stack frames would crowd out the error.
std::vector<std::string> relevant_lines(std::string_view output) {
  constexpr std::array kRoutine{" NCCL INFO ", " NCCL ATTN ",    "] mca: base: ", "] select: ",
                                "] selected ", "] check:select", "[0x",           " 0x0000"};
  constexpr std::string_view kLineEnds("\n\0", 2);  // Open MPI 5 ends its messages with a NUL
  std::vector<std::string> lines;
  for (const std::string& raw : split(output, kLineEnds)) {
    const std::string_view line = trim(raw);
    const bool routine =
        std::any_of(kRoutine.begin(), kRoutine.end(), [&](const char* mark) { return contains(line, mark); });
    if (!routine && line.find_first_not_of("-=") != std::string_view::npos)
      lines.push_back(redacted(line).substr(0, 400));
  }
  if (lines.size() > kTailLines) lines.erase(lines.begin(), lines.end() - kTailLines);
  return lines;
}

}  // namespace

WorkerGroup::WorkerGroup(int job, Spawn spawn, const RankSetup& setup, Authentication authenticated,
                         Send send)
    : job_(job),
      spawn_(std::move(spawn)),
      setup_(setup),
      environment_(setup.environment),
      authenticated_(std::move(authenticated)),
      send_(std::move(send)),
      oom_kills_before_(probe::read_cgroup().oom_kills),
      refused_tasks_before_(probe::read_refused_tasks()) {
  authenticated_.all_ranks = authenticated_.root && spawn_.all_authenticated;
  for (const Assignment& assignment : spawn_.assignments) slots_.push_back({.assignment = assignment});
  for (const auto& [name, value] : spawn_.settings) environment_[name] = value;
  attempt([this] { start_workers(); });
}

void WorkerGroup::attempt(const std::function<void()>& start) {
  try {
    start();
  } catch (const std::system_error& error) {
    report_end(
        {.spawn_errno = error.code().value(), .tail = {std::string("could not start: ") + error.what()}});
  }
}

WorkerGroup::~WorkerGroup() {
  if (!child_) return;
  kill();
  for (const std::string& path : shm_files_) unlink(path.c_str());
  const Deadline tidied_up = Deadline::in(kCleanupTimeoutS);
  while (!child_->status() && !tidied_up.passed()) poll(nullptr, 0, 5);
}

void WorkerGroup::start_workers() {
  if (const std::string why = why_refused(spawn_, setup_); !why.empty())
    throw std::system_error(EPERM, std::generic_category(), why);
  const std::string worker(name_of(spawn_.worker));
  if (spawn_.nested_mpi) {
    for (Slot& slot : slots_) {
      Settings settings = spawn_.settings;  // of two values of one name, the first stays
      settings.merge(slot.assignment.settings);
      settings.merge(mpi_settings(environment_));
      slot.assignment.settings = std::move(settings);
    }
    const MpiHosts hosts = spawn_.hosts.value_or(MpiHosts{random_token(), {static_cast<int>(slots_.size())}});
    const std::string socket = "colldiag-" + hosts.name.name() + "-";
    listener_ = listen_locally(
        socket + std::to_string(std::accumulate(hosts.slots.begin(), hosts.slots.begin() + hosts.own, 0)));
    if (!listener_) throw_errno("socket");
    hangups_.emplace();
    if (hosts.own == 0)
      child_ = std::make_unique<Child>(nested_mpi_command(worker, hosts.slots, socket, environment_));
  } else {
    auto [ours, theirs] = socket_pair();
    child_ =
        std::make_unique<Child>(ChildCommand{{own_program(), "worker", worker}, environment_, theirs.get()});
    attach_worker(slots_[0], LineStream(std::move(ours)), child_->pid());
  }
}

void WorkerGroup::start_daemon(const std::string& arguments) {
  const std::string& root = authenticated_.root_address;
  if (root.empty() || is_ipv6(root))
    throw std::system_error(EPERM, std::generic_category(), "the ranks did not meet over IPv4");
  child_ = std::make_unique<Child>(
      mpi_daemon_command(json::decode<std::vector<std::string>>(arguments), root, environment_));
}

void WorkerGroup::relay_launch_request(const std::string& request) {
  const auto [host, arguments] = read_launch_request(
      json::decode_if_valid<std::vector<std::string>>(request).value_or(std::vector<std::string>{}));
  if (spawn_.hosts && host > 0 && host < spawn_.hosts->members.size())
    send_({Verb::daemon, job_, MemberId::at(spawn_.hosts->members[host]), "", json::encode(arguments)});
}

void WorkerGroup::attach_worker(Slot& slot, LineStream stream, pid_t pid) {
  slot.stream = std::move(stream);
  slot.pid = pid;
  slot.stream->send(json::encode(
      Message{.verb = Verb::assign,
              .body = json::encode(WorkerStart{slot.assignment, setup_.inputs, authenticated_})}));
}

void WorkerGroup::watch(std::vector<pollfd>& descriptors) const {
  if (!child_) return;
  if (child_->output() >= 0) descriptors.push_back({child_->output(), POLLIN, 0});
  if (listener_) descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const auto& [stream, pid] : unidentified_) descriptors.push_back({stream.fd(), POLLIN, 0});
  for (const Slot& slot : slots_) {
    if (slot.stream) descriptors.push_back({slot.stream->fd(), slot.stream->wanted_events(), 0});
  }
}

void WorkerGroup::admit_nested_workers() {
  while (Fd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const pid_t peer = peer_of_same_user(socket.get()).value_or(0);
    if (peer > 0) unidentified_.emplace_back(LineStream(std::move(socket)), peer);
  }
  for (auto& [stream, pid] : std::exchange(unidentified_, {})) {
    stream.pump();
    if (const auto hello = stream.take()) {
      if (hello->starts_with('[')) relay_launch_request(*hello);
      const auto place = static_cast<std::size_t>(parse_int(*hello).value_or(-1));
      if (place >= slots_.size() || slots_[place].pid != 0) continue;
      hangups_->add(stream.fd(), place);
      attach_worker(slots_[place], std::move(stream), pid);
    } else if (stream.open()) {
      unidentified_.emplace_back(std::move(stream), pid);
    }
  }
}

void WorkerGroup::relay(Slot& slot) {
  if (!slot.stream) return;
  while (const auto line = slot.stream->take()) {
    if (slot.finished) continue;
    Message message = worker_message(*line);
    message.job = job_;
    message.member = slot.assignment.member;
    slot.finished = slot.finished || message.verb == Verb::done || message.verb == Verb::failed;
    send_(message);
  }
  if (slot.stream->open()) return;
  slot.stream.reset();
  if (!std::exchange(slot.finished, true) && spawn_.nested_mpi)
    send_({Verb::vanished, job_, slot.assignment.member});
}

/// Once one nested worker has died, its mpirun kills the others. So those that have gone come in that order.
void WorkerGroup::relay_all() {
  for (Slot& slot : slots_) {
    if (slot.stream) slot.stream->pump();
  }
  for (const std::size_t place : hangups_ ? hangups_->take() : std::vector<std::size_t>{}) {
    if (slots_[place].stream) slots_[place].stream->pump();
    relay(slots_[place]);
  }
  for (Slot& slot : slots_) relay(slot);
}

void WorkerGroup::take_output(std::string_view output) {
  printed_ = true;
  scanner_.feed(output);
  nccl_choices_.feed(output);
  tail_ += output;
  if (tail_.size() > 2 * kTailBytes) tail_.erase(0, tail_.find('\n', tail_.size() - kTailBytes));
}

void WorkerGroup::report_activity() {
  constexpr double kBusyShare = 0.1;  // of a CPU; less than that is a library that polls in its sleep
  activity_due_ = Deadline::in(kActivityS);
  for (Slot& slot : slots_) {
    const double cpu_s = process_cpu_s(slot.pid != 0 ? slot.pid : child_->pid());
    const bool busy = cpu_s - std::exchange(slot.cpu_s, cpu_s) > kBusyShare * kActivityS;
    if (!slot.finished && (printed_ || busy))
      send_({Verb::active, job_, slot.assignment.member, printed_ ? "output" : "cpu"});
  }
  printed_ = false;
}

void WorkerGroup::pump() {
  if (!child_) return;
  const std::optional<int> status = child_->status();  // first, so that its last output is read below
  for (std::string output; !(output = child_->read_output()).empty();) {
    if (!kill_deadline_) take_output(output);  // what it prints about being killed is no evidence
    if (!status) break;
  }
  if (listener_) admit_nested_workers();
  const bool were_finished = std::ranges::all_of(slots_, &Slot::finished);
  relay_all();
  if (spawn_.nested_mpi && !were_finished && std::ranges::all_of(slots_, &Slot::finished)) {
    for (Slot& slot : slots_) {
      if (slot.stream) slot.stream->send(json::encode(Message{.verb = Verb::resume}));
    }
  }
  if (status) {
    report_end({.code = WIFEXITED(*status) ? WEXITSTATUS(*status) : 0,
                .signal = WIFSIGNALED(*status) ? WTERMSIG(*status) : 0});
  } else if (kill_deadline_ && kill_deadline_->passed()) {
    report_end({.signal = SIGKILL});
  } else if (activity_due_.passed() && !kill_deadline_) {
    report_activity();
  }
}

void WorkerGroup::deliver(const Message& message) {
  if (message.verb == Verb::daemon) {
    if (!over_ && !child_ && spawn_.hosts) attempt([&] { start_daemon(message.body); });
    return;
  }
  for (Slot& slot : slots_) {
    if (slot.assignment.member == message.member && slot.stream) slot.stream->send(json::encode(message));
  }
}

void WorkerGroup::kill() {
  if (over() || kill_deadline_) return;
  if (!child_) return report_end({});  // its daemon was never asked for
  take_output(child_->read_output());
  kill_deadline_ = Deadline::in(kKillTimeoutS);
  bool all_attached = true;
  std::vector<pid_t> pids;
  for (Slot& slot : slots_) {
    all_attached = all_attached && slot.pid != 0;
    if (!slot.stream) continue;
    slot.state = read_process_stat("/proc/" + std::to_string(slot.pid)).state;
    pids.push_back(slot.pid);
  }
  shm_files_ = shm_files_of(pids);
  if (!spawn_.nested_mpi) return child_->signal_group(SIGKILL);
  // An mpirun that sees its workers die removes its files and exits. One that is killed leaves them.
  for (const Slot& slot : slots_) {
    if (slot.stream) ::kill(slot.pid, SIGKILL);
  }
  if (!all_attached) child_->signal_group(SIGTERM);
}

/// Leaves which messages were recognised, with their counts and fields.
void WorkerGroup::withhold_output(Exit& exit) const {
  for (std::vector<Event>* events : {&exit.events, &exit.summary.clues}) {
    for (Event& event : *events) {
      event.text = "(a line of that rank's output, not sent without a key)";
      for (const char* quotation : {"message", "detail", "at"}) event.values.erase(quotation);
    }
  }
  if (exit.spawn_errno == 0 && !exit.tail.empty()) setup_.show_locally(std::exchange(exit.tail, {}));
}

void WorkerGroup::report_end(Exit exit) {
  over_ = true;
  child_.reset();
  // Workers whose mpirun was killed may be in process groups of their own.
  for (const Slot& slot : slots_) {
    if (spawn_.nested_mpi && slot.stream && slot.stream->open()) ::kill(slot.pid, SIGKILL);
  }
  for (const std::string& path : shm_files_) unlink(path.c_str());
  // mpirun passes a worker's signal on as a shell does. Codes beyond the ordinary signals are its own errors.
  constexpr int kShellSignalBase = 128;
  if (spawn_.nested_mpi && exit.code > kShellSignalBase && exit.code <= kShellSignalBase + SIGSYS) {
    exit.signal = std::exchange(exit.code, 0) - kShellSignalBase;
  }
  exit.out_of_memory = exit.signal == SIGKILL && probe::read_cgroup().oom_kills > oom_kills_before_;
  exit.out_of_tasks =
      (exit.code != 0 || exit.signal != 0) && probe::read_refused_tasks() > refused_tasks_before_;
  if (spawn_.nested_mpi) exit.died_first = rank_that_died_first(tail_);
  if (const auto first = static_cast<std::size_t>(exit.died_first.value_or(-1)); first < slots_.size()) {
    send_({Verb::vanished, job_, slots_[first].assignment.member});
  }
  logs::Scan scan = scanner_.finish();
  exit.events = std::move(scan.events);
  exit.summary = std::move(scan.summary);
  exit.nccl = nccl_choices_.choices();
  if (exit.code != 0 || exit.signal != 0) exit.tail = relevant_lines(tail_);
  if (!authenticated_.root) withhold_output(exit);
  for (const Slot& slot : slots_) {
    exit.state = slot.state;
    send_({Verb::exited, job_, slot.assignment.member, "", json::encode(exit)});
    exit.events.clear();  // nested workers print into one pipe: the first stands for all
  }
}

}  // namespace colldiag::run
