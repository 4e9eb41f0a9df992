#include "colldiag/worker/health/gpu_watcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>

#include "colldiag/base/clock.hpp"
#include "colldiag/probe/kernel_log.hpp"
#include "colldiag/probe/nvml_gpu.hpp"

namespace colldiag::worker::health {
namespace {

constexpr std::chrono::milliseconds kWatchTick{100};

/// One of colldiag's own workers may still be giving up its context, and its pid cannot be recognised from
/// inside a container. So a process counts only if it is still there a moment later.
GpuUsers lasting_users(probe::NvmlGpu& gpu) {
  GpuUsers first = gpu.users();
  if (!first.processes || first.processes->empty()) return first;
  std::this_thread::sleep_for(2 * kWatchTick);
  return gpu.users();
}

}  // namespace

class GpuWatcher::State {
 public:
  enum class Stage { started, users_listed, over };

  State(std::shared_ptr<const probe::Nvml> nvml, WatchedGpu gpu, WatchSpec spec)
      : nvml_(std::move(nvml)), spec_(std::move(spec)), gpu_(std::move(gpu)) {}

  /// The body of the thread.
  void run() {
    {
      probe::NvmlGpu gpu(*nvml_, [this](const char* call) {
        const std::lock_guard lock(mutex_);
        call_ = call;
        call_began_s_ = now_s();
      });
      if (open(gpu)) watch(gpu);
      read_errors_and_throttling(gpu);
    }
    set(stage_, Stage::over);
  }

  /// False if a call has outlasted its time instead.
  bool reach(Stage stage) {
    std::unique_lock lock(mutex_);
    while (stage_ < stage) {
      if (overdue()) return false;
      changed_.wait_for(lock, kWatchTick);
    }
    return true;
  }

  void stop() { set(stopping_, true); }

  void add_to(WatchReport& report) {
    const std::lock_guard lock(mutex_);
    WatchedGpu gpu = gpu_;
    if (overdue()) {
      gpu.trouble = NvmlFailure::hung;
      gpu.trouble_detail = fmt::format("{} did not return within {:g} s", call_, spec_.timeout_s);
      gpu.xids_watched = false;
    }
    if (wanted_ || gpu.trouble != NvmlFailure::none) report.gpus.push_back(std::move(gpu));
    report.xids.insert(report.xids.end(), xids_.begin(), xids_.end());
  }

 private:
  bool overdue() const { return call_ != nullptr && now_s() - call_began_s_ > spec_.timeout_s; }

  /// Only the thread writes `gpu_` and `xids_`, so it may read them without the lock.
  template <class T>
  void set(T& member, T value) {
    const std::lock_guard lock(mutex_);
    member = std::move(value);
    changed_.notify_all();
  }

  bool open(probe::NvmlGpu& gpu) {
    if (!gpu_.index) {
      set(wanted_, true);
      return gpu.open(gpu_.card.bus_id);
    }
    if (!gpu.open(static_cast<unsigned>(*gpu_.index))) return false;
    if (std::string bus_id = gpu.bus_id(); !bus_id.empty()) set(gpu_.card.bus_id, std::move(bus_id));
    set(wanted_, std::find(spec_.taken.begin(), spec_.taken.end(), gpu_.card.bus_id) == spec_.taken.end());
    return wanted_;
  }

  void watch(probe::NvmlGpu& gpu) {
    set(gpu_.before.users, lasting_users(gpu));
    set(stage_, Stage::users_listed);
    set(gpu_.xids_watched, gpu.watch_xids());
    GpuCard card = gpu.card();
    card.bus_id = gpu_.card.bus_id;
    set(gpu_.card, std::move(card));
    set(gpu_.before.counters, gpu.counters());
    set(gpu_.before.sensors, gpu.sensors());
    for (bool last = false; !last;) {
      last = pause();
      if (gpu_.xids_watched) take_xids(gpu);
      read_errors_and_throttling(gpu);
    }
    set(gpu_.after.sensors, gpu.sensors());
    set(gpu_.after.counters, gpu.counters());
    set(gpu_.after.users, lasting_users(gpu));
  }

  /// True once the watch is to end.
  bool pause() {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kWatchTick, [this] { return stopping_; });
  }

  void read_errors_and_throttling(const probe::NvmlGpu& gpu) {
    const std::lock_guard lock(mutex_);
    gpu_.trouble = gpu.trouble();
    gpu_.trouble_detail = gpu.trouble_detail();
  }

  void take_xids(probe::NvmlGpu& gpu) {
    constexpr int kMaxAtOnce = 256;
    for (int taken = 0; taken < kMaxAtOnce; ++taken) {
      const std::optional<int> number = gpu.next_xid();
      if (!number) return;
      const std::lock_guard lock(mutex_);
      probe::count_xid(xids_, {.bus_id = gpu_.card.bus_id, .number = *number});
    }
  }

  const std::shared_ptr<const probe::Nvml> nvml_;
  const WatchSpec spec_;

  std::mutex mutex_;
  std::condition_variable changed_;
  WatchedGpu gpu_;
  std::vector<XidEvent> xids_;
  Stage stage_ = Stage::started;
  bool wanted_ = false;
  bool stopping_ = false;
  const char* call_ = nullptr;
  double call_began_s_ = 0;
};

GpuWatcher::GpuWatcher(std::shared_ptr<const probe::Nvml> nvml, WatchedGpu gpu, const WatchSpec& spec)
    : state_(std::make_shared<State>(std::move(nvml), std::move(gpu), spec)),
      thread_([state = state_] { state->run(); }) {}

GpuWatcher::~GpuWatcher() {
  stop();
  if (state_->reach(State::Stage::over)) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void GpuWatcher::await_users() {
  state_->reach(State::Stage::users_listed);
}

void GpuWatcher::stop() {
  state_->stop();
}

void GpuWatcher::await_end() {
  state_->reach(State::Stage::over);
}

void GpuWatcher::add_to(WatchReport& report) const {
  state_->add_to(report);
}

}  // namespace colldiag::worker::health
