#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "colldiag/logs/dumps/value_tree.hpp"
#include "colldiag/model/run.hpp"

namespace colldiag::logs {

/// What the entries of one place in the program have in common.
struct CallKind {
  std::uint32_t group = 0;
  std::string operation;   ///< without the backend
  std::int64_t count = 0;  ///< of input elements
  std::string type;
  std::string source;
  std::optional<int> peer;  ///< of a send or receive, within the group
  bool collective = true;
  bool gloo = false;
  std::vector<std::int64_t>
      coalesced_counts;  ///< with all_sizes: of each NCCL call that a coalesced one makes
};

/// One entry of a dump. It is small, since a job may leave ten million.
struct RecordedCall {
  std::int64_t created_ns = 0;
  std::uint32_t number = 0;
  std::uint32_t kind = 0;
  float lasted_s = -1;  ///< on the rank's own clock; negative if unknown
  bool timed = false;   ///< CUDA events measured that, and not the watchdog's polling
  bool finished = false;
  bool batched = false;  ///< it runs together with its neighbours
};

struct RankRecord {
  std::vector<RecordedCall> calls;
  bool knows_ends = true;  ///< Gloo retires a call that timed out like one that finished

  double timeout_s = 0;
  bool fresh = false;   ///< it was written just after its last call, so not for a timeout
  bool recent = false;  ///< the same, if writing it may have taken long
};

/// The dumps of PyTorch's Flight Recorder that one job left.
struct FlightRecords {
  /// By the start of a file.
  static bool is_dump(std::string_view head);

  /// Whether a dump has the same groups as those here, and is from the same hours.
  bool may_take(const ValueTree& dump) const;

  /// `written` is the file's time in seconds since 1970. Of two dumps of one rank, the later is kept. Throws
  /// InputError.
  void add(int rank, const ValueTree& dump, double written);

  Call describe(const RecordedCall& call) const;

  std::map<int, RankRecord> ranks;
  std::vector<CallGroup> groups;
  std::vector<CallKind> kinds;
  int world_size = 0;
  double last_call_s = 0;  ///< since 1970; 0 if no dump has a call
  bool all_sizes = false;  ///< also sends, receives and alltoalls have a kind for each size

 private:
  std::uint32_t group_named(std::string_view name, std::string_view description);
  void read_entry(const ValueTree& tree, ValueTree::Id entry, RankRecord& record);

  std::map<std::string, std::uint32_t, std::less<>> group_ids_;
  std::unordered_map<std::string, std::uint32_t> kind_ids_;
  std::map<std::int64_t, std::uint32_t> local_groups_;  ///< of the dump that is being read, by pg_id
  std::string key_;
};

/// Sorts dumps by job, since each job overwrites only some of those that the last one left in the same
/// folder.
class FlightDumps {
 public:
  /// See FlightRecords::all_sizes.
  explicit FlightDumps(bool all_sizes = false) : all_sizes_(all_sizes) {}

  /// The rank is the last number in `name`. Throws InputError.
  void add(const std::string& name, std::string_view bytes, double written);

  /// The dumps of the latest job that the logs can be of. The others are listed as not tested.
  std::optional<FlightRecords> take(Run& run) &&;

 private:
  bool all_sizes_;
  std::vector<FlightRecords> jobs_;
};

/// One rank's collectives in one group, one for each number, in order.
struct GroupHistory {
  int rank = 0;
  std::vector<const RecordedCall*> calls;
};

/// For each group, those of its members.
std::vector<std::vector<GroupHistory>> histories_of(const FlightRecords& records);

double quantile_of(std::vector<double> values, double share);

/// The first number at which the ranks made different calls, and when that was.
std::optional<std::pair<std::int64_t, CallMismatch>> first_mismatch(const FlightRecords& records,
                                                                    std::span<const GroupHistory> members);

/// The ranks that keep the others waiting. Clocks need not agree.
std::vector<Lateness> late_ranks(const FlightRecords& records, std::span<const GroupHistory> members);

/// A rank is also late for one group if it waits in another, which only the records of all of that one show.
void drop_lateness_in_part_seen(JobCalls& job);

/// What the dumps show, in a size that a report can hold.
JobCalls calls_of(FlightRecords records);

}  // namespace colldiag::logs
