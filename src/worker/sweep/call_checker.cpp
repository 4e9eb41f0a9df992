#include "colldiag/worker/sweep/call_checker.hpp"

#include <algorithm>

#include "colldiag/worker/sweep/mismatch.hpp"

namespace colldiag::worker {
namespace {

Span guard_span(DataType type) {
  return {bits_pattern(type, 0, 0), kGuardBytes / size_of(type)};
}

/// In place, the output of a reducescatter lies within its input.
std::byte* guard_of(const Buffers& buffers, const Operation& operation) {
  const auto [input, output] = contents_of(operation, buffers.rank, 0);
  const std::size_t element = size_of(operation.type);
  std::byte* const end = buffers.output(operation) + (output ? output->elements() * element : 0);
  return operation.in_place && input ? std::max(end, buffers.input(operation) + input->elements() * element)
                                     : end;
}

}  // namespace

void CallChecker::prepare(const Operation& operation, int repeat, std::uint32_t key) {
  for (Buffers* buffers : communicator_.buffers()) {
    const auto [input, output] = contents_of(operation, buffers->rank, key);
    const bool input_covers_output =
        operation.in_place && input && output && input->elements() >= output->elements();
    if (output && !input_covers_output)
      buffers->fill(buffers->output(operation, repeat), *output, Filling::poison);
    if (input) buffers->fill(buffers->input(operation, repeat), *input, Filling::data);
  }
}

std::uint64_t CallChecker::verify(const Operation& operation, int repeat, std::uint32_t key, bool root_too,
                                  Sample& sample) {
  constexpr std::size_t kResultsRemembered = 256;
  std::uint64_t wrong = 0;
  for (Buffers* buffers : communicator_.buffers()) {
    const std::optional<Span> output = contents_of(operation, buffers->rank, key).output;
    if (!output ||
        (!root_too && operation.collective == Collective::broadcast && buffers->rank == operation.root))
      continue;
    const std::byte* const data = buffers->output(operation, repeat);
    const Tally tally = buffers->compare(data, *output);
    if (tally.wrong > 0 && sample.mismatches.empty())
      sample.mismatches.push_back(examine(operation, *buffers, data, *output, tally));
    wrong += tally.wrong;
    if (earlier_.size() == kResultsRemembered) earlier_.erase(earlier_.begin());
    earlier_.push_back(*output);
  }
  ++sample.point.checked_calls;
  sample.point.wrong_calls += wrong > 0 ? 1 : 0;
  return wrong;
}

void CallChecker::fill_guard(const Operation& operation) {
  for (Buffers* buffers : communicator_.buffers())
    buffers->fill(guard_of(*buffers, operation), guard_span(operation.type), Filling::data);
}

std::uint64_t CallChecker::verify_untouched(const Operation& operation, std::uint32_t key, Sample& sample) {
  std::uint64_t wrong = 0;
  for (Buffers* buffers : communicator_.buffers()) {
    const auto compare = [&](const std::byte* data, const Span& span, Corruption look) {
      const Tally tally = buffers->compare(data, span);
      if (tally.wrong > 0 && sample.mismatches.empty())
        sample.mismatches.emplace_back(examine(operation, *buffers, data, span, tally)).look = look;
      wrong += tally.wrong;
    };
    const auto [input, output] = contents_of(operation, buffers->rank, key);
    if (output) compare(guard_of(*buffers, operation), guard_span(operation.type), Corruption::past_end);
    if (input && !operation.in_place) compare(buffers->input(operation), *input, Corruption::input_changed);
  }
  sample.point.wrong_calls += wrong > 0 ? 1 : 0;
  return wrong;
}

Mismatch CallChecker::examine(const Operation& operation, Buffers& buffers, const std::byte* data,
                              const Span& output, const Tally& tally) const {
  const std::size_t element = size_of(operation.type);
  std::vector<std::byte> sample(std::min(kSampleElements, output.elements() - tally.first) * element);
  buffers.read(data + tally.first * element, sample);
  Mismatch mismatch = describe_mismatch(output, tally, sample, earlier_);
  mismatch.rank = communicator_.whole_rank(buffers.rank);
  if (mismatch.missing_rank) mismatch.missing_rank = communicator_.whole_rank(*mismatch.missing_rank);
  mismatch.bytes = operation.bytes();
  mismatch.in_place = operation.in_place;
  return mismatch;
}

double first_call_allowance_s(int ranks, std::uint64_t bytes) {
  // NCCL connects its channels in the first call of a collective, which takes seconds on large nodes.
  constexpr double kConnectingS = 5;
  return kConnectingS + 0.05 * ranks + 1e-8 * static_cast<double>(bytes);
}

}  // namespace colldiag::worker
