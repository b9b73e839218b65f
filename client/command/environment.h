#ifndef AMOEBA_CLIENT_COMMAND_ENVIRONMENT_H_
#define AMOEBA_CLIENT_COMMAND_ENVIRONMENT_H_

#include <cstdlib>
#include <optional>
#include <string>

namespace amoeba::client {

// An empty variable counts as unset.
inline std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_ENVIRONMENT_H_
