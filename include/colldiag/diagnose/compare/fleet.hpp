#pragma once

/// Many runs at once: each node against the others with its hardware, and against its own past.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "colldiag/diagnose/compare/traits.hpp"

namespace colldiag::diagnose {

using compare::Trait;
using compare::TraitKind;
using compare::Traits;
using compare::traits_of;
using compare::values_text;

/// A measured speed.
struct NodeFigure {
  double value = 0;
  std::string unit;
  double tolerance = 0;  ///< the share by which two healthy nodes may differ, where that is known
};

/// No figure counts as slow by less than this share.
inline constexpr double kSmallestLoss = 0.10;

/// What runs on CPUs can halve from one run to the next.
inline constexpr double kCpuTolerance = 2.0 / 3;

/// What is kept of one run, so that a thousand fit in memory.
struct NodeRun {
  std::string path;
  std::string started;
  double duration_s = 0;
  std::string tests;  ///< the command and the profile: a run replaces only one that tested the same
  std::vector<std::string> hosts;
  std::set<std::string> gpu_ids;  ///< UUIDs
  std::set<std::string> boot_ids;
  bool shares_name = false;       ///< with another node of the fleet
  std::optional<Gap> gap;         ///< the first that made the run incomplete
  std::string gpu_model;          ///< empty without a GPU
  std::string hardware;           ///< in words
  std::vector<Finding> findings;  ///< the first failure or warning of each id
  Traits traits;
  std::map<std::string, NodeFigure> figures;

  /// With its file, where the hosts do not identify it.
  std::string name() const;
};

NodeRun summarise_run(const Report& report, const std::string& path);

/// One figure over the nodes of a group.
struct Distribution {
  std::string name;
  std::string unit;
  double median = 0;
  double spread = 0;  ///< a standard deviation that outliers do not move, as a share of the median
  double floor = 0;   ///< a node below it is slow
  std::map<std::string, double> values;  ///< by node
  COLLDIAG_FIELDS(name, unit, median, spread, floor, values)
};

struct FleetGroup {
  std::string hardware;
  std::vector<std::string> nodes;
  std::vector<Distribution> figures;
  COLLDIAG_FIELDS(hardware, nodes, figures)
};

/// One figure of one node over time, oldest first.
struct Trend {
  std::string node;
  std::string name;
  std::string unit;
  std::vector<std::string> started;
  std::vector<double> values;
  COLLDIAG_FIELDS(node, name, unit, started, values)
};

struct Fleet {
  int format = kReportFormat;
  Command command = Command::compare;
  /// warn if a node stands out or all share a fault; incomplete if a node was not tested, or none has
  /// peers or a past.
  Verdict verdict = Verdict::incomplete;
  std::vector<Finding> findings;  ///< where.hosts are the odd ones out; likeliest to matter first
  int runs = 0;
  std::vector<FleetGroup> groups;  ///< largest first, of each node's latest run
  std::vector<Trend> trends;
  std::vector<Gap> untested;
  Action action;  ///< always none, since a comparison only warns
  COLLDIAG_FIELDS(format, command, verdict, action, findings, runs, groups, trends, untested)

  /// The verdict and findings, for the formats that show any report's.
  Report as_report() const;
};

/// `unread` are the files that could not be loaded.
Fleet compare_fleet(std::vector<NodeRun> runs, std::vector<Gap> unread = {});

double median_of(std::vector<double> values);

/// The median, spread and floor of these values.
Distribution distribution_of(const std::vector<double>& values);

using NodeGroup = std::vector<const NodeRun*>;

/// The runs of each node, oldest first. Sorts the runs, and sets their `shares_name`.
std::vector<NodeGroup> histories_of(std::vector<NodeRun>& runs);

/// The other parts of compare_fleet().
Where where_nodes(const NodeGroup& nodes);
std::string figure_text(double value, const std::string& unit);
std::vector<Finding> splits_of(const NodeGroup& group, const std::vector<Distribution>& figures);
std::vector<Finding> odd_traits(const NodeGroup& group);
std::vector<Finding> odd_findings(const NodeGroup& group);

}  // namespace colldiag::diagnose
