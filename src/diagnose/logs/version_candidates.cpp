#include <fmt/format.h>
#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/diagnose/logs/candidate.hpp"
#include "colldiag/diagnose/trials/nccl_faults.hpp"

namespace colldiag::diagnose::from_logs {
namespace {

int nccl_code(const std::string& version) {
  const std::vector<std::string> parts = split(version, ".");
  if (parts.size() != 3) return 0;
  const auto part = [&](std::size_t i) {
    return static_cast<int>(parse_int(parts[i].substr(0, 2)).value_or(0));
  };
  return part(0) * (part(1) <= 8 ? 1000 : 10000) + part(1) * 100 + part(2);
}

/// The errors and hangs that a fault inside NCCL gives, which say nothing of their cause.
Matches unspecific_failures(Analysis& analysis) {
  Matches failures = those(analysis.effects, [](const Match& s) {
    return s.form() == Form::timeout || s.form() == Form::library_error;
  });
  for (const Candidate& candidate : analysis.candidates) {
    if (candidate.id == "illegal-address" || candidate.id == "wrong-data")
      failures.insert(failures.end(), candidate.matches.begin(), candidate.matches.end());
  }
  return failures;
}

}  // namespace

void add_version_candidates(const Run& run, Analysis& analysis) {
  const Matches failures = unspecific_failures(analysis);
  if (failures.empty()) return;
  const Matches banners = clues_of(run.logs, Fact::nccl_version);
  const Matches built_for = clues_of(run.logs, Fact::nccl_built_for);
  if (Candidate* stated = analysis.find("nccl-too-old")) {
    stated->strength = Role::cause;
    return analysis.dismiss("illegal-address", stated);
  }
  for (const Match& shown : banners.empty() ? built_for : banners) {
    const int version = nccl_code(shown.value(shown.value("loaded").empty() ? "version" : "loaded"));
    for (const std::string& gpu : run.logs.gpus) {
      if (const NcclFault* fault = known_nccl_fault(version, capability_of_model(gpu)))
        return analysis.add(
            {"nccl-too-old", Role::suspect, describe_nccl_fault(version, *fault), "", {shown}, failures});
    }
  }
  // A newer NCCL serves a program that was built for an older one.
  for (const Match& built : built_for) {
    const std::string loaded = !built.value("loaded").empty() ? built.value("loaded")
                               : banners.empty()              ? ""
                                                              : banners[0].value("version");
    if (loaded.empty() || nccl_code(loaded) >= nccl_code(built.value("version"))) continue;
    return analysis.add(
        {"nccl-library-conflict",
         Role::suspect,
         fmt::format("the program was built for NCCL {}, and loaded {}", built.value("version"), loaded),
         "",
         {built},
         banners});
  }
}

}  // namespace colldiag::diagnose::from_logs
