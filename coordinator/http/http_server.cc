#include "coordinator/http/http_server.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
// The default of 5 drops clients that arrive together.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
// How often an idle connection's thread wakes to see if the server has stopped.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 250000
#include <httplib.h>
#include <poll.h>

#include <system_error>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace amoeba {
namespace {

// Well above the engine's limit on open requests, to leave room for probes.
constexpr int kMaxConnections = 4096;
constexpr int kReadTimeoutSeconds = 10;
constexpr int kWriteTimeoutSeconds = 60;
// Above the 5 s for which common clients keep a connection, so that they never
// reuse one that is just being closed.
constexpr int kIdleTimeoutSeconds = 15;

// The library's own pool can leave a connection waiting behind a busy one.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    const absl::MutexLock lock(mutex_);
    if (threads_ >= kMaxConnections) return false;
    try {
      std::thread([this, serve = std::move(serve)] {
        serve();
        OPENSSL_thread_stop();
        const absl::MutexLock leaving(mutex_);
        --threads_;
      }).detach();
    } catch (const std::system_error&) {
      return false;  // The system allows no more threads.
    }
    ++threads_;
    return true;
  }

  void shutdown() override {
    const absl::MutexLock lock(mutex_);
    const auto all_ended = [this] { return threads_ == 0; };
    mutex_.Await(absl::Condition(&all_ended));
  }

 private:
  absl::Mutex mutex_;
  int threads_ = 0;
};

bool ClientLeft(const httplib::Request& request) {
  if (request.ssl == nullptr) return request.is_connection_closed();
  // The library would take the client's closing message for a sign of life.
  pollfd socket = {.fd = SSL_get_fd(static_cast<const SSL*>(request.ssl)),
                   .events = POLLRDHUP};
  return poll(&socket, 1, 0) > 0;
}

absl::StatusOr<std::string> ReadBody(const httplib::Request& request,
                                     const httplib::ContentReader& reader) {
  if (request.is_multipart_form_data()) {
    return absl::InvalidArgumentError("The body must be JSON, not a form.");
  }
  std::string body;
  size_t size = request.get_header_value_u64("Content-Length");
  if (size <= kMaxRequestBytes) {
    body.reserve(std::exchange(size, 0));
    // A body in chunks is read to its end, or its sender might miss the answer.
    const bool whole = reader([&](const char* data, size_t count) {
      size += count;
      if (size <= kMaxRequestBytes) body.append(data, count);
      return true;
    });
    if (!whole) return absl::InvalidArgumentError("The body broke off.");
  }
  if (size <= kMaxRequestBytes) return body;
  return absl::OutOfRangeError(absl::StrCat("The body has ", size,
                                            " bytes, but the limit is ",
                                            kMaxRequestBytes, "."));
}

void Send(HttpResponse from, httplib::Response& to) {
  to.status = from.status;
  for (const auto& [name, value] : from.headers) to.set_header(name, value);
  if (!from.stream) {
    return to.set_content(std::move(from.body), from.content_type);
  }
  const auto stream =
      std::make_shared<decltype(from.stream)>(std::move(from.stream));
  to.set_chunked_content_provider(
      from.content_type,
      [stream](size_t /*offset*/, httplib::DataSink& sink) {
        std::exchange(*stream, nullptr)([&](std::string_view piece) {
          return sink.write(piece.data(), piece.size());
        });
        sink.done();
        return true;
      },
      [stream](bool /*sent*/) {
        if (*stream) (*stream)([](std::string_view) { return false; });
      });
}

absl::StatusOr<std::unique_ptr<httplib::Server>> NewServer(
    const std::optional<TlsIdentity>& tls) {
  if (!tls) return std::make_unique<httplib::Server>();
  auto server = std::make_unique<httplib::SSLServer>(
      tls->certificate_file.c_str(), tls->key_file.c_str());
  if (server->is_valid() &&
      SSL_CTX_check_private_key(static_cast<SSL_CTX*>(server->tls_context()))) {
    return server;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      tls->key_file, " is not the key of the first certificate in ",
      tls->certificate_file, ", or one of them is damaged"));
}

class HttplibServer final : public HttpServer {
 public:
  HttplibServer(std::unique_ptr<httplib::Server> server, Handler handler)
      : server_(std::move(server)), handler_(std::move(handler)) {
    server_->new_task_queue = [] { return new ThreadPerConnection; };
    server_->set_tcp_nodelay(true);
    server_->set_read_timeout(kReadTimeoutSeconds);
    server_->set_write_timeout(kWriteTimeoutSeconds);
    server_->set_keep_alive_timeout(kIdleTimeoutSeconds);
    // By default, a second server would silently share the first one's port.
    server_->set_socket_options([](int socket) {
      httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    });
    // These two come before the library would read a body into memory.
    server_->set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          using Outcome = httplib::Server::HandlerResponse;
          if (request.method == "POST") return Outcome::Unhandled;
          Handle(request, nullptr, response);
          return Outcome::Handled;
        });
    server_->Post(R"([\s\S]*)", [this](const httplib::Request& request,
                                       httplib::Response& response,
                                       const httplib::ContentReader& reader) {
      Handle(request, [&] { return ReadBody(request, reader); }, response);
    });
  }

  ~HttplibServer() override { server_->stop(); }

  absl::Status Listen(const FrontOptions& options) {
    const std::string host(
        absl::StripSuffix(absl::StripPrefix(options.host, "["), "]"));
    const bool any_port = options.http_port == 0;
    const int port =
        any_port ? server_->bind_to_any_port(host) : options.http_port;
    if (any_port ? port < 0 : !server_->bind_to_port(host, port)) {
      return absl::UnavailableError(absl::StrCat(
          "Cannot listen on ", JoinHostPort(host, options.http_port),
          ": the port is in use or reserved, or the host is not this machine. "
          "Choose another --http-port or --host."));
    }
    url_ = (options.tls ? "https://" : "http://") + JoinHostPort(host, port);
    listener_ = std::jthread([this] {
      server_->listen_after_bind();
      ended_.Notify();
    });
    server_->wait_until_ready();
    return absl::OkStatus();
  }

  bool Stop(absl::Duration timeout) override {
    server_->stop();
    return ended_.WaitForNotificationWithTimeout(timeout);
  }

  std::string url() const override { return url_; }

 private:
  void Handle(const httplib::Request& request,
              decltype(HttpRequest::read_body) read_body,
              httplib::Response& response) const {
    Send(handler_({.method = request.method,
                   .path = request.path,
                   .authorization = request.get_header_value("Authorization"),
                   .read_body = std::move(read_body),
                   .client_left = [&request] { return ClientLeft(request); }}),
         response);
  }

  const std::unique_ptr<httplib::Server> server_;
  const Handler handler_;
  std::string url_;
  absl::Notification ended_;
  std::jthread listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const FrontOptions& options, Handler handler) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<httplib::Server> library_server,
                        NewServer(options.tls));
  auto server = std::make_unique<HttplibServer>(std::move(library_server),
                                                std::move(handler));
  ABSL_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace amoeba
