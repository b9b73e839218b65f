#include "model/formats/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "model/formats/binary_reader.h"

namespace amoeba {
namespace {

std::optional<std::vector<uint64_t>> Sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::ranges::all_of(*list, &Json::is_number_unsigned)) {
    return std::nullopt;
  }
  return list->get<std::vector<uint64_t>>();
}

// Whether `tensor` takes exactly `bytes`. Types that cannot be used all pass.
bool Fills(const StoredTensor& tensor, uint64_t bytes) {
  const std::optional<int> value_bytes = ValueBytes(tensor.type);
  return !value_bytes || (bytes % *value_bytes == 0 &&
                          ValueCount(tensor.dims) == bytes / *value_bytes);
}

}  // namespace

absl::StatusOr<TensorFile> ReadSafetensors(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  ABSL_ASSIGN_OR_RETURN(const uint64_t header_bytes, reader.Read<uint64_t>());
  std::string text;
  ABSL_RETURN_IF_ERROR(reader.Append(header_bytes, 1, text));
  ABSL_ASSIGN_OR_RETURN(const Json header,
                        ParseJson(text, "the header of " + path.string()));
  if (!header.is_object()) {
    return absl::DataLossError(absl::StrCat(
        path.string(), " is damaged: its header is not a JSON object"));
  }

  const uint64_t data_start = reader.position();
  TensorFile file = {.bytes = reader.size()};
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto damaged = [&](std::string_view cause) {
      return absl::DataLossError(absl::StrCat(
          path.string(), " is damaged: tensor ", name, " ", cause));
    };
    const auto type = entry.find("dtype");
    auto dims = Sizes(entry, "shape");
    const auto range = Sizes(entry, "data_offsets");
    if (type == entry.end() || !type->is_string() || !dims || !range ||
        range->size() != 2 || range->front() > range->back()) {
      return damaged("lacks a valid dtype, shape or data_offsets");
    }
    if (range->back() > reader.size() - data_start) {
      return absl::DataLossError(absl::StrCat(
          path.string(), " is truncated: tensor ", name, " ends beyond its ",
          reader.size(), " bytes. Download it again."));
    }
    StoredTensor tensor = {.name = name,
                           .type = type->get<std::string>(),
                           .dims = *std::move(dims),
                           .offset = data_start + range->front()};
    if (!Fills(tensor, range->back() - range->front())) {
      return damaged("has a size that does not fit its type and shape");
    }
    file.tensors.push_back(std::move(tensor));
  }
  return file;
}

}  // namespace amoeba
