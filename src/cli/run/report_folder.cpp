#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include <algorithm>
#include <filesystem>

#include "colldiag/base/crypto.hpp"
#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/cli/progress.hpp"
#include "colldiag/cli/run/run_setup.hpp"
#include "colldiag/model/saved_runs.hpp"
#include "colldiag/render/run_text.hpp"

namespace colldiag::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kReportFiles{"report.json", "report.html", "action.env", "evidence"};
constexpr const char* kPrefixIfTaken = "colldiag-";
constexpr const char* kProcessFolder = ".process-";

/// Of all hosts together.
constexpr std::size_t kMostOutputBytes = 64 * kMiB;
constexpr std::size_t kMostRecordBytes = 256 * kMiB;

bool make_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return !error && access(path.c_str(), W_OK) == 0;
}

std::string_view last_lines(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  text.remove_prefix(text.size() - bytes);
  return text.substr(text.find('\n') + 1);
}

/// The job may keep its own results in the same folder.
bool was_written_by_run(const fs::path& path) {
  try {
    if (is_folder(path))
      return std::ranges::all_of(list_directory(path),
                                 [](const std::string& name) { return name.starts_with("host-"); });
    if (path.extension() == ".json") return load_report(path).run.job.has_value();
    return contains(read_input_file(path, kMostOutputBytes),
                    path.extension() == ".env" ? "COLLDIAG_VERDICT=" : ": colldiag, ");
  } catch (const InputError&) {
    return false;
  }
}

std::string path_for(const fs::path& folder, const std::string& name) {
  const bool is_taken = path_exists(folder / name) && !was_written_by_run(folder / name);
  return folder / ((is_taken ? kPrefixIfTaken : "") + name);
}

void emit_or_say_why_not(const Outputs& outputs, const Report& report) {
  try {
    outputs.emit(report, "");
  } catch (const InputError& error) {
    print_error(error.what());
  }
}

void write_report(const fs::path& folder, const Report& report) {
  const std::string page = path_for(folder, "report.html");
  const bool has_page = !report.run.job->has_succeeded() || path_exists(page);
  emit_or_say_why_not({.json = path_for(folder, "report.json"),
                       .html = has_page ? page : "",
                       .action = path_for(folder, "action.env")},
                      report);
}

}  // namespace

ReportFolder::ReportFolder(const RunSetup& setup, const run::JobFolder& notes)
    : setup_(setup),
      notes_(notes),
      path_(setup.launcher.process == 0
                ? setup.out
                : fmt::format("{}/{}{}", setup.out, kProcessFolder, setup.launcher.process)) {}

void ReportFolder::require_writable(const std::string& path) {
  if (!make_folders(path)) throw InputError("--out: cannot write to the folder '" + path + "'");
}

void ReportFolder::set_earlier_run_aside(const RunSetup& setup) {
  const fs::path folder = setup.out;
  std::vector<std::string> names = list_directory(folder);
  std::erase_if(names, [&](const std::string& name) {
    const auto is_it = [&](const std::string& own) { return name == own || name == kPrefixIfTaken + own; };
    return !name.starts_with(kProcessFolder) &&
           !(std::ranges::any_of(kReportFiles, is_it) && was_written_by_run(folder / name) &&
             !(is_folder(folder / name) && list_directory(folder / name).empty()));
  });
  const fs::path previous = folder / ".colldiag-previous";
  for (const std::string& name : names) {
    // Several hosts may share the folder, so only the first removes anything.
    if ((setup.launcher.process != 0 && is_folder(folder / name)) || !make_folders(previous)) continue;
    std::error_code ignored;
    if (is_folder(folder / name)) fs::remove_all(previous / name, ignored);
    fs::rename(folder / name, previous / name, ignored);
  }
}

std::string ReportFolder::report_in(const std::string& path) {
  return path_for(path, "report.json");
}

fs::file_time_type ReportFolder::time_of_action(const std::string& path) {
  std::error_code ignored;
  return fs::last_write_time(path_for(path, "action.env"), ignored);
}

bool ReportFolder::holds_failure_of_another() const {
  return !notes_.get(run::JobNote::reported) && time_of_action(setup_.out) != setup_.action_time_at_start &&
         contains(read_system_file(path_for(setup_.out, "action.env")).value_or(""), "COLLDIAG_VERDICT=fail");
}

void ReportFolder::make() {
  if (make_folders(path_)) return;
  path_ = "/tmp/colldiag-report-" + random_token().substr(0, 8);
  make_folders(path_);
}

std::string ReportFolder::save(const std::map<std::string, worker::Evidence>& evidence) {
  make();
  const std::string folder = path_for(path_, "evidence");
  std::size_t record_bytes = 0;
  bool has_any = false;
  try {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
    // The job's output may have gone only to a terminal.
    mkdir(folder.c_str(), S_IRWXU | S_IRGRP | S_IXGRP);
    for (const auto& [name, own] : evidence) {
      const std::string stem = fs::path(folder) / name;
      const auto write = [&](const std::string& kind, std::string_view bytes) {
        if (bytes.empty() || !make_folders(fs::path(stem).parent_path())) return;
        write_file(stem + kind, bytes);
        has_any = true;
      };
      write("-output.log", last_lines(own.output, kMostOutputBytes / evidence.size()));
      write("-kernel.log", own.kernel_log);
      for (const worker::RecordFile& record : own.records) {
        if ((record_bytes += record.gzip.size()) > kMostRecordBytes) break;
        write("-" + record.name + ".gz", from_base64(record.gzip).value_or(""));
        // A dump's age tells a job that waited from one that ran.
        const utimbuf times{record.written_s, record.written_s};
        utime(fmt::format("{}-{}.gz", stem, record.name.name()).c_str(), &times);
      }
    }
    if (!has_any) fs::remove(folder, ignored);
  } catch (const InputError& error) {
    print_error(error.what());
  }
  return has_any ? folder : "";
}

void ReportFolder::publish(const Report& report) {
  const WrappedJob& job = *report.run.job;
  const bool is_first = setup_.launcher.process == 0;
  if (job.has_succeeded() && (!is_first || holds_failure_of_another())) return;
  make();
  write_report(path_, report);
  const bool is_final = !job.started || job.stopped || job.has_failed() || job.has_succeeded();
  // The first process may have ended before this one failed.
  const bool stands_in = !is_first && is_final && !holds_failure_of_another();
  if (stands_in && access(setup_.out.c_str(), W_OK) == 0) write_report(setup_.out, report);
  // Standard output takes one document, so not that of a job which goes on.
  if (setup_.outputs.takes_stdout() ? is_first && is_final : is_first || stands_in)
    emit_or_say_why_not(setup_.outputs, report);
  if (job.has_succeeded()) return;
  render::Style style = render::stdout_style();
  style.color = style.color && render::terminal_width(STDERR_FILENO) > 0;
  write_stream(STDERR_FILENO, "\n" + render::run_report(report, style) +
                                  "report: " + printable(path_for(path_, "report.json")) + "\n");
  if (is_first) notes_.put(run::JobNote::reported);
}

}  // namespace colldiag::cli
