#include "kernels/cuda/runtime/launch_tuner.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <vector>

#include "base/file.h"

namespace amoeba::cuda {
namespace {

namespace fs = std::filesystem;

class TimingTuner : public testing::Test {
 protected:
  TimingTuner() { fs::remove_all(folder_); }

  int Choose(LaunchTuner& tuner, const std::string& work,
             const std::vector<double>& times = {3, 1, 2}) {
    timed_ = false;
    return tuner.Choose(work, static_cast<int>(times.size()), [&](int variant) {
      timed_ = true;
      return times.at(variant);
    });
  }

  // As a new process would.
  int ChooseAfresh(const std::string& work) {
    return Choose(*MakeTimingTuner(file_), work);
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / "tuning";
  const fs::path file_ = folder_ / "device";
  bool timed_ = false;
};

TEST_F(TimingTuner, TimesWorkOnceAndRemembersItAcrossStarts) {
  const auto tuner = MakeTimingTuner(file_);
  EXPECT_EQ(Choose(*tuner, "a"), 1);
  EXPECT_TRUE(timed_);
  EXPECT_EQ(Choose(*tuner, "a"), 1);
  EXPECT_FALSE(timed_);
  EXPECT_EQ(ChooseAfresh("a"), 1);
  EXPECT_FALSE(timed_);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(TimingTuner, KeepsTheGuessUnlessAnotherIsClearlyFaster) {
  const auto tuner = MakeTimingTuner(file_);
  EXPECT_EQ(Choose(*tuner, "close", {1, 0.98}), 0);
  EXPECT_EQ(Choose(*tuner, "clear", {1, 0.9}), 1);
}

TEST_F(TimingTuner, KeepsWhatAnotherProcessWroteMeanwhile) {
  const auto tuner = MakeTimingTuner(file_);
  ChooseAfresh("theirs");
  Choose(*tuner, "ours");
  for (const char* work : {"theirs", "ours"}) {
    ChooseAfresh(work);
    EXPECT_FALSE(timed_) << work;
  }
}

TEST_F(TimingTuner, RetunesAndMendsAFileOfAnotherVersionOrWithBadChoices) {
  ChooseAfresh("a");
  const std::string good = ReadFile(file_, 1000).value();
  const std::string version = good.substr(0, good.find('\n'));
  for (const std::string& text :
       {version + "0\na 2\n", version + "\na 3\n", version + "\na -1\n",
        version + "\na", std::string()}) {
    std::ofstream(file_) << text;
    EXPECT_EQ(ChooseAfresh("a"), 1) << text;
    EXPECT_TRUE(timed_) << text;
    EXPECT_EQ(ReadFile(file_, 1000).value(), good);
  }
}

TEST_F(TimingTuner, NoDamageGivesAVariantThatDoesNotExist) {
  ChooseAfresh("a");
  const std::string good = ReadFile(file_, 1000).value();
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text = good;
    text[random() % text.size()] = static_cast<char>(random());
    std::ofstream(file_) << text;
    const int variant = ChooseAfresh("a");
    EXPECT_TRUE(variant >= 0 && variant < 3) << text;
  }
}

TEST_F(TimingTuner, WorksFromMemoryIfTheFolderCannotBeMade) {
  std::ofstream(folder_) << "a file is in the way";
  const auto tuner = MakeTimingTuner(file_);
  EXPECT_EQ(Choose(*tuner, "a"), 1);
  EXPECT_EQ(Choose(*tuner, "a"), 1);
  EXPECT_FALSE(timed_);
}

TEST(TuningFileOf, StaysInTheCacheFolderWhateverTheDeviceIsCalled) {
  setenv("AMOEBA_CACHE", "/cache", /*replace=*/1);
  EXPECT_EQ(TuningFileOf({.name = "../H100 80GB", .multiprocessors = 132}),
            "/cache/tuning/---H100-80GB-132");
}

}  // namespace
}  // namespace amoeba::cuda
