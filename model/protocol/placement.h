#ifndef AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_
#define AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_

#include <cstdint>
#include <vector>

namespace amoeba {

// Which rank runs each expert.
struct Placement {
  int64_t version = 0;
  std::vector<std::vector<int32_t>> owners;  // [layer][expert]
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_
