#include "colldiag/model/saved_runs.hpp"

#include <filesystem>
#include <set>

#include "colldiag/base/error.hpp"
#include "colldiag/base/files.hpp"
#include "colldiag/base/text.hpp"

namespace colldiag {
namespace {

std::set<std::string> json_files_under(const std::string& folder) {
  std::set<std::string> paths;
  try {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (to_lower(entry.path().extension().string()) == ".json" &&
          !entry.path().filename().string().starts_with('.') && entry.is_regular_file())
        paths.insert(entry.path());
    }
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError("cannot read the folder '" + folder + "': " + error.code().message());
  }
  return paths;
}

}  // namespace

Report load_run(const std::string& path) {
  Report report = load_report(path);
  if (report.run.command == Command::compare) throw InputError("'" + path + "' is a comparison, not a run");
  return report;
}

std::vector<Gap> for_each_saved_run(const std::vector<std::string>& paths,
                                    const std::function<void(const Report&, const std::string&)>& visit) {
  std::vector<Gap> unread;
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      visit(load_run(path), path);
      continue;
    }
    bool any = false;
    for (const std::string& file : json_files_under(path)) {
      try {
        const Report report = load_report(file);
        if (report.run.command == Command::compare) continue;
        visit(report, file);
        any = true;
      } catch (const InputError& error) {
        unread.push_back({file, error.what(), true});
      }
    }
    if (!any)
      throw InputError("the folder '" + path + "' holds no saved run" +
                       (unread.empty() ? "; save each with --json" : ": " + unread.back().why));
  }
  return unread;
}

}  // namespace colldiag
