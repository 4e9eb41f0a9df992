#include <atomic>
#include <random>
#include <set>

#include "colldiag/check/stages.hpp"
#include "colldiag/check/sweeps.hpp"
#include "colldiag/diagnose/diagnose.hpp"
#include "colldiag/plan/coverage/generator.hpp"
#include "colldiag/render/wording.hpp"
#include "host_cluster.hpp"
#include "support/catch.hpp"
#include "support/one_host.hpp"

namespace colldiag::coverage_test {
namespace {

using test::Effect;
using worker::Operation;

Run run_of(const char* profile, int ranks) {
  Run run = test::one_host(ranks);
  run.profile = plan::load_profile(profile, "");
  return run;
}

std::vector<CallShape> shapes_of(const Run& run) {
  std::vector<CallShape> shapes;
  for (const SweepCase& each : plan::cases_of(plan::plan_default(run, all_ranks(run)))) {
    if (each.shape) shapes.push_back(*each.shape);
  }
  return shapes;
}

std::set<std::string> words_of(const CallShape& shape) {
  std::set<std::string> words;
  for (const Dimension dimension : kDimensions) {
    if (const auto value = shape.value(dimension)) words.insert(value_name(dimension, *value));
  }
  return words;
}

/// A call's values, as the library sees them in check_on_host().
std::set<std::string> words_of(const Operation& call) {
  const std::uint64_t bytes = call.bytes();
  return words_of(CallShape{call.collective, call.type, call.reduction,
                            call.root == 0                ? Root::first
                            : call.root == call.ranks - 1 ? Root::last
                                                          : Root::middle,
                            call.in_place ? Placement::in_place : Placement::out_of_place,
                            call.offset % 16 == 0 ? Alignment::aligned : Alignment::unaligned,
                            bytes < 100     ? SizeClass::tiny
                            : bytes <= 256  ? SizeClass::small
                            : bytes <= kKiB ? SizeClass::medium
                                            : SizeClass::large});
}

test::PlantedFault fault_on(const std::set<std::string>& values, Effect effect = Effect::wrong_output) {
  return [=](const Operation& call, int) {
    std::set<std::string> words = words_of(call);
    if (!call.in_place) words.emplace("out-of-place");
    return std::ranges::includes(words, values) ? effect : Effect::none;
  };
}

/// The default NCCL job of a profile on small messages, and the reduction of what fails in it.
Report check_on_host(const char* profile, int ranks, const test::PlantedFault& fault) {
  Run run = run_of(profile, ranks);
  run.profile->nccl.min_size = run.profile->nccl.max_size = {2 * kKiB};
  run.profile->nccl.iterations = 1;
  run.profile->coverage.size = {kKiB};
  run.profile->coverage.allreduce_calls = 0;
  run.profile->coverage.modes.clear();
  test::HostCluster cluster(ranks, fault);
  check::Context context{cluster, run, [](const std::string&) {}};
  check::keep(run, std::move(check::sweep_together(context, {plan::plan_default(run, all_ranks(run))})[0]));
  check::note_coverage(context);
  check::reduce_failed_cases(context);
  return diagnose::diagnose_run(run);
}

std::set<std::string> values_that_matter(const Report& report) {
  REQUIRE(report.run.coverage.value().reduced.size() == 1);
  std::set<std::string> words;
  for (const auto& [dimension, values] : report.run.coverage->reduced[0].matters)
    words.insert(values.begin(), values.end());
  return words;
}

}  // namespace

TEST_CASE("quick has every value in few cases, and the calls of FSDP") {
  const std::vector<CallShape> shapes = shapes_of(run_of("quick", 8));
  std::set<std::string> words;
  std::set<std::string> names;
  for (const CallShape& shape : shapes) {
    words.merge(words_of(shape));
    names.insert(shape.words());
  }
  CHECK(words.size() == 7 + 12 + 6 + 3 + 2 + 2 + 4);
  CHECK(names.size() == shapes.size());
  CHECK(shapes.size() <= 30);
  CHECK(names.contains("reducescatter bfloat16 avg large"));
}

TEST_CASE("full has every pair of values that one call can have, and huge counts") {
  const Run run = run_of("full", 8);
  const std::vector<CallShape> shapes = shapes_of(run);
  std::set<std::pair<std::string, std::string>> pairs;
  std::size_t huge = 0;
  for (const CallShape& shape : shapes) {
    if (shape.size == SizeClass::huge) {
      const SweepCase swept = plan::case_of(shape, {}, 1);
      for (const int ranks : {2, 3, 4093})
        CHECK(worker::operation_of(swept, ranks).bytes() / size_of(shape.type) > 1ULL << 31U);
      ++huge;
      continue;
    }
    for (const std::string& a : words_of(shape)) {
      for (const std::string& b : words_of(shape)) {
        if (a < b) pairs.emplace(a, b);
      }
    }
  }
  // Three collectives reduce, two have a root, and two do not work in place.
  constexpr std::size_t kWithCollective = 7 * 12 + 3 * 6 + 2 * 3 + 5 * 2 + 7 * 2 + 7 * 4;
  constexpr std::size_t kPossible = kWithCollective + 12 * (6 + 3 + 8) + 6 * (3 + 8) + 3 * 8 + 2 * 6 + 2 * 4;
  CHECK(pairs.size() == kPossible);
  CHECK(huge == 7);
  CHECK(shapes.size() < 140);
  const Coverage coverage = plan::coverage_of(plan::plan_default(run, all_ranks(run)).space, shapes);
  CHECK(coverage.pairs == kPossible);
  CHECK(coverage.possible_pairs == kPossible);
}

TEST_CASE("a value that one rank lacks is left out, with the reason") {
  Run run = run_of("quick", 4);
  std::string lacked = "f8e4m3, f8e5m2";
  SECTION("an older GPU") {
    run.ranks[3].cuda->gpu->compute_capability = 80;
  }
  SECTION("an older NCCL") {
    run.ranks[2].software.nccl.version = 22105;
  }
  SECTION("NCCL 2.10") {
    run.ranks[2].software.nccl.version = 21003;
    lacked = "mulsum";
  }
  SECTION("no ring") {
    run.ranks[0].settings["NCCL_ALGO"] = "Tree";
    lacked = "broadcast, reduce, allgather, reducescatter";
  }
  SECTION("only an algorithm in the switches") {
    run.ranks[0].settings["NCCL_ALGO"] = "allreduce:nvls";
    lacked = "int8, uint8, int32, uint32, int64, uint64, double, f8e4m3, f8e5m2, prod, max, min, avg, mulsum";
  }
  SECTION("very many ranks") {
    run = run_of("quick", 257);
    lacked = "alltoall";
  }
  CHECK(std::ranges::count(plan::plan_default(run, all_ranks(run)).space.left_out, lacked, &Gap::what) == 1);
  const std::vector<CallShape> shapes = shapes_of(run);
  CHECK(shapes.size() > 5);
  for (const CallShape& shape : shapes) {
    for (const std::string& word : split(lacked, ", ")) CHECK_FALSE(words_of(shape).contains(word));
  }
}

TEST_CASE("no case is generated without further collectives and types") {
  Run run = run_of("full", 2);
  run.profile->coverage.collectives.clear();
  run.profile->coverage.datatypes.clear();
  CHECK(shapes_of(run).empty());
}

TEST_CASE("every generated case passes on a library that works") {
  const int ranks = GENERATE(2, 3, 8);
  const Report report = check_on_host("full", ranks, fault_on({"nothing"}));
  for (const Trial& trial : report.run.trials) {
    CAPTURE(ranks, trial.collective, render::outcome_in_words(trial));
    const bool fits = !trial.shape || trial.shape->size != SizeClass::huge;
    CHECK(trial.status == (fits ? Status::pass : Status::skipped));
  }
  const Coverage& coverage = report.run.coverage.value();
  CHECK(coverage.pairs == coverage.possible_pairs);
  CHECK_THAT(render::coverage_in_words(coverage),
             Has("7 collectives, 12 types, 6 reductions") && Has("4 sizes, in"));
}

TEST_CASE("quick finds a fault in a corner, and reduces it to its cause") {
  const auto values =
      GENERATE(std::set<std::string>{"reducescatter", "avg"}, std::set<std::string>{"allreduce", "int64"},
               std::set<std::string>{"broadcast", "last"}, std::set<std::string>{"unaligned"});
  const Effect effect = GENERATE(Effect::wrong_output, Effect::error);
  const Report report = check_on_host("quick", 3, fault_on(values, effect));
  CHECK(values_that_matter(report) == values);
  CHECK(report.verdict == Verdict::fail);
  for (const std::string& value : values) {
    const std::string& summary = report.findings.at(0).summary;
    CHECK_THAT(summary.substr(summary.find("; it needs")), Has(value));
  }
}

TEST_CASE("a call that writes outside its output is caught, though its result is right") {
  const auto [values, effect, look] = GENERATE(
      std::tuple(std::set<std::string>{"allgather", "unaligned"}, Effect::past_end, Corruption::past_end),
      std::tuple(std::set<std::string>{"reducescatter", "out-of-place"}, Effect::changed_input,
                 Corruption::input_changed));
  const Report report = check_on_host("quick", 3, fault_on(values, effect));
  CHECK(values_that_matter(report) == values);
  CHECK(std::ranges::find_if(report.run.trials, &Trial::failed)->mismatches.at(0).look == look);
}

TEST_CASE("full finds a fault on any pair of values, and reduces it to that pair") {
  std::mt19937 random(GENERATE(range(1U, 13U)));
  CallShape shape;
  constexpr std::array kValues{5U, 12U, 6U, 3U, 2U, 2U, 4U};
  for (const Dimension dimension : kDimensions)
    shape = shape.with(dimension, static_cast<int>(random() % kValues[static_cast<std::size_t>(dimension)]));
  std::set<std::string> pair;
  std::ranges::sample(words_of(shape), std::inserter(pair, pair.end()), 2, random);
  CHECK(values_that_matter(check_on_host("full", 3, fault_on(pair))) == pair);
}

TEST_CASE("a fault that also shows in a call without a placement is reduced to its placement") {
  const std::set<std::string> pair{"bfloat16", "out-of-place"};
  CHECK(values_that_matter(check_on_host("full", 2, fault_on(pair))) == pair);
}

TEST_CASE("a fault that comes and goes is not reduced") {
  std::atomic<int> calls = 0;
  const Report report = check_on_host("quick", 2, [&](const Operation& call, int rank) {
    return rank == 1 && call.type == DataType::i64 && calls++ % 3 == 0 ? Effect::wrong_output : Effect::none;
  });
  CHECK(values_that_matter(report).empty());
  CHECK_THAT(report.findings.at(0).evidence.at(0), Has("was not reduced: only some of its calls fail"));
}

TEST_CASE("a span may start and end anywhere in its pattern") {
  const auto type = GENERATE(DataType::u8, DataType::bf16, DataType::f32, DataType::f64);
  const std::uint64_t first = GENERATE(0U, 1U, 15U, 17U);
  const std::uint64_t count = GENERATE(1U, 2U, 16U, 35U);
  const std::size_t element = size_of(type);
  const worker::Pattern pattern = worker::result_pattern(type, Reduction::sum, 9, 5);
  std::vector<std::byte> whole(256 * element);
  fill_on_host(whole.data(), {pattern, 256}, worker::Filling::data);
  std::vector<std::byte> expected(element);
  for (std::size_t block = 0; block < 3; ++block)
    std::copy_n(&whole[(first + block * 41) * element], count * element, std::back_inserter(expected));
  expected.resize(expected.size() + element);

  const worker::Span span{pattern, count, first, 3, 41};
  std::vector<std::byte> buffer(expected.size());
  fill_on_host(&buffer[element], span, worker::Filling::data);
  CHECK(buffer == expected);
  buffer[3 * count * element] ^= std::byte{1};
  const worker::Tally tally = compare_on_host(&buffer[element], span);
  CHECK(std::pair(tally.wrong, tally.first) == std::pair<std::uint64_t, std::uint64_t>(1, 3 * count - 1));
}

}  // namespace colldiag::coverage_test
