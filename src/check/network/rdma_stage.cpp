/// Probes each RDMA port that NCCL would use, all rails at once.

#include <algorithm>
#include <utility>

#include "colldiag/base/text.hpp"
#include "colldiag/check/stages.hpp"
#include "colldiag/diagnose/network/graphs.hpp"
#include "colldiag/model/network_choice.hpp"
#include "colldiag/plan/network/pair_search.hpp"
#include "colldiag/plan/network/rails.hpp"
#include "colldiag/worker/rdma/specs.hpp"

namespace colldiag::check {
namespace {

namespace rdma = worker::rdma;
using plan::network::ProbeMode;

/// Two endpoints of a survey to connect, with NCCL's own choices unless these override them.
struct RdmaLink {
  Survey* survey;
  NodeId a;
  NodeId b;
  std::optional<int> gid_index;  ///< at `a`; `b` takes its own GID of that kind
  int max_mtu = 0;
  int turn = 0;
};

class RdmaProber {
 public:
  explicit RdmaProber(Context& context) : context_(context), evidence_(context.run.network.rdma) {
    const std::vector<int> live = context.runner.live_ranks();
    for (const HostNetwork& host : context.run.network.hosts) {
      if (!std::ranges::binary_search(live, host.rank)) continue;
      for (const IbPort* port : plan::network::rail_ports(context.run, host))
        ports_[{host.rank, port_name(*port)}] = port;
    }
  }

  void run() {
    if (ports_.empty()) return;
    context_.progress("probing " + count_of(ports_.size(), "RDMA port"));
    open_ports();
    evidence_.rails = plan::network::plan_rails(context_.run);
    for (Survey& rail : evidence_.rails) {
      for (Endpoint& endpoint : rail.endpoints)
        endpoint.silent = !ports_.contains({endpoint.rank, endpoint.interface.name});
    }
    if (context_.run.network.hosts.size() == 1) keep_joined_ports();
    plan::network::run_surveys(evidence_.rails, context_.profile().network,
                               std::bind_front(&RdmaProber::probe_rounds, this));
    try_alternatives();
    try_across_rails();
    for (Survey& rail : evidence_.rails) rail.cut_short = context_.runner.cut_short();
    for (Gap& gap : plan::network::unprobed_ports(context_.run)) add_gap(context_.run, std::move(gap));
    if (!problems_.empty())
      add_gap(context_.run, {"some RDMA probes", format_list(problems_), context_.run.hosts.size() > 1});
  }

 private:
  rdma::End end_at(int rank, const IbPort& port, int id) const {
    const RankFacts& facts = *find_rank(context_.run, rank);
    const Settings& settings = facts.settings;
    const auto number = [&](const char* name) {
      return static_cast<int>(std::clamp<std::int64_t>(nccl_number(settings, name).value_or(0), 0, 0xffff));
    };
    return {.id = id,
            .device = port.device,
            .port = port.port,
            .gid_index = nccl_gid_index(port, settings, facts.software.nccl.version),
            .traffic_class = number("NCCL_IB_TC"),
            .service_level = number("NCCL_IB_SL"),
            .pkey_index = number("NCCL_IB_PKEY"),
            .relaxed_ordering = nccl_number(settings, "NCCL_IB_PCI_RELAXED_ORDERING") != 0};
  }

  const IbPort& port_at(const Endpoint& endpoint) const {
    return *ports_.at({endpoint.rank, endpoint.interface.name});
  }

  /// The results by end id.
  std::map<int, rdma::EndResult> run_workers(const std::map<int, std::vector<rdma::End>>& ends,
                                             const rdma::ProbeSpec& common) {
    std::map<int, rdma::EndResult> results;
    run::Job job = context_.job(JobKind::rdma);
    job.independent = true;
    job.ranks.clear();
    for (const auto& [rank, own] : ends) job.ranks.push_back(rank);
    job.set_worker(rdma::kProbeWorker, [&](int rank) {
      rdma::ProbeSpec spec = common;
      spec.ends = ends.at(rank);
      return spec;
    });
    for (const run::Member& member : context_.runner.run(std::move(job)).members) {
      for (const rdma::EndResult& result : member.records(rdma::kEndResult)) results[result.id] = result;
      for (GpuRegistration& registration : member.records(rdma::kGpuRegistration)) {
        registration.host = find_rank(context_.run, member.rank)->host;
        evidence_.gpu_memory.push_back(std::move(registration));
      }
      if (member.end != run::End::done && member.end != run::End::abandoned)
        problems_.push_back(find_rank(context_.run, member.rank)->host + ": " + member.error.message);
    }
    return results;
  }

  void open_ports() {
    std::map<int, std::vector<rdma::End>> ends;
    std::vector<std::pair<int, std::string>> by_id;
    for (const auto& [key, port] : ports_) {
      ends[key.first].push_back(end_at(key.first, *port, static_cast<int>(by_id.size())));
      by_id.push_back(key);
    }
    // It costs a CUDA context, which a job on one host has no need to wait for.
    const bool with_gpu =
        context_.profile().gpu && (context_.run.hosts.size() > 1 || context_.profile().network.through_nics);
    const auto unready = run_workers(ends, {.connect = false, .register_gpu_memory = with_gpu});
    for (const auto& [id, result] : unready) {
      const auto& [rank, name] = by_id.at(static_cast<std::size_t>(id));
      const RdmaObstacle obstacle = result.obstacle.value_or(RdmaObstacle::other);
      const bool others_work =
          std::ranges::any_of(ends.at(rank), [&](const rdma::End& end) { return !unready.contains(end.id); });
      if (obstacle <= RdmaObstacle::no_provider && others_work) {
        withhold(rank, name);
      } else {
        evidence_.faults.push_back({find_rank(context_.run, rank)->host, name, obstacle, result.sent.error});
      }
    }
  }

  /// NCCL passes over an adapter that libibverbs does not list or open, and uses the others.
  void withhold(int rank, const std::string& name) {
    for (IbPort& port : std::ranges::find(context_.run.network.hosts, rank, &HostNetwork::rank)->ib_ports)
      port.withheld = port.withheld || port_name(port) == name;
  }

  /// The probes of each link, one for each direction that reported.
  std::vector<std::vector<Probe>> connect(const std::vector<RdmaLink>& links, ProbeMode mode) {
    constexpr double kMeasureS = 0.2;
    constexpr double kMeasureInTurnsS = 0.8;
    std::vector<std::vector<Probe>> probes(links.size());
    if (links.empty() || !problems_.empty() || !context_.runner.cut_short().empty()) return probes;
    std::map<int, std::vector<rdma::End>> ends;
    for (std::size_t id = 0; id < 2 * links.size(); ++id) {
      const RdmaLink& link = links[id / 2];
      const Endpoint& endpoint = link.survey->endpoints[id % 2 == 0 ? link.a : link.b];
      rdma::End& end =
          ends[endpoint.rank].emplace_back(end_at(endpoint.rank, port_at(endpoint), static_cast<int>(id)));
      if (link.gid_index) {
        end.gid_index =
            matching_gid_index(port_at(link.survey->endpoints[link.a]), *link.gid_index, port_at(endpoint))
                .value_or(end.gid_index);
      }
      end.max_mtu = link.max_mtu;
      end.turn = link.turn;
    }
    ++context_.run.network.rounds;
    const int turns = std::ranges::max_element(links, {}, &RdmaLink::turn)->turn + 1;
    const double longer = mode.again ? 2 : 1;
    const auto results = run_workers(
        ends, {.timeout_s = longer * context_.profile().network.probe_timeout.seconds,
               .measure_s = mode.timed ? std::min(longer * kMeasureS, kMeasureInTurnsS / turns) : 0,
               .turns = turns});
    for (const auto& [id, result] : results) {
      const auto peer = results.find(id ^ 1);
      if (peer == results.end()) continue;
      const RdmaLink& link = links.at(static_cast<std::size_t>(id / 2));
      Probe& probe = probes[static_cast<std::size_t>(id / 2)].emplace_back(result.sent);
      std::tie(probe.from, probe.to) = id % 2 == 0 ? std::pair(link.a, link.b) : std::pair(link.b, link.a);
      probe.timed = mode.timed;
      probe.again = mode.again;
      if (probe.outcome != ProbeOutcome::pass || peer->second.wrong_bytes == 0) continue;
      probe.outcome = ProbeOutcome::corrupt;
      probe.error = count_of(peer->second.wrong_bytes, "byte") + " arrived wrong";
    }
    return probes;
  }

  bool probe_links(const std::vector<RdmaLink>& links, ProbeMode mode) {
    bool any = false;
    const std::vector<std::vector<Probe>> probes = connect(links, mode);
    for (std::size_t i = 0; i < links.size(); ++i) {
      for (const Probe& probe : probes[i]) {
        any = true;
        ++links[i].survey->connections;
        if (mode.keep_passes || probe.outcome != ProbeOutcome::pass) links[i].survey->probes.push_back(probe);
      }
    }
    return any;
  }

  /// Ports may share a PCIe link, so a speed that is in doubt is measured while the host's other ports rest.
  bool probe_rounds(const std::vector<plan::network::Round>& rounds, ProbeMode mode) {
    std::vector<RdmaLink> links;
    const bool alone = context_.run.network.hosts.size() == 1;
    int turn = 0;
    for (std::size_t rail = 0; rail < rounds.size(); ++rail) {
      for (const plan::network::Pair& pair : rounds[rail]) {
        links.push_back({.survey = &evidence_.rails[rail], .a = pair.a, .b = pair.b, .turn = turn});
        if (mode.timed && mode.again && (alone || &pair == &rounds[rail].back())) ++turn;
      }
    }
    return probe_links(links, mode);
  }

  /// One host cannot tell whether its InfiniBand ports are meant to reach each other: rails and storage may
  /// be fabrics of their own. So those that do are probed further. The quick profile does not wait for this.
  void keep_joined_ports() {
    std::vector<Survey> subnets = std::exchange(evidence_.rails, {});
    const bool thorough = !context_.profile().gpu || context_.profile().network.through_nics;
    std::vector<RdmaLink> links;
    for (Survey& subnet : subnets) {
      if (port_at(subnet.endpoints[0]).link_layer == "Ethernet") {
        evidence_.rails.push_back(subnet);
      } else if (thorough) {
        for (const auto& pair :
             plan::network::reachability_round(diagnose::network::judge_reach(subnet).graph.nodes))
          links.push_back({&subnet, pair.a, pair.b});
      }
    }
    probe_links(links, {});
    for (const Survey& subnet : subnets) {
      for (Survey& group : plan::network::joined_groups(subnet)) evidence_.rails.push_back(std::move(group));
    }
  }

  /// One failed pair of each rail again: with smaller MTUs if only large writes failed, else with each other
  /// GID.
  void try_alternatives() {
    constexpr std::size_t kMaxGidsTried = 16;  // a host that runs many pods has four for each
    std::vector<RdmaLink> links;
    for (Survey& rail : evidence_.rails) {
      const auto failed = std::ranges::find_if(rail.probes, [](const Probe& probe) {
        return probe.again && !probe.timed && probe.outcome != ProbeOutcome::pass;
      });
      if (failed == rail.probes.end()) continue;
      if (failed->outcome == ProbeOutcome::too_large) {
        for (const int mtu : {2048, 1024, 512, 256})
          links.push_back({&rail, failed->from, failed->to, {}, mtu});
        continue;
      }
      const Endpoint& from = rail.endpoints[failed->from];
      const Endpoint& to = rail.endpoints[failed->to];
      const std::vector<IbGid>& gids = port_at(from).gids;
      for (const IbGid& gid : std::span(gids).first(std::min(gids.size(), kMaxGidsTried))) {
        const std::optional<int> peers = matching_gid_index(port_at(from), gid.index, port_at(to));
        if (peers && (gid.index != end_at(from.rank, port_at(from), 0).gid_index ||
                      *peers != end_at(to.rank, port_at(to), 0).gid_index))
          links.push_back({&rail, failed->from, failed->to, gid.index});
      }
    }
    const std::vector<std::vector<Probe>> probes = connect(links, {});
    for (std::size_t i = 0; i < links.size(); ++i) {
      evidence_.alternatives.push_back(
          {links[i].survey->job, links[i].gid_index, links[i].max_mtu,
           std::ranges::count(probes[i], ProbeOutcome::pass, &Probe::outcome) == 2, links[i].a});
    }
  }

  /// Tells a fabric whose rails are joined from one that has only rails. Any one rail may be a storage
  /// network's, so if the first two do not meet, each of them is tried with all the others.
  void try_across_rails() {
    if (context_.run.hosts.size() < 2) return;
    std::vector<std::array<Endpoint, 2>> rails;  // the first two good ports of each
    for (const Survey& rail : evidence_.rails) {
      const std::vector<NodeId> good =
          diagnose::network::attribute(diagnose::network::judge_reach(rail).graph).good;
      if (good.size() >= 2) rails.push_back({rail.endpoints[good[0]], rail.endpoints[good[1]]});
    }
    if (rails.size() < 2) return;
    std::ranges::stable_sort(rails, std::greater(),
                             [&](const auto& rail) { return port_at(rail[0]).rate_gbps; });
    Survey across{.job = {JobKind::rdma, "/cross-rail"}};
    const auto link = [&](std::size_t one, std::size_t other) {
      const std::size_t first = across.endpoints.size();
      across.endpoints.push_back(rails[one][0]);
      across.endpoints.push_back(rails[other][rails[other][0].rank == rails[one][0].rank ? 1 : 0]);
      return RdmaLink{&across, NodeId::at(first), NodeId::at(first + 1)};
    };
    probe_links({link(0, 1)}, {});
    std::vector<RdmaLink> links;
    const bool met = std::ranges::count(across.probes, ProbeOutcome::pass, &Probe::outcome) > 0;
    for (std::size_t other = 2; !met && other < rails.size(); ++other)
      links.insert(links.end(), {link(0, other), link(1, other)});
    probe_links(links, {});
    evidence_.cross_rail = std::move(across);
  }

  Context& context_;
  RdmaEvidence& evidence_;
  std::map<std::pair<int, std::string>, const IbPort*> ports_;  ///< by rank and name
  std::vector<std::string> problems_;
};

}  // namespace

void probe_rdma(Context& context) {
  RdmaProber(context).run();
}

}  // namespace colldiag::check
