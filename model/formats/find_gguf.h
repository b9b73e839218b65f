#ifndef AMOEBA_MODEL_FORMATS_FIND_GGUF_H_
#define AMOEBA_MODEL_FORMATS_FIND_GGUF_H_

#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba {

// The GGUF file that a user means by `path`: the file itself, the first part of
// its split, or the one model in a folder that has no safetensors. Returns
// nothing for any other folder, and fails if `path` is absent or ambiguous.
absl::StatusOr<std::optional<std::filesystem::path>> FindGguf(
    const std::filesystem::path& path);

// Whether `path` is named as a model's GGUF file or a part of one, and not as a
// side file: a vision tower, a draft model or an importance matrix.
bool IsGgufModel(std::string_view path);
// Whether it may be one all the same, as `x-imatrix-Q4_0.gguf` is. Such files
// count only where `IsGgufModel` leaves none.
bool IsGgufModelName(std::string_view name);

// The path of part `index`, from 0, of the split file that has a part at
// `path`. Returns nothing unless that is named like `x-00001-of-00003.gguf`.
std::optional<std::filesystem::path> GgufPartPath(
    const std::filesystem::path& path, int index);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_FIND_GGUF_H_
