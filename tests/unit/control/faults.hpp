#pragma once

/// Faults for ranks that are threads of this program. It defines poll() and send() itself, and tells a
/// thread's rank by the thread's name, which the threads that it starts inherit.

#include <vector>

namespace colldiag::test {

enum class Moment { start, before_job, in_job, after_job };
enum class Fault { none, absent, frozen, killed, cut_off };

struct RankPlan {
  double start_delay_s = 0;
  int send_delay_ms = 0;
  Fault fault = Fault::none;
  Moment from = Moment::start;
};

/// No rank's thread may run meanwhile.
void plant(std::vector<RankPlan> plans);

void become_rank(int rank);
void enter(Moment moment);

/// Lets the frozen and killed ranks run on.
void thaw();

}  // namespace colldiag::test
