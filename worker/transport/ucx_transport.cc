#include "worker/transport/ucx_transport.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "worker/transport/ucx_context.h"
#include "worker/transport/ucx_worker.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;

// About the cost of sleeping and waking. After that it offers its core to a
// peer that may share it, and only then sleeps.
constexpr absl::Duration kSpinTime = absl::Microseconds(20);
constexpr absl::Duration kYieldTime = absl::Milliseconds(2);
// The longest that UCX goes without progress, but between `Start` and `Finish`.
constexpr absl::Duration kTick = absl::Milliseconds(10);

class UcxTransport final : public Transport {
 public:
  explicit UcxTransport(const UcxOptions& options) : options_(options) {}

  absl::StatusOr<std::unique_ptr<Communicator>> Open() override;

  // Measured over shared memory, with four early messages from every peer, a
  // rank takes 10 MiB among 4 ranks and 17 MiB among 8. TCP takes less.
  int64_t OverheadBytes() const override { return int64_t{32} << 20; }

  absl::StatusOr<std::unique_ptr<UcxWorker>> MakeWorker() {
    if (!context_) {
      ABSL_ASSIGN_OR_RETURN(context_, MakeUcxContext(options_.loopback_only));
    }
    return UcxWorker::Create(context_->get());
  }

 private:
  const UcxOptions options_;
  std::optional<UcxContext> context_;
};

class UcxCommunicator final : public Communicator {
 public:
  // Takes over `abort_event`, an eventfd.
  UcxCommunicator(UcxTransport& transport, int abort_event)
      : transport_(transport), abort_event_(abort_event) {}

  ~UcxCommunicator() override { close(abort_event_); }

  std::string address() const override {
    const absl::MutexLock lock(mutex_);
    return EnsureWorker().ok() ? worker_->address() : "";
  }

  absl::StatusOr<std::vector<int32_t>> Connect(
      int rank, std::span<const std::string> addresses,
      absl::Duration timeout) override {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(Health());
    if (addresses.size() == 1) return std::vector<int32_t>();
    ABSL_RETURN_IF_ERROR(EnsureWorker());
    worker_->AddPeers(rank, addresses);
    greetings_.resize(addresses.size());
    for (int peer = 0; peer < std::ssize(addresses); ++peer) {
      if (peer == rank) continue;
      worker_->Receive({peer, &greetings_[peer], 1});
      worker_->Send({peer, &greetings_[rank], 1});
    }
    tender_ = std::jthread([this](const std::stop_token& stop) { Tend(stop); });

    const Clock::time_point start = Clock::now();
    ABSL_RETURN_IF_ERROR(ProgressUntil([&] {
      return std::ranges::none_of(worker_->unfinished(), IsInProgress) ||
             absl::FromChrono(Clock::now() - start) >= timeout;
    }));
    // The worker stays even if some are silent, or the others might count this
    // rank among them.
    std::set<int32_t> silent;
    for (const auto& greeting : worker_->unfinished()) {
      silent.insert(greeting.rank);
    }
    return std::vector(silent.begin(), silent.end());
  }

  absl::Status Start(Stream& stream, std::span<const Transfer> sends,
                     std::span<const Transfer> receives) override {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(Health());
    if (sends.empty() && receives.empty()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(stream.Synchronize());
    exchanging_ = true;
    for (const Transfer& receive : receives) worker_->Receive(receive);
    for (const Transfer& send : sends) worker_->Send(send);
    return absl::OkStatus();
  }

  absl::Status Finish(Stream& /*stream*/) override {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(Health());
    if (!std::exchange(exchanging_, false)) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(ProgressUntil([&] {
      return worker_->unfinished().empty() ||
             !std::ranges::all_of(worker_->unfinished(), IsInProgress);
    }));
    for (const auto& transfer : worker_->unfinished()) {
      if (IsInProgress(transfer)) continue;
      return Fail(absl::AbortedError(
          absl::StrCat("the exchange with rank ", transfer.rank,
                       " failed: ", ucs_status_string(transfer.status))));
    }
    return absl::OkStatus();
  }

  void Abort() override {
    aborted_ = true;
    eventfd_write(abort_event_, 1);
  }

 private:
  static bool IsInProgress(const UcxWorker::Unfinished& transfer) {
    return transfer.status == UCS_INPROGRESS;
  }

  // UCX may call a transfer complete while its last bytes, or the reply that a
  // peer is waiting for, are still in its own queue. Without this thread they
  // would stay there until the next exchange, which that peer is holding up.
  void Tend(const std::stop_token& stop) {
    absl::Notification stopped;
    const std::stop_callback wake(stop, [&stopped] { stopped.Notify(); });
    while (!stopped.WaitForNotificationWithTimeout(kTick)) {
      if (!mutex_.try_lock()) continue;
      while (worker_ && !exchanging_ && worker_->Progress()) continue;
      mutex_.unlock();
    }
  }

  // The rest need `mutex_`.

  absl::Status EnsureWorker() const {
    if (worker_ || !failure_.ok()) return failure_;
    absl::StatusOr<std::unique_ptr<UcxWorker>> worker = transport_.MakeWorker();
    failure_ = worker.status();
    if (worker.ok()) worker_ = *std::move(worker);
    return failure_;
  }

  absl::Status Health() {
    return aborted_ ? Fail(absl::AbortedError("the exchange was aborted"))
                    : failure_;
  }

  absl::Status Fail(const absl::Status& status) {
    worker_.reset();
    failure_.Update(status);
    return failure_;
  }

  absl::Status ProgressUntil(absl::FunctionRef<bool()> done) {
    Clock::time_point last_moved = Clock::now();
    while (true) {
      ABSL_RETURN_IF_ERROR(Health());
      if (worker_->Progress()) last_moved = Clock::now();
      if (done()) return absl::OkStatus();
      const absl::Duration idle = absl::FromChrono(Clock::now() - last_moved);
      if (idle < kSpinTime) continue;
      if (idle < kYieldTime) {
        std::this_thread::yield();
      } else if (worker_->Arm()) {
        AwaitEvent();
      } else {
        // Nothing has just arrived, so a peer's shared-memory queue is full. No
        // event will say when it has room: look again, ever more rarely.
        absl::SleepFor(std::min(idle / 4, kTick));
      }
    }
  }

  void AwaitEvent() {
    std::array<pollfd, 2> events = {
        pollfd{worker_->event_descriptor(), POLLIN},
        pollfd{abort_event_, POLLIN},
    };
    const timespec timeout = absl::ToTimespec(kTick);
    ppoll(events.data(), events.size(), &timeout, nullptr);
  }

  UcxTransport& transport_;
  const int abort_event_;
  std::atomic<bool> aborted_ = false;

  mutable absl::Mutex mutex_;
  std::vector<std::byte> greetings_;  // By rank.
  // Null until it is needed, and again after a failure.
  mutable std::unique_ptr<UcxWorker> worker_;
  mutable absl::Status failure_;
  bool exchanging_ = false;

  std::jthread tender_;  // Last, so that it is joined first.
};

absl::StatusOr<std::unique_ptr<Communicator>> UcxTransport::Open() {
  const int abort_event = eventfd(0, EFD_CLOEXEC);
  if (abort_event < 0) {
    return absl::ErrnoToStatus(errno, "cannot open the activation transport");
  }
  return std::make_unique<UcxCommunicator>(*this, abort_event);
}

}  // namespace

std::unique_ptr<Transport> MakeUcxTransport(const UcxOptions& options) {
  return std::make_unique<UcxTransport>(options);
}

}  // namespace amoeba
