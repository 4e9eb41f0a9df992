#pragma once

#include <nccl.h>

#include <climits>
#include <string>

#include "colldiag/base/library.hpp"
#include "colldiag/model/facts.hpp"

namespace colldiag::worker {

inline constexpr int kOldestNccl = 21000;

/// The ncclConfig_t of NCCL 2.18, which later versions accept. INT_MIN leaves a value to NCCL.
struct NcclConfig {
  std::size_t size = sizeof(NcclConfig);
  unsigned magic = 0xCAFEBEEF;
  unsigned version = 21800;
  int blocking = INT_MIN;
  int cga_cluster_size = INT_MIN;
  int min_ctas = INT_MIN;
  int max_ctas = INT_MIN;
  const char* net_name = nullptr;
  int split_share = INT_MIN;
};

/// NCCL, loaded at run time. Functions that a version lacks are null.
class NcclApi {
 public:
  /// A source that this rank does not have leaves the choice to the loader.
  explicit NcclApi(NcclSource source);

  /// Path and version, or why the library cannot be used.
  NcclLibrary describe() const;

  /// Throws Failure, naming the call and NCCL's error.
  void check(ncclResult_t result, const char* call) const;

 private:
  NcclSource source_;
  Library library_;

 public:
  decltype(ncclGetUniqueId)* const get_unique_id = COLLDIAG_FIND(library_, ncclGetUniqueId);
  decltype(ncclCommInitRank)* const comm_init_rank = COLLDIAG_FIND(library_, ncclCommInitRank);
  decltype(ncclCommDestroy)* const comm_destroy = COLLDIAG_FIND(library_, ncclCommDestroy);
  decltype(ncclCommGetAsyncError)* const get_async_error = COLLDIAG_FIND(library_, ncclCommGetAsyncError);
  decltype(ncclGroupStart)* const group_start = COLLDIAG_FIND(library_, ncclGroupStart);
  decltype(ncclGroupEnd)* const group_end = COLLDIAG_FIND(library_, ncclGroupEnd);
  decltype(ncclAllReduce)* const all_reduce = COLLDIAG_FIND(library_, ncclAllReduce);
  decltype(ncclBroadcast)* const broadcast = COLLDIAG_FIND(library_, ncclBroadcast);
  decltype(ncclReduce)* const reduce = COLLDIAG_FIND(library_, ncclReduce);
  decltype(ncclAllGather)* const all_gather = COLLDIAG_FIND(library_, ncclAllGather);
  decltype(ncclReduceScatter)* const reduce_scatter = COLLDIAG_FIND(library_, ncclReduceScatter);
  decltype(ncclSend)* const send = COLLDIAG_FIND(library_, ncclSend);
  decltype(ncclRecv)* const receive = COLLDIAG_FIND(library_, ncclRecv);
  decltype(ncclRedOpCreatePreMulSum)* const create_premul_sum =
      COLLDIAG_FIND(library_, ncclRedOpCreatePreMulSum);

  // From NCCL 2.18 and 2.19, so the header in use may lack them.
  ncclResult_t (*const comm_split)(ncclComm_t, int, int, ncclComm_t*, NcclConfig*) =
      library_.find<std::remove_pointer_t<decltype(comm_split)>>("ncclCommSplit");
  ncclResult_t (*const mem_alloc)(void**, std::size_t) =
      library_.find<std::remove_pointer_t<decltype(mem_alloc)>>("ncclMemAlloc");
  ncclResult_t (*const mem_free)(void*) =
      library_.find<std::remove_pointer_t<decltype(mem_free)>>("ncclMemFree");
  ncclResult_t (*const comm_register)(ncclComm_t, void*, std::size_t, void**) =
      library_.find<std::remove_pointer_t<decltype(comm_register)>>("ncclCommRegister");
  ncclResult_t (*const comm_deregister)(ncclComm_t, void*) =
      library_.find<std::remove_pointer_t<decltype(comm_deregister)>>("ncclCommDeregister");
};

}  // namespace colldiag::worker
