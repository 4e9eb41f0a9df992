#include <algorithm>

#include "colldiag/base/text.hpp"
#include "colldiag/render/html/sections.hpp"
#include "colldiag/render/replay_text.hpp"
#include "colldiag/render/wording.hpp"

namespace colldiag::render::html {
namespace {

constexpr std::size_t kMaxRetryRows = 200;

std::vector<Markup> trial_row(const Trial& trial) {
  const char* tone = trial.failed() ? "fail" : trial.status == Status::pass ? "pass" : "quiet";
  std::vector<Markup> row{compose("<span class='name'>{}</span>", trial_in_words(trial)),
                          badge(tone, status_in_a_word(trial)), text(join(trial.transport.observed, "+"))};
  const Point* largest = trial.status == Status::pass ? largest_point(trial) : nullptr;
  const double floor = largest == nullptr ? 0 : expected_floor(trial, largest->bytes);
  const double busbw = largest == nullptr ? 0 : largest->busbw_gbs;
  row.push_back(text(largest == nullptr ? "" : format_size(largest->bytes)));
  row.push_back(busbw <= 0
                    ? Markup()
                    : compose("<span class='{}'>{}</span>", busbw < floor ? "low" : "", format_gbs(busbw)));
  row.push_back(text(floor > 0 ? "≥ " + format_gbs(floor) : ""));
  const std::string outcome = outcome_in_words(trial);
  row.push_back(text(outcome.empty() ? replayed_times(trial) : outcome));
  return row;
}

Markup trial_rows(const std::vector<const Trial*>& trials) {
  std::vector<std::vector<Markup>> rows;
  for (const Trial* trial : trials) rows.push_back(trial_row(*trial));

  return table({"Trial", "Result", "Used", ">Up to", ">Bus bandwidth", ">Expected", "Detail"}, rows);
}

}  // namespace

Markup trials_section(const Run& run) {
  std::vector<const Trial*> first_hand;
  std::vector<const Trial*> retries;
  for (const Trial& trial : run.trials) {
    (trial.is_retry() ? retries : first_hand).push_back(&trial);
  }
  std::stable_sort(first_hand.begin(), first_hand.end(),
                   [](const Trial* a, const Trial* b) { return a->backend < b->backend; });
  const std::size_t retry_count = retries.size();
  retries.resize(std::min(retry_count, kMaxRetryRows));
  return section("Trials",
                 (run.coverage ? compose("<p>{}</p>", coverage_in_words(*run.coverage)) : Markup()) +
                     (run.replay ? compose("<p>{}</p>", replay_in_words(*run.replay)) : Markup()) +
                     trial_rows(first_hand) +
                     folded(count_of(retry_count, "more trial") + ", to prove a fix or find a fault",
                            trial_rows(retries) + left_out(retry_count, kMaxRetryRows, "trial")));
}

}  // namespace colldiag::render::html
