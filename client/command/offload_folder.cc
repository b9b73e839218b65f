#include "client/command/offload_folder.h"

#include <iostream>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "model/checkpoint/load_spec.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

absl::Status CheckStoreOf(const ModelSpec& source, int bits,
                          const fs::path& store) {
  std::string trouble = "there is no store at " + store.string();
  if (IsStore(store)) {
    ABSL_ASSIGN_OR_RETURN(const ModelSpec found, LoadStore(store));
    if (found.fingerprint == store.filename()) return absl::OkStatus();
    trouble = absl::StrCat(store.string(), " holds another model's store, ",
                           found.fingerprint);
  }
  const int64_t bytes = StoredBytes(LayOutStore(source, bits, store));
  return absl::NotFoundError(absl::StrCat(
      trouble,
      ". Write this model's with `amoeba prepare` and the same flags; "
      "its weights need ",
      FormatSize(bytes), " (", bytes, " bytes)."));
}

}  // namespace

absl::Status MakeOffloadFolder(const fs::path& folder,
                               const fs::path& checkpoint) {
  std::error_code error;
  for (fs::path above =
           fs::weakly_canonical(fs::absolute(folder, error), error);
       above.has_relative_path(); above = above.parent_path()) {
    if (fs::equivalent(above, checkpoint, error)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--offload-dir ", folder.string(), " lies within the checkpoint ",
          checkpoint.string(), ", which is never written. Name another."));
    }
  }
  fs::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(
      error.value(), absl::StrCat("--offload-dir \"", folder.string(), "\""));
}

absl::StatusOr<std::optional<fs::path>> FindStore(const fs::path& folder,
                                                  const fs::path& checkpoint,
                                                  int bits) {
  if (IsStore(checkpoint)) {
    if (bits == 0) return std::nullopt;
    return absl::InvalidArgumentError(
        checkpoint.string() +
        " is a store already. Leave out --quantize, or name its source.");
  }
  const absl::StatusOr<ModelSpec> source = LoadSpec(checkpoint);
  // A plan needs no weights, and a server reports their faults itself.
  if (!source.ok() && bits == 0) return std::nullopt;
  ABSL_RETURN_IF_ERROR(source.status());
  const auto path_of = [&](int precision) {
    return folder / StoreName(source->fingerprint, precision);
  };
  fs::path store = path_of(bits);
  absl::Status fit = CheckStoreOf(*source, bits, store);
  if (fit.ok()) {
    std::cerr << "Using the store " << store.string() << '\n';
    return store;
  }
  if (bits != 0) return fit;
  if (std::error_code ignored; fs::exists(store, ignored)) {
    std::cerr << "Using the checkpoint: " << fit.message() << '\n';
  }
  for (const int other : {8, 4}) {
    if (!IsStore(path_of(other))) continue;
    std::cerr << "To use the store " << path_of(other).string()
              << ", add --quantize " << other << ".\n";
  }
  return std::nullopt;
}

}  // namespace amoeba::client
