#include "client/command/offload_folder.h"

#include <algorithm>
#include <iostream>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "cache/store/stamped_model.h"
#include "cache/store/store_matcher.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

// Why `place` cannot be served, given that it is no store of the source.
absl::Status Explain(const ModelSpec& source, int bits, const fs::path& place) {
  std::string trouble = "there is no store at " + place.string();
  if (IsStore(place)) {
    ABSL_ASSIGN_OR_RETURN(const ModelSpec found, LoadStore(place));
    trouble =
        found.fingerprint == place.filename()
            ? absl::StrCat(place.string(),
                           " holds other weights than the checkpoint")
            : absl::StrCat(place.string(), " holds another model's store, ",
                           found.fingerprint);
  }
  const int64_t bytes =
      StoredBytes(LayOutStore(source, bits, StoreVersion(bits), place));
  return absl::NotFoundError(absl::StrCat(
      trouble,
      ". Write this model's with `amoeba prepare` and the same flags; "
      "its weights need ",
      FormatSize(bytes), " (", bytes, " bytes)."));
}

absl::StatusOr<FoundStore> FindFitStore(const StampedModel& source,
                                        const fs::path& folder, int bits,
                                        bool dry_run) {
  const StoreOptions options = {.bits = bits,
                                .threads = std::max(UsableCores(), 2)};
  StoreMatcher matcher(source, folder, options);
  std::optional<StoreMatcher::Store> store;
  if (!dry_run) {
    ABSL_ASSIGN_OR_RETURN(store, matcher.Find());
  } else if (auto candidates = matcher.ListCandidates(); !candidates.empty()) {
    store = std::move(candidates.front());
  }
  if (!store) return Explain(source.spec(), bits, matcher.first_place());
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec,
                        LoadStore(store->path, store->manifest));
  WeightsId id = {.fingerprint = spec.fingerprint};
  ABSL_ASSIGN_OR_RETURN(id.digest, DigestOfStore(store->path));
  return FoundStore{store->path, id.ToText()};
}

}  // namespace

absl::Status MakeFolder(std::string_view flag, const fs::path& folder,
                        const fs::path& checkpoint) {
  std::error_code error;
  for (fs::path above =
           fs::weakly_canonical(fs::absolute(folder, error), error);
       above.has_relative_path(); above = above.parent_path()) {
    if (fs::equivalent(above, checkpoint, error)) {
      return absl::InvalidArgumentError(absl::StrCat(
          flag, " ", folder.string(), " lies within the checkpoint ",
          checkpoint.string(), ", which is never written. Name another."));
    }
  }
  fs::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(),
                             absl::StrCat(flag, " \"", folder.string(), "\""));
}

absl::StatusOr<std::optional<FoundStore>> FindStore(const fs::path& folder,
                                                    const fs::path& checkpoint,
                                                    int bits, bool dry_run) {
  if (IsStore(checkpoint)) {
    if (bits == 0) return std::nullopt;
    return absl::InvalidArgumentError(
        checkpoint.string() +
        " is a store already. Leave out --quantize, or name its source.");
  }
  const absl::StatusOr<StampedModel> source = StampedModel::Load(checkpoint);
  // A plan needs no weights, and a server reports their faults itself.
  if (!source.ok() && bits == 0) return std::nullopt;
  ABSL_RETURN_IF_ERROR(source.status());
  const auto path_of = [&](int precision) {
    return folder / StoreName(source->id().fingerprint, precision);
  };
  absl::StatusOr<FoundStore> store =
      FindFitStore(*source, folder, bits, dry_run);
  if (store.ok()) {
    std::cerr << "Using the store " << store->path.string() << '\n';
    return *std::move(store);
  }
  if (bits != 0) return store.status();
  if (std::error_code ignored;
      !absl::IsNotFound(store.status()) || fs::exists(path_of(bits), ignored)) {
    std::cerr << "Using the checkpoint: " << store.status().message() << '\n';
  }
  for (const int other : {8, 6, 5, 4, 3, 2}) {
    if (!IsStore(path_of(other))) continue;
    std::cerr << "To use the store " << path_of(other).string()
              << ", add --quantize " << other << ".\n";
  }
  return std::nullopt;
}

std::optional<std::string> NameOfSource(const fs::path& model) {
  const absl::StatusOr<StoreManifest> manifest = ReadManifest(model);
  if (!manifest.ok() || manifest->name.empty()) return std::nullopt;
  return manifest->name;
}

}  // namespace amoeba::client
