#include "colldiag/worker/sweep/operation.hpp"

#include "colldiag/base/text.hpp"
#include "colldiag/render/sweep_table.hpp"
#include "support/catch.hpp"

using namespace colldiag;
using namespace colldiag::worker;

TEST_CASE("each rank expects what a real move of the inputs gives it") {
  constexpr int kRanks = 3;
  constexpr std::size_t kPart = 32;
  const Collective collective =
      GENERATE(Collective::broadcast, Collective::allgather, Collective::alltoall, Collective::sendrecv);
  const Operation operation{
      .collective = collective, .type = DataType::u8, .root = 1, .ranks = kRanks, .count = kPart};
  std::vector<std::vector<std::byte>> inputs(kRanks, std::vector<std::byte>(kRanks * kPart));
  for (int rank = 0; rank < kRanks; ++rank) {
    if (const auto input = contents_of(operation, rank, 4).input)
      fill_on_host(inputs[rank].data(), *input, Filling::data);
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    std::vector<std::byte> output;
    const auto take = [&](int from, int part) {
      output.insert(output.end(), inputs[from].begin() + part * kPart,
                    inputs[from].begin() + (part + 1) * kPart);
    };
    if (collective == Collective::broadcast) take(1, 0);
    if (collective == Collective::sendrecv) take((rank + kRanks - 1) % kRanks, 0);
    for (int from = 0; from < kRanks && operation.bytes() > kPart; ++from)
      take(from, collective == Collective::alltoall ? rank : 0);

    const Span expected = contents_of(operation, rank, 4).output.value();
    REQUIRE(expected.elements() == output.size());
    CHECK(compare_on_host(output.data(), expected).wrong == 0);
    std::rotate(output.begin(), output.begin() + 16, output.end());
    CHECK(compare_on_host(output.data(), expected).wrong > output.size() / 2);
  }
}

TEST_CASE("counts and bus bandwidth follow nccl-tests") {
  CHECK(count_for(Collective::allreduce, DataType::f32, 3, 1003) == 250);
  CHECK(count_for(Collective::allgather, DataType::f32, 3, 1000) == 80);
  CHECK(Operation{.collective = Collective::reducescatter, .ranks = 3, .count = 80}.bytes() == 960);
  CHECK(bus_factor(Collective::allreduce, 8) == 1.75);
  CHECK(bus_factor(Collective::alltoall, 8) == 0.875);
  CHECK(bus_factor(Collective::broadcast, 8) == 1);
}

TEST_CASE("the table has nccl-tests' thirteen columns, and every other line is a comment") {
  Report report{.verdict = Verdict::fail, .run = {.profile = Profile{}, .ranks = {{}}}};
  const Point point{.bytes = 1048576,
                    .time_us = 123456.7,
                    .algbw_gbs = 8.5,
                    .busbw_gbs = 1234.56,
                    .wrong = 5,
                    .count = 262144,
                    .reduction = Reduction::sum,
                    .in_place = InPlaceResult{20, 2, 3.44, 2}};
  report.run.method.emplace();
  report.run.trials = {{.collective = "allreduce", .points = {point}}};
  const std::string text = render::saved_sweep_table(report).value_or("");
  std::vector<std::string> rows = split(text, "\n");
  std::erase_if(rows, [](const std::string& line) { return line.starts_with('#'); });
  CHECK(rows == std::vector<std::string>{"     1048576        262144     float     sum      -1   123457    "
                                         "8.50  1234.6       3    20.00    2.00    3.44       2"});
  CHECK_THAT(text, Has("# Out of bounds values : 5 FAILED\n# Avg bus bandwidth    : 619\n"));
}
