#include "coordinator/cluster/team.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace amoeba {

const Team::Seat* Team::SeatOf(WorkerId worker) const {
  const auto seat = std::ranges::find(seats_, worker, &Seat::worker);
  return seat == seats_.end() ? nullptr : &*seat;
}

bool Team::complete() const { return !seats_.empty() && SeatOf(0) == nullptr; }

std::vector<WorkerId> Team::Ranks(const Members& members) const {
  std::vector<WorkerId> ranks;
  for (const Seat& seat : seats_) {
    if (seat.worker == 0 || !members.at(seat.worker).loaded) return {};
    ranks.push_back(seat.worker);
  }
  return ranks;
}

Team::Options Team::Largest(int workers) const {
  if (workers >= options_.size()) return options_;
  for (;; --workers) {
    for (int ranks = options_.tensor_size; ranks > 0; --ranks) {
      if (workers % ranks == 0 && divisions_.Check(ranks, workers / ranks).ok())
        return {ranks, workers / ranks};
    }
  }
}

std::vector<Team::Seat> Team::Arrange(const Options& sizes,
                                      const Members& members) const {
  const bool keeps_parts = std::ssize(seats_) == sizes.size();
  std::vector<Seat> seats =
      keeps_parts ? seats_ : std::vector<Seat>(sizes.size());
  std::vector<const Member*> others;
  for (const auto& [id, member] : members) {
    if (keeps_parts && SeatOf(id) != nullptr) continue;
    const std::optional<ModelPart>& held = member.hello.held;
    const bool returns =
        !member.welcomed && held && held->tensor_size == sizes.tensor_size &&
        held->stages == sizes.stages && held->seat() >= 0 &&
        held->seat() < sizes.size() && seats[held->seat()].worker == 0;
    if (returns) {
      seats[held->seat()].worker = id;
    } else {
      others.push_back(&member);
    }
  }
  // A tensor group talks most, so neighbours should share a machine.
  std::ranges::stable_sort(others, {}, [](const Member* member) {
    return std::tie(member->hello.host);
  });
  for (auto other = others.begin(); Seat& seat : seats) {
    if (seat.worker == 0) seat.worker = (*other++)->id;
  }
  if (keeps_parts) return seats;

  std::vector<int64_t> budgets(sizes.stages,
                               std::numeric_limits<int64_t>::max());
  for (int i = 0; i < sizes.size(); ++i) {
    int64_t& least = budgets[i / sizes.tensor_size];
    least = std::min(
        least,
        std::max<int64_t>(members.at(seats[i].worker).hello.budget_bytes, 1));
  }
  for (auto seat = seats.begin();
       const ModelPart& part : divisions_.Parts(sizes.tensor_size, budgets))
    seat++->part = part;
  return seats;
}

std::span<const Team::Seat> Team::Propose(const Members& members,
                                          absl::Time now) {
  if (!proposed_.empty() || members.empty()) return {};
  const auto ids = std::views::keys(members);
  if (declined_ && std::ranges::equal(ids, candidates_)) return {};
  const Options sizes = Largest(static_cast<int>(members.size()));
  const auto size = static_cast<int>(seats_.size());
  if (complete() && sizes.size() <= size) return {};
  if (sizes.size() < size && now - broken_at_ < options_.replacement_wait)
    return {};

  ++proposal_;
  proposed_ = Arrange(sizes, members);
  proposed_at_ = now;
  candidates_.assign(ids.begin(), ids.end());
  declined_ = false;
  for (const Seat& seat : proposed_) awaited_.push_back(seat.worker);
  return proposed_;
}

Team::Outcome Team::Record(WorkerId worker, const Verdict& verdict) {
  if (verdict.proposal != proposal_ || std::erase(awaited_, worker) == 0)
    return Outcome::kNone;
  if (verdict.status.ok()) {
    if (!awaited_.empty()) return Outcome::kNone;
    seats_ = std::exchange(proposed_, {});
    return Outcome::kAdopted;
  }
  const bool is_smaller =
      proposed_.size() < seats_.size() ||
      (seats_.empty() && std::ssize(proposed_) < options_.size());
  proposed_.clear();
  awaited_.clear();
  declined_ = is_smaller || SeatOf(worker) != nullptr;
  return declined_ ? Outcome::kDeclined : Outcome::kUnfit;
}

bool Team::Remove(WorkerId worker, absl::Time now) {
  if (std::ranges::count(proposed_, worker, &Seat::worker) > 0) {
    proposed_.clear();
    awaited_.clear();
  }
  const auto seat = std::ranges::find(seats_, worker, &Seat::worker);
  if (seat == seats_.end()) return false;
  if (complete()) broken_at_ = now;
  seat->worker = 0;
  return true;
}

Loaded Combined(std::span<const Loaded* const> workers) {
  const auto prefix_pages = [](const Loaded& it) {
    return it.prefix_pages > 0 ? it.prefix_pages : it.kv_pages;
  };
  Loaded team = *workers.front();
  for (const Loaded* worker : workers.subspan(1)) {
    team.prefix_pages = std::min(prefix_pages(team), prefix_pages(*worker));
    for (const auto least :
         {&Loaded::kv_pages, &Loaded::max_batch_tokens, &Loaded::spill_slots,
          &Loaded::disk_pages, &Loaded::least_slots})
      team.*least = std::min(team.*least, worker->*least);
    team.has_drafter |= worker->has_drafter;
    const absl::flat_hash_set<std::string_view> names(
        worker->names_on_disk.begin(), worker->names_on_disk.end());
    std::erase_if(team.names_on_disk, [&](const std::string& name) {
      return !names.contains(name);
    });
  }
  return team;
}

StepResult Combined(std::span<StepResult> results) {
  StepResult team;
  for (StepResult& result : results) {
    if (!result.samples.empty()) team.samples = std::move(result.samples);
    if (!result.drafts.empty()) team.drafts = std::move(result.drafts);
    for (const auto most :
         {&StepResult::run_micros, &StepResult::save_micros,
          &StepResult::restore_micros, &StepResult::stall_micros,
          &StepResult::load_micros, &StepResult::draft_micros,
          &StepResult::draft_token_micros})
      team.*most = std::max(team.*most, result.*most);
    team.moves_failed |= result.moves_failed;
    team.failed_loads.insert(team.failed_loads.end(),
                             result.failed_loads.begin(),
                             result.failed_loads.end());
  }
  return team;
}

}  // namespace amoeba
