#pragma once

#include <map>
#include <string>
#include <vector>

namespace colldiag {

/// Environment variables, or settings that are spelt like them, by name.
using Settings = std::map<std::string, std::string>;

Settings current_environment();

/// The setting's value, or `fallback` if it is not set.
std::string value_of(const Settings& settings, const std::string& name, const std::string& fallback = "");

/// "A=1 B='x y'", fit for a shell.
std::string format_settings(const Settings& settings);

/// Whether a list of Open MPI's or UCX's components, such as "self,tcp" or "^ucx", lets in the one that goes
/// by any of `names`. An empty list lets in all.
bool selects(const std::string& list, const std::vector<std::string>& names);

}  // namespace colldiag
