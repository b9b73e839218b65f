#include "model/formats/folder_tensors.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "model/formats/safetensors.h"
#include "model/formats/torch_archive.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

struct Format {
  const char* single;
  const char* index;
  absl::StatusOr<TensorFile> (*read)(const fs::path&);
};

// In order of preference.
constexpr Format kFormats[] = {
    {"model.safetensors", "model.safetensors.index.json", ReadSafetensors},
    {"pytorch_model.bin", "pytorch_model.bin.index.json", ReadTorchArchive},
};

// A dangling link counts, so that opening it gives the error.
bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// Adds the tensors of a file, except those that `weight_map` puts in another.
absl::Status AddShard(const Format& format, const fs::path& path,
                      const Json& weight_map, TensorTable& table) {
  ABSL_ASSIGN_OR_RETURN(TensorFile file, format.read(path));
  const Json file_name = path.filename().string();
  std::erase_if(file.tensors, [&](const StoredTensor& tensor) {
    const auto home = weight_map.find(tensor.name);
    return home != weight_map.end() && *home != file_name;
  });
  return table.AddFile(path.string(), file.bytes, std::move(file.tensors));
}

absl::Status AddShards(const Format& format, const fs::path& folder,
                       TensorTable& table) {
  const fs::path index_path = folder / format.index;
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
      return absl::NotFoundError(
          absl::StrCat("the shard ", (folder / shard).string(), " is missing. ",
                       format.index, " lists ", shards.size(),
                       " shards; download them all."));
    }
    ABSL_RETURN_IF_ERROR(AddShard(format, folder / shard, *weight_map, table));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorTable> ReadFolderTensors(const fs::path& folder,
                                              QuantLayout layout) {
  TensorTable table(folder.string(), layout);
  for (const Format& format : kFormats) {
    if (Exists(folder / format.single)) {
      ABSL_RETURN_IF_ERROR(
          AddShard(format, folder / format.single, Json(), table));
      return table;
    }
    if (Exists(folder / format.index)) {
      ABSL_RETURN_IF_ERROR(AddShards(format, folder, table));
      return table;
    }
  }
  return absl::NotFoundError(absl::StrCat(
      folder.string(), " has no weights: it needs ", kFormats[0].single, " or ",
      kFormats[1].single, ", or shards with their index"));
}

}  // namespace amoeba
