#include "colldiag/logs/plain_text.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "colldiag/base/text.hpp"
#include "colldiag/logs/line_splitter.hpp"

namespace colldiag::logs {
namespace {

using Respelling = std::pair<std::string_view, std::string_view>;

constexpr auto kTypography = std::to_array<Respelling>({
    {"\u2192", "->"},
    {"\u2190", "<-"},
    {"\u2013", "--"},
    {"\u2014", "--"},
    {"\u2212", "-"},
    {"\u2011", "-"},
    {"\u2018", "'"},
    {"\u2019", "'"},
    {"\u201C", "\""},
    {"\u201D", "\""},
    {"\u2026", "..."},
    {"\u00A0", " "},
    {"\u00D7", "x"},
    {"\u200B", ""},
    {"\uFEFF", ""},
});

constexpr auto kEntities = std::to_array<Respelling>({
    {"&lt;", "<"},
    {"&gt;", ">"},
    {"&quot;", "\""},
    {"&#39;", "'"},
    {"&#x27;", "'"},
    {"&apos;", "'"},
    {"&nbsp;", " "},
    {"&amp;", "&"},
});

constexpr char kEscape = '\x1b';

/// Whether any of eight bytes is a control character, '&' or not ASCII.
bool has_byte_to_clean(const char* text) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  std::uint64_t word = 0;
  std::memcpy(&word, text, sizeof word);
  return ((word | (word - kOnes * ' ') | ((word ^ (kOnes * '&')) - kOnes)) & (kOnes * 0x80)) != 0;
}

std::size_t plain_prefix(std::string_view text) {
  std::size_t at = 0;
  while (at + 8 <= text.size() && !has_byte_to_clean(text.data() + at)) at += 8;
  if (at + 8 > text.size() && text.size() >= 8 && !has_byte_to_clean(text.data() + text.size() - 8))
    return text.size();
  while (at < text.size() && static_cast<signed char>(text[at]) >= ' ' && text[at] != '&') ++at;
  return at;
}

/// The length of the escape sequence at the start of the text. An unfinished one swallows no message.
std::size_t escape_length(std::string_view text) {
  constexpr std::size_t kLongestSequence = 256;
  text = text.substr(0, kLongestSequence);
  if (text.starts_with("\x1b[")) {
    const std::size_t end = text.find_first_not_of("0123456789;:?<=>", 2);
    return end == std::string_view::npos ? 2 : end + 1;
  }
  if (text.starts_with("\x1b]")) {
    const std::size_t end = text.find_first_of("\a\x1b", 2);
    return end == std::string_view::npos ? 2 : end + (text[end] == '\a' ? 1 : 0);
  }
  if (text.starts_with("\x1b\\")) return 2;
  return text.starts_with("\x1b(B") ? 3 : 1;
}

/// Appends the plain spelling of what the text starts with, and returns how much of the text that took.
template <class Table>
std::size_t respell(const Table& table, std::string_view text, std::string& plain) {
  for (const auto& [from, to] : table) {
    if (!text.starts_with(from)) continue;
    plain += to;
    return from.size();
  }
  plain += text[0];
  return 1;
}

std::size_t translate_first(std::string_view text, std::string& plain) {
  const auto byte = static_cast<unsigned char>(text[0]);
  if (byte == kEscape) return escape_length(text);
  if (byte == '&') return respell(kEntities, text, plain);
  // The blocks of a progress bar are the most_common text that is not ASCII, and need no look-up.
  if (text.starts_with("\xE2\x96") && text.size() > 2) {
    plain += text.substr(0, 3);
    return 3;
  }
  if (byte >= 0x80) return respell(kTypography, text, plain);
  if (byte == '\r' || byte == '\n') plain += '\n';
  if (byte == '\t') plain += ' ';
  return 1;
}

/// The text from the start of the message's string, or nothing if the record has no such member.
std::string_view message_member(std::string_view record) {
  for (const std::string_view key :
       {"\"log\"", "\"message\"", "\"MESSAGE\"", "\"textPayload\"", "\"msg\"", "\"line\""}) {
    const std::size_t at = record.find(key);
    if (at == std::string_view::npos) continue;
    const std::size_t value = record.find_first_not_of(": ", at + key.size());
    if (value != std::string_view::npos && record[value] == '"') return record.substr(value + 1);
  }
  return {};
}

/// Appends what the JSON escape after a backslash stands for, and returns its length.
std::size_t unescape_first(std::string_view text, std::string& message) {
  if (text[0] == 'u' && text.size() >= 5) {
    const std::int64_t code = parse_int(text.substr(1, 4), 16).value_or('?');
    std::u16string unit(1,
                        code < 0 || (code >= 0xD800 && code < 0xE000) ? u'?' : static_cast<char16_t>(code));
    append_utf8(message, unit);
    return 5;
  }
  const std::size_t known = std::string_view("nrtbf").find(text[0]);
  message += known == std::string_view::npos ? text[0] : "\n\r\t\b\f"[known];
  return 1;
}

}  // namespace

bool is_plain_text(std::string_view line) {
  return plain_prefix(line) == line.size();
}

void to_plain_text(std::string_view line, std::string& plain) {
  plain.clear();
  while (!line.empty()) {
    const std::size_t length = plain_prefix(line);
    plain += line.substr(0, length);
    line.remove_prefix(length);
    if (!line.empty()) line.remove_prefix(translate_first(line, plain));
  }
}

// A JSON parser would be several times slower than the rest of the scan, and refuses a cut record.
bool unwrap_json_record(std::string_view line, std::string& message) {
  if (!line.starts_with('{') && !line.starts_with('\xEF')) return false;
  if (line.starts_with("\uFEFF")) line.remove_prefix(3);
  if (!line.starts_with("{\"") && !line.starts_with("{ \"")) return false;
  std::string_view text = message_member(line);
  const bool whole_record = text.empty();
  if (whole_record) text = line;
  message.clear();
  while (!text.empty()) {
    const std::string_view run = text.substr(0, text.find('\\'));
    const std::size_t quote = whole_record ? std::string_view::npos : run.find('"');
    message += run.substr(0, quote);
    if (quote != std::string_view::npos || run.size() + 1 >= text.size()) break;
    text.remove_prefix(run.size() + 1);
    text.remove_prefix(unescape_first(text, message));
  }
  return true;
}

}  // namespace colldiag::logs
