// Tests the load queue together with the slot table that it drives.
#include "cache/policy/load_queue.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

namespace amoeba {
namespace {

constexpr int kLayers = 3;
constexpr int kExperts = 5;

struct Books {
  explicit Books(int slots) : table(slots, kLayers, kExperts, policy) {}

  // Takes and finishes reads, one at a time, and returns their experts.
  std::vector<int> Drain() {
    std::vector<int> experts;
    while (const auto read = queue.Take()) {
      experts.push_back(read->id.expert);
      queue.Finish(*read, absl::OkStatus());
    }
    return experts;
  }

  EvictionPolicy policy{kLayers, kExperts};
  SlotTable table;
  LoadQueue queue{table};
};

TEST(LoadQueueTest, ADemandOvertakesEvenABackgroundLoadThatHasBegun) {
  Books books(4);
  books.queue.SetBackground({{0, 0}, {0, 1}, {0, 2}});
  books.queue.Finish(*books.queue.Take(), absl::OkStatus());
  books.queue.Demand({0, 2});
  EXPECT_EQ(books.Drain(), (std::vector{2, 2, 2, 0, 0, 1, 1, 1}));
}

TEST(LoadQueueTest, OneMissGoesToThreeReadersAndKeepsTheDiskToItself) {
  Books books(4);
  books.queue.SetBackground({{0, 0}});
  books.queue.Demand({0, 1});
  for (int matrix = 0; matrix < 3; ++matrix) {
    EXPECT_EQ(books.queue.Take().value().matrix, matrix);
  }
  EXPECT_FALSE(books.queue.Take());
}

TEST(LoadQueueTest, ADoubtfulGuessWaitsForAnIdleLinkAndTakesOneReader) {
  Books books(4);
  books.queue.SetGuesses(std::array{LoadQueue::Guess{{1, 3}}});
  books.queue.Demand({0, 1});
  for (const auto& [expert, readers] :
       {std::pair{1, 3}, {3, 1}, {3, 1}, {3, 1}}) {
    std::vector<LoadQueue::Read> reads;
    while (const auto read = books.queue.Take()) reads.push_back(*read);
    ASSERT_EQ(reads.size(), readers);
    for (const LoadQueue::Read& read : reads) {
      EXPECT_EQ(read.id.expert, expert);
      books.queue.Finish(read, absl::OkStatus());
    }
  }
}

TEST(LoadQueueTest, ASureGuessFollowsTheLastDemandAtOnce) {
  Books books(4);
  books.queue.SetGuesses(std::array{LoadQueue::Guess{{1, 3}, /*sure=*/true}});
  books.queue.Demand({0, 1});
  std::vector<int> experts;
  while (const auto read = books.queue.Take())
    experts.push_back(read->id.expert);
  EXPECT_EQ(experts, (std::vector{1, 1, 1, 3, 3, 3}));
}

TEST(LoadQueueTest, AWrongGuessGivesUpItsSlotUnread) {
  for (const bool in_flight : {false, true}) {
    Books books(1);
    books.queue.SetGuesses(std::array{LoadQueue::Guess{{1, 3}}});
    const LoadQueue::Read read = books.queue.Take().value();
    if (!in_flight) books.queue.Finish(read, absl::OkStatus());
    books.queue.Demand({1, 2});
    books.queue.AbandonGuesses(1);
    if (in_flight) books.queue.Finish(read, absl::OkStatus());
    EXPECT_EQ(books.Drain(), (std::vector{2, 2, 2}));
    EXPECT_EQ(books.table.evictions(), 0);
  }
}

TEST(LoadQueueTest, BackgroundLoadsEvictOnlyWhatIsNotServed) {
  Books books(2);
  books.queue.SetBackground({{0, 0}, {0, 1}, {0, 2}});
  EXPECT_EQ(books.Drain(), (std::vector{0, 0, 0, 1, 1, 1}));
  books.policy.SetServed({0, 1}, false);
  EXPECT_EQ(books.Drain(), (std::vector{2, 2, 2}));
  EXPECT_TRUE(books.table.Contains({0, 0}));
}

TEST(LoadQueueTest, ADemandIsNotFailedByAnErrorFromBeforeIt) {
  Books books(1);
  books.queue.SetBackground({{0, 0}});
  books.queue.Finish(*books.queue.Take(), absl::DataLossError("long ago"));
  books.queue.Demand({0, 0});
  EXPECT_EQ(books.Drain().size(), 2 + 3);
  EXPECT_EQ(books.table.leased(), 1);
}

// Plays the readers and the driver in a random order, and tracks what they
// would have written to each slot.
class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed), books_(1 + seed % 9), memory_(books_.table.slots()) {}

  void Step() {
    const unsigned dice = random_() % 16;
    if (dice == 0) return Request();
    if (dice == 1) return Reshard();
    if (dice < 5) return Release();
    if (dice < 11) return Take();
    Finish(/*fail=*/random_() % 20 == 0);
  }

  void Check() {
    std::set<int> pinned;
    for (const Lease& lease : leases_) {
      pinned.insert(lease.slot);
      ASSERT_EQ(memory_[lease.slot], Holding(lease.id));
    }
    ASSERT_EQ(books_.table.leased(), std::ssize(pinned));
    ASSERT_LE(Occupied(), books_.table.slots());
  }

  // Every demand must end, and everything must be given back.
  void Settle() {
    for (int i = 0; i < 200; ++i) {
      Release();
      Take();
      Finish(/*fail=*/false);
    }
    EXPECT_TRUE(wanted_.empty());
    EXPECT_EQ(books_.table.available(), books_.table.slots());
    EXPECT_EQ(books_.table.resident(), Occupied());
  }

 private:
  using Contents = std::array<std::optional<ExpertId>, LoadQueue::kMatrices>;
  static Contents Holding(ExpertId id) { return {id, id, id}; }

  int Occupied() const {
    int count = 0;
    for (int i = 0; i < kLayers * kExperts; ++i) {
      count += books_.table.Contains({i / kExperts, i % kExperts}) ? 1 : 0;
    }
    return count;
  }

  template <typename T>
  T PopAny(std::vector<T>& items) {
    std::swap(items[random_() % items.size()], items.back());
    const T item = items.back();
    items.pop_back();
    return item;
  }

  void Request() {
    books_.queue.CancelDemands();
    wanted_.clear();
    const int layer = random_() % kLayers;
    std::vector<ExpertDemand> demands;
    for (int expert = 0; expert < kExperts; ++expert) {
      if (random_() % 2 == 0) continue;
      demands.push_back({expert, 1});
      if (const auto lease = books_.table.TryAcquire({layer, expert})) {
        leases_.push_back(*lease);
      } else {
        books_.queue.Demand({layer, expert});
        wanted_.insert({layer, expert});
      }
    }
    books_.policy.Observe(layer, demands);
    books_.queue.AbandonGuesses(layer);
    const ExpertId guess = {(layer + 1) % kLayers,
                            static_cast<int>(random_() % kExperts)};
    books_.queue.SetGuesses(
        std::array{LoadQueue::Guess{guess, random_() % 2 == 0}});
  }

  void Reshard() {
    std::deque<ExpertId> shard;
    for (int i = 0; i < kLayers * kExperts; ++i) {
      const ExpertId id = {i / kExperts, i % kExperts};
      const bool served = random_() % 4 == 0;
      books_.policy.SetServed(id, served);
      if (served) shard.push_back(id);
    }
    books_.queue.SetBackground(shard);
  }

  void Release() {
    if (!leases_.empty()) books_.table.Release(PopAny(leases_));
  }

  void Take() {
    const bool was_full = Occupied() == books_.table.slots();
    const int64_t evictions = books_.table.evictions();
    const std::optional<LoadQueue::Read> read = books_.queue.Take();
    EXPECT_TRUE(was_full || books_.table.evictions() == evictions);
    if (!read) return;
    for (const LoadQueue::Read& other : reads_) {
      EXPECT_EQ(other.slot == read->slot, other.id == read->id);
    }
    memory_[read->slot][read->matrix].reset();
    reads_.push_back(*read);
  }

  void Finish(bool fail) {
    if (reads_.empty()) return;
    const LoadQueue::Read read = PopAny(reads_);
    if (!fail) memory_[read.slot][read.matrix] = read.id;
    const auto outcome = books_.queue.Finish(
        read, fail ? absl::DataLossError("bad") : absl::OkStatus());
    if (!outcome) return;
    EXPECT_EQ(wanted_.erase(read.id), 1);
    EXPECT_EQ(outcome->ok(), memory_[read.slot] == Holding(read.id));
    if (outcome->ok()) leases_.push_back(**outcome);
  }

  std::mt19937 random_;
  Books books_;
  std::vector<Contents> memory_;  // By slot.
  std::set<ExpertId> wanted_;
  std::vector<Lease> leases_;
  std::vector<LoadQueue::Read> reads_;
};

TEST(LoadQueueTest, RandomSchedulesNeverDisturbALeaseOrLoseADemand) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    for (int step = 0; step < 500; ++step) {
      simulation.Step();
      ASSERT_NO_FATAL_FAILURE(simulation.Check());
    }
    simulation.Settle();
  }
}

}  // namespace
}  // namespace amoeba
