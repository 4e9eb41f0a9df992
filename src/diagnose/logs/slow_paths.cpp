// A job that runs may still say that it took a slow way, or not the way that was meant.

#include <algorithm>
#include <functional>
#include <set>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/catalog.hpp"
#include "colldiag/diagnose/fixes.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

/// NCCL sets its network up on one host too, and then sends nothing through it.
bool may_send_between_hosts(const Run& run, const char* transport) {
  const LogSummary& logs = run.logs;
  if (run.hosts.size() == 1 && logs.world_size > 0 && std::ssize(logs.ranks) == logs.world_size) return false;
  if (!logs.transports.empty()) return std::ranges::count(logs.transports, transport) > 0;
  return run.hosts.size() > 1 || (logs.world_size == 0 && logs.progress == Progress::none);
}

Finding slow_path(FindingId id, std::string summary, const Matches& lines) {
  return {.id = id,
          .kind = Kind::suspect,
          .severity = Severity::warn,
          .summary = std::move(summary),
          .where = {.hosts = where_seen(lines).hosts},
          .evidence = quote_some(lines)};
}

std::optional<Finding> find_missing_gpudirect(const Run& run) {
  static const logs::Pattern data_centre(R"(\b(?:[AHV][18]00|H20|G?[BH][23]00)\b)");
  const Matches clues = clues_of(run.logs, Fact::gpudirect);
  std::set<std::string> with;
  for (const Match& clue : clues) {
    if (clue.value("used") == "yes") with.insert(clue.event->host);
  }
  const Matches without = those(clues, [&](const Match& clue) { return !with.contains(clue.event->host); });
  if (without.empty() || !may_send_between_hosts(run, "ib")) return std::nullopt;
  Finding finding = slow_path("gpudirect-unavailable",
                              "NCCL's RDMA traffic goes through host memory, without GPUDirect", without);
  finding.next_step =
      "`lsmod | grep nvidia_peermem`, and `nvidia-smi topo -m`: NCCL uses GPUDirect where that shows PIX or "
      "PXB "
      "between a GPU and its NIC";
  // Desktop GPUs have no GPUDirect, and a user may have turned it off.
  const bool capable =
      run.logs.gpus.empty()
          ? !with.empty() ||
                std::ranges::any_of(without, [](const Match& clue) { return clue.value("gpus") == "many"; })
          : std::ranges::any_of(run.logs.gpus,
                                [](const std::string& name) { return data_centre.found_in(name); });
  const std::string level = value_of(run.logs.settings, "NCCL_NET_GDR_LEVEL");
  if (!capable || level == "LOC" || level == "0") {
    finding.kind = Kind::note;
    finding.severity = Severity::info;
  }
  return finding;
}

std::optional<Finding> find_unused_rdma(const Run& run) {
  static const logs::Pattern ipoib(R"(^ib(?:\d|[ops]\d))");
  const Matches networks = clues_of(run.logs, Fact::network);
  const auto on_sockets = [](const Match& clue) { return clue.value("name") == "Socket"; };
  const std::vector<std::string>& transports = run.logs.transports;
  const bool fell_back = networks.empty() ? std::ranges::count(transports, "socket") > 0 &&
                                                std::ranges::count(transports, "ib") == 0
                                          : std::ranges::all_of(networks, on_sockets);
  const auto names_provider = [](const Match& clue) { return !clue.value("provider").empty(); };
  const Matches over_tcp = those(clues_of(run.logs, Fact::unusable_rdma), names_provider);
  if (!(fell_back && may_send_between_hosts(run, "socket")) &&
      (over_tcp.empty() || !may_send_between_hosts(run, "net")))
    return std::nullopt;
  Matches lines = those(clues_of(run.logs, Fact::unusable_rdma), std::not_fn(names_provider));
  if (lines.empty())
    lines = those(clues_of(run.logs, Fact::interface),
                  [](const Match& clue) { return ipoib.found_in(clue.value("name")); });
  if (lines.empty()) return std::nullopt;
  Finding finding = slow_path("ib-unused", "NCCL uses sockets, although the host has an RDMA adapter", lines);
  if (const Matches& chosen = over_tcp.empty() ? networks : over_tcp; !chosen.empty())
    finding.evidence.push_back(quote(chosen[0]));
  finding.next_step = "`ibv_devinfo` where the job runs must list an active port";
  for (const auto& [name, value] : Settings{{"NCCL_IB_DISABLE", "1"}, {"NCCL_NET", "socket"}}) {
    if (to_lower(value_of(run.logs.settings, name)) == value)
      finding.fixes.push_back(repair("unset " + name + ", in /etc/nccl.conf and ~/.nccl.conf too"));
  }
  return finding;
}

std::optional<Finding> find_separate_benchmarks(const Run& run) {
  const Matches clues = clues_of(run.logs, Fact::separate_benchmarks);
  if (clues.empty()) return std::nullopt;
  Finding finding =
      slow_path("launcher-mismatch",
                "several copies of nccl-tests ran side by side, and none measured traffic to another", clues);
  finding.fixes = {repair("build nccl-tests with `make MPI=1 MPI_HOME=...`, for the MPI of the launcher")};
  finding.next_step = "`ldd all_reduce_perf | grep libmpi` must show the launcher's MPI";
  return finding;
}

}  // namespace

std::vector<Finding> find_slow_paths(const Run& run) {
  std::vector<Finding> found;
  for (const auto find : {find_separate_benchmarks, find_unused_rdma, find_missing_gpudirect}) {
    if (std::optional<Finding> finding = find(run)) found.push_back(std::move(*finding));
  }
  return found;
}

}  // namespace colldiag::diagnose::from_logs
