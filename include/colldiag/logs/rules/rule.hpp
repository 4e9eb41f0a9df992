#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "colldiag/base/environment.hpp"
#include "colldiag/logs/pattern.hpp"
#include "colldiag/model/finding_id.hpp"

// What a file in configs/rules holds. docs/rules.md describes each key and value.

namespace colldiag::logs {

/// What a recognised line says about the job.
enum class Role {
  cause,      ///< it shows the fault that the rule's id names
  warning,    ///< the same, for a fault that the job outlives
  suspect,    ///< it could come from that fault, or from one of the alternatives
  hint,       ///< a suspect only where nothing better is known, since other faults bring the line about too
  symptom,    ///< a process died, stalled or lost a peer; the line does not say why
  error,      ///< it has the form of an error, and no more is known of it
  clue,       ///< no fault, but it can tell one cause from another
  noise,      ///< it is harmless, and no sign of work
  launch,     ///< a launcher or program starts
  restart,    ///< a launcher starts its workers again
  benchmark,  ///< a benchmark starts, which is judged apart from those before it
  ready,      ///< communication was set up
  step,       ///< work that has no counter
  finished,   ///< a framework or launcher says that the work is done
  closing,    ///< the same in words that a script may print whatever happened
  shutdown,   ///< a server was asked to stop
};
constexpr auto names_of(Role) {
  return std::array{"cause",  "warning", "suspect",   "hint",  "symptom", "error",    "clue",    "noise",
                    "launch", "restart", "benchmark", "ready", "step",    "finished", "closing", "shutdown"};
}

/// The part that a line plays in a failure, whatever its cause.
enum class Form {
  fault,
  exception,      ///< one of the program's, of which only the type is known
  library_error,  ///< a library returned an error, and the line does not say why
  mention,        ///< it only holds a word such as "error"
  timeout,        ///< a victim's: it waited for other ranks
  lost_peer,      ///< a victim's: another process closed its connection
  wrapper,        ///< it passes on an error that another line shows
  death,          ///< a process ended without an error of its own
  exit,           ///< a launcher says that a process failed
  cancellation,
};
constexpr auto names_of(Form) {
  return std::array{"fault",     "exception", "library-error", "mention", "timeout",
                    "lost-peer", "wrapper",   "death",         "exit",    "cancellation"};
}

/// What must follow a line to show that the job outlived it.
enum class Recovery { work, progress, never };
constexpr auto names_of(Recovery) {
  return std::array{"work", "progress", "never"};
}

/// What a line is about. Only rules about the machine or its kernel apply to a system log.
enum class Scope { job, machine, kernel };
constexpr auto names_of(Scope) {
  return std::array{"job", "machine", "kernel"};
}

/// The verdict on a job that shows this symptom and no other.
enum class VerdictIfAlone { fail, warn, pass };
constexpr auto names_of(VerdictIfAlone) {
  return std::array{"fail", "warn", "pass"};
}

/// What the code asks rules for. A rule without phrases is raised by the reader of its fact.
enum class Fact {
  none,
  exception,
  unfinished_traceback,
  mpi_help,
  first_to_fail,
  interface,
  loopback_address,
  network,
  setting,
  nccl_version,
  nccl_built_for,
  init_started,
  rendezvous_started,
  rendezvous_done,
  unfinished_table,
  wrong_values,
  disabled_transport_used,
  system_report,
  known_software,
  gpudirect,
  unusable_rdma,
  separate_benchmarks,
  nvlink_states,
  port_state,
  pci_excerpt,  ///< a PciListing that holds the device is judged instead
};
constexpr auto names_of(Fact) {
  return std::array{"none",
                    "exception",
                    "unfinished-traceback",
                    "mpi-help",
                    "first-to-fail",
                    "interface",
                    "loopback-address",
                    "network",
                    "setting",
                    "nccl-version",
                    "nccl-built-for",
                    "init-started",
                    "rendezvous-started",
                    "rendezvous-done",
                    "unfinished-table",
                    "wrong-values",
                    "disabled-transport-used",
                    "system-report",
                    "known-software",
                    "gpudirect",
                    "unusable-rdma",
                    "separate-benchmarks",
                    "nvlink-states",
                    "port-state",
                    "pci-excerpt"};
}

/// What becomes of the fixes that the catalog has for a finding's id.
enum class UsualFixes { dropped, kept, kept_but_settings };
constexpr auto names_of(UsualFixes) {
  return std::array{"dropped", "kept", "kept-but-settings"};
}

struct RuleFix {
  std::string action;
  std::string command;
  Settings settings;
  bool on_hosts = false;  ///< it is carried out on the finding's hosts
};

/// Patterns by the name of a record's field. All must match.
using Condition = std::map<std::string, Pattern>;

struct Advice {
  FindingId finding;
  std::vector<Condition> when;  ///< one must hold, if there are any
  std::vector<RuleFix> fixes;
  UsualFixes usual_fixes = UsualFixes::dropped;
  std::string next;
  std::string summary;
  std::string example;  ///< a log that gets this advice, if no rule's example does
};

/// One form of log message.
struct Rule {
  std::string name;   ///< "<finding id>/<form>"
  std::string place;  ///< "<file>:<line>"
  Role role = Role::cause;
  Form form = Form::fault;
  Scope scope = Scope::job;
  Recovery recovery = Recovery::work;
  VerdictIfAlone alone = VerdictIfAlone::fail;
  Fact fact = Fact::none;
  FindingId finding;    ///< empty if the line is no fault, or if its Xid decides which fault it is
  std::string phrases;  ///< separated by '|'
  Pattern pattern;
  Pattern unless;
  Pattern then;
  std::string summary;
  std::string next;
  std::vector<FindingId> alternatives;
  FindingId causes;
  FindingId supports;         ///< a clue is quoted under this finding
  bool names_printer = true;  ///< the process that prints the line is the one that it is about
  bool any_program = false;   ///< any program may print it, so it does not show that a file is a job's log
  std::vector<int> cuda_codes;
  Values values;  ///< as if the pattern had captured them
  std::vector<Advice> advice;
  std::string source;
  std::vector<std::string> examples;
  std::vector<std::string> healthy;

  /// For a line that holds one of the phrases.
  bool matches(std::string_view line) const {
    return (pattern.empty() || pattern.found_in(line)) && (unless.empty() || !unless.found_in(line));
  }

  /// Whether only the form of the error is known.
  bool is_unnamed() const { return role == Role::error || form == Form::exception; }
};

/// A library, by what gives its messages away.
struct Component {
  std::string name;
  Pattern pattern;
};

}  // namespace colldiag::logs
