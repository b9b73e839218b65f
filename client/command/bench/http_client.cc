#include "client/command/bench/http_client.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace amoeba::client::bench {
namespace {

constexpr std::chrono::seconds kConnectTimeout(10);
// A request may wait in a queue, and then for a long prefill from disk.
constexpr std::chrono::hours kSilenceTimeout(1);
constexpr size_t kMaxGetBytes = size_t{16} << 20;
constexpr size_t kMaxQuotedBytes = 500;

class PooledClient final : public HttpClient {
 public:
  PooledClient(std::string_view base_url, std::string api_key,
               std::string tls_ca)
      : origin_(
            base_url.substr(0, base_url.find('/', base_url.find("//") + 2))),
        prefix_(base_url.substr(origin_.size())),
        api_key_(std::move(api_key)),
        tls_ca_(std::move(tls_ca)) {}

  absl::StatusOr<std::string> Get(std::string_view path) override {
    httplib::Request request;
    request.method = "GET";
    std::string body;
    ABSL_RETURN_IF_ERROR(Send(path, request, [&](std::string_view bytes) {
      body += bytes;
      if (body.size() <= kMaxGetBytes) return absl::OkStatus();
      return absl::OutOfRangeError(
          absl::StrCat(path, " has more than ", kMaxGetBytes, " bytes"));
    }));
    return body;
  }

  absl::Status PostJson(
      std::string_view path, std::string body,
      absl::FunctionRef<absl::Status(std::string_view)> on_bytes) override {
    httplib::Request request;
    request.method = "POST";
    request.set_header("Content-Type", "application/json");
    request.body = std::move(body);
    return Send(path, request, on_bytes);
  }

 private:
  absl::Status Send(
      std::string_view path, httplib::Request& request,
      absl::FunctionRef<absl::Status(std::string_view)> on_bytes) {
    int code = 0;
    std::string refusal;
    absl::Status status;
    request.path = absl::StrCat(prefix_, path);
    request.response_handler = [&](const httplib::Response& response) {
      code = response.status;
      return true;
    };
    request.content_receiver = [&](const char* data, size_t size, size_t,
                                   size_t) {
      if (code != httplib::OK_200) {
        return refusal.append(data, size).size() < kMaxQuotedBytes;
      }
      status = on_bytes({data, size});
      return status.ok();
    };
    std::unique_ptr<httplib::Client> connection = TakeConnection();
    const std::string url = origin_ + request.path;
    if (!connection->is_valid()) {
      return absl::InvalidArgumentError(url + " is not a valid address");
    }
    const httplib::Result result = connection->send(request);
    ABSL_RETURN_IF_ERROR(status);
    if (code != 0 && code != httplib::OK_200) {
      return absl::UnknownError(absl::StrCat(
          url, " answered ", code, ": ", refusal.substr(0, kMaxQuotedBytes)));
    }
    if (!result) {
      return absl::UnavailableError(absl::StrCat(
          url, " is unavailable: ", httplib::to_string(result.error())));
    }
    const absl::MutexLock lock(mutex_);
    idle_.push_back(std::move(connection));
    return absl::OkStatus();
  }

  std::unique_ptr<httplib::Client> TakeConnection() {
    if (const absl::MutexLock lock(mutex_); !idle_.empty()) {
      std::unique_ptr<httplib::Client> connection = std::move(idle_.back());
      idle_.pop_back();
      return connection;
    }
    auto connection = std::make_unique<httplib::Client>(origin_);
    if (!connection->is_valid()) return connection;
    connection->set_keep_alive(true);
    connection->set_tcp_nodelay(true);
    connection->set_connection_timeout(kConnectTimeout);
    connection->set_read_timeout(kSilenceTimeout);
    if (!api_key_.empty()) connection->set_bearer_token_auth(api_key_);
    connection->set_ca_cert_path(tls_ca_);
    return connection;
  }

  const std::string origin_;
  const std::string prefix_;
  const std::string api_key_;
  const std::string tls_ca_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<httplib::Client>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create(
    std::string_view base_url, const std::string& api_key,
    const std::string& tls_ca) {
  if (!std::ranges::all_of(api_key, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        "the API key has a character that is not printable ASCII");
  }
  return std::make_unique<PooledClient>(base_url, api_key, tls_ca);
}

}  // namespace amoeba::client::bench
