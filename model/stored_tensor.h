#ifndef AMOEBA_MODEL_STORED_TENSOR_H_
#define AMOEBA_MODEL_STORED_TENSOR_H_

#include <cstdint>
#include <string>
#include <vector>

namespace amoeba {

// A tensor as the header of its file describes it. Nothing about it has been
// checked against the file's size.
struct StoredTensor {
  std::string name;
  std::string type;            // Such as "BF16" or "IQ2_XS"; maybe unsupported.
  std::vector<uint64_t> dims;  // Outermost first.
  uint64_t offset = 0;         // From the start of the file.
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_STORED_TENSOR_H_
