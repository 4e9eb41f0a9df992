#include "colldiag/base/environment.hpp"

#include <unistd.h>

#include <algorithm>

#include "colldiag/base/text.hpp"

namespace colldiag {

Settings current_environment() {
  Settings settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) settings.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return settings;
}

std::string value_of(const Settings& settings, const std::string& name, const std::string& fallback) {
  const auto found = settings.find(name);
  return found == settings.end() ? fallback : found->second;
}

std::string format_settings(const Settings& settings) {
  std::vector<std::string> words;
  for (const auto& [name, value] : settings) words.push_back(name + "=" + shell_quote(value));
  return join(words, " ");
}

bool selects(const std::string& list, const std::vector<std::string>& names) {
  const std::vector<std::string> listed = split(list, "^, ");
  const bool named = std::ranges::find_first_of(listed, names) != listed.end();
  return listed.empty() || named != list.starts_with('^');
}

}  // namespace colldiag
