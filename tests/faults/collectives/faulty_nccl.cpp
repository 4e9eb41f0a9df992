// Stands in for libnccl.so: passes every call on to the library that REAL_NCCL names, and adds a fault.
// Beyond those of fault.hpp, it has the faults last-byte, last-bit, swap, stale, past-end and input; the
// calls reduce, reducescatter, alltoall, sendrecv and any; and these conditions:
//
//   FAULT_EVERY      only every Nth call has the fault
//   FAULT_QUEUED     only a call that follows this many others without a wait
//   FAULT_VALUES     only calls with all of these values, such as "type=int64 root=last alignment=unaligned"
//   FAULT_MAX_BYTES  the largest message that has it

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/tcp.h>
#include <nccl.h>
#include <netinet/in.h>

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "fault.hpp"

namespace {

template <class Function>
Function* real(const char* name) {
  static void* const library = dlopen(fault::setting("REAL_NCCL", "libnccl.so.2").c_str(), RTLD_LAZY);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

#define REAL(name) real<decltype(name)>(#name)

void spoil_element(void* buffer, cudaStream_t stream, const std::function<unsigned(unsigned)>& change) {
  unsigned* element = static_cast<unsigned*>(buffer) + fault::kSpoiltElement;
  unsigned bits = 0;
  cudaMemcpyAsync(&bits, element, sizeof bits, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  bits = change(bits);
  cudaMemcpyAsync(element, &bits, sizeof bits, cudaMemcpyHostToDevice, stream);
  cudaStreamSynchronize(stream);
}

/// A filter that returns 0 drops all that arrives, here on the socket that has sent most.
void cut_busiest_socket() {
  int busiest = -1;
  std::uint64_t most = 0;
  for (int socket = 0; socket < 1024; ++socket) {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || info.tcpi_bytes_acked <= most)
      continue;
    most = info.tcpi_bytes_acked;
    busiest = socket;
  }
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &drop};
  setsockopt(busiest, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

/// One call. A group of sends and receives is one too.
struct Call {
  const char* name;
  const void* in;
  void* out;
  std::size_t in_count;
  std::size_t out_count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  std::optional<ncclRedOp_t> reduction;
  std::optional<int> root;

  std::size_t bytes_of(std::size_t count) const {
    constexpr std::array<std::size_t, 12> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return count * kSizes.at(type);
  }
  std::size_t bytes() const { return bytes_of(std::max(in_count, out_count)); }
};

int ranks_of(ncclComm_t comm) {
  int ranks = 0;
  REAL(ncclCommCount)(comm, &ranks);
  return ranks;
}

std::set<std::string> values_of(const Call& call) {
  constexpr std::array kTypes{"int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
                              "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
  constexpr std::array kReductions{"sum", "prod", "max", "min", "avg", "mulsum"};
  const auto in = reinterpret_cast<std::uintptr_t>(call.in);
  const auto out = reinterpret_cast<std::uintptr_t>(call.out);
  const bool overlap = in < out + call.bytes_of(call.out_count) && out < in + call.bytes_of(call.in_count);
  std::set<std::string> values{std::string("collective=") + call.name,
                               std::string("type=") + kTypes.at(call.type),
                               overlap ? "placement=in-place" : "placement=out-of-place",
                               (in | out) % 16 == 0 ? "alignment=aligned" : "alignment=unaligned"};
  if (call.reduction)
    values.insert(std::string("reduction=") +
                  kReductions[std::min<std::size_t>(*call.reduction, kReductions.size() - 1)]);
  if (call.root)
    values.insert(*call.root == 0                         ? "root=first"
                  : *call.root == ranks_of(call.comm) - 1 ? "root=last"
                                                          : "root=middle");
  return values;
}

int calls_made = 0;
int calls_queued = 0;
std::vector<Call> receives;  ///< of the open group
const void* first_sent = nullptr;

bool conditions_hold(const Call& call) {
  const bool queued = calls_queued++ >= std::stoi(fault::setting("FAULT_QUEUED", "0"));
  if (++calls_made % std::stoi(fault::setting("FAULT_EVERY", "1")) != 0 || !queued) return false;
  const std::set<std::string> values = values_of(call);
  std::istringstream wanted(fault::setting("FAULT_VALUES"));
  for (std::string value; wanted >> value;) {
    if (!values.contains(value)) return false;
  }
  return call.bytes() <= std::stoull(fault::setting("FAULT_MAX_BYTES", "-1"));
}

/// Unlike a byte that is set, a flipped bit is wrong in any data. A graph cannot wait for it.
void flip_last_bit(char* out, std::size_t bytes, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  if (capture != cudaStreamCaptureStatusNone) return;
  unsigned char last = 0;
  cudaMemcpyAsync(&last, out + bytes - 1, 1, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  cudaMemsetAsync(out + bytes - 1, last ^ 0x40, 1, stream);
}

/// These stay on the stream, so that they work in a graph and between back-to-back calls.
void spoil_output(const std::string& kind, char* out, std::size_t bytes, cudaStream_t stream) {
  constexpr std::size_t kChunk = 1024;
  static char* const kept = [] {
    void* memory = nullptr;
    cudaMalloc(&memory, 2 * kChunk);
    return static_cast<char*>(memory);
  }();
  static bool has_kept = false;
  const auto copy = [&](char* to, const char* from) {
    cudaMemcpyAsync(to, from, kChunk, cudaMemcpyDeviceToDevice, stream);
  };
  if (kind == "last-byte") cudaMemsetAsync(out + bytes - 1, 0x7B, 1, stream);
  if (kind == "past-end") cudaMemsetAsync(out + bytes, 0, (16 - bytes % 16) % 16, stream);
  if (kind == "last-bit") flip_last_bit(out, bytes, stream);
  if (bytes < 2 * kChunk || (kind != "swap" && kind != "stale")) return;
  copy(kept + kChunk, out);
  if (kind == "swap") {
    copy(out, out + kChunk);
    copy(out + kChunk, kept + kChunk);
    return;
  }
  if (std::exchange(has_kept, true)) copy(out, kept);
  copy(kept, kept + kChunk);
}

ncclResult_t collective(const Call& call, const std::function<ncclResult_t(void* out)>& make) {
  void* const in = const_cast<void*>(call.in);
  std::string kind = fault::in_call(fault::setting("FAULT_CALL") == "any" ? "any" : call.name, call.bytes());
  if (!kind.empty() && !conditions_hold(call)) kind.clear();
  if (kind == "input") cudaMemsetAsync(in, 0x4B, sizeof(float), call.stream);
  fault::stop_if_asked(kind);
  if (kind == "error") return ncclInternalError;
  if (kind == "cut") cut_busiest_socket();
  if (kind == "drop") cudaMemsetAsync(in, 0, call.bytes_of(call.in_count), call.stream);
  const ncclResult_t result = make(kind == "skip" ? in : call.out);
  if (kind == "flip")
    spoil_element(call.out, call.stream, [](unsigned bits) { return bits ^ 1U << fault::kFlippedBit; });
  if (kind == "nan") spoil_element(call.out, call.stream, [](unsigned) { return 0x7FFFFFFFU; });
  if (!kind.empty())
    spoil_output(kind, static_cast<char*>(call.out), call.bytes_of(call.out_count), call.stream);
  return result;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  return REAL(ncclGetVersion)(version);
}
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return REAL(ncclGetUniqueId)(uniqueId);
}
const char* ncclGetErrorString(ncclResult_t result) {
  return REAL(ncclGetErrorString)(result);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  calls_queued = 0;
  return REAL(ncclCommGetAsyncError)(comm, asyncError);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  fault::stop_if_asked(fault::in_call("init"));
  return REAL(ncclCommInitRank)(comm, nranks, commId, rank);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const ncclResult_t result = REAL(ncclCommDestroy)(comm);
  fault::stop_if_asked(fault::in_call("teardown"));
  return result;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return REAL(ncclRedOpCreatePreMulSum)(op, scalar, datatype, residence, comm);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return collective(
      {"allreduce", sendbuff, recvbuff, count, count, datatype, comm, stream, op},
      [&](void* out) { return REAL(ncclAllReduce)(sendbuff, out, count, datatype, op, comm, stream); });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return collective(
      {"broadcast", sendbuff, recvbuff, count, count, datatype, comm, stream, {}, root},
      [&](void* out) { return REAL(ncclBroadcast)(sendbuff, out, count, datatype, root, comm, stream); });
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return collective(
      {"reduce", sendbuff, recvbuff, count, count, datatype, comm, stream, op, root},
      [&](void* out) { return REAL(ncclReduce)(sendbuff, out, count, datatype, op, root, comm, stream); });
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t all = sendcount * static_cast<std::size_t>(ranks_of(comm));
  return collective(
      {"allgather", sendbuff, recvbuff, sendcount, all, datatype, comm, stream},
      [&](void* out) { return REAL(ncclAllGather)(sendbuff, out, sendcount, datatype, comm, stream); });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  const std::size_t all = recvcount * static_cast<std::size_t>(ranks_of(comm));
  return collective({"reducescatter", sendbuff, recvbuff, all, recvcount, datatype, comm, stream, op},
                    [&](void* out) {
                      return REAL(ncclReduceScatter)(sendbuff, out, recvcount, datatype, op, comm, stream);
                    });
}

ncclResult_t ncclGroupStart() {
  return REAL(ncclGroupStart)();
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (first_sent == nullptr) first_sent = sendbuff;
  return REAL(ncclSend)(sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  receives.push_back({"sendrecv", nullptr, recvbuff, count, count, datatype, comm, stream});
  return REAL(ncclRecv)(recvbuff, count, datatype, peer, comm, stream);
}

/// Several receives are an alltoall, whose parts follow each other. A rank that only sends has no fault.
ncclResult_t ncclGroupEnd() {
  const std::vector<Call> parts = std::exchange(receives, {});
  const void* const sent = std::exchange(first_sent, nullptr);
  if (parts.empty()) return REAL(ncclGroupEnd)();
  Call call = parts[0];
  call.in = sent;
  call.in_count = call.out_count *= parts.size();
  if (parts.size() > 1) call.name = "alltoall";
  return collective(call, [](void*) { return REAL(ncclGroupEnd)(); });
}

}  // extern "C"
