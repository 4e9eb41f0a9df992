#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "adapter.hpp"

namespace fake_verbs {

/// Completions come out in the order in which they were added, and none before it is due.
class Completions : public ibv_cq {
 public:
  explicit Completions(const ibv_cq& fields) : ibv_cq(fields) {}

  void add(const ibv_wc& completion, Clock::time_point due = {});
  int poll(std::span<ibv_wc> done);

 private:
  std::mutex mutex_;
  std::deque<std::pair<ibv_wc, Clock::time_point>> entries_;
};

}  // namespace fake_verbs
