#include "cache/store/store_writer.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/output_file.h"
#include "base/sizes.h"
#include "cache/store/importance_file.h"
#include "cache/store/stamped_model.h"
#include "cache/store/store_matcher.h"
#include "cache/store/store_reader.h"
#include "model/checkpoint/fingerprint.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"
#include "model/checkpoint/weights_id.h"
#include "model/formats/small_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

// What is known of each of a store's `WeightsInOrder`: OK if it is whole.
using Verdicts = std::vector<absl::Status>;

Verdicts CheckWeights(const ModelSpec& stored, const StoreOptions& options) {
  const std::vector<const WeightRef*> weights = WeightsInOrder(stored);
  // What counts is what the disk has, not the page cache.
  const auto reader = OpenStoreReader(stored, {.direct = true});
  Verdicts verdicts(weights.size(), reader.status());
  if (!reader.ok()) return verdicts;
  ForEachIndex(weights.size(), stored, options,
               [&](size_t i, std::span<std::byte> staging) {
                 verdicts[i] =
                     (*reader)->Read(*weights[i], staging, [](auto&&...) {});
                 return absl::OkStatus();
               })
      .IgnoreError();
  return verdicts;
}

// Brings one store to its end. Its caller holds the store's lock.
class StoreWriter {
 public:
  StoreWriter(const StampedModel& source, std::string name,
              SourceSettings settings, fs::path store,
              const StoreOptions& options, int version,
              const Calibration& calibration)
      : source_(source),
        options_(options),
        calibration_(calibration),
        store_(std::move(store)),
        stored_(LayOutStore(source.spec(), options.bits, version, store_)),
        weights_(WeightsInOrder(stored_)),
        files_(std::move(settings.files)),
        manifest_{.source = source.id().fingerprint,
                  .bits = options.bits,
                  .version = version,
                  .bytes = StoredBytes(stored_) + SumsBytes(),
                  .tensors = std::move(settings.tensors),
                  .name = std::move(name),
                  .calibration = calibration.id} {
    for (const auto& [file, contents] : files_) {
      manifest_.files[file] = Checksum::Of(contents);
      manifest_.bytes += std::ssize(contents);
    }
  }

  absl::StatusOr<PreparedStore> Run(StoreMatcher& matcher) {
    const absl::StatusOr<StoreManifest> old = ReadManifest(store_);
    if (absl::IsUnimplemented(old.status())) return old.status();
    if (old.ok() && StoreName(old->source, old->bits) != stored_.fingerprint) {
      return absl::FailedPreconditionError(absl::StrCat(
          store_.string(), " holds another model's store, whose name is ",
          StoreName(old->source, old->bits), ". Rename or delete it."));
    }
    if (old.ok()) {
      if (!calibration_.id.empty() && calibration_.id != old->calibration) {
        return absl::FailedPreconditionError(absl::StrCat(
            store_.string(), " was made with ",
            old->calibration.empty() ? "no" : "another",
            " calibration text. Delete it first, or leave out --calibration."));
      }
      manifest_.calibration = old->calibration;
    }
    std::error_code ignored;
    bool sums_are_ours = !fs::exists(store_ / kStoreSums, ignored);
    if (old.ok() && !sums_are_ours) {
      ABSL_ASSIGN_OR_RETURN(sums_are_ours,
                            matcher.HasSumsOfSource({store_, *old}));
    }
    // Otherwise, a run after an interruption must not trust them either.
    if (sums_are_ours) manifest_.stamp = source_.id().stamp;
    if (old.ok() && sums_are_ours && !old->seal.empty())
      manifest_.source_digest = old->source_digest;
    if (!old.ok()) fs::remove(store_ / kStoreImportance, ignored);
    ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> missing,
                          FindMissing(sums_are_ours));
    PreparedStore result = {store_, StoredBytes(stored_)};
    for (const size_t i : missing) {
      result.bytes_written += weights_[i]->shape.file_bytes();
    }
    if (!missing.empty() || !old.ok() || old->files != manifest_.files ||
        !LoadStore(store_, *old).ok()) {
      ABSL_RETURN_IF_ERROR(Write(missing)).SetAppend()
          << ". The store " << store_.string() << " needs "
          << FormatSize(manifest_.bytes) << " (" << manifest_.bytes
          << " bytes) in all.";
    } else if (old->stamp != source_.id().stamp ||
               old->name != manifest_.name) {
      ABSL_RETURN_IF_ERROR(Seal());
    }
    return result;
  }

 private:
  int64_t SumsBytes() const { return std::ssize(weights_) * sizeof(uint64_t); }

  // The matrices that are absent, damaged or not the source's.
  absl::StatusOr<std::vector<size_t>> FindMissing(bool sums_are_ours) const {
    // To compare them would take as long as to write them.
    const Verdicts verdicts =
        manifest_.fitted() && !sums_are_ours
            ? Verdicts(weights_.size(), absl::UnknownError("of another source"))
            : CheckWeights(stored_, options_);
    std::vector<uint64_t> found;
    std::vector<uint64_t> wanted;
    if (!sums_are_ours && std::ranges::any_of(verdicts, &absl::Status::ok)) {
      ABSL_ASSIGN_OR_RETURN(const auto reader, source_.OpenReader({}));
      ABSL_ASSIGN_OR_RETURN(wanted,
                            SumSource(source_.spec(), *reader, options_));
      ABSL_ASSIGN_OR_RETURN(found, ReadStoreSums(store_));
    }
    found.resize(weights_.size());
    wanted.resize(weights_.size());
    std::vector<size_t> missing;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (!verdicts[i].ok() || found[i] != wanted[i]) missing.push_back(i);
    }
    return missing;
  }

  absl::Status Write(const std::vector<size_t>& missing) {
    ABSL_RETURN_IF_ERROR(CheckRoom());
    ABSL_RETURN_IF_ERROR(WriteManifest(store_, manifest_));
    ABSL_RETURN_IF_ERROR(WriteSettings());
    // Even opening whole weights would stop a server that reads them.
    if (std::error_code ignored;
        !missing.empty() ||
        std::cmp_not_equal(fs::file_size(store_ / kStoreWeights, ignored),
                           StoredBytes(stored_))) {
      ABSL_RETURN_IF_ERROR(WriteWeights(missing));
    }
    return Seal();
  }

  absl::Status Seal() {
    if (manifest_.fitted() && manifest_.source_digest.empty()) {
      StoreOptions unchanged = options_;
      unchanged.bits = 0;
      ABSL_ASSIGN_OR_RETURN(const auto reader, source_.OpenReader({}));
      ABSL_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                            SumSource(source_.spec(), *reader, unchanged));
      manifest_.source_digest = DigestOfSums(sums);
    }
    manifest_.stamp = source_.id().stamp;
    ABSL_ASSIGN_OR_RETURN(manifest_.digest, DigestOfStore(store_));
    ABSL_ASSIGN_OR_RETURN(manifest_.seal, Fingerprint(stored_));
    return WriteManifest(store_, manifest_);
  }

  // An allocation that fails would leave the disk full for everyone.
  absl::Status CheckRoom() const {
    struct stat weights = {};
    stat((store_ / kStoreWeights).c_str(), &weights);
    std::error_code error;
    const uintmax_t room = fs::space(store_, error).available;
    const int64_t wanted = manifest_.bytes - weights.st_blocks * S_BLKSIZE;
    if (error || std::cmp_less_equal(wanted, room)) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "the disk has only ", FormatSize(static_cast<int64_t>(room)), " free"));
  }

  absl::Status WriteSettings() const {
    std::error_code ignored;  // What matters shows when a file is written.
    for (const std::string& name : SmallFilesIn(store_)) {
      if (!files_.contains(name)) fs::remove(store_ / name, ignored);
    }
    for (const auto& [name, contents] : files_) {
      fs::create_directory((store_ / name).parent_path(), ignored);
      ABSL_RETURN_IF_ERROR(ReplaceFile(store_ / name, contents));
    }
    return absl::OkStatus();
  }

  // Null if the store is not calibrated. The file is kept for repairs.
  absl::StatusOr<std::unique_ptr<ImportanceFile>> OpenImportance() const {
    if (manifest_.calibration.empty()) return nullptr;
    const fs::path path = store_ / kStoreImportance;
    auto file = ImportanceFile::Open(path, stored_);
    if (file.ok()) return file;
    if (!calibration_.run) {
      return absl::FailedPreconditionError(absl::StrCat(
          file.status().message(), ". Give the same --calibration again"));
    }
    const fs::path part = path.string() + ".part";
    ABSL_RETURN_IF_ERROR(ImportanceFile::Create(part, stored_));
    ABSL_RETURN_IF_ERROR(calibration_.run(part));
    if (rename(part.c_str(), path.c_str()) != 0)
      return absl::ErrnoToStatus(errno, path.string());
    return ImportanceFile::Open(path, stored_);
  }

  std::map<const WeightRef*, std::span<const float>> ByMatrix(
      const ImportanceFile* file) const {
    std::map<const WeightRef*, std::span<const float>> sums;
    for (int layer = 0; file != nullptr && layer < std::ssize(stored_.layers);
         ++layer) {
      for (int i = 0;
           const ExpertSpec& expert : stored_.layers[layer].ffn.experts) {
        const auto [inputs, inner] = file->expert(layer, i++);
        sums.insert({{&expert.gate, inputs},
                     {&expert.up, inputs},
                     {&expert.down, inner}});
      }
      const auto* attention =
          std::get_if<AttentionSpec>(&stored_.layers[layer].mixer);
      if (attention == nullptr || manifest_.version < 3) continue;
      const auto [inputs, results] = file->attention(layer);
      sums.insert({{&attention->query.weights, inputs},
                   {&attention->key.weights, inputs},
                   {&attention->value.weights, inputs},
                   {&attention->output.weights, results}});
    }
    return sums;
  }

  // The sums are also the record of progress. They may reach the disk before
  // their matrices do, since resuming checks each.
  absl::Status WriteWeights(const std::vector<size_t>& missing) const {
    ABSL_ASSIGN_OR_RETURN(const auto calibrated, OpenImportance());
    const auto importance = ByMatrix(calibrated.get());
    ABSL_ASSIGN_OR_RETURN(const auto reader, source_.OpenReader({}));
    ABSL_ASSIGN_OR_RETURN(const auto sums,
                          OutputFile::Open(store_ / kStoreSums, SumsBytes()));
    ABSL_ASSIGN_OR_RETURN(
        const auto file,
        OutputFile::Open(store_ / kStoreWeights, StoredBytes(stored_)));
    const std::vector<const WeightRef*> originals =
        WeightsInOrder(source_.spec());
    ABSL_RETURN_IF_ERROR(ForEachIndex(
        missing.size(), source_.spec(), options_,
        [&](size_t task, std::span<std::byte> staging) -> absl::Status {
          const size_t i = missing[task];
          const WeightRef& to = *weights_[i];
          const auto write = [&](int64_t at, std::span<const std::byte> part) {
            return file->Write(to.offset + at, part);
          };
          ABSL_ASSIGN_OR_RETURN(
              const uint64_t sum,
              ConvertMatrix(*reader, *originals[i], staging, to.shape.type,
                            importance.contains(&to) ? importance.at(&to)
                                                     : std::span<const float>(),
                            BeginStoreSum(stored_), write));
          return sums->Write(i * sizeof sum, std::as_bytes(std::span(&sum, 1)));
        }));
    ABSL_RETURN_IF_ERROR(file->Sync());
    return sums->Sync();
  }

  const StampedModel& source_;
  const StoreOptions& options_;
  const Calibration& calibration_;
  const fs::path store_;
  const ModelSpec stored_;
  const std::vector<const WeightRef*> weights_;  // Of `stored_`.
  const std::map<std::string, std::string> files_;
  StoreManifest manifest_;
};

// Returns a descriptor that holds the lock until it is closed, as it is however
// the process ends. NFS locks only files that are open for writing.
absl::StatusOr<int> LockStore(const fs::path& store) {
  std::error_code error;
  fs::create_directory(store, error);
  const fs::path path = store / "lock";
  const int lock = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (lock >= 0) {
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) return lock;
    LOG_IF(WARNING, errno == EWOULDBLOCK)
        << "waiting for another process that writes " << store.string();
    if (flock(lock, LOCK_EX) == 0) return lock;
  }
  const int cause = error ? error.value() : errno;
  if (lock >= 0) close(lock);
  return absl::ErrnoToStatus(cause, "cannot write " + path.string());
}

}  // namespace

absl::StatusOr<PreparedStore> PrepareStore(const fs::path& checkpoint,
                                           const std::string& name,
                                           const fs::path& offload_dir,
                                           const StoreOptions& options,
                                           const Calibration& calibration) {
  ABSL_ASSIGN_OR_RETURN(const StampedModel source,
                        StampedModel::Load(checkpoint));
  ABSL_ASSIGN_OR_RETURN(SourceSettings settings,
                        ReadSourceSettings(checkpoint));
  StoreMatcher matcher(source, offload_dir, options);
  ABSL_ASSIGN_OR_RETURN(const auto found, matcher.Find());
  fs::path store = found ? found->path : matcher.first_place();
  ABSL_ASSIGN_OR_RETURN(int lock, LockStore(store));
  const absl::Cleanup unlocker = [&lock] { close(lock); };
  // Only now, since another writer may just have finished it.
  ABSL_ASSIGN_OR_RETURN(const bool taken, matcher.HoldsOtherWeights(store));
  if (taken) {
    LOG(WARNING) << store.string() << " holds other weights of this model, "
                 << "and is kept. Delete it if nothing needs them.";
    ABSL_ASSIGN_OR_RETURN(store, matcher.SecondPlace());
    close(std::exchange(lock, -1));
    ABSL_ASSIGN_OR_RETURN(lock, LockStore(store));
  }
  const absl::StatusOr<StoreManifest> old = ReadManifest(store);
  const int version = old.ok() ? old->version : StoreVersion(options.bits);
  LOG_IF(WARNING, version == 1 && IsFitted(options.bits))
      << store.string()
      << " has plain Q4_0 experts. Delete it to get a more accurate store.";
  return StoreWriter(source, name, std::move(settings), store, options, version,
                     calibration)
      .Run(matcher);
}

absl::StatusOr<PreparedStore> CheckStore(const fs::path& store,
                                         const StoreOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec stored, LoadStore(store));
  for (const absl::Status& verdict : CheckWeights(stored, options)) {
    ABSL_RETURN_IF_ERROR(verdict);
  }
  return PreparedStore{store, StoredBytes(stored)};
}

}  // namespace amoeba
