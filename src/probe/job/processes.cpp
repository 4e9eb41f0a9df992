// What /proc shows of a rank, its threads and its children.

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>

#include "colldiag/base/files.hpp"
#include "colldiag/base/process.hpp"
#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/container.hpp"
#include "colldiag/probe/job/sources.hpp"

namespace colldiag::probe {
namespace {

constexpr std::string_view kNul("\0", 1);

std::string text_of(const std::string& path) {
  return read_system_file(path).value_or("");
}

std::int64_t number_in(const std::string& status, std::string_view name, int base = 10) {
  const std::string field = status_field(status, name);
  return parse_int(field.substr(0, field.find(' ')), base).value_or(0);
}

class ProcessTree {
 public:
  ProcessTree() {
    for (const std::string& name : list_directory("/proc")) {
      if (const auto pid = parse_int(name))
        children_.emplace(read_process_stat(process_folder(*pid)).parent, *pid);
    }
  }

  /// The process, then its descendants.
  std::vector<std::int64_t> family_of(std::int64_t pid) const {
    constexpr std::size_t kLargestFamily = 256;
    std::vector<std::int64_t> family{pid};
    for (std::size_t i = 0; i < family.size() && family.size() < kLargestFamily; ++i) {
      for (auto [child, end] = children_.equal_range(family[i]); child != end; ++child)
        family.push_back(child->second);
    }
    return family;
  }

 private:
  std::multimap<std::int64_t, std::int64_t> children_;
};

bool is_communication_thread(std::string_view name) {
  constexpr std::array kPrefixes{"pt_nccl", "pt_gloo", "pt_tcpstore", "gloo_", "NCCL", "cuda"};
  return std::ranges::any_of(kPrefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

Usage usage_of(std::int64_t pid, const ProcessTree& tree) {
  const std::string folder = process_folder(pid);
  const CpuThrottling group = read_cpu_throttling(folder);
  Usage usage{.cpu_periods = group.periods, .throttled_periods = group.throttled};
  for (const std::int64_t member : tree.family_of(pid)) {
    const std::string own = process_folder(member);
    const ProcessStat stat = read_process_stat(own);
    (member == pid ? usage.thread_cpu_s : usage.child_cpu_s) += stat.cpu_s;
    usage.child_cpu_s += stat.reaped_cpu_s;
    usage.major_faults += stat.major_faults;
    const std::string io = text_of(own + "/io");
    usage.io_bytes += number_in(io, "read_bytes") + number_in(io, "wchar");
    usage.swapped_bytes += 1024 * number_in(text_of(own + "/status"), "VmSwap");
  }
  for (const std::string& thread : list_directory(folder + "/task")) {
    const ProcessStat stat = read_process_stat(fmt::format("{}/task/{}", folder, thread));
    const bool is_main = parse_int(thread) == pid;
    if (is_main) usage.main_cpu_s = stat.cpu_s;
    if (is_main || is_communication_thread(stat.name)) usage.thread_cpu_s -= stat.cpu_s;
  }
  usage.main_written_bytes = number_in(text_of(fmt::format("{}/task/{}/io", folder, pid)), "wchar");
  const std::vector<std::string> times_ns = split(text_of(folder + "/schedstat"), " ");
  if (times_ns.size() > 1) usage.queued_s = parse_double(times_ns[1]).value_or(0) / 1e9;
  return usage;
}

WaitKind wait_in_kernel_function(std::string_view function) {
  constexpr std::pair<const char*, WaitKind> kParts[] = {{"futex", WaitKind::lock},
                                                         {"nanosleep", WaitKind::timer},
                                                         {"do_wait", WaitKind::child},
                                                         {"fifo", WaitKind::file},
                                                         {"wait_for_partner", WaitKind::file},
                                                         {"fuse", WaitKind::file},
                                                         {"nfs", WaitKind::file},
                                                         {"rpc_wait", WaitKind::file},
                                                         {"request_wait_answer", WaitKind::file},
                                                         {"lock_inode", WaitKind::file},
                                                         {"pipe", WaitKind::stream},
                                                         {"poll", WaitKind::stream},
                                                         {"select", WaitKind::stream}};
  const auto* found =
      std::ranges::find_if(kParts, [&](const auto& part) { return contains(function, part.first); });
  return found != std::end(kParts) ? found->second : WaitKind::other;
}

std::string text_at(std::int64_t pid, std::int64_t address) {
  std::array<char, 512> text{};
  const iovec here{text.data(), text.size() - 1};
  const iovec there{reinterpret_cast<void*>(address), text.size() - 1};
  return process_vm_readv(static_cast<pid_t>(pid), &here, 1, &there, 1, 0) > 0 ? text.data() : "";
}

/// Only a user who may trace the process can read its system call.
void read_system_call(const std::string& folder, Task& task) {
  const std::vector<std::string> words = split(text_of(folder + "/syscall"), " ");
  if (words.size() < 3) return;
  const auto argument = [&](std::size_t number) {
    return parse_int(words[number].substr(2), 16).value_or(0);
  };
  switch (parse_int(words[0]).value_or(-1)) {
    case SYS_futex:
      task.waits_for = WaitKind::lock;
      break;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      task.waits_for = WaitKind::timer;
      break;
    case SYS_pselect6:  // how Python sleeps before 3.11
      task.waits_for = argument(1) == 0 ? WaitKind::timer : WaitKind::stream;
      break;
    case SYS_wait4:
    case SYS_waitid:
      task.waits_for = WaitKind::child;
      break;
    case SYS_openat:
    case SYS_newfstatat:
    case SYS_statx:
      task.waits_for = WaitKind::file;
      task.file = text_at(task.pid, argument(2));
      break;
    case SYS_read:
    case SYS_pread64:
    case SYS_write:
    case SYS_pwrite64:
    case SYS_writev:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_getdents64:
    case SYS_flock:
    case SYS_fcntl:
      task.file = read_link(fmt::format("{}/fd/{}", folder, argument(1)));
      if (!task.file.starts_with('/') ||
          (task.file.starts_with("/dev/") && !task.file.starts_with("/dev/shm/")))
        task.file.clear();
      task.waits_for = task.file.empty() ? WaitKind::stream : WaitKind::file;
      break;
    default:
      break;
  }
}

Task task_in(const std::string& folder, std::int64_t pid) {
  const ProcessStat stat = read_process_stat(folder);
  Task task{.pid = pid, .name = printable(stat.name)};
  if (stat.state != "S" && stat.state != "D") return task;
  task.waits_for = wait_in_kernel_function(text_of(folder + "/wchan"));
  read_system_call(folder, task);
  task.file = printable(redacted(task.file));
  return task;
}

}  // namespace

std::string process_folder(std::int64_t pid) {
  return fmt::format("/proc/{}", pid);
}

Settings environment_of(std::int64_t pid) {
  Settings environment;
  for (const std::string& entry : split(text_of(process_folder(pid) + "/environ"), kNul)) {
    if (const std::size_t equals = entry.find('='); equals != std::string::npos)
      environment[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return environment;
}

std::map<std::string, std::string> open_files_of(std::int64_t pid) {
  const std::string folder = process_folder(pid) + "/fd/";
  std::map<std::string, std::string> files;
  for (const std::string& number : list_directory(folder)) files[number] = read_link(folder + number);
  return files;
}

ThreadSample sample_main_thread(std::int64_t pid) {
  const std::string folder = process_folder(pid);
  const std::string status = text_of(folder + "/status");
  const std::string state = status_field(status, "State").substr(0, 1);
  if (state.empty() || state == "Z" || state == "X") return {};
  return {state, state == "R" ? "" : printable(text_of(folder + "/wchan")),
          number_in(status, "voluntary_ctxt_switches")};
}

void sample_usage(std::vector<JobProcess>& processes) {
  const ProcessTree tree;
  for (JobProcess& process : processes) {
    if (process.pid != 0) process.usage.push_back(usage_of(process.pid, tree));
  }
}

void read_tasks(std::vector<JobProcess>& processes, const std::vector<std::string>& pids_before,
                bool with_files) {
  constexpr std::size_t kMaxTasks = 64;
  const ProcessTree tree;
  for (JobProcess& process : processes) {
    if (process.pid == 0) continue;
    const std::vector<std::string> command = command_of(process_folder(process.pid));
    for (const std::int64_t member : tree.family_of(process.pid)) {
      const std::string folder = process_folder(member);
      Task main = task_in(folder, member);
      main.is_fork = member != process.pid && command_of(process_folder(member)) == command;
      main.is_new = !std::ranges::binary_search(pids_before, std::to_string(member));
      process.tasks.push_back(main);
      for (const std::string& thread : list_directory(folder + "/task")) {
        if (parse_int(thread) == member) continue;
        Task task = task_in(fmt::format("{}/task/{}", folder, thread), member);
        std::tie(task.is_fork, task.is_new) = std::tie(main.is_fork, main.is_new);
        if (task.waits_for == WaitKind::file || task.waits_for == WaitKind::child)
          process.tasks.push_back(std::move(task));
      }
    }
    process.tasks.resize(std::min(process.tasks.size(), kMaxTasks));
    for (Task& task : process.tasks) task.file = with_files ? task.file : "";
  }
}

std::map<std::string, std::int64_t> write_offsets(std::int64_t pid) {
  constexpr int kOctal = 8;
  std::map<std::string, std::int64_t> offsets;
  for (const auto& [number, path] : open_files_of(pid)) {
    if (parse_int(number) <= 2 || !path.starts_with('/') || path.starts_with("/dev/")) continue;
    const std::string info = text_of(fmt::format("/proc/{}/fdinfo/{}", pid, number));
    if ((number_in(info, "flags", kOctal) & O_ACCMODE) != O_RDONLY) offsets[path] = number_in(info, "pos");
  }
  return offsets;
}

}  // namespace colldiag::probe
