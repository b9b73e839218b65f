// How one copy of a model's weights is told from another.
#ifndef AMOEBA_MODEL_CHECKPOINT_WEIGHTS_ID_H_
#define AMOEBA_MODEL_CHECKPOINT_WEIGHTS_ID_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace amoeba {

// Two models are the same if their fingerprints are equal, and also either
// their stamps or their digests.
struct WeightsId {
  std::string fingerprint;  // Of the settings, the shapes and a sample.
  std::string stamp;        // Of the files; see cache/io/file_stamp.h.
  std::string digest;       // Of every weight. Empty until it is needed.

  // The text is what a worker's `Hello::model_fingerprint` holds.
  static WeightsId Parse(std::string_view text);
  std::string ToText() const;
};

// `sums` are the checksums of the matrices, as in a store. So a checkpoint and
// its unquantised store have the same digest.
std::string DigestOfSums(std::span<const uint64_t> sums);

// The answer to a worker that is neither admitted nor refused yet. It should
// come again, with its digest. Words may be put before the message.
absl::Status WeightsUndecided();
bool IsWeightsUndecided(const absl::Status& status);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_WEIGHTS_ID_H_
