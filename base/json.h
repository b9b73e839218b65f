#ifndef AMOEBA_BASE_JSON_H_
#define AMOEBA_BASE_JSON_H_

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba {

// Objects of `Json` are sorted maps. Those of `OrderedJson` keep the order of
// the text, as templates need, but take linear time per look-up.
using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr int64_t kMaxJsonFileBytes = int64_t{256} << 20;

// Errors start with `name` and give the line and column.
absl::StatusOr<Json> ParseJson(std::string_view text, std::string_view name);
absl::StatusOr<OrderedJson> ParseOrderedJson(std::string_view text,
                                             std::string_view name);
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_BASE_JSON_H_
