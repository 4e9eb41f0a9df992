#include "colldiag/logs/rules/rule_file.hpp"

// Its parser asserts on some malformed input, for which it has an error too.
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/logs/phrase_index.hpp"

namespace colldiag::logs {
namespace {

/// Reads the keys of one table, and refuses those that nobody asked for.
class Keys {
 public:
  Keys(const toml::table& table, const std::string& file, bool check_patterns)
      : table_(table), file_(file), check_patterns_(check_patterns) {}

  std::string place(std::string_view key = "") const {
    const toml::node* node = table_.get(key);
    return fmt::format("{}:{}", file_, std::max(1U, (node != nullptr ? *node : table_).source().begin.line));
  }

  [[noreturn]] void fail(std::string_view key, const std::string& problem) const {
    throw InputError(printable(place(key) + ": " + problem));
  }

  bool checks_patterns() const { return check_patterns_; }
  bool has(std::string_view key) const { return table_.contains(key); }

  /// One value stands for a list of one.
  template <class T>
  std::vector<T> list(std::string_view key, const char* type) {
    std::vector<T> values;
    each(key, [&](const toml::node& node) {
      if (!node.is<T>()) fail(key, fmt::format("'{}' takes {}", key, type));
      values.push_back(node.as<T>()->get());
    });
    return values;
  }

  template <class T>
  T one(std::string_view key, const char* type, T fallback) {
    std::vector<T> values = list<T>(key, type);
    if (has(key) && table_[key].is_array()) fail(key, fmt::format("'{}' takes {}, and no list", key, type));
    return values.empty() ? fallback : T(std::move(values[0]));
  }

  std::vector<std::string> texts(std::string_view key) { return list<std::string>(key, "text in quotes"); }
  std::string raw(std::string_view key) { return one<std::string>(key, "text in quotes", ""); }
  std::string text(std::string_view key) { return printable(raw(key)); }
  bool flag(std::string_view key, bool fallback) { return one<bool>(key, "true or false", fallback); }

  std::string required(std::string_view key) {
    if (raw(key).empty()) fail(key, fmt::format("this entry needs {} = \"...\"", key));
    return text(key);
  }

  template <NamedEnum Enum>
  Enum choice(std::string_view key, Enum fallback) {
    const std::optional<Enum> value = enum_named<Enum>(raw(key));
    if (value || !has(key)) return value.value_or(fallback);
    fail(key,
         fmt::format("'{}' is no {}; choose one of {}", raw(key), key, fmt::join(names_of(fallback), ", ")));
  }

  Pattern pattern(std::string_view key) {
    Pattern pattern(raw(key));
    if (check_patterns_ && !pattern.error().empty())
      fail(key, fmt::format("'{}' is no valid RE2 pattern: {}", key, pattern.error()));
    return pattern;
  }

  /// A site may have ids of its own, but one that is nearly the catalog's is a typing error.
  FindingId finding(std::string_view key, const std::string& id) const {
    static const Pattern form("^(?-i:[a-z][a-z0-9-]{0,63})$");
    if (const FindingId known = FindingId::find(id); id.empty() || !known.empty()) return known;
    if (!form.found_in(id)) fail(key, "'" + id + "' is no id: use lower-case letters, digits and '-'");
    const std::string nearest = nearest_word(id, {std::begin(kFindingIds), std::end(kFindingIds)});
    if (is_near(id, nearest))
      fail(key, "no finding has the id '" + id + "'; did you mean '" + nearest + "'?");
    return FindingId::from_json(id);
  }

  template <class Read>
  void tables(std::string_view key, Read read) {
    each(key, [&](const toml::node& node) {
      if (!node.is_table()) fail(key, fmt::format("'{}' takes tables, such as {{ key = \"value\" }}", key));
      Keys inner(*node.as_table(), file_, check_patterns_);
      read(inner);
      inner.refuse_others();
    });
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const auto& [key, value] : table_) names.emplace_back(key.str());
    return names;
  }

  Values text_table(std::string_view key) {
    Values values;
    tables(key, [&](Keys& inner) {
      for (const std::string& name : inner.names()) values[printable(name)] = inner.text(name);
    });
    return values;
  }

  void refuse_others() const {
    for (const std::string& key : names()) {
      if (std::ranges::count(asked_, key) != 0) continue;
      const std::string nearest = nearest_word(key, asked_);
      fail(key,
           "unknown key '" + key + "'" + (is_near(key, nearest) ? "; did you mean '" + nearest + "'?" : ""));
    }
  }

 private:
  template <class Visit>
  void each(std::string_view key, Visit visit) {
    asked_.emplace_back(key);
    const toml::node* node = table_.get(key);
    if (node == nullptr) return;
    if (!node->is_array()) return visit(*node);
    for (const toml::node& element : *node->as_array()) visit(element);
  }

  const toml::table& table_;
  const std::string& file_;
  bool check_patterns_;
  std::vector<std::string> asked_;
};

void read_fixes(Keys& keys, Advice& advice) {
  static const Pattern variable(R"(^[a-z_]\w*$)");
  keys.tables("fixes", [&](Keys& fix) {
    const RuleFix& read = advice.fixes.emplace_back(
        RuleFix{fix.text("action"), fix.text("command"), fix.text_table("set"), fix.flag("on_hosts", false)});
    fix.refuse_others();
    if (read.action.empty() && read.command.empty() && read.settings.empty())
      fix.fail("", "a fix needs 'action', 'command' or 'set'");
    for (const auto& [name, value] : read.settings) {
      if (!variable.found_in(name)) fix.fail("set", "'" + name + "' is no name of an environment variable");
    }
  });
  advice.usual_fixes =
      keys.choice("usual_fixes", advice.fixes.empty() ? UsualFixes::kept : UsualFixes::dropped);
}

Advice read_advice(Keys& keys, FindingId finding) {
  Advice advice{.finding = finding,
                .next = keys.text("next"),
                .summary = keys.text("summary"),
                .example = keys.raw("example")};
  keys.tables("when", [&](Keys& fields) {
    Condition& condition = advice.when.emplace_back();
    static const std::vector<std::string> common{"rule",      "host",  "message",    "component",
                                                 "operation", "errno", "difference", "clue"};
    for (const std::string& field : fields.names()) {
      if (const std::string nearest = fields.checks_patterns() ? nearest_word(field, common) : field;
          nearest != field && is_near(field, nearest))
        fields.fail(field, "unknown field '" + field + "'; did you mean '" + nearest + "'?");
      condition.emplace(field, fields.pattern(field));
    }
  });
  read_fixes(keys, advice);
  return advice;
}

std::string read_phrases(Keys& keys) {
  constexpr std::size_t kLongestPhrase = 200;
  const std::vector<std::string> phrases = keys.texts("phrases");
  for (const std::string& phrase : phrases) {
    if (phrase.size() < PhraseIndex::kShortestPhrase || phrase.size() > kLongestPhrase)
      keys.fail("phrases", fmt::format("the phrase '{}' must have {} to {} characters", phrase,
                                       PhraseIndex::kShortestPhrase, kLongestPhrase));
    if (contains(phrase, "|"))
      keys.fail("phrases", "a phrase is plain text without '|'; list each phrase apart");
  }
  return join(phrases, "|");
}

/// A slip in either would otherwise only show as a rule that says nothing, or never fires.
void check_against_itself(const Rule& rule, Keys& keys) {
  static const Pattern placeholder(R"(\{(\w+)\})");
  const std::string groups = keys.raw("pattern") + keys.raw("then");
  for (std::string_view rest = rule.summary, name; !(name = placeholder.first_group(rest)).empty();
       rest.remove_prefix(static_cast<std::size_t>(name.data() - rest.data()))) {
    if (!contains(groups, fmt::format("<{}>", name)) && !rule.values.contains(std::string(name)) &&
        rule.fact == Fact::none)
      keys.fail("summary",
                fmt::format("the summary has {{{0}}}, and no pattern has a group (?P<{0}>...)", name));
  }
  const std::vector<std::string> phrases = split(to_lower(rule.phrases), "|");
  const auto fits = [&](const std::string& line) {
    return rule.matches(line) && std::ranges::any_of(phrases, [&](const std::string& phrase) {
             return contains(to_lower(line), phrase);
           });
  };
  // The rules of a fact or of a device's outline are given lines that a reader has put together.
  for (const std::string& example :
       rule.fact == Fact::none && rule.scope != Scope::machine ? rule.examples : std::vector<std::string>{}) {
    if (std::ranges::none_of(split(example, "\n"), fits))
      keys.fail("examples", "the rule does not match its example '" + example +
                                "'; phrases are plain text, and only 'pattern' is a pattern");
  }
}

Rule read_rule(Keys& keys) {
  Rule rule{.name = keys.text("name"),
            .place = printable(keys.place()),
            .role = keys.choice("role", Role::cause),
            .form = keys.choice("form", Form::fault),
            .scope = keys.choice("scope", Scope::job),
            .recovery = keys.choice("recovery", Recovery::work),
            .alone = keys.choice("alone", VerdictIfAlone::fail),
            .fact = keys.choice("fact", Fact::none),
            .phrases = read_phrases(keys),
            .pattern = keys.pattern("pattern"),
            .unless = keys.pattern("unless"),
            .then = keys.pattern("then"),
            .summary = keys.text("summary"),
            .next = keys.text("next"),
            .causes = keys.finding("causes", keys.raw("causes")),
            .supports = keys.finding("supports", keys.raw("supports")),
            .names_printer = keys.flag("names_printer", true),
            .any_program = keys.flag("any_program", false),
            .values = keys.text_table("values"),
            .source = keys.text("source"),
            .examples = keys.texts("examples"),
            .healthy = keys.texts("healthy")};
  for (const std::string& id : keys.texts("alternatives"))
    rule.alternatives.push_back(keys.finding("alternatives", id));
  for (const std::int64_t code : keys.list<std::int64_t>("cuda_codes", "whole numbers"))
    rule.cuda_codes.push_back(static_cast<int>(code));
  const std::string group = rule.name.substr(0, rule.name.find('/'));
  if (rule.role <= Role::symptom && group != "xid") rule.finding = keys.finding("name", group);
  if (rule.role == Role::error) rule.finding = "unrecognised-error";
  keys.tables("advice", [&](Keys& advice) { rule.advice.push_back(read_advice(advice, rule.finding)); });
  Advice own{.finding = rule.finding};
  read_fixes(keys, own);
  if (!own.fixes.empty() || own.usual_fixes != UsualFixes::kept) rule.advice.push_back(std::move(own));

  keys.refuse_others();
  if (group.empty() || group == rule.name) keys.fail("name", "a rule needs name = \"<finding id>/<form>\"");
  keys.required("role");
  if (rule.phrases.empty() && rule.fact == Fact::none) keys.fail("", "this rule needs phrases = [\"...\"]");
  const bool has_no_title = !rule.finding.empty() && FindingId::find(rule.finding.name()).empty();
  if (has_no_title || rule.role == Role::symptom) keys.required("summary");
  if (keys.checks_patterns()) check_against_itself(rule, keys);
  return rule;
}

}  // namespace

RuleFileContent parse_rule_file(const RuleFile& file, bool check_patterns) {
  toml::table table;
  try {
    table = toml::parse(file.text);
  } catch (const toml::parse_error& error) {
    throw InputError(printable(fmt::format("{}:{}: this is not TOML in UTF-8: {}", file.name,
                                           error.source().begin.line, error.description())));
  }
  Keys keys(table, file.name, check_patterns);
  const auto format = keys.one<std::int64_t>("format", "a whole number", 0);
  if (format > kRuleFormat)
    keys.fail("format", fmt::format("this colldiag reads rule files of format {}; upgrade it", kRuleFormat));
  if (format < 1) keys.fail("format", fmt::format("a rule file must start with format = {}", kRuleFormat));
  RuleFileContent content;
  keys.tables("rule", [&](Keys& rule) { content.rules.push_back(read_rule(rule)); });
  keys.tables("advice", [&](Keys& advice) {
    content.advice.push_back(read_advice(advice, advice.finding("finding", advice.required("finding"))));
  });
  keys.tables("component", [&](Keys& component) {
    component.required("pattern");
    content.components.push_back({component.required("name"), component.pattern("pattern")});
  });
  for (std::string& name : keys.texts("disable"))
    content.disabled.emplace_back(std::move(name), keys.place("disable"));
  keys.refuse_others();
  return content;
}

std::vector<RuleFile> read_rule_folder(const std::string& folder) {
  constexpr std::uint64_t kMaxBytes = kMiB;
  if (!is_folder(folder))
    throw InputError(
        printable("--rules: " + folder + " is not a folder; name the one that holds the .toml files"));
  std::vector<RuleFile> files;
  std::uint64_t bytes = 0;
  for (const std::string& name : list_directory(folder)) {
    if (name.starts_with('.') || !to_lower(name).ends_with(".toml")) continue;
    const std::string path = (std::filesystem::path(folder) / name).string();
    files.push_back({path, read_input_file(path, kMaxBytes)});
    if ((bytes += files.back().text.size()) > kMaxBytes)
      throw InputError(
          printable("--rules: the files in " + folder + " exceed the limit of " + format_size(kMaxBytes)));
  }
  if (files.empty()) throw InputError(printable("--rules: " + folder + " holds no .toml file"));
  return files;
}

}  // namespace colldiag::logs
