#include "coordinator/http/connection.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

// With its entries in the pool that it waits in.
constexpr int64_t kPlainBytes = 384;
// OpenSSL frees its buffers once the handshake is over and nothing is moving.
constexpr int64_t kHandshakeBytes = 48 << 10;
constexpr int64_t kTlsBytes = 16 << 10;

}  // namespace

Connection::Connection(int socket, SSL_CTX* tls) : socket_(socket) {
  fcntl(socket_, F_SETFL, O_NONBLOCK);
  if (tls == nullptr) return;
  tls_ = SSL_new(tls);
  CHECK(tls_ != nullptr && SSL_set_fd(tls_, socket_) == 1);
  SSL_set_mode(tls_, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_set_accept_state(tls_);
}

Connection::~Connection() {
  SSL_free(tls_);
  close(socket_);
}

Connection::Head Connection::ReadAhead() {
  ahead_ = ahead_.substr(std::exchange(taken_, 0));
  ahead_.shrink_to_fit();
  std::array<char, 1024> buffer;
  // The empty line that ends a head can start in the bytes before the new ones.
  for (size_t from = 0;
       !absl::StrContains(std::string_view(ahead_).substr(from), "\n\r\n");) {
    if (ahead_.size() >= kMaxHeadBytes) return Head::kTooLong;
    const Attempt read = TryRead(buffer);
    if (read.bytes <= 0) {
      return read.wanted != 0 ? Head::kPartial : Head::kClosed;
    }
    from = ahead_.size() < 2 ? 0 : ahead_.size() - 2;
    ahead_.append(buffer.data(), read.bytes);
  }
  return Head::kWhole;
}

ssize_t Connection::Read(std::span<char> into, Clock::time_point deadline) {
  if (taken_ < ahead_.size()) {
    const size_t count = ahead_.copy(into.data(), into.size(), taken_);
    taken_ += count;
    return static_cast<ssize_t>(count);
  }
  while (Clock::now() < deadline) {
    const Attempt read = TryRead(into);
    if (read.wanted == 0 || !Await(read.wanted, deadline)) return read.bytes;
  }
  return -1;
}

bool Connection::Write(std::string_view data, Clock::time_point deadline) {
  while (!data.empty()) {
    const Attempt written = TryWrite(data);
    if (written.bytes > 0) {
      data.remove_prefix(written.bytes);
    } else if (written.wanted == 0 || !Await(written.wanted, deadline)) {
      return false;
    }
  }
  return true;
}

void Connection::EndOutput() {
  if (tls_ != nullptr) SSL_shutdown(tls_);
  SSL_free(std::exchange(tls_, nullptr));
  shutdown(socket_, SHUT_WR);
  std::string().swap(ahead_);
  taken_ = 0;
}

bool Connection::Discard() const {
  // With MSG_TRUNC, TCP drops the bytes without copying them.
  const ssize_t count = recv(socket_, nullptr, 1 << 20, MSG_TRUNC);
  return count > 0 || (count < 0 && errno == EAGAIN);
}

bool Connection::ClientLeft() const {
  pollfd state = {.fd = socket_, .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

int64_t Connection::memory_bytes() const {
  const int64_t plain = kPlainBytes + static_cast<int64_t>(ahead_.capacity());
  if (tls_ == nullptr) return plain;
  const bool resting = SSL_is_init_finished(tls_) && !SSL_has_pending(tls_);
  return plain + (resting || SSL_in_before(tls_) ? kTlsBytes : kHandshakeBytes);
}

Connection::Attempt Connection::TryRead(std::span<char> into) {
  if (tls_ != nullptr) {
    ERR_clear_error();
    return AfterTls(SSL_read(tls_, into.data(), static_cast<int>(into.size())));
  }
  const ssize_t count = recv(socket_, into.data(), into.size(), 0);
  if (count < 0 && errno == EAGAIN) return {.wanted = POLLIN};
  return {.bytes = count};
}

Connection::Attempt Connection::TryWrite(std::string_view data) {
  if (tls_ != nullptr) {
    ERR_clear_error();
    return AfterTls(
        SSL_write(tls_, data.data(), static_cast<int>(data.size())));
  }
  const ssize_t count = send(socket_, data.data(), data.size(), MSG_NOSIGNAL);
  if (count < 0 && errno == EAGAIN) return {.wanted = POLLOUT};
  return {.bytes = count};
}

Connection::Attempt Connection::AfterTls(int result) const {
  switch (SSL_get_error(tls_, result)) {
    case SSL_ERROR_NONE:
      return {.bytes = result};
    case SSL_ERROR_ZERO_RETURN:
      return {.bytes = 0};
    case SSL_ERROR_WANT_READ:
      return {.wanted = POLLIN};
    case SSL_ERROR_WANT_WRITE:
      return {.wanted = POLLOUT};
    default:
      return {};
  }
}

bool Connection::Await(int16_t event, Clock::time_point deadline) const {
  pollfd state = {.fd = socket_, .events = event};
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return left.count() > 0 &&
         poll(&state, 1, static_cast<int>(left.count())) != 0;
}

}  // namespace amoeba
