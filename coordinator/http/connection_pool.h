#ifndef AMOEBA_COORDINATOR_HTTP_CONNECTION_POOL_H_
#define AMOEBA_COORDINATOR_HTTP_CONNECTION_POOL_H_

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/http/connection.h"
#include "coordinator/serving/allowance.h"

namespace amoeba {

// Owns a server's connections. Thread-safe.
//
// A connection has a thread only from the end of a request's head to the end of
// its response, and the allowance pays for that thread. Otherwise it waits with
// all the others on the pool's one thread, where it costs almost nothing.
class ConnectionPool {
 public:
  // Answers one request, and returns whether the connection may bring another.
  // If `admission` is an error, this is the pool's thread, which must not wait.
  using Serve = std::function<bool(Connection&, const absl::Status& admission)>;

  static absl::StatusOr<std::unique_ptr<ConnectionPool>> Create(
      Allowance& allowance, Serve serve);
  // Waits for the requests that are being answered.
  ~ConnectionPool();

  void Add(std::unique_ptr<Connection> connection);

  // Starts no more requests, and returns whether the open ones ended in time.
  bool Stop(absl::Duration timeout);

 private:
  struct Waiting {
    std::unique_ptr<Connection> connection;
    // It has had its last response. Were it closed while the rest of a refused
    // body arrives, the reset could reach the client before that response.
    bool closing = false;
    Connection::Clock::time_point deadline;
    int64_t bytes = 0;  // As counted in `waiting_bytes_`.
  };
  using Place = std::list<Waiting>::iterator;

  ConnectionPool(Allowance& allowance, Serve serve, int poller, int wake_up);

  void HandBack(std::unique_ptr<Connection> connection, bool keep);

  // The rest run on the pool's thread.
  void Run();
  void Park(Waiting waiting);
  std::unique_ptr<Connection> Remove(Place place);
  void Attend(Place place);
  void Dispatch(std::unique_ptr<Connection> connection, absl::Status admission);
  void CloseOverdue();

  Allowance& allowance_;
  const Serve serve_;
  const int poller_;   // An epoll instance.
  const int wake_up_;  // An eventfd.

  absl::Mutex mutex_;
  std::vector<Waiting> arrivals_ ABSL_GUARDED_BY(mutex_);
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::list<Waiting> waiting_;              // The longest waiting first.
  absl::flat_hash_map<int, Place> places_;  // By socket.
  int64_t waiting_bytes_ = 0;

  std::thread thread_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_CONNECTION_POOL_H_
