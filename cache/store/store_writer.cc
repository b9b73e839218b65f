#include "cache/store/store_writer.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/output_file.h"
#include "base/sizes.h"
#include "cache/store/store_reader.h"
#include "kernels/block_decode.h"
#include "kernels/block_encode.h"
#include "model/checkpoint/fingerprint.h"
#include "model/checkpoint/load_spec.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"
#include "model/formats/small_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

// What is known of each of a store's `WeightsInOrder`: OK if it is whole.
using Verdicts = std::vector<absl::Status>;

// Calls `task` with each index below `count` and a staging buffer for `spec`,
// on several threads, until it fails.
absl::Status ForEachIndex(
    size_t count, const ModelSpec& spec, const StoreOptions& options,
    absl::FunctionRef<absl::Status(size_t, std::span<std::byte>)> task) {
  const int64_t staging_bytes = WeightReader::StagingBytes(spec);
  std::atomic<size_t> next = 0;
  std::vector<absl::Status> results(options.threads);
  const auto work = [&](int thread) {
    std::vector<std::byte> staging(staging_bytes);
    for (size_t i = next++; i < count; i = next++) {
      if (thread == 0) options.on_progress(static_cast<float>(i) / count);
      results[thread] = task(i, staging);
      if (!results[thread].ok()) next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < options.threads; ++i) helpers.emplace_back(work, i);
    work(0);
  }
  for (const absl::Status& result : results) ABSL_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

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

// Returns the checksum of what it wrote.
absl::StatusOr<uint64_t> CopyMatrix(WeightReader& reader, const WeightRef& from,
                                    std::span<std::byte> staging,
                                    const OutputFile& file, const WeightRef& to,
                                    Checksum sum) {
  absl::Status status;
  std::vector<float> values(to.shape.cols);
  std::vector<std::byte> blocks;
  const int64_t row_bytes = to.shape.row_bytes();
  ABSL_RETURN_IF_ERROR(reader.Read(
      from, staging,
      [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
        if (piece.type != to.shape.type) {
          blocks.resize(piece.rows * row_bytes);
          for (int row = 0; row < piece.rows && status.ok(); ++row) {
            DecodeBlocks(piece.type, bytes + row * piece.row_bytes(), values);
            if (!EncodeBlocks(to.shape.type, values,
                              &blocks[row * row_bytes])) {
              status = absl::InvalidArgumentError(absl::StrCat(
                  "row ", first_row + row, " of the source's matrix at byte ",
                  from.offset, " has a value that ",
                  FormatOf(to.shape.type).name,
                  " cannot hold. Leave out --quantize"));
            }
          }
          bytes = blocks.data();
        }
        const std::span part(bytes, piece.rows * row_bytes);
        sum.Add(part);
        status.Update(file.Write(to.offset + first_row * row_bytes, part));
      }));
  ABSL_RETURN_IF_ERROR(status);
  return sum.value();
}

// Brings one store to its end. Its caller holds the store's lock.
class StoreWriter {
 public:
  StoreWriter(const ModelSpec& source, SourceSettings settings, fs::path store,
              const StoreOptions& options)
      : source_(source),
        options_(options),
        store_(std::move(store)),
        stored_(LayOutStore(source, options.bits, store_)),
        weights_(WeightsInOrder(stored_)),
        files_(std::move(settings.files)),
        manifest_{.source = source.fingerprint,
                  .bits = options.bits,
                  .bytes = StoredBytes(stored_) + SumsBytes(),
                  .tensors = std::move(settings.tensors)} {
    for (const auto& [name, contents] : files_) {
      manifest_.files[name] = Checksum::Of(contents);
      manifest_.bytes += std::ssize(contents);
    }
  }

  absl::StatusOr<PreparedStore> Run() {
    const absl::StatusOr<StoreManifest> old = ReadManifest(store_);
    if (absl::IsUnimplemented(old.status())) return old.status();
    if (old.ok() && StoreName(old->source, old->bits) != stored_.fingerprint) {
      return absl::FailedPreconditionError(absl::StrCat(
          store_.string(), " holds another model's store, whose name is ",
          StoreName(old->source, old->bits), ". Rename or delete it."));
    }
    PreparedStore result = {store_, StoredBytes(stored_)};
    const Verdicts verdicts = CheckWeights(stored_, options_);
    std::vector<size_t> missing;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (verdicts[i].ok()) continue;
      missing.push_back(i);
      result.bytes_written += weights_[i]->shape.file_bytes();
    }
    if (missing.empty() && old.ok() && old->files == manifest_.files &&
        LoadStore(store_).ok()) {
      return result;
    }
    ABSL_RETURN_IF_ERROR(Write(missing)).SetAppend()
        << ". The store " << store_.string() << " needs "
        << FormatSize(manifest_.bytes) << " (" << manifest_.bytes
        << " bytes) in all.";
    return result;
  }

 private:
  int64_t SumsBytes() const { return std::ssize(weights_) * sizeof(uint64_t); }

  absl::Status Write(const std::vector<size_t>& missing) {
    ABSL_RETURN_IF_ERROR(CheckRoom());
    ABSL_RETURN_IF_ERROR(WriteManifest(store_, manifest_));
    ABSL_RETURN_IF_ERROR(WriteSettings());
    ABSL_RETURN_IF_ERROR(WriteWeights(missing));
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

  // The sums are also the record of progress. They may reach the disk before
  // their matrices do, since resuming checks each.
  absl::Status WriteWeights(const std::vector<size_t>& missing) const {
    ABSL_ASSIGN_OR_RETURN(const auto reader, WeightReader::Open(source_, {}));
    ABSL_ASSIGN_OR_RETURN(const auto sums,
                          OutputFile::Open(store_ / kStoreSums, SumsBytes()));
    ABSL_ASSIGN_OR_RETURN(
        const auto file,
        OutputFile::Open(store_ / kStoreWeights, StoredBytes(stored_)));
    const std::vector<const WeightRef*> originals = WeightsInOrder(source_);
    ABSL_RETURN_IF_ERROR(ForEachIndex(
        missing.size(), source_, options_,
        [&](size_t task, std::span<std::byte> staging) -> absl::Status {
          const size_t i = missing[task];
          ABSL_ASSIGN_OR_RETURN(
              const uint64_t sum,
              CopyMatrix(*reader, *originals[i], staging, *file, *weights_[i],
                         BeginStoreSum(stored_)));
          return sums->Write(i * sizeof sum, std::as_bytes(std::span(&sum, 1)));
        }));
    ABSL_RETURN_IF_ERROR(file->Sync());
    return sums->Sync();
  }

  const ModelSpec& source_;
  const StoreOptions& options_;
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
                                           const fs::path& offload_dir,
                                           const StoreOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec source, LoadSpec(checkpoint));
  ABSL_ASSIGN_OR_RETURN(SourceSettings settings,
                        ReadSourceSettings(checkpoint));
  const fs::path store =
      offload_dir / StoreName(source.fingerprint, options.bits);
  ABSL_ASSIGN_OR_RETURN(const int lock, LockStore(store));
  const absl::Cleanup unlocker = [lock] { close(lock); };
  return StoreWriter(source, std::move(settings), store, options).Run();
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
