#ifndef AMOEBA_COORDINATOR_HTTP_CONNECTION_H_
#define AMOEBA_COORDINATOR_HTTP_CONNECTION_H_

#include <openssl/types.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace amoeba {

// Owns a client's socket, its TLS state and what was read ahead. No call waits
// past its deadline. Not thread-safe.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Head : uint8_t { kPartial, kWhole, kTooLong, kClosed };

  // A request's line and headers.
  static constexpr size_t kMaxHeadBytes = 32 << 10;

  // Takes over `socket`. Without `tls`, the traffic is plain.
  Connection(int socket, SSL_CTX* tls);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Reads what has arrived of the next request's head, without waiting. `Read`
  // then starts with that.
  Head ReadAhead();
  // Returns 0 at the end, and -1 after an error or the deadline.
  ssize_t Read(std::span<char> into, Clock::time_point deadline);
  bool Write(std::string_view data, Clock::time_point deadline);

  // Tells the client that nothing more will come. Only `Discard` may follow.
  void EndOutput();
  // Drops some of what has arrived. Returns false once the client has closed.
  bool Discard() const;

  // Never waits.
  bool ClientLeft() const;

  int socket() const { return socket_; }
  size_t read_ahead_bytes() const { return ahead_.size() - taken_; }
  // About what it takes of the process's memory.
  int64_t memory_bytes() const;

 private:
  // One try. Where it could move nothing, `wanted` is the event to wait for,
  // and 0 if there is none.
  struct Attempt {
    ssize_t bytes = -1;
    int16_t wanted = 0;
  };

  Attempt TryRead(std::span<char> into);
  Attempt TryWrite(std::string_view data);
  Attempt AfterTls(int result) const;
  bool Await(int16_t event, Clock::time_point deadline) const;

  const int socket_;
  SSL* tls_ = nullptr;
  std::string ahead_;
  size_t taken_ = 0;  // Of `ahead_`.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_CONNECTION_H_
