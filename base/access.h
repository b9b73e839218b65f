// What both ends of a connection need to decide who may use it: addresses, API
// keys and TLS files.
#ifndef AMOEBA_BASE_ACCESS_H_
#define AMOEBA_BASE_ACCESS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace amoeba {

// What a worker presents to its coordinator where AMOEBA_WORKER_TOKEN is not
// set. Its launcher sets it, and gives its own coordinator the same.
inline constexpr const char* kLocalSecretVariable = "AMOEBA_LOCAL_SECRET";

bool IsLoopback(const std::string& host);
std::string JoinHostPort(std::string_view host, int port);

// The keys in a file, one to a line, without the white space around them. Blank
// lines and comments, which start with #, are skipped. It must have a key.
absl::StatusOr<std::vector<std::string>> ReadApiKeys(const std::string& path);

// Whether a server may listen on `host` with these keys. `opted_out` is the
// flag --no-api-key.
absl::Status CheckApiKeys(std::span<const std::string> keys,
                          const std::string& host, bool opted_out);

// Whether an Authorization header presents `token`. None presents an empty one.
bool HasBearerToken(std::string_view authorization, std::string_view token);
// Which of `keys` it presents. If there are no keys, every header gives "".
std::optional<std::string_view> FindApiKey(std::string_view authorization,
                                           std::span<const std::string> keys);

// The text of a PEM file. An empty path, which means no TLS, gives none.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

// What a server shows to its clients: two PEM files, and their text.
struct TlsIdentity {
  static absl::StatusOr<TlsIdentity> Read(std::string certificate_file,
                                          std::string key_file);

  std::string certificate_file;
  std::string key_file;
  std::string certificates;
  std::string key;
};

}  // namespace amoeba

#endif  // AMOEBA_BASE_ACCESS_H_
