#include "colldiag/logs/job_logs.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"
#include "colldiag/logs/exports.hpp"
#include "colldiag/logs/job_facts.hpp"
#include "colldiag/logs/job_timeline.hpp"
#include "colldiag/logs/log_stream.hpp"
#include "colldiag/logs/match.hpp"
#include "colldiag/logs/ras.hpp"
#include "colldiag/logs/timestamp.hpp"
#include "colldiag/logs/traces/trace_reader.hpp"
#include "colldiag/logs/traces/traced_job.hpp"
#include "colldiag/model/saved_looks.hpp"
#include "colldiag/model/trace_file.hpp"

namespace colldiag::logs {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxEventsOfAJob = 256;  // of one rule
constexpr std::size_t kMaxTrialsOfAJob = 128;

/// Past the limit, an event survives as a count and ranks in the last one of its rule.
void add_events(std::vector<Event> more, std::vector<Event>& events) {
  std::map<std::string, std::vector<std::size_t>> by_signature;
  for (std::size_t i = 0; i < events.size() && !more.empty(); ++i)
    by_signature[events[i].signature].push_back(i);
  for (Event& event : more) {
    std::vector<std::size_t>& alike = by_signature[event.signature];
    if (alike.size() < kMaxEventsOfAJob) {
      alike.push_back(events.size());
      events.push_back(std::move(event));
      continue;
    }
    Event& last = events[alike.back()];
    last.count += event.count;
    if (event.rank) last.other_ranks.push_back(*event.rank);
    last.other_ranks.insert(last.other_ranks.end(), event.other_ranks.begin(), event.other_ranks.end());
  }
}

void add_summary(LogSummary more, LogSummary& summary) {
  const auto add_all = [](const std::vector<std::string>& values, std::vector<std::string>& list) {
    for (const std::string& value : values) add_distinct(list, value);
  };
  for (const auto& [product, versions] : more.versions) add_all(versions, summary.versions[product]);
  add_all(more.transports, summary.transports);
  add_all(more.interfaces, summary.interfaces);
  add_all(more.gpus, summary.gpus);
  summary.sources.insert(summary.sources.end(), more.sources.begin(), more.sources.end());
  summary.ranks.insert(summary.ranks.end(), more.ranks.begin(), more.ranks.end());
  if (summary.mpi_layer.empty()) summary.mpi_layer = more.mpi_layer;
  if (summary.launcher.empty()) summary.launcher = more.launcher;
  summary.settings.merge(more.settings);
  summary.pci.insert(summary.pci.end(), more.pci.begin(), more.pci.end());
  if (more.began && (!summary.began || seconds_between(*more.began, *summary.began) > 0))
    summary.began = more.began;
  if (more.ended && (!summary.ended || seconds_between(*summary.ended, *more.ended) > 0))
    summary.ended = more.ended;
  summary.lines += more.lines;
  summary.recognised = summary.recognised || more.recognised;
  summary.of_a_job = summary.of_a_job || more.of_a_job;
  if (!summary.zone_s) summary.zone_s = more.zone_s;
  summary.progress = std::max(summary.progress, more.progress);
  summary.world_size = std::max(summary.world_size, more.world_size);
  add_events(std::move(more.clues), summary.clues);
}

/// Lists each rank once and each host, and gives a host to events that know only their rank.
void place_ranks(Run& run) {
  std::map<int, LoggedRank> by_rank;
  for (const LoggedRank& rank : run.logs.ranks) by_rank.try_emplace(rank.rank, rank);
  std::map<std::string, std::vector<int>> by_host;
  run.logs.ranks.clear();
  for (const auto& [number, rank] : by_rank) {
    run.logs.ranks.push_back(rank);
    by_host[rank.host].push_back(number);
  }
  for (const Event& clue : run.logs.clues) by_host[clue.host];
  by_host.erase("");
  for (const auto& [name, ranks] : by_host) run.hosts.push_back({name, ranks});
  for (Event& event : run.events) {
    const auto placed = by_rank.find(event.rank.value_or(-1));
    if (event.host.empty() && placed != by_rank.end()) event.host = placed->second.host;
  }
}

/// `colldiag run` saves each host's lines in a folder of its own. A launcher's output holds other hosts' too.
void name_hosts_by_folder(Run& run) {
  const std::vector<WrappedCommand>& commands = run.job->commands;
  const bool has_other_hosts = std::ranges::any_of(run.looks, [&](const HostLook& look) {
    return commands.size() == 1 && std::ssize(look.processes) < look.job.size;
  });
  for (Event& event : run.events) {
    const auto own = std::ranges::find_if(commands, [&](const WrappedCommand& command) {
      return contains(event.source, "/host-" + command.host + "/");
    });
    const bool is_seen = !run.looks.empty() || commands.size() > 1;
    if (event.host.empty() && own != commands.end() &&
        ((is_seen && !has_other_hosts) || event.source.ends_with("kernel.log")))
      event.host = own->host;
  }
}

/// A job's folder also holds its code, settings and documents, and colldiag's own reports, which quote errors
/// too.
bool is_no_log(const fs::path& file) {
  static const Pattern form(
      R"(^\.|^(?:Dockerfile|Makefile|README|LICENSE|requirements)[^/]*$|\.(?:py[ci]?|ipynb|(?:ba|z)?sh|sbatch|slurm|pbs|lsf|sub|c|cc|cpp|cuh?|h|hpp|rs|go|js|)"
      R"(md|rst|tex|html|xml|prom|ya?ml|toml|ini|cfg|conf|env|patch|diff|pt|pth|ckpt|safetensors)$)");
  return form.found_in(file.filename().string());
}

/// The same by its first line, for a script or a patch under any name.
bool is_script_or_patch(std::string_view head) {
  return head.starts_with("#!/") || head.starts_with("diff --git ");
}

/// By the start of a file: whether `--json` wrote it. Its keys may have been sorted.
bool is_saved_report(std::string_view head) {
  static const Pattern start(
      R"re(\{\s*"(?:format":[^,]+,\s*"verdict|action":\s*\{\s*"hosts|baseline":\s*null,\s*"(?:calls|health))")re");
  return start.found_in(head.substr(0, 64));
}

/// One JSON value under such a name, unless it is an export of logs or another of the forms that are read.
bool is_json_settings(const Stream& stream) {
  const std::string_view head = trim(stream.head);
  return stream.name.ends_with(".json") && (head.starts_with('{') || head.starts_with('[')) &&
         !contains(head, "}\n{") && !contains(head, "}\r\n{") && !is_export(head) && !is_saved_report(head) &&
         !FlightRecords::is_dump(head) && !is_ras_status(head);
}

/// Follows links, and enters each folder once.
void add_files_under(const fs::path& folder, std::set<fs::path>& entered, std::vector<std::string>& files) {
  std::error_code error;
  if (!entered.insert(fs::canonical(folder, error)).second) return;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) continue;
    if (entry->is_directory(ignored)) add_files_under(entry->path(), entered, files);
    if (entry->is_regular_file(ignored) && !is_no_log(entry->path())) files.push_back(entry->path().string());
  }
  if (error) throw InputError("cannot read everything under " + folder.string() + ": " + error.message());
}

/// Gathers the files that gave nothing by reason, so that a folder of them is one line of the report.
class Problems {
 public:
  void add(const std::string& path, const std::string& why, bool required) {
    files_[{why, required}].push_back(printable(path == "stdin" ? "standard input" : path));
  }

  void report(Run& run) const {
    for (const auto& [reason, files] : files_) {
      run.untested.push_back(
          {format_list(files), reason.first, !run.job && (reason.second || !run.logs.recognised)});
    }
  }

 private:
  std::map<std::pair<std::string, bool>, std::vector<std::string>> files_;
};

/// Gives each stream to the reader of its kind.
class JobReader {
 public:
  explicit JobReader(Run& run) : run_(run) {}

  void read_path(const std::string& path) {
    if (path == "-" || !is_folder(path)) return read_file(path, true);
    const std::vector<std::string> files = files_of(path);
    if (files.empty()) problems_.add(path, "the folder holds no logs", false);
    for (const std::string& file : files) {
      try {
        read_file(file, false);
      } catch (const InputError& unreadable) {
        problems_.add(file, printable(unreadable.what()), true);
      }
    }
  }

  void finish() {
    if (run_.job && !run_.job->started) return run_.logs.sources.clear();
    if (run_.job) name_hosts_by_folder(run_);
    place_ranks(run_);
    if (auto records = std::move(dumps_).take(run_)) run_.calls.push_back(calls_of(std::move(*records)));
    if (!answers_.empty()) run_.calls.push_back(calls_of(answers_));
    for (const JobCalls& job : run_.calls) add_gaps(job);
    const std::set<std::string> earlier = join_timelines(spans_, run_);
    run_.logs.ending = ending_of(run_.logs, matches_of(run_.logs, run_.events));
    add_traces();
    WaitLines waits;
    for (std::size_t i = 0; i < waits_.size(); ++i) {
      if (!earlier.contains(spans_[i].source)) waits.merge(waits_[i]);
    }
    for (const Match& clue : clues_of(run_.logs, Fact::unfinished_table))
      add_gap(run_, {clue.event->source, "an nccl-tests run in it did not reach its largest size", true});
    if (run_.logs.ending == Ending::cut_off && !unfinished_start(run_.logs).empty())
      add_gap(run_, {"the job's work", "the logs stop before the ranks have met", true});
    if (auto job = waits.finish(run_.events, run_.logs)) run_.calls.push_back(std::move(*job));
    problems_.report(run_);
    run_.launch.launcher = run_.logs.launcher;
  }

 private:
  void read_file(const std::string& path, bool named) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (!seen_.insert(error ? fs::path(path) : real).second) return;
    const std::string name = path == "-" ? "stdin" : path;
    bool gave_something = false;
    const auto visit = [&](Stream& stream) {
      // What the user names is read as a log, whatever it looks like.
      const bool is_member = stream.name != name;
      if ((is_member && is_no_log(stream.name)) ||
          ((is_member || !named) && (is_script_or_patch(stream.head) || is_json_settings(stream))))
        return;
      gave_something = true;
      read_stream(stream, is_member || path == "-" ? "" : path);
    };
    unpack_file(path, visit, [&](const std::string& damaged, const std::string& why) {
      gave_something = true;
      problems_.add(damaged, printable(why), true);
    });
    if (!gave_something) problems_.add(name, "it holds no log", named);
  }

  /// `path` is empty unless the stream is the whole of a file.
  void read_stream(Stream& stream, const std::string& path) {
    if (is_saved_report(stream.head)) {
      if (!looks_.add(whole_content(stream)))
        return problems_.add(stream.name, "it is a saved report, which `colldiag report` reads", false);
    } else if (FlightRecords::is_dump(stream.head)) {
      dumps_.add(stream.name, whole_content(stream), stream.written);
    } else if (is_trace(stream.head)) {
      std::error_code error;
      const bool is_plain = !path.empty() && fs::file_size(path, error) == sizeof(trace::File);
      traces_.push_back(is_plain ? read_trace_file(path, TraceDetail::history)
                                 : read_trace(whole_content(stream), TraceDetail::history));
    } else if (is_ras_status(stream.head)) {
      for (RasStatus& answer : read_ras_status(whole_content(stream))) {
        add_distinct(run_.logs.versions["NCCL"], answer.version);
        // The last two tell whether the job moves.
        if (answers_.size() == 2) answers_.erase(answers_.begin());
        answers_.push_back(std::move(answer));
      }
    } else {
      StreamScan log = scan_stream(stream, rules_);
      if (!log.problem.empty()) problems_.add(stream.name, printable(log.problem), log.damaged);
      spans_.push_back(span_of(printable(stream.name), log.scan, run_.logs));
      waits_.emplace_back(std::move(log.scan.waits));
      return add_scan(std::move(log.scan), run_);
    }
    run_.logs.recognised = true;
    run_.logs.sources.push_back(printable(stream.name));
  }

  /// Where the traces do not show for how long ranks waited, the logs may. A job that is ended while it works
  /// leaves ranks in calls too.
  Motion motion_at_the_end() const {
    constexpr double kLongSilenceS = 300;
    if (std::ranges::count(matches_of(run_.logs, run_.events), Form::timeout, &Match::form) > 0)
      return Motion::stuck;
    if (run_.job) return Motion::paused;
    const auto fell_silent = [](const StreamSpan& log) {
      return log.last_step && log.ended && seconds_between(*log.last_step, *log.ended) > kLongSilenceS;
    };
    const Ending ending = run_.logs.ending;
    return ending == Ending::unknown || ending == Ending::cut_off ||
                   (ending == Ending::cancelled && std::ranges::any_of(spans_, fell_silent))
               ? Motion::unknown
               : Motion::paused;
  }

  void add_traces() {
    if (traces_.empty()) return;
    if (const std::size_t others = keep_latest_job(traces_))
      add_gap(run_, {count_of(others, "trace"), "they are of earlier jobs; give those by name to read them"});
    std::vector<const ProcessTrace*> traces;
    for (const ProcessTrace& trace : traces_) traces.push_back(&trace);
    std::vector<Gap> gaps;
    JobCalls job = calls_in_files(traces, motion_at_the_end(), run_.logs.lines > 0 || run_.job, gaps);
    for (Gap& gap : gaps) add_gap(run_, std::move(gap));
    run_.calls.insert(run_.calls.begin(), std::move(job));
  }

  void add_gaps(const JobCalls& job) {
    std::vector<int> silent;
    for (const RankCalls& rank : job.ranks) {
      if (rank.presence == Presence::silent) silent.push_back(rank.rank);
    }
    if (!silent.empty()) add_gap(run_, {format_ranks(silent), "no Flight Recorder dump was given", true});
    if (job.source == CallSource::ras && job.motion == Motion::unknown)
      add_gap(run_, {"whether the job moves", "that takes two RAS answers, some seconds apart"});
  }

  Run& run_;
  const RuleSet& rules_ = RuleSet::with(run_.logs.site_rules);
  Problems problems_;
  std::set<fs::path> seen_;
  FlightDumps dumps_;
  SavedLooks looks_{run_};
  std::vector<RasStatus> answers_;
  std::vector<ProcessTrace> traces_;
  std::vector<StreamSpan> spans_;
  std::vector<WaitLines> waits_;  ///< one for each of them
};

}  // namespace

void add_scan(Scan scan, Run& run) {
  add_events(std::move(scan.events), run.events);
  for (Trial& trial : scan.trials) {
    if (run.trials.size() >= kMaxTrialsOfAJob) break;
    trial.job = {JobKind::nccl_tests, std::to_string(run.trials.size() + 1)};
    trial.detail = join(scan.summary.sources, "");
    run.trials.push_back(std::move(trial));
  }
  add_summary(std::move(scan.summary), run.logs);
}

std::vector<std::string> files_of(const std::string& path) {
  if (!is_folder(path)) return {path};
  std::set<fs::path> entered;
  std::vector<std::string> files;
  add_files_under(path, entered, files);
  std::ranges::sort(files);
  return files;
}

void read_job_logs(const std::vector<std::string>& paths, Run& run) {
  JobReader reader(run);
  for (const std::string& path : paths) reader.read_path(path);
  reader.finish();
}

}  // namespace colldiag::logs
