#include "model/checkpoint/load_spec.h"

#include <optional>

#include "absl/status/status_macros.h"
#include "model/checkpoint/fingerprint.h"
#include "model/checkpoint/gguf_checkpoint.h"
#include "model/checkpoint/hf_checkpoint.h"
#include "model/checkpoint/store_checkpoint.h"
#include "model/checkpoint/store_manifest.h"
#include "model/formats/find_gguf.h"

namespace amoeba {

absl::StatusOr<ModelSpec> LoadSpec(const std::filesystem::path& path) {
  if (IsStore(path)) return LoadStore(path);
  ABSL_ASSIGN_OR_RETURN(const std::optional<std::filesystem::path> gguf,
                        FindGguf(path));
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, gguf ? LoadGgufCheckpoint(*gguf)
                                             : LoadHfCheckpoint(path));
  ABSL_ASSIGN_OR_RETURN(spec.fingerprint, Fingerprint(spec));
  return spec;
}

absl::StatusOr<ModelSpec> LoadPredictor(const std::filesystem::path& path) {
  if (IsStore(path)) {
    return absl::NotFoundError(
        "a store has no MTP layer. Name its source with --draft-model.");
  }
  ABSL_ASSIGN_OR_RETURN(const std::optional<std::filesystem::path> gguf,
                        FindGguf(path));
  return gguf ? LoadGgufPredictor(*gguf) : LoadHfPredictor(path);
}

}  // namespace amoeba
