// Flags that several verbs have.
#ifndef AMOEBA_CLIENT_FLAGS_COMMON_H_
#define AMOEBA_CLIENT_FLAGS_COMMON_H_

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/access.h"

namespace amoeba::client {

inline constexpr const char* kModelHelp =
    "A Hugging Face folder, a GGUF file, a store or a hub name";

// Adds --api-key-file, which wins over --api-key.
inline void AddApiKeyFile(CLI::App& verb, const std::string& help,
                          std::function<void(std::vector<std::string>)> take) {
  const auto read = [take = std::move(take)](const std::string& path) {
    absl::StatusOr<std::vector<std::string>> keys = ReadApiKeys(path);
    if (!keys.ok()) {
      throw CLI::ValidationError("--api-key-file",
                                 std::string(keys.status().message()));
    }
    take(*std::move(keys));
  };
  verb.add_option_function<std::string>("--api-key-file", read, help)
      ->type_name("FILE");
}

// For a client, which sends one key.
inline void AddApiKey(CLI::App& verb, std::string& key,
                      const std::string& help) {
  verb.add_option("--api-key", key, help)->envname("AMOEBA_API_KEY");
  AddApiKeyFile(
      verb, "A file whose first key is used, in place of --api-key",
      [&key](const std::vector<std::string>& keys) { key = keys[0]; });
}

inline CLI::Option* AddTlsCa(CLI::App& verb, std::string& path) {
  return verb
      .add_option("--tls-ca", path,
                  "Reach the server by TLS, and trust these PEM certificates")
      ->type_name("FILE");
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_COMMON_H_
