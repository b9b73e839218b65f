#include "base/system/machine.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/file.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// A file that is absent has no lines: the kernel omits what does not apply.
std::vector<std::string> ReadLines(const fs::path& path) {
  return absl::StrSplit(ReadFile(path, 64 << 20).value_or(""), '\n',
                        absl::SkipEmpty());
}

Words SplitWords(std::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

std::string ReadWord(const fs::path& path, size_t index = 0) {
  const std::vector<std::string> lines = ReadLines(path);
  const Words words = SplitWords(lines.empty() ? "" : lines.front());
  return index < words.size() ? words[index] : "";
}

// The word that follows `key` at the start of a line.
std::string ReadField(const fs::path& path, std::string_view key) {
  for (const std::string& line : ReadLines(path)) {
    const Words words = SplitWords(line);
    if (words.size() >= 2 && words[0] == key) return words[1];
  }
  return "";
}

// Nothing for "max" and "-1", which both mean no limit.
std::optional<int64_t> ToCount(std::string_view word) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(word, &count) || count < 0) return std::nullopt;
  return count;
}

int64_t ReadKibibytes(const fs::path& path, std::string_view key) {
  return ToCount(ReadField(path, key)).value_or(0) * 1024;
}

bool ListHas(std::string_view list, std::string_view item) {
  return absl::c_linear_search(absl::StrSplit(list, ','), item);
}

struct Cgroup {
  fs::path folder;
  bool v2;
};

// This process's group in the hierarchy of a version 1 `controller`, or in the
// version 2 hierarchy if that is empty.
std::optional<fs::path> OwnGroup(const fs::path& root,
                                 std::string_view controller) {
  for (const std::string& line : ReadLines(root / "proc/self/cgroup")) {
    const Words parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() == 3 && ListHas(parts[1], controller)) return parts[2];
  }
  return std::nullopt;
}

// Every visible group whose limits on `controller` bind this process.
std::vector<Cgroup> EnclosingGroups(const fs::path& root,
                                    std::string_view controller) {
  std::vector<Cgroup> groups;
  for (const std::string& line : ReadLines(root / "proc/self/mountinfo")) {
    // ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const Words words = SplitWords(line);
    if (words.size() < 10) continue;
    const std::string& type = words[words.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && !(type == "cgroup" && ListHas(words.back(), controller))) {
      continue;
    }
    const std::optional<fs::path> own = OwnGroup(root, v2 ? "" : controller);
    if (!own) continue;
    // A container mounts only its own part of the hierarchy, from TOP down.
    const fs::path below = own->lexically_relative(words[3]);
    if (below.empty() || *below.begin() == "..") continue;
    fs::path folder = root / fs::path(words[4]).relative_path();
    groups.push_back({folder, v2});
    for (const fs::path& name : below) groups.push_back({folder /= name, v2});
  }
  return groups;
}

std::optional<int64_t> MemoryLimit(const Cgroup& group) {
  if (!group.v2) {
    return ToCount(ReadWord(group.folder / "memory.limit_in_bytes"));
  }
  // Past memory.high a process is not killed, but slowed to a crawl.
  const auto high = ToCount(ReadWord(group.folder / "memory.high"));
  const auto max = ToCount(ReadWord(group.folder / "memory.max"));
  if (high && max) return std::min(high, max);
  return high ? high : max;
}

// The group's usage less its file cache, which the kernel drops on demand.
int64_t MemoryHeld(const Cgroup& group) {
  const char* usage = group.v2 ? "memory.current" : "memory.usage_in_bytes";
  int64_t held = ToCount(ReadWord(group.folder / usage)).value_or(0);
  for (const char* list : {"active_file", "inactive_file"}) {
    const std::string key = absl::StrCat(group.v2 ? "" : "total_", list);
    held -= ToCount(ReadField(group.folder / "memory.stat", key)).value_or(0);
  }
  return std::max<int64_t>(held, 0);
}

// Rounded down: threads that meet at barriers all stall when one is throttled.
std::optional<int64_t> QuotaInCores(const Cgroup& group) {
  const fs::path& folder = group.folder;
  const auto quota = ToCount(group.v2 ? ReadWord(folder / "cpu.max")
                                      : ReadWord(folder / "cpu.cfs_quota_us"));
  const auto period =
      ToCount(group.v2 ? ReadWord(folder / "cpu.max", 1)
                       : ReadWord(folder / "cpu.cfs_period_us"));
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return *quota / *period;
}

int64_t PhysicalCoresInMask(const fs::path& root) {
  const std::string mask =
      ReadField(root / "proc/self/status", "Cpus_allowed_list:");
  std::set<std::string> cores;
  for (const std::string_view range : absl::StrSplit(mask, ',')) {
    const std::pair<std::string, std::string> ends = absl::StrSplit(range, '-');
    const int64_t first = ToCount(ends.first).value_or(0);
    const int64_t last = ToCount(ends.second).value_or(first);
    for (int64_t cpu = first; cpu <= last; ++cpu) {
      const std::string siblings =
          ReadWord(root / absl::StrCat("sys/devices/system/cpu/cpu", cpu,
                                       "/topology/thread_siblings_list"));
      cores.insert(siblings.empty() ? absl::StrCat(cpu) : siblings);
    }
  }
  return std::ssize(cores);
}

}  // namespace

int64_t TotalMemoryBytes(const fs::path& root) {
  int64_t total = ReadKibibytes(root / "proc/meminfo", "MemTotal:");
  for (const Cgroup& group : EnclosingGroups(root, "memory")) {
    total = std::min(total, MemoryLimit(group).value_or(total));
  }
  return total;
}

int64_t AvailableMemoryBytes(const fs::path& root) {
  int64_t available = ReadKibibytes(root / "proc/meminfo", "MemAvailable:");
  for (const Cgroup& group : EnclosingGroups(root, "memory")) {
    if (const std::optional<int64_t> limit = MemoryLimit(group)) {
      available = std::min(available, *limit - MemoryHeld(group));
    }
  }
  return std::max<int64_t>(available, 0);
}

int UsableCores(const fs::path& root) {
  int64_t cores = PhysicalCoresInMask(root);
  for (const Cgroup& group : EnclosingGroups(root, "cpu")) {
    cores = std::min(cores, QuotaInCores(group).value_or(cores));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t ResidentBytes(const fs::path& root) {
  return ReadKibibytes(root / "proc/self/status", "VmRSS:");
}

}  // namespace amoeba
