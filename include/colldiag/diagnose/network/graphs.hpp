#pragma once

/// Saved evidence as pair graphs. The search and the rules both read it this way, so they cannot disagree.

#include "colldiag/diagnose/network/attribution.hpp"
#include "colldiag/model/network.hpp"

namespace colldiag::diagnose::network {

/// Tests judged by success, or by success and speed.
struct JudgedTests {
  PairGraph graph;
  double usual_gbs = 0;       ///< what a healthy pair gives; 0 if speed does not count
  double floor_gbs = 0;       ///< a pair is slow below this
  std::vector<Pair> starved;  ///< slow only for want of a CPU, which does not count against the network
};

/// Whether both ends of a probe are endpoints of the survey that reported.
bool counts(const Survey& survey, const Probe& probe);

/// The survey's untimed probes. A pair passes once each direction has, unless data was ever wrong.
JudgedTests judge_reach(const Survey& survey);

/// The survey's timed probes, among the nodes that reachability did not put in doubt: against each other, and
/// against the rate of their NICs.
JudgedTests judge_speed(const Survey& survey, double slow_fraction);

/// The median of the primary surveys' first timed probes that had a CPU; 0 if there are none.
double typical_gbs(const std::vector<Survey>& surveys);

/// The usual share of packets lost, if most timed probes of every host lost some and were slow for it; else
/// 0.
double shared_loss(const Survey& survey);

/// The narrowing's tests of two whole nodes.
JudgedTests judge_nccl_pairs(const Narrowing& narrowing);

/// The nodes that failed on their own, provided that some other node is known to work.
std::vector<NodeId> failed_alone(const Narrowing& narrowing);

/// The faults that a judgement shows.
std::vector<Fault> faults_of(const JudgedTests& judged);

/// Whether every host passed its probes.
bool joins_all_hosts(const Survey& survey);

}  // namespace colldiag::diagnose::network
