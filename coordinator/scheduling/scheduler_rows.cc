// The parts of `Scheduler` that choose the rows of a step.
#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/round.h"
#include "base/tensor.h"
#include "coordinator/scheduling/scheduler.h"

namespace amoeba {
namespace {

// A worker returns a step's scores in one message, of at most 4 MiB. With all
// its alternatives, a row takes about 240 bytes there.
constexpr int kMaxRowsWithScores = 8192;

// Shares `total` as equally as the demands allow.
std::vector<int> FairShares(std::span<const int> demands, int total) {
  std::vector<int> order(demands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return demands[i]; });
  std::vector<int> shares(demands.size());
  int claimants = static_cast<int>(demands.size());
  for (const int i : order) {
    shares[i] = std::min(demands[i], total / claimants--);
    total -= shares[i];
  }
  return shares;
}

// Tells every rank the rows of all.
void CountRows(std::span<StepPlan> plans) {
  std::vector<int32_t> rows(plans.size());
  std::vector<int32_t> source_rows;
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    for (const SequenceChunk& chunk : plans[rank].chunks) {
      rows[rank] += static_cast<int32_t>(chunk.tokens.size());
      if (chunk.source.empty()) continue;
      source_rows.resize(plans.size());
      source_rows[rank] += chunk.source_length;
    }
  }
  for (StepPlan& plan : plans) {
    plan.rank_rows = rows;
    plan.rank_source_rows = source_rows;
  }
}

}  // namespace

std::vector<StepPlan> Scheduler::PlanRunning(int max_rows) {
  std::vector<StepPlan> plans(homes_.size());
  const auto sequences = std::views::values(running_);
  if (std::ranges::any_of(sequences, [](const Sequence& s) {
        return s.request.score_prompt && s.proven < s.prompt_length - 1;
      })) {
    max_rows = std::min(max_rows, kMaxRowsWithScores);
  }
  const auto on_trial = std::ranges::find_if(sequences, &Sequence::on_trial);
  if (on_trial != sequences.end()) {
    PlanRows(*on_trial, std::min((*on_trial).demand(), max_rows), plans);
  } else {
    std::vector<Sequence*> decodes;
    std::vector<Sequence*> prefills;
    for (Sequence* sequence : Runnable(max_rows)) {
      if (sequence->demand() > 1) {
        prefills.push_back(sequence);
      } else if (max_rows > 0) {
        decodes.push_back(sequence);
        --max_rows;
      }
    }
    // A row of prefill is sure to be of use.
    std::vector<std::vector<int32_t>> drafts =
        Draft(decodes, prefills.empty() ? max_rows : 0);
    for (size_t i = 0; i < decodes.size(); ++i) {
      PlanRows(*decodes[i], 1, plans, std::move(drafts[i]));
    }
    PlanPrefills(prefills, max_rows, plans);
  }
  CountRows(plans);
  return plans;
}

// A source text is encoded whole. Once one has to wait for a later step, so do
// all that came after it, or short texts could keep a long one out for ever.
std::vector<Scheduler::Sequence*> Scheduler::Runnable(int max_source_rows) {
  std::vector<Sequence*> runnable;
  int64_t source_rows = 0;
  for (Sequence& sequence : std::views::values(running_)) {
    source_rows += sequence.source_demand();
    if (sequence.source_demand() == 0 || source_rows <= max_source_rows) {
      runnable.push_back(&sequence);
    }
  }
  return runnable;
}

std::vector<std::vector<int32_t>> Scheduler::Draft(
    std::span<Sequence* const> decodes, int max_rows) {
  std::vector<std::vector<int32_t>> drafts(decodes.size());
  // A recurrent state could not be wound back past a wrong guess.
  if (!options_.speculation || layout_.state_pages > 0 || max_rows == 0) {
    return drafts;
  }
  std::vector<std::pair<Drafter::Guess, int>> offers;  // With their decodes.
  for (int i = 0; i < std::ssize(decodes); ++i) {
    Sequence& sequence = *decodes[i];
    // A guess must not be what makes a step fail again.
    if (sequence.record.drops > 0 || sequence.request.min_new_tokens > 0 ||
        sequence.tokens_left() == 0)
      continue;
    // Nor may it cost a neighbour its next page.
    const Home& home = homes_.at(sequence.home);
    const int pages = static_cast<int>(sequence.pages.size()) +
                      (home.pool.free() >= 2 * home.sequences ? 1 : 0);
    const int most = std::min({kMaxDraftTokens, sequence.tokens_left() - 1,
                               pages * kPageTokens - sequence.end()});
    for (const auto& guess : sequence.drafter.Draft(sequence.tokens, most)) {
      offers.emplace_back(guess, i);
    }
  }
  // A draft's chances never rise, so its tokens stay in order.
  std::ranges::stable_sort(offers, std::greater(), [](const auto& offer) {
    return offer.first.chance;
  });
  std::vector<double> chances;
  for (const auto& offer : std::views::take(offers, max_rows)) {
    chances.push_back(offer.first.chance);
  }
  offers.resize(
      draft_budget_.Choose(static_cast<int>(decodes.size()), chances));
  for (const auto& [guess, i] : offers) {
    Sequence& sequence = *decodes[i];
    if (sequence.end() + std::ssize(drafts[i]) ==
        std::ssize(sequence.pages) * kPageTokens) {
      sequence.pages.push_back(homes_.at(sequence.home).pool.Take());
    }
    drafts[i].push_back(guess.token);
  }
  return drafts;
}

// A step lasts as long as its busiest home, so the homes share the rows.
void Scheduler::PlanPrefills(std::span<Sequence* const> sequences, int max_rows,
                             std::span<StepPlan> plans) {
  std::vector<int> demands(plans.size());
  for (const Sequence* sequence : sequences) {
    int& demand = demands[RankOf(sequence->home)];
    demand = std::min(demand + sequence->demand(), max_rows);
  }
  std::vector<int> shares = FairShares(demands, max_rows);
  for (const Sequence* sequence : sequences) {
    int& share = shares[RankOf(sequence->home)];
    const int rows = std::min(sequence->demand(), share);
    if (rows > 0) PlanRows(*sequence, rows, plans);
    share -= rows;
  }
}

void Scheduler::PlanRows(const Sequence& sequence, int rows,
                         std::span<StepPlan> plans,
                         std::vector<int32_t> draft) {
  const SequenceRequest& request = sequence.request;
  const std::vector<int32_t>& tokens = sequence.tokens;
  const int begin = sequence.computed;
  const int end = begin + rows;
  const auto drafted = static_cast<int>(draft.size());
  const int rank = RankOf(sequence.home);

  SequenceChunk& chunk = plans[rank].chunks.emplace_back();
  chunk.first_position = begin;
  chunk.tokens.assign(tokens.begin() + begin, tokens.begin() + end);
  chunk.tokens.insert(chunk.tokens.end(), draft.begin(), draft.end());
  chunk.pages.assign(
      sequence.pages.begin(),
      sequence.pages.begin() + CeilDiv(end + drafted, kPageTokens));
  chunk.fixed_pages = sequence.fixed_pages;
  chunk.source_length = static_cast<int32_t>(request.source.size());
  if (begin == 0) chunk.source = request.source;
  chunk.sampling = request.sampling;
  if (std::ssize(tokens) - sequence.prompt_length < request.min_new_tokens) {
    for (const int32_t stop : request.stop_tokens)
      chunk.sampling.logit_bias.push_back({stop, -1e9F});
  }
  if (request.score_prompt) {
    // Proven rows were scored when they first ran.
    for (int position = std::max(begin, sequence.proven);
         position < std::min(end, sequence.prompt_length - 1); ++position) {
      chunk.logit_rows.push_back({position - begin, tokens[position + 1]});
    }
  }
  if (end == std::ssize(tokens)) {
    for (int row = rows - 1; row < rows + drafted; ++row) {
      chunk.logit_rows.push_back({.row = row});
    }
    if (request.sampling.has_penalties()) {
      chunk.history.reserve(end + drafted);
      chunk.history.assign(tokens.begin(), tokens.end());
      chunk.history.insert(chunk.history.end(), draft.begin(), draft.end());
      chunk.prompt_length = sequence.prompt_length;
    }
  }
  step_.push_back({.id = request.id,
                   .home = sequence.home,
                   .rank = rank,
                   .rows = rows,
                   .end = end,
                   .logit_rows = static_cast<int>(chunk.logit_rows.size()),
                   .draft = std::move(draft)});
}

}  // namespace amoeba
