#ifndef AMOEBA_BASE_REVISION_VERSION_H_
#define AMOEBA_BASE_REVISION_VERSION_H_

#include <string>

namespace amoeba {

// The version and a hash of the programs' sources, as in "0.1.0+3fa29c01b7de".
// Builds of the same sources have the same id on any machine.
//
// Every edit relinks what depends on this, so only `main` files should.
std::string BuildId();

}  // namespace amoeba

#endif  // AMOEBA_BASE_REVISION_VERSION_H_
