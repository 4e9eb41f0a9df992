// Joins what the sources show into one account of who waits for whom.

#include <algorithm>
#include <array>
#include <tuple>

#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/diagnose/job/sampled_job.hpp"
#include "colldiag/logs/ras.hpp"
#include "colldiag/logs/traces/traced_job.hpp"

namespace colldiag::diagnose {
namespace {

/// How the ranks that wait show it.
enum class WaitSign { none, rendezvous, gpu, stack, lock, cpu };

/// Text answers list only the communicators that have something wrong.
const HostLook* look_with_ras(const std::vector<HostLook>& looks) {
  const auto found = std::ranges::find_if(looks, [](const HostLook& look) {
    return !look.answers.empty() && !look.answers.back().communicators.empty();
  });
  return found == looks.end() ? nullptr : &*found;
}

void renumber(JobCalls& job, const std::map<int, int>& numbers) {
  const auto change = [&](int& rank) { rank = numbers.contains(rank) ? numbers.at(rank) : rank; };
  const auto change_all = [&](std::vector<int>& ranks) {
    std::ranges::for_each(ranks, change);
    std::ranges::sort(ranks);
  };
  for (RankCalls& rank : job.ranks) change(rank.rank);
  std::ranges::sort(job.ranks, {}, &RankCalls::rank);
  for (CallGroup& group : job.groups) change_all(group.ranks);
  for (Lateness& late : job.late) change(late.rank);
  for (CallMismatch& mismatch : job.mismatches) {
    for (CallSide& side : mismatch.sides) change_all(side.ranks);
  }
}

bool ports_send(const HostLook& look) {
  constexpr double kBytesPerS = 1 << 20;
  return std::ranges::any_of(look.rdma, [&](const RdmaLook& port) {
    return !port.samples.empty() &&
           static_cast<double>(port.samples.back().sent - port.samples.front().sent) >
               kBytesPerS * look.window_s;
  });
}

class Positions {
 public:
  Positions(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier)
      : looks_(looks), earlier_(earlier), sampled_(looks, earlier) {}

  std::optional<JobCalls> join() && {
    if (sampled_.ranks.empty()) return std::nullopt;
    read_counts();
    add_processes();
    const bool sends = std::ranges::any_of(sampled_.links, [](const SampledLink& link) {
      return link.carries_data && link.moved > 0 && link.from->look->job.launcher.empty();
    });
    const bool counts_differ =
        !job_.mismatches.empty() ||
        !std::ranges::all_of(job_.ranks, [](const RankCalls& rank) { return rank.unfinished.empty(); });
    const auto stays = [](const SampledRank& rank) {
      return rank.thread != MainThread::active && rank.thread != MainThread::spinning;
    };
    trickles_ = sends && moves_too_little_data(sampled_) && std::ranges::all_of(sampled_.ranks, stays) &&
                std::ranges::none_of(job_.ranks, &RankCalls::working);
    if (sends && !trickles_) job_.motion = Motion::moving;
    if (job_.motion != Motion::moving && !counts_differ) infer_waits();
    const bool moves = job_.motion == Motion::moving;
    job_.links = traced_links(moves);
    if (job_.links.empty()) job_.links = faulty_links(sampled_, moves);
    if (job_.links.empty() && job_.motion != Motion::paused && job_.motion != Motion::working)
      job_.links = faulty_ports(looks_, earlier_, moves);
    if (std::ranges::any_of(job_.links, &FaultyLink::stalled)) job_.motion = Motion::stuck;
    if (moves && job_.source == CallSource::processes && job_.ranks.size() > 1) {
      job_.late = ranks_often_alone(sampled_, false);
      if (job_.late.empty() && std::ranges::any_of(sampled_.ranks, may_spin_to_wait))
        job_.late = ranks_often_alone(sampled_, true);
    }
    for (const auto& [rank, calls] : pairs_) {
      if (!calls->unfinished.empty() && job_.motion != Motion::moving) calls->working = false;
      if (rank->thread == MainThread::gone) calls->pid = 0;
      // A rank that has ended is a fault only while others wait.
      if (rank->thread == MainThread::gone &&
          (job_.motion == Motion::stuck || calls->presence != Presence::reported))
        calls->presence = Presence::gone;
    }
    return std::move(job_);
  }

 private:
  static bool may_spin_to_wait(const SampledRank& rank) {
    return rank.look->job.mpi || !rank.process->gpus.empty();
  }

  /// It uses a CPU, and its GPU cannot be seen.
  static bool may_await_gpu(const RankCalls& calls) { return calls.working && calls.delay == Delay::unknown; }

  /// The traces if they are of all ranks; otherwise RAS, which sees the other hosts too.
  void read_counts() {
    std::vector<const ProcessTrace*> traces;
    for (const HostLook& look : looks_) {
      for (const ProcessTrace& trace : look.traces) {
        if (!trace.communicators.empty() && trace.is_consistent()) traces.push_back(&trace);
      }
    }
    JobCalls traced = logs::calls_of(traces, std::max(sampled_.ranks[0].span_s, logs::kQuietS));
    const HostLook* look = look_with_ras(looks_);
    if (traced.ranks.size() >= sampled_.ranks.size() &&
        (look == nullptr || std::ssize(traced.ranks) == traced.size)) {
      job_ = std::move(traced);
      job_.observed_s = 0;
      return;
    }
    look != nullptr ? read_ras(look) : list_processes();
    if (traced.motion == Motion::moving) job_.motion = Motion::moving;
    job_.links = std::move(traced.links);
    job_.traffic = std::move(traced.traffic);
    if (job_.late.empty()) job_.late = std::move(traced.late);
  }

  /// A connection to or from a rank that is stopped or dead stalls too.
  std::vector<FaultyLink> traced_links(bool moves) const {
    const bool any_down =
        std::ranges::any_of(sampled_.ranks,
                            [](const SampledRank& rank) { return rank.thread <= MainThread::stopped; }) ||
        std::ranges::any_of(job_.ranks,
                            [](const RankCalls& rank) { return rank.presence != Presence::reported; });
    std::vector<FaultyLink> links = any_down ? std::vector<FaultyLink>{} : job_.links;
    // What was slow before a stall does not explain it.
    std::erase_if(links, [&](const FaultyLink& link) { return !link.stalled && !moves; });
    for (FaultyLink& link : links) link.stalled = link.stalled && !moves;
    return links;
  }

  void list_processes() {
    job_.source = CallSource::processes;
    for (const SampledRank& rank : sampled_.ranks) job_.ranks.push_back({rank.number});
  }

  void read_ras(const HostLook* look) {
    job_ = logs::calls_of(look->answers, look->window_s / static_cast<double>(std::max<std::size_t>(
                                                              look->answers.size() - 1, 1)));
    if (const HostLook* before = look_with_ras(earlier_); before != nullptr && job_.motion != Motion::moving)
      job_.motion = logs::calls_of(std::array{before->answers.front(), look->answers.back()}).motion;
  }

  /// RAS names a process by its host's address and its pid, and containers have equal pids.
  void add_processes() {
    std::map<std::pair<std::string_view, std::int64_t>, const SampledRank*> by_place;
    std::multimap<std::int64_t, const SampledRank*> by_pid;
    for (const SampledRank& rank : sampled_.ranks) {
      by_place[{rank.look->host, rank.process->inner_pid}] = &rank;
      by_pid.emplace(rank.process->inner_pid, &rank);
      job_.observed_s = std::max(job_.observed_s, rank.span_s);
    }
    const auto process_of = [&](const RankCalls& calls) -> const SampledRank* {
      const auto same = std::ranges::lower_bound(sampled_.ranks, calls.rank, {}, &SampledRank::number);
      const bool is_numbered = calls.rank < kFirstUnnumbered || job_.source == CallSource::processes;
      if (is_numbered && same != sampled_.ranks.end() && same->number == calls.rank &&
          (calls.pid == 0 || same->process->pid == 0 || calls.pid == same->process->inner_pid))
        return &*same;
      if (const auto named = by_place.find({calls.host, calls.pid}); named != by_place.end())
        return named->second;
      const auto host = sampled_.hosts_by_address.find(calls.host);
      if (host != sampled_.hosts_by_address.end()) return by_place[{host->second, calls.pid}];
      const auto own = by_pid.find(calls.pid);
      const bool fits = calls.pid != 0 && own != by_pid.end() && looks_.size() == 1 &&
                        (!is_numbered || own->second->number >= kFirstUnnumbered);
      return fits ? own->second : nullptr;
    };
    // Without a communicator of all ranks, RAS does not give their numbers in the job.
    std::map<int, int> numbers;
    for (const RankCalls& calls : job_.ranks) {
      const SampledRank* rank = calls.rank >= kFirstUnnumbered ? process_of(calls) : nullptr;
      if (rank != nullptr && rank->number < kFirstUnnumbered && job_.find(rank->number) == nullptr)
        numbers[calls.rank] = rank->number;
    }
    renumber(job_, numbers);
    for (RankCalls& calls : job_.ranks) {
      const SampledRank* rank = process_of(calls);
      if (rank == nullptr) continue;
      pairs_.emplace_back(rank, &calls);
      std::tie(calls.host, calls.pid, calls.stack) =
          std::tie(rank->look->host, rank->process->pid, rank->process->stack);
      if (rank->thread == MainThread::stopped) calls.presence = std::max(calls.presence, Presence::stopped);
      const RankCalls traced{.delay = calls.delay, .reason = calls.reason};
      describe_activity(*rank, calls);
      // Its CPU may spin, or do other work, while its GPU is stuck.
      if (traced.delay == Delay::kernel && rank->thread > MainThread::stopped && rank->gpu != GpuUse::works &&
          rank->gpu != GpuUse::idle)
        std::tie(calls.delay, calls.reason, calls.working) = std::tuple(traced.delay, traced.reason, false);
      if (rank->thread <= MainThread::stopped && calls.delay == Delay::kernel) calls.delay = Delay::unknown;
    }
    job_.other_jobs = sampled_.hosts_of_other_jobs();
    job_.sampled = static_cast<int>(sampled_.ranks.size());
    job_.size = std::max(
        {job_.size, sampled_.size, job_.source == CallSource::ras ? static_cast<int>(job_.ranks.size()) : 0});
  }

  template <class Predicate>
  std::ptrdiff_t count(Predicate predicate) const {
    return std::ranges::count_if(pairs_, [&](const auto& pair) {
      return pair.first->thread > MainThread::stopped && predicate(*pair.first, *pair.second);
    });
  }

  bool waits(WaitSign sign, const SampledRank& rank, const RankCalls& calls) const {
    const bool is_held_elsewhere = calls.delay == Delay::file || calls.delay == Delay::loader;
    switch (sign) {
      case WaitSign::rendezvous:
        return (rank.joined_store || !rank.look->job.launcher.empty()) && !calls.working &&
               !is_held_elsewhere;
      case WaitSign::gpu:
        return calls.delay == Delay::kernel;
      case WaitSign::stack:
        // Whatever its other threads and its children do meanwhile.
        return !collective_in(calls.stack).empty() && !rank.stack_moved() &&
               (rank.process->stack_is_main || !trickles_) &&
               (!calls.working || may_await_gpu(calls) ||
                (rank.thread == MainThread::blocked && collective_in(calls.stack) != "backward"));
      case WaitSign::lock:
        return rank.thread == MainThread::blocked && calls.stack.empty() && !calls.working &&
               !is_held_elsewhere && (rank.has_peers || !sampled_.sees_connections);
      case WaitSign::cpu:
        // A thread that is inside an MPI call prints nothing.
        return may_await_gpu(calls) || ((rank.look->job.mpi || rank.look->job.horovod) &&
                                        rank.gpu != GpuUse::works && rank.thread == MainThread::spinning &&
                                        !rank.stack_moved() && rank.used.main_written_bytes == 0);
      case WaitSign::none:
        break;
    }
    return false;
  }

  /// Gloo waits on a lock, MPI on the CPU, and NCCL on the GPU. A lock or a busy CPU proves less, so it must
  /// be what most ranks show.
  WaitSign sign_of_waiting() const {
    const auto showing = [&](WaitSign sign) {
      return count([&](const SampledRank& rank, const RankCalls& calls) { return waits(sign, rank, calls); });
    };
    const std::ptrdiff_t alive = count([](const SampledRank&, const RankCalls&) { return true; });
    const std::ptrdiff_t joined =
        count([](const SampledRank& rank, const RankCalls&) { return rank.joined_store; });
    const bool have_met =
        job_.source != CallSource::processes || std::ranges::any_of(sampled_.ranks, &SampledRank::has_peers);
    const bool is_launcher = !sampled_.ranks[0].look->job.launcher.empty();
    const bool in_init = count([](const SampledRank&, const RankCalls& calls) {
                           return std::ranges::any_of(calls.stack, [](const std::string& frame) {
                             return frame.starts_with("init_process_group ");
                           });
                         }) == alive;
    if (showing(WaitSign::rendezvous) > 0 && (is_launcher || (!have_met && (in_init || joined < alive))))
      return WaitSign::rendezvous;
    if (showing(WaitSign::gpu) > 0) return WaitSign::gpu;
    if (job_.ranks.size() == 1 && job_.size <= 1)
      return showing(WaitSign::cpu) > 0 ? WaitSign::cpu : WaitSign::none;
    if (showing(WaitSign::stack) > 0) return WaitSign::stack;
    if (alive > 0 && 2 * showing(WaitSign::lock) >= alive) return WaitSign::lock;
    // mpirun ends a job that has lost a rank, so the others have finished with MPI too.
    const bool any_gone = std::ranges::count(sampled_.ranks, MainThread::gone, &SampledRank::thread) > 0;
    return alive > 0 && 2 * showing(WaitSign::cpu) >= alive && !any_gone ? WaitSign::cpu : WaitSign::none;
  }

  /// For a job in which no count shows a rank to be behind: it has no RAS, or makes calls that RAS does not
  /// count.
  void infer_waits() {
    const WaitSign sign = sign_of_waiting();
    const auto waits_here = [&](const SampledRank& rank, const RankCalls& calls) {
      return waits(sign, rank, calls);
    };
    const std::ptrdiff_t waiting = count(waits_here);
    if (waiting == 0) {
      const bool any_works = count([](const SampledRank&, const RankCalls& calls) {
                               return calls.working && !may_await_gpu(calls);
                             }) > 0;
      // MPI ranks of one host that all wake get past their calls, unless they are seen to send nothing.
      const bool all_wake = std::ranges::all_of(sampled_.ranks, [&](const SampledRank& rank) {
        return rank.thread == MainThread::active && !rank.shm_is_idle &&
               (!sampled_.sees_connections || (rank.look->job.mpi && !rank.has_peers && !rank.joined_store));
      });
      job_.motion = all_wake                                               ? Motion::moving
                    : any_works                                            ? Motion::working
                    : std::ranges::any_of(job_.ranks, &RankCalls::working) ? Motion::unknown
                                                                           : Motion::paused;
      if (trickles_) job_.motion = Motion::unknown;
      return;
    }
    const bool all_wait = waiting == std::ssize(pairs_);
    // The job's own loop may be the thread that sends.
    if (trickles_ && all_wait && sign == WaitSign::lock) {
      job_.motion = Motion::unknown;
      return;
    }
    const SampledRank* odd = all_wait && sign != WaitSign::rendezvous && !trickles_
                                 ? rank_that_does_not_answer(sampled_)
                                 : nullptr;
    job_.motion = all_wait && odd == nullptr ? motion_if_all_wait(sign) : Motion::stuck;
    // Ranks that compute look the same, so only one that is plainly idle stands out among those that spin.
    if (sign == WaitSign::cpu && !all_wait) {
      if (count([&](const SampledRank& rank, const RankCalls& calls) {
            const bool only_polls = rank.shm_is_idle && rank.used.main_written_bytes == 0;
            return rank.thread == MainThread::active && !only_polls && !waits_here(rank, calls);
          }) > 0)
        job_.motion = Motion::unknown;
      if (count([&](const SampledRank& rank, const RankCalls& calls) {
            return calls.working && !waits_here(rank, calls);
          }) > 0)
        job_.motion = Motion::working;
    }
    if (job_.motion != Motion::stuck && sign != WaitSign::lock) return;
    // The rank that they wait for may be at work on a host that was not sampled.
    if (all_wait && odd == nullptr && job_.source == CallSource::processes && job_.sampled < job_.size)
      job_.motion = Motion::unknown;
    CallGroup& group = job_.groups.emplace_back(CallGroup{.complete = true});
    for (const auto& [rank, calls] : pairs_) {
      group.ranks.push_back(calls->rank);
      if (rank->thread > MainThread::stopped && rank != odd && waits_here(*rank, *calls))
        calls->unfinished.push_back(
            {.operation = sign == WaitSign::rendezvous ? kRendezvous : collective_in(calls->stack)});
    }
    if (all_wait && sign != WaitSign::rendezvous) add_differing_stacks();
  }

  Motion motion_if_all_wait(WaitSign sign) const {
    if (sign == WaitSign::cpu || sign == WaitSign::lock) return Motion::unknown;
    // A port counts the traffic of other jobs too, which are unlikely to be on just the same hosts.
    if (std::ranges::any_of(looks_, ports_send))
      return looks_.size() > 1 && std::ranges::all_of(looks_, ports_send) ? Motion::moving : Motion::unknown;
    // Ranks that take turns on a GPU spend most of their time polling even while they make progress.
    const bool take_turns = sign == WaitSign::gpu && pairs_.size() > 1 && pairs_[0].first->shares_gpu &&
                            std::ranges::none_of(sampled_.links, &SampledLink::carries_data);
    return take_turns ? Motion::unknown : Motion::stuck;
  }

  /// Ranks whose stacks are in two different collectives.
  void add_differing_stacks() {
    std::map<std::string, CallSide> by_name;
    for (const auto& [rank, calls] : pairs_) {
      const std::string name = collective_in(calls->stack);
      if (name.empty() || name == "send" || name == "recv") return;
      const auto own = std::ranges::find_if_not(calls->stack, is_library_file);
      by_name
          .try_emplace(name, CallSide{{.operation = name, .source = own != calls->stack.end() ? *own : ""}})
          .first->second.ranks.push_back(calls->rank);
    }
    if (by_name.size() == 2)
      job_.mismatches.push_back(mismatch_between({by_name.begin()->second, by_name.rbegin()->second}, false));
  }

  const std::vector<HostLook>& looks_;
  const std::vector<HostLook>& earlier_;
  const SampledJob sampled_;
  JobCalls job_;
  bool trickles_ = false;  ///< no main thread moves, and the little that is sent may be a heartbeat
  std::vector<std::pair<const SampledRank*, RankCalls*>> pairs_;  ///< the ranks whose process was sampled
};

}  // namespace

std::optional<JobCalls> calls_in(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier) {
  return Positions(looks, earlier).join();
}

}  // namespace colldiag::diagnose
