#include "colldiag/render/terminal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "colldiag/base/fd.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/render/replay_text.hpp"
#include "colldiag/render/text_block.hpp"
#include "colldiag/render/wording.hpp"
#include "colldiag/topology/bandwidth.hpp"

namespace colldiag::render {
namespace {

using Row = std::vector<std::string>;
using Trials = std::vector<const Trial*>;

std::string used_text(const Trials& trials) {
  std::vector<std::string> names;
  for (const Trial* trial : trials) {
    for (const std::string& name : trial->transport.observed) {
      if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
    }
  }
  return names.empty() ? "-" : join(names, "+");
}

std::string bandwidth_cell(const Trials& trials, const std::string& collective) {
  for (const Trial* trial : trials) {
    const Point* largest = largest_point(*trial);
    if (trial->collective != collective || largest == nullptr) continue;
    return trial->status == Status::pass && trial->ranks.size() > 1 && largest->busbw_gbs > 0
               ? format_gbs(largest->busbw_gbs)
               : "-";
  }
  return "-";
}

std::string expected_cell(const Trial& trial) {
  const Point* largest = largest_point(trial);
  const double floor_gbs = largest == nullptr || largest->bytes < topology::kSmallestJudgedBytes
                               ? 0
                               : expected_floor(trial, largest->bytes);
  return floor_gbs > 0 ? format_gbs(floor_gbs) + " or more" : "";
}

/// One row for the trials that share a path: bandwidths if all passed, else the first thing that went wrong.
Row path_row(const Trials& trials, const Row& collectives) {
  auto notable = std::find_if(trials.begin(), trials.end(), [](const Trial* t) { return t->failed(); });
  if (notable == trials.end()) {
    notable = std::find_if(trials.begin(), trials.end(),
                           [](const Trial* t) { return t->status != Status::pass && !t->coverage; });
  }
  const Trial& lead = notable == trials.end() ? *trials[0] : **notable;
  Row row{path_name(lead), used_text(trials), status_in_a_word(lead)};
  const Point* largest = largest_point(lead);
  if (lead.status != Status::pass || !lead.is_sweep() || largest == nullptr) {
    row.push_back(outcome_in_words(lead));
    return row;
  }
  row.push_back(format_size(largest->bytes));
  for (const std::string& collective : collectives) row.push_back(bandwidth_cell(trials, collective));
  row.push_back(expected_cell(lead));
  return row;
}

/// What the table's figures are, and how much data stands behind its "ok".
std::string table_notes(const Run& run) {
  std::uint64_t calls = 0;
  std::uint64_t allreduces = 0;
  std::uint64_t bytes = 0;
  std::vector<std::string> covered;
  for (const Trial& trial : run.trials) {
    if (trial.is_retry() || trial.status == Status::skipped) continue;
    if (trial.coverage && !trial.shape && trial.job == JobKind::nccl_default)
      covered.push_back(trial.collective);
    for (const Point& point : trial.points) {
      calls += point.checked_calls;
      bytes += point.checked_calls * point.bytes;
      if (trial.job == JobKind::nccl_default && trial.collective.starts_with("allreduce"))
        allreduces += point.checked_calls;
    }
  }
  std::string text = "Figures are bus bandwidth.";
  if (calls > 0) text += fmt::format(" Checked {} ({} a rank)", count_of(calls, "call"), format_size(bytes));
  if (allreduces > 0) text += fmt::format(", {} of them default NCCL allreduces", allreduces);
  if (!covered.empty()) text += "; also " + join(covered, ", ");
  if (calls > 0) text += ".";
  return run.coverage ? text + " " + coverage_in_words(*run.coverage) : text;
}

std::string trial_table(const Run& run, const Style& style) {
  std::vector<Trials> paths;
  Row collectives;
  bool any_expected = false;
  for (const Trial& trial : run.trials) {
    if (trial.is_retry() || trial.job == JobKind::nccl_replay) continue;
    const auto same = std::find_if(paths.begin(), paths.end(),
                                   [&](const Trials& t) { return path_name(*t[0]) == path_name(trial); });
    (same == paths.end() ? paths.emplace_back() : *same).push_back(&trial);
    if (trial.is_sweep() && !trial.coverage &&
        std::find(collectives.begin(), collectives.end(), trial.collective) == collectives.end()) {
      collectives.push_back(trial.collective);
    }
    any_expected = any_expected || !expected_cell(trial).empty();
  }
  if (paths.empty()) return "";
  std::stable_sort(paths.begin(), paths.end(),
                   [](const Trials& a, const Trials& b) { return a[0]->backend < b[0]->backend; });

  std::vector<Row> rows{{"path", "used", "data", "up to"}};
  rows[0].insert(rows[0].end(), collectives.begin(), collectives.end());
  rows[0].emplace_back(any_expected ? "expected" : "");
  for (const Trials& trials : paths) rows.push_back(path_row(trials, collectives));
  return columns(rows, "  ", style) + hanging("  ", 2, table_notes(run), style) + "\n";
}

}  // namespace

std::size_t terminal_width(int fd) {
  if (value_of(current_environment(), "TERM") == "dumb") return 0;
  winsize size{};
  if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  constexpr std::size_t kUsualWidth = 100;
  if (isatty(fd) != 0 && !current_environment().contains("OMPI_COMM_WORLD_RANK")) return kUsualWidth;
  // mpirun gives a rank's output a terminal without a size, wherever its own goes. So ask about mpirun's.
  const std::string parents = read_link(fmt::format("/proc/{}/fd/{}", getppid(), fd));
  if (isatty(STDOUT_FILENO) == 0 || !current_environment().contains("OMPI_COMM_WORLD_RANK") ||
      !parents.starts_with("/dev/pts/"))
    return 0;
  const Fd terminal(open(parents.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  return terminal && ioctl(terminal.get(), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

Verbosity& chosen_verbosity() {
  static Verbosity verbosity = Verbosity::normal;
  return verbosity;
}

Style stdout_style() {
  constexpr std::size_t kWidestComfortable = 120;
  const std::size_t width = terminal_width(STDOUT_FILENO);
  return {.color = width > 0 && value_of(current_environment(), "NO_COLOR").empty(),
          .width = std::min(width, kWidestComfortable),
          .verbosity = chosen_verbosity()};
}

std::string headline(const Run& run) {
  std::vector<std::string> parts{"colldiag " + run.version};
  if (run.ranks.empty()) return parts[0];
  const RankFacts& first = run.ranks[0];
  parts.push_back(count_of(std::max(run.ranks.size(), static_cast<std::size_t>(run.launch.size)), "rank") +
                  " on " + (run.hosts.size() > 1 ? count_of(run.hosts.size(), "host") : first.host));
  if (first.gpu() != nullptr) parts.push_back(first.gpu()->name + (shares_a_gpu(run) ? " (shared)" : ""));
  if (first.runtime != Runtime::none) parts.emplace_back(name_of(first.runtime));
  const std::string layer = run.logs.mpi_layer.empty() ? "" : " (" + run.logs.mpi_layer + ")";
  if (!first.software.mpi.empty()) parts.push_back(first.software.mpi + layer);
  if (!first.devices.kernel_driver.empty()) parts.push_back("driver " + first.devices.kernel_driver);
  return join(parts, " · ");
}

std::string terminal_report(const Report& report, const Style& style) {
  if (style.verbosity == Verbosity::quiet) return conclusion(report, style);
  std::string text = paint(printable(headline(report.run)), Color::bold, style) + "\n";
  if (!report.run.ranks.empty() && report.run.ranks[0].software.nccl.version != 0) {
    const NcclLibrary& nccl = report.run.ranks[0].software.nccl;
    text += fmt::format("NCCL {} from {}\n", format_nccl_version(nccl.version), printable(nccl.path));
  }
  return text + "\n" + trial_table(report.run, style) + replay_table(report.run, style) +
         conclusion(report, style);
}

}  // namespace colldiag::render
