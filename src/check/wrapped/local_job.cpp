#include "colldiag/check/wrapped/local_job.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "colldiag/base/crypto.hpp"
#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/diagnose/job/looks.hpp"
#include "colldiag/logs/job_logs.hpp"
#include "colldiag/logs/match.hpp"
#include "colldiag/probe/container.hpp"
#include "colldiag/probe/host.hpp"
#include "colldiag/probe/job/sources.hpp"
#include "colldiag/probe/kernel_log.hpp"
#include "colldiag/run/wrapped/output_relay.hpp"
#include "colldiag/worker/channel.hpp"

namespace colldiag::check {
namespace {

using run::JobNote;
using worker::JobTurn;

constexpr int kPollMs = 20;

template <class Done>
void wait_at_most(double seconds, Done done) {
  for (const Deadline end = Deadline::in(seconds); !done() && !end.passed();) poll(nullptr, 0, kPollMs);
}

/// Nothing unless it is a file of this user's own.
std::optional<worker::RecordFile> compressed(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  const std::string short_name = name.substr(name.size() - std::min<std::size_t>(name.size(), 56));
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  const Fd packed(memfd_create("record", MFD_CLOEXEC));
  struct stat status {};
  if (!packed || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      !NameKind::accepts(short_name))
    return std::nullopt;
  gzFile writer = gzdopen(dup(packed.get()), "wb1");
  std::array<char, 1 << 16> block{};
  for (ssize_t size = 0; (size = read(file.get(), block.data(), block.size())) > 0;)
    gzwrite(writer, block.data(), static_cast<unsigned>(size));
  gzclose(writer);
  return worker::RecordFile{
      short_name, status.st_mtime,
      to_base64(read_input_file("/proc/self/fd/" + std::to_string(packed.get()), kGiB))};
}

}  // namespace

LocalJob::LocalJob(const RankInputs& inputs, const worker::JobSpec& spec, bool may_share_text)
    : inputs_(inputs), spec_(spec), may_share_text_(may_share_text), folder_(inputs.folder) {}

worker::JobAnswer LocalJob::answer(JobTurn turn) {
  constexpr double kPauseS = 0.25;
  worker::JobAnswer answer;
  if (turn == JobTurn::start) folder_.put(JobNote::start);
  if (turn == JobTurn::retest) folder_.put(JobNote::retest);
  await_start();
  if ((turn == JobTurn::look || turn == JobTurn::glance) && spec_.looks && observer_)
    answer.look = look(turn, inputs_.rest_s);
  if (turn == JobTurn::pause) wait_at_most(kPauseS, [&] { return !end_was_told_ && folder_.state().status; });
  if (turn == JobTurn::go_on && observer_) observer_->forget_ended();
  if (turn == JobTurn::stop) answer.refused = spec_.looks && !stop();
  if (turn == JobTurn::collect) answer.evidence = collect();
  if (!may_share_text_) answer.evidence.reset();
  answer.command = command();
  if (answer.command.status == 0 && !end_was_told_) ignored_failure_ = find_ignored_failure();
  answer.command.ignored_failure = ignored_failure_;
  end_was_told_ = answer.command.status.has_value();
  return answer;
}

void LocalJob::await_start() {
  constexpr double kStartS = 5;
  if (observer_ || !folder_.get(JobNote::start)) return;
  wait_at_most(kStartS, [&] { return folder_.state().pid != 0; });
  if (folder_.state().pid == 0) return;
  observer_.emplace(probe::JobSearch{folder_.state().pid},
                    [this] { return !end_was_told_ && folder_.state().status; });
  busy_at_s_ = now_s();
  if (spec_.looks) observer_->find();
}

HostLook LocalJob::look(JobTurn turn, double rest_s) {
  constexpr double kBusyCpuS = 0.2;
  RankInputs times = inputs_;
  times.rest_s = rest_s;
  const auto relayed_output = [&] {
    std::vector<std::string> streams;
    for (const run::OutputCopy& copy : folder_.state().outputs) streams.push_back(run::read_output(copy));
    return streams;
  };
  HostLook look = worker::take_look(
      *observer_, turn == JobTurn::look ? worker::LookKind::full : worker::LookKind::glance, times,
      {.asks_ras = spec_.asks_ras, .with_details = may_share_text_, .relayed_output = relayed_output});
  // A command need not have ranks.
  if (look.processes.empty()) look.problem.clear();
  const std::optional<JobCalls> own = diagnose::calls_in({look}, latest_);
  latest_ = {look};
  if (!own || own->motion == Motion::moving || own->motion == Motion::working || still_since_.empty())
    still_since_ = latest_;
  if (!own) {
    std::vector<JobProcess> family{{.pid = folder_.state().pid}};
    probe::sample_usage(family);
    const Usage& used = family[0].usage.at(0);
    const double cpu_s = used.main_cpu_s + used.thread_cpu_s + used.child_cpu_s;
    if (cpu_s > std::exchange(cpu_s_, cpu_s) + kBusyCpuS) busy_at_s_ = now_s();
  }
  return look;
}

/// By this host's own looks, whatever rank 0 says.
bool LocalJob::made_no_progress() {
  const double long_enough_s = inputs_.stuck_for_s / 2;
  if (latest_.empty() || now_s() > latest_[0].began_s + latest_[0].window_s + inputs_.rest_s)
    look(JobTurn::glance, 0);
  const std::optional<JobCalls> own = diagnose::calls_in(latest_, still_since_);
  if (!own) return now_s() - busy_at_s_ >= long_enough_s;
  return own->motion != Motion::moving && own->motion != Motion::working &&
         now_s() - still_since_[0].began_s >= long_enough_s;
}

bool LocalJob::stop() {
  if (!inputs_.may_stop || !observer_ || !made_no_progress()) return false;
  // Where each rank has a `colldiag run` of its own, this is the one that has watched them all.
  folder_.put(JobNote::stop, json::encode(observer_->signal_ranks(SIGTERM)));
  observer_->signal_ranks(SIGCONT);
  for (const Deadline end = Deadline::in(run::kTimeToEndS); !end.passed() && observer_->has_ranks();)
    observer_->wait(Deadline::in(kPollMs / 1e3));
  observer_->signal_ranks(SIGKILL);
  return true;
}

/// PyTorch looks at its pipe once a second.
void LocalJob::ask_for_dumps() const {
  constexpr double kTimeToDumpS = 2.5;
  const auto newest = [&] {
    std::map<std::string, std::filesystem::file_time_type> times;
    std::error_code ignored;
    for (const std::string& path : folder_.dumps(environment_))
      times[path] = std::filesystem::last_write_time(path, ignored);
    return times;
  };
  auto before = newest();
  std::ptrdiff_t asked = 0;
  for (const std::string& path : folder_.dump_pipes()) {
    const Fd pipe(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    asked += pipe && write_stream(pipe.get(), "1") ? 1 : 0;
  }
  wait_at_most(kTimeToDumpS, [&] {
    return std::ranges::count_if(
               newest(), [&](const auto& dump) { return before[dump.first] != dump.second; }) >= asked;
  });
  if (asked > 0) poll(nullptr, 0, 10 * kPollMs);
}

worker::Evidence LocalJob::collect() {
  constexpr std::size_t kMostRecordBytes = 12 * kMiB;
  const run::CommandState state = folder_.state();
  worker::Evidence evidence;
  if (!state.status) ask_for_dumps();
  for (const run::OutputCopy& copy : state.outputs) evidence.output += redacted_lines(run::read_output(copy));
  if (spec_.looks)
    evidence.kernel_log =
        redacted_lines(probe::KernelLog().read_faults(state.uptime_s, command().out_of_memory));
  std::vector<std::string> paths = folder_.traces(environment_);
  std::ranges::copy(folder_.dumps(environment_), std::back_inserter(paths));
  std::size_t record_bytes = 0;
  for (const std::string& path : paths) {
    std::optional<worker::RecordFile> record = may_share_text_ ? compressed(path) : std::nullopt;
    if (record && (record_bytes += record->gzip.size()) <= kMostRecordBytes)
      evidence.records.push_back(std::move(*record));
  }

  const Report report = explain(evidence.output + evidence.kernel_log);
  own_finding_.reset();
  if (report.verdict == Verdict::fail) own_finding_ = report.findings[0];
  folder_.put(JobNote::own_finding,
              own_finding_ ? own_finding_->id.str() + ": " + own_finding_->summary : "");
  return evidence;
}

Report LocalJob::explain(const std::string& log) const {
  const std::string path = folder_.path() + "/output.log";
  write_file(path, log);
  Run own{.command = Command::explain};
  logs::read_job_logs({path}, own);
  return diagnose::diagnose_run(std::move(own));
}

/// A script exits as its last command did. Only a launcher's notice outweighs that, since jobs outlive
/// errors.
std::optional<FindingId> LocalJob::find_ignored_failure() const {
  std::string output;
  for (const run::OutputCopy& copy : folder_.state().outputs)
    output += redacted_lines(run::read_output(copy));
  if (output.empty()) return std::nullopt;
  Report report;
  try {
    report = explain(output);
  } catch (const InputError&) {
    return std::nullopt;  // no room for the copy, or no text in it
  }
  if (report.verdict != Verdict::fail && report.verdict != Verdict::warn) return std::nullopt;
  const Finding& first = report.findings[0];
  const bool did_not_start =
      first.severity == Severity::fail && diagnose::entry_of(first.id).layer == diagnose::Layer::launch;
  const auto is_notice = [](const logs::Match& match) {
    return (match.form() == logs::Form::exit || (match.form() == logs::Form::death && match.event->rank)) &&
           (match.is_failure() || match.event->stage == LogStage::earlier_attempt);
  };
  const bool has_notice =
      std::ranges::any_of(logs::matches_of(report.run.logs, report.run.events), is_notice);
  return did_not_start || has_notice ? std::optional(first.id) : std::nullopt;
}

WrappedCommand LocalJob::command() const {
  const run::CommandState state = folder_.state();
  WrappedCommand own{probe::host_name(), state.status, state.ended_s, state.signal};
  own.out_of_memory = state.pid != 0 && state.status != 0 && probe::read_cgroup().oom_kills > state.oom_kills;
  if (own_finding_ && !may_share_text_)
    std::tie(own.finding, own.kind) = std::tie(own_finding_->id, own_finding_->kind);
  return own;
}

void job_worker(worker::Channel& channel) {
  constexpr double kTimeToSpareS = 30;
  // A scheduler sends the job's signals to every process of its step.
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGPIPE})
    std::signal(signal, SIG_IGN);
  const worker::JobSpec spec = channel.spec(worker::kJobWorker);
  const RankInputs& own = channel.inputs();
  const run::JobFolder folder(own.folder);
  if (spec.decision) return folder.put(JobNote::decision, json::encode(*spec.decision));
  folder.put(JobNote::met);
  LocalJob job(own, spec, channel.authenticated().root);
  for (std::int64_t choice = 0; (choice = channel.await_turn()) != static_cast<int>(JobTurn::none);) {
    channel.enter({.phase = Phase::sampling, .timeout_s = own.window_s + own.rest_s + kTimeToSpareS});
    channel.record(worker::kJobAnswer, job.answer(static_cast<JobTurn>(choice)));
  }
}

}  // namespace colldiag::check
