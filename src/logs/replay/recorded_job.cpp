#include "colldiag/logs/replay/recorded_job.hpp"

#include <fmt/format.h>

#include "colldiag/base/error.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/dumps/flight_records.hpp"
#include "colldiag/logs/job_logs.hpp"
#include "colldiag/logs/traces/trace_reader.hpp"
#include "colldiag/logs/unpack.hpp"

namespace colldiag::logs {

RecordedJob read_recorded_job(const std::string& path) {
  std::vector<ProcessTrace> traces;
  FlightDumps dumps(true);
  Run notes;
  const auto visit = [&](Stream& stream) {
    if (is_trace(stream.head)) {
      traces.push_back(read_trace(whole_content(stream), TraceDetail::history));
      for (TracedCommunicator& own : traces.back().communicators) own.connections = {};
    } else if (FlightRecords::is_dump(stream.head)) {
      dumps.add(stream.name, whole_content(stream), stream.written);
    }
  };
  for (const std::string& file : files_of(path))
    unpack_file(file, visit, [&](const std::string& name, const std::string& why) {
      add_gap(notes, {printable(name), printable(why)});
    });

  if (const std::size_t others = keep_latest_job(traces))
    add_gap(notes, {count_of(others, "trace"), "they are of earlier jobs"});
  RecordedJob job = recorded_job(traces);
  if (job.calls.empty()) {
    if (std::optional<FlightRecords> records = std::move(dumps).take(notes))
      job = recorded_job(std::move(*records));
  }
  job.left_out.insert(job.left_out.end(), notes.untested.begin(), notes.untested.end());
  if (!job.calls.empty()) return job;
  throw InputError(fmt::format(
      "'{}' holds no NCCL call to replay{}; give the job's COLLDIAG_TRACE_DIR, or its Flight Recorder dumps",
      printable(path),
      job.left_out.empty() ? "" : fmt::format(" ({}: {})", job.left_out[0].what, job.left_out[0].why)));
}

}  // namespace colldiag::logs
