#ifndef AMOEBA_CACHE_STORE_SERVED_WEIGHTS_H_
#define AMOEBA_CACHE_STORE_SERVED_WEIGHTS_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/io/weight_reader.h"
#include "cache/store/stamped_model.h"
#include "model/checkpoint/weights_id.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The weights that a server started with, which every worker must have too.
// Thread-safe.
//
// It keeps their files open, and reads them only if a worker comes whose files
// are others. So it still knows them after they were renamed or deleted.
class ServedWeights {
 public:
  // If workers read a store of `model` in its place, `store` is the text of
  // that store's `WeightsId`. Otherwise it is empty.
  static absl::StatusOr<std::unique_ptr<ServedWeights>> Open(
      const std::filesystem::path& model, std::string_view store);

  const ModelSpec& spec() const { return model_.spec(); }

  // Judges the text of a worker's `WeightsId`, and never blocks. Gives
  // `WeightsUndecided` while either side lacks its digest. Errors speak of the
  // worker as "it".
  absl::Status Check(std::string_view worker);

 private:
  ServedWeights(StampedModel model, WeightsId id);

  // Starts the pass over the weights if need be.
  absl::StatusOr<std::string> PollDigest();

  const StampedModel model_;
  const WeightsId id_;
  std::unique_ptr<WeightReader> reader_;  // Unless `id_` has a digest.

  absl::Mutex mutex_;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::StatusOr<std::string>> digest_ ABSL_GUARDED_BY(mutex_);
  std::jthread pass_;  // Last, so that it ends first.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_SERVED_WEIGHTS_H_
