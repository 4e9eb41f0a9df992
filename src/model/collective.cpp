#include "colldiag/model/collective.hpp"

namespace colldiag {

std::size_t size_of(DataType type) {
  constexpr std::array<std::size_t, names_of(DataType{}).size()> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kSizes[static_cast<std::size_t>(type)];
}

bool reduces(Collective collective) {
  return collective == Collective::allreduce || collective == Collective::reduce ||
         collective == Collective::reducescatter;
}

bool has_root(Collective collective) {
  return collective == Collective::broadcast || collective == Collective::reduce;
}

bool has_parts(Collective collective) {
  return collective == Collective::allgather || collective == Collective::reducescatter ||
         collective == Collective::alltoall;
}

std::uint64_t message_bytes(Collective collective, DataType type, std::uint64_t count, int ranks) {
  return count * size_of(type) * static_cast<std::uint64_t>(has_parts(collective) ? ranks : 1);
}

bool works_in_place(Collective collective) {
  return collective != Collective::alltoall && collective != Collective::sendrecv;
}

double bus_factor(Collective collective, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  switch (collective) {
    case Collective::allreduce:
      return 2 * others;
    case Collective::allgather:
    case Collective::reducescatter:
    case Collective::alltoall:
      return others;
    case Collective::broadcast:
    case Collective::reduce:
    case Collective::sendrecv:
      break;
  }
  return 1;
}

}  // namespace colldiag
