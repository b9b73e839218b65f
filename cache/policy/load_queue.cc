#include "cache/policy/load_queue.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace amoeba {

void LoadQueue::Demand(ExpertId id) {
  const auto load = std::ranges::find(loads_, id, &Load::id);
  if (load == loads_.end()) {
    demands_.push_back(id);
  } else {
    load->demanded = load->taken_over = true;
  }
}

void LoadQueue::CancelDemands() {
  demands_.clear();
  for (Load& load : loads_) load.demanded = false;
}

void LoadQueue::SetBackground(std::deque<ExpertId> ids) {
  background_ = std::move(ids);
}

void LoadQueue::SetGuesses(std::span<const Guess> guesses) {
  guesses_.assign(guesses.rbegin(), guesses.rend());
}

void LoadQueue::AbandonGuesses(int layer) {
  for (Load& load : loads_) {
    if (load.id.layer != layer || load.demanded || load.taken == kMatrices ||
        (load.reason != Reason::kGuess && load.reason != Reason::kSureGuess)) {
      continue;
    }
    load.finished += kMatrices - std::exchange(load.taken, kMatrices);
    load.status.Update(absl::CancelledError());
  }
  std::erase_if(loads_, [&](const Load& load) {
    if (load.finished < kMatrices) return false;
    table_.FinishLoad(load.id, /*succeeded=*/false);
    return true;
  });
}

bool LoadQueue::has_waiting() const {
  return !demands_.empty() || !guesses_.empty() || !background_.empty() ||
         std::ranges::any_of(
             loads_, [](const Load& load) { return load.taken < kMatrices; });
}

std::optional<LoadQueue::Read> LoadQueue::Take(bool background) {
  Load* load = NextLoad(background);
  if (load == nullptr) return std::nullopt;
  return Read{load->id, load->slot, load->taken++, load->demanded};
}

std::optional<absl::StatusOr<Lease>> LoadQueue::Finish(
    const Read& read, const absl::Status& status) {
  const auto found = std::ranges::find(loads_, read.id, &Load::id);
  CHECK(found != loads_.end());
  found->status.Update(status);
  if (++found->finished < kMatrices) return std::nullopt;

  const Load load = std::move(*found);
  loads_.erase(found);
  table_.FinishLoad(load.id, load.status.ok());
  if (!load.demanded) return std::nullopt;
  if (const std::optional<Lease> lease = table_.TryAcquire(load.id)) {
    return *lease;
  }
  if (!load.taken_over) return load.status;
  demands_.push_front(load.id);
  return std::nullopt;
}

LoadQueue::Load* LoadQueue::NextLoad(bool background) {
  for (Load& load : loads_) {
    if (load.demanded && load.taken < kMatrices) return &load;
  }
  if (!demands_.empty() && table_.available() > 0) {
    const ExpertId id = demands_.front();
    demands_.pop_front();
    return Begin(id, Reason::kDemand);
  }
  // Even while demands wait, since they may be waiting for this load's slot.
  for (Load& load : loads_) {
    if (load.taken == kMatrices) continue;
    if (load.reason != Reason::kGuess || !IsReading()) return &load;
  }
  if (!demands_.empty()) return nullptr;
  if (Load* load = NextGuess()) return load;
  return background ? NextBackground() : nullptr;
}

LoadQueue::Load* LoadQueue::NextGuess() {
  while (!guesses_.empty() && table_.Contains(guesses_.back().id)) {
    guesses_.pop_back();
  }
  if (guesses_.empty()) return nullptr;
  const auto [id, sure] = guesses_.back();
  if ((!sure && IsReading()) || !table_.HasUnclaimedSlot()) return nullptr;
  guesses_.pop_back();
  return Begin(id, sure ? Reason::kSureGuess : Reason::kGuess);
}

LoadQueue::Load* LoadQueue::NextBackground() {
  while (!background_.empty() && table_.Contains(background_.front())) {
    background_.pop_front();
  }
  if (background_.empty() || std::ranges::any_of(loads_, &Load::demanded) ||
      !table_.HasSpareSlot()) {
    return nullptr;
  }
  const ExpertId id = background_.front();
  background_.pop_front();
  return Begin(id, Reason::kBackground);
}

LoadQueue::Load* LoadQueue::Begin(ExpertId id, Reason reason) {
  return &loads_.emplace_back(Load{.id = id,
                                   .slot = table_.BeginLoad(id),
                                   .reason = reason,
                                   .demanded = reason == Reason::kDemand});
}

bool LoadQueue::IsReading() const {
  return std::ranges::any_of(
      loads_, [](const Load& load) { return load.taken > load.finished; });
}

}  // namespace amoeba
