// Flags that several verbs have.
#ifndef AMOEBA_CLIENT_FLAGS_COMMON_H_
#define AMOEBA_CLIENT_FLAGS_COMMON_H_

#include <CLI/CLI.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "base/access.h"

namespace amoeba::client {

inline constexpr const char* kModelHelp =
    "A Hugging Face folder, a GGUF file, a store or a hub name";

inline void AddApiKey(CLI::App& verb, std::string& key,
                      const std::string& help) {
  verb.add_option("--api-key", key, help)->envname("AMOEBA_API_KEY");
  const auto read = [&key](const std::string& path) {
    const absl::StatusOr<std::string> found = ReadApiKey(path);
    if (!found.ok()) {
      throw CLI::ValidationError("--api-key-file",
                                 std::string(found.status().message()));
    }
    key = *found;
  };
  verb.add_option_function<std::string>(
          "--api-key-file", read, "A file with the key, in place of --api-key")
      ->type_name("FILE");
}

inline CLI::Option* AddTlsCa(CLI::App& verb, std::string& path) {
  return verb
      .add_option("--tls-ca", path,
                  "Reach the server by TLS, and trust these PEM certificates")
      ->type_name("FILE");
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_COMMON_H_
