#pragma once

#include <string>
#include <thread>
#include <vector>

#include "colldiag/base/fd.hpp"

namespace colldiag::run {

/// Shows the other ranks of this host that this one is running. MPI's start and PMI's barrier wait for every
/// rank, and do not say for which.
class Presence {
 public:
  Presence(std::string job, int rank);

  struct LocalRanks {
    std::vector<int> running;
    std::vector<int> frozen;  ///< they have started, and do not answer
  };

  /// Asks the ranks of this host, among ranks 0 to `size` - 1.
  LocalRanks ping_local_ranks(int size) const;

 private:
  std::string name_of_rank(int rank) const;

  std::string job_;
  Fd listener_;
  std::jthread answering_;
};

}  // namespace colldiag::run
