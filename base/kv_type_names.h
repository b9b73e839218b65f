#ifndef AMOEBA_BASE_KV_TYPE_NAMES_H_
#define AMOEBA_BASE_KV_TYPE_NAMES_H_

#include <map>
#include <string>

#include "base/tensor.h"

namespace amoeba {

// The values of --kv-type.
inline std::map<std::string, KvType> KvTypeNames() {
  return {{"f16", KvType::kF16}, {"q8", KvType::kQ8}};
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_KV_TYPE_NAMES_H_
