#ifndef AMOEBA_BASE_SIZES_H_
#define AMOEBA_BASE_SIZES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba {

// Reads a positive number of bytes, in any letter case:
//
//   8GiB, 8Gi, 1.5g   powers of 1024
//   500 MB            powers of 1000
//   4096B             bytes
//   0.75, 75%         a part of `available_bytes`
//
// A bare number above 1 is refused, since its unit would be a guess. Errors
// start with the quoted text, so that the caller can put a flag's name first.
absl::StatusOr<int64_t> ParseSize(std::string_view text,
                                  int64_t available_bytes);

// Also takes zero, for a budget whose refusal will say what would fit.
absl::StatusOr<int64_t> ParseBudget(std::string_view text,
                                    int64_t available_bytes);

// As in "1.9 GiB" or "512 B".
std::string FormatSize(int64_t bytes);

}  // namespace amoeba

#endif  // AMOEBA_BASE_SIZES_H_
