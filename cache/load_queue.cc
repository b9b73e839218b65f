#include "cache/load_queue.h"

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

void LoadQueue::SetGuesses(std::span<const ExpertId> ids) {
  guesses_.assign(ids.rbegin(), ids.rend());
}

std::optional<LoadQueue::Read> LoadQueue::Take() {
  Load* load = NextLoad();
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

LoadQueue::Load* LoadQueue::NextLoad() {
  if (Load* load = FindUntaken(/*demanded=*/true)) return load;
  if (!demands_.empty() && table_.available() > 0) {
    const ExpertId id = demands_.front();
    demands_.pop_front();
    return Begin(id, /*demanded=*/true);
  }
  // Even while demands wait, since they may be waiting for this load's slot.
  if (Load* load = FindUntaken(/*demanded=*/false)) return load;
  if (!demands_.empty() || std::ranges::any_of(loads_, &Load::demanded)) {
    return nullptr;
  }
  while (!guesses_.empty() && table_.Contains(guesses_.back()))
    guesses_.pop_back();
  if (!guesses_.empty()) {
    if (!loads_.empty() || table_.available() == 0) return nullptr;
    const ExpertId id = guesses_.back();
    guesses_.pop_back();
    return Begin(id, /*demanded=*/false);
  }
  while (!background_.empty() && table_.Contains(background_.front())) {
    background_.pop_front();
  }
  if (background_.empty() || !table_.HasSpareSlot()) return nullptr;
  const ExpertId id = background_.front();
  background_.pop_front();
  return Begin(id, /*demanded=*/false);
}

LoadQueue::Load* LoadQueue::FindUntaken(bool demanded) {
  for (Load& load : loads_) {
    if (load.demanded == demanded && load.taken < kMatrices) return &load;
  }
  return nullptr;
}

LoadQueue::Load* LoadQueue::Begin(ExpertId id, bool demanded) {
  return &loads_.emplace_back(
      Load{.id = id, .slot = table_.BeginLoad(id), .demanded = demanded});
}

}  // namespace amoeba
