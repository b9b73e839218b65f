#include "cache/trace/trace.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "base/file.h"
#include "cache/trace/replay.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

constexpr std::string_view kTwoSteps =
    "{\"meta\": {\"n_experts\": null}}\n"
    "{\"routed\": {\"10\": [3], \"2\": [1, 0]}}\n"
    "{\"routed\": {\"2\": [1]}, \"rows\": {\"2\": [7]}}\n";

std::string ErrorOf(const std::string& text) {
  return std::string(ParseTrace(text, "t").status().message());
}

TEST(TraceTest, VisitsLayersInTheOrderOfTheirNumbers) {
  const Trace trace = ParseTrace(kTwoSteps, "t").value();
  EXPECT_EQ(trace.layers, 2);
  EXPECT_EQ(trace.experts, 4);
  EXPECT_THAT(
      trace.visits,
      ElementsAre(FieldsAre(0, ElementsAre(FieldsAre(0, 1), FieldsAre(1, 1))),
                  FieldsAre(1, ElementsAre(FieldsAre(3, 1))),
                  FieldsAre(0, ElementsAre(FieldsAre(1, 7)))));
}

TEST(TraceTest, TakesAByteOrderMarkCrlfAndBlankLines) {
  EXPECT_EQ(
      ErrorOf("\xEF\xBB\xBF{\"meta\": {}}\r\n\r\n{\"routed\": {\"0\": [1]}}"),
      "");
}

TEST(TraceTest, NamesTheLineThatIsWrong) {
  const std::string meta = "{\"meta\": {\"n_experts\": 4}}\n\n";
  EXPECT_THAT(ErrorOf(""), HasSubstr("no routed experts"));
  EXPECT_THAT(ErrorOf("{\"routed\": {}}"), HasSubstr("line 1: a trace starts"));
  EXPECT_THAT(ErrorOf("{\"meta\": {\"version\": 2}}"), HasSubstr("version"));
  EXPECT_THAT(
      ErrorOf(meta + "{\"routed\": {\"0\": [4]}}"),
      HasSubstr("line 3: an expert must be a whole number from 0 to 3"));
  EXPECT_THAT(ErrorOf(meta + "{\"routed\": {\"-1\": []}}"),
              HasSubstr("line 3: a layer"));
  EXPECT_THAT(ErrorOf(meta + "{\"routed\": {\"0\": [1"),
              HasSubstr("t, line 3"));
}

TEST(TraceTest, DamagedTracesAreRefusedOrReplayWithinTheOptimum) {
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text(kTwoSteps);
    text[random() % text.size()] = "0129-.e\"[]{},: \n"[random() % 16];
    const absl::StatusOr<Trace> trace = ParseTrace(text, "t");
    if (!trace.ok()) {
      ++refused;
      continue;
    }
    for (const int slots : {1, 3}) {
      EXPECT_LE(HitRate(*trace, slots), OptimalHitRate(*trace, slots)) << text;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 2000);
}

TEST(TraceWriterTest, ContinuesItsOwnTraceAndSparesOtherFiles) {
  const std::string path = testing::TempDir() + "/trace.jsonl";
  ModelSpec spec = {.fingerprint = "a"};
  spec.layers.emplace_back().ffn.experts.resize(6);
  for (int run = 0; run < 2; ++run) {
    TraceWriter writer = TraceWriter::Open(path, spec).value();
    writer.Add(0, std::array{4, -1, run, 4});
    writer.EndStep();
  }
  spec.fingerprint = "b";
  EXPECT_THAT(TraceWriter::Open(path, spec).status().message(),
              HasSubstr("not a trace of this model"));

  const std::string text = ReadFile(path, kMaxTraceBytes).value();
  EXPECT_THAT(text, HasSubstr("{\"step\":1,"));
  const Trace trace = ParseTrace(text, path).value();
  EXPECT_EQ(trace.experts, 6);
  EXPECT_THAT(trace.visits.at(1).demands,
              ElementsAre(FieldsAre(1, 1), FieldsAre(4, 2)));
}

TEST(TraceWriterTest, WritesOverAStepThatWasCutShort) {
  const std::string path = testing::TempDir() + "/torn.jsonl";
  for (int run = 0; run < 2; ++run) {
    if (run > 0) std::ofstream(path, std::ios::app) << "{\"step\":1,\"rou";
    TraceWriter writer = TraceWriter::Open(path, {}).value();
    writer.Add(0, std::array{0});
    writer.EndStep();
  }
  const std::string text = ReadFile(path, kMaxTraceBytes).value();
  EXPECT_EQ(ParseTrace(text, path).value().steps, 2);
}

TEST(TraceWriterTest, EndsWithTheLastWholeStepThatFitsEvenAfterARestart) {
  const std::string path = testing::TempDir() + "/full.jsonl";
  constexpr int64_t kLimit = 1000;
  for (int run = 0; run < 2; ++run) {
    TraceWriter writer = TraceWriter::Open(path, {}, kLimit).value();
    for (int step = 0; step < 100; ++step) {
      writer.Add(0, std::array{0});
      writer.EndStep();
    }
  }
  const std::string text = ReadFile(path, kLimit).value();
  const int64_t steps = ParseTrace(text, path).value().steps;
  const std::string last =
      "{\"step\":" + std::to_string(steps - 1) + ",\"routed\":{\"0\":[0]}}\n";
  EXPECT_TRUE(text.ends_with(last)) << text;
  EXPECT_GT(std::ssize(text + last), kLimit);
}

TEST(TraceWriterTest, RefusesAFolder) {
  EXPECT_THAT(TraceWriter::Open(testing::TempDir(), {}).status().message(),
              HasSubstr("cannot write"));
}

}  // namespace
}  // namespace amoeba
