#ifndef AMOEBA_MODEL_FORMATS_QUANTIZATION_H_
#define AMOEBA_MODEL_FORMATS_QUANTIZATION_H_

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "model/formats/module_list.h"
#include "model/formats/tensor_table.h"

namespace amoeba {

// What a config says of a model's weights. Where there are files, they decide
// all but `layout`.
struct Quantization {
  struct Rule {
    QuantParts parts;  // Without places.
    std::optional<ModuleList>
        modules;  // Unset for all the layers' projections.
  };

  // The type that the matrix `name` is likely to have, unless it is floats.
  std::optional<WeightType> TypeOf(std::string_view name, int rows,
                                   int cols) const;

  QuantLayout layout;
  std::vector<Rule> rules;  // The first that matches holds.
  ModuleList ignored;
};

// Reads it from `config`, which is the folder's config.json, or from a
// quantiser's own file. Fails, naming the scheme, if that is not supported.
absl::StatusOr<Quantization> ReadQuantization(
    const std::filesystem::path& folder, const Json& config);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_QUANTIZATION_H_
