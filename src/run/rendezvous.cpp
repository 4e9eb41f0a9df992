#include "colldiag/run/rendezvous.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/probe/host.hpp"

#include "colldiag/run/signals.hpp"
#include "colldiag/run/store.hpp"

namespace colldiag::run {
namespace {

using Role = RendezvousResult::Role;

constexpr const char* kAddressKey = "colldiag-hub";

/// The others wait for rank 0 this many times as long as it waits for them, so that one deadline decides.
constexpr double kFollowerWaitFactor = 1.5;

std::string note_key(int process) {
  return fmt::format("colldiag-stray-{}", process);
}

int pmi_descriptor(const Settings& environment) {
  return static_cast<int>(parse_int(value_of(environment, "PMI_FD")).value_or(-1));
}

/// One process's part in the rendezvous. It may block.
class Participant {
 public:
  Participant(Launcher launcher, const Settings& environment, RendezvousTimes times)
      : launcher_(std::move(launcher)), environment_(environment), times_(times), key_(environment) {}

  /// Calls `on_store_open` once the barrier, if any, has been passed.
  RendezvousResult meet(const std::function<void()>& on_store_open) {
    RendezvousResult result{.launch = launch_of(launcher_)};
    if (launcher_.process == 0) result.listener = std::make_unique<RootListener>(launcher_, environment_);
    try {
      open_store(result);
      on_store_open();
      if (result.launch.mpi_size != 0 && result.launch.mpi_size != launcher_.processes) {
        result.role = launcher_.process == 0 ? Role::report : Role::wait;
      } else {
        launcher_.process == 0 ? admit(result) : join(result);
      }
    } catch (const std::system_error&) {
      throw;
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      result.launch.problem = error.what();
      result.role = launcher_.process == 0 ? Role::report : Role::wait;
    }
    return result;
  }

 private:
  void open_store(RendezvousResult& result) {
    const std::string address = result.listener ? json::encode(result.listener->address()) : "";
    if (!launcher_.home_store.empty()) {
      store_ = open_home_store(value_of(environment_, "HOME"), launcher_.home_store);
    } else if (launcher_.route == Route::mpi) {
      store_ = open_mpi_store(result.launch.mpi_size);
    } else if (launcher_.route == Route::torch_store) {
      store_ = open_torch_store(launcher_);
    } else if (launcher_.route == Route::horovod_store) {
      store_ = open_horovod_store(launcher_);
    } else if (launcher_.route == Route::pmi) {
      store_ = open_pmi_store(pmi_descriptor(environment_),
                              result.listener ? Settings{{kAddressKey, address}}
                                              : Settings{{note_key(launcher_.process), note("-")}});
    }
    if (store_ && result.listener) store_->put(kAddressKey, address);
  }

  static std::string note(const std::string& problem) {
    return json::encode(AbsentHost{.name = probe::host_name(), .problem = problem});
  }

  void admit(RendezvousResult& result) {
    const Deadline join_by = Deadline::in(times_.join_s);
    auto admitted = result.listener->admit(join_by, times_.ping_s);
    Launch& launch = result.launch;
    int rank = launcher_.ranks;
    result.first_ranks = {0};
    for (int process = 1; process < launcher_.processes; ++process) {
      const auto first = admitted.lower_bound({process, 0, 0});
      const int count =
          first != admitted.end() && first->first.process == process ? first->first.count : launcher_.ranks;
      result.first_ranks.push_back(rank);
      std::vector<int> missing;
      for (int index = 0; index < count; ++index, ++rank) {
        auto link = admitted.extract({process, index, count});
        if (link && !link.mapped().authenticated) launch.unauthenticated.push_back(rank);
        link ? void(result.links.emplace(rank, std::move(link.mapped()))) : missing.push_back(rank);
      }
      if (!missing.empty()) note_missing(process, missing, launch);
    }
    launch.size = rank;
    result.role = Role::lead;
    // A launcher starts each rank once. Ranks that were started one by one may be of two jobs.
    if (launch.missing.empty())
      return launcher_.is_parent ? result.listener.reset() : result.listener->keep_answering(join_by);
    const RootAddress& address = result.listener->address();
    launch.problem = fmt::format("rank 0 waited {:.0f} s on {}{}", times_.join_s, address.host,
                                 address.ports.empty() ? "" : fmt::format(", port {}", address.ports[0]));
    if (launcher_.route == Route::address)
      launch.problem += fmt::format(", where the others look for it as '{}'", launcher_.host);
    if (const std::set<std::string>& reasons = result.listener->refusals(); !reasons.empty())
      launch.problem += "; it refused callers: " + colldiag::join({reasons.begin(), reasons.end()}, "; ");
    constexpr double kWholeRunS = 1e9;
    result.listener->keep_answering(Deadline::in(kWholeRunS));
  }

  void note_missing(int process, const std::vector<int>& ranks, Launch& launch) {
    launch.missing.insert(launch.missing.end(), ranks.begin(), ranks.end());
    auto noted =
        json::decode_if_valid<AbsentHost>(store_ && stop_signal() == 0 ? store_->get(note_key(process)) : "");
    if (!noted) return;
    if (noted->problem == "-") noted->problem.clear();
    auto host = std::ranges::find(launch.absent_hosts, noted->name, &AbsentHost::name);
    if (host == launch.absent_hosts.end())
      host = launch.absent_hosts.insert(host, {noted->name, {}, noted->problem});
    host->ranks.insert(host->ranks.end(), ranks.begin(), ranks.end());
  }

  std::optional<RootAddress> find_root() {
    std::optional<RootAddress> root =
        store_ ? json::decode_if_valid<RootAddress>(store_->get(kAddressKey))
               : RootAddress{.host = launcher_.host, .ports = launcher_.ports, .protocol = kProtocolVersion};
    if (root && root->protocol != kProtocolVersion) {
      throw InputError(
          fmt::format("the ranks run different builds of colldiag: protocol {} on rank 0, {} on rank {}; "
                      "install one build on every host",
                      root->protocol, build_name(), launcher_.process));
    }
    if (!root) return root;
    if (store_) launcher_.job_ids[kStoreToken] = root->token;
    if (launcher_.carries_token()) key_ = JobKey(root->token);
    if (launcher_.meets_locally()) root = {.token = root->token, .host = probe::host_name()};
    if (launcher_.meets_locally() || launcher_.may_be_local)
      root->local_socket = local_socket_of(launcher_, root->token);
    return root;
  }

  void join(RendezvousResult& result) {
    using Failure = RootConnection::Failure;
    const Deadline deadline = Deadline::in(kFollowerWaitFactor * times_.join_s);
    const Deadline was_suspended = Deadline::in(deadline.left_s() + 1);
    const double connect_s = std::min(3.0, times_.join_s / 3);
    RootConnection last{.failure = Failure::closed, .problem = "rank 0 did not send its address"};
    std::optional<RootAddress> root;
    bool noted = false;
    bool greeted = false;
    for (int pause_ms = 1; !deadline.passed() && stop_signal() == 0 && last.failure != Failure::late;
         pause_ms = std::min(2 * pause_ms, 200)) {
      // Looked up each time: a store may still hold the address of an earlier run.
      for (root = find_root(); root && std::ssize(result.links) < launcher_.ranks;) {
        const auto index = static_cast<int>(result.links.size());
        RootConnection attempt =
            connect_to_root(*root, key_, {{launcher_.process, index, launcher_.ranks}, launcher_.job_ids},
                            connect_s, deadline);
        if (attempt.link) {
          result.links.emplace(index, std::move(*attempt.link));
          continue;
        }
        result.links.clear();  // they may lead to a rank 0 that has gone
        greeted = greeted || attempt.greeted;
        // Once rank 0 has refused this rank, its leaving later on is no news.
        if (last.failure != Failure::refused) last = std::move(attempt);
        const bool reached = last.failure == Failure::silent || last.failure == Failure::refused;
        if (store_ && !reached && !std::exchange(noted, true))
          store_->put(note_key(launcher_.process), note(last.problem));
        break;
      }
      if (std::ssize(result.links) == launcher_.ranks) {
        result.role = Role::follow;
        return;
      }

      std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    }
    result.launch.problem = last.problem;
    const bool root_is_absent =
        last.failure == Failure::silent || (last.failure == Failure::closed && !greeted && !(store_ && root));
    if (!root_is_absent || was_suspended.passed() || launcher_.process != launcher_.processes - 1) return;
    result.role = Role::report;
    result.launch.missing = {0};
    if (root) result.launch.absent_hosts = {{root->host, {0}}};
  }

  Launcher launcher_;
  Settings environment_;
  RendezvousTimes times_;
  JobKey key_;
  std::unique_ptr<Store> store_;
};

}  // namespace

Launch launch_of(const Launcher& launcher) {
  return {.launcher = launcher.name,
          .size = launcher.processes * std::max(launcher.ranks, 1),
          .pytorch = launcher.pytorch,
          .master = launcher.master,
          .master_port = launcher.master_port};
}

struct Rendezvous::Shared {
  std::atomic<double> store_open_at = 0;
  std::promise<RendezvousResult> met;
  std::promise<void> closed;
};

Rendezvous::Rendezvous(const Launcher& launcher, const Settings& environment, RendezvousTimes times)
    : launcher_(launcher), times_(times) {
  if (launcher.processes == 1) return;
  if (launcher.carries_token()) {
    const pid_t proxy = peer_of_same_user(pmi_descriptor(environment)).value_or(0);
    presence_.emplace(launcher.route == Route::mpi ? launcher.job : std::to_string(proxy), launcher.process);
  }
  if (launcher.route == Route::mpi) pin_mpi();
  shared_ = std::make_shared<Shared>();
  thread_ = std::thread([participant = std::make_unique<Participant>(launcher, environment, times),
                         shared = shared_]() mutable {
    try {
      shared->met.set_value(participant->meet([&] { shared->store_open_at = now_s(); }));
    } catch (const std::exception&) {
      shared->met.set_exception(std::current_exception());
    }
    participant.reset();  // MPI_Finalize waits for every rank
    shared->closed.set_value();
  });
}

Rendezvous::~Rendezvous() {
  if (!thread_.joinable()) return;
  const auto timeout =
      std::chrono::milliseconds(shared_->store_open_at > 0 && stop_signal() == 0 ? 3000 : 2 * kTickMs);
  if (shared_->closed.get_future().wait_for(timeout) == std::future_status::ready) {
    thread_.join();
  } else {
    // MPI's exit handlers must not run under a thread that is still inside MPI.
    thread_.detach();
    on_exit([](int code, void*) { _exit(code); }, nullptr);
  }
}

RendezvousResult Rendezvous::await() {
  if (launcher_.processes == 1) return {Role::lead, launch_of(launcher_)};
  std::future<RendezvousResult> met = shared_->met.get_future();
  const double began = now_s();
  for (bool stopping = false;
       met.wait_for(std::chrono::milliseconds(2 * kTickMs)) != std::future_status::ready;) {
    const double open_at = shared_->store_open_at;
    const double give_up_at =
        open_at > 0 ? open_at + kFollowerWaitFactor * times_.join_s + 1 : began + times_.join_s;
    if (now_s() > give_up_at || stopping) return report_stall();
    stopping = stop_signal() != 0;
  }
  return met.get();
}

RendezvousResult Rendezvous::report_stall() const {
  RendezvousResult result{launcher_.process == 0 ? Role::report : Role::wait, launch_of(launcher_)};
  Launch& launch = result.launch;
  launch.code = {ErrorKind::timeout};
  launch.problem = "the launcher's store, or the lookup of rank 0's name, did not answer";
  if (!presence_ || shared_->store_open_at > 0 || stop_signal() != 0) return result;

  const Presence::LocalRanks local = presence_->ping_local_ranks(launcher_.processes);
  launch.problem = fmt::format("{} did not return; {} of {} had started on {}",
                               launcher_.route == Route::mpi ? "MPI_Init" : "the launcher's barrier",
                               format_ranks(local.running), launcher_.processes, probe::host_name());
  if (std::ssize(local.running) >= launcher_.local_size || local.running.empty()) {
    // The fault is on another host. If a rank there reports it, the launcher ends this one first.
    if (launcher_.process == 0 && sleep_unless_stopped(3)) result.role = Role::wait;
    return result;
  }
  launch.missing = local.frozen;
  const int first = launcher_.process - launcher_.local_rank.value_or(0);
  const bool in_one_block =
      local.running.front() >= first && local.running.back() < first + launcher_.local_size;
  if (in_one_block && std::ssize(local.running) + std::ssize(local.frozen) < launcher_.local_size) {
    launch.missing.clear();
    for (int rank = first; rank < first + launcher_.local_size; ++rank) {
      if (!std::ranges::binary_search(local.running, rank)) launch.missing.push_back(rank);
    }
  }
  launch.absent_hosts = {{probe::host_name(), launch.missing}};
  result.role = launcher_.process == local.running.front() ? Role::report : Role::wait;
  return result;
}

}  // namespace colldiag::run
