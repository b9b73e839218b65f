// The pickle in which PyTorch lists a checkpoint's tensors.
#ifndef AMOEBA_MODEL_FORMATS_STATE_DICT_H_
#define AMOEBA_MODEL_FORMATS_STATE_DICT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba {

// A view of a storage, which is another entry of the archive. Its numbers count
// values, and have not been checked against the storage.
struct PickledTensor {
  std::string name;
  std::string_view type;  // As safetensors names it.
  std::string storage;
  uint64_t offset = 0;
  std::vector<uint64_t> dims;
  std::vector<uint64_t> strides;
};

inline constexpr int64_t kMaxPickleBytes = 16 << 20;

// Reads a pickled dictionary of tensors, and skips its other values.
//
// A pickle is a program that may call any Python function. This calls nothing:
// it knows what the few functions in a state dict would return, and refuses any
// other by name. A message is a predicate, whose subject is the file.
absl::StatusOr<std::vector<PickledTensor>> ReadStateDict(
    std::string_view pickle);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_STATE_DICT_H_
