#include "colldiag/probe/job/observer.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "colldiag/base/files.hpp"
#include "colldiag/base/process.hpp"
#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/job/child_reader.hpp"
#include "colldiag/probe/job/sources.hpp"

namespace colldiag::probe {
namespace {

constexpr double kSampleEveryS = 0.1;
/// RAS takes up to 7 s to answer for a rank that does not.
constexpr double kPastTheWindowS = 2.5;
constexpr double kShortestLookS = 7.5;
/// For so long after a change, more ranks may start or load their libraries.
constexpr double kStartUpS = 60;

/// What a look reads where it could block.
struct Details {
  std::vector<JobProcess> processes;
  std::string no_stacks;
  COLLDIAG_FIELDS(processes, no_stacks)
};

Details read_details(HostLook look, bool all, Deadline end) {
  constexpr double kTimeForStacksS = 1;
  std::vector<JobProcess>& processes = look.processes;
  const std::vector<std::string> pids = list_directory("/proc");
  std::vector<std::map<std::string, std::int64_t>> offsets;
  for (const JobProcess& process : processes) offsets.push_back(write_offsets(process.pid));
  const bool has_stacks = all && look.job.python;
  if (look.job.mpi) hash_mpi_segments(processes);
  if (has_stacks) take_stacks(processes);
  std::this_thread::sleep_for(
      std::chrono::duration<double>(std::max(end.left_s() - kTimeForStacksS, end.left_s() / 2)));
  read_tasks(processes, pids, all);
  if (look.job.mpi) hash_mpi_segments(processes);
  const std::string no_stacks = has_stacks ? take_stacks(processes) : "";
  for (std::size_t i = 0; all && i < processes.size(); ++i) {
    std::int64_t most = 0;
    for (const auto& [path, offset] : write_offsets(processes[i].pid)) {
      if (offset - offsets[i][path] <= most) continue;
      most = offset - offsets[i][path];
      processes[i].written_file = printable(redacted(path));
    }
  }
  return {std::move(processes), no_stacks};
}

/// A zombie shows it until its parent waits for it. From Linux 6.15, its pidfd does after that.
std::optional<int> exit_status_of(std::int64_t pid, const Fd& pidfd) {
  if (const ProcessStat stat = read_process_stat(process_folder(pid)); stat.state == "Z")
    return stat.exit_status;
  constexpr std::uint64_t kInfoExit = 1U << 3U;
  struct PidfdInfo {
    std::uint64_t mask = kInfoExit;
    std::array<std::uint32_t, 13> ids{};
    std::int32_t exit_code = 0;
  } info;
  const bool known =
      ioctl(pidfd.get(), _IOWR(0xFF, 11, PidfdInfo), &info) == 0 && (info.mask & kInfoExit) != 0;
  return known ? std::optional(info.exit_code) : std::nullopt;
}

bool has_ended(std::int64_t pid) {
  const ProcessStat stat = read_process_stat(process_folder(pid));
  return stat.state.empty() || stat.state == "X" || (stat.state == "Z" && stat.threads <= 1);
}

}  // namespace

void JobObserver::follow(std::int64_t pid) {
  constexpr long kPidfdOpen = 434;
  if (pid == 0 || exits_.contains(pid) || running_.contains(pid)) return;
  running_[pid] = Fd(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
  changed_at_s_ = now_s();
}

bool JobObserver::is_over() const {
  return running_.empty() && (!exits_.empty() || now_s() > changed_at_s_ + kStartUpS);
}

bool JobObserver::may_have_changed() const {
  const auto is_absent = [&](const JobProcess& process) { return !running_.contains(process.pid); };
  return now_s() < changed_at_s_ + kStartUpS || std::ranges::all_of(found_.look.processes, is_absent) ||
         !found_.look.job.launcher.empty() || listeners_on(found_.ras.address) != found_.ras.listeners;
}

const FoundJob& JobObserver::find() {
  constexpr double kSearchTimeS = 4;
  // A second call follows the first at once when a look begins.
  if (!may_have_changed() || now_s() < searched_at_s_ + kSampleEveryS) return found_;
  // It keeps to the job that it has found, whatever else the user starts.
  JobSearch search = search_;
  const std::vector<JobProcess>& known = found_.look.processes;
  const auto alive =
      std::ranges::find_if(known, [&](const JobProcess& process) { return running_.contains(process.pid); });
  if (alive != known.end()) search.pid = alive->pid;
  if (alive == known.end() && !known.empty() && !running_.contains(search_.pid)) return found_;
  FoundJob job = ChildReader<FoundJob>([&] { return search_processes(search); })
                     .result(Deadline::in(kSearchTimeS))
                     .value_or(FoundJob{
                         {.problem = "reading /proc blocked, as it does for a process that is stuck in the "
                                     "driver; look for state D in `ps` and for Xids in `dmesg -T`"}});
  searched_at_s_ = now_s();
  if (job.look.processes.empty() && !known.empty()) return found_;
  std::vector<JobProcess>& processes = job.look.processes;
  for (const JobProcess& process : alive != known.end() ? known : std::vector<JobProcess>{}) {
    // One that is ending has no environment any more.
    if (process.pid == 0 || !found_.look.job.launcher.empty() ||
        std::ranges::count(processes, process.pid, &JobProcess::pid) != 0)
      continue;
    std::erase_if(processes,
                  [&](const JobProcess& other) { return process.rank && other.rank == process.rank; });
    processes.push_back(process);
  }
  for (const JobProcess& process : processes) follow(process.pid);
  follow(search_.pid);
  job.look.host = printable(read_system_file("/proc/sys/kernel/hostname").value_or("this host"));
  return found_ = std::move(job);
}

bool JobObserver::wait(Deadline until) {
  constexpr int kCheckMs = 100;
  bool goes_on = true;
  do {
    std::vector<pollfd> pidfds;
    for (const auto& [pid, pidfd] : running_) pidfds.push_back({pidfd.get(), POLLIN, 0});
    poll(pidfds.data(), pidfds.size(), std::min(until.left_ms(), kCheckMs));
    auto polled = pidfds.begin();
    for (auto process = running_.begin(); process != running_.end(); ++polled) {
      const auto& [pid, pidfd] = *process;
      if (pidfd ? polled->revents == 0 : !has_ended(pid)) {
        ++process;
        continue;
      }
      exits_[pid] = {
          std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(),
          exit_status_of(pid, pidfd)};
      goes_on = goes_on && exits_[pid].status.value_or(0) == 0;
      process = running_.erase(process);
    }
    goes_on = goes_on && !is_over() && !is_interrupted_();
  } while (goes_on && !until.passed());
  return goes_on;
}

void JobObserver::forget_ended() {
  std::erase_if(found_.look.processes,
                [&](const JobProcess& process) { return !running_.contains(process.pid); });
  std::erase_if(exits_, [&](const auto& exit) { return exit.first != search_.pid; });
  changed_at_s_ = now_s();
}

bool JobObserver::has_ranks() const {
  return std::ranges::any_of(found_.look.processes,
                             [&](const JobProcess& process) { return running_.contains(process.pid); });
}

std::vector<std::int64_t> JobObserver::signal_ranks(int signal) {
  wait(Deadline::in(0));
  std::vector<std::int64_t> signalled;
  for (const JobProcess& process : found_.look.processes) {
    if (running_.contains(process.pid) && kill(static_cast<pid_t>(process.pid), signal) == 0)
      signalled.push_back(process.pid);
  }
  return signalled;
}

void JobObserver::wait_out(Deadline until) {
  while (!wait(until) && !is_over() && !is_interrupted_()) continue;
}

HostLook JobObserver::look(const LookRequest& request) {
  FoundJob job = found_;
  HostLook look = job.look;
  look.began_s = now_s();
  const Deadline end = Deadline::in(request.window_s);
  const Deadline latest = Deadline::in(std::max(request.window_s + kPastTheWindowS, kShortestLookS));
  const std::vector<std::string> ports =
      split(read_system_file("/proc/sys/net/ipv4/ip_local_port_range").value_or("0"), "\t ");
  look.first_ephemeral_port = static_cast<int>(parse_int(ports.at(0)).value_or(0));
  std::vector<JobProcess>& processes = look.processes;
  job.ras.allowed = job.ras.allowed && request.asks_ras;

  ChildReader<Reading<RasStatus>> ras([&] { return sample_ras(job, end, latest); });
  ChildReader<Reading<GpuLook>> gpus([&] { return sample_gpus(processes, end); });
  ChildReader<Details> details([&] { return read_details(look, request.with_details, end); });
  ConnectionSampler connections(processes);
  sample_usage(processes);
  sample_rdma(processes, look.rdma);
  for (bool last = false; !last;) {
    last = end.passed() || is_over() || is_interrupted_();
    const Deadline next = Deadline::in(std::min(end.left_s(), kSampleEveryS));
    for (JobProcess& process : processes)
      process.samples.push_back(exits_.contains(process.pid) ? ThreadSample{}
                                                             : sample_main_thread(process.pid));
    connections.sample();
    if (!last) wait_out(next);
  }
  sample_rdma(processes, look.rdma);
  sample_usage(processes);
  look.window_s = now_s() - look.began_s;

  const auto note = [&](LookSource source, const std::string& why) {
    if (!why.empty()) look.unread.push_back({source, why});
  };
  note(LookSource::connections, connections.finish(processes));
  if (!is_over() && !is_interrupted_()) {
    ChildReader<std::vector<JobProcess>> errors([&] {
      std::vector<JobProcess> printing = job.look.processes;
      if (request.with_details) read_last_errors(printing);
      read_last_steps(printing,
                      request.relayed_output ? request.relayed_output() : std::vector<std::string>{});
      return printing;
    });
    ChildReader<Reading<ProcessTrace>> traces([&] { return sample_traces(job.look, request.with_history); });
    const Details read =
        details.result(latest).value_or(Details{.no_stacks = "reading the processes blocked"});
    for (std::size_t i = 0; i < read.processes.size(); ++i) {
      const JobProcess& own = read.processes[i];
      std::tie(processes[i].tasks, processes[i].written_file, processes[i].first_stack, processes[i].stack,
               processes[i].stack_is_main) =
          std::tie(own.tasks, own.written_file, own.first_stack, own.stack, own.stack_is_main);
      processes[i].shm_hashes = own.shm_hashes;
    }
    const std::vector<JobProcess> printed = errors.result(latest).value_or(std::vector<JobProcess>{});
    for (std::size_t i = 0; i < printed.size(); ++i)
      std::tie(processes[i].last_error, processes[i].last_step) =
          std::tie(printed[i].last_error, printed[i].last_step);
    auto answers = ras.result(latest).value_or(Reading<RasStatus>{.problem = "it did not answer in time"});
    auto devices = gpus.result(latest).value_or(
        Reading<GpuLook>{.problem = "NVML did not answer; look for Xids in `dmesg -T`"});
    auto traced =
        traces.result(latest).value_or(Reading<ProcessTrace>{.problem = "reading the files blocked"});
    look.traces = std::move(traced.values);
    look.answers = std::move(answers.values);
    look.gpus = std::move(devices.values);
    note(LookSource::stacks, read.no_stacks);
    note(LookSource::ras, answers.problem);
    note(LookSource::gpus, devices.problem);
    note(LookSource::traces, traced.problem);
  }
  wait(Deadline::in(0));
  for (JobProcess& process : processes) {
    if (exits_.contains(process.pid)) process.exit = exits_[process.pid];
  }
  if (exits_.contains(search_.pid)) look.parent_exit = exits_[search_.pid];
  look.may_go_on = !is_over();
  return look;
}

}  // namespace colldiag::probe
