#include "coordinator/scheduling/speculator.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

namespace amoeba {
namespace {

// Older tokens would do little for a draft.
constexpr int kLongestLead = 4096;

// A guess must not be what makes a step fail again. And the rows of a chunk
// share their biases and the start of their history.
bool MayDraft(const LiveSequence& sequence) {
  return sequence.record.clean() && sequence.may_stop() &&
         sequence.request.penalty_window == 0 && sequence.tokens_left() > 0;
}

double ExpectedTokens(std::span<const Drafter::Guess> guesses) {
  double tokens = 0;
  for (const Drafter::Guess& guess : guesses) tokens += guess.chance;
  return tokens;
}

}  // namespace

std::vector<std::vector<int32_t>> Speculator::Draft(
    std::span<LiveSequence* const> decodes, int max_rows,
    const SequenceMemory& memory) const {
  std::vector<std::vector<int32_t>> drafts(decodes.size());
  if (max_rows == 0) return drafts;
  std::vector<std::pair<Drafter::Guess, int>> offers;  // With their decodes.
  for (int i = 0; i < std::ssize(decodes); ++i) {
    LiveSequence& sequence = *decodes[i];
    if (!MayDraft(sequence)) continue;
    const int most = std::min({kMaxDraftTokens, sequence.tokens_left() - 1,
                               memory.DraftRoom(sequence)});
    const auto quoted = sequence.drafter.Draft(sequence.tokens, most);
    const auto predicted = judge_.Weigh(sequence.model_draft, most);
    for (const auto& guess : ExpectedTokens(predicted) > ExpectedTokens(quoted)
                                 ? predicted
                                 : quoted) {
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
  offers.resize(budget_.Choose(static_cast<int>(decodes.size()), chances));
  for (const auto& [guess, i] : offers) drafts[i].push_back(guess.token);
  return drafts;
}

DraftOrder Speculator::Order(const LiveSequence& sequence, int chunk_end,
                             int streams) const {
  const std::vector<int32_t>& tokens = sequence.tokens;
  const int untold = std::clamp(sequence.computed - sequence.told_tokens, 0,
                                sequence.in_flight > 0 ? 0 : kLongestLead);
  const auto start = tokens.begin() + sequence.planned();
  DraftOrder order = {.sequence = static_cast<int64_t>(sequence.request.id),
                      .lead = {start - untold, start}};
  if (chunk_end < std::ssize(tokens)) {
    order.next_token = tokens[chunk_end];
  } else if (sequence.new_tokens() > 0 && MayDraft(sequence)) {
    // A first token does not wait for a draft.
    order.most_tokens = budget_.Order(
        streams, std::min(kMaxDraftTokens, sequence.tokens_left() - 2),
        judge_.hit_rate(), judge_.token_micros());
  }
  return order;
}

void Speculator::TakeDraft(LiveSequence& sequence, int new_tokens,
                           std::span<ModelDraft> drafts) {
  judge_.Test(sequence.model_draft,
              std::span(sequence.tokens).last(new_tokens));
  sequence.model_draft.clear();
  for (ModelDraft& draft : drafts) {
    if (std::cmp_equal(draft.sequence, sequence.request.id))
      sequence.model_draft = std::move(draft.tokens);
  }
}

}  // namespace amoeba
