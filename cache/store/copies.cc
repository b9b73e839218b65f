#include "cache/store/copies.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace amoeba {
namespace {

class SpreadReader final : public WeightReader {
 public:
  explicit SpreadReader(std::vector<std::unique_ptr<WeightReader>> readers)
      : readers_(std::move(readers)), outstanding_(readers_.size()) {}

  absl::Status Read(const WeightRef& weights, std::span<std::byte> staging,
                    PieceSink sink) override {
    return OnIdlest(weights, [&](WeightReader& reader) {
      return reader.Read(weights, staging, sink);
    });
  }

  absl::Status ReadBlocks(const WeightRef& weights,
                          std::byte* blocks) override {
    return OnIdlest(weights, [&](WeightReader& reader) {
      return reader.ReadBlocks(weights, blocks);
    });
  }

  int64_t bytes_read() const override {
    int64_t bytes = 0;
    for (const auto& reader : readers_) bytes += reader->bytes_read();
    return bytes;
  }

 private:
  absl::Status OnIdlest(const WeightRef& weights,
                        absl::FunctionRef<absl::Status(WeightReader&)> read) {
    size_t idlest = 0;
    {
      const absl::MutexLock lock(mutex_);
      idlest = std::ranges::min_element(outstanding_) - outstanding_.begin();
      outstanding_[idlest] += weights.shape.file_bytes();
    }
    absl::Status status = read(*readers_[idlest]);
    const absl::MutexLock lock(mutex_);
    outstanding_[idlest] -= weights.shape.file_bytes();
    return status;
  }

  const std::vector<std::unique_ptr<WeightReader>> readers_;
  absl::Mutex mutex_;
  std::vector<int64_t> outstanding_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightReader>> OpenCopies(
    const StampedModel& model, std::span<const std::string> copies,
    const WeightReader::Options& options) {
  if (copies.empty() || !options.direct) return model.OpenReader(options);
  std::vector<std::unique_ptr<WeightReader>> readers;
  ABSL_ASSIGN_OR_RETURN(readers.emplace_back(), model.OpenReader(options));
  const WeightsId& id = model.id();
  for (const std::string& path : copies) {
    ABSL_ASSIGN_OR_RETURN(const StampedModel copy, StampedModel::Load(path));
    if (id.digest.empty() || copy.id().digest != id.digest ||
        copy.id().fingerprint != id.fingerprint) {
      return absl::FailedPreconditionError(
          absl::StrCat(path,
                       " is not a copy of the first store. Delete it, and copy "
                       "that one or run `amoeba prepare` again."));
    }
    ABSL_ASSIGN_OR_RETURN(readers.emplace_back(), copy.OpenReader(options));
  }
  return std::make_unique<SpreadReader>(std::move(readers));
}

}  // namespace amoeba
