#include "colldiag/base/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "colldiag/base/text.hpp"

namespace colldiag::json {
namespace {

/// Copying and printing a value recurse, so deeper input could overflow the stack.
constexpr int kMaxDepth = 100;

void require(bool holds, const Value& in, std::string_view wanted) {
  if (holds) return;
  const std::string got = in.is_structured() ? fmt::format("an {}", in.type_name()) : in.dump().substr(0, 60);
  throw TypeError(fmt::format("must be {}, not {}", wanted, got));
}

/// Programs that hold every number as a double write 5 as 5.0.
bool is_whole_double(const Value& in) {
  constexpr double kExactUpTo = 0x1p53;
  return in.is_number_float() && std::abs(in.get<double>()) <= kExactUpTo &&
         std::trunc(in.get<double>()) == in.get<double>();
}

template <class Parse>
auto parse_quantity(const Value& in, Parse parse) {
  require(in.is_number() || in.is_string(), in, "a number or a string");
  try {
    return parse(in.is_string() ? in.get<std::string>() : in.dump());
  } catch (const InputError& error) {
    throw TypeError(fmt::format("is wrong: {}", error.what()));
  }
}

}  // namespace

Document::Document() : root_(std::make_unique<Value>()) {}
Document::Document(Document&&) noexcept = default;
Document::~Document() = default;

Document::Document(std::string_view text) : Document() {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError("the text is UTF-16; save it as UTF-8");
  }
  const auto limit_depth = [](int depth, Value::parse_event_t, Value&) {
    if (depth > kMaxDepth) throw InputError(fmt::format("the JSON is nested more than {} deep", kMaxDepth));
    return true;
  };
  try {
    *root_ = Value::parse(text, limit_depth, true, true);
  } catch (const Value::exception& error) {
    const auto* syntax = dynamic_cast<const Value::parse_error*>(&error);
    if (syntax != nullptr && syntax->byte > text.size())
      throw InputError("the JSON ends too soon: the file is empty or truncated");
    const std::string_view message = error.what();
    throw InputError(std::string(message.substr(message.find("] ") + 2, 300)));
  }
}

std::string Document::dump(int indent) const {
  return root_->dump(indent, ' ', false, Value::error_handler_t::replace);
}

TypeError::TypeError(const std::string& problem, const std::string& path)
    : InputError(fmt::format("{} {}", path.empty() ? "the top level" : "'" + path + "'", problem)),
      problem_(problem),
      path_(path) {}

TypeError TypeError::inside(std::string_view step) const {
  return TypeError(problem_, fmt::format("{}{}{}", step, path_.empty() || path_[0] == '[' ? "" : ".", path_));
}

namespace detail {

void set_bool(Value& out, bool value) {
  out = value;
}
void set_signed(Value& out, std::int64_t value) {
  out = value;
}
void set_unsigned(Value& out, std::uint64_t value) {
  out = value;
}
void set_double(Value& out, double value) {
  out = std::isfinite(value) ? value : 0.0;
}
void set_string(Value& out, std::string_view value) {
  out = value;
}
void set_array(Value& out) {
  out = Value::array();
}

void set_object(Value& out) {
  if (!out.is_object()) out = Value::object();
}

Value& add_element(Value& array) {
  return array.emplace_back();
}

Value& add_member(Value& object, std::string_view key) {
  // An ordered object copies its members, subtrees and all, when it grows. Grow it by moving them instead.
  auto& members = object.get_ref<Value::object_t&>();
  if (members.size() == members.capacity()) {
    Value::object_t larger;
    larger.reserve(std::max<std::size_t>(8, 2 * members.size()));
    for (auto& [name, member] : members) larger.emplace_back(name, std::move(member));
    members.swap(larger);
  }
  return members[std::string(key)];
}

bool is_null(const Value& in) {
  return in.is_null();
}

bool get_bool(const Value& in) {
  require(in.is_boolean(), in, "true or false");
  return in.get<bool>();
}

std::int64_t get_signed(const Value& in) {
  require(in.is_number_integer() || is_whole_double(in), in, "a whole number");
  if (in.is_number_unsigned() && !std::in_range<std::int64_t>(in.get<std::uint64_t>()))
    throw TypeError("is out of range");
  return in.get<std::int64_t>();
}

std::uint64_t get_unsigned(const Value& in) {
  require(in.is_number_unsigned() || ((in.is_number_integer() || is_whole_double(in)) && in >= 0), in,
          "a whole number of zero or more");
  return in.get<std::uint64_t>();
}

double get_double(const Value& in) {
  require(in.is_number(), in, "a number");
  return in.get<double>();
}

std::string get_string(const Value& in) {
  require(in.is_string(), in, "a string");
  return in.get<std::string>();
}

Size get_size(const Value& in) {
  return {parse_quantity(in, parse_size)};
}
Duration get_duration(const Value& in) {
  return {parse_quantity(in, parse_duration)};
}

std::size_t get_choice(const Value& in, std::span<const char* const> names) {
  const auto found = std::find(names.begin(), names.end(), get_string(in));
  if (found == names.end()) require(false, in, "one of " + join({names.begin(), names.end()}, ", "));
  return static_cast<std::size_t>(found - names.begin());
}

std::vector<const Value*> get_elements(const Value& in) {
  require(in.is_array(), in, "a list");
  std::vector<const Value*> elements;
  for (const Value& element : in) elements.push_back(&element);
  return elements;
}

std::vector<std::string> get_keys(const Value& in) {
  require(in.is_object(), in, "an object");
  std::vector<std::string> keys;
  for (const auto& member : in.items()) keys.push_back(member.key());
  return keys;
}

const Value* find_member(const Value& in, std::string_view key) {
  require(in.is_object(), in, "an object");
  const auto found = in.find(std::string(key));
  return found == in.end() ? nullptr : &*found;
}

std::string_view next_name(std::string_view& names) {
  const std::size_t comma = names.find(',');
  const std::string_view name = trim(names.substr(0, comma));
  names.remove_prefix(comma == std::string_view::npos ? names.size() : comma + 1);
  return name;
}

}  // namespace detail
}  // namespace colldiag::json
