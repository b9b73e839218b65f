#include "base/revision/commit.h"

#include "base/commit_stamp.h"

namespace amoeba {

const char* Commit() { return AMOEBA_COMMIT; }

}  // namespace amoeba
