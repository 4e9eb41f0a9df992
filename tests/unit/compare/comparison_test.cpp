#include "colldiag/diagnose/compare/comparison.hpp"

#include <fmt/format.h>

#include "colldiag/render/comparison_text.hpp"
#include "support/catch.hpp"

namespace colldiag::diagnose {
namespace {

/// A healthy host, in which everything that is no more than a name follows from `name`.
Report sound_host(const std::string& name, int gpus = 4) {
  Report report{.verdict = Verdict::pass, .run = {.command = Command::check, .started = name}};
  Run& run = report.run;
  Topology topology;
  for (int rank = 0; rank < gpus; ++rank) {
    const std::string id = fmt::format("{}-{}", name, rank);
    RankFacts facts{.rank = rank, .host = name, .namespaces = {.pid = name}};
    facts.shm = {.size_bytes = 64 * kGiB, .free_bytes = name.size(), .identity = name};
    facts.cuda = {.driver_api = 12040,
                  .gpu = GpuDevice{.bus_id = id, .uuid = id, .name = "H100", .memory_bytes = kGiB}};
    facts.software.nccl = {.path = name, .version = 22803};
    facts.settings = {{"NCCL_HOSTID", name}, {"CUDA_VISIBLE_DEVICES", "GPU-" + id}};
    run.ranks.push_back(facts);
    topology.gpus.push_back({.bus_id = id});
    topology.parts.push_back({.kind = PartKind::gpu, .link = PcieLink{{32, 16}, {32, 16}, {32, 16}, true}});
  }
  run.hosts = {{.name = name, .topology = topology}};
  run.trials = {
      {.collective = "allreduce",
       .transport = {.observed = {"p2p"}},
       .status = Status::pass,
       .points = {{.bytes = kKiB, .busbw_gbs = 0.1}, {.bytes = kGiB, .time_us = 100, .busbw_gbs = 400}}}};
  return report;
}

std::string listed(const Comparison& comparison) {
  std::string text;
  for (const Difference& difference : comparison.differences) {
    text += fmt::format("{}: {} | {}\n", difference.name, difference.a, difference.b);
  }
  return text;
}

TEST_CASE("two machines of one kind do not differ") {
  Report b = sound_host("second");
  b.run.trials[0].points[0].busbw_gbs = 0.01;
  b.run.trials[0].points[1].busbw_gbs = 370;
  b.run.ranks[0].shm.size_bytes = 63 * kGiB;
  b.run.hosts[0].topology.value().parts[0].link = PcieLink{{2.5, 16}, {32, 16}, {32, 16}, false};
  const Comparison comparison = compare_reports(sound_host("first"), b);
  CHECK(listed(comparison).empty());
  CHECK(comparison.verdict == Verdict::pass);
  CHECK(comparison.alike > 10);
}

TEST_CASE("more GPUs of the same kind differ in their number alone") {
  CHECK(listed(compare_reports(sound_host("a", 4), sound_host("b", 8))) ==
        "GPUs a host: 4 | 8\nranks: 4 | 8\n");
}

TEST_CASE("each kind of difference is found, either way round") {
  Report b = sound_host("b");
  std::string name;
  SECTION("a version on one rank") {
    b.run.ranks[3].software.nccl.version = 22105;
    name = "NCCL: 2.28.3 | 2.21.5 (1), 2.28.3 (3)\n";
  }
  SECTION("a setting") {
    for (RankFacts& facts : b.run.ranks) facts.settings["NCCL_ALGO"] = "Tree";
    name = "NCCL_ALGO: not set | Tree\n";
  }
  SECTION("a setting that misses a rank") {
    b.run.ranks[2].settings.erase("CUDA_VISIBLE_DEVICES");
    b.run.ranks[2].settings["NCCL_ALGO"] = "Tree";
    name =
        "NCCL_ALGO: not set | Tree (1), not set (3)\nCUDA_VISIBLE_DEVICES: 1 UUID | 1 UUID (3), not set "
        "(1)\n";
  }
  SECTION("a limit") {
    b.run.ranks[1].shm.size_bytes = 64 * kMiB;
    name = "/dev/shm size: 64 GiB | 64 MiB\n";
  }
  SECTION("a narrow link") {
    b.run.hosts[0].topology.value().parts[2].link = PcieLink{{2.5, 4}, {32, 16}, {32, 16}, true};
    name = "GPUs' PCIe links: 32 GT/s x16 | 2.5 GT/s x4 (1), 32 GT/s x16 (3)\n";
  }
  SECTION("a transport") {
    b.run.trials[0].transport.observed = {"shm"};
    name = "NCCL default used: p2p | shm\n";
  }
  SECTION("bandwidth") {
    b.run.trials[0].points[1].busbw_gbs = 200;
    name = "NCCL default, allreduce at 1 GiB: 400 GB/s | 200 GB/s\n";
  }
  const Comparison comparison = compare_reports(sound_host("a"), b);
  CHECK(listed(comparison) == name);
  CHECK(comparison.verdict == Verdict::warn);
  const Difference mirrored = compare_reports(b, sound_host("a")).differences.at(0);
  CHECK(mirrored.a == comparison.differences.at(0).b);
}

TEST_CASE("a slow mean is noise if the fastest iteration kept up") {
  Report b = sound_host("b");
  b.run.trials[0].points[1] = {.bytes = kGiB, .time_us = 200, .busbw_gbs = 200, .min_us = 101};
  CHECK(listed(compare_reports(sound_host("a"), b)).empty());
}

TEST_CASE("a forced transport's speed is compared only over as many ranks") {
  const auto forced_on = [](const std::string& name, const std::vector<int>& ranks, double gbs) {
    Report report = sound_host(name);
    Trial& trial = report.run.trials[0];
    trial.transport.requested = Transport::p2p;
    trial.ranks = ranks;
    trial.points[1] = {.bytes = kGiB, .time_us = 40000 / gbs, .busbw_gbs = gbs, .min_us = 40000 / gbs};
    return report;
  };
  const Report all = forced_on("a", {0, 1, 2, 3}, 400);
  CHECK(listed(compare_reports(all, forced_on("b", {0, 3}, 200))).empty());
  CHECK_FALSE(listed(compare_reports(all, forced_on("b", {0, 1, 2, 3}, 200))).empty());
}

TEST_CASE("a failure comes first, and then what bears on it") {
  Report b = sound_host("b");
  Report a = sound_host("a");
  for (RankFacts& facts : a.run.ranks) facts.software.kernel = "5.15";
  for (RankFacts& facts : b.run.ranks) {
    facts.software.kernel = "6.8";
    facts.settings["NCCL_ALGO"] = "Tree";
    facts.shm.size_bytes = 64 * kMiB;
  }
  const auto names = [&] {
    std::vector<std::string> found;
    for (const Difference& difference : compare_reports(a, b).differences) found.push_back(difference.name);
    return found;
  };
  CHECK(names() == std::vector<std::string>{"NCCL_ALGO", "/dev/shm size", "kernel"});
  b.findings = {{.id = "shm-too-small", .summary = "it is full"}};
  CHECK(names() == std::vector<std::string>{"shm-too-small", "/dev/shm size", "NCCL_ALGO", "kernel"});
  CHECK(compare_reports(a, b).findings.at(0).summary == "in B: it is full");
  a.findings = b.findings;
  CHECK(compare_reports(a, b).findings.empty());
}

TEST_CASE("what only one run could read is not compared") {
  Report host_only = sound_host("b");
  for (RankFacts& facts : host_only.run.ranks) facts.cuda.reset();
  const Comparison comparison = compare_reports(sound_host("a"), host_only);
  CHECK(listed(comparison).empty());
  CHECK(comparison.not_compared == std::vector{Area::gpus});
  CHECK(compare_reports(sound_host("a"), {}).verdict == Verdict::incomplete);
}

TEST_CASE("a setting cannot drive the terminal") {
  Report b = sound_host("b");
  b.run.ranks[0].settings["NCCL_\x1b[2J"] = "\x1b]0;x\a" + std::string(500, 'y');
  const std::string text = render::comparison_text(compare_reports(sound_host("a"), b), {});
  CHECK(text.find('\x1b') == std::string::npos);
  CHECK_THAT(text, Has("yyy..."));
}

TEST_CASE("a setting's source says which run it belongs to") {
  Report a = sound_host("a");
  Report b = sound_host("b");
  for (RankFacts& facts : a.run.ranks) facts.settings["NCCL_ALGO"] = "Ring";
  for (RankFacts& facts : b.run.ranks) {
    facts.settings["NCCL_ALGO"] = "Tree";
    facts.setting_sources["NCCL_ALGO"] = "/etc/nccl.conf";
  }
  CHECK(compare_reports(a, b).differences.at(0).note == "B: set in /etc/nccl.conf");
  CHECK(compare_reports(b, a).differences.at(0).note == "A: set in /etc/nccl.conf");
}

}  // namespace
}  // namespace colldiag::diagnose
