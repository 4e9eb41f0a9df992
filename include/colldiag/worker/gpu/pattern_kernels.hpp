#pragma once

#include <cuda_runtime_api.h>

#include "colldiag/worker/sweep/span.hpp"

namespace colldiag::worker {

/// These only enqueue. Buffers are device memory, aligned to an element; whole groups at multiples of 16
/// bytes are quicker.
cudaError_t enqueue_fill(std::byte* buffer, const Span& span, Filling filling, cudaStream_t stream);

/// Adds the wrong elements to `tally`, which is device memory.
cudaError_t enqueue_compare(const std::byte* buffer, const Span& span, Tally* tally, cudaStream_t stream);

}  // namespace colldiag::worker
