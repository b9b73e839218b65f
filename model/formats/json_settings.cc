#include "model/formats/json_settings.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace amoeba {
namespace {

std::optional<Settings::Value> LookUp(const Json& root, std::string_view key) {
  const Json* node = &root;
  for (const std::string_view part : absl::StrSplit(key, '.')) {
    size_t index = 0;
    if (const auto member = node->find(part); member != node->end()) {
      node = &*member;
    } else if (node->is_array() && absl::SimpleAtoi(part, &index) &&
               index < node->size()) {
      node = &(*node)[index];
    } else {
      return std::nullopt;
    }
  }
  if (node->empty()) return Settings::Null{};
  if (node->is_boolean()) return node->get<bool>();
  if (node->is_number_integer()) return node->get<int64_t>();
  if (node->is_number()) return node->get<double>();
  if (node->is_string()) return node->get<std::string>();
  if (node->is_array() &&
      std::ranges::all_of(*node, &Json::is_number_integer)) {
    return node->get<std::vector<int64_t>>();
  }
  return Settings::Compound{};
}

}  // namespace

Settings SettingsOf(const Json& json, const std::filesystem::path& path,
                    const std::string& section) {
  return {path.string(), json.contains(section) ? section : "",
          [&json](std::string_view key) { return LookUp(json, key); }};
}

}  // namespace amoeba
