#include "cache/tiers/warm_start.h"

#include <glog/logging.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/output_file.h"
#include "cache/tiers/cache_harness.h"

namespace amoeba::cache_test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kSlots = 2 * kLayers;

class WarmStartTest : public ::testing::Test, private google::LogSink {
 protected:
  WarmStartTest() {
    fs::remove_all(folder_);
    fs::create_directory(folder_);
    google::AddLogSink(this);
  }
  ~WarmStartTest() override { google::RemoveLogSink(this); }

  // Expert 7 is the busiest of each layer, and 3 the next.
  void SaveARun(Harness h = Harness({kSlots, 1})) {
    WarmStart warm(h.checkpoint.spec(), *h.cache, folder_);
    Start(h, warm);
    for (const auto& experts : {std::vector{3, 7}, {7}, {3, 7}, {7}}) {
      for (int layer = 0; layer < kLayers; ++layer) h.Use(layer, experts);
      warm.AfterStep();
    }
  }

  static void Start(Harness& h, WarmStart& warm,
                    const Placement& placement = Owning(0, kExperts)) {
    warm.SetRank(0, 1);
    h.cache->SetShard(placement, 0);
  }

  static bool Loads(const Harness& h, int experts) {
    return Eventually([&] {
      const CacheStats stats = h.cache->stats();
      return stats.bytes_read == experts * kExpertBytes;
    });
  }

  // The messages of a start whose file has these contents.
  std::vector<std::string> MessagesOfStart(const std::string& contents,
                                           const ModelSpec& spec) {
    messages_.clear();
    EXPECT_TRUE(ReplaceFile(file_, contents).ok());
    WarmStart warm(spec, *idle_.cache, folder_);
    Start(idle_, warm);
    return messages_;
  }

  const fs::path folder_ = fs::path(::testing::TempDir()) / "offload";
  const fs::path file_ = folder_ / ".hot-0-of-1";
  Harness idle_{{kSlots, 1}};
  std::vector<std::string> messages_;

 private:
  void send(google::LogSeverity, const char*, const char*, int,
            const google::LogMessageTime&, const char* message,
            size_t length) override {
    messages_.emplace_back(message, length);
  }
};

TEST_F(WarmStartTest, ASmallerCacheReloadsTheMostUsedExperts) {
  SaveARun();
  Harness h({kLayers, 2});
  WarmStart warm(h.checkpoint.spec(), *h.cache, folder_);
  Start(h, warm);
  ASSERT_TRUE(Loads(h, kLayers));
  for (int layer = 0; layer < kLayers; ++layer) h.Use(layer, {7});
  EXPECT_EQ(h.cache->stats().misses, 0);
  h.ExpectRightWeightsAndNoLease();
}

TEST_F(WarmStartTest, ReloadsOnlyWhatIsStillServed) {
  SaveARun();
  WarmStart warm(idle_.checkpoint.spec(), *idle_.cache, folder_);
  Start(idle_, warm, Owning(0, 5));
  ASSERT_TRUE(Loads(idle_, kLayers));
  for (const HotExpert& hot : idle_.cache->HotSet())
    EXPECT_EQ(hot.id.expert, 3);
}

TEST_F(WarmStartTest, AFirstPromptDoesNotEvictTheBusiestBeforeTheirTurn) {
  SaveARun();
  WarmStart warm(idle_.checkpoint.spec(), *idle_.cache, folder_);
  Start(idle_, warm);
  ASSERT_TRUE(Loads(idle_, kSlots));
  for (const int expert : {0, 1, 2, 4}) idle_.Use(0, {expert});
  const int64_t misses = idle_.cache->stats().misses;
  for (int layer = 1; layer < kLayers; ++layer) idle_.Use(layer, {7});
  EXPECT_EQ(idle_.cache->stats().misses, misses);
}

TEST_F(WarmStartTest, WhatOnlyADeviceHeldComesBackToTheHost) {
  SaveARun(OnDevice(kSlots, {1, 1}, /*seed=*/0));
  Harness h = OnDevice(kSlots, {kSlots, 1}, /*seed=*/0);
  WarmStart warm(h.checkpoint.spec(), *h.cache, folder_);
  Start(h, warm);
  ASSERT_TRUE(Loads(h, kSlots));
  for (int layer = 0; layer < kLayers; ++layer) h.Use(layer, {3, 7});
  EXPECT_EQ(h.cache->stats().host_misses, 0);
}

TEST_F(WarmStartTest, SavesWhileRunningButNotAfterAnIdleRun) {
  {
    WarmStart warm(idle_.checkpoint.spec(), *idle_.cache, folder_);
    Start(idle_, warm);
  }
  EXPECT_FALSE(fs::exists(file_));
  WarmStart warm(idle_.checkpoint.spec(), *idle_.cache, folder_,
                 absl::ZeroDuration());
  Start(idle_, warm);
  warm.AfterStep();
  EXPECT_TRUE(Eventually([&] { return fs::exists(file_); }));
}

TEST_F(WarmStartTest, AFolderThatCannotBeWrittenIsReportedOnce) {
  {
    WarmStart warm(idle_.checkpoint.spec(), *idle_.cache, folder_ / "gone",
                   absl::ZeroDuration());
    Start(idle_, warm);
    for (int step = 0; step < 3; ++step) warm.AfterStep();
  }
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("gone")));
}

TEST_F(WarmStartTest, ADamagedForeignOrFutureFileIsIgnoredWithOneLine) {
  SaveARun();
  const ModelSpec& spec = idle_.checkpoint.spec();
  const std::string good = *ReadFile(file_, 1 << 20);
  const size_t version = good.find('1');
  EXPECT_THAT(MessagesOfStart(std::string(good).replace(version, 1, "2"), spec),
              ElementsAre(HasSubstr("another version")));
  EXPECT_THAT(MessagesOfStart(std::string(good).insert(version + 2, "a"), spec),
              ElementsAre(HasSubstr("another model")));
  ModelSpec smaller = spec;
  smaller.layers.back().ffn.experts.resize(7);
  EXPECT_THAT(MessagesOfStart(good, smaller),
              ElementsAre(HasSubstr("damaged")));

  std::mt19937 random(0);
  for (int trial = 0; trial < 60; ++trial) {
    std::string bad = good;
    const size_t place = random() % bad.size();
    bad[place] ^= 1 << random() % 8;
    if (trial % 2 == 0) bad.resize(place);
    EXPECT_THAT(MessagesOfStart(bad, spec),
                ElementsAre(HasSubstr(file_.string())));
  }
  EXPECT_TRUE(idle_.cache->HotSet().empty());
  EXPECT_TRUE(MessagesOfStart(good, spec).empty());
  EXPECT_TRUE(Loads(idle_, kSlots));
}

}  // namespace
}  // namespace amoeba::cache_test
