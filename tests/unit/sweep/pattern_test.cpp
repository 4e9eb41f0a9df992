#include "colldiag/worker/sweep/pattern.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "colldiag/worker/sweep/mismatch.hpp"
#include "host_cluster.hpp"
#include "support/catch.hpp"

using namespace colldiag;
using namespace colldiag::worker;

namespace {

using Bytes = std::vector<std::byte>;

Bytes filled(const Span& span, Filling filling = Filling::data) {
  Bytes bytes(span.elements() * size_of(span.pattern.type));
  fill_on_host(bytes.data(), span, filling);
  return bytes;
}

/// Reduces the shares for real, in a random tree. `lost` puts in zeros.
Bytes reduce_shares(DataType type, Reduction reduction, std::uint32_t key, int ranks, std::uint64_t count,
                    int lost = -1) {
  std::mt19937 random(key);
  const bool is_signed = type == DataType::i8 || type == DataType::i32 || type == DataType::i64;
  return with_element_type(type, [&](auto element) {
    using T = decltype(element);
    using M = Math<T>;
    std::vector<std::vector<T>> parts(static_cast<std::size_t>(ranks), std::vector<T>(count, T(M(0))));
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<T>& part = parts[static_cast<std::size_t>(rank)];
      if (rank != lost)
        fill_on_host(reinterpret_cast<std::byte*>(part.data()),
                     {input_pattern(type, reduction, key, ranks, rank), count}, Filling::data);
      for (T& value : part) {
        if (reduction == Reduction::mulsum && rank % 2 == 1) value = T(M(0) - M(value));
        if (reduction == Reduction::avg && !std::is_integral_v<T>) value = T(M(value) * M(T(M(1.0 / ranks))));
      }
    }
    std::shuffle(parts.begin(), parts.end(), random);
    for (; parts.size() > 1; parts.pop_back()) {
      // Mostly into one running total, which makes the largest partial results.
      std::vector<T>& into = parts[random() % 4 == 0 ? random() % (parts.size() - 1) : 0];
      for (std::size_t i = 0; i < count; ++i)
        into[i] = test::combine(reduction, is_signed, into[i], parts.back()[i]);
    }
    for (T& value : parts[0]) {
      if (reduction == Reduction::avg && std::is_integral_v<T>) value = T(M(value) / M(ranks));
    }
    const auto bytes = std::as_bytes(std::span(parts[0]));
    return Bytes(bytes.begin(), bytes.end());
  });
}

Mismatch examine(const Span& span, const Bytes& buffer) {
  const Tally tally = compare_on_host(buffer.data(), span);
  REQUIRE(tally.wrong > 0);
  const std::size_t element = size_of(span.pattern.type);
  return describe_mismatch(
      span, tally,
      std::span(buffer).subspan(tally.first * element,
                                std::min(kSampleElements, span.elements() - tally.first) * element));
}

}  // namespace

TEST_CASE("every type and reduction has a predictable result at any rank count, in any order") {
  const auto type = static_cast<DataType>(GENERATE(range(0, 12)));
  const auto reduction = static_cast<Reduction>(GENERATE(range(0, 6)));
  const int ranks = GENERATE(1, 2, 3, 7, 8, 100, 1023, 4096);
  CAPTURE(name_of(type), name_of(reduction), ranks);
  const std::uint64_t count = ranks > 100 ? 19 : 203;
  const auto key = static_cast<std::uint32_t>(ranks) * 7919;
  CHECK(compare_on_host(reduce_shares(type, reduction, key, ranks, count).data(),
                        {result_pattern(type, reduction, key, ranks), count})
            .wrong == 0);
}

TEST_CASE("only a floating-point average has a tolerance") {
  CHECK(result_pattern(DataType::f32, Reduction::avg, 0, 3).relative_tolerance == Approx(5 * 0x1p-24));
  CHECK(result_pattern(DataType::i32, Reduction::avg, 0, 3).relative_tolerance == 0);
  CHECK(result_pattern(DataType::f16, Reduction::sum, 0, 3).relative_tolerance == 0);
}

TEST_CASE("data depends on the key, the rank and the index, beyond 32 bits too") {
  const auto share = [](std::uint32_t key, int rank, std::uint64_t first) {
    return filled({input_pattern(DataType::f32, Reduction::sum, key, 8, rank), 4, first});
  };
  CHECK(std::set{share(1, 0, 0), share(2, 0, 0), share(1, 1, 0), share(1, 0, 8), share(1, 0, 1ULL << 32),
                 share(1, 0, 1ULL << 34)}
            .size() == 6);
}

TEST_CASE("a lost share is noticed, and its rank named") {
  const DataType type =
      GENERATE(DataType::f32, DataType::f16, DataType::bf16, DataType::i32, DataType::u8, DataType::f64);
  const Reduction reduction = GENERATE(Reduction::sum, Reduction::mulsum);
  const int ranks = GENERATE(2, 8, 200);
  CAPTURE(name_of(type), name_of(reduction), ranks);
  const Mismatch mismatch = examine({result_pattern(type, reduction, 5, ranks), 2000},
                                    reduce_shares(type, reduction, 5, ranks, 2000, ranks - 1));
  CHECK(mismatch.look == Corruption::share_missing);
  CHECK(mismatch.missing_rank == ranks - 1);
}

TEST_CASE("wrong data is told apart by its look") {
  const Span span{result_pattern(DataType::f32, Reduction::sum, 9, 4), 1001};
  Bytes buffer = filled(span);

  SECTION("one flipped bit in the last, odd element") {
    buffer[4001] ^= std::byte{0x04};
    const Mismatch mismatch = examine(span, buffer);
    CHECK(std::tuple(mismatch.look, mismatch.first_offset, mismatch.count, mismatch.flipped_mask) ==
          std::tuple(Corruption::flipped_bits, 1000, 1, 0x400));
    CHECK(mismatch.expected != mismatch.actual);
  }
  SECTION("poison that was left") {
    const Bytes poison = filled(span, Filling::poison);
    std::copy(poison.begin() + 400, poison.end(), buffer.begin() + 400);
    const Mismatch mismatch = examine(span, buffer);
    CHECK(std::tuple(mismatch.look, mismatch.first_offset, mismatch.count) ==
          std::tuple(Corruption::never_written, 100, 901));
  }
  SECTION("NaN") {
    std::fill_n(buffer.begin() + 40, 8, std::byte{0xFF});
    CHECK(examine(span, buffer).look == Corruption::nan);
  }
  SECTION("the result of an earlier iteration") {
    const Mismatch mismatch =
        examine(span, filled({result_pattern(DataType::f32, Reduction::sum, 800, 4), 1001}));
    CHECK(std::tuple(mismatch.look, mismatch.count) == std::tuple(Corruption::other, 1001));
  }
}

TEST_CASE("misplaced chunks and an earlier call's result are recognised") {
  const DataType type = GENERATE(DataType::f32, DataType::bf16);
  const auto result_of = [&](std::uint32_t key) {
    return Span{result_pattern(type, Reduction::sum, key << 24, 8), 4096};
  };
  const std::vector earlier{result_of(1), result_of(2)};
  const Span span = result_of(3);
  Bytes buffer(span.count * size_of(type));
  const auto describe = [&] {
    const Tally tally = compare_on_host(buffer.data(), span);
    return describe_mismatch(
        span, tally, std::span(buffer).subspan(tally.first * size_of(type), kSampleElements * size_of(type)),
        earlier);
  };
  fill_on_host(buffer.data(), span, Filling::data);
  std::swap_ranges(buffer.begin(), buffer.begin() + 1024, buffer.begin() + 2048);
  CHECK(describe().look == Corruption::misplaced);
  CHECK(describe().belongs_at == describe().first_offset + 2048 / size_of(type));
  fill_on_host(buffer.data(), earlier[0], Filling::data);
  CHECK(describe().look == Corruption::stale);
  fill_on_host(buffer.data(), result_of(4), Filling::data);
  CHECK(describe().look == Corruption::other);
}
