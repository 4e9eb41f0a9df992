#pragma once

#include <cstdint>

#include "colldiag/base/fields.hpp"

namespace colldiag {

enum class Collective { allreduce, broadcast, reduce, allgather, reducescatter, alltoall, sendrecv };
constexpr auto names_of(Collective) {
  return std::array{"allreduce", "broadcast", "reduce", "allgather", "reducescatter", "alltoall", "sendrecv"};
}

/// In the order of ncclDataType_t, under nccl-tests' names.
enum class DataType { i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16, f8e4m3, f8e5m2 };
constexpr auto names_of(DataType) {
  return std::array{"int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
                    "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
}

/// In the order of ncclRedOp_t. `mulsum` is a sum of inputs that each rank first multiplies by a scalar.
enum class Reduction { sum, prod, max, min, avg, mulsum };
constexpr auto names_of(Reduction) {
  return std::array{"sum", "prod", "max", "min", "avg", "mulsum"};
}

/// `defaults` leaves the choice to the library and the user's settings.
enum class Transport { defaults, p2p, shm, socket };
constexpr auto names_of(Transport) {
  return std::array{"default", "p2p", "shm", "socket"};
}

std::size_t size_of(DataType type);
bool reduces(Collective collective);
bool has_root(Collective collective);

/// Whether a buffer holds one part for each rank, and the call's count is that of a part.
bool has_parts(Collective collective);

/// The larger of a call's input and output, which is the size that nccl-tests prints.
std::uint64_t message_bytes(Collective collective, DataType type, std::uint64_t count, int ranks);

/// Whether the result of an in-place call is defined.
bool works_in_place(Collective collective);

/// Bus bandwidth divided by algorithm bandwidth, as nccl-tests defines it.
double bus_factor(Collective collective, int ranks);

}  // namespace colldiag
