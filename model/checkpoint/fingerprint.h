#ifndef AMOEBA_MODEL_CHECKPOINT_FINGERPRINT_H_
#define AMOEBA_MODEL_CHECKPOINT_FINGERPRINT_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// A checksum of a model's settings, the types and shapes of all its weights,
// and a sample of their values: up to 4 KiB of every matrix outside the
// experts, and of those of up to 256 experts. It is quick, but models
// that share it may still differ: see weights_id.h.
//
// It names stores and seeds their checksums, so a model's must never change. A
// new setting enters it only where it differs from its default.
absl::StatusOr<std::string> Fingerprint(const ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_FINGERPRINT_H_
