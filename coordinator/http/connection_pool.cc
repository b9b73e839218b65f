#include "coordinator/http/connection_pool.h"

#include <openssl/crypto.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

using Clock = Connection::Clock;

constexpr size_t kMaxWaiting = 4096;
// For the whole head of the next request. It is above the 5 s for which common
// clients keep a connection, so that they never reuse one that is being closed.
constexpr std::chrono::seconds kIdleTime(15);
// For a client to finish sending what was refused.
constexpr std::chrono::seconds kClosingTime(60);
constexpr int kTickMilliseconds = 500;
// Arrivals count against no limit until the pool's thread has seen them.
constexpr size_t kMaxArrivals = 32;

}  // namespace

absl::StatusOr<std::unique_ptr<ConnectionPool>> ConnectionPool::Create(
    Allowance& allowance, Serve serve) {
  const int poller = epoll_create1(EPOLL_CLOEXEC);
  const int wake_up = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  epoll_event event = {.events = EPOLLIN, .data = {.fd = wake_up}};
  if (epoll_ctl(poller, EPOLL_CTL_ADD, wake_up, &event) == 0) {
    return absl::WrapUnique(
        new ConnectionPool(allowance, std::move(serve), poller, wake_up));
  }
  const int error = errno;
  close(poller);
  close(wake_up);
  return absl::ErrnoToStatus(error, "cannot wait for HTTP connections");
}

ConnectionPool::ConnectionPool(Allowance& allowance, Serve serve, int poller,
                               int wake_up)
    : allowance_(allowance),
      serve_(std::move(serve)),
      poller_(poller),
      wake_up_(wake_up),
      thread_([this] { Run(); }) {}

ConnectionPool::~ConnectionPool() {
  Stop(absl::InfiniteDuration());
  close(poller_);
  close(wake_up_);
}

void ConnectionPool::Add(std::unique_ptr<Connection> connection) {
  const absl::MutexLock lock(mutex_);
  const auto has_room = [&] {
    return arrivals_.size() < kMaxArrivals || stopping_;
  };
  mutex_.Await(absl::Condition(&has_room));
  if (stopping_) return;
  arrivals_.push_back({std::move(connection)});
  eventfd_write(wake_up_, 1);
}

bool ConnectionPool::Stop(absl::Duration timeout) {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(wake_up_, 1);
  if (thread_.joinable()) thread_.join();
  const absl::MutexLock lock(mutex_);
  const auto all_ended = [&] { return threads_ == 0; };
  return mutex_.AwaitWithTimeout(absl::Condition(&all_ended), timeout);
}

void ConnectionPool::HandBack(std::unique_ptr<Connection> connection,
                              bool keep) {
  if (!keep) connection->EndOutput();
  const absl::MutexLock lock(mutex_);
  arrivals_.push_back({std::move(connection), /*closing=*/!keep});
  eventfd_write(wake_up_, 1);
}

void ConnectionPool::Run() {
  std::array<epoll_event, 64> events;
  for (Clock::time_point next_look; true;) {
    const int count =
        epoll_wait(poller_, events.data(), events.size(), kTickMilliseconds);
    for (int i = 0; i < count; ++i) {
      const auto found = places_.find(int{events[i].data.fd});
      if (found != places_.end()) Attend(found->second);
    }
    eventfd_t ignored = 0;
    eventfd_read(wake_up_, &ignored);
    std::vector<Waiting> arrivals;
    {
      const absl::MutexLock lock(mutex_);
      if (stopping_) break;
      arrivals.swap(arrivals_);
    }
    for (Waiting& arrival : arrivals) Park(std::move(arrival));
    if (Clock::now() >= next_look) {
      CloseOverdue();
      next_look = Clock::now() + std::chrono::milliseconds(kTickMilliseconds);
    }
  }
  waiting_.clear();
}

void ConnectionPool::Park(Waiting waiting) {
  const int socket = waiting.connection->socket();
  epoll_event event = {.events = EPOLLIN, .data = {.fd = socket}};
  if (epoll_ctl(poller_, EPOLL_CTL_ADD, socket, &event) != 0) return;
  waiting.deadline =
      Clock::now() + (waiting.closing ? kClosingTime : kIdleTime);
  const auto place = waiting_.insert(waiting_.end(), std::move(waiting));
  places_[socket] = place;
  // The next request may have been read ahead, and then no event will come.
  Attend(place);
}

std::unique_ptr<Connection> ConnectionPool::Remove(Place place) {
  std::unique_ptr<Connection> connection = std::move(place->connection);
  epoll_ctl(poller_, EPOLL_CTL_DEL, connection->socket(), nullptr);
  places_.erase(connection->socket());
  waiting_bytes_ -= place->bytes;
  waiting_.erase(place);
  return connection;
}

void ConnectionPool::Attend(Place place) {
  Connection& connection = *place->connection;
  using Head = Connection::Head;
  Head head = Head::kPartial;
  if (!place->closing) {
    head = connection.ReadAhead();
  } else if (!connection.Discard()) {
    head = Head::kClosed;
  }
  switch (head) {
    case Head::kWhole:
      return Dispatch(Remove(place), absl::OkStatus());
    case Head::kTooLong:
      return Dispatch(Remove(place),
                      absl::OutOfRangeError(absl::StrCat(
                          "The headers are longer than the limit of ",
                          Connection::kMaxHeadBytes, " bytes.")));
    case Head::kClosed:
      Remove(place);
      return;
    case Head::kPartial:
      waiting_bytes_ -= std::exchange(place->bytes, connection.memory_bytes());
      waiting_bytes_ += place->bytes;
  }
  // New connections come first, or idle ones could keep a probe out.
  while (waiting_.size() > kMaxWaiting ||
         waiting_bytes_ > allowance_.http_connection_bytes()) {
    Remove(waiting_.begin());
  }
}

void ConnectionPool::Dispatch(std::unique_ptr<Connection> connection,
                              absl::Status admission) {
  Allowance::Hold hold(allowance_, Allowance::Use::kRequests);
  if (admission.ok()) {
    // The head is also kept parsed, and TLS has buffers while data moves.
    admission = hold.Resize(kThreadBytes + 4 * connection->memory_bytes());
  }
  if (admission.ok()) {
    const absl::MutexLock lock(mutex_);
    try {
      // Should no thread start, the connection must still be ours.
      std::thread([this, given = connection.get(),
                   hold = std::move(hold)]() mutable {
        const bool keep = serve_(*given, absl::OkStatus());
        HandBack(absl::WrapUnique(given), keep);
        OPENSSL_thread_stop();
        hold.Release();
        const absl::MutexLock leaving(mutex_);
        --threads_;
      }).detach();
      std::ignore = connection.release();
      ++threads_;
      return;
    } catch (const std::system_error&) {
      admission = absl::ResourceExhaustedError(
          "The system allows the server no more threads. Try again later.");
    }
  }
  const bool keep = serve_(*connection, admission);
  HandBack(std::move(connection), keep);
}

void ConnectionPool::CloseOverdue() {
  const Clock::time_point now = Clock::now();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto place = next++;
    if (place->deadline <= now) Remove(place);
  }
}

}  // namespace amoeba
