#include "coordinator/cluster/metrics.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::HasSubstr;

std::string Render(const WorkerStatus& worker) {
  return Metrics().Render({.workers = {worker}}, /*open_requests=*/0);
}

TEST(Metrics, SplitsTheFiguresOfAGpuWorkerByTier) {
  const std::string text =
      Render({.hello = {.host = "a", .pid = 7, .backend = "cuda"},
              .cache = {.hits = 1,
                        .bytes_read = 2,
                        .stall_micros = 7'000'000,
                        .host_hits = 5,
                        .host_stall_micros = 4'000'000,
                        .bytes_copied = 6}});
  for (const char* line : {
           R"(cache_hits_total{tier="device",worker="a:7"} 1)",
           R"(cache_hits_total{tier="host",worker="a:7"} 5)",
           R"(cache_loaded_bytes_total{tier="device",worker="a:7"} 6)",
           R"(cache_loaded_bytes_total{tier="host",worker="a:7"} 2)",
           R"(cache_stall_seconds_total{tier="device",worker="a:7"} 3)",
           R"(cache_stall_seconds_total{tier="host",worker="a:7"} 4)",
       }) {
    EXPECT_THAT(text, HasSubstr(line));
  }
}

TEST(Metrics, KeepsAHostNameInsideItsLabel) {
  EXPECT_THAT(Render({.hello = {.host = "a\"}\nb", .pid = 7}}),
              HasSubstr(R"(amoeba_kv_pages{worker="a\"}\nb:7"} 0)"));
}

}  // namespace
}  // namespace amoeba
