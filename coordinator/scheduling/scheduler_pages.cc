// The parts of `Scheduler` that give sequences their homes and pages.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/round.h"
#include "base/tensor.h"
#include "coordinator/scheduling/scheduler.h"

namespace amoeba {
namespace {

// In the choice of a home, this many cached pages outweigh one more sequence.
constexpr int kPagesPerSequence = 16;

}  // namespace

std::vector<int32_t> Scheduler::Parking::Tokens() const {
  std::vector<int32_t> tokens(static_cast<size_t>(pages) * kPageTokens, -1);
  tokens[1] = static_cast<int32_t>(ticket);
  tokens[2] = static_cast<int32_t>(ticket >> 32);
  return tokens;
}

bool Scheduler::SharesPages(const Sequence& sequence) const {
  return options_.prefix_cache && layout_.state_pages == 0 &&
         sequence.request.source.empty() && sequence.request.cache_scope;
}

std::span<const int32_t> Scheduler::Reusable(const Sequence& sequence) const {
  if (!SharesPages(sequence)) return {};
  const int last = sequence.end() - 1;
  return std::span(sequence.tokens)
      .first(sequence.request.score_prompt ? std::min(sequence.proven, last)
                                           : last);
}

void Scheduler::ReusePages(Sequence& sequence) {
  homes_.at(sequence.home)
      .pool.SetScope(sequence.request.cache_scope.value_or(""));
  sequence.indexed =
      homes_.at(sequence.home)
          .pool.Reuse(Reusable(sequence), sequence.indexed, sequence.pages);
  const int skipped =
      std::max(0, sequence.indexed * kPageTokens - sequence.computed);
  counts_.reused_tokens += skipped;
  if (sequence.proven < sequence.prompt_length) sequence.cached += skipped;
  sequence.computed += skipped;
  sequence.proven = std::max(sequence.proven, sequence.computed);
}

// Gives each sequence a page for its newest token, taking it from the youngest
// on the same home if need be. The oldest therefore always goes on.
void Scheduler::GrowRunning() {
  for (auto it = running_.begin(); it != running_.end();) {
    Sequence& sequence = it->second;
    if (std::ssize(sequence.pages) * kPageTokens >= sequence.end()) {
      ++it;
    } else if (PagePool& pool = homes_.at(sequence.home).pool;
               pool.free() > 0) {
      sequence.pages.push_back(pool.Take());
    } else {
      auto& [id, youngest] = *std::find_if(
          running_.rbegin(), running_.rend(),
          [&](const auto& s) { return s.second.home == sequence.home; });
      if (id == it->first) ++it;
      Preempt(youngest);
    }
  }
}

void Scheduler::Preempt(Sequence& sequence) {
  ++counts_.preemptions;
  PagePool& pool = homes_.at(sequence.home).pool;
  if (!SharesPages(sequence) && sequence.computed > 0 &&
      pool.spill_slots() > 0) {
    std::vector<int32_t> pages = std::exchange(sequence.fixed_pages, {});
    pages.insert(pages.end(), sequence.pages.begin(), sequence.pages.end());
    const int unwritten = static_cast<int>(sequence.pages.size()) -
                          CeilDiv(sequence.computed, kPageTokens);
    sequence.parking = {.ticket = counts_.preemptions,
                        .pages = static_cast<int>(pages.size()) - unwritten,
                        .computed = sequence.computed};
    pool.SetScope(sequence.request.cache_scope.value_or(""));
    pool.Index(sequence.parking->Tokens(), 0, pages);
    sequence.pages = std::move(pages);  // To go back in this order.
  }
  Requeue(sequence.request.id);
}

void Scheduler::AdmitWaiting() {
  while (!waiting_.empty() && running() < options_.max_batch_size) {
    Sequence& sequence = waiting_.begin()->second;
    const int pages = CeilDiv(sequence.end(), kPageTokens);
    const int fixed_pages = layout_.FixedPages(sequence.source_demand());
    Home* best = nullptr;
    std::pair<int, int> least_cost;
    for (auto& [worker, home] : homes_) {
      // A spare page for each sequence that is there already, or the newcomer
      // would often be preempted as soon as its prefill was paid for.
      if (home.pool.free() < pages + fixed_pages + home.sequences) continue;
      const std::pair cost(
          home.sequences * kPagesPerSequence - KeptPages(sequence, worker),
          -home.pool.free());
      if (best == nullptr || cost < least_cost) {
        least_cost = cost;
        best = &home;
        sequence.home = worker;
      }
    }
    if (best == nullptr) return;  // Nothing overtakes, so nothing starves.
    ++best->sequences;
    best->pool.SetScope(sequence.request.cache_scope.value_or(""));
    if (sequence.parking) {
      Unpark(sequence);
    } else {
      sequence.pages = best->pool.Restore(Reusable(sequence));
      sequence.indexed = static_cast<int>(sequence.pages.size());
      ReusePages(sequence);
    }
    while (std::ssize(sequence.pages) < pages)
      sequence.pages.push_back(best->pool.Take());
    while (std::ssize(sequence.fixed_pages) < fixed_pages) {
      sequence.fixed_pages.push_back(best->pool.Take());
    }
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

int Scheduler::KeptPages(const Sequence& sequence, WorkerId worker) const {
  const PagePool& pool = homes_.at(worker).pool;
  pool.SetScope(sequence.request.cache_scope.value_or(""));
  const std::optional<Parking>& parking = sequence.parking;
  if (!parking) return pool.Match(Reusable(sequence));
  // A recurrent state is of no use without all the pages that led to it.
  return pool.Match(parking->Tokens()) == parking->pages ? parking->pages : 0;
}

void Scheduler::Unpark(Sequence& sequence) {
  if (KeptPages(sequence, sequence.home) > 0) {
    PagePool& pool = homes_.at(sequence.home).pool;
    const std::vector<int32_t> pages = pool.Restore(sequence.parking->Tokens());
    pool.Withdraw(pages);
    sequence.computed = sequence.parking->computed;
    const auto rest = pages.end() - CeilDiv(sequence.computed, kPageTokens);
    sequence.fixed_pages.assign(pages.begin(), rest);
    sequence.pages.assign(rest, pages.end());
    counts_.reused_tokens += sequence.computed;
  }
  sequence.parking.reset();
}

void Scheduler::SettleMoves(WorkerId worker, bool made) {
  PagePool& pool = homes_.at(worker).pool;
  if (!made) {
    absl::flat_hash_set<int32_t> spoilt;
    for (const PageMove& move : pool.restores()) spoilt.insert(move.page);
    const auto is_spoilt = [&](int32_t page) { return spoilt.contains(page); };
    for (auto it = running_.begin(); it != running_.end();) {
      const auto& [id, sequence] = *it++;
      // Fixed pages are evicted last, and so never restored alone.
      if (sequence.home == worker &&
          std::ranges::any_of(sequence.pages, is_spoilt)) {
        Requeue(id);
      }
    }
  }
  pool.Settle(made);
}

void Scheduler::ReleasePages(Sequence& sequence) {
  Home& home = homes_.at(sequence.home);
  home.pool.Return(sequence.pages);
  home.pool.Return(sequence.fixed_pages);
  --home.sequences;
  sequence.pages.clear();
  sequence.fixed_pages.clear();
  sequence.indexed = 0;
  sequence.computed = 0;
  sequence.drafter = {};
}

void Scheduler::Requeue(SequenceId id) {
  auto node = running_.extract(id);
  ReleasePages(node.mapped());
  waiting_.insert(std::move(node));
}

}  // namespace amoeba
