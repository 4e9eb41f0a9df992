#pragma once

/// Only the process that registered memory touches it: the kernel lets no other reach what CUDA has mapped.

#include <infiniband/verbs.h>

#include <span>
#include <vector>

namespace fake_verbs {

using Bytes = std::vector<char>;
using Pieces = std::span<const ibv_sge>;

std::size_t length_of(Pieces pieces);

/// Appends the pieces' bytes. False if one is not in a region of the domain that has its key and this access.
bool gather(const ibv_pd* domain, Pieces pieces, unsigned access, Bytes& bytes);

/// Fills the pieces in ascending order of address, since a receiver may poll a message's last word.
bool scatter(const ibv_pd* domain, Pieces pieces, unsigned access, std::span<const char> bytes);

}  // namespace fake_verbs
