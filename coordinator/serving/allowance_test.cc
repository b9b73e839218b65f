#include "coordinator/serving/allowance.h"

#include <list>
#include <random>
#include <thread>
#include <vector>

#include "coordinator/serving/inbox.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using Use = Allowance::Use;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kBytes = 64 * kMiB;

TEST(AllowanceTest, RandomHoldsStayWithinItAndLeaveOtherUsesTheirPart) {
  std::mt19937 random(1);
  Allowance allowance(kBytes);
  std::list<Allowance::Hold> holds;
  int refusals = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    if (holds.size() > 40) {
      holds.erase(std::next(holds.begin(), random() % holds.size()));
    }
    Allowance::Hold& hold =
        holds.emplace_back(allowance, static_cast<Use>(1 + random() % 4));
    if (!hold.Resize(random() % (8 * kMiB)).ok()) ++refusals;
    int64_t sum = 0;
    for (const Allowance::Hold& each : holds) sum += each.bytes();
    ASSERT_EQ(allowance.held_bytes(), sum);

    Allowance::Hold ordinary(allowance, Use::kRequests);
    ASSERT_EQ(ordinary.Resize(kBytes / 8), absl::OkStatus());
    ASSERT_LE(allowance.held_bytes() + allowance.http_connection_bytes() +
                  allowance.grpc_connection_bytes(),
              kBytes);
  }
  EXPECT_GT(refusals, 500);
  holds.clear();
  EXPECT_EQ(allowance.held_bytes(), 0);
}

TEST(AllowanceTest, TellsWhatCanNeverFitFromWhatMustWait) {
  Allowance allowance(kBytes);
  const int64_t most = allowance.Most(Use::kWork);
  Allowance::Hold first(allowance, Use::kWork);
  Allowance::Hold second(allowance, Use::kWork);
  EXPECT_TRUE(absl::IsOutOfRange(first.Resize(most + 1)));
  ASSERT_EQ(first.Resize(most), absl::OkStatus());
  EXPECT_TRUE(absl::IsResourceExhausted(second.Resize(1)));

  const std::jthread releaser([&] {
    while (!allowance.IsAwaited(Use::kWork)) std::this_thread::yield();
    first.Release();
  });
  EXPECT_EQ(second.Resize(most, absl::InfiniteDuration()), absl::OkStatus());
}

TEST(AllowanceTest, ReadersThatFallBehindLeaveRoomForOneThatKeepsUp) {
  Allowance allowance(kBytes);
  std::list<Allowance::Hold> stuck;
  for (int i = 0; i < 100; ++i) stuck.emplace_back(allowance, Use::kOutput);
  for (bool grew = true; std::exchange(grew, false);) {
    for (Allowance::Hold& hold : stuck) grew |= hold.Grow(4096).ok();
  }
  Allowance::Hold reader(allowance, Use::kOutput);
  EXPECT_EQ(reader.Resize(64 << 10), absl::OkStatus());
}

TEST(InboxTest, GivesAPromptsScoresInSmallPiecesAndInOrder) {
  Allowance allowance(kBytes);
  Inbox inbox(/*max_tokens=*/4096, allowance);
  SequenceUpdate update = {.token = SampledToken{.token = 7},
                           .finish = FinishReason::kLength};
  for (int i = 0; i < 1000; ++i) {
    update.prompt_scores.push_back(
        {.token = i, .top = std::vector<TokenLogprob>(20)});
  }
  ASSERT_TRUE(inbox.Put({update}));
  EXPECT_GT(allowance.held_bytes(), 100'000);

  std::vector<SampledToken> scores;
  for (bool last = false; !last;) {
    const std::vector<Inbox::Item> items = inbox.Take({}).value();
    ASSERT_EQ(items.size(), 1);
    const SequenceUpdate& piece = items[0].update;
    EXPECT_LE(piece.prompt_scores.size(), 6);
    scores.insert(scores.end(), piece.prompt_scores.begin(),
                  piece.prompt_scores.end());
    last = piece.is_last();
    EXPECT_EQ(piece.token.has_value(), last);
  }
  EXPECT_EQ(scores, update.prompt_scores);
  EXPECT_EQ(allowance.held_bytes(), 0);
}

}  // namespace
}  // namespace amoeba
