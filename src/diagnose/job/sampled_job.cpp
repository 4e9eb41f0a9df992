#include "colldiag/diagnose/job/sampled_job.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "colldiag/base/ip_address.hpp"
#include "colldiag/base/text.hpp"

namespace colldiag::diagnose {
namespace {

constexpr std::int64_t kStrayWakeups = 2;
constexpr double kStrayWakeupsPerS = 5;

bool waits_on_a_lock(const ThreadSample& sample) {
  return sample.state == "S" && contains(sample.sleeps_in, "futex");
}

Usage usage_between(const Usage& a, const Usage& b) {
  return {.main_cpu_s = b.main_cpu_s - a.main_cpu_s,
          .queued_s = b.queued_s - a.queued_s,
          .thread_cpu_s = b.thread_cpu_s - a.thread_cpu_s,
          .child_cpu_s = b.child_cpu_s - a.child_cpu_s,
          .io_bytes = b.io_bytes - a.io_bytes,
          .major_faults = b.major_faults - a.major_faults,
          .swapped_bytes = b.swapped_bytes,
          .cpu_periods = b.cpu_periods - a.cpu_periods,
          .throttled_periods = b.throttled_periods - a.throttled_periods,
          .main_written_bytes = b.main_written_bytes - a.main_written_bytes};
}

/// Its sleeps are so short that every sample may miss them.
bool may_poll(const ThreadSample& sample) {
  return sample.state == "R" || (sample.state == "S" && !waits_on_a_lock(sample));
}

bool polls_in_mpi(const SampledRank& rank) {
  constexpr double kWakeupsPerS = 200;  // at fewer, it uses too little CPU to pass for work
  constexpr double kMostCpuBetweenS = 100e-6;
  const auto wakeups = static_cast<double>(rank.wakeups);
  return rank.look->job.mpi && wakeups > kWakeupsPerS * rank.span_s &&
         rank.used.main_cpu_s < kMostCpuBetweenS * wakeups &&
         std::ranges::all_of(rank.process->samples, may_poll);
}

MainThread main_thread_of(const SampledRank& rank) {
  const std::vector<ThreadSample>& samples = rank.process->samples;
  const auto always_in = [&](std::string_view states) {
    return std::ranges::all_of(
        samples, [&](const ThreadSample& s) { return s.state.size() == 1 && contains(states, s.state); });
  };
  if (samples.back().state.empty()) return MainThread::gone;
  if (always_in("Tt")) return MainThread::stopped;
  // A thread that spins still sleeps now and then, as for a page fault.
  if (rank.look->job.mpi && always_in("R") &&
      static_cast<double>(rank.wakeups) < kStrayWakeupsPerS * rank.span_s)
    return MainThread::spinning;
  if (rank.wakeups > kStrayWakeups) return MainThread::active;
  if (always_in("D")) return MainThread::in_kernel;
  if (always_in("R") || rank.used.main_cpu_s > rank.span_s / 20) return MainThread::spinning;
  return std::ranges::all_of(samples, waits_on_a_lock) ? MainThread::blocked : MainThread::asleep;
}

GpuUse use_of(const GpuLook& gpu) {
  constexpr std::int64_t kStrayBytes = 1 << 20;
  const auto always = [&](auto predicate) { return std::ranges::all_of(gpu.samples, predicate); };
  if (gpu.samples.empty()) return GpuUse::unknown;
  if (always([](const GpuSample& s) { return s.busy_percent <= 1; })) return GpuUse::idle;
  const bool polls =
      always([](const GpuSample& s) { return s.busy_percent == 100 && s.memory_percent == 0; }) &&
      gpu.samples.back().nvlink_bytes - gpu.samples.front().nvlink_bytes < kStrayBytes;
  return polls ? GpuUse::polls : GpuUse::works;
}

/// NVML's pids are the host's, so in a container only the mappings tell.
bool uses(const HostLook& look, const JobProcess& process, const GpuLook& gpu) {
  const auto lists = [&](const GpuLook& any) {
    return std::ranges::count(any.clients, process.pid, &GpuClient::pid) != 0;
  };
  return std::ranges::any_of(look.gpus, lists) ? lists(gpu)
                                               : std::ranges::count(process.gpus, gpu.minor) != 0;
}

/// The driver charges the GPU to one process five times a second, so among many it often misses a busy one.
bool sees_each_busy_client(const HostLook& look, const GpuLook& gpu) {
  constexpr double kSamplesPerS = 5;
  constexpr double kMostMissedShare = 0.05;
  return std::pow(1 - 1 / static_cast<double>(gpu.clients.size()), kSamplesPerS * look.window_s) <
         kMostMissedShare;
}

/// Ranks often have a stray context on the first GPU, so a rank's own GPUs are those that the fewest use.
void find_gpu_use(SampledRank& rank) {
  const HostLook& look = *rank.look;
  std::multimap<std::ptrdiff_t, const GpuLook*> by_users;
  for (const GpuLook& gpu : look.gpus) {
    if (uses(look, *rank.process, gpu))
      by_users.emplace(std::ranges::count_if(look.processes,
                                             [&](const JobProcess& other) { return uses(look, other, gpu); }),
                       &gpu);
  }
  // A rank that waits for its GPU keeps a CPU busy.
  const bool uses_cpu =
      rank.thread == MainThread::spinning || rank.used.main_cpu_s + rank.used.thread_cpu_s > rank.span_s / 20;
  for (const auto& [users, gpu] : by_users) {
    if (users > by_users.begin()->first) break;
    const auto own = std::ranges::find(gpu->clients, rank.process->pid, &GpuClient::pid);
    const bool has_own_figure = own != gpu->clients.end() && own->busy_percent;
    const bool has_strangers = std::ssize(gpu->clients) > users;
    GpuUse use = use_of(*gpu);
    if (users > 1 || has_strangers) {
      rank.shares_gpu = true;
      if (has_own_figure ? own->busy_percent == 0 : !uses_cpu)
        use = use == GpuUse::idle || !uses_cpu || sees_each_busy_client(look, *gpu) ? GpuUse::idle
                                                                                    : GpuUse::unknown;
      if (has_strangers && use == GpuUse::works) use = GpuUse::unknown;
    }
    rank.gpu = std::max(rank.gpu, use);
  }
}

SampledRank sampled_rank(const HostLook& look, const JobProcess& process, const HostLook* earlier) {
  SampledRank rank{.look = &look, .process = &process, .span_s = look.window_s};
  if (earlier != nullptr && process.pid != 0) {
    const auto same = std::ranges::find(earlier->processes, process.pid, &JobProcess::pid);
    if (same != earlier->processes.end() && !same->samples.empty()) {
      rank.earlier = &*same;
      rank.span_s += look.began_s - earlier->began_s;
    }
  }
  const JobProcess& first = rank.earlier != nullptr ? *rank.earlier : process;
  rank.wakeups = process.samples.back().wakeups - first.samples.front().wakeups;
  if (!process.usage.empty() && !first.usage.empty())
    rank.used = usage_between(first.usage.front(), process.usage.back());
  rank.shm_is_idle = !first.shm_hashes.empty() && !process.shm_hashes.empty() &&
                     first.shm_hashes.front() != 0 && first.shm_hashes.front() == process.shm_hashes.back();
  rank.polls = polls_in_mpi(rank);
  rank.thread = rank.polls ? MainThread::spinning : main_thread_of(rank);
  find_gpu_use(rank);
  return rank;
}

/// The samples often miss a short sleep in each step. It is no stray one if another rank sleeps as often.
void find_ranks_in_step(std::vector<SampledRank>& ranks) {
  std::int64_t steps = INT64_MAX;
  for (const SampledRank& rank : ranks) {
    if (rank.thread == MainThread::active) steps = std::min(steps, rank.wakeups);
  }
  for (SampledRank& rank : ranks) {
    if (rank.thread == MainThread::spinning && !rank.polls && rank.wakeups > kStrayWakeups &&
        rank.wakeups >= steps - steps / 4)
      rank.thread = MainThread::active;
  }
}

std::int64_t total_of(const ConnectionSample& sample) {
  return sample.sent + sample.received;
}

/// NCCL and Gloo listen on ephemeral ports, and Open MPI from 1024 up. Services do neither.
bool may_lead_to_a_rank(const Connection& connection, const HostLook& look) {
  constexpr int kFirstMpiPort = 1024;
  const int lower = std::min(connection.local.port, connection.peer.port);
  return connection.local.address != connection.peer.address && !is_loopback(connection.peer.address) &&
         (lower >= look.first_ephemeral_port ||
          (look.job.mpi && lower >= kFirstMpiPort && lower < 2 * kFirstMpiPort));
}

}  // namespace

SampledJob::SampledJob(const std::vector<HostLook>& looks, const std::vector<HostLook>& earlier) {
  std::map<std::string_view, const HostLook*> earlier_by_host;
  for (const HostLook& look : earlier) earlier_by_host[look.host] = &look;
  for (const HostLook& look : looks) {
    size = std::max(size, look.job.size);
    sees_connections = sees_connections &&
                       std::ranges::count(look.unread, LookSource::connections, &UnreadSource::source) == 0;
    for (const JobProcess& process : look.processes) {
      for (const Connection& connection : process.connections) {
        if (!is_loopback(connection.local.address))
          hosts_by_address.try_emplace(connection.local.address, look.host);
      }
      if (process.samples.empty()) continue;
      SampledRank& rank = ranks.emplace_back(sampled_rank(look, process, earlier_by_host[look.host]));
      rank.number = process.rank.value_or(kFirstUnnumbered + static_cast<int>(ranks.size()));
    }
  }
  std::ranges::stable_sort(ranks, {}, &SampledRank::number);
  const auto same_number = [](const SampledRank& a, const SampledRank& b) { return a.number == b.number; };
  ranks.erase(std::unique(ranks.begin(), ranks.end(), same_number), ranks.end());
  find_ranks_in_step(ranks);
  add_links();
}

void SampledJob::add_links() {
  // The greeting of an NCCL connection is shorter. After it, its data flows one way only.
  constexpr std::int64_t kGreetingBytes = 64;
  using Key = std::tuple<const HostLook*, const SocketAddress&, const SocketAddress&>;
  const auto key_of = [](const SampledRank& rank, const SocketAddress& from, const SocketAddress& to) {
    return Key{is_loopback(from.address) ? rank.look : nullptr, from, to};
  };
  std::map<Key, std::pair<const SampledRank*, const Connection*>> ends;
  for (const SampledRank& rank : ranks) {
    for (const Connection& connection : rank.process->connections) {
      ends[key_of(rank, connection.local, connection.peer)] = {&rank, &connection};
    }
  }
  for (SampledRank& rank : ranks) {
    const JobTraits& traits = rank.look->job;
    std::map<Key, std::int64_t> totals_before;
    for (const Connection& connection :
         (rank.earlier != nullptr ? rank.earlier : rank.process)->connections) {
      if (!connection.samples.empty())
        totals_before[key_of(rank, connection.local, connection.peer)] = total_of(connection.samples.front());
    }
    for (const Connection& connection : rank.process->connections) {
      if (connection.samples.empty()) continue;
      const ConnectionSample& last = connection.samples.back();
      SampledLink link{
          .from = &rank,
          .connection = &connection,
          .moved = total_of(last) - totals_before[key_of(rank, connection.local, connection.peer)]};
      if (const auto other = ends.find(key_of(rank, connection.peer, connection.local)); other != ends.end())
        std::tie(link.to, link.other_end) = other->second;
      const bool is_store =
          connection.local.port == traits.store_port || connection.peer.port == traits.store_port;
      rank.joined_store = rank.joined_store || is_store;
      if (link.to == &rank) continue;
      const auto named = hosts_by_address.find(connection.peer.address);
      const bool may_have_more_ranks = !is_whole() || named != hosts_by_address.end();
      if (link.to == nullptr && !is_store &&
          !(may_have_more_ranks && may_lead_to_a_rank(connection, *rank.look))) {
        rank.outside_bytes += static_cast<double>(link.moved);
        continue;
      }
      link.peer_host = link.to != nullptr                     ? link.to->look->host
                       : is_loopback(connection.peer.address) ? rank.look->host
                       : named != hosts_by_address.end()      ? named->second
                                                              : connection.peer.address;
      link.carries_data = !is_store && !((traits.ras || traits.horovod) &&
                                         std::min(last.sent, last.received) > kGreetingBytes);
      rank.has_peers = rank.has_peers || !is_store;
      links.push_back(std::move(link));
    }
  }
}

std::vector<std::string> SampledJob::hosts_of_other_jobs() const {
  std::map<std::string, bool> is_paired;
  std::set<std::string_view> sampled_hosts;
  for (const SampledRank& rank : ranks) sampled_hosts.insert(rank.look->host);
  for (const SampledLink& link : links) {
    const std::string& host = link.from->look->host;
    // A connection that is still being made has no other end.
    if (link.carries_data && link.peer_host != host && sampled_hosts.contains(link.peer_host) &&
        link.connection->samples.back().sent > 0)
      is_paired[host] = is_paired[host] || link.to != nullptr;
  }
  std::vector<std::string> hosts;
  for (const auto& [host, paired] : is_paired) {
    if (!paired) hosts.push_back(host);
  }
  return hosts;
}

std::vector<Lateness> ranks_often_alone(const SampledJob& job, bool waiters_spin) {
  const std::vector<SampledRank>& ranks = job.ranks;
  std::size_t count = SIZE_MAX;
  for (const SampledRank& rank : ranks) count = std::min(count, rank.process->samples.size());
  std::vector<int> alone(ranks.size());
  std::vector<int> steps(ranks.size());
  for (std::size_t at = 1, before = ranks.size(); at < count; ++at) {
    std::vector<std::size_t> odd;
    bool woke = false;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const std::vector<ThreadSample>& samples = ranks[i].process->samples;
      if (waiters_spin ? samples[at].state != "R" : !waits_on_a_lock(samples[at])) odd.push_back(i);
      woke = woke || samples[at].wakeups != samples[at - 1].wakeups;
    }
    const std::size_t now = odd.size() == 1 ? odd[0] : ranks.size();
    if (now < ranks.size()) ++alone[now];
    // A step counts only if a whole interval of it passed with nobody woken, so that it is long enough to
    // matter.
    if (now < ranks.size() && !woke && before != now) ++steps[now];
    before = woke ? ranks.size() : now;
  }
  std::vector<Lateness> late;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const double share = alone[i] / static_cast<double>(count);
    if (share >= 0.5 && steps[i] >= 3)
      late.push_back({.rank = ranks[i].number,
                      .times = steps[i],
                      .late_s = share * ranks[i].look->window_s / steps[i],
                      .share = share});
  }
  return late;
}

}  // namespace colldiag::diagnose
