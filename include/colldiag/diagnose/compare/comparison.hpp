#pragma once

#include <string>
#include <vector>

#include "colldiag/model/report.hpp"

namespace colldiag::diagnose {

/// How likely a difference is to explain why a job works on one side only. Likeliest first.
enum class Relevance { likely, possible, minor };
constexpr auto names_of(Relevance) {
  return std::array{"likely", "possible", "minor"};
}

enum class Area { findings, results, gpus, software, settings, container, topology, network, bandwidth };
constexpr auto names_of(Area) {
  return std::array{"findings",  "results",  "gpus",    "software", "settings",
                    "container", "topology", "network", "bandwidth"};
}

struct Difference {
  Area area = Area::findings;
  std::string name;
  std::string a;
  std::string b;
  Relevance relevance = Relevance::minor;
  std::string note;  ///< why it matters, where that needs saying
  COLLDIAG_FIELDS(area, name, a, b, relevance, note)
};

/// One of the two runs.
struct ComparedRun {
  std::string path;
  std::string started;
  std::vector<std::string> hosts;
  int ranks = 0;
  Verdict verdict = Verdict::incomplete;
  COLLDIAG_FIELDS(path, started, hosts, ranks, verdict)
};

struct Comparison {
  int format = kReportFormat;
  Command command = Command::compare;
  /// warn if more than minor things differ; incomplete if the runs have nothing in common to compare.
  Verdict verdict = Verdict::incomplete;
  std::vector<Finding> findings;  ///< the failures and warnings that one run has and the other lacks
  ComparedRun a;
  ComparedRun b;
  std::vector<Difference> differences;   ///< likeliest to matter first
  int alike = 0;                         ///< the things that were compared and do not differ
  std::vector<Area> not_compared;        ///< only one run has evidence on these
  std::vector<Difference> within_noise;  ///< speeds that differ by 5% or more, and are counted as alike
  Action action;                         ///< always none, since a comparison only warns
  COLLDIAG_FIELDS(format, command, verdict, action, findings, a, b, differences, alike, not_compared,
                  within_noise)
};

/// Leaves the two paths to the caller.
Comparison compare_reports(const Report& a, const Report& b);

}  // namespace colldiag::diagnose
