#include "colldiag/run/cluster.hpp"

#include <poll.h>

#include <algorithm>

#include <fmt/format.h>
#include <condition_variable>
#include "colldiag/base/tcp_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/run/signals.hpp"

namespace colldiag::run {
namespace {

constexpr const char* kLivenessPing = "alive";

/// A rank 0 that is stuck this long past its deadline, as on a dead file system, stops its pings.
constexpr double kPingsPastDeadlineS = 30;

/// How long to wait for killed workers. Open MPI 5 follows its SIGTERM with SIGKILL in 0.25 s.
constexpr double kSignalGraceS = 0.04;
constexpr double kDeadlineGraceS = 0.7;

}  // namespace

Cluster::Cluster(Links&& links, int own_ranks, Deadline deadline, double ping_s)
    : own_ranks_(own_ranks), deadline_(deadline) {
  for (auto& [rank, link] : links) {
    all_authenticated_ = all_authenticated_ && link.authenticated;
    peers_.emplace(rank, Peer{.stream = std::move(link.stream)});
  }
  pinging_ = std::jthread([this, ping_s](const std::stop_token& stop) { keep_pinging(stop, ping_s); });
  pump_until([&] {
    return std::ranges::all_of(peers_,
                               [](const auto& entry) { return entry.second.greeted || entry.second.lost; });
  });
  std::ranges::sort(facts_, {}, &RankFacts::rank);
  disambiguate_host_names(facts_);
  std::map<std::string, int> ranks_on_host;
  for (RankFacts& facts : facts_) {
    const int position = ranks_on_host[facts.host]++;
    if (facts.local_rank < 0) facts.local_rank = position;
    peers_.at(facts.rank).host = facts.host;
    peers_.at(facts.rank).local_rank = facts.local_rank;
  }
}

void Cluster::ping_all(const std::string& body) {
  const std::lock_guard lock(streams_);
  const auto deputy =
      std::find_if(peers_.rbegin(), peers_.rend(), [](const auto& entry) { return !entry.second.lost; });
  const std::string ping = json::encode(Message{.verb = Verb::ping, .key = "rank", .body = body});
  // A lost rank gets them too. Should it wake, it must not take rank 0 to be the one that stopped.
  for (auto& [rank, peer] : peers_) {
    const bool is_deputy = deputy != peers_.rend() && rank == deputy->first && rank >= own_ranks_;
    peer.stream.send(is_deputy ? json::encode(Message{.verb = Verb::ping, .key = kDeputy, .body = body})
                               : ping);
    if (body.empty()) ++peer.unanswered;
  }
}

void Cluster::keep_pinging(const std::stop_token& stop, double ping_s) {
  const Deadline stuck = Deadline::in(deadline_.left_s() + kPingsPastDeadlineS);
  std::mutex sleeping;
  std::unique_lock lock(sleeping);
  std::condition_variable_any stopped;
  while (!stop.stop_requested() && !stuck.passed()) {
    ping_all("");
    stopped.wait_for(lock, stop, std::chrono::duration<double>(ping_s), [] { return false; });
  }
}

void Cluster::send(int rank, const Message& message) {
  if (message.verb == Verb::spawn && !cut_short_.empty()) return;
  const std::lock_guard lock(streams_);
  Peer& peer = peers_.at(rank);
  if (!peer.lost) peer.stream.send(json::encode(message));
}

void Cluster::receive(int rank, const Message& message) {
  Peer& peer = peers_.at(rank);
  if (message.verb == Verb::hello) {
    if (std::exchange(peer.greeted, true)) return;
    if (message.key != build_name()) return other_builds_[message.key].push_back(rank);
    facts_.emplace_back(json::decode<RankFacts>(message.body)).rank = rank;
  } else if (message.verb == Verb::ping) {
    peer.answered = peer.answered || message.body == kLivenessPing;
  } else if (message.verb == Verb::leave) {
    replaced_ = true;
    stop_everything("rank 0 was suspended", kSignalGraceS);
  } else if (message.verb == Verb::signal) {
    stop_everything("interrupted by " + message.body, kSignalGraceS);
  } else if (message.verb == Verb::altered) {
    altered_.push_back(rank);
  } else if (const auto job = jobs_.find(JobId{message.job}); job != jobs_.end()) {
    if (job->second.may_send(rank, message)) job->second.receive(message, clock_.now());
  }
}

void Cluster::read_messages(int rank, Peer& peer) {
  std::vector<std::string> lines;
  bool lost = false;
  {
    const std::lock_guard lock(streams_);
    // An empty line only asks this host for an acknowledgement, and shows that the rank hears nothing.
    while (auto line = peer.stream.take()) {
      if (!line->empty()) lines.push_back(std::move(*line));
    }
    if (!lines.empty()) peer.unanswered = 0;
    if (peer.stream.altered()) {
      altered_.push_back(rank);
      peer.stream.send(json::encode(Message{Verb::altered}));
    }
    lost = !peer.stream.open() || peer.unanswered > kPingsUntilLost;
  }
  try {
    for (const std::string& line : lines) receive(rank, json::decode<Message>(line));
  } catch (const InputError&) {
    lost = true;  // it does not speak the protocol
  }
  if (!lost) return;
  {
    const std::lock_guard lock(streams_);
    peer.lost = true;
    peer.unreachable = peer.stream.open() && retransmits(peer.stream.fd());
  }
  for (auto& [id, job] : jobs_) job.lose(rank, clock_.now());
}

void Cluster::stop_everything(const std::string& why, double grace_s) {
  if (!cut_short_.empty()) return;
  cut_short_ = why;
  kill_deadline_ = Deadline::in(grace_s);
  for (auto& [id, job] : jobs_) job.cut_short(why, clock_.now());
}

void Cluster::pump() {
  std::vector<pollfd> descriptors;
  {
    const std::lock_guard lock(streams_);
    for (const auto& [rank, peer] : peers_)
      descriptors.push_back({peer.lost ? -1 : peer.stream.fd(), peer.stream.wanted_events(), 0});
  }
  poll(descriptors.data(), descriptors.size(), kTickMs);

  if (stop_signal() != 0) stop_everything("interrupted by " + signal_name(stop_signal()), kSignalGraceS);
  if (deadline_.passed()) stop_everything("the run reached its --timeout", kDeadlineGraceS);
  auto descriptor = descriptors.begin();
  for (auto& [rank, peer] : peers_) {
    if ((descriptor++)->revents != 0) {
      const std::lock_guard lock(streams_);
      peer.stream.pump();
    }
    if (!peer.lost) read_messages(rank, peer);
  }
  for (auto& [id, job] : jobs_) job.tick(clock_.now());
}

void Cluster::pump_until(const std::function<bool()>& done) {
  while (!done() && !(kill_deadline_ && kill_deadline_->passed())) pump();
}

JobId Cluster::start(Job job) {
  std::map<std::string, int> first_on_host;
  std::vector<int> supervisors;
  std::vector<int> local_ranks;
  for (const int rank : job.ranks) {
    const Peer& peer = peers_.at(rank);
    supervisors.push_back(job.nested_mpi ? first_on_host.try_emplace(peer.host, rank).first->second : rank);
    local_ranks.push_back(peer.local_rank);
  }
  job.all_authenticated = all_authenticated_;
  const JobId id{next_job_++};
  const auto sender = [this](int rank, const Message& message) { send(rank, message); };
  JobTracker& tracker = jobs_
                            .try_emplace(id, static_cast<int>(id), std::move(job), supervisors, local_ranks,
                                         sender, clock_.now(), clock_.now() + deadline_.left_s())
                            .first->second;
  for (const int rank : lost_ranks()) tracker.lose(rank, clock_.now());
  if (!cut_short_.empty()) tracker.cut_short(cut_short_, clock_.now());
  return id;
}

void Cluster::await_ready(JobId job) {
  const JobTracker& tracker = jobs_.at(job);
  pump_until([&] { return tracker.ready() || tracker.over(); });
}

void Cluster::give_turn(JobId job, int choice) {
  await_ready(job);
  jobs_.at(job).resume(false, clock_.now(), choice);
  await_ready(job);
}

void Cluster::release(JobId job) {
  jobs_.at(job).resume(true, clock_.now());
}

JobResult Cluster::finish(JobId job) {
  release(job);
  pump_until([&tracker = jobs_.at(job)] { return tracker.over(); });
  JobResult result = std::move(jobs_.extract(job).mapped()).result();
  for (Event& event : result.events) event.host = peers_.at(event.rank.value()).host;
  for (const Member& member : result.members) {
    if (member.end == End::refused)
      refusals_.insert(fmt::format("{} refused: {}", peers_.at(member.rank).host, member.error.message));
  }
  return result;
}

std::vector<int> Cluster::live_ranks() const {
  std::vector<int> ranks;
  for (const auto& [rank, peer] : peers_) {
    if (!peer.lost) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> Cluster::unreachable_ranks() const {
  std::vector<int> ranks;
  for (const auto& [rank, peer] : peers_) {
    if (peer.unreachable) ranks.push_back(rank);
  }
  return ranks;
}

std::string Cluster::build_mismatch() const {
  if (other_builds_.empty()) return "";
  std::string text = "the ranks run different builds of colldiag: " + build_name() + " on rank 0";
  for (const auto& [build, ranks] : other_builds_)
    text += fmt::format(", {} on {}", build, format_ranks(ranks));
  return text + "; install one build on every host";
}

std::vector<int> Cluster::lost_ranks() const {
  std::vector<int> ranks;
  for (const auto& [rank, peer] : peers_) {
    if (peer.lost) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> Cluster::silent_ranks() {
  for (auto& [rank, peer] : peers_) peer.answered = false;
  ping_all(kLivenessPing);
  std::vector<int> silent;
  pump_until([&] {
    silent.clear();
    for (const auto& [rank, peer] : peers_) {
      if (!peer.answered && !peer.lost) silent.push_back(rank);
    }
    return silent.empty();
  });
  return silent;
}

void Cluster::dismiss(std::string_view final_message) {
  pinging_ = {};
  Links links;
  for (auto& [rank, peer] : std::exchange(peers_, {})) {
    links.emplace(rank, Link{std::move(peer.stream)});
  }
  run::dismiss(links, final_message);
}

void dismiss(Links& links, std::string_view final_message) {
  const std::string line = json::encode(Message{.verb = Verb::leave, .body = std::string(final_message)});
  for (auto& [rank, link] : links) link.stream.send(line);
  const Deadline deadline = Deadline::in(kDeadlineGraceS);
  for (auto& [rank, link] : links) {
    LineStream& stream = link.stream;
    stream.flush(deadline);
    // The rank closes first: closing a socket with unread data resets it and may take the message along, and
    // the side that closes first keeps its port for a minute.
    while (stream.receive(stop_signal() == 0 ? deadline : Deadline::in(0))) {
    }
    stream.pump();
  }
}

}  // namespace colldiag::run
