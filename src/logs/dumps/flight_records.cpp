#include "colldiag/logs/dumps/flight_records.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <utility>

#include "colldiag/base/error.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/origin.hpp"
#include "colldiag/logs/pattern.hpp"

namespace colldiag::logs {
namespace {

using TreeId = ValueTree::Id;

std::string_view short_text(const ValueTree& tree, TreeId value) {
  return tree.text(value).substr(0, 200);
}

struct EntryFields {
  TreeId group = 0, name = 0, number = 0, created = 0, completed = 0, duration = 0, sizes = 0, types = 0,
         state = 0, retired = 0, p2p = 0, frames = 0, timeout = 0, local_group = 0;
};

EntryFields fields_of(const ValueTree& tree, TreeId entry) {
  static constexpr std::pair<std::string_view, TreeId EntryFields::*> kFields[] = {
      {"process_group", &EntryFields::group},
      {"pg_id", &EntryFields::local_group},
      {"profiling_name", &EntryFields::name},
      {"collective_seq_id", &EntryFields::number},
      {"seq_id", &EntryFields::number},
      {"time_created_ns", &EntryFields::created},
      {"time_discovered_completed_ns", &EntryFields::completed},
      {"duration_ms", &EntryFields::duration},
      {"input_sizes", &EntryFields::sizes},
      {"input_dtypes", &EntryFields::types},
      {"state", &EntryFields::state},
      {"retired", &EntryFields::retired},
      {"is_p2p", &EntryFields::p2p},
      {"frames", &EntryFields::frames},
      {"timeout_ms", &EntryFields::timeout}};
  EntryFields fields;
  tree.each_member(entry, [&](std::string_view key, TreeId value) {
    for (const auto& [name, field] : kFields) {
      if (key == name) fields.*field = value;
    }
  });
  return fields;
}

/// The first two elements of a list.
std::array<std::string_view, 2> leading_texts(const ValueTree& tree, TreeId list) {
  std::array<std::string_view, 2> texts;
  std::size_t at = 0;
  tree.each(list, [&](TreeId value) {
    if (at < texts.size()) texts[at++] = short_text(tree, value);
  });
  return texts;
}

std::int64_t tensor_elements(const ValueTree& tree, TreeId shape) {
  std::uint64_t product = 1;
  tree.each(shape, [&](TreeId extent) { product *= static_cast<std::uint64_t>(tree.integer(extent)); });
  return static_cast<std::int64_t>(product);
}

std::int64_t element_count(const ValueTree& tree, TreeId sizes) {
  std::uint64_t total = 0;
  tree.each(sizes, [&](TreeId shape) { total += static_cast<std::uint64_t>(tensor_elements(tree, shape)); });
  return static_cast<std::int64_t>(total);
}

/// The innermost frame of the program itself; failing that, the innermost outside PyTorch.
TreeId own_frame(const ValueTree& tree, TreeId frames) {
  TreeId own = ValueTree::kNone;
  TreeId outside = ValueTree::kNone;
  tree.each(frames, [&](TreeId frame) {
    if (own != ValueTree::kNone) return;
    const std::string_view file = short_text(tree, tree.member(frame, "filename"));
    if (contains(file, "/torch/")) return;
    if (!is_library_file(file)) own = frame;
    if (outside == ValueTree::kNone) outside = frame;
  });
  return own != ValueTree::kNone ? own : outside;
}

/// "[0, 1, 2]".
std::vector<int> listed_ranks(std::string_view text) {
  std::vector<int> ranks;
  for (const std::string& word : split(text, "[], ")) {
    if (const auto rank = parse_rank(word)) ranks.push_back(*rank);
  }
  return ranks;
}

struct DumpGroup {
  std::string name;
  std::string description;
  std::vector<int> ranks;
  std::optional<std::int64_t> local_id;
};

/// PyTorch 2.3 gives no names, and numbers the groups within each process. Their members tell them apart.
std::vector<DumpGroup> groups_in(const ValueTree& tree) {
  const TreeId configs = tree.member(tree.root(), "pg_config");
  std::vector<DumpGroup> groups;
  std::map<std::vector<int>, int> with_members;
  std::optional<TreeId> key;
  tree.each(tree.type(configs) == ValueTree::Type::dict ? configs : ValueTree::kNone, [&](TreeId config) {
    if (!key) {
      key = config;
      return;
    }
    const TreeId name = *std::exchange(key, std::nullopt);
    if (tree.type(config) != ValueTree::Type::list) {
      groups.push_back({std::string(short_text(tree, name)),
                        std::string(short_text(tree, tree.member(config, "desc"))),
                        listed_ranks(tree.text(tree.member(config, "ranks")))});
      return;
    }
    DumpGroup& group = groups.emplace_back(DumpGroup{.local_id = tree.integer(name)});
    tree.each(config, [&](TreeId member) {
      if (const auto rank = parse_rank(std::to_string(tree.integer(member, -1))))
        group.ranks.push_back(*rank);
    });
    const int repeats = with_members[group.ranks]++;
    group.name = fmt::format("of ranks {}{}", format_ranges(group.ranks),
                             repeats > 0 ? fmt::format(" ({})", repeats + 1) : "");
  });
  return groups;
}

double last_call_in(const ValueTree& tree) {
  TreeId last = ValueTree::kNone;
  tree.each(tree.member(tree.root(), "entries"), [&](TreeId entry) { last = entry; });
  return static_cast<double>(std::max<std::int64_t>(tree.integer(tree.member(last, "time_created_ns")), 0)) /
         1e9;
}

std::int64_t latest_time(const RankRecord& record) {
  return record.calls.empty() ? 0 : record.calls.back().created_ns;
}

/// PyTorch can take seconds to write a dump, while the job goes on.
constexpr double kSlowWriteS = 10;

/// How long a running job may be found waiting: a few times a gap between calls that recurs.
double ordinary_wait_s(const RankRecord& record) {
  std::vector<std::int64_t> gaps(3);
  for (std::size_t at = 1; at < record.calls.size(); ++at)
    gaps.push_back(record.calls[at].created_ns - record.calls[at - 1].created_ns);
  std::ranges::nth_element(gaps, gaps.begin() + 2, std::greater{});
  return 1 + 3 * static_cast<double>(gaps[2]) / 1e9;
}

}  // namespace

bool FlightRecords::is_dump(std::string_view head) {
  constexpr std::array kKeys{"pg_config",        "pg_status",       "collective_seq_id",
                             "comm_lib_version", "nccl_comm_state", "profiling_name"};
  const bool is_pickle = head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  if (!is_pickle && !trim(head).starts_with('{')) return false;
  return std::ranges::any_of(kKeys, [&](const char* key) {
    return contains(head, is_pickle ? std::string(key) : fmt::format("\"{}\"", key));
  });
}

std::uint32_t FlightRecords::group_named(std::string_view name, std::string_view description) {
  if (const auto known = group_ids_.find(name); known != group_ids_.end()) return known->second;
  groups.push_back({printable(name), description == "undefined" ? "" : printable(description)});
  return group_ids_[std::string(name)] = static_cast<std::uint32_t>(groups.size() - 1);
}

bool FlightRecords::may_take(const ValueTree& dump) const {
  // Longer than a timeout, and than clocks differ.
  constexpr double kSameJobS = 3 * 3600;
  const double last_s = last_call_in(dump);
  return (last_s == 0 || last_call_s == 0 || std::abs(last_s - last_call_s) < kSameJobS) &&
         std::ranges::all_of(groups_in(dump), [&](const DumpGroup& group) {
           const auto known = group_ids_.find(group.name);
           return known == group_ids_.end() || !groups[known->second].complete || group.ranks.empty() ||
                  groups[known->second].ranks == group.ranks;
         });
}

void FlightRecords::read_entry(const ValueTree& tree, TreeId entry, RankRecord& record) {
  const EntryFields fields = fields_of(tree, entry);
  const std::string_view name = short_text(tree, fields.name);
  if (name.empty()) throw InputError("it has an entry without a profiling_name");
  const auto [group_name, description] = leading_texts(tree, fields.group);
  const auto local = local_groups_.find(tree.integer(fields.local_group, -1));
  const std::uint32_t group =
      local != local_groups_.end() ? local->second : group_named(group_name, description);
  const std::int64_t count = element_count(tree, fields.sizes);
  const std::string_view type = leading_texts(tree, fields.types)[0];
  const TreeId frame = own_frame(tree, fields.frames);
  const std::string_view file = short_text(tree, tree.member(frame, "filename"));
  const std::int64_t line = tree.integer(tree.member(frame, "line"));
  const std::string_view operation = name.substr(name.find(':') + 1);
  const bool is_p2p =
      tree.integer(fields.p2p) != 0 || operation.starts_with("send") || operation.starts_with("recv");
  // The sizes of these differ from call to call, and would make each one a kind of its own.
  const bool sizes_vary =
      !all_sizes && (is_p2p || contains(operation, "to_all") || contains(operation, "toall"));
  const bool is_gloo = name.starts_with("gloo:");

  key_.clear();
  fmt::format_to(std::back_inserter(key_), "{} {} {} {} {} {} {}", group, name, sizes_vary ? 0 : count, type,
                 file, line, is_p2p);
  std::vector<std::int64_t> coalesced_counts;
  if (all_sizes && operation.ends_with("coalesced")) {
    tree.each(fields.sizes, [&](TreeId shape) {
      fmt::format_to(std::back_inserter(key_), " {}",
                     coalesced_counts.emplace_back(tensor_elements(tree, shape)));
    });
  }
  const auto [known, is_new] = kind_ids_.try_emplace(key_, static_cast<std::uint32_t>(kinds.size()));
  if (is_new) {
    static const Pattern peer(R"(^(?:send|recv) \d+(?:->|<-)(\d+))");
    kinds.push_back({group, printable(operation.substr(0, operation.find(' '))), sizes_vary ? 0 : count,
                     printable(type), file.empty() ? "" : printable(fmt::format("{}:{}", file, line)),
                     parse_rank(peer.first_group(operation)), !is_p2p, is_gloo, std::move(coalesced_counts)});
  }

  RecordedCall call{.created_ns = std::max<std::int64_t>(tree.integer(fields.created), 0),
                    .number = static_cast<std::uint32_t>(tree.integer(fields.number)),
                    .kind = known->second,
                    .finished = is_gloo || tree.text(fields.state) == "completed"};
  const std::int64_t completed = tree.integer(fields.completed);
  if (const auto duration = tree.real(fields.duration); duration && *duration >= 0 && *duration < 1e9) {
    call.lasted_s = static_cast<float>(*duration / 1e3);
    call.timed = true;
  } else if (completed > call.created_ns && tree.integer(fields.retired) != 0) {
    call.lasted_s = static_cast<float>(completed - call.created_ns) / 1e9F;
  }
  // The calls of a batch never finish by themselves: the entry that closes the batch stands for them.
  if (contains(operation, "coalesced")) {
    for (std::size_t at = record.calls.size(); at-- > 0;) {
      RecordedCall& earlier = record.calls[at];
      const CallKind& kind = kinds[earlier.kind];
      if (earlier.finished || earlier.batched || kind.group != group ||
          contains(kind.operation, "coalesced") || (kind.collective && earlier.number != call.number))
        break;
      earlier.finished = call.finished;
      earlier.batched = true;
    }
  }

  record.knows_ends = record.knows_ends && !is_gloo;
  record.timeout_s = static_cast<double>(tree.integer(fields.timeout, 600000)) / 1e3;
  record.calls.push_back(call);
}

void FlightRecords::add(int rank, const ValueTree& dump, double written) {
  local_groups_.clear();
  for (DumpGroup& read : groups_in(dump)) {
    for (const int member : read.ranks) world_size = std::max(world_size, member + 1);
    // Gloo's groups overwrite one another under an empty name.
    if (read.name.empty()) continue;
    const std::uint32_t id = group_named(read.name, read.description);
    if (read.local_id) local_groups_[*read.local_id] = id;
    if (groups[id].complete) continue;
    groups[id].complete = !read.ranks.empty();
    groups[id].ranks = std::move(read.ranks);
  }
  RankRecord record;
  dump.each(dump.member(dump.root(), "entries"), [&](TreeId entry) { read_entry(dump, entry, record); });
  last_call_s = std::max(last_call_s, last_call_in(dump));
  record.calls.shrink_to_fit();
  const double age_s = std::abs(written - static_cast<double>(latest_time(record)) / 1e9);
  const double wait_s = ordinary_wait_s(record);
  record.fresh = age_s < std::min(record.timeout_s / 2, wait_s);
  record.recent = age_s < std::min(record.timeout_s / 2, wait_s + kSlowWriteS);
  world_size = std::max(world_size, rank + 1);
  RankRecord& kept = ranks[rank];
  if (latest_time(record) >= latest_time(kept)) kept = std::move(record);
}

Call FlightRecords::describe(const RecordedCall& call) const {
  const CallKind& kind = kinds[call.kind];
  const CallGroup& group = groups[kind.group];
  Call described{.group = group.name,
                 .number = kind.collective ? call.number : 0,
                 .operation = kind.operation,
                 .source = kind.source};
  if (call.batched && !kind.collective) described.operation = "batched " + kind.operation;
  if (kind.count > 0) described.data = fmt::format("{} x {}", kind.count, kind.type);
  if (kind.peer && group.complete && *kind.peer < std::ssize(group.ranks))
    described.peer = group.ranks[static_cast<std::size_t>(*kind.peer)];
  return described;
}

}  // namespace colldiag::logs
