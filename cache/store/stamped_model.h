#ifndef AMOEBA_CACHE_STORE_STAMPED_MODEL_H_
#define AMOEBA_CACHE_STORE_STAMPED_MODEL_H_

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cache/io/weight_reader.h"
#include "cache/store/source_sums.h"
#include "model/checkpoint/weights_id.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// A checkpoint or a store, as its files were at one moment. Whatever is read
// through it is of that moment, or fails. Thread-safe.
class StampedModel {
 public:
  // As `LoadSpec`, and about as quick.
  static absl::StatusOr<StampedModel> Load(const std::filesystem::path& path);

  const ModelSpec& spec() const { return spec_; }
  // Has a digest only for a store, where it costs nothing.
  const WeightsId& id() const { return id_; }

  absl::StatusOr<std::unique_ptr<WeightReader>> OpenReader(
      const WeightReader::Options& options) const;

  // The digest of a checkpoint's weights at `options.bits`. That takes a pass
  // over them all, through `reader` if there is one. So it is remembered for
  // the stamp, in `offload_dir` if that is not empty and can be written, and
  // otherwise in the user's cache.
  absl::StatusOr<std::string> Digest(const StoreOptions& options,
                                     const std::filesystem::path& offload_dir,
                                     WeightReader* reader = nullptr) const;

 private:
  StampedModel() = default;

  std::filesystem::path path_;
  bool is_store_ = false;
  ModelSpec spec_;
  WeightsId id_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_STAMPED_MODEL_H_
