#include "colldiag/logs/scanner.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "colldiag/base/secrets.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/logs/counters.hpp"
#include "colldiag/logs/event_store.hpp"
#include "colldiag/logs/job_facts.hpp"
#include "colldiag/logs/line_cleaner.hpp"
#include "colldiag/logs/line_splitter.hpp"
#include "colldiag/logs/link_states.hpp"
#include "colldiag/logs/lspci_reader.hpp"
#include "colldiag/logs/mpi_help.hpp"
#include "colldiag/logs/system_log.hpp"
#include "colldiag/logs/table_reader.hpp"
#include "colldiag/logs/tracebacks.hpp"

namespace colldiag::logs {
namespace {

/// The owners of phrases in the index. The readers of JobFacts follow these, and the rules follow them.
enum Owner : std::size_t {
  kTraceback,
  kDevice,
  kLibraryLine,
  kTableHeading,
  kTableRow,
  kWaitLine,
  kMpiHelp,
  kLinkStates,
  kFirstFactReader
};

/// A launcher prints no more than these before its ranks have met.
constexpr std::uint64_t kLinesOfALauncher = 6;

using Hits = std::span<const PhraseFinder::Hit>;
using Part = Tracebacks::Part;

std::optional<std::size_t> position_of(Owner owner, Hits hits) {
  const auto hit = std::ranges::find(hits, owner, &PhraseFinder::Hit::owner);
  return hit == hits.end() ? std::nullopt : std::optional(hit->position);
}

/// "frame #3: ...", and the frames of UCX, Open MPI and glog. They name functions such as "ncclSystemError".
bool is_native_frame(std::string_view line) {
  static const Pattern form(R"(frame #\d+: |(?:^|[\]:]) *(?:\d+ |@) +0x[\da-f]{8,} |\] \[ ?\d+\] \S+\[0x)");
  return (contains(line, "0x") || contains(line, "frame #")) && form.found_in(line.substr(0, 400));
}

}  // namespace

std::vector<std::string_view> reader_phrases() {
  std::vector<std::string_view> lists{
      Tracebacks::kPhrases,     DeviceOutline::kPhrases, "NCCL INFO|frame #", TableReader::kHeadingPhrases,
      TableReader::kRowPhrases, WaitLines::kPhrases,     MpiHelp::kPhrases,   LinkStates::kPhrases};
  for (const JobFacts::Reader& reader : JobFacts::readers()) lists.push_back(reader.phrases);
  return lists;
}

struct Scanner::State {
  State(std::string_view name, const RuleSet& rule_set)
      : rules(rule_set), source(printable(name)), events(source) {}

  void join_halves(std::string_view message);
  void read_message(std::string_view message);
  bool read_facts(const Line& line, Hits hits);
  const Rule* find_rule(const Line& line, Hits hits, std::size_t& position);
  void apply(const Rule& rule, const Line& line, std::size_t position, const Part& part);
  void record(const Rule& rule, const Line& line, std::size_t position, const Part& part);
  bool read_continuation(const Line& line);
  bool read_output(const Line& line);
  void note_row(const std::optional<Point>& row, const Line& line);
  void note_boundary(Timeline::Boundary boundary);
  void finish_pci_listings();
  std::uint64_t message_start(const Origin& origin, const Line& line);

  const RuleSet& rules;
  const std::size_t first_rule = kFirstFactReader + JobFacts::readers().size();
  std::string source;
  Placement placement;
  EventStore events;
  Timeline& timeline = events.timeline();
  JobFacts facts{rules, placement, events};
  LogSummary& summary = facts.summary();
  Tracebacks tracebacks;
  MpiHelp mpi_help;
  Counters counters;
  DeviceOutline outline;
  LinkStates links;
  LspciReader lspci;
  /// Lines of a PCI tree that rules match. They count if it turns out to hold no GPU.
  std::vector<std::tuple<const Rule*, std::string, std::uint64_t>> held;
  TableReader tables;
  WaitLines waits;
  JobSpan span;
  std::uint64_t line_number = 0;
  std::optional<double> given_time;
  std::pair<std::string, std::uint64_t> last_launch;  ///< its line, until a rank has printed something
  bool is_system_report = false;
  std::uint64_t unread_output = 0;
  std::string first_half;

  PhraseFinder phrases{rules.index()};
  const Rule* continued_rule = nullptr;
  int continuation_lines_left = 0;
  std::uint64_t line_below_heading = 0;
  /// The first and the last line of the warnings that each process last printed in a row.
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> messages;
  LineCleaner cleaner{[this](std::string_view message) { join_halves(message); }};
  LineSplitter splitter{[this](std::string_view line, std::uint64_t number) {
    line_number = number;
    cleaner.clean(line);
  }};
};

/// Open MPI 5 breaks its notice of a signal between the rank and the signal's number.
void Scanner::State::join_halves(std::string_view message) {
  if (!first_half.empty() && message.starts_with("signal "))
    return read_message(std::exchange(first_half, {}).append(" ").append(message));
  if (message.ends_with(" exited on")) first_half = message;
  read_message(message);
}

void Scanner::State::read_message(std::string_view message) {
  Line line{message, line_number, given_time};
  const bool is_continuation = continuation_lines_left > 0 && read_continuation(line);
  if (tables.row_is_open()) note_row(tables.read_rest_of_row(message), line);
  waits.note_prefix(message);
  Hits hits = phrases.find(message);
  const bool is_library_line = read_facts(line, hits);
  if (last_launch.second != 0 &&
      (line.number > last_launch.second + kLinesOfALauncher || contains(message, "[rank")))
    last_launch = {};
  if (links.is_open() || position_of(kLinkStates, hits)) links.read(line);
  const bool is_in_pci_tree = (lspci.is_open() || position_of(kDevice, hits)) && lspci.read(line);
  if (outline.is_open() || position_of(kDevice, hits)) {
    if (const std::string_view path = outline.read(message); !path.empty())
      hits = phrases.find(line.text = path);
  }
  Part part;
  if (const auto phrase = position_of(kTraceback, hits);
      !is_system_report && (phrase || (tracebacks.is_open() && !is_library_line)))
    part = tracebacks.read(line, phrase);
  if (part.kind == Part::Kind::frame) {
    summary.of_a_job = summary.of_a_job || !is_system_line(message);
    return;
  }
  std::size_t position = 0;
  const Rule* rule = find_rule(line, hits, position);
  if (is_in_pci_tree && rule != nullptr && rule->fact == Fact::pci_excerpt) {
    constexpr std::size_t kMaxHeld = 256;
    if (held.size() < kMaxHeld) held.emplace_back(rule, line.text, line.number);
    return;
  }
  if (mpi_help.is_open() || position_of(kMpiHelp, hits)) {
    const Rule& unknown = rules.of_fact(Fact::mpi_help);
    const bool is_known = rule != nullptr && !rule->is_unnamed() && rule->fact != Fact::known_software;
    if (const auto help = mpi_help.read(line, is_known);
        help && !is_system_report && unknown.matches(help->text))
      apply(unknown, *help, 0, {});
  }
  // The place of an exception's line shows what it is, whatever its type is called.
  if (part.kind == Part::Kind::exception && (rule == nullptr || rule->role >= Role::error) &&
      !is_system_line(message)) {
    rule = &rules.of_fact(Fact::exception);
    position = static_cast<std::size_t>(part.exception.data() - message.data());
  }
  if (rule == nullptr || rule->form == Form::mention || rule->fact == Fact::known_software) {
    if (rule != nullptr && rule->form == Form::mention &&
        (is_continuation || part.kind == Part::Kind::message || tracebacks.read_logged_error(line)))
      return;
    if (!is_library_line && !is_continuation && read_output(line)) return;
  }
  if (rule != nullptr) apply(*rule, line, position, part);
}

/// True for a line that says nothing of the program's work.
bool Scanner::State::read_facts(const Line& line, Hits hits) {
  bool is_library_line = false;
  for (const auto& [owner, position] : hits) {
    if (owner >= first_rule) break;
    if (owner == kLibraryLine) {
      is_library_line = true;
      if (!span.has_begun()) span.note(line);
    } else if (owner == kTableHeading) {
      if (tables.is_cut_short() && contains(line.text, "nThread"))
        events.add({rules.of_fact(Fact::unfinished_table), line, position});
      tables.read_heading(line.text);
    } else if (owner == kTableRow) {
      note_row(tables.read_row(line.text, position), line);
    } else if (owner == kWaitLine) {
      waits.read(line.text, placement);
    } else if (owner >= kFirstFactReader) {
      facts.read(JobFacts::readers()[owner - kFirstFactReader], line, position);
    }
  }
  return is_library_line;
}

const Rule* Scanner::State::find_rule(const Line& line, Hits hits, std::size_t& position) {
  std::optional<bool> is_foreign;  // to the rules about a job
  for (const auto& hit : hits) {
    if (hit.owner < first_rule) continue;
    const Rule& rule = rules.rules()[hit.owner - first_rule];
    if (rule.fact == Fact::known_software && summary.recognised && summary.of_a_job) continue;
    if (rule.role == Role::step && timeline.is_settled()) continue;
    if (!rule.matches(line.text)) continue;
    if (rule.scope == Scope::job && (rule.role <= Role::error || !summary.of_a_job)) {
      if (!is_foreign)
        is_foreign = is_system_report || is_system_line(line.text) || is_native_frame(line.text);
      if (*is_foreign) continue;
    }
    position = hit.position;
    return &rule;
  }
  return nullptr;
}

void Scanner::State::apply(const Rule& rule, const Line& line, std::size_t position, const Part& part) {
  // A fault that an ignored exception names, as a CUDA error does, still counts.
  if (part.ignored && rule.recovery != Recovery::never &&
      (part.kind == Part::Kind::exception || rule.is_unnamed()))
    return;
  is_system_report = is_system_report || (rule.fact == Fact::system_report && !summary.of_a_job);
  if (!rule.any_program) {
    summary.recognised = true;
    summary.of_a_job = summary.of_a_job || rule.scope == Scope::job;
  }
  if (rule.scope == Scope::job && rule.role != Role::clue && rule.form != Form::mention &&
      (rule.role != Role::noise || !rule.any_program))
    span.note(line);
  if (rule.role == Role::launch && rule.fact == Fact::rendezvous_started)
    last_launch = {std::string(line.text), line.number};
  if (rule.role >= Role::launch) return note_boundary(timeline.note_sign(rule.role, line));
  if (rule.role != Role::noise && (part.uncaught || !events.count_only(rule)))
    record(rule, line, position, part);
}

void Scanner::State::note_boundary(Timeline::Boundary boundary) {
  if (boundary == Timeline::Boundary::none) return;
  events.end_attempt(boundary);
  if (boundary != Timeline::Boundary::likely) waits = {};
}

/// NCCL and UCX report one failure in several warnings, from the innermost call outwards.
std::uint64_t Scanner::State::message_start(const Origin& origin, const Line& line) {
  constexpr std::size_t kMaxProcesses = 1024;
  constexpr std::uint64_t kLinesBetweenWarnings = 100;
  if (origin.process.empty()) return 0;
  if (messages.size() >= kMaxProcesses) messages.clear();
  auto& [first, last] = messages[origin.process];
  if (first == 0 || line.number > last + kLinesBetweenWarnings) first = line.number;
  last = line.number;
  return first;
}

void Scanner::State::record(const Rule& rule, const Line& line, std::size_t position, const Part& part) {
  constexpr int kLongestMessage = 12;
  Record record{rule, line, position, placement.origin_of(line.text), rule.values, part.record};
  Values& values = record.values;
  Origin& origin = record.origin;
  placement.learn_labels(origin);
  if (part.kind == Part::Kind::exception && rule.fact == Fact::exception) {
    read_exception(part.exception, values);
  } else if (!rule.pattern.empty()) {
    rule.pattern.capture(line.text, values);
  }
  // Without a prefix, the lines below an exception may as well be another process's.
  record.uncaught = part.uncaught && part.kind == Part::Kind::exception;
  if (!part.own_frame.empty() && part.kind == Part::Kind::exception) values["at"] = part.own_frame;
  if (part.record == 0 && rule.role != Role::clue) record.first_line = message_start(origin, line);
  // These values say whom the line is about, whoever printed it.
  if (!rule.names_printer || values.contains("rank") || values.contains("task"))
    origin = {.start = origin.start};
  if (auto named = values.extract("host")) origin.host = printable(named.mapped());
  if (auto named = values.extract("rank")) origin.rank = parse_rank(named.mapped());
  if (auto named = values.extract("task")) origin.task = parse_rank(named.mapped());
  if (events.add(std::move(record)) == nullptr || rule.then.empty()) return;
  continued_rule = &rule;
  continuation_lines_left = kLongestMessage;
}

bool Scanner::State::read_continuation(const Line& line) {
  constexpr std::size_t kLongestQuote = 500;
  --continuation_lines_left;
  if (contains(line.text, "NCCL INFO")) return false;  // of another thread or rank
  Values values;
  const bool below_heading = line.number == line_below_heading;
  if (!continued_rule->then.capture(line.text, values) && !below_heading) return false;
  if (values.contains("heading")) {
    line_below_heading = line.number + 1;
    return true;
  }
  if (below_heading) {
    static const Pattern text(R"(^(?: *\d+: ?|\[\w+\]: ?|\([^)]*\) )*\s*(?P<detail>.*[a-z]{2}.*))");
    if (!text.capture(message_of(line.text), values)) return true;
  }
  Event& event = events.latest(*continued_rule);
  if (auto named = values.extract("host")) event.host = printable(named.mapped());
  if (auto named = values.extract("rank")) event.rank = parse_rank(named.mapped());
  if (auto more = values.extract("culprits")) {
    std::string& culprits = event.values["culprits"];
    if (culprits.size() < kLongestQuote)
      culprits += (culprits.empty() ? "" : ", ") + printable(more.mapped());
    continuation_lines_left = std::max(continuation_lines_left, 2);  // a list goes on for as long as it likes
  }
  for (const auto& [name, value] : values) event.values.try_emplace(name, printable(redacted(trim(value))));
  if (event.text.size() < kLongestQuote) event.text += " ... " + excerpt(line.text, 0);
  return true;
}

/// True if the line is a step.
bool Scanner::State::read_output(const Line& line) {
  constexpr std::uint64_t kSampleWhenSettled = 31;
  if (line.text.size() < 4 || is_system_report || outline.is_open()) return false;
  timeline.note_output();
  bool& has_no_counter = phrases.mark();
  if (has_no_counter) return false;
  if (timeline.is_settled() && ++unread_output % kSampleWhenSettled != 0) return false;
  const std::optional<Step> step = counters.read(line);
  has_no_counter = !counters.had_a_counter();
  if (!step || (!summary.of_a_job && is_system_line(line.text))) return false;
  span.note(line);
  note_boundary(timeline.note_step(*step, line));
  return step->kind != Step::Kind::heartbeat;
}

void Scanner::State::note_row(const std::optional<Point>& row, const Line& line) {
  if (!row) return;
  summary.recognised = summary.of_a_job = true;
  timeline.note_sign(Role::step, line);
  const Rule& wrong = rules.of_fact(Fact::wrong_values);
  if (row->wrong != 0 && !events.count_only(wrong))
    events.add({wrong, line, 0, {}, {{"bytes", std::to_string(row->bytes)}}});
}

void Scanner::State::finish_pci_listings() {
  summary.pci = lspci.finish();
  for (PciListing& listing : summary.pci) listing.source = source;
  summary.recognised = summary.recognised || !summary.pci.empty();
  if (!summary.pci.empty()) return;
  for (const auto& [rule, text, number] : held) apply(*rule, {text, number}, 0, {});
}

Scanner::Scanner(const std::string& source, const RuleSet& rules)
    : state_(std::make_unique<State>(source, rules)) {}
Scanner::Scanner(Scanner&&) noexcept = default;
Scanner::~Scanner() = default;

void Scanner::feed(std::string_view bytes) {
  state_->splitter.feed(bytes);
}

void Scanner::set_time(std::optional<double> time) {
  state_->given_time = time;
}

Scan Scanner::finish() {
  State& state = *state_;
  const std::uint64_t lines = state.splitter.finish();
  state.cleaner.finish();
  if (state.tables.is_cut_short())
    state.events.add({state.rules.of_fact(Fact::unfinished_table), {state.tables.start_line(), lines}});
  if (const auto& [text, number] = state.last_launch; number != 0)
    state.events.add({state.rules.of_fact(Fact::rendezvous_started), {text, number}});
  if (const std::optional<Line> heading = state.tracebacks.unfinished(lines);
      heading && !is_system_line(heading->text))
    state.apply(state.rules.of_fact(Fact::unfinished_traceback), *heading, 0, {});
  if (state.tables.ran_side_by_side())
    state.events.add({state.rules.of_fact(Fact::separate_benchmarks), {state.tables.start_line(), lines}});
  for (LinkStates::Device& device : state.links.finish()) {
    state.events.add(
        {state.rules.of_fact(device.fact), {device.heading, device.line}, 0, {}, std::move(device.values)});
    state.summary.recognised = true;
  }
  state.finish_pci_listings();
  Scan scan{.summary = std::move(state.summary),
            .waits = std::move(state.waits),
            .last_step = state.timeline.last_step_time()};
  LogSummary& summary = scan.summary;
  scan.events = state.events.finish(state.placement, summary.clues);
  // One of them had not ended when the next began, and did end.
  if (state.tables.ran_side_by_side()) {
    const std::string& unfinished = state.rules.of_fact(Fact::unfinished_table).name;
    std::erase_if(summary.clues, [&](const Event& clue) { return clue.signature == unfinished; });
  }
  // nvidia-smi does not know how wide a GPU's slot is.
  std::erase_if(scan.events, [&](const Event& event) {
    return state.rules.find(event.signature)->fact == Fact::pci_excerpt && contains(event.text, " on GPU ") &&
           !summary.pci.empty();
  });
  if (!state.source.empty()) summary.sources = {state.source};
  summary.lines = lines;
  state.span.finish(summary);
  summary.progress = state.timeline.progress();
  // Work that came to an end needs no known library to show that it was a job's.
  if (summary.progress == Progress::finished ||
      (summary.progress == Progress::running && state.timeline.completed_a_count()))
    summary.recognised = summary.of_a_job = true;
  summary.ranks = state.placement.ranks();
  scan.trials = state.tables.finish(summary.world_size);
  for (Trial& trial : scan.trials) trial.transport.observed = summary.transports;
  return scan;
}

}  // namespace colldiag::logs
