#include "coordinator/scheduling/speculator.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

namespace amoeba {

std::vector<std::vector<int32_t>> Speculator::Draft(
    std::span<LiveSequence* const> decodes, int max_rows,
    const SequenceMemory& memory) const {
  std::vector<std::vector<int32_t>> drafts(decodes.size());
  if (max_rows == 0) return drafts;
  std::vector<std::pair<Drafter::Guess, int>> offers;  // With their decodes.
  for (int i = 0; i < std::ssize(decodes); ++i) {
    LiveSequence& sequence = *decodes[i];
    // A guess must not be what makes a step fail again. And the rows of a chunk
    // share their biases and the start of their history.
    if (!sequence.record.clean() || !sequence.may_stop() ||
        sequence.request.penalty_window > 0 || sequence.tokens_left() == 0)
      continue;
    const int most = std::min({kMaxDraftTokens, sequence.tokens_left() - 1,
                               memory.DraftRoom(sequence)});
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
  offers.resize(budget_.Choose(static_cast<int>(decodes.size()), chances));
  for (const auto& [guess, i] : offers) drafts[i].push_back(guess.token);
  return drafts;
}

}  // namespace amoeba
