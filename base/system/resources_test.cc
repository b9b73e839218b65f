// How sizes are read, and how the machine's memory and cores are found.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/sizes.h"
#include "base/system/machine.h"
#include "base/system/topology.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kGiB = int64_t{1} << 30;

TEST(SizesTest, ReadsSizesAsPeopleWriteThem) {
  const std::vector<std::pair<std::string, int64_t>> cases = {
      {"8GiB", 8 * kGiB},    {"8Gi", 8 * kGiB},    {" 8 gib ", 8 * kGiB},
      {"1.5g", 1536 * kMiB}, {"512M", 512 * kMiB}, {"500 MB", 500'000'000},
      {"2kb", 2000},         {"1TiB", kGiB << 10}, {"123456789B", 123456789},
      {"0.75", 750},         {".5", 500},          {"1.0", 1000},
      {"75%", 750},
  };
  for (const auto& [text, bytes] : cases) {
    EXPECT_EQ(ParseSize(text, 1000).value_or(-1), bytes) << text;
  }
}

TEST(SizesTest, SaysWhyATextIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not a size"},
      {"lots", "not a size"},
      {"nan", "not a size"},
      {"inf", "not a size"},
      {"1e999", "not a size"},
      {"0", "not above zero"},
      {"0GiB", "not above zero"},
      {"-1g", "not above zero"},
      {"8", "no unit"},
      {"1.5", "no unit"},
      {"150%", "more than 100%"},
      {"1,5g", "comma"},
      {"8 gigs", "unknown unit"},
      {"0x10", "not above zero"},
      {"0.1B", "less than one byte"},
      {"99999999TB", "more than 8.0 PiB"},
  };
  for (const auto& [text, why] : cases) {
    const std::string message(ParseSize(text, 1000).status().message());
    EXPECT_THAT(message, HasSubstr("\"" + text + "\" "));
    EXPECT_THAT(message, HasSubstr(why));
  }
}

TEST(SizesTest, FormatsInTheLargestUnitThatFits) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1024), "1.0 KiB");
  EXPECT_EQ(FormatSize(kMiB - 1), "1.0 MiB");
  EXPECT_EQ(FormatSize(2'040'000'000), "1.9 GiB");
}

TEST(SizesTest, ReadsBackWhatItWrites) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const auto bytes = static_cast<int64_t>(random() >> (12 + i % 52)) + 1;
    EXPECT_EQ(ParseSize(std::to_string(bytes) + "B", 0).value_or(-1), bytes);
    EXPECT_LE(std::abs(ParseSize(FormatSize(bytes), 0).value_or(-1) - bytes),
              bytes / 20);
  }
}

// A machine of 64 GiB, half of it available, whose 16 CPUs are 8 cores.
class MachineTest : public ::testing::Test {
 protected:
  MachineTest() {
    std::filesystem::remove_all(root_);
    Write("proc/meminfo",
          "MemTotal: 67108864 kB\nMemFree: 1024 kB\nMemAvailable: 33554432 kB");
    Write("proc/self/status", "VmRSS:\t  2048 kB\nCpus_allowed_list:\t0-15");
    for (int cpu = 0; cpu < 16; ++cpu) {
      Write("sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                "/topology/thread_siblings_list",
            std::to_string(cpu % 8) + "," + std::to_string(cpu % 8 + 8));
    }
  }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }
  void Write(const std::string& path, int64_t number) const {
    Write(path, std::to_string(number));
  }

  void EnterVersion2(const std::string& group) const {
    Write("proc/self/cgroup", "0::" + group);
    Write("proc/self/mountinfo",
          "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw");
  }

  const std::filesystem::path root_ = ::testing::TempDir() + "machine";
};

TEST_F(MachineTest, WithoutLimitsTheWholeMachineCounts) {
  EXPECT_EQ(TotalMemoryBytes(root_), 64 * kGiB);
  EXPECT_EQ(AvailableMemoryBytes(root_), 32 * kGiB);
  EXPECT_EQ(UsableCores(root_), 8);
  EXPECT_EQ(ResidentBytes(root_), 2 * kMiB);
}

TEST_F(MachineTest, CountsACoreOnceHoweverManyOfItsThreadsAreAllowed) {
  Write("proc/self/status", "Cpus_allowed_list:\t0-1,5,8-9");
  EXPECT_EQ(UsableCores(root_), 3);
}

TEST_F(MachineTest, FileCacheCountsAsAvailable) {
  EnterVersion2("/");
  Write("cg/memory.max", 4 * kGiB);
  Write("cg/memory.current", 4 * kGiB);
  Write("cg/memory.stat",
        "anon 1073741824\ninactive_file 2147483648\nactive_file 1073741824");
  EXPECT_EQ(TotalMemoryBytes(root_), 4 * kGiB);
  EXPECT_EQ(AvailableMemoryBytes(root_), 3 * kGiB);
}

TEST_F(MachineTest, TheTightestOfNestedLimitsHolds) {
  EnterVersion2("/pod/box");
  Write("cg/pod/memory.max", 8 * kGiB);
  Write("cg/pod/memory.current", 7 * kGiB);
  Write("cg/pod/cpu.max", "250000 100000");
  Write("cg/pod/box/memory.max", "max");
  Write("cg/pod/box/memory.high", 6 * kGiB);
  Write("cg/pod/box/memory.current", kGiB);
  Write("cg/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(TotalMemoryBytes(root_), 6 * kGiB);
  EXPECT_EQ(AvailableMemoryBytes(root_), kGiB);
  EXPECT_EQ(UsableCores(root_), 2);
}

TEST_F(MachineTest, AQuotaBelowOneCoreLeavesOne) {
  EnterVersion2("/");
  Write("cg/cpu.max", "20000 100000");
  EXPECT_EQ(UsableCores(root_), 1);
}

TEST_F(MachineTest, FollowsVersion1InAContainerThatMountsOnlyItsOwnGroup) {
  Write("proc/self/cgroup",
        "5:cpuset:/\n4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab");
  Write("proc/self/mountinfo",
        "40 36 0:36 /docker/ab /mem ro - cgroup cgroup rw,memory\n"
        "41 36 0:37 /docker/ab /cpu ro - cgroup cgroup rw,cpu,cpuacct");
  Write("mem/memory.limit_in_bytes", 2 * kGiB);
  Write("mem/memory.usage_in_bytes", 1536 * kMiB);
  Write("mem/memory.stat", "inactive_file 0\ntotal_inactive_file 1073741824");
  Write("cpu/cpu.cfs_quota_us", 300000);
  Write("cpu/cpu.cfs_period_us", 100000);
  EXPECT_EQ(AvailableMemoryBytes(root_), 1536 * kMiB);
  EXPECT_EQ(UsableCores(root_), 3);

  Write("mem/memory.limit_in_bytes", "9223372036854771712");
  Write("cpu/cpu.cfs_quota_us", -1);
  EXPECT_EQ(AvailableMemoryBytes(root_), 32 * kGiB);
  EXPECT_EQ(UsableCores(root_), 8);
}

std::vector<CpuShare> ShareOf(const char* machine, std::optional<int> count) {
  setenv("HWLOC_SYNTHETIC", machine, /*replace=*/1);
  return ShareCpus(count).value();
}

TEST(TopologyTest, GivesOneShareToEachNodeThatHasCpus) {
  EXPECT_THAT(ShareOf("pack:2 [numa] [numa] core:2 pu:2", std::nullopt),
              ElementsAre(FieldsAre(ElementsAre(0, 1, 2, 3), 2),
                          FieldsAre(ElementsAre(4, 5, 6, 7), 2)));
}

TEST(TopologyTest, NeverSplitsACore) {
  EXPECT_THAT(ShareOf("core:3 pu:2", 2),
              ElementsAre(FieldsAre(ElementsAre(0, 1), 1),
                          FieldsAre(ElementsAre(2, 3, 4, 5), 2)));
  EXPECT_THAT(ShareOf("core:1 pu:2", 2),
              ElementsAre(FieldsAre(ElementsAre(0, 1), 1),
                          FieldsAre(ElementsAre(0, 1), 1)));
}

}  // namespace
}  // namespace amoeba
