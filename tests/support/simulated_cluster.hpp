#pragma once

/// A cluster that exists only as answers to jobs, for driving the real stages and rules at any size.

#include <fmt/format.h>

#include <map>
#include <random>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/plan/network/pairing.hpp"
#include "colldiag/worker/sweep/spec.hpp"
#include "colldiag/worker/tcp/specs.hpp"

namespace colldiag::simulation {

enum class Defect {
  unreachable,
  black_hole,  ///< drops large packets
  slow,        ///< a tenth of the TCP bandwidth
  corrupt,     ///< garbles TCP data
  frozen,      ///< its supervisors stop answering once they have told their interfaces
  gpu,         ///< hangs every NCCL communicator
  fabric,      ///< hangs NCCL with any other node
  port,        ///< the same, through its second port only
  nccl_slow,
};

struct Scenario {
  int nodes = 8;
  int ranks_per_node = 1;
  std::map<int, Defect> defects;
  std::set<plan::network::Pair> dropped_pairs;
  std::set<plan::network::Pair> nccl_bad_pairs;
  int split_at = 0;             ///< the nodes below this cannot reach the others
  int nccl_max_nodes = 0;       ///< larger communicators hang, unless this is 0
  double hiccups = 0;           ///< the share of first probes that are slow or lost for no reason
  int ib_ports = 0;             ///< on each node
  bool own_port_names = false;  ///< the names move on by one rail from node to node, and rails do not meet
  bool host_ids = false;        ///< one host, whose nodes are values of NCCL_HOSTID
  bool gpu = true;
  bool all_pairs = false;
  double min_busbw = 0;
  int jobs_before_deadline = 1 << 30;
  unsigned seed = 1;
};

inline std::string host_name(int node) {
  return fmt::format("node{:04}", node);
}

class Cluster : public run::Runner {
 public:
  explicit Cluster(Scenario scenario) : scenario_(std::move(scenario)), random_(scenario_.seed) {}

  run::JobId start(run::Job job) override {
    const run::JobId id{started_++};
    run::JobResult& result = results_[id];
    const bool is_sweep = job.name.name().starts_with("nccl");
    const bool hangs = is_sweep && nccl_hangs(job);
    const double nccl_gbs = is_sweep ? nccl_rate(job) : 0;
    for (std::size_t i = 0; i < job.ranks.size(); ++i) {
      run::Member& member = result.members.emplace_back(run::Member{.rank = job.ranks[i]});
      const auto record = [&](auto type, const auto& value) {
        if (job.on_record) return job.on_record(member.rank, type.name, json::encode(value));
        member.raw_records.emplace_back(type.name, json::encode(value));
      };
      const int node = node_of(member.rank);
      if (job.worker == worker::tcp::kReadWorker.kind) {
        record(worker::tcp::kHostNetwork, network_of(node));
      } else if (has(node, Defect::frozen) || hangs) {
        member.end = hangs ? run::End::hung : run::End::lost;
        result.status = Status::hang;
      } else if (is_sweep) {
        sweep(json::decode<worker::SweepSpec>(job.spec(member.rank)), job, nccl_gbs, record);
      } else if (job.worker == worker::tcp::kListenWorker.kind) {
        record(worker::tcp::kPort, 40000);
      } else {
        const auto spec = json::decode<worker::tcp::DialSpec>(job.spec(member.rank));
        for (const auto& target : spec.targets)
          record(worker::tcp::kProbe, probe(spec, target.node.number()));
      }
    }
    if (result.status == Status::hang) result.stop = {Phase::collective, "ncclAllReduce", kKiB, job.ranks};
    return id;
  }

  void await_ready(run::JobId) override {}
  void give_turn(run::JobId, int) override {}
  void release(run::JobId) override {}
  run::JobResult finish(run::JobId job) override { return std::move(results_.extract(job).mapped()); }
  Deadline deadline() const override { return Deadline::in(3600); }
  std::string cut_short() const override {
    return started_ < scenario_.jobs_before_deadline ? "" : "time is up";
  }

  std::vector<int> live_ranks() const override {
    std::vector<int> ranks;
    for (int rank = 0; rank < scenario_.nodes * scenario_.ranks_per_node; ++rank) {
      if (started_ < 2 || !has(node_of(rank), Defect::frozen)) ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  int node_of(int rank) const { return rank / scenario_.ranks_per_node; }
  double chance() { return std::uniform_real_distribution<>()(random_); }

  bool has(int node, Defect defect) const {
    const auto found = scenario_.defects.find(node);
    return found != scenario_.defects.end() && found->second == defect;
  }

  HostNetwork network_of(int node) const {
    HostNetwork host{
        .interfaces = {{"lo", "127.0.0.1", 8, true, 65536},
                       {"eth0", fmt::format("10.1.{}.{}", node / 200, node % 200 + 1), 16, true, 9000}}};
    for (int i = 0; i < scenario_.ib_ports; ++i) {
      host.ib_ports.push_back({adapter_on(node, i), 1, "ACTIVE", "LinkUp", 200, "InfiniBand"});
      if (scenario_.own_port_names) host.ib_ports.back().bus_id = fmt::format("0000:{:02x}:00.0", i + 1);
    }
    return host;
  }

  std::string adapter_on(int node, int rail) const {
    return fmt::format("mlx5_{}", scenario_.own_port_names ? (node + rail) % scenario_.ib_ports : rail);
  }

  /// The rails to which NCCL_IB_HCA confines the job's ranks.
  std::set<int> rails_of(const run::Job& job) const {
    std::set<int> rails;
    for (const int rank : job.settings.contains("NCCL_IB_HCA") ? job.ranks : std::vector<int>{}) {
      const std::string list =
          value_of(job.rank_settings(rank), "NCCL_IB_HCA", job.settings.at("NCCL_IB_HCA"));
      for (int rail = 0; rail < scenario_.ib_ports; ++rail) {
        if (list == "=" + adapter_on(node_of(rank), rail) + ":1") rails.insert(rail);
      }
    }
    return rails;
  }

  ProbeOutcome reach(int from, int to) const {
    const auto either = [&](Defect defect) { return has(from, defect) || has(to, defect); };
    const bool split = (from < scenario_.split_at) != (to < scenario_.split_at);
    if (split || either(Defect::unreachable) ||
        scenario_.dropped_pairs.contains({NodeId::at(from), NodeId::at(to)}))
      return ProbeOutcome::dropped;
    if (either(Defect::frozen)) return ProbeOutcome::stalled;
    return either(Defect::black_hole) ? ProbeOutcome::too_large
           : either(Defect::corrupt)  ? ProbeOutcome::corrupt
                                      : ProbeOutcome::pass;
  }

  Probe probe(const worker::tcp::DialSpec& spec, int to) {
    Probe probe{spec.node, NodeId::at(to), reach(spec.node.number(), to), spec.measure_s > 0};
    const bool first_try = spec.timeout_s == NetworkSettings{}.probe_timeout.seconds;
    const bool hiccup = first_try && chance() < scenario_.hiccups;
    if (hiccup && !probe.timed) probe.outcome = ProbeOutcome::dropped;
    if (probe.outcome == ProbeOutcome::too_large) probe.passing_mtu = 1500;
    if (probe.outcome != ProbeOutcome::pass) {
      probe.error = "simulated";
      return probe;
    }
    probe.latency_us = 25;
    if (probe.timed)
      probe.gbs = (hiccup || has(spec.node.number(), Defect::slow) ? 0.3 : 3) * (0.7 + 0.3 * chance());
    return probe;
  }

  std::set<int> nodes_of(const run::Job& job) const {
    std::set<int> nodes;
    for (const int rank : job.ranks) nodes.insert(node_of(rank));
    return nodes;
  }

  bool nccl_hangs(const run::Job& job) const {
    const std::set<int> nodes = nodes_of(job);
    const std::set<int> rails = rails_of(job);
    if (rails.size() > 1) return true;
    const bool uses_bad_port = rails.empty() || rails.contains(1);
    for (const auto& [node, defect] : scenario_.defects) {
      const bool harmless =
          defect == Defect::slow || defect == Defect::nccl_slow || (defect == Defect::port && !uses_bad_port);
      if (nodes.contains(node) && !harmless && (nodes.size() > 1 || defect == Defect::gpu)) return true;
    }
    for (const auto& pairs : {scenario_.dropped_pairs, scenario_.nccl_bad_pairs}) {
      for (const auto& pair : pairs) {
        if (nodes.contains(pair.a.number()) && nodes.contains(pair.b.number())) return true;
      }
    }
    return (*nodes.begin() < scenario_.split_at && *nodes.rbegin() >= scenario_.split_at) ||
           (scenario_.nccl_max_nodes > 0 && std::ssize(nodes) > scenario_.nccl_max_nodes);
  }

  double nccl_rate(const run::Job& job) {
    const bool slow = std::any_of(job.ranks.begin(), job.ranks.end(),
                                  [&](int rank) { return has(node_of(rank), Defect::nccl_slow); });
    return (slow ? 40 : 100) * (0.95 + 0.05 * chance());
  }

  template <class Record>
  static void sweep(const worker::SweepSpec& spec, const run::Job& job, double gbs, const Record& record) {
    const int ranks = static_cast<int>(job.ranks.size());
    for (std::size_t index = 0; index < spec.cases.size(); ++index) {
      const Collective collective = spec.cases[index].collective;
      for (const std::uint64_t bytes : spec.cases[index].sizes) {
        const double time_us = 1 + static_cast<double>(bytes) * bus_factor(collective, ranks) / gbs * 1e-3;
        record(
            worker::records::kSample,
            worker::Sample{index, ranks, {.bytes = bytes, .time_us = time_us, .in_place = InPlaceResult{}}});
      }
      record(worker::records::kSwept, worker::Swept{index});
    }
  }

  Scenario scenario_;
  std::mt19937 random_;
  int started_ = 0;
  std::map<run::JobId, run::JobResult> results_;
};

inline Run run_on(const Scenario& scenario) {
  Run run = begin_run(Command::check);
  run.launch = {"mpirun", scenario.nodes * scenario.ranks_per_node, scenario.nodes * scenario.ranks_per_node};
  run.profile = Profile{.name = "simulation", .gpu = scenario.gpu};
  run.profile->nccl = {.collectives = {Collective::allreduce}, .min_size = {kGiB}, .max_size = {kGiB}};
  run.profile->network.all_pairs = scenario.all_pairs;
  run.profile->topology.min_busbw = scenario.min_busbw;
  for (int rank = 0; rank < run.launch.size; ++rank) {
    const int node = rank / scenario.ranks_per_node;
    const std::string host = host_name(scenario.host_ids ? 0 : node);
    if (run.hosts.empty() || run.hosts.back().name != host) run.hosts.push_back({host});
    RankFacts facts{
        .rank = rank, .local_rank = static_cast<int>(run.hosts.back().ranks.size()), .host = host};
    if (scenario.gpu)
      facts.cuda = {.gpu = GpuDevice{.uuid = fmt::format("GPU-{}", rank), .memory_bytes = 80 * kGiB}};
    if (scenario.host_ids) facts.settings["NCCL_HOSTID"] = std::to_string(node);
    run.hosts.back().ranks.push_back(rank);
    run.ranks.push_back(std::move(facts));
  }
  return run;
}

/// The network's part of a check: the probes, the whole job's NCCL sweep, and the narrowing.
inline Run gather(const Scenario& scenario) {
  Cluster cluster(scenario);
  Run run = run_on(scenario);
  check::Context context{cluster, run, [](const std::string&) {}};
  const std::vector<int> everyone = cluster.live_ranks();
  check::test_network(context);
  if (scenario.gpu) {
    const plan::SweepPlan whole = plan::plan_nccl(run, Transport::defaults, everyone);
    check::keep(run, std::move(check::sweep_together(context, {whole})[0]));
    check::localise(context);
  }
  return run;
}

/// The hosts that failures and warnings name as causes or suspects.
inline std::set<std::string> blamed_hosts(const Report& report) {
  std::set<std::string> hosts;
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::info || finding.kind > Kind::suspect) continue;
    hosts.insert(finding.where.hosts.begin(), finding.where.hosts.end());
  }
  return hosts;
}

/// Up to three defects of the given kinds, on random nodes.
inline Scenario random_scenario(int nodes, std::size_t bad, const std::vector<Defect>& kinds, unsigned seed) {
  Scenario scenario{.nodes = nodes, .seed = seed};
  std::mt19937 random(seed);
  int node = static_cast<int>(random() % static_cast<unsigned>(nodes));
  while (scenario.defects.size() < bad) {
    scenario.defects.emplace(node, kinds[random() % kinds.size()]);
    // Neighbours are the hard case, since they are each other's first partners.
    node = static_cast<int>((random() % 2 == 0 ? node + 1 + random() % 2 : random()) %
                            static_cast<unsigned>(nodes));
  }
  return scenario;
}

inline std::set<std::string> defective_hosts(const Scenario& scenario) {
  std::set<std::string> hosts;
  for (const auto& [node, defect] : scenario.defects) hosts.insert(host_name(node));
  return hosts;
}

}  // namespace colldiag::simulation
