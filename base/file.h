#ifndef AMOEBA_BASE_FILE_H_
#define AMOEBA_BASE_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace amoeba {

// Reads a whole file or pipe. Fails, naming the path, past `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     int64_t max_bytes);
absl::StatusOr<std::string> ReadStandardInput(int64_t max_bytes);

}  // namespace amoeba

#endif  // AMOEBA_BASE_FILE_H_
