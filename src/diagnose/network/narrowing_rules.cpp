#include <fmt/format.h>

#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/network/rules.hpp"
#include "colldiag/diagnose/network/wording.hpp"

namespace colldiag::diagnose::network {
namespace {

using Shape = Fault::Shape;

/// A rank that is confined to one port may sit far from it, which alone can halve the bandwidth.
constexpr double kSlowNicFraction = 0.3;

class NarrowingRules {
 public:
  NarrowingRules(const Run& run, const Narrowing& narrowing)
      : run_(run),
        narrowing_(narrowing),
        judged_(judge_nccl_pairs(narrowing)),
        attribution_(attribute(judged_.graph)),
        broken_(failed_alone(narrowing)) {
    for (const GroupTest& test : narrowing.tests) {
      const auto known = [&](NodeId node) { return static_cast<std::size_t>(node) < narrowing.nodes.size(); };
      if (!test.nodes.empty() && std::all_of(test.nodes.begin(), test.nodes.end(), known))
        tests_.push_back(&test);
    }
  }

  std::vector<Finding> findings() const {
    std::vector<Finding> found;
    if (!broken_.empty()) found.push_back(finding_for({Shape::node, broken_}));
    for (Fault fault : faults_of(judged_.graph, attribution_)) {
      const bool involves_broken = without(fault.nodes, broken_) != fault.nodes;
      fault.nodes = without(fault.nodes, broken_);
      if (fault.nodes.empty() || (involves_broken && fault.shape != Shape::node)) continue;
      // If every node fails alone too, the cause is not between nodes, and other rules look for it.
      if (fault.shape != Shape::everyone || work_alone(fault.nodes)) found.push_back(finding_for(fault));
    }
    if (found.empty() && narrowing_.rest_passed != true) add_smallest_group(found);
    return found;
  }

 private:
  std::vector<std::string> names_of_nodes(const std::vector<NodeId>& nodes) const {
    std::vector<std::string> names;
    for (const NodeId node : nodes) names.push_back(narrowing_.nodes[node].name);
    return names;
  }

  Where where_nodes(const std::vector<NodeId>& nodes) const {
    std::set<int> ranks;
    for (const NodeId node : nodes)
      ranks.insert(narrowing_.nodes[node].ranks.begin(), narrowing_.nodes[node].ranks.end());
    return where_ranks(run_, {ranks.begin(), ranks.end()});
  }

  bool work_alone(const std::vector<NodeId>& nodes) const {
    std::set<NodeId> passed;
    for (const GroupTest* test : tests_) {
      if (test->nodes.size() == 1 && test->passed) passed.insert(test->nodes[0]);
    }
    return without(nodes, {passed.begin(), passed.end()}).empty();
  }

  /// The failed or slow tests that show the fault, a line for each way of failing.
  std::vector<std::string> evidence_for(const Fault& fault) const {
    std::map<std::string, std::set<std::string>> groups;
    double best_gbs = 0;
    for (const GroupTest* test : tests_) {
      if (test->nodes.size() > 2 || !test->nic.empty()) continue;
      const bool alone = test->nodes.size() == 1;
      if (test->passed && (alone || test->gbs >= judged_.floor_gbs)) continue;
      if (!fault.shown_by({test->nodes.front(), test->nodes.back()}, attribution_)) continue;
      groups[test->detail].insert(join(names_of_nodes(test->nodes), " with ") + (alone ? " alone" : ""));
      best_gbs = std::max(best_gbs, test->gbs);
    }
    std::vector<std::string> lines;
    for (const auto& [detail, names] : groups) {
      const std::string what = !detail.empty()
                                   ? detail
                                   : fmt::format("at most {}, where other pairs reach {}",
                                                 format_gbs(best_gbs), format_gbs(judged_.usual_gbs));
      lines.push_back(what + ": " + format_list({names.begin(), names.end()}));
    }
    return lines;
  }

  /// Names the ports that failed, if others of the same two nodes passed.
  void add_ports(const Fault& fault, Finding& finding) const {
    std::vector<const GroupTest*> confined;
    double best_gbs = 0;
    for (const GroupTest* test : tests_) {
      if (test->nic.empty() || !fault.shown_by({test->nodes.front(), test->nodes.back()}, attribution_))
        continue;
      confined.push_back(test);
      best_gbs = std::max(best_gbs, test->gbs);
    }
    std::vector<std::string> bad;
    for (const GroupTest* test : confined) {
      if (!test->passed || (narrowing_.slow && test->gbs < kSlowNicFraction * best_gbs))
        bad.push_back(test->nic);
    }
    if (bad.empty() || bad.size() == confined.size()) return;
    finding.where.devices = bad;
    finding.evidence.push_back(fmt::format("confined to one port at a time, it shows only on {}, of {}",
                                           format_list(bad), count_of(confined.size(), "port")));
    if (fault.shape == Shape::node && !narrowing_.slow) finding.id = "nic-faulty";
    // The run would try a setting on every host, in place of the user's own choice of ports.
    finding.fixes.push_back(
        workaround("leave the port out: NCCL_IB_HCA=" + shell_quote("^=" + join(bad, ","))));
  }

  Finding finding_for(const Fault& fault) const {
    const std::string names = format_list(names_of_nodes(fault.nodes));
    const char* verb = narrowing_.slow ? "is slow" : "fails";
    Finding finding{.id = "link-faulty",
                    .severity = narrowing_.slow ? Severity::warn : Severity::fail,
                    .where = where_nodes(fault.nodes),
                    .evidence = evidence_for(fault),
                    .jobs = {narrowing_.job},
                    .subject = "nccl " + names};
    if (fault.shape == Shape::node) {
      // One rank alone exchanges nothing, so its passing does not clear the GPU.
      const bool network_only = work_alone(fault.nodes) && narrowing_.nodes[fault.nodes[0]].ranks.size() > 1;
      finding.id = network_only ? FindingId("nic-faulty") : FindingId("node-faulty");
      finding.summary =
          network_only ? fmt::format("NCCL works within {}, and fails from there to any other node", names)
                       : fmt::format("NCCL {} in every communicator that includes {}", verb, names);
    } else if (fault.shape == Shape::unconfirmed) {
      finding.kind = Kind::suspect;
      finding.summary = fmt::format("NCCL {} in a communicator with {}", verb, names);
      finding.next_step =
          "run colldiag again with a longer --timeout, so that each is tried with a good node";
    } else if (fault.shape == Shape::everyone) {
      finding.kind = Kind::suspect;
      finding.summary = "NCCL works within each node, and between no two that were tried";
      finding.next_step =
          "run with NCCL_IB_DISABLE=1: if that passes, the fault is in the RDMA fabric or its settings";
    } else {
      finding.summary = fault.shape == Shape::island
                            ? fmt::format("NCCL {} between {} and the other nodes", verb, names)
                            : fmt::format("NCCL {} between {}, which work with others", verb, names);
    }
    if (narrowing_.slow) finding.id = "network-slow";
    // The forced transports that failed in the same way ran on the same nodes.
    for (const Trial* trial : trials_of(run_, narrowing_.job)) {
      if (!trial->failed() || finding.kind != Kind::cause) continue;
      for (const JobName& job : nccl_jobs_with(run_, {outcome_of(*trial)})) {
        if (std::ranges::count(finding.jobs, job) == 0) finding.jobs.push_back(job);
      }
    }
    add_ports(fault, finding);
    add_fixes(finding);
    return finding;
  }

  void add_fixes(Finding& finding) const {
    const std::vector<Fix> usual =
        entry_of(narrowing_.slow ? FindingId("nic-faulty") : finding.id).fixes(run_);
    finding.fixes.insert(finding.fixes.begin(), usual.begin(), usual.end());
    if (narrowing_.rest_passed == true)
      finding.evidence.emplace_back("the job passed on the remaining nodes");
    if (finding.kind == Kind::cause && finding.where.hosts.size() < run_.hosts.size()) {
      finding.fixes.push_back(leave_out_fix(run_, finding.where.hosts));
    }
  }

  /// No node or pair is to blame. The smallest group that still failed is the best lead there is.
  void add_smallest_group(std::vector<Finding>& found) const {
    const GroupTest* smallest = nullptr;
    for (const GroupTest* test : tests_) {
      if (test->passed || test->again || test->nodes.size() <= 2) continue;
      if (smallest == nullptr || test->nodes.size() < smallest->nodes.size()) smallest = test;
    }
    if (smallest == nullptr) return;
    found.push_back(
        {.id = "link-faulty",
         .kind = Kind::suspect,
         .summary = fmt::format("NCCL fails on {} together, and on no smaller group that was tried",
                                count_of(smallest->nodes.size(), "node")),
         .where = where_nodes(smallest->nodes),
         .evidence = {smallest->detail + ": " + format_list(names_of_nodes(smallest->nodes))},
         .next_step = "run colldiag --profile full on these hosts alone, with NCCL_DEBUG=INFO",
         .jobs = {narrowing_.job}});
  }

  const Run& run_;
  const Narrowing& narrowing_;
  JudgedTests judged_;
  Attribution attribution_;
  std::vector<NodeId> broken_;
  std::vector<const GroupTest*> tests_;
};

}  // namespace

void diagnose_narrowing(const Run& run, Findings& findings) {
  if (!run.network.narrowing) return;
  for (Finding& finding : NarrowingRules(run, *run.network.narrowing).findings())
    findings.add(std::move(finding));
}

}  // namespace colldiag::diagnose::network
