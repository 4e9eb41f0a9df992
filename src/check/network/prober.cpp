#include "colldiag/check/network/prober.hpp"

#include "colldiag/base/crypto.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/network/attribution.hpp"
#include "colldiag/worker/tcp/specs.hpp"

namespace colldiag::check::network {
namespace {

namespace tcp = worker::tcp;

constexpr double kMeasureS = 0.04;
constexpr double kMeasureAgainS = 0.25;
constexpr double kShortestTimeoutS = 0.05;
/// Enough to place any fault, and it keeps a badly broken cluster's report linear in its size.
constexpr std::size_t kMaxProbesPerHost = 64;

}  // namespace

Prober::Prober(Context& context, Survey& survey)
    : context_(context), survey_(survey), token_(random_token()) {
  const std::vector<int> live = context.runner.live_ranks();
  std::vector<NodeId> listening;
  for (std::size_t i = 0; i < survey.endpoints.size(); ++i) {
    const int rank = survey.endpoints[i].rank;
    if (std::ranges::binary_search(live, rank)) listening.push_back(nodes_[rank] = NodeId::at(i));
  }
  run::Job job = job_on(listening);
  job.set_worker(tcp::kListenWorker, [this](int rank) {
    const NodeId node = nodes_.at(rank);
    const Interface& interface = survey_.endpoints[node].interface;
    return tcp::ListenSpec{interface.name, interface.address, token_, node};
  });
  job.on(tcp::kPort, [this](int rank, int port) { ports_[rank] = port; });
  listeners_ = context.runner.start(std::move(job));
  context.runner.await_ready(listeners_);
  for (Endpoint& endpoint : survey.endpoints) endpoint.silent = !ports_.contains(endpoint.rank);
}

bool Prober::run(const plan::network::Round& pairs, ProbeMode mode) {
  // Timed directions take turns, so that one's acknowledgements do not queue behind the other's data.
  Targets out;
  Targets back;
  for (const plan::network::Pair& pair : pairs) {
    if (survey_.endpoints[pair.a].silent || survey_.endpoints[pair.b].silent) continue;
    out[pair.a].push_back(pair.b);
    (mode.timed ? back : out)[pair.b].push_back(pair.a);
  }
  if (out.empty() || !context_.runner.cut_short().empty()) return false;
  ++context_.run.network.rounds;
  dial(out, mode);
  if (!back.empty()) dial(back, mode);
  return true;
}

void Prober::close() {
  note_ends(context_.runner.finish(listeners_));
  if (!problems_.empty())
    context_.run.untested.push_back({"TCP probes", format_list(problems_), survey_.primary});
}

run::Job Prober::job_on(const std::vector<NodeId>& endpoints) const {
  run::Job job = context_.job(survey_.job);
  job.ranks.clear();
  for (const NodeId endpoint : endpoints) job.ranks.push_back(survey_.endpoints[endpoint].rank);
  job.independent = true;
  // These workers load no library, and start in milliseconds.
  job.start_timeout_s = std::min(job.start_timeout_s, job.stall_timeout_s);
  return job;
}

void Prober::dial(const Targets& targets, ProbeMode mode) {
  std::vector<NodeId> dialers;
  for (const auto& [dialer, peers] : targets) dialers.push_back(dialer);
  const double timeout_s = std::max(context_.profile().network.probe_timeout.seconds, kShortestTimeoutS);
  run::Job job = job_on(dialers);
  job.set_worker(tcp::kDialWorker, [&](int rank) {
    const NodeId node = nodes_.at(rank);
    const Interface& interface = survey_.endpoints[node].interface;
    tcp::DialSpec spec{interface.name, interface.mtu, token_, node};
    spec.timeout_s = mode.again ? 2 * timeout_s : timeout_s;
    if (mode.timed) spec.measure_s = mode.again ? kMeasureAgainS : kMeasureS;
    for (const NodeId peer : targets.at(node)) {
      const Endpoint& endpoint = survey_.endpoints[peer];
      spec.targets.push_back({peer, endpoint.interface.address, ports_.at(endpoint.rank)});
    }
    return spec;
  });
  job.on(tcp::kProbe, [&](int, Probe probe) {
    probe.again = mode.again;
    ++survey_.connections;
    const bool has_room = survey_.probes.size() < kMaxProbesPerHost * survey_.endpoints.size();
    if (mode.keep_passes || (probe.outcome != ProbeOutcome::pass && has_room))
      survey_.probes.push_back(std::move(probe));
  });
  note_ends(context_.runner.run(std::move(job)));
}

void Prober::note_ends(const run::JobResult& result) {
  for (const run::Member& member : result.members) {
    if (member.end == run::End::done || member.end == run::End::abandoned) continue;
    Endpoint& endpoint = survey_.endpoints[nodes_.at(member.rank)];
    endpoint.silent = true;
    // A lost host gets a finding of its own.
    if (member.end != run::End::lost) problems_.push_back(endpoint.host + ": " + member.error.message);
  }
}

}  // namespace colldiag::check::network
