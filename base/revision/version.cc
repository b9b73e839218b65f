#include "base/revision/version.h"

#include <string>

#include "base/source_hash.h"

namespace amoeba {

std::string BuildId() { return "0.1.0+" AMOEBA_SOURCE_HASH; }

}  // namespace amoeba
