#include "model/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/weight_type.h"
#include "model/binary_reader.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr char kSingleName[] = "model.safetensors";
constexpr char kIndexName[] = "model.safetensors.index.json";

// A dangling link counts, so that opening it gives the error.
bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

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
  const auto* format =
      std::ranges::find(kBlockFormats, tensor.type, &BlockFormat::name);
  if (format == kBlockFormats.end()) return true;
  uint64_t size = format->bytes;
  for (const uint64_t dim : tensor.dims) {
    if (__builtin_mul_overflow(size, dim, &size)) return false;
  }
  return format->values == 1 && size == bytes;
}

// Adds the tensors of a file, except those that `weight_map` puts in another.
absl::Status AddShard(const fs::path& path, const Json& weight_map,
                      TensorTable& table) {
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

  const Json file_name = path.filename().string();
  const uint64_t data_start = reader.position();
  std::vector<StoredTensor> tensors;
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
    const auto home = weight_map.find(name);
    if (home == weight_map.end() || *home == file_name) {
      tensors.push_back(std::move(tensor));
    }
  }
  return table.AddFile(path.string(), reader.size(), std::move(tensors));
}

absl::Status AddShards(const fs::path& folder, TensorTable& table) {
  const fs::path index_path = folder / kIndexName;
  ABSL_ASSIGN_OR_RETURN(const Json index, ReadJsonFile(index_path));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() ||
      !std::ranges::all_of(*weight_map, &Json::is_string)) {
    return absl::DataLossError(absl::StrCat(
        index_path.string(), " lacks a weight_map from tensors to files"));
  }
  std::set<std::string_view> shards;
  for (const Json& shard : *weight_map) {
    shards.insert(shard.get_ref<const std::string&>());
  }
  for (const fs::path shard : shards) {
    if (shard != shard.filename()) {
      return absl::InvalidArgumentError(
          absl::StrCat(index_path.string(), " lists the shard ", shard.string(),
                       ", but shards must lie beside it"));
    }
    if (!Exists(folder / shard)) {
      return absl::NotFoundError(absl::StrCat(
          "the shard ", (folder / shard).string(), " is missing. ", kIndexName,
          " lists ", shards.size(), " shards; download them all."));
    }
    ABSL_RETURN_IF_ERROR(AddShard(folder / shard, *weight_map, table));
  }
  return absl::OkStatus();
}

absl::Status NoWeights(const fs::path& folder) {
  for (const char* name :
       {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (Exists(folder / name)) {
      return absl::UnimplementedError(absl::StrCat(
          folder.string(), " has only PyTorch weights (", name,
          "), which are not supported. Load the model with transformers and "
          "call save_pretrained to get safetensors."));
    }
  }
  return absl::NotFoundError(absl::StrCat(folder.string(),
                                          " has no weights: it needs ",
                                          kSingleName, " or ", kIndexName));
}

}  // namespace

absl::StatusOr<TensorTable> ReadSafetensors(const fs::path& folder) {
  TensorTable table(folder.string());
  if (Exists(folder / kSingleName)) {
    ABSL_RETURN_IF_ERROR(AddShard(folder / kSingleName, Json(), table));
  } else if (Exists(folder / kIndexName)) {
    ABSL_RETURN_IF_ERROR(AddShards(folder, table));
  } else {
    return NoWeights(folder);
  }
  return table;
}

}  // namespace amoeba
