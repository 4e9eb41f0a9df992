#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

// CLI11 takes seconds to compile in each file that includes it, so commands see only this.
namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace colldiag::cli {

/// A declared flag, to say more about it.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}
  Flag required();
  Flag between(double low, double high);
  Flag show_default();

 private:
  CLI::Option* option_;
};

/// Declares one command's flags. `names` is such as "-b,--minbytes"; without a dash it is a positional
/// argument. `kind` stands for the value in the help, such as "FILE".
class Flags {
 public:
  explicit Flags(CLI::App* app) : app_(app) {}

  Flags add_command(const std::string& name, const std::string& description);
  bool chosen() const;
  void footer(const std::string& text);

  Flag add(const std::string& names, bool& value, const std::string& help);
  Flag add(const std::string& names, const std::string& kind, std::string& value, const std::string& help);
  Flag add(const std::string& names, const std::string& kind, int& value, const std::string& help);
  Flag add(const std::string& names, const std::string& kind, double& value, const std::string& help);

  /// A flag may be repeated, or take a comma-separated list. A positional argument takes all that are left.
  Flag add(const std::string& names, const std::string& kind, std::vector<std::string>& values,
           const std::string& help);

  /// `parse` takes the text, and throws InputError if it is wrong.
  Flag add_parsed(const std::string& names, const std::string& kind,
                  const std::function<void(const std::string&)>& parse, const std::string& help);

 private:
  CLI::App* app_;
};

/// The whole command line.
class CommandLine {
 public:
  CommandLine();
  ~CommandLine();

  Flags flags() { return Flags(app_.get()); }

  /// Without a command, the arguments go to `check`. False if help or the version was asked for, and has
  /// been printed. Throws InputError.
  bool parse(std::vector<std::string> arguments);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace colldiag::cli
