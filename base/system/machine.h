// What this process may use of its machine, within the limits of its control
// groups (version 1 or 2) and of those above them. Tests pass a `root` that
// holds their own proc/ and sys/.
#ifndef AMOEBA_BASE_SYSTEM_MACHINE_H_
#define AMOEBA_BASE_SYSTEM_MACHINE_H_

#include <cstdint>
#include <filesystem>

namespace amoeba {

// The machine's memory, or the tightest limit on it.
int64_t TotalMemoryBytes(const std::filesystem::path& root = "/");

// What could be allocated now without swapping. File cache counts as free.
int64_t AvailableMemoryBytes(const std::filesystem::path& root = "/");

// The physical cores in the affinity mask, capped by the CPU quota; at least 1.
int UsableCores(const std::filesystem::path& root = "/");

// The memory that this process has resident.
int64_t ResidentBytes(const std::filesystem::path& root = "/");

}  // namespace amoeba

#endif  // AMOEBA_BASE_SYSTEM_MACHINE_H_
