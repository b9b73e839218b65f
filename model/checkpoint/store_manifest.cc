#include "model/checkpoint/store_manifest.h"

#include <cstring>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/json.h"
#include "base/output_file.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/weights_id.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr const char* kName = "amoeba-store.json";
constexpr int kLatestVersion = 3;
constexpr int64_t kMaxSumsBytes = int64_t{64} << 20;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredTensor, name, type, dims, offset,
                                   by_columns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreManifest, source, bits, bytes, files,
                                   tensors, seal)

bool IsStore(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path / kName, ignored);
}

absl::StatusOr<StoreManifest> ReadManifest(const fs::path& store) {
  const fs::path path = store / kName;
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  try {
    const auto version = json.at("version").get<int64_t>();
    if (version < 1 || version > kLatestVersion) {
      return absl::UnimplementedError(
          absl::StrCat("the store ", store.string(), " has version ", version,
                       ", but this Amoeba reads up to version ", kLatestVersion,
                       ". Delete it and run `amoeba prepare` again."));
    }
    auto manifest = json.get<StoreManifest>();
    manifest.name = json.value("name", "");
    manifest.stamp = json.value("stamp", "");
    manifest.digest = json.value("digest", "");
    manifest.version = static_cast<int>(version);
    manifest.source_digest = json.value("source_digest", "");
    manifest.calibration = json.value("calibration", "");
    if (manifest.bits < 0 || manifest.bits == 1 || manifest.bits == 7 ||
        manifest.bits > 8) {
      return absl::DataLossError(absl::StrCat(path.string(), ": no store has ",
                                              manifest.bits, " bits"));
    }
    return manifest;
  } catch (const Json::exception& error) {
    return absl::DataLossError(absl::StrCat(path.string(), ": ", error.what()));
  }
}

absl::Status WriteManifest(const fs::path& store,
                           const StoreManifest& manifest) {
  Json json = manifest;
  json["version"] = manifest.version;
  if (manifest.fitted()) {
    json["source_digest"] = manifest.source_digest;
    json["calibration"] = manifest.calibration;
  }
  json["name"] = manifest.name;
  json["stamp"] = manifest.stamp;
  json["digest"] = manifest.digest;
  // A tensor that no family uses may have any bytes for a name.
  return ReplaceFile(
      store / kName,
      json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

absl::StatusOr<std::vector<uint64_t>> ReadStoreSums(const fs::path& store) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                        ReadFile(store / kStoreSums, kMaxSumsBytes));
  std::vector<uint64_t> sums(bytes.size() / sizeof(uint64_t));
  if (sums.empty() || bytes.size() % sizeof(uint64_t) != 0) {
    return absl::DataLossError(absl::StrCat(kStoreSums, " is truncated"));
  }
  std::memcpy(sums.data(), bytes.data(), bytes.size());
  return sums;
}

absl::StatusOr<std::string> DigestOfStore(const fs::path& store) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums, ReadStoreSums(store));
  return DigestOfSums(sums);
}

}  // namespace amoeba
