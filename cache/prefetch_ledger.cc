#include "cache/prefetch_ledger.h"

#include <algorithm>

namespace amoeba {
namespace {

// A right guess saves at most the time of one layer's computing, and its reader
// takes a core from that. A wrong one holds the link while demands wait, and
// evicts an expert. With three in four right, decoding was a tenth slower.
constexpr float kLeastAccuracy = 0.85f;
constexpr float kGain = 1.0f / 256;

}  // namespace

void PrefetchLedger::Guess(std::span<const ExpertId> ids) {
  for (const Entry& entry : open_) wasted_bytes_ += entry.bytes;
  open_.clear();
  for (const ExpertId id : ids) open_.push_back({id});
}

void PrefetchLedger::Read(ExpertId id, int64_t bytes) {
  const auto entry = std::ranges::find(open_, id, &Entry::id);
  (entry != open_.end() ? entry->bytes : wasted_bytes_) += bytes;
}

void PrefetchLedger::Settle(int layer, std::span<const ExpertDemand> demands) {
  for (const auto& [id, bytes] : open_) {
    const bool right =
        id.layer == layer &&
        std::ranges::count(demands, id.expert, &ExpertDemand::expert) > 0;
    (right ? useful_bytes_ : wasted_bytes_) += bytes;
    accuracy_ += kGain * ((right ? 1.0f : 0.0f) - accuracy_);
  }
  open_.clear();
}

bool PrefetchLedger::pays() const { return accuracy_ >= kLeastAccuracy; }

}  // namespace amoeba
