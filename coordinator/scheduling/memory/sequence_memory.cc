#include "coordinator/scheduling/memory/sequence_memory.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "base/round.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

// In the choice of a home, this many cached tokens outweigh one more sequence.
constexpr int kTokensPerSequence = 16 * kPageTokens;
// Each costs a copy of the recurrent state, whose pages may evict a prefix.
constexpr int kMaxRecurrentDrafts = 4;

int SourceTokens(const LiveSequence& sequence) {
  return static_cast<int>(sequence.request.source.size());
}

// Returns whether `pages` could be brought up to `count`.
bool FillUp(PagePool& pool, std::vector<int32_t>& pages, int count) {
  while (std::ssize(pages) < count) {
    if (pool.free() == 0) return false;
    pages.push_back(pool.Take());
  }
  return true;
}

// What is of use only with the pages before it comes after them.
std::vector<int32_t> AllPages(const Holding& holding) {
  std::vector<int32_t> pages = holding.source_pages;
  const size_t longest = std::ranges::max(
      std::views::transform(holding.tables, std::ranges::size));
  for (size_t i = 0; i < longest; ++i) {
    for (const std::vector<int32_t>& table : holding.tables) {
      if (i < table.size() && table[i] != Holding::kNoPage)
        pages.push_back(table[i]);
    }
  }
  for (const auto* set : {&holding.state, &holding.spare_state})
    pages.insert(pages.end(), set->begin(), set->end());
  for (const StateWrite& write : holding.next_states)
    pages.insert(pages.end(), write.pages.begin(), write.pages.end());
  return pages;
}

}  // namespace

int SequenceMemory::RankOf(WorkerId worker) const {
  return static_cast<int>(std::distance(homes_.begin(), homes_.find(worker)));
}

SequenceMemory::HomeLoad SequenceMemory::load(WorkerId worker) const {
  const auto it = homes_.find(worker);
  if (it == homes_.end()) return {};
  return {it->second.sequences, it->second.pool.used()};
}

std::vector<int32_t*> SequenceMemory::Places(Holding& holding, int tokens,
                                             int source_tokens) const {
  const int pages = CeilDiv(tokens, kPageTokens);
  holding.tables.resize(groups());
  for (std::vector<int32_t>& table : holding.tables) {
    if (std::ssize(table) < pages) table.resize(pages, Holding::kNoPage);
  }
  std::vector<int32_t*> places;
  if (tokens == 0) return places;
  holding.source_pages.resize(CeilDiv(source_tokens, kPageTokens));
  for (int32_t& page : holding.source_pages) places.push_back(&page);
  for (int i = 0; i < pages; ++i) {
    for (int group = 0; group < groups(); ++group) {
      if (i >= layout_.groups[group].FirstPage(tokens))
        places.push_back(&holding.tables[group][i]);
    }
  }
  holding.state.resize(layout_.state_pages);
  for (int32_t& page : holding.state) places.push_back(&page);
  return places;
}

std::vector<PageKey> SequenceMemory::KeysAt(const LiveSequence& sequence,
                                            int tokens) const {
  if (!sequence.parking) return prefixes_.Keys(sequence, tokens / kPageTokens);
  Holding shape;
  std::vector<PageKey> keys(
      Places(shape, tokens, SourceTokens(sequence)).size());
  for (int32_t i = 0; i < std::ssize(keys); ++i)
    keys[i] = {sequence.parking->name, i};
  return keys;
}

SequenceMemory::Offer SequenceMemory::FindHome(LiveSequence& sequence) const {
  const int pages =
      layout_.SequencePages(sequence.end(), SourceTokens(sequence));
  Offer best;
  std::pair<int, int> least_cost;
  for (const auto& [worker, home] : homes_) {
    const PagePool& pool = home.pool;
    int kept = sequence.parking ? sequence.parking->computed
                                : prefixes_.Match(sequence, pool);
    const std::vector<PageKey> keys = KeysAt(sequence, kept);
    if (!std::ranges::all_of(keys,
                             [&](const PageKey& key) { return pool.Has(key); }))
      kept = 0;
    const auto shared = std::ranges::count_if(
        keys, [&](const PageKey& key) { return pool.IsHeld(key); });
    // A spare page for each table that is there already, or the newcomer would
    // often be preempted as soon as its prefill was paid for.
    if (pool.free() < pages - shared + home.sequences * groups()) continue;
    const std::pair cost(home.sequences * kTokensPerSequence - kept,
                         -pool.free());
    if (best.home == 0 || cost < least_cost) {
      least_cost = cost;
      best = {worker, kept};
    }
  }
  return best;
}

void SequenceMemory::Admit(LiveSequence& sequence, const Offer& offer) {
  Holding& holding = sequence.holding;
  holding.home = offer.home;
  ++homes_.at(offer.home).sequences;
  PagePool& pool = PoolOf(sequence);
  const std::vector<PageKey> keys = KeysAt(sequence, offer.kept_tokens);
  const std::vector<int32_t> pages = pool.Acquire(keys);
  for (auto page = pages.begin();
       int32_t* place :
       Places(holding, offer.kept_tokens, SourceTokens(sequence))) {
    *place = *page++;
  }
  if (std::exchange(sequence.parking, std::nullopt)) {
    for (const PageKey& key : keys) pool.Withdraw(key);  // To be written again.
  }
  sequence.computed = offer.kept_tokens;
  if (sequence.proven == 0) sequence.cached_tokens = sequence.computed;
  // The pages that it started from may have failed to arrive.
  if (sequence.new_tokens() == 0)
    sequence.cached_tokens =
        std::min(sequence.cached_tokens, sequence.computed);
  sequence.proven = std::max(sequence.proven, sequence.computed);
  counts_.reused_tokens += sequence.computed;
  prefixes_.Begin(sequence, pool);
  CHECK(Grow(sequence));
}

bool SequenceMemory::Grow(LiveSequence& sequence) {
  PagePool& pool = PoolOf(sequence);
  Holding& holding = sequence.holding;
  for (int group = 0; group < groups(); ++group) {
    const int tokens = layout_.groups[group].window > 0 ? sequence.computed + 1
                                                        : sequence.end();
    if (!FillUp(pool, holding.tables[group], CeilDiv(tokens, kPageTokens)))
      return false;
  }
  return FillUp(pool, holding.source_pages,
                CeilDiv(SourceTokens(sequence), kPageTokens)) &&
         FillUp(pool, holding.spare_state, layout_.state_pages);
}

int SequenceMemory::DraftRoom(const LiveSequence& sequence) const {
  const Home& home = homes_.at(sequence.holding.home);
  const int spare = home.pool.free() - 2 * home.sequences * groups();
  const int room = RoundUp(sequence.end(), kPageTokens) - sequence.end() +
                   (spare >= 0 ? kPageTokens : 0);
  if (layout_.state_pages == 0) return room;
  return std::min(room,
                  std::clamp(spare / (home.sequences * layout_.state_pages), 0,
                             kMaxRecurrentDrafts));
}

int SequenceMemory::Reach(LiveSequence& sequence, int rows) {
  PagePool& pool = PoolOf(sequence);
  const int first = sequence.planned();
  for (int page = CeilDiv(first, kPageTokens);
       page * kPageTokens < first + rows; ++page) {
    for (std::vector<int32_t>& table : sequence.holding.tables) {
      if (!FillUp(pool, table, page + 1)) return page * kPageTokens - first;
    }
  }
  return rows;
}

void SequenceMemory::Fill(LiveSequence& sequence, int drafted,
                          SequenceChunk& chunk) {
  Holding& holding = sequence.holding;
  const auto rows = static_cast<int>(chunk.tokens.size());
  CHECK_EQ(Reach(sequence, rows), rows);
  for (const std::vector<int32_t>& table : holding.tables) {
    std::vector<int32_t>& pages = chunk.pages.emplace_back(
        table.begin(),
        table.begin() + CeilDiv(sequence.planned() + rows, kPageTokens));
    std::ranges::replace(pages, Holding::kNoPage, 0);
  }
  chunk.source_pages = holding.source_pages;
  if (layout_.state_pages == 0) return;

  PagePool& pool = PoolOf(sequence);
  const auto keep_state = [&](int after_rows) {
    return FillUp(
        pool, holding.next_states.emplace_back(StateWrite{after_rows}).pages,
        layout_.state_pages);
  };
  for (const int branch : holding.branches) {
    const int row = branch * kPageTokens - sequence.computed;
    if (row > 0 && row < rows - drafted && pool.free() >= layout_.state_pages)
      keep_state(row);
  }
  for (int row = rows - drafted; row < rows; ++row) CHECK(keep_state(row));
  holding.next_states.push_back({rows, std::exchange(holding.spare_state, {})});
  chunk.state = holding.state;
  chunk.next_states = holding.next_states;
}

void SequenceMemory::Commit(LiveSequence& sequence, int first) {
  PagePool& pool = PoolOf(sequence);
  Holding& holding = sequence.holding;
  if (sequence.ended == LiveSequence::End::kNotFinite)
    return prefixes_.Withdraw(sequence, pool);
  prefixes_.PublishPages(sequence, pool);
  for (int group = 0; group < groups(); ++group) {
    const PageLayout::Group& kind = layout_.groups[group];
    for (int i = kind.FirstPage(first); i < kind.FirstPage(sequence.computed);
         ++i) {
      const int32_t page =
          std::exchange(holding.tables[group][i], Holding::kNoPage);
      const auto branch = holding.branches.upper_bound(i);
      if (branch != holding.branches.end() &&
          kind.FirstPage(*branch * kPageTokens) <= i) {
        pool.Return({&page, 1});
      } else {
        pool.ReturnExpendable(page);
      }
    }
  }
  for (auto& [rows, pages] : std::exchange(holding.next_states, {})) {
    const int tokens = first + rows;
    if (tokens <= sequence.computed)
      prefixes_.PublishState(sequence, tokens, pages, pool);
    if (tokens == sequence.computed) std::swap(pages, holding.state);
    pool.Return(pages);
  }
  const bool has_sampled =
      sequence.computed >= std::ssize(sequence.tokens) - 1 &&
      sequence.new_tokens() > 0;
  if (has_sampled && !std::exchange(holding.sound, true))
    prefixes_.Keep(sequence, pool);
}

void SequenceMemory::Revert(LiveSequence& sequence) {
  sequence.in_flight = 0;
  for (const StateWrite& write :
       std::exchange(sequence.holding.next_states, {}))
    PoolOf(sequence).Return(write.pages);
}

void SequenceMemory::Park(LiveSequence& sequence) {
  PagePool& pool = PoolOf(sequence);
  if (sequence.chain || sequence.computed == 0 || pool.spill_slots() == 0)
    return;
  // No prefix has a digest that is nearly all zeros.
  sequence.parking = {.computed = sequence.computed};
  std::memcpy(sequence.parking->name.data(), &counts_.preemptions,
              sizeof(counts_.preemptions));
  for (int32_t i = 0;
       const int32_t* page :
       Places(sequence.holding, sequence.computed, SourceTokens(sequence))) {
    pool.Publish({sequence.parking->name, i++}, *page);
  }
}

void SequenceMemory::Release(LiveSequence& sequence) {
  Home& home = homes_.at(sequence.holding.home);
  if (sequence.holding.sound && sequence.ended != LiveSequence::End::kNotFinite)
    prefixes_.Keep(sequence, home.pool);
  home.pool.Return(AllPages(sequence.holding));
  --home.sequences;
  sequence.holding = {};
  sequence.computed = sequence.in_flight = 0;
}

std::vector<KeepPages> SequenceMemory::TakePagesToKeep(bool all) {
  std::vector<KeepPages> by_rank;
  for (Home& home : std::views::values(homes_)) {
    by_rank.push_back({home.pool.disk().TakeWanted(
        all, [&](const PageKey& key) { return home.pool.PageOf(key); })});
  }
  return by_rank;
}

bool SequenceMemory::HasMoves() const {
  return std::ranges::any_of(std::views::values(homes_), [](const Home& home) {
    return home.pool.has_moves();
  });
}

void SequenceMemory::ListMoves(std::span<StepPlan> plans) const {
  for (auto plan = plans.begin();
       const Home& home : std::views::values(homes_)) {
    plan->saves = home.pool.saves();
    plan->kv_reach = std::max(1, home.pool.reach());
    for (const auto& [key, page] : home.pool.loads())
      plan->loads.push_back({NameOf(key), page});
    plan++->restores = home.pool.restores();
  }
}

void SequenceMemory::ObservePrefill(int rows, int64_t micros) {
  for (Home& home : std::views::values(homes_))
    home.gate.ObservePrefill(rows, micros);
}

void SequenceMemory::ObserveMoves(std::span<const StepResult> results) {
  for (auto result = results.begin(); Home& home : std::views::values(homes_)) {
    const auto saves = static_cast<int>(home.pool.saves().size());
    const auto restores = static_cast<int>(home.pool.restores().size());
    home.gate.ObserveMoves(saves, restores, *result);
    home.pool.AllowMoves(home.gate.saving(), home.gate.restoring());
    const auto& loads = home.pool.loads();
    for (const int32_t failed : result->failed_loads) {
      if (failed >= 0 && failed < std::ssize(loads))
        home.pool.disk().Forget(loads[failed].first);
    }
    if (result->failed_loads.empty()) counts_.loaded_pages += std::ssize(loads);
    if (result++->moves_failed) {
      counts_.failed_moves += saves + restores;
    } else {
      counts_.saved_pages += saves;
      counts_.restored_pages += restores;
    }
  }
}

bool SequenceMemory::DependsOnMoves(const LiveSequence& sequence) const {
  absl::flat_hash_set<int32_t> restored;
  const PagePool& pool = homes_.at(sequence.holding.home).pool;
  for (const PageMove& move : pool.restores()) restored.insert(move.page);
  for (const auto& [key, page] : pool.loads()) restored.insert(page);
  return !restored.empty() &&
         std::ranges::any_of(AllPages(sequence.holding), [&](int32_t page) {
           return restored.contains(page);
         });
}

void SequenceMemory::SettleMoves(const std::vector<bool>& made) {
  for (auto each = made.begin(); Home& home : std::views::values(homes_))
    home.pool.Settle(*each++);
}

}  // namespace amoeba
