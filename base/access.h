// What both ends of a connection need to decide who may use it: addresses, API
// keys and TLS files.
#ifndef AMOEBA_BASE_ACCESS_H_
#define AMOEBA_BASE_ACCESS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace amoeba {

bool IsLoopback(const std::string& host);
std::string JoinHostPort(std::string_view host, int port);

// The one line of a file, without the white space around it.
absl::StatusOr<std::string> ReadApiKey(const std::string& path);

// Whether a server may listen on `host` with this key, which is empty if there
// is none. `opted_out` is the flag --no-api-key.
absl::Status CheckApiKey(std::string_view key, const std::string& host,
                         bool opted_out);

// Whether an Authorization header presents `token`. An empty token admits all.
bool HasBearerToken(std::string_view authorization, std::string_view token);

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
