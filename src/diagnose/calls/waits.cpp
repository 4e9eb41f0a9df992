#include "colldiag/diagnose/calls/waits.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <set>
#include <tuple>

#include "colldiag/base/text.hpp"

namespace colldiag::diagnose {
namespace {

enum class WaitState { inside, awaited, finished };

bool is_transfer(const Call& call) {
  return call.operation.ends_with("send") || call.operation.ends_with("recv");
}

/// Only a dump gives the order of a rank's unfinished calls. A GPU is in the oldest, or in the oldest batch.
bool is_running(const JobCalls& job, const RankCalls& rank, const Call& call) {
  const auto batched = [](const Call& earlier) { return earlier.operation.starts_with("batched "); };
  return job.source != CallSource::dumps || &call == rank.unfinished.data() ||
         std::all_of(rank.unfinished.data(), &call + 1, batched);
}

WaitState state_in_collective(const JobCalls& job, const RankCalls& rank, const Call& call) {
  if (rank.presence != Presence::reported) return WaitState::awaited;
  for (const Call& own : rank.unfinished) {
    if (own.group != call.group || own.peer) continue;
    if (own.number == 0 || call.number == 0) return WaitState::inside;
    if (own.number > call.number) return WaitState::finished;
    return own.number == call.number && is_running(job, rank, own) ? WaitState::inside : WaitState::awaited;
  }
  const auto entered = rank.entered.find(call.group);
  return entered != rank.entered.end() && call.number > 0 && entered->second >= call.number
             ? WaitState::finished
             : WaitState::awaited;
}

WaitState state_in_transfer(const JobCalls& job, const RankCalls& peer, int from, const Call& call) {
  const auto answers = [&](const Call& own) {
    return own.group == call.group && own.peer == from &&
           own.operation.ends_with("send") != call.operation.ends_with("send") && is_running(job, peer, own);
  };
  return std::ranges::any_of(peer.unfinished, answers) ? WaitState::inside : WaitState::awaited;
}

class WaitList {
 public:
  explicit WaitList(const JobCalls& job) : job_(job) {
    for (const CallGroup& group : job.groups) groups_[group.name] = &group;
  }

  Wait& of(const RankCalls& rank, const Call& call) {
    const auto [place, is_new] = waits_.try_emplace(
        {call.group, call.number, is_transfer(call) ? rank.rank : -1, call.peer}, Wait{call});
    Wait& wait = place->second;
    if (wait.call.operation.empty()) wait.call = call;
    if (!is_new) return wait;
    const auto group = groups_.find(call.group);
    const std::vector<int> peer{call.peer.value_or(-1)};
    for (const int number : call.peer || group == groups_.end() ? peer : group->second->ranks) {
      const RankCalls* member = job_.find(number);
      if (member == nullptr || number == rank.rank) continue;
      const WaitState state = call.peer ? state_in_transfer(job_, *member, rank.rank, call)
                                        : state_in_collective(job_, *member, call);
      if (state != WaitState::inside)
        (state == WaitState::awaited ? wait.awaited : wait.finished).push_back(number);
    }
    return wait;
  }

  std::vector<Wait> take() {
    std::vector<Wait> list;
    for (auto& [key, wait] : waits_) {
      if (!wait.waiting.empty()) list.push_back(std::move(wait));
    }
    std::stable_sort(list.begin(), list.end(),
                     [](const Wait& a, const Wait& b) { return a.waiting.size() > b.waiting.size(); });
    return list;
  }

 private:
  const JobCalls& job_;
  std::map<std::string, const CallGroup*> groups_;
  std::map<std::tuple<std::string, std::int64_t, int, std::optional<int>>, Wait> waits_;
};

}  // namespace

std::vector<Wait> waits_of(const JobCalls& job) {
  WaitList list(job);
  for (const RankCalls& rank : job.ranks) {
    for (const Call& call : rank.unfinished) {
      if (rank.presence != Presence::reported || !is_running(job, rank, call)) break;
      std::vector<int>& waiting = list.of(rank, call).waiting;
      if (waiting.empty() || waiting.back() != rank.rank) waiting.push_back(rank.rank);
    }
  }
  return list.take();
}

bool has_enqueued_more(const RankCalls& rank) {
  if (!rank.last) return false;
  const auto entered = rank.entered.find(rank.last->group);
  return entered != rank.entered.end() && rank.last->number > entered->second;
}

std::vector<int> ranks_in_cycles(const std::vector<Wait>& waits) {
  std::map<int, std::size_t> waits_on;
  std::map<int, std::vector<std::size_t>> waits_in;
  std::vector<std::size_t> waiters_left;
  for (const Wait& wait : waits) {
    for (const int rank : wait.awaited) ++waits_on[rank];
    for (const int rank : wait.waiting) waits_in[rank].push_back(waiters_left.size());
    waiters_left.push_back(wait.waiting.size());
  }
  std::vector<int> free;
  for (const auto& [rank, own] : waits_in) {
    if (!waits_on.contains(rank)) free.push_back(rank);
  }
  while (!free.empty()) {
    const int rank = free.back();
    free.pop_back();
    for (const std::size_t wait : waits_in[rank]) {
      if (--waiters_left[wait] != 0) continue;
      for (const int awaited : waits[wait].awaited) {
        if (--waits_on[awaited] == 0) free.push_back(awaited);
      }
    }
  }
  std::vector<int> left;
  for (const auto& [rank, count] : waits_on) {
    if (count > 0 && !waits_in[rank].empty()) left.push_back(rank);
  }
  return left;
}

std::string name_ranks(const JobCalls& job, const std::vector<int>& ranks) {
  std::vector<int> numbered;
  std::vector<std::string> names;
  std::size_t unnamed = 0;
  for (const int number : ranks) {
    const RankCalls* rank = job.find(number);
    if (number < kFirstUnnumbered) {
      numbered.push_back(number);
    } else if (rank != nullptr && rank->pid != 0) {
      names.push_back(fmt::format("process {} on {}", rank->pid, rank->host));
    } else {
      ++unnamed;
    }
  }
  if (!numbered.empty()) names.insert(names.begin(), format_ranks(numbered));
  if (unnamed > 0) names.push_back(count_of(unnamed, "unnamed rank"));
  return format_list(names);
}

std::string describe_call(const JobCalls& job, const Call& call) {
  std::string text = call.operation.empty() ? "a collective" : call.operation;
  if (call.peer)
    text += fmt::format(" {} rank {}", call.operation.ends_with("send") ? "to" : "from", *call.peer);
  // RAS counts each type apart, so its totals are no numbers that the user could look up.
  if (call.number > 0 && job.source != CallSource::ras) text += fmt::format(" #{}", call.number);
  const auto group = std::ranges::find(job.groups, call.group, &CallGroup::name);
  if (job.groups.size() > 1 && group != job.groups.end() && !call.group.empty()) {
    const std::string name = job.source == CallSource::ras || job.source == CallSource::traces
                                 ? "communicator " + group->name.substr(0, 8)
                                 : "group " + group->name;
    text += " of " + name + (group->description.empty() ? "" : " (" + group->description + ")");
  }
  if (!call.data.empty()) text += ", " + call.data;
  return call.source.empty() ? text : text + ", at " + call.source;
}

std::string describe_wait(const JobCalls& job, const Wait& wait) {
  const bool one = wait.waiting.size() == 1;
  const std::string verb =
      wait.awaited.empty() ? (one ? "is" : "are")
                           : fmt::format("{} for {}", one ? "waits" : "wait", name_ranks(job, wait.awaited));
  return fmt::format(
      "{} {} in {}{}", name_ranks(job, wait.waiting), verb, describe_call(job, wait.call),
      wait.finished.empty() ? "" : fmt::format("; {} finished it", name_ranks(job, wait.finished)));
}

std::string describe_rank(const JobCalls& job, const RankCalls& rank) {
  std::vector<std::string> parts;
  if (rank.pid != 0 && rank.rank < kFirstUnnumbered)
    parts.push_back(fmt::format("is process {} on {}", rank.pid, rank.host));
  if (!rank.activity.empty()) parts.push_back("is " + rank.activity);
  if (!rank.stack.empty())
    parts.push_back("is in " + *std::ranges::min_element(rank.stack, {}, is_library_file));
  if (rank.last) parts.push_back("last called " + describe_call(job, *rank.last));
  if (!rank.last && job.source == CallSource::logs && rank.entered.contains("0"))
    parts.push_back(fmt::format("last entered collective #{} of the default group", rank.entered.at("0")));
  return parts.empty() ? "" : name_ranks(job, {rank.rank}) + " " + join(parts, "; ");
}

}  // namespace colldiag::diagnose
