#include "coordinator/http/http_server.h"

// The default of 5 drops clients that arrive together.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#include <httplib.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "coordinator/http/connection.h"
#include "coordinator/http/connection_pool.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

using Clock = Connection::Clock;
using TlsContext = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

// An upload may pause for this long, and fall this far behind the least rate.
constexpr std::chrono::seconds kUploadGrace(10);
constexpr int64_t kLeastUploadRate = 64 << 10;  // Bytes a second.
// The library keeps what comes between the chunks of a body, and after them.
constexpr int64_t kMaxFramingBytes = 24 << 10;
// Each piece of a response has the whole timeout.
constexpr size_t kPieceBytes = 16 << 10;
constexpr int kAnnouncedIdleSeconds = 15;

// A connection as the library sees it, for one request.
class Wire final : public httplib::Stream {
 public:
  Wire(Connection& connection, absl::Duration write_timeout)
      : connection_(connection),
        write_timeout_(absl::ToChronoMilliseconds(write_timeout)),
        readable_(static_cast<int64_t>(connection.read_ahead_bytes())) {}

  // Until this is called, only what was read ahead can be read.
  void Permit(int64_t bytes, Clock::time_point deadline = {}) {
    readable_ = bytes;
    deadline_ = deadline;
  }
  bool overdue() const { return Clock::now() >= deadline_; }

  ssize_t read(char* data, size_t size) override {
    if (readable_ <= 0) return -1;
    const ssize_t count = connection_.Read({data, size}, deadline_);
    readable_ -= std::max<ssize_t>(count, 0);
    return count;
  }

  ssize_t write(const char* data, size_t size) override {
    size = std::min(size, kPieceBytes);
    broken_ = broken_ ||
              !connection_.Write({data, size}, Clock::now() + write_timeout_);
    return broken_ ? -1 : static_cast<ssize_t>(size);
  }

  bool is_readable() const override { return false; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return !broken_; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return connection_.socket(); }
  time_t duration() const override { return 0; }

 private:
  Connection& connection_;
  const std::chrono::milliseconds write_timeout_;
  int64_t readable_;
  Clock::time_point deadline_;
  bool broken_ = false;
};

absl::Status TooLarge(std::string_view size) {
  return absl::OutOfRangeError(absl::StrCat("The body has ", size,
                                            " bytes, but the limit is ",
                                            kMaxRequestBytes, "."));
}

// One request and its response. The library parses and writes them, and does
// nothing else: its own loop keeps a thread for every connection, and reads a
// refused body to its end however slowly that comes.
class Exchange final : private httplib::Server {
 public:
  Exchange(Connection& connection, absl::Status admission, Allowance& allowance,
           const HttpServer::Handler& handler, absl::Duration unread_timeout)
      : connection_(connection),
        admission_(std::move(admission)),
        allowance_(allowance),
        handler_(handler),
        wire_(connection,
              admission_.ok() ? unread_timeout : absl::ZeroDuration()) {
    svr_sock_ = connection.socket();  // Or it would think that it has stopped.
    set_keep_alive_timeout(kAnnouncedIdleSeconds);
    // These two come before the library would read a body into memory.
    set_pre_routing_handler([this](const auto& request, auto& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      Handle(request, nullptr, response);
      return HandlerResponse::Handled;
    });
    Post("/",
         [this](const httplib::Request& request, httplib::Response& response,
                const httplib::ContentReader& reader) {
           Handle(request, [&] { return ReadBody(request, reader); }, response);
         });
    set_error_handler([this](const httplib::Request& request,
                             httplib::Response& response) {
      keep_ = false;
      if (handled_) return HandlerResponse::Unhandled;
      admission_.Update(absl::InvalidArgumentError(
          "The request's first line or one of its headers is not valid HTTP."));
      path_ = request.path;
      Handle(request, nullptr, response);
      return HandlerResponse::Handled;
    });
  }

  // Returns whether the connection may bring another request.
  bool Run() {
    bool closed = false;
    const auto prepare = [this](httplib::Request& request) {
      // The library's patterns take stack for each character of a path.
      path_ = std::exchange(request.path, "/");
      // No route uses these, and they can be many times the size of their text.
      request.ranges.clear();
      request.params.clear();
      request.accept_content_types = {};
      // It would take all that follows for the body.
      if (!request.has_header("Content-Length") &&
          !request.has_header("Transfer-Encoding")) {
        request.set_header("Content-Length", "0");
      }
    };
    const bool answered = process_request(
        wire_, "", 0, "", 0, /*close_connection=*/false, closed, prepare);
    return answered && !closed && keep_;
  }

 private:
  void Handle(const httplib::Request& request,
              decltype(HttpRequest::read_body) read_body,
              httplib::Response& response) {
    handled_ = true;
    HttpResponse answer =
        handler_({.method = request.method,
                  .path = path_,
                  .admission = admission_,
                  .header =
                      [&request](const char* name) {
                        return request.get_header_value(name);
                      },
                  .read_body = std::move(read_body),
                  .client_left = [this] { return connection_.ClientLeft(); }});
    wire_.Permit(0);
    Send(std::make_shared<HttpResponse>(std::move(answer)), response);
  }

  absl::StatusOr<HttpBody> ReadBody(const httplib::Request& request,
                                    const httplib::ContentReader& reader) {
    if (request.is_multipart_form_data()) {
      return absl::InvalidArgumentError("The body must be JSON, not a form.");
    }
    if (request.has_header("Content-Encoding")) {
      return absl::InvalidArgumentError(
          "The body must not be compressed. Send it without Content-Encoding.");
    }
    const size_t declared = request.get_header_value_u64("Content-Length");
    if (declared > kMaxRequestBytes) return TooLarge(absl::StrCat(declared));
    std::optional<Allowance::Hold> hold;
    std::string text;
    const auto make_room = [&](int64_t bytes) -> absl::Status {
      // A body in chunks that turns out to be large may reach the limit.
      if (declared == 0 && UseOfBody(bytes) != UseOfBody(0)) {
        bytes = kMaxRequestBytes;
      }
      Allowance::Hold larger(allowance_, UseOfBody(bytes));
      ABSL_RETURN_IF_ERROR(larger.Resize(bytes));
      text.reserve(bytes);
      hold.emplace(std::move(larger));
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(make_room(static_cast<int64_t>(declared)));

    const Clock::time_point start = Clock::now();
    const auto expect_more = [&] {
      const std::chrono::milliseconds earned(1000 * std::ssize(text) /
                                             kLeastUploadRate);
      wire_.Permit(kMaxFramingBytes,
                   std::min(Clock::now(), start + earned) + kUploadGrace);
    };
    expect_more();
    absl::Status status;
    const bool whole = reader([&](const char* data, size_t count) {
      const int64_t size = std::ssize(text) + static_cast<int64_t>(count);
      if (size > kMaxRequestBytes) {
        status = TooLarge(absl::StrCat("at least ", size));
      } else if (size > hold->bytes()) {
        status = make_room(2 * size);
      }
      if (status.ok()) text.append(data, count);
      expect_more();
      return status.ok();
    });
    ABSL_RETURN_IF_ERROR(status);
    if (whole) return HttpBody{*std::move(hold), std::move(text)};
    if (!wire_.overdue()) {
      return absl::InvalidArgumentError("The body broke off.");
    }
    return absl::DeadlineExceededError(absl::StrCat(
        "The body came too slowly. Send at least ", kLeastUploadRate,
        " bytes a second, with no pause of ", kUploadGrace.count(), " s."));
  }

  static void Send(const std::shared_ptr<HttpResponse>& from,
                   httplib::Response& to) {
    to.status = from->status;
    for (const auto& [name, value] : from->headers) to.set_header(name, value);
    if (from->stream) return SendStream(from, to);
    if (from->body.empty()) return;
    if (from->body.size() <= kPieceBytes) {
      return to.set_content(std::move(from->body), from->content_type);
    }
    // That way, the library would copy it twice.
    to.set_content_provider(
        from->body.size(), from->content_type,
        [from](size_t offset, size_t size, httplib::DataSink& sink) {
          return sink.write(from->body.data() + offset, size);
        });
  }

  static void SendStream(const std::shared_ptr<HttpResponse>& from,
                         httplib::Response& to) {
    to.set_chunked_content_provider(
        from->content_type,
        [from](size_t /*offset*/, httplib::DataSink& sink) {
          const auto write = [&](std::string_view text) {
            // The library copies each chunk.
            for (size_t at = 0; at < text.size(); at += kPieceBytes) {
              const std::string_view piece = text.substr(at, kPieceBytes);
              if (!sink.write(piece.data(), piece.size())) return false;
            }
            return true;
          };
          std::exchange(from->stream, nullptr)(write).IgnoreError();
          sink.done();
          return true;
        },
        [from](bool /*sent*/) {
          if (!from->stream) return;
          from->stream([](std::string_view) { return false; }).IgnoreError();
        });
  }

  Connection& connection_;
  absl::Status admission_;
  Allowance& allowance_;
  const HttpServer::Handler& handler_;
  Wire wire_;
  std::string path_;
  bool handled_ = false;
  bool keep_ = true;
};

absl::StatusOr<TlsContext> NewTlsContext(
    const std::optional<TlsIdentity>& tls) {
  TlsContext context(nullptr, &SSL_CTX_free);
  if (!tls) return context;
  context.reset(SSL_CTX_new(TLS_server_method()));
  SSL_CTX* const settings = context.get();
  if (settings == nullptr ||
      !SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION) ||
      SSL_CTX_use_certificate_chain_file(settings,
                                         tls->certificate_file.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(settings, tls->key_file.c_str(),
                                  SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(settings) != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        tls->key_file, " is not the key of the first certificate in ",
        tls->certificate_file, ", or one of them is damaged"));
  }
  // Clients resume by tickets, which take none of the server's memory.
  SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
  return context;
}

// Accepts connections, and hands them to a pool.
class Listener final : public HttpServer, private httplib::Server {
 public:
  Listener(TlsContext tls, std::unique_ptr<ConnectionPool> pool)
      : tls_(std::move(tls)), pool_(std::move(pool)) {
    new_task_queue = [] { return new AtOnce; };
    set_tcp_nodelay(true);
    // By default, a second server would silently share the first one's port.
    set_socket_options([](int socket) {
      httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    });
  }

  ~Listener() override { Listener::Stop(absl::InfiniteDuration()); }

  absl::Status Listen(const FrontOptions& options) {
    const std::string host(
        absl::StripSuffix(absl::StripPrefix(options.host, "["), "]"));
    const bool any_port = options.http_port == 0;
    const int port = any_port ? bind_to_any_port(host) : options.http_port;
    if (any_port ? port < 0 : !bind_to_port(host, port)) {
      return absl::UnavailableError(absl::StrCat(
          "Cannot listen on ", JoinHostPort(host, options.http_port),
          ": the port is in use or reserved, or the host is not this machine. "
          "Choose another --http-port or --host."));
    }
    url_ = (options.tls ? "https://" : "http://") + JoinHostPort(host, port);
    thread_ = std::thread([this] { listen_after_bind(); });
    wait_until_ready();
    return absl::OkStatus();
  }

  bool Stop(absl::Duration timeout) override {
    if (thread_.joinable()) {
      stop();
      thread_.join();
    }
    return pool_->Stop(timeout);
  }

  std::string url() const override { return url_; }

 private:
  struct AtOnce final : httplib::TaskQueue {
    bool enqueue(std::function<void()> task) override {
      task();
      return true;
    }
    void shutdown() override {}
  };

  bool process_and_close_socket(socket_t socket) override {
    pool_->Add(std::make_unique<Connection>(socket, tls_.get()));
    return true;
  }

  const TlsContext tls_;
  const std::unique_ptr<ConnectionPool> pool_;
  std::string url_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const FrontOptions& options, Allowance& allowance, Handler handler) {
  ABSL_ASSIGN_OR_RETURN(TlsContext tls, NewTlsContext(options.tls));
  const auto serve = [&allowance, handler = std::move(handler),
                      timeout = options.unread_timeout](
                         Connection& connection,
                         const absl::Status& admission) {
    return Exchange(connection, admission, allowance, handler, timeout).Run();
  };
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ConnectionPool> pool,
                        ConnectionPool::Create(allowance, serve));
  auto server = std::make_unique<Listener>(std::move(tls), std::move(pool));
  ABSL_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace amoeba
