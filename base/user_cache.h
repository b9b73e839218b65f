#ifndef AMOEBA_BASE_USER_CACHE_H_
#define AMOEBA_BASE_USER_CACHE_H_

#include <filesystem>
#include <string>

#include "base/environment.h"

namespace amoeba {

// Where Amoeba keeps what it could work out again. It may not exist yet.
inline std::filesystem::path UserCacheFolder() {
  const std::string all_programs =
      GetEnv("XDG_CACHE_HOME")
          .value_or(GetEnv("HOME").value_or("") + "/.cache");
  return GetEnv("AMOEBA_CACHE").value_or(all_programs + "/amoeba");
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_USER_CACHE_H_
