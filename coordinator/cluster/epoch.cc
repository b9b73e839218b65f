#include "coordinator/cluster/epoch.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

bool HasOwnError(const Formed& report) {
  return !report.status.ok() && !absl::IsAborted(report.status) &&
         report.unreachable_ranks.empty();
}

}  // namespace

Epoch::Epoch(int64_t number, std::vector<WorkerId> ranks)
    : number_(number),
      phase_(ranks.empty() ? Phase::kOver : Phase::kGathering),
      ranks_(std::move(ranks)),
      answered_(ranks_.size()),
      addresses_(ranks_.size()),
      reports_(ranks_.size()) {}

std::optional<int32_t> Epoch::Accept(WorkerId worker, int64_t epoch,
                                     Phase phase) {
  const std::optional<int32_t> rank = RankOf(worker);
  if (epoch != number_ || phase != phase_ || !rank || answered_[*rank]) {
    return std::nullopt;
  }
  answered_[*rank] = true;
  return rank;
}

bool Epoch::Record(WorkerId worker, const Endpoint& endpoint) {
  const auto rank = Accept(worker, endpoint.epoch, Phase::kGathering);
  if (!rank) return false;
  addresses_[*rank] = endpoint.address;
  if (!Awaited().empty()) return false;
  phase_ = Phase::kConnecting;
  answered_.assign(ranks_.size(), false);
  return true;
}

bool Epoch::Record(WorkerId worker, const Formed& formed) {
  const auto rank = Accept(worker, formed.epoch, Phase::kConnecting);
  if (!rank) return false;
  reports_[*rank] = formed;
  if (!Awaited().empty()) return false;
  const bool connected = std::ranges::all_of(reports_, [](const Formed& f) {
    return f.status.ok() && f.unreachable_ranks.empty();
  });
  phase_ = connected ? Phase::kFormed : Phase::kOver;
  return true;
}

std::vector<WorkerId> Epoch::Awaited() const {
  std::vector<WorkerId> awaited;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!answered_[rank]) awaited.push_back(ranks_[rank]);
  }
  return awaited;
}

Epoch::Culprit Epoch::FindCulprit() const {
  Culprit culprit;
  for (int32_t rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (HasOwnError(reports_[rank])) {
      return {ranks_[rank],
              absl::StrCat("could not connect to the other workers: ",
                           reports_[rank].status.message())};
    }
    std::vector<WorkerId> accusers;
    for (size_t other = 0; other < ranks_.size(); ++other) {
      if (absl::c_linear_search(reports_[other].unreachable_ranks, rank)) {
        accusers.push_back(ranks_[other]);
      }
    }
    if (accusers.size() >= culprit.accusers.size()) {
      culprit = {ranks_[rank], "could not be reached in the first exchange",
                 std::move(accusers)};
    }
  }
  return culprit;
}

bool Epoch::has_evidence() const {
  return std::ranges::any_of(reports_, [](const Formed& report) {
    return HasOwnError(report) || !report.unreachable_ranks.empty();
  });
}

std::optional<int32_t> Epoch::RankOf(WorkerId worker) const {
  const auto it = std::ranges::find(ranks_, worker);
  if (it == ranks_.end()) return std::nullopt;
  return static_cast<int32_t>(it - ranks_.begin());
}

}  // namespace amoeba
