#include "colldiag/plan/network/narrowing.hpp"

#include <set>

#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/plan/network/follow_up.hpp"

namespace colldiag::plan::network {
namespace {

using namespace diagnose::network;

constexpr int kMaxFollowUps = 4;
constexpr int kMaxSearches = 3;
constexpr std::size_t kMaxNicSearches = 3;

using Group = std::vector<NodeId>;

template <class T = NodeId>
std::vector<T> joined(std::vector<T> one, const std::vector<T>& other) {
  one.insert(one.end(), other.begin(), other.end());
  std::sort(one.begin(), one.end());
  one.erase(std::unique(one.begin(), one.end()), one.end());
  return one;
}

std::pair<Group, Group> halves(const Group& group) {
  const auto middle = group.begin() + static_cast<std::ptrdiff_t>((group.size() + 1) / 2);
  return {{group.begin(), middle}, {middle, group.end()}};
}

class Narrower {
 public:
  Narrower(Narrowing& narrowing, const NarrowingScope& scope, const RunGroups& run_groups)
      : narrowing_(narrowing), scope_(scope), run_groups_(run_groups), rest_(scope.candidates) {}

  void run() {
    if (rest_.size() < narrowing_.nodes.size() && !scope_.routine) try_rest({});
    // Two faults can hide each other, so the search goes on while the remaining nodes still fail.
    for (int search = 0; search < kMaxSearches && rest_.size() > 1; ++search) {
      if (narrowing_.rest_passed == true) break;
      find_culprits();
      const Group found = without(rest_, without(rest_, blamed()));
      if (found.empty()) break;
      rest_ = without(rest_, found);
      try_rest(found);
    }
    try_nics();
  }

 private:
  Attribution attribution() const { return attribute(judge_nccl_pairs(narrowing_).graph); }
  Group blamed() const { return joined(attribution().blamed(), failed_alone(narrowing_)); }
  bool found_new() const { return without(rest_, blamed()).size() < rest_.size(); }

  std::vector<GroupTest> run_plans(const std::vector<GroupPlan>& plans) {
    if (plans.empty() || out_of_time_) return {};
    std::vector<GroupTest> results = run_groups_(plans);
    out_of_time_ = results.empty();
    narrowing_.tests.insert(narrowing_.tests.end(), results.begin(), results.end());
    return results;
  }

  std::vector<GroupTest> run_round(const std::vector<Group>& groups, bool again) {
    std::vector<GroupPlan> plans;
    for (const Group& group : groups) {
      if (group.empty()) continue;
      GroupPlan& plan = plans.emplace_back(GroupPlan{.test = {.nodes = group, .again = again}});
      for (const NodeId node : group) {
        const std::vector<int>& ranks = narrowing_.nodes[node].ranks;
        plan.ranks.insert(plan.ranks.end(), ranks.begin(), ranks.end());
      }
      std::sort(plan.ranks.begin(), plan.ranks.end());
      if (group.size() == 1) tried_alone_.insert(group[0]);
    }
    return run_plans(plans);
  }

  bool run_pairs(const Round& pairs, bool again) {
    std::vector<Group> groups;
    for (const Pair& pair : pairs) groups.push_back({pair.a, pair.b});
    return !run_round(groups, again).empty();
  }

  /// A node on its own tells a fault in its GPUs from one in its network. That says nothing about speed.
  std::vector<Group> alone(const Group& nodes) const {
    std::vector<Group> groups;
    for (const NodeId node : nodes) {
      if (!narrowing_.slow && !tried_alone_.contains(node)) groups.push_back({node});
    }
    return groups;
  }

  void find_culprits() {
    const std::vector<Round> screens = disjoint_rounds(rest_);
    for (Round pairs : screens) {
      const PairGraph known = judge_nccl_pairs(narrowing_).graph;
      std::erase_if(pairs, [&](const Pair& pair) { return known.edges.contains(pair); });
      run_pairs(pairs, false);
      if (attribution().good.empty() && !worth_more_pairs()) return;
      confirm();
      // Two pairs are the fewest that can be compared.
      if (found_new() || (scope_.routine && pairs.size() > 1)) return;
    }
    if (narrowing_.slow) return;
    shrink();
    confirm();
  }

  /// With no pair working, the nodes are tried alone. More pairs are wasted on a fault that shows there.
  bool worth_more_pairs() {
    const std::vector<GroupTest> results = run_round(alone(rest_), false);
    return std::all_of(results.begin(), results.end(), [](const GroupTest& test) { return test.passed; });
  }

  void confirm() {
    for (int round = 0; round < kMaxFollowUps; ++round) {
      PairGraph graph = judge_nccl_pairs(narrowing_).graph;
      if (attribute(graph).good.empty()) return;
      // The odd node out has not been paired yet.
      graph.nodes = joined(graph.nodes, rest_);
      if (!run_pairs(follow_up(graph), true)) return;
    }
  }

  /// Every pair that was tried works, so the fault needs two distant nodes, or many. This halves the failing
  /// group for as long as a half, or a quarter of each half, fails too.
  void shrink() {
    if (!faults_of(judge_nccl_pairs(narrowing_)).empty()) return;
    Group left;
    Group right;
    std::tie(left, right) = halves(rest_);
    bool sides_pass = false;
    while (left.size() + right.size() > 2) {
      const auto [a, b] = halves(left);
      const auto [c, d] = halves(right);
      std::vector<std::array<Group, 4>> splits{{a, c, b, d}, {a, d, b, c}};
      if (!sides_pass) splits.insert(splits.begin(), {a, b, c, d});
      const auto failing = std::find_if(splits.begin(), splits.end(),
                                        [&](const auto& split) { return adopt_failing(split, left, right); });
      if (failing == splits.end()) return;
      sides_pass = sides_pass || failing != splits.begin();
    }
  }

  /// Tries the first two parts together, and the last two. The parts of one that fails become the sides.
  bool adopt_failing(const std::array<Group, 4>& parts, Group& left, Group& right) {
    const std::vector<Group> groups{joined(parts[0], parts[1]), joined(parts[2], parts[3])};
    for (const GroupTest& result : run_round(groups, false)) {
      if (result.passed) continue;
      const std::size_t first = result.nodes == groups[0] ? 0 : 2;
      left = parts[first];
      right = parts[first + 1];
      return true;
    }
    return false;
  }

  /// Runs the job without the blamed nodes, which proves that leaving them out is enough.
  void try_rest(const Group& newly_blamed) {
    std::vector<Group> groups = alone(newly_blamed);
    if (!rest_.empty()) groups.push_back(rest_);
    const std::vector<GroupTest> results = run_round(groups, true);
    narrowing_.rest_passed.reset();
    if (!rest_.empty() && !results.empty()) narrowing_.rest_passed = results.back().passed;
  }

  /// Each node that works alone with a good partner, and each pair that fails, with no node twice.
  std::vector<Pair> nic_subjects() const {
    const JudgedTests judged = judge_nccl_pairs(narrowing_);
    const Group broken = failed_alone(narrowing_);
    Group partners = without(attribution().good, blamed());
    std::vector<Pair> subjects;
    std::set<NodeId> busy;
    for (const Fault& fault : faults_of(judged)) {
      Group nodes = fault.nodes;
      if (without(nodes, broken) != nodes || subjects.size() == kMaxNicSearches) continue;
      if (fault.shape == Fault::Shape::node && nodes.size() == 1 && !partners.empty()) {
        nodes.push_back(partners.back());
        partners.pop_back();
      }
      if (nodes.size() != 2 || busy.contains(nodes[0]) || busy.contains(nodes[1])) continue;
      busy.insert(nodes.begin(), nodes.end());
      subjects.emplace_back(nodes[0], nodes[1]);
    }
    return subjects;
  }

  /// Confines one rank of each node to each rail in turn. As many rails as there are ranks run at once.
  /// A rail's ports may differ in name, and a test has that of the blamed node's.
  void try_nics() {
    if (scope_.nics.empty()) return;
    std::map<std::size_t, std::vector<GroupPlan>> rounds;
    for (const Pair& pair : nic_subjects()) {
      const bool names_second = without({pair.a, pair.b}, blamed()) == Group{pair.a};
      const std::vector<int>& ours = narrowing_.nodes[pair.a].ranks;
      const std::vector<int>& theirs = narrowing_.nodes[pair.b].ranks;
      std::vector<std::pair<std::string, std::string>> rails;
      for (std::size_t i = 0; i < std::min(scope_.nics[pair.a].size(), scope_.nics[pair.b].size()); ++i) {
        if (!scope_.nics[pair.a][i].empty() && !scope_.nics[pair.b][i].empty())
          rails.emplace_back(scope_.nics[pair.a][i], scope_.nics[pair.b][i]);
      }
      const std::size_t slots = std::min(ours.size(), theirs.size());
      for (std::size_t i = 0; rails.size() > 1 && i < rails.size(); ++i) {
        const auto& [our_nic, their_nic] = rails[i];
        rounds[i / slots].push_back(
            {.test = {.nodes = {pair.a, pair.b}, .again = true, .nic = names_second ? their_nic : our_nic},
             .ranks = joined<int>({ours[i % slots]}, {theirs[i % slots]}),
             .nics = {{ours[i % slots], our_nic}, {theirs[i % slots], their_nic}}});
      }
    }
    for (const auto& [number, plans] : rounds) run_plans(plans);
  }

  Narrowing& narrowing_;
  const NarrowingScope& scope_;
  const RunGroups& run_groups_;
  Group rest_;  ///< the nodes that are not suspected
  std::set<NodeId> tried_alone_;
  bool out_of_time_ = false;
};

}  // namespace

std::vector<NcclNode> nccl_nodes(const Run& run, const std::vector<int>& ranks) {
  std::vector<NcclNode> nodes;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (const int rank : ranks) {
    const RankFacts* facts = find_rank(run, rank);
    if (facts == nullptr) continue;
    const std::string id = value_of(facts->settings, "NCCL_HOSTID");
    const auto [place, is_new] = places.try_emplace({facts->host, id}, nodes.size());
    if (is_new) nodes.push_back({id.empty() ? facts->host : facts->host + " (NCCL_HOSTID " + id + ")"});
    nodes[place->second].ranks.push_back(rank);
  }
  return nodes;
}

void narrow(Narrowing& narrowing, const NarrowingScope& scope, const RunGroups& run_groups) {
  Narrower(narrowing, scope, run_groups).run();
}

}  // namespace colldiag::plan::network
