#pragma once

#include <map>

#include <mutex>
#include <set>
#include <thread>
#include "colldiag/model/report.hpp"
#include "colldiag/run/handshake.hpp"
#include "colldiag/run/job_tracker.hpp"
#include "colldiag/run/runner.hpp"

namespace colldiag::run {

/// A connection to each rank's supervisor, by rank.
using Links = std::map<int, Link>;

/// Tells the supervisors to exit, and how the run ended.
void dismiss(Links& links, std::string_view final_message);

/// A rank is lost once it has left this many pings unanswered, and rank 0 once it has left out as many.
inline constexpr int kPingsUntilLost = 6;

/// The key of the pings to the one rank that writes the report should rank 0 stop.
inline constexpr const char* kDeputy = "deputy";

/// The Runner over real supervisors.
class Cluster final : public Runner {
 public:
  /// Waits for each supervisor's facts. Ranks below `own_ranks` are threads of this process. A thread pings
  /// the supervisors every `ping_s`, whatever the caller does.
  Cluster(Links&& links, int own_ranks, Deadline deadline, double ping_s);

  /// The facts that the ranks sent, in order of rank. Can be called once.
  std::vector<RankFacts> take_facts() { return std::move(facts_); }

  /// Says which ranks run another build of colldiag; empty if none does. No job can run with them.
  std::string build_mismatch() const;

  /// The ranks that were connected and have stopped answering.
  std::vector<int> lost_ranks() const;

  /// Those of them whose connection carried a message that failed authentication.
  const std::vector<int>& altered_ranks() const { return altered_; }

  /// What ranks would not do, each in a sentence.
  const std::set<std::string>& refusals() const { return refusals_; }

  /// Waits until every rank has answered a new ping or is lost. Gives those that had done neither when the
  /// run was cut short.
  std::vector<int> silent_ranks();

  /// This process was silent for so long that the deputy has written the report.
  bool replaced() const { return replaced_; }

  /// Ends the cluster; see run::dismiss().
  void dismiss(std::string_view final_message);

  JobId start(Job job) override;
  void await_ready(JobId job) override;
  void give_turn(JobId job, int choice) override;
  void release(JobId job) override;
  JobResult finish(JobId job) override;
  std::vector<int> live_ranks() const override;
  std::vector<int> unreachable_ranks() const override;
  Deadline deadline() const override { return deadline_; }
  std::string cut_short() const override { return cut_short_; }

 private:
  struct Peer {
    LineStream stream;
    std::string host;
    int local_rank = 0;
    bool lost = false;
    bool unreachable = false;
    bool greeted = false;
    int unanswered = 0;  ///< pings since it last sent anything
    bool answered = true;
  };

  void send(int rank, const Message& message);
  void receive(int rank, const Message& message);
  void read_messages(int rank, Peer& peer);
  void ping_all(const std::string& body);
  void keep_pinging(const std::stop_token& stop, double ping_s);
  void stop_everything(const std::string& why, double grace_s);
  void pump();
  void pump_until(const std::function<bool()>& done);

  std::recursive_mutex streams_;  ///< guards what the pinging thread uses of the peers
  std::map<int, Peer> peers_;
  int own_ranks_;
  bool all_authenticated_ = true;
  bool replaced_ = false;
  std::vector<int> altered_;
  std::set<std::string> refusals_;
  AwakeClock clock_;
  std::vector<RankFacts> facts_;
  std::map<std::string, std::vector<int>> other_builds_;  ///< ranks, by build
  std::map<JobId, JobTracker> jobs_;
  int next_job_ = 1;
  Deadline deadline_;
  std::string cut_short_;
  std::optional<Deadline> kill_deadline_;  ///< once cut short, how long killed workers are waited for
  std::jthread pinging_;
};

}  // namespace colldiag::run
