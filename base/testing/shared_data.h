#ifndef AMOEBA_BASE_TESTING_SHARED_DATA_H_
#define AMOEBA_BASE_TESTING_SHARED_DATA_H_

#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace amoeba {

// A path in the public test data, which lives outside the project in the folder
// that AMOEBA_SHARED_DATA names.
inline std::filesystem::path SharedData(std::string_view relative) {
  const char* root = std::getenv("AMOEBA_SHARED_DATA");
  return std::filesystem::path(root != nullptr ? root : "../shared/data") /
         relative;
}

}  // namespace amoeba

#define SKIP_WITHOUT_SHARED_DATA()                         \
  if (!std::filesystem::exists(::amoeba::SharedData("."))) \
  GTEST_SKIP() << "AMOEBA_SHARED_DATA does not name the public test data"

#endif  // AMOEBA_BASE_TESTING_SHARED_DATA_H_
