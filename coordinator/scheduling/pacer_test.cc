#include <vector>

#include "coordinator/scheduling/test_steps.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;

// A row takes 4 ms, whatever its position.
class Pacing : public testing::Test {
 protected:
  static constexpr int64_t kPace = 1'000'000;
  static constexpr int64_t kRow = 4000;

  void SetUp() override { scheduler_.AddHome(1, 1000); }

  int StepRows(int64_t stall = 0) {
    return Step(scheduler_, 4096, kRow, stall)[0].rank_rows[0];
  }

  Scheduler scheduler_{{.max_batch_size = 8, .pace_micros = kPace}, Layout()};
};

TEST_F(Pacing, ALonePromptAndTheOthersOfItsRequestTakeWholeSteps) {
  for (const SequenceId id : {1, 2}) {
    SequenceRequest request = Request(id, id == 1 ? 9000 : 5);
    request.batch = 1;
    scheduler_.Add(request);
  }
  EXPECT_EQ(StepRows(), 4096);
  EXPECT_EQ(StepRows(), 4096);
}

TEST_F(Pacing, StepsBesideAStreamKeepThePace) {
  scheduler_.Add(Request(1, 5, 1000));
  scheduler_.Add(Request(2, 8000));
  StepRows();
  for (int step = 0; step < 25; ++step) {
    const int64_t micros = kRow * StepRows();
    EXPECT_LT(micros, kPace * 1.05);
    EXPECT_GT(micros, kPace * 0.75);
  }
}

TEST_F(Pacing, APromptDoesNotCrawlWhereExpertsTakeLongerThanThePace) {
  scheduler_.Add(Request(1, 5, 1000));
  scheduler_.Add(Request(2, 8000));
  StepRows(10 * kPace);
  EXPECT_GT(kRow * StepRows(10 * kPace), 4 * kPace);
}

TEST_F(Pacing, AShortPromptPassesALongOne) {
  scheduler_.Add(Request(1, 8000));
  scheduler_.Add(Request(2, 20));
  EXPECT_THAT(Rows(Step(scheduler_, 4096)[0]), ElementsAre(12, 20));
}

TEST_F(Pacing, OnlyAShortNewcomerWithLongToWaitInterrupts) {
  scheduler_.Add(Request(1, 9000));
  StepRows();
  scheduler_.Plan(4096);
  EXPECT_FALSE(scheduler_.HoldsUpANewcomer(0));
  scheduler_.Add(Request(2, 9000));
  EXPECT_FALSE(scheduler_.HoldsUpANewcomer(0));
  scheduler_.Add(Request(3, 20));
  EXPECT_TRUE(scheduler_.HoldsUpANewcomer(0));
  EXPECT_FALSE(scheduler_.HoldsUpANewcomer(27 * kPace));
}

TEST_F(Pacing, AfterAnInterruptionStepsGrowOnlyAsTheyGetThrough) {
  scheduler_.Add(Request(1, 30000));
  StepRows();
  scheduler_.Plan(4096);
  scheduler_.Interrupt();
  int done = 0;
  for (int step = 0; step < 6; ++step) {
    const int rows = StepRows();
    EXPECT_LE(rows, 1.5 * std::max<int64_t>(kPace / kRow, done));
    done += rows;
  }
  EXPECT_GT(done, 4096);
}

}  // namespace
}  // namespace amoeba
