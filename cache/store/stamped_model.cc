#include "cache/store/stamped_model.h"

#include <glog/logging.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cache/io/file_stamp.h"
#include "cache/store/digest_memo.h"
#include "cache/store/store_reader.h"
#include "model/checkpoint/load_spec.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLoads = 5;

absl::Status Changing(const fs::path& path) {
  return absl::FailedPreconditionError(absl::StrCat(
      path.string(),
      " has changed while it was being opened. Start again when nothing "
      "writes to it."));
}

}  // namespace

absl::StatusOr<StampedModel> StampedModel::Load(const fs::path& path) {
  StampedModel model;
  model.path_ = path;
  model.is_store_ = IsStore(path);
  // Only the headers name the files, so a stamp cannot be taken before them.
  // Files that are too young to rule out a change meanwhile are read again.
  for (int load = 0; load < kMostLoads; ++load) {
    const absl::Time start = absl::Now();
    ABSL_ASSIGN_OR_RETURN(model.spec_, LoadSpec(path));
    model.id_.fingerprint = model.spec_.fingerprint;
    if (model.is_store_) {
      ABSL_ASSIGN_OR_RETURN(model.id_.digest, DigestOfStore(path));
    }
    ABSL_ASSIGN_OR_RETURN(const FileStamp stamp, StampFiles(model.spec_.files));
    if (std::exchange(model.id_.stamp, stamp.value) == stamp.value ||
        stamp.settles_at <= start) {
      return model;
    }
    absl::SleepFor(std::min(stamp.settles_at - absl::Now(), kCoarsestFileTime));
  }
  return Changing(path);
}

absl::StatusOr<std::unique_ptr<WeightReader>> StampedModel::OpenReader(
    const WeightReader::Options& options) const {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<WeightReader> reader,
                        is_store_ ? OpenStoreReader(spec_, options)
                                  : WeightReader::Open(spec_, options));
  // From here on, the reader itself watches them.
  ABSL_ASSIGN_OR_RETURN(const FileStamp stamp, StampFiles(spec_.files));
  if (stamp.value != id_.stamp) return Changing(path_);
  return reader;
}

absl::StatusOr<std::string> StampedModel::Digest(const StoreOptions& options,
                                                 const fs::path& offload_dir,
                                                 WeightReader* reader) const {
  const DigestMemo memo(StoreName(id_.fingerprint, options.bits), id_.stamp,
                        offload_dir);
  if (std::optional<std::string> known = memo.Recall()) {
    return *std::move(known);
  }
  LOG(WARNING) << "reading all of " << path_.string()
               << " once, to compare its weights with another copy's";
  std::unique_ptr<WeightReader> own;
  if (reader == nullptr) {
    ABSL_ASSIGN_OR_RETURN(own, OpenReader({}));
    reader = own.get();
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                        SumSource(spec_, *reader, options));
  std::string digest = DigestOfSums(sums);
  memo.Remember(digest);
  return digest;
}

}  // namespace amoeba
