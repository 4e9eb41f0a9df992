#include "colldiag/diagnose/job/looks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "colldiag/base/text.hpp"

namespace colldiag::diagnose {
namespace {

bool is_known_to_have_succeeded(const HostLook& look) {
  bool known = false;
  for (const JobProcess& process : look.processes) known = known || (process.exit && process.exit->status);
  return known || (look.parent_exit && look.parent_exit->status == 0);
}

void add_unread_sources(Run& run) {
  constexpr std::array kNames{"NCCL's RAS", "the job's connections", "the job's GPUs", "stacks",
                              "the inside of NCCL's calls"};
  const bool has_ras =
      std::ranges::any_of(run.looks, [](const HostLook& look) { return !look.answers.empty(); });
  for (const HostLook& look : run.looks) {
    if (!look.problem.empty()) add_gap(run, {look.host, look.problem, true});
    for (const auto& [source, why] : look.unread) {
      if (source != LookSource::ras || !has_ras)
        add_gap(run, {kNames.at(static_cast<std::size_t>(source)), why});
    }
    if (!look.traces.empty() && look.traces.size() < look.processes.size())
      add_gap(run, {fmt::format("{}, in {} on {}", kNames.back(),
                                count_of(look.processes.size() - look.traces.size(), "rank"), look.host),
                    "no trace was found; set NCCL_PROFILER_PLUGIN for every rank"});
  }
}

void add_open_questions(const JobCalls& job, Run& run) {
  if (!job.other_jobs.empty())
    add_gap(run, {format_list(job.other_jobs),
                  "the ranks there have no connection in common with the others, so they are of another job",
                  true});
  if (job.sampled < job.size)
    add_gap(run, {fmt::format("the processes of {} of the job's {} ranks", job.size - job.sampled, job.size),
                  run.job ? "they are on hosts where no `colldiag run` answers"
                          : "they are on other hosts; start `colldiag attach` once on each, as `colldiag "
                            "attach --help` shows"});
  if (std::ranges::all_of(run.looks, has_ended)) {
    if (std::ranges::none_of(run.looks, is_known_to_have_succeeded) && !run.job)
      add_gap(run, {"how the job ended",
                    "its launcher took the ranks' exit codes first; give explain its logs", true});
  } else if (job.motion == Motion::unknown) {
    add_gap(run, {"whether the job moves",
                  "no source shows progress, and ranks that compute look here like ranks that wait", true});
  } else if (job.motion == Motion::paused && !run.watch) {
    add_gap(run, {"whether the job will go on",
                  "every rank is idle; `colldiag attach --watch` tells a pause from a stall", true});
  }
}

}  // namespace

void derive_job_calls(Run& run) {
  if (run.looks.empty()) return;
  add_unread_sources(run);
  std::map<std::string, std::vector<int>> ranks_by_host;
  for (const Host& host : run.hosts) ranks_by_host[host.name] = host.ranks;
  for (const HostLook& look : run.looks) {
    std::vector<int>& ranks = ranks_by_host[look.host] = {};
    for (const JobProcess& process : look.processes) {
      if (process.rank) ranks.push_back(*process.rank);
    }
  }
  run.hosts.clear();
  for (const auto& [name, ranks] : ranks_by_host) run.hosts.push_back({name, ranks});
  std::erase_if(run.calls, [](const JobCalls& job) { return job.sampled > 0; });
  std::optional<JobCalls> job = calls_in(run.looks, run.watch ? run.watch->earlier : std::vector<HostLook>{});
  if (!job && !run.job) add_gap(run, {"the job", "none of its processes was sampled", true});
  if (!job) return;
  add_open_questions(*job, run);
  run.calls.insert(run.calls.begin(), std::move(*job));
}

}  // namespace colldiag::diagnose
