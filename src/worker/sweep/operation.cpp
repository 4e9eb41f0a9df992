#include "colldiag/worker/sweep/operation.hpp"

#include <algorithm>

namespace colldiag::worker {

std::uint64_t count_for(Collective collective, DataType type, int ranks, std::uint64_t bytes) {
  if (has_parts(collective)) bytes = bytes / static_cast<std::uint64_t>(ranks) / kGroupBytes * kGroupBytes;
  return bytes / size_of(type);
}

Operation operation_of(const SweepCase& shaped, int ranks) {
  const CallShape& shape = shaped.shape.value();
  const bool aligned = shape.alignment == Alignment::aligned;
  // The parts of an aligned call start at multiples of 16 bytes too.
  const std::uint64_t fewest = has_parts(shape.collective) ? kGroupBytes / size_of(shape.type) : 1;
  const std::uint64_t fitting =
      shape.size == SizeClass::tiny ? 0 : count_for(shape.collective, shape.type, ranks, shaped.sizes.at(0));
  const std::uint64_t count = std::max(fewest, fitting);
  return {.collective = shape.collective,
          .type = shape.type,
          .reduction = shape.reduction,
          .root = rank_of(shape.root, ranks),
          .ranks = ranks,
          .count = shaped.count > 0 ? shaped.count
                   : aligned        ? count
                                    : (count - 1) | 1,
          .in_place = shape.placement == Placement::in_place,
          .offset = aligned ? 0 : size_of(shape.type)};
}

Offsets offsets_of(const Operation& operation, int rank) {
  const std::uint64_t own_part =
      operation.in_place ? operation.count * size_of(operation.type) * static_cast<std::uint64_t>(rank) : 0;
  return {.input = operation.collective == Collective::allgather ? own_part : 0,
          .output = operation.collective == Collective::reducescatter ? own_part : 0};
}

Contents contents_of(const Operation& operation, int rank, std::uint32_t key) {
  const auto [collective, type, reduction, root, ranks, count, in_place, first_slot, offset, receiver] =
      operation;
  const std::uint64_t all_parts = count * static_cast<std::uint64_t>(ranks);
  const std::uint64_t own_part = count * static_cast<std::uint64_t>(rank);
  const Pattern share = input_pattern(type, reduction, key, ranks, rank);
  const Pattern result = result_pattern(type, reduction, key, ranks);
  // One sequence runs through the inputs of all ranks, so a part's place in it says whose it is.
  const Pattern sequence = bits_pattern(type, key, -1);
  const auto data_of = [&](int source) {
    return Span{bits_pattern(operation.type, key, source), operation.count};
  };

  switch (collective) {
    case Collective::allreduce:
      return {Span{share, count}, Span{result, count}};
    case Collective::reduce:
      return {Span{share, count}, rank == root ? std::optional(Span{result, count}) : std::nullopt};
    case Collective::reducescatter:
      return {Span{share, all_parts}, Span{result, count, own_part}};
    case Collective::broadcast:
      return {rank == root ? std::optional(data_of(root)) : std::nullopt, data_of(root)};
    case Collective::allgather:
      return {Span{sequence, count, own_part}, Span{sequence, all_parts}};
    case Collective::alltoall:
      return {Span{sequence, all_parts, all_parts * static_cast<std::uint64_t>(rank)},
              Span{sequence, count, own_part, static_cast<std::uint32_t>(ranks), all_parts}};
    case Collective::sendrecv:
      break;
  }
  if (receiver)
    return {rank == root ? std::optional(data_of(root)) : std::nullopt,
            rank == *receiver ? std::optional(data_of(root)) : std::nullopt};
  return {data_of(rank), data_of((rank + ranks - 1) % ranks)};
}

}  // namespace colldiag::worker
