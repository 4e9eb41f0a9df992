#pragma once

#include <string>
#include <vector>

#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/model/run.hpp"

namespace colldiag::diagnose::network {

/// The hosts at these places of a survey's endpoints.
std::vector<std::string> hosts_at(const Survey& survey, const std::vector<NodeId>& places);

/// The distinct names of their interfaces.
std::vector<std::string> interface_names(const Survey& survey, const std::vector<NodeId>& places);

/// "dropped (no answer in 3 s)".
std::string describe_failure(const Probe& probe);

/// What a slow endpoint is held to: "other pairs reach 48 GB/s", or where all are slow, its link's rate.
std::string describe_usual_speed(const Endpoint& slow, const JudgedTests& judged);

/// These hosts, in their order, with all their ranks.
Where where_hosts(const Run& run, std::vector<std::string> hosts, std::vector<std::string> devices = {});

/// Running without these hosts; verified if the narrowing ran the job that way.
Fix leave_out_fix(const Run& run, const std::vector<std::string>& hosts);

/// Each direction's final result: its best bandwidth, or how it kept failing.
std::vector<PairResult> pair_results(const Survey& survey);

}  // namespace colldiag::diagnose::network
