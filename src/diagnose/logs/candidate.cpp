#include "colldiag/diagnose/logs/candidate.hpp"

#include <algorithm>
#include <utility>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/xid.hpp"
#include "colldiag/logs/timestamp.hpp"
#include "colldiag/logs/xid_line.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

using logs::Role;

/// A warning shows its fault for certain, but a suspect of the same id may have ended the job.
int certainty(Role role) {
  return role == Role::cause ? 0 : role == Role::suspect ? 1 : role == Role::warning ? 2 : 3;
}

void add_xid(const Match& match, Analysis& analysis) {
  const XidEvent event = logs::xid_of(*match.event).value_or(XidEvent{});
  const Xid xid = look_up_xid(event);
  if (xid.severity == Severity::info) return;
  Role strength = Role::cause;
  if (xid.follows) {
    strength = Role::hint;
  } else if (xid.severity == Severity::warn) {
    strength = Role::warning;
  } else if (xid.finding == "gpu-driver-error") {
    // The catalogue lists the program, the driver and the card alike as causes of these.
    strength = Role::suspect;
  }
  analysis.add({xid.finding, strength, describe_xid(event.number), "", {match}});
}

/// Logs do not say their time zone: a container's is mostly UTC, and the kernel's that of the host.
constexpr double kWidestZoneGapS = 14 * 3600;

/// How long before or after the job a line of the kernel was written; 0 if it may be of the job.
double distance_from_job(const Run& run, const Match& match) {
  constexpr double kLongestTimeoutS = 3600;
  const auto kernel = logs::kernel_signatures();
  const bool by_kernel = !std::less{}(match.signature, kernel.data()) &&
                         std::less{}(match.signature, kernel.data() + kernel.size());
  if (!by_kernel || match.role() == Role::noise || !match.event->time || !run.logs.began || !run.logs.ended)
    return 0;
  // A GPU that was lost long ago still keeps a job from starting.
  const auto lacks_a_gpu = [](const Event& event) {
    return event.signature.starts_with("no-gpu-visible/") || event.signature == "gpu-faulty/unknown-error" ||
           event.signature.starts_with("gpu-fell-off-bus/n");
  };
  if (run.logs.progress == Progress::none && std::ranges::any_of(run.events, lacks_a_gpu)) return 0;
  return std::max({0.0, logs::seconds_between(*match.event->time, *run.logs.began) - kLongestTimeoutS,
                   logs::seconds_between(*run.logs.ended, *match.event->time) - kLongestTimeoutS});
}

/// Files in the order of their first faults, where those have times. Within a file, lines keep their order.
Matches in_order_of_time(Matches matches) {
  std::map<std::string_view, double> first;
  std::optional<double> origin;
  for (const Match& match : matches) {
    origin = origin ? origin : match.event->time;
    if (match.event->time && !match.excused())
      first.try_emplace(match.event->source, logs::seconds_between(*origin, *match.event->time));
  }
  const auto time_of = [&](const Match& match) {
    return first.contains(match.event->source) ? first.at(match.event->source) : -1e18;
  };
  std::stable_sort(matches.begin(), matches.end(),
                   [&](const Match& a, const Match& b) { return time_of(a) < time_of(b); });
  return matches;
}

/// The other faults that give the same lines. They follow all the candidates that a line names first.
void add_alternatives(Analysis& analysis) {
  std::vector<Candidate> alternatives;
  for (const Candidate& candidate : analysis.candidates) {
    if (candidate.strength != Role::suspect && candidate.strength != Role::hint) continue;
    const Match& lead = candidate.matches.front();
    for (const FindingId id : lead.signature->alternatives) {
      if (id.empty()) continue;
      const std::string summary = "the same line could mean that " + std::string(entry_of(id).title);
      alternatives.push_back({.id = id,
                              .strength = candidate.strength,
                              .summary = summary,
                              .matches = {lead},
                              .is_alternative = true});
    }
  }
  for (Candidate& alternative : alternatives) {
    if (analysis.find(alternative.id) == nullptr) analysis.candidates.push_back(std::move(alternative));
  }
}

/// PyTorch's ranks poll rank 0's store once a second, and warn for as long as they outlive it. At the end of
/// a job that is not long, and nothing else goes wrong.
bool only_outlived_the_store(const Run& run, const Analysis& analysis) {
  constexpr std::uint64_t kMaxWarningsPerRank = 5;
  return run.logs.progress >= Progress::started && !analysis.blames_something() &&
         std::ranges::all_of(analysis.effects, [](const Match& s) {
           return s.signature->name == "worker-crash/peer-lost-store" &&
                  s.event->count <= kMaxWarningsPerRank * (1 + s.event->other_ranks.size());
         });
}

/// DeepEP can mask a late rank and go on, so its warning fails only a job that shows more.
void warn_of_masked_ranks(Analysis& analysis) {
  const auto is_warning = [](const Match& s) { return s.signature->name == "hang/deepep-warning"; };
  if (analysis.effects.empty() || analysis.blames_something() || !analysis.unknown_errors.empty() ||
      !std::ranges::all_of(analysis.effects, is_warning))
    return;
  analysis.add({"hang", Role::warning, "DeepEP timed out waiting for a rank, and may have gone on without it",
                "", std::exchange(analysis.effects, {})});
}

}  // namespace

bool Candidate::is_fatal() const {
  return strength != Role::warning && std::any_of(matches.begin(), matches.end(), [](const Match& s) {
           return s.signature->recovery != logs::Recovery::after_progress;
         });
}

Candidate* Analysis::find(FindingId id) {
  const auto found =
      std::find_if(candidates.begin(), candidates.end(), [&](const Candidate& t) { return t.id == id; });
  return found == candidates.end() ? nullptr : &*found;
}

bool Analysis::blames_something() const {
  return std::any_of(candidates.begin(), candidates.end(),
                     [](const Candidate& t) { return t.strength != Role::warning; });
}

void Analysis::add(Candidate candidate) {
  Candidate* known = find(candidate.id);
  if (known == nullptr) return candidates.push_back(std::move(candidate));
  if (certainty(candidate.strength) < certainty(known->strength)) std::swap(*known, candidate);
  known->matches.insert(known->matches.end(), candidate.matches.begin(), candidate.matches.end());
  known->clues.insert(known->clues.end(), candidate.clues.begin(), candidate.clues.end());
}

void Analysis::dismiss(FindingId id, Candidate* better) {
  const Candidate* candidate = find(id);
  if (candidate == nullptr) return;
  for (const Match& match : candidate->matches) {
    const auto same = [&](const Match& other) { return other.event == match.event; };
    if (better != nullptr && std::any_of(better->matches.begin(), better->matches.end(), same)) continue;
    const bool is_clue = better != nullptr && match.signature->recovery == logs::Recovery::never;
    (is_clue ? better->clues : effects).push_back(match);
  }
  candidates.erase(candidates.begin() + (candidate - candidates.data()));
}

Analysis analyse_matches(const Run& run, const Matches& matches) {
  Analysis analysis;
  for (const Match& match : in_order_of_time(matches)) {
    const double distance = distance_from_job(run, match);
    if (match.event->stage == LogStage::earlier_attempt || distance > kWidestZoneGapS) {
      if (match.role() <= Role::symptom) analysis.earlier.push_back(match);
      continue;
    }
    if (match.excused()) continue;
    if (distance > 0) {
      Analysis alone;
      if (match.signature->group() == "xid") add_xid(match, alone);
      if (match.signature->group() != "xid")
        alone.add({match.signature->finding,
                   Role::warning,
                   std::string(entry_of(match.signature->finding).title),
                   "",
                   {match}});
      for (Candidate& candidate : alone.candidates)
        analysis.add({candidate.id,
                      Role::warning,
                      candidate.summary +
                          "; this was outside the job's time, unless the logs differ in their time zone",
                      "",
                      {match}});
      continue;
    }
    if (match.role() == Role::symptom) {
      analysis.effects.push_back(match);
    } else if (match.role() == Role::unknown_error) {
      analysis.unknown_errors.push_back(match);
    } else if (match.signature->group() == "xid") {
      add_xid(match, analysis);
    } else if (match.role() <= Role::hint) {
      analysis.add({match.signature->finding,
                    match.role(),
                    match.meaning(),
                    std::string(match.signature->check),
                    {match}});
    }
  }
  if (only_outlived_the_store(run, analysis)) analysis.effects.clear();
  warn_of_masked_ranks(analysis);
  if (Candidate* shm = analysis.find("shm-too-small")) shm->clues = clues_named(run, "clue/default-shm");
  if (Candidate* numa = analysis.find("cumem-host-numa")) numa->clues = clues_named(run, "clue/numa-denied");
  add_address_candidates(run, analysis);
  add_disagreement_candidates(run, analysis);
  if (run.command == Command::explain) add_version_candidates(run, analysis);
  rank_candidates(analysis);
  add_alternatives(analysis);
  return analysis;
}

Finding to_finding(const Run& run, const Candidate& candidate) {
  const bool shown = candidate.strength == Role::cause || candidate.strength == Role::warning;
  Finding finding{.id = candidate.id,
                  .kind = shown ? Kind::cause : Kind::suspect,
                  .severity = candidate.strength == Role::warning ? Severity::warn : Severity::fail,
                  .summary = candidate.summary,
                  .where = where_seen(candidate.matches),
                  .evidence = quote_some(candidate.matches),
                  .next_step = candidate.check};
  for (std::string& clue : quote_some(candidate.clues)) finding.evidence.push_back(std::move(clue));
  if (finding.next_step.empty() && !shown) finding.next_step = entry_of(candidate.id).settling_check;
  if (candidate.is_alternative) finding.severity = Severity::info;
  // A launcher kills the ranks that outlive a failure, so only the first SIGKILL counts.
  const Matches killed_first = those(matches_of(run.events), [](const Match& s) {
    return s.signature->name == "worker-crash/torchrun-first" && s.value("code") == "-9";
  });
  if (candidate.id == "host-oom-kill" && candidate.strength == Role::hint && !killed_first.empty())
    finding.where = where_seen(killed_first);
  // The kernel names a GPU and no rank; the job's own log says which rank had it.
  for (const LoggedRank& rank : run.logs.ranks) {
    const auto lists = [](const auto& list, const auto& item) {
      return std::find(list.begin(), list.end(), item) != list.end();
    };
    const bool same_host =
        lists(finding.where.hosts, rank.host) || (finding.where.hosts.empty() && run.hosts.size() == 1);
    if (same_host && lists(finding.where.devices, rank.bus_id) && !lists(finding.where.ranks, rank.rank)) {
      finding.where.ranks.push_back(rank.rank);
    }
  }
  return finding;
}

}  // namespace colldiag::diagnose::from_logs
