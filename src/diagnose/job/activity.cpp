// What a rank does, and why it would be late.

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "colldiag/base/text.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/diagnose/job/sampled_job.hpp"

namespace colldiag::diagnose {
namespace {

/// Loggers and monitors in a process that does nothing else stay below these.
constexpr double kBusyMainShare = 0.02;
constexpr double kBusyLauncherShare = 0.25;  ///< torchrun polls its store a hundred times a second
constexpr double kRunnableShare = 0.75;      ///< on a busy host, with the time that it waits for a CPU
constexpr double kBusyThreadShare = 0.15;
constexpr double kBusyChildShare = 0.4;
constexpr double kBusyBytesPerS = 32 * 1024;

struct Reason {
  Delay delay = Delay::unknown;
  bool is_work = false;
  std::string text;
};

std::string rate_of(double bytes, double seconds) {
  return format_size(static_cast<std::uint64_t>(std::max(bytes / seconds, 0.0))) + "/s";
}

std::string what_it_waits_for(const Task& task) {
  switch (task.waits_for) {
    case WaitKind::none:
      return "is on the CPU";
    case WaitKind::lock:
      return "waits on a lock";
    case WaitKind::timer:
      return "is asleep in a timer";
    case WaitKind::child:
      return "waits for a child";
    case WaitKind::file:
      return "waits for " + (task.file.empty() ? "a file" : task.file);
    case WaitKind::stream:
    case WaitKind::other:
      break;
  }
  return "is asleep, as for a pipe or a socket";
}

class Activity {
 public:
  explicit Activity(const SampledRank& rank) : rank_(rank), process_(*rank.process), used_(rank.used) {}

  std::string state() const {
    const std::string& place = process_.samples.back().sleeps_in;
    constexpr std::array kOfGpu{"", "; its GPU is idle", "; its GPU runs a kernel that moves no data",
                                "; its GPU works"};
    const char* gpu = kOfGpu.at(static_cast<std::size_t>(rank_.gpu));
    switch (rank_.thread) {
      case MainThread::gone:
        return "gone";
      case MainThread::stopped:
        return "stopped";
      case MainThread::in_kernel:
        return "in uninterruptible sleep in " + place + gpu;
      case MainThread::blocked:
        return std::string("blocked") + gpu;
      case MainThread::asleep:
        return std::string(contains(place, "nanosleep") ? "asleep in a timer"
                                                        : "asleep, as for a timer, a pipe or a socket") +
               gpu;
      case MainThread::spinning:
        return std::string(rank_.polls ? "polling, as in MPI_Finalize" : "on the CPU without a break") + gpu;
      case MainThread::active:
        break;
    }
    return std::string(computes() ? "active" : "waking now and then") + gpu;
  }

  /// The first that fits, of those that say most.
  Reason reason() const {
    for (const auto step : {&Activity::kernel, &Activity::lack_of_resources, &Activity::writing,
                            &Activity::loader, &Activity::work, &Activity::waiting}) {
      if (auto found = (this->*step)()) return std::move(*found);
    }
    return {};
  }

 private:
  bool computes() const {
    const double share = rank_.look->job.launcher.empty() ? kBusyMainShare : kBusyLauncherShare;
    return rank_.thread == MainThread::spinning || used_.main_cpu_s > share * rank_.span_s ||
           used_.main_cpu_s + used_.queued_s > kRunnableShare * rank_.span_s;
  }
  bool children_compute() const { return used_.child_cpu_s > kBusyChildShare * rank_.span_s; }
  bool moves_bytes(double bytes) const { return bytes > kBusyBytesPerS * rank_.span_s; }
  /// The output may be that of all ranks, or of a thread that monitors a stuck one.
  bool prints_progress() const {
    return rank_.earlier != nullptr && process_.last_step != 0 &&
           process_.last_step != rank_.earlier->last_step && rank_.wakeups > 0 && used_.io_bytes > 0 &&
           rank_.thread != MainThread::blocked;
  }
  bool is_in(std::string_view place) const {
    return std::ranges::any_of(process_.stack,
                               [&](const std::string& frame) { return contains(frame, place); });
  }
  const Task* task_that(const std::function<bool(const Task&)>& fits) const {
    const auto found = std::ranges::find_if(process_.tasks, fits);
    return found == process_.tasks.end() ? nullptr : &*found;
  }

  std::optional<Reason> kernel() const {
    if (rank_.gpu != GpuUse::polls || rank_.stack_moved()) return std::nullopt;
    return Reason{Delay::kernel, false, "waits for a GPU kernel that runs without end and moves no data"};
  }

  std::optional<Reason> lack_of_resources() const {
    constexpr double kFaultsPerS = 20;
    const double faults = static_cast<double>(used_.major_faults) / rank_.span_s;
    if (faults > kFaultsPerS && used_.swapped_bytes > 0)
      return Reason{Delay::swapping, true,
                    fmt::format("is swapping: {} are swapped out, and it waits for {:.0f} pages a second",
                                format_size(static_cast<std::uint64_t>(used_.swapped_bytes)), faults)};
    if (!computes() && !children_compute()) return std::nullopt;
    if (used_.throttled_periods >= 3 && 2 * used_.throttled_periods >= used_.cpu_periods)
      return Reason{Delay::throttling, true,
                    fmt::format("is held to its control group's CPU limit, in {} of {} periods",
                                used_.throttled_periods, used_.cpu_periods)};
    if (used_.queued_s > rank_.span_s / 2)
      return Reason{Delay::no_cpu, true,
                    fmt::format("waits for a CPU for {:.0f}% of the time",
                                std::min(100.0, 100 * used_.queued_s / rank_.span_s))};
    return std::nullopt;
  }

  std::optional<Reason> writing() const {
    const auto bytes = static_cast<double>(used_.io_bytes);
    if (process_.written_file.empty() || !moves_bytes(bytes)) return std::nullopt;
    return Reason{Delay::checkpoint, true,
                  fmt::format("writes {}, at up to {}", process_.written_file, rate_of(bytes, rank_.span_s))};
  }

  std::optional<Reason> loader() const {
    const auto is_worker = [](const Task& task) { return task.is_fork || task.name == "pt_data_worker"; };
    const Task* any = task_that(is_worker);
    const bool awaits_data = process_.stack.empty() ? !computes() : is_in("utils/data/") && !computes();
    if (any == nullptr || !awaits_data) return std::nullopt;
    const Task* stuck =
        task_that([&](const Task& task) { return is_worker(task) && task.waits_for == WaitKind::file; });
    if (children_compute() || (stuck != nullptr && moves_bytes(static_cast<double>(used_.io_bytes))))
      return Reason{Delay::loader, true,
                    fmt::format("waits for its DataLoader, whose workers use {:.1f} CPUs and read {}",
                                used_.child_cpu_s / rank_.span_s,
                                rate_of(static_cast<double>(used_.io_bytes), rank_.span_s))};
    // Idle workers wait on their queue.
    if (stuck == nullptr)
      stuck =
          task_that([&](const Task& task) { return is_worker(task) && task.waits_for == WaitKind::timer; });
    const bool shows_no_wait = stuck == nullptr && process_.stack.empty();
    const auto runs = [&](const Task& task) { return is_worker(task) && task.waits_for == WaitKind::none; };
    // It wakes for each batch, and every 5 s to look after the workers.
    const bool wakes =
        rank_.thread == MainThread::active && static_cast<double>(rank_.wakeups) > rank_.span_s / 2;
    if (wakes && (!shows_no_wait || task_that(runs) != nullptr))
      return Reason{Delay::loader, true, "gets its batches slowly from its DataLoader"};
    if (shows_no_wait) return std::nullopt;
    return Reason{Delay::loader, false,
                  stuck == nullptr ? "waits for its DataLoader, whose workers are idle"
                                   : fmt::format("waits for its DataLoader worker {}, which {}", stuck->pid,
                                                 what_it_waits_for(*stuck))};
  }

  std::optional<Reason> work() const {
    if (rank_.gpu == GpuUse::works) return Reason{Delay::gpu_work, true, "computes on its GPU"};
    if (moves_bytes(rank_.outside_bytes))
      return Reason{Delay::transfer, true,
                    "uploads or downloads, at " + rate_of(rank_.outside_bytes, rank_.span_s)};
    // NCCL's and Horovod's threads have no names of their own, and are busy while they wait.
    const bool threads_compute = !rank_.look->job.horovod &&
                                 used_.thread_cpu_s > kBusyThreadShare * rank_.span_s &&
                                 (process_.gpus.empty() || rank_.gpu == GpuUse::idle) &&
                                 (rank_.thread != MainThread::asleep || !rank_.look->job.ras);
    // Where the GPU cannot be seen, a thread that spins may as well wait for it.
    if (computes() && rank_.gpu == GpuUse::unknown && !process_.gpus.empty() && !rank_.stack_moved())
      return Reason{.is_work = true};
    if (computes() || threads_compute) return Reason{Delay::cpu_work, true, "computes on the CPU"};
    if (prints_progress()) return Reason{Delay::cpu_work, true, "prints its progress"};
    const bool wakes_in_io = rank_.thread == MainThread::active &&
                             std::ranges::count(process_.samples, "D", &ThreadSample::state) > 1;
    if (moves_bytes(static_cast<double>(used_.io_bytes)) || wakes_in_io)
      return Reason{
          Delay::transfer, true,
          "reads or writes files, at " + rate_of(static_cast<double>(used_.io_bytes), rank_.span_s)};
    const auto is_command = [&](const Task& task) {
      return task.pid != process_.pid && !task.is_fork && !task.is_new;
    };
    const bool awaits_child = task_that([&](const Task& task) {
                                return task.pid == process_.pid && task.waits_for == WaitKind::child;
                              }) != nullptr;
    // A command that sleeps for a set time will go on by itself.
    const Task* command = task_that([&](const Task& task) {
      return is_command(task) &&
             (task.waits_for == WaitKind::none || (awaits_child && task.waits_for == WaitKind::timer));
    });
    if (command != nullptr && (awaits_child || children_compute()))
      return Reason{Delay::command, true,
                    fmt::format("waits for its command `{}` (process {})", command->name, command->pid)};
    if (children_compute())
      return Reason{Delay::command, true, "waits for its child processes, which compute"};
    return std::nullopt;
  }

  std::optional<Reason> waiting() const {
    const Task* reader = task_that([](const Task& task) { return task.waits_for == WaitKind::file; });
    if (reader != nullptr)
      return Reason{Delay::file, false,
                    reader->pid == process_.pid
                        ? what_it_waits_for(*reader)
                        : fmt::format("waits for its child {} (`{}`), which {}", reader->pid, reader->name,
                                      what_it_waits_for(*reader))};
    if (rank_.thread == MainThread::in_kernel)
      return Reason{Delay::file, false, "is blocked in the kernel, as by storage or a driver"};
    // A line without a rank, in a file that all ranks share, may be any rank's.
    if (const std::optional<Event>& error = process_.last_error)
      return Reason{
          Delay::exception, false,
          fmt::format("has been idle since {} logged: {}", error->rank ? "it" : "the job", error->text)};
    if (is_in("destroy_process_group (") || is_in("_shutdown ("))
      return Reason{Delay::end_of_data, false, "has finished its work, and is exiting"};
    return std::nullopt;
  }

  const SampledRank& rank_;
  const JobProcess& process_;
  const Usage& used_;
};

}  // namespace

void describe_activity(const SampledRank& rank, RankCalls& calls) {
  const Activity activity(rank);
  calls.activity = activity.state();
  if (rank.process->exit && rank.process->exit->status == 0) {
    calls.delay = Delay::end_of_data;
    calls.reason = "has finished its work, and exited";
  }
  calls.is_python = rank.look->job.python;
  if (rank.thread <= MainThread::stopped) return;
  Reason reason = activity.reason();
  calls.delay = reason.delay;
  calls.working = reason.is_work;
  calls.reason = std::move(reason.text);
}

}  // namespace colldiag::diagnose
