#ifndef AMOEBA_BASE_REVISION_COMMIT_H_
#define AMOEBA_BASE_REVISION_COMMIT_H_

namespace amoeba {

// The Git commit that was built, as "3fa29c01b7de" or "3fa29c01b7de-dirty", or
// "unknown" outside a clone. Every commit relinks what depends on this.
const char* Commit();

}  // namespace amoeba

#endif  // AMOEBA_BASE_REVISION_COMMIT_H_
