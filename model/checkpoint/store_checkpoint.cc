#include "model/checkpoint/store_checkpoint.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/sizes.h"
#include "model/checkpoint/fingerprint.h"
#include "model/checkpoint/gguf_checkpoint.h"
#include "model/checkpoint/hf_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"
#include "model/formats/binary_reader.h"
#include "model/formats/find_gguf.h"
#include "model/formats/folder_tensors.h"
#include "model/formats/small_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

// The header of a GGUF source, where `FindGguf` finds it for the tokenizer.
constexpr const char* kMetadata = "metadata.gguf";
constexpr int64_t kMaxSettingsBytes = int64_t{256} << 20;
// Beyond every offset of a source, whose files a store does not have.
constexpr int64_t kEndless = int64_t{1} << 60;

absl::Status AppendRange(const fs::path& path, int64_t offset, int64_t bytes,
                         std::string& out) {
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  reader.Seek(offset);
  return reader.Append(bytes, 1, out);
}

absl::StatusOr<SourceSettings> ReadGgufSettings(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(TensorTable table, ReadGgufTensors(file));
  SourceSettings settings = {.tensors = table.List()};
  auto header_bytes = static_cast<uint64_t>(file.size());
  for (const StoredTensor& tensor : file.tensors()) {
    header_bytes = std::min(header_bytes, tensor.offset);
  }
  std::string& metadata = settings.files[kMetadata];
  ABSL_RETURN_IF_ERROR(AppendRange(path, 0, header_bytes, metadata));

  // The tensors whose values are settings go after the header.
  for (StoredTensor& tensor : settings.tensors) {
    if (std::ranges::count(kRopeDivisors, tensor.name) == 0) continue;
    const auto count = static_cast<int>(ValueCount(tensor.dims).value_or(0));
    ABSL_ASSIGN_OR_RETURN(const WeightRef values,
                          table.TakeTable(tensor.name, 1, count));
    tensor.offset = metadata.size();
    ABSL_RETURN_IF_ERROR(AppendRange(table.files()[values.file], values.offset,
                                     values.shape.file_bytes(), metadata));
  }
  return settings;
}

absl::StatusOr<SourceSettings> ReadFolderSettings(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const TensorTable table, ReadFolderTensors(folder, {}));
  SourceSettings settings = {.tensors = table.List()};
  for (const std::string& name : SmallFilesIn(folder)) {
    ABSL_ASSIGN_OR_RETURN(settings.files[name],
                          ReadFile(folder / name, kMaxSettingsBytes));
  }
  return settings;
}

// The source, with weights that lie nowhere.
absl::StatusOr<ModelSpec> DescribeSource(const fs::path& store,
                                         const StoreManifest& manifest) {
  const auto list = [&](QuantLayout layout) -> absl::StatusOr<TensorTable> {
    std::vector<StoredTensor> tensors = manifest.tensors;
    for (StoredTensor& tensor : tensors) tensor.may_overlap = true;
    TensorTable table(store.string(), layout);
    ABSL_RETURN_IF_ERROR(
        table.AddFile(store / kMetadata, kEndless, std::move(tensors)));
    return table;
  };
  if (manifest.files.contains(kMetadata)) {
    ABSL_ASSIGN_OR_RETURN(const GgufFile file,
                          GgufFile::Open(store / kMetadata));
    ABSL_ASSIGN_OR_RETURN(TensorTable tensors, list({}));
    return DescribeGguf(file, tensors);
  }
  ABSL_ASSIGN_OR_RETURN(HfOutline outline, ReadHfOutline(store));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors, list(outline.quantization.layout));
  return PlaceHfOutline(std::move(outline), tensors);
}

// Any error is a sign of damage.
absl::StatusOr<ModelSpec> Describe(const fs::path& store,
                                   const StoreManifest& manifest) {
  for (const auto& [name, sum] : manifest.files) {
    ABSL_ASSIGN_OR_RETURN(const std::string contents,
                          ReadFile(store / name, kMaxSettingsBytes));
    if (Checksum::Of(contents) != sum) {
      return absl::DataLossError(name + " has changed");
    }
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec source, DescribeSource(store, manifest));
  source.fingerprint = manifest.source;
  ModelSpec spec =
      LayOutStore(std::move(source), manifest.bits, manifest.version, store);

  std::error_code error;
  const uintmax_t bytes = fs::file_size(store / kStoreWeights, error);
  if (const int64_t needed = StoredBytes(spec);
      std::cmp_not_equal(bytes, needed)) {
    return absl::DataLossError(absl::StrCat(kStoreWeights, " has ",
                                            error ? 0 : bytes,
                                            " bytes, but needs ", needed));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string digest, DigestOfStore(store));
  // The seal covers the settings too, and some are now read otherwise than when
  // stores had no digest. Each matrix is still held to its checksum.
  if (manifest.digest.empty()) return spec;
  if (digest != manifest.digest) {
    return absl::DataLossError(absl::StrCat(kStoreSums, " has changed"));
  }
  // This also refuses a layout that is not the one this build would write.
  ABSL_ASSIGN_OR_RETURN(const std::string seal, Fingerprint(spec));
  if (seal == manifest.seal) return spec;
  return absl::DataLossError("its weights are not those that were written");
}

}  // namespace

absl::StatusOr<SourceSettings> ReadSourceSettings(const fs::path& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> gguf,
                        FindGguf(checkpoint));
  return gguf ? ReadGgufSettings(*gguf) : ReadFolderSettings(checkpoint);
}

absl::StatusOr<ModelSpec> LoadStore(const fs::path& store) {
  const absl::StatusOr<StoreManifest> manifest = ReadManifest(store);
  if (absl::IsUnimplemented(manifest.status())) return manifest.status();
  if (!manifest.ok()) return DamagedStore(store, manifest.status().message());
  return LoadStore(store, *manifest);
}

absl::StatusOr<ModelSpec> LoadStore(const fs::path& store,
                                    const StoreManifest& manifest) {
  if (manifest.seal.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the store ", store.string(), " is unfinished. It needs ",
        FormatSize(manifest.bytes), " (", manifest.bytes,
        " bytes) in all. Run `amoeba prepare` again to resume it."));
  }
  absl::StatusOr<ModelSpec> spec = Describe(store, manifest);
  if (!spec.ok()) return DamagedStore(store, spec.status().message());
  return spec;
}

absl::Status DamagedStore(const fs::path& store, std::string_view cause) {
  return absl::DataLossError(
      absl::StrCat("the store ", store.string(), " is damaged: ", cause,
                   ". Run `amoeba prepare` on its source again to repair it."));
}

}  // namespace amoeba
