#ifndef AMOEBA_CACHE_STORE_IMPORTANCE_FILE_H_
#define AMOEBA_CACHE_STORE_IMPORTANCE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/spec/model_spec.h"

namespace amoeba {

inline constexpr const char* kStoreImportance = "weights.importance";

// For each column of the experts' and the attention's matrices, the sum of the
// squares of its inputs over a calibration text. The file is mapped, since that
// of a large model would not fit in a small budget.
class ImportanceFile {
 public:
  struct Expert {
    std::span<float> inputs;  // Of gate and up.
    std::span<float> inner;   // Of down.
  };

  // Empty in a layer with another mixer, and in a file of version 1.
  struct Attention {
    std::span<float> inputs;   // Of query, key and value.
    std::span<float> results;  // Of output.
  };

  // Writes a file of zeros.
  static absl::Status Create(const std::filesystem::path& path,
                             const ModelSpec& spec);
  static absl::StatusOr<std::unique_ptr<ImportanceFile>> Open(
      const std::filesystem::path& path, const ModelSpec& spec);

  ImportanceFile(const ImportanceFile&) = delete;
  ImportanceFile& operator=(const ImportanceFile&) = delete;
  ~ImportanceFile();

  Expert expert(int layer, int expert) const { return experts_[layer][expert]; }
  Attention attention(int layer) const { return attention_[layer]; }

 private:
  ImportanceFile(std::span<std::byte> mapping, const ModelSpec& spec);

  const std::span<std::byte> mapping_;
  std::vector<std::vector<Expert>> experts_;
  std::vector<Attention> attention_;
};

// How much an error counts in each of `cols` columns, whose sums are `sums`.
// All count alike if there are none, or the text never reached the matrix.
std::vector<float> ColumnWeights(std::span<const float> sums, int cols);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_IMPORTANCE_FILE_H_
