#ifndef AMOEBA_BASE_ENVIRONMENT_H_
#define AMOEBA_BASE_ENVIRONMENT_H_

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <optional>
#include <string>

namespace amoeba {

// Where a launcher's coordinator listens for it and its workers: an abstract
// Unix socket. Other users could read it from a flag, and take it first.
inline constexpr const char* kLocalAddressVariable = "AMOEBA_LOCAL_ADDRESS";

// An empty variable counts as unset.
inline std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// Workers report this, and their launcher knows them by it.
inline std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> host = {};
  gethostname(host.data(), HOST_NAME_MAX);
  return host.data();
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_ENVIRONMENT_H_
