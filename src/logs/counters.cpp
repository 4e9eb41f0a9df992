#include "colldiag/logs/counters.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "colldiag/base/text.hpp"

namespace colldiag::logs {
namespace {

constexpr std::size_t kCounterWithin = 240;

/// The last eight letters of a word, in lower case, as one number.
using Word = std::uint64_t;

constexpr Word add_letter(Word word, char letter) {
  return word << 8U | (static_cast<unsigned char>(letter) | 0x20U);
}

constexpr Word word_of(std::string_view letters) {
  Word word = 0;
  for (const char letter : letters) word = add_letter(word, letter);
  return word;
}

bool is_letter(char c) {
  return (static_cast<unsigned char>(c) | 0x20U) - 'a' < 26;
}

/// Numbers after these words name something, or count its failures, however evenly they rise.
bool is_no_counter(Word label) {
  static constexpr std::array kNames{
      word_of("rank"),    word_of("pid"),    word_of("gpu"),      word_of("cuda"),    word_of("device"),
      word_of("node"),    word_of("worker"), word_of("process"),  word_of("task"),    word_of("member"),
      word_of("port"),    word_of("line"),   word_of("frame"),    word_of("thread"),  word_of("channel"),
      word_of("layer"),   word_of("layers"), word_of("id"),       word_of("tp"),      word_of("dp"),
      word_of("default"), word_of("retry"),  word_of("retrying"), word_of("attempt"), word_of("try")};
  return label > 0xFF && std::ranges::find(kNames, label) != kNames.end();
}

/// Takes the digits at `at`.
double take_digits(std::string_view text, std::size_t& at) {
  double value = 0;
  for (; at < text.size() && is_digit(text[at]); ++at) value = value * 10 + (text[at] - '0');
  return value;
}

/// Takes `mark` if a digit follows it.
bool take_mark(std::string_view text, std::size_t& at, char mark) {
  const bool found = at + 1 < text.size() && text[at] == mark && is_digit(text[at + 1]);
  at += found ? 1 : 0;
  return found;
}

struct Number {
  enum class Kind { whole, decimal, fraction, clock, other } kind = Kind::whole;
  double value = 0;
  double total = 0;
};

Number take_number_at(std::string_view text, std::size_t& at) {
  using enum Number::Kind;
  Number number{whole, take_digits(text, at)};
  if (take_mark(text, at, ':')) {
    number = {other, number.value * 60 + take_digits(text, at)};
    if (take_mark(text, at, ':')) number = {clock, number.value * 60 + take_digits(text, at)};
    if (take_mark(text, at, '.') || take_mark(text, at, ',')) take_digits(text, at);
    return number;
  }
  if (take_mark(text, at, '.')) {
    number.kind = decimal;
    for (double place = 0.1; at < text.size() && is_digit(text[at]); place /= 10)
      number.value += place * (text[at++] - '0');
  } else if (const std::size_t slash = at + (at < text.size() && text[at] == ' ' ? 1 : 0);
             slash < text.size() && text[slash] == '/') {
    at = std::min(text.find_first_not_of(' ', slash + 1), text.size());
    number.total = take_digits(text, at);
    number.kind = number.total > 1 && number.value <= number.total ? fraction : other;
  }
  // A date, an address or a version.
  while (take_mark(text, at, '.') || take_mark(text, at, '/') || take_mark(text, at, '-')) {
    take_digits(text, at);
    number.kind = other;
  }
  return number;
}

}  // namespace

const Counters::Counter* Counters::advance(std::uint64_t key, double value, int rises_needed,
                                           std::uint64_t line) {
  Counter& counter = counters_[(key >> 32U) % kCounters];
  if (counter.key != key) counter = {.key = key, .value = value, .stride = value, .since = line};
  const double stride = value - counter.value;
  counter.value = value;
  if (stride < 0) counter = {key, value, value, 0, counter.proven, true, line};
  if (stride <= 0) return nullptr;
  const bool even = stride == 1 || stride == counter.stride;
  counter.stride = stride;
  ++counter.rises;
  // A measurement rises half of the time too, but seldom evenly or for long.
  constexpr int kRisesOfACounter = 6;
  counter.proven = counter.proven || counter.rises >= kRisesOfACounter;
  return counter.proven || even || counter.rises >= rises_needed ? &counter : nullptr;
}

bool Counters::is_heartbeat(std::uint64_t key, double seconds) {
  constexpr double kShortestHeartbeatS = 5;
  Counter& counter = counters_[(key >> 32U) % kCounters];
  const bool known = counter.key == key;
  if (known && seconds >= counter.value && seconds < counter.value + kShortestHeartbeatS) return false;
  const bool later = known && seconds > counter.value;
  if (known || !counter.proven) counter = {.key = key, .value = seconds};
  return later;
}

std::optional<Step> Counters::read(const Line& line) {
  using enum Number::Kind;
  constexpr std::uint64_t kScatter = 0x9E3779B97F4A7C15;
  constexpr int kCountersOfALine = 8;
  const std::string_view text = line.text.substr(0, kCounterWithin);
  std::uint64_t words = 1;  // a hash of all letters so far
  Word label = 0;           // the word before a number
  Word title = 0;           // the same, but kept past a bar's percentage
  std::optional<double> clock_s;
  std::optional<Step> step;
  int measurements = 0;
  bool counts_in_decimals = false;
  bool is_bar = false;
  bool has_fraction = false;
  int counters = 0;
  for (std::size_t at = 0; at < text.size();) {
    Word word = 0;
    for (; at < text.size() && is_letter(text[at]); ++at) word = add_letter(word, text[at]);
    if (word != 0) words = (std::rotl(words, 29) + word) * kScatter;
    if (word != 0) title = label = word;
    if (at == text.size()) break;
    if (!is_digit(text[at])) {
      is_bar = is_bar || (text[at] == '|' && at > 0 && text[at - 1] == '%');
      ++at;
      continue;
    }
    const bool in_a_name = word != 0;
    const Number number = take_number_at(text, at);
    const Word own_label = std::exchange(label, 0);
    has_fraction = has_fraction || number.total > 0;
    if (number.kind == clock && !clock_s) clock_s = number.value;
    measurements += number.kind == decimal && !in_a_name && !is_bar ? 1 : 0;
    // Each rank, GPU or layer has counters of its own, so that a list of them is no progress.
    if (is_no_counter(own_label) ||
        (words == 1 && number.kind == whole && text.substr(at).starts_with(':'))) {
      words = (words + static_cast<std::uint64_t>(std::min(number.value, 1e15))) * kScatter;
      continue;
    }
    const bool may_count =
        number.kind == fraction || (number.kind <= decimal && own_label > 0xFF && !in_a_name);
    if (!may_count || ++counters > kCountersOfALine) continue;
    const std::uint64_t key = (words + static_cast<std::uint64_t>(std::min(number.total, 1e15))) * kScatter;
    const Counter* counter = advance(key, number.value, number.kind == fraction ? 1 : 4, line.number);
    if (counter == nullptr || (step && number.kind != fraction)) continue;
    counts_in_decimals = number.kind == decimal;
    step = Step{number.kind == fraction ? Step::Kind::fraction : Step::Kind::measured, counter->since,
                counter->restarted, number.kind == fraction && number.value == number.total, title};
  }
  had_a_counter_ = clock_s || has_fraction || (counters > 0 && measurements > 0);
  // Scripts copy files whatever became of the job.
  if (is_bar && text.ends_with("B/s]")) return std::nullopt;
  const bool measures = measurements > (counts_in_decimals ? 1 : 0);
  if (step && measures) step->kind = Step::Kind::measured;
  if (step && (measures || step->kind == Step::Kind::fraction)) return step;
  if (clock_s && is_heartbeat(~words, *clock_s)) return Step{Step::Kind::heartbeat};
  return std::nullopt;
}

}  // namespace colldiag::logs
