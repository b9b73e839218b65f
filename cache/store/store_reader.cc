#include "cache/store/store_reader.h"

#include <atomic>
#include <filesystem>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

static_assert(kPackRows % Checksum::kStripeBytes == 0,
              "a matrix's pieces must be whole stripes");

class StoreReader final : public WeightReader {
 public:
  StoreReader(std::unique_ptr<WeightReader> files, const ModelSpec& stored)
      : files_(std::move(files)),
        store_(fs::path(stored.files.front()).parent_path()),
        start_(BeginStoreSum(stored)) {}

  absl::Status ReadSums(const std::vector<const WeightRef*>& weights) {
    const absl::StatusOr<std::vector<uint64_t>> sums = ReadStoreSums(store_);
    if (!sums.ok()) return DamagedStore(store_, sums.status().message());
    if (sums->size() != weights.size()) {
      return DamagedStore(
          store_, absl::StrCat(kStoreSums, " has ", sums->size(),
                               " checksums, but needs ", weights.size()));
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      if (weights[i]->shape.rows == 0) continue;
      Entry& entry = entries_[weights[i]->offset];
      entry.sum = (*sums)[i];
      entry.shape = weights[i]->shape;
    }
    return absl::OkStatus();
  }

  absl::Status Read(const WeightRef& weights, std::span<std::byte> staging,
                    PieceSink sink) override {
    ABSL_RETURN_IF_ERROR(CheckWholeOf(weights, staging));
    if (IsTrusted(weights)) return files_->Read(weights, staging, sink);
    Checksum sum = start_;
    // So that resuming a store does not read what was never written.
    if (entries_.at(weights.offset).sum == 0) return Judge(weights, sum);
    ABSL_RETURN_IF_ERROR(files_->Read(
        weights, staging,
        [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
          sum.Add(std::span(bytes, piece.file_bytes()));
          sink(first_row, piece, bytes);
        }));
    return Judge(weights, sum);
  }

  absl::Status ReadBlocks(const WeightRef& weights,
                          std::byte* blocks) override {
    ABSL_RETURN_IF_ERROR(CheckWholeOf(
        weights,
        std::span(blocks, RoundUp(weights.shape.file_bytes(), kBlockBytes))));
    ABSL_RETURN_IF_ERROR(files_->ReadBlocks(weights, blocks));
    return Check(weights, blocks);
  }

  // What is damaged is not lent, and so fails when it is read.
  const std::byte* Borrow(const WeightRef& weights) override {
    if (!IsTrusted(weights) && IsSlice(weights)) return nullptr;
    const std::byte* bytes = files_->Borrow(weights);
    return bytes != nullptr && Check(weights, bytes).ok() ? bytes : nullptr;
  }
  void ReturnBorrowed() override { files_->ReturnBorrowed(); }

  bool CatchUp(std::span<std::byte> staging) override {
    return files_->CatchUp(staging);
  }

  int64_t bytes_read() const override { return files_->bytes_read(); }

 private:
  struct Entry {
    uint64_t sum = 0;
    MatrixShape shape;
    std::atomic<bool> passed = false;
  };

  // That of the stored matrix which holds `weights`, with its offset.
  const auto& Find(const WeightRef& weights) const {
    return *std::prev(entries_.upper_bound(weights.offset));
  }

  bool IsSlice(const WeightRef& weights) const {
    return Find(weights).second.shape != weights.shape;
  }

  // A checksum covers a whole matrix, so the first read of a tensor rank's rows
  // passes over the others too. It spoils `room`.
  absl::Status CheckWholeOf(const WeightRef& weights,
                            std::span<std::byte> room) {
    if (IsTrusted(weights) || !IsSlice(weights)) return absl::OkStatus();
    const auto& [offset, entry] = Find(weights);
    const int64_t least = kPackRows * entry.shape.row_bytes() + 3 * kBlockBytes;
    std::vector<std::byte> more(std::ssize(room) < least ? least : 0);
    return Read({weights.file, offset, entry.shape}, more.empty() ? room : more,
                [](int, const MatrixShape&, const std::byte*) {});
  }

  bool IsTrusted(const WeightRef& weights) const {
    return weights.shape.rows == 0 || Find(weights).second.passed;
  }

  absl::Status Check(const WeightRef& weights, const std::byte* bytes) {
    if (IsTrusted(weights)) return absl::OkStatus();
    Checksum sum = start_;
    sum.Add(std::span(bytes, weights.shape.file_bytes()));
    return Judge(weights, sum);
  }

  absl::Status Judge(const WeightRef& weights, const Checksum& sum) {
    Entry& entry = entries_.at(weights.offset);
    if (sum.value() != entry.sum) {
      return DamagedStore(
          store_, absl::StrCat("the matrix at byte ", weights.offset, " of ",
                               kStoreWeights, " fails its checksum"));
    }
    entry.passed = true;
    return absl::OkStatus();
  }

  const std::unique_ptr<WeightReader> files_;
  const fs::path store_;
  const Checksum start_;
  std::map<int64_t, Entry> entries_;  // By offset.
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightReader>> OpenStoreReader(
    const ModelSpec& stored, const WeightReader::Options& options) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<WeightReader> files,
                        WeightReader::Open(stored, options));
  auto reader = std::make_unique<StoreReader>(std::move(files), stored);
  ABSL_RETURN_IF_ERROR(reader->ReadSums(WeightsInOrder(stored)));
  return reader;
}

}  // namespace amoeba
