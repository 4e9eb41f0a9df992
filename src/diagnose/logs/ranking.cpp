// Orders the candidates that the order of the lines has left, and drops those that another accounts for.

#include <algorithm>
#include <tuple>

#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

bool may_share_host(const Candidate& a, const Candidate& b) {
  const std::vector<std::string> ours = where_seen(a.matches).hosts;
  const std::vector<std::string> theirs = where_seen(b.matches).hosts;
  return ours.empty() || theirs.empty() || std::ranges::find_first_of(ours, theirs) != ours.end();
}

bool causes(const Candidate& cause, const Candidate& effect) {
  const auto by_rule = [](const Candidate& from, const Candidate& to) {
    return std::ranges::any_of(from.matches, [&](const Match& s) { return s.rule->causes == to.id; });
  };
  return by_rule(cause, effect) ||
         (!by_rule(effect, cause) && std::ranges::count(entry_of(cause.id).consequences, effect.id) != 0);
}

bool accounts_for(const Candidate& better, const Candidate& other) {
  const Match& lead = other.matches.front();
  const bool explains = causes(better, other) || std::ranges::count(lead.rule->alternatives, better.id) != 0;
  if (better.strength == Role::cause && explains && may_share_host(better, other)) return true;
  const bool came_first = lead.precedes(better.matches.front());
  if (better.strength == Role::hint)
    return better.matches.front().event->uncaught && better.matches.front().form() == Form::exception &&
           other.strength == Role::hint && !came_first && !lead.event->uncaught;
  if (!better.is_fatal()) return false;
  if (other.strength == Role::hint) return true;
  if (better.strength != Role::cause) return false;
  if (entry_of(other.id).follows_dead_peer) return !came_first;
  // What the kernel saw is no mere effect of a program's failure, but it can be one of failed hardware.
  const bool is_hardware = entry_of(better.id).log_order <= LogOrder::hardware;
  return other.strength == Role::suspect &&
         (is_hardware || (!came_first && lead.rule->recovery != logs::Recovery::never));
}

/// Orders the candidates of one strength.
LogOrder order_of(const Candidate& candidate) {
  const LogOrder order = entry_of(candidate.id).log_order;
  if (candidate.strength != Role::cause) return std::max(order, LogOrder::usual);
  return candidate.is_fatal() ? order : std::max(order, LogOrder::survivable);
}

}  // namespace

void rank_candidates(Analysis& analysis) {
  std::ranges::stable_sort(analysis.candidates, {},
                           [](const Candidate& c) { return std::tuple(c.strength, order_of(c)); });
  // From the least likely up, so that of two candidates that account for each other, the likelier stays.
  for (std::size_t i = analysis.candidates.size(); i-- > 0;) {
    const Candidate& candidate = analysis.candidates[i];
    const auto better = std::ranges::find_if(analysis.candidates, [&](const Candidate& other) {
      return &other != &candidate && accounts_for(other, candidate);
    });
    if (better != analysis.candidates.end()) analysis.dismiss(candidate.id, &*better);
  }
}

}  // namespace colldiag::diagnose::from_logs
