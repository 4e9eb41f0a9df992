#include "colldiag/render/html/page.hpp"

#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/render/html/sections.hpp"
#include "colldiag/render/terminal.hpp"
#include "colldiag/render/wording.hpp"

namespace colldiag::render {
namespace html {
namespace {

Markup style_sheets() {
  const std::vector<std::pair<const char*, const char*>> assets{
#include "page_assets.inc"
  };
  std::string css;
  for (const auto& asset : assets) css += asset.second;
  return Markup::trusted(css);
}

/// The one sentence to read, if nothing else is.
std::string conclusion_text(const Report& report) {
  const Run& run = report.run;
  if (report.verdict == Verdict::incomplete) {
    const auto gap =
        std::find_if(run.untested.begin(), run.untested.end(), [](const Gap& g) { return g.required; });
    if (gap != run.untested.end()) return "Not tested: " + gap->what + ": " + gap->why;
  }
  if (report.verdict != Verdict::pass && !report.findings.empty()) return report.findings[0].summary;
  const auto waived = [](const Finding& finding) { return finding.waived; };
  if (std::any_of(report.findings.begin(), report.findings.end(), waived)) {
    return "Nothing was found besides what is waived.";
  }
  const auto passed = std::count_if(run.trials.begin(), run.trials.end(),
                                    [](const Trial& trial) { return trial.status == Status::pass; });
  if (passed == 0) return "No fault was found.";
  return count_of(static_cast<std::size_t>(passed), "trial") + " passed, and no fault was found.";
}

Markup run_summary(const Run& run) {
  std::vector<std::string> parts{headline(run)};
  if (!run.ranks.empty() && run.ranks[0].software.nccl.version != 0) {
    parts.push_back("NCCL " + format_nccl_version(run.ranks[0].software.nccl.version));
  }
  std::vector<std::string> when{run.profile ? run.profile->name + " profile"
                                            : std::string(name_of(run.command))};
  if (!run.started.empty()) when.push_back(run.started);
  if (run.duration_s >= 0.05) when.push_back(fmt::format("{:.1f} s", run.duration_s));
  return compose("<p class='particulars'>{}<br>{}</p>\n", join(parts, " · "), join(when, " · "));
}

Markup banner(const Report& report, std::string_view word) {
  constexpr std::array kTones{"pass", "warn", "fail", "warn"};
  return compose("<header class='{}'>\n<h1>{} <small>{}</small></h1>\n<p class='gist'>{}</p>\n{}</header>\n",
                 kTones[static_cast<std::size_t>(report.verdict)], word, tally_in_words(report),
                 conclusion_text(report), run_summary(report.run));
}

std::string subject_of(const Run& run) {
  if (run.hosts.size() > 1) return count_of(run.hosts.size(), "host");
  return run.ranks.empty() ? std::string(name_of(run.command)) : run.ranks[0].host;
}

}  // namespace
}  // namespace html

std::string html_report(const Report& report) {
  const Run& run = report.run;
  const html::Markup sections = html::findings_section(report) + html::ranks_section(report) +
                                html::traffic_section(report) + html::untested_section(run) +
                                html::trials_section(run) + html::bandwidth_section(run) +
                                html::hosts_section(report) + html::pairs_section(run) +
                                html::topology_section(report) + html::evidence_section(run);
  return html_page(report, sections);
}

std::string html_page(const Report& report, const html::Markup& sections) {
  constexpr std::array kWords{"PASS", "WARN", "FAIL", "INCOMPLETE"};
  const char* word = kWords[static_cast<std::size_t>(report.verdict)];
  const Run& run = report.run;

  return html::compose(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}: colldiag, {}</title>
<style>
{}</style>
</head>
<body>
{}<main>
{}</main>
</body>
</html>
)",
                       word, html::subject_of(run), html::style_sheets(), html::banner(report, word),
                       sections)
      .str();
}

}  // namespace colldiag::render
