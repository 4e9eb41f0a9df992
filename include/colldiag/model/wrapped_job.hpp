#pragma once

/// What `colldiag run` knows of the job because it started it.

#include <optional>
#include <string>
#include <vector>

#include "colldiag/model/finding.hpp"

namespace colldiag {

/// The command that one `colldiag run` started.
struct WrappedCommand {
  std::string host;
  std::optional<int> status;   ///< as wait(2) gives it; nothing while it runs
  double ended_s = 0;          ///< since 1970
  int signal = 0;              ///< the first that asked colldiag to end
  bool out_of_memory = false;  ///< the kernel killed a process of its control group for that
  /// The first failure in its own output, for a rank 0 that may not read that.
  std::optional<FindingId> finding;
  Kind kind = Kind::symptom;
  std::optional<int> rank;  ///< if mpirun started one for each
  /// If it exited with 0, though its output shows that a launcher's job failed: why that did.
  std::optional<FindingId> ignored_failure;
  COLLDIAG_FIELDS(host, status, ended_s, signal, out_of_memory, finding, kind, rank, ignored_failure)
};

/// The subject of the warning about a command's `ignored_failure`.
inline constexpr const char* kIgnoredFailure = "ignored failure";

/// The check that follows a failure of the job for which hosts are suspected.
struct Retest {
  std::vector<std::string> suspects;
  std::string skipped;              ///< why it did not run
  std::vector<std::string> failed;  ///< the hosts that it convicts
  std::vector<Finding> findings;
  COLLDIAG_FIELDS(suspects, skipped, failed, findings)
};

struct WrappedJob {
  std::string id;  ///< the scheduler's
  std::string command;
  Settings versions;  ///< of the software, by name
  bool started = false;
  bool stopped = false;  ///< by --on-stuck stop
  std::vector<WrappedCommand> commands;
  std::string host;                            ///< that wrote the report
  int hosts = 1;                               ///< on which colldiag was started
  std::vector<std::string> unreachable_hosts;  ///< which stopped acknowledging that one's packets
  std::vector<Finding> warnings;               ///< of the check before the job
  std::optional<Retest> retest;
  COLLDIAG_FIELDS(id, command, versions, started, stopped, commands, host, hosts, unreachable_hosts, warnings,
                  retest)

  /// Whether a command has ended with an error or a signal.
  bool has_failed() const;

  /// Whether some command has ended with exit code 0, and none has failed or was stopped.
  bool has_succeeded() const;
};

}  // namespace colldiag
