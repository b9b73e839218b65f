#ifndef AMOEBA_MODEL_FORMATS_STORED_TENSOR_H_
#define AMOEBA_MODEL_FORMATS_STORED_TENSOR_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace amoeba {

// A tensor as the header of its file describes it. Nothing about it has been
// checked against the file's size.
struct StoredTensor {
  std::string name;
  std::string type;            // Such as "BF16" or "IQ2_XS"; maybe unsupported.
  std::vector<uint64_t> dims;  // Outermost first.
  uint64_t offset = 0;         // From the start of the file.
  // PyTorch saves views as they are: a matrix may lie column after column, and
  // tensors may share their bytes.
  bool by_columns = false;
  bool may_overlap = false;
};

struct TensorFile {
  int64_t bytes = 0;
  std::vector<StoredTensor> tensors;
};

// The product of `dims`, unless it overflows.
inline std::optional<uint64_t> ValueCount(const std::vector<uint64_t>& dims) {
  uint64_t count = 1;
  for (const uint64_t dim : dims) {
    if (__builtin_mul_overflow(count, dim, &count)) return std::nullopt;
  }
  return count;
}

// The size of a value, if `type` is usable and has no blocks in a file.
constexpr std::optional<int> ValueBytes(std::string_view type) {
  if (type == "I64") return 8;
  if (type == "F32" || type == "I32") return 4;
  if (type == "F16" || type == "BF16") return 2;
  if (type == "F8_E4M3" || type == "F8_E8M0" || type == "U8" || type == "I8")
    return 1;
  return std::nullopt;
}

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_STORED_TENSOR_H_
