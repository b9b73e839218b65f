// NCCL starts a thread for each group on a non-blocking communicator, and
// cannot safely abort a blocking one while a thread is in a call on it. So a
// non-blocking parent is formed, and exchanges use a blocking child that shares
// its resources. Aborting the parent also ends the child's calls and kernels.
//
// A call on the parent may return `kInProgress`. Until its asynchronous result
// is another, nothing but a poll or an abort may follow. An abort frees a
// communicator, so no thread may be in a call on it or make one.
#include "worker/transport/nccl_transport.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;

// Activations are small, and each of NCCL's thread blocks has buffers of about
// 10 MiB for each peer.
constexpr int kThreadBlocks = 4;
// Those for 8 ranks, and the code and stacks of NCCL's kernels. Not measured.
constexpr int64_t kDeviceBytes = int64_t{1} << 30;
constexpr int64_t kHostBytes = int64_t{512} << 20;

constexpr absl::Duration kWatchPeriod = absl::Milliseconds(10);
constexpr size_t kIdBytes = sizeof(nccl::UniqueId);

class NcclTransport final : public Transport {
 public:
  NcclTransport(nccl::Api api, Backend& backend,
                std::unique_ptr<Transport> roll_call,
                absl::Duration setup_timeout)
      : api_(std::move(api)),
        backend_(backend),
        roll_call_(std::move(roll_call)),
        setup_timeout_(setup_timeout) {}

  absl::StatusOr<std::unique_ptr<Communicator>> Open() override;

  int64_t OverheadBytes() const override {
    return kHostBytes + roll_call_->OverheadBytes();
  }
  int64_t DeviceOverheadBytes() const override { return kDeviceBytes; }
  int64_t progress() const override { return progress_; }

 private:
  friend class NcclCommunicator;

  absl::Status StatusOf(nccl::Result result) const {
    if (result == nccl::kSuccess || result == nccl::kInProgress) {
      return absl::OkStatus();
    }
    return {result == nccl::kRemoteError ? absl::StatusCode::kAborted
                                         : absl::StatusCode::kInternal,
            absl::StrCat("NCCL failed: ", api_.get_error_string(result), ": ",
                         api_.get_last_error(nullptr))};
  }

  const nccl::Api api_;
  Backend& backend_;
  const std::unique_ptr<Transport> roll_call_;
  const absl::Duration setup_timeout_;
  // An id has a thread and a socket until ranks meet at it, and only rank 0's
  // is used. So the others offer theirs again.
  std::optional<nccl::UniqueId> unused_id_;
  std::atomic<int64_t> progress_ = 0;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclTransport& transport, const nccl::UniqueId& id,
                   std::unique_ptr<Communicator> roll_call)
      : transport_(transport),
        api_(transport.api_),
        id_(id),
        roll_call_(std::move(roll_call)),
        watcher_([this] { Watch(); }) {}

  // An orderly end would wait for peers that may be gone.
  ~NcclCommunicator() override { Abort(); }

  std::string address() const override {
    return std::string(id_.bytes.data(), kIdBytes) + roll_call_->address();
  }

  absl::StatusOr<std::vector<int32_t>> Connect(
      int rank, std::span<const std::string> addresses,
      absl::Duration timeout) override {
    if (rank != 0) transport_.unused_id_ = id_;
    std::vector<std::string> roll;
    for (const std::string& address : addresses) {
      roll.push_back(address.substr(std::min(kIdBytes, address.size())));
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<int32_t> silent,
                          roll_call_->Connect(rank, roll, timeout));
    if (!silent.empty() || addresses.size() == 1) return silent;

    nccl::UniqueId id;
    addresses[0].copy(id.bytes.data(), kIdBytes);
    const int ranks = static_cast<int>(addresses.size());
    SetDeadline(Clock::now() +
                absl::ToChronoNanoseconds(transport_.setup_timeout_));
    absl::Status status = Form(id, rank, ranks);
    SetDeadline(std::nullopt);
    if (absl::IsDeadlineExceeded(status)) {
      for (int peer = 0; peer < ranks; ++peer) {
        if (peer != rank) silent.push_back(peer);
      }
    } else if (!status.ok()) {
      return status;
    }
    return silent;
  }

  absl::Status Start(Stream& stream, std::span<const Transfer> sends,
                     std::span<const Transfer> receives) override {
    if (sends.empty() && receives.empty()) return Verify();
    void* const handle = stream.native_handle();
    {
      const absl::MutexLock lock(mutex_);
      ABSL_RETURN_IF_ERROR(Poll().status());
      child_is_idle_ = false;
    }
    absl::Status status = transport_.StatusOf(api_.group_start());
    for (const auto& [peer, data, bytes] : sends) {
      status.Update(transport_.StatusOf(
          api_.send(data, bytes, nccl::kUint8, peer, child_, handle)));
    }
    for (const auto& [peer, data, bytes] : receives) {
      status.Update(transport_.StatusOf(
          api_.recv(data, bytes, nccl::kUint8, peer, child_, handle)));
    }
    status.Update(transport_.StatusOf(api_.group_end()));
    const absl::MutexLock lock(mutex_);
    child_is_idle_ = true;
    return status.ok() ? Poll().status() : Fail(status);
  }

  absl::Status Finish(Stream& /*stream*/) override { return Verify(); }

  absl::Status Verify() override {
    const absl::MutexLock lock(mutex_);
    return Poll().status();
  }

  // NCCL's own abort waits for the device, so the watcher makes that call.
  void Abort() override {
    roll_call_->Abort();
    const absl::MutexLock lock(wake_mutex_);
    aborted_ = true;
    wake_.SignalAll();
  }

 private:
  // The greeting makes NCCL connect each pair and allocate its buffers, which
  // it would otherwise do in the first step.
  absl::Status Form(const nccl::UniqueId& id, int rank, int ranks) {
    ABSL_ASSIGN_OR_RETURN(const Buffer greetings,
                          transport_.backend_.Allocate(ranks));
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                          transport_.backend_.CreateStream({}));
    stream->native_handle();  // Makes its device this thread's, for NCCL.
    nccl::Config parent = {
        .blocking = 0, .max_blocks = kThreadBlocks, .split_share = 1};
    nccl::Config child = {.blocking = 1, .max_blocks = kThreadBlocks};
    ABSL_RETURN_IF_ERROR(CallParent([&] {
      return api_.comm_init_rank_config(&parent_, ranks, id, rank, &parent);
    }));
    ABSL_RETURN_IF_ERROR(CallParent(
        [&] { return api_.comm_split(parent_, 0, rank, &child_, &child); }));

    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank) continue;
      sends.push_back({peer, greetings.get() + rank, 1});
      receives.push_back({peer, greetings.get() + peer, 1});
    }
    absl::Status status = Start(*stream, sends, receives);
    status.Update(stream->Synchronize());
    status.Update(Verify());
    return status;
  }

  // Waits until the call is no longer in progress.
  absl::Status CallParent(absl::FunctionRef<nccl::Result()> call) {
    {
      const absl::MutexLock lock(mutex_);
      ABSL_RETURN_IF_ERROR(Poll().status());
      if (const absl::Status status = transport_.StatusOf(call()); !status.ok())
        return Fail(status);
    }
    for (;; absl::SleepFor(absl::Milliseconds(1))) {
      const absl::MutexLock lock(mutex_);
      ABSL_ASSIGN_OR_RETURN(const bool in_progress, Poll());
      if (!in_progress) return absl::OkStatus();
    }
  }

  void SetDeadline(std::optional<Clock::time_point> deadline) {
    const absl::MutexLock lock(mutex_);
    deadline_ = deadline;
  }

  // The driving thread may be blocked on a stream, behind a kernel that waits
  // for a peer. Only an abort from another thread ends that kernel.
  void Watch() {
    while (Verify().ok()) {
      const absl::MutexLock lock(wake_mutex_);
      if (!aborted_) wake_.WaitWithTimeout(&wake_mutex_, kWatchPeriod);
    }
  }

  // The rest need `mutex_`.

  // Returns whether a call is in progress.
  absl::StatusOr<bool> Poll() {
    if (aborted_) return Fail(absl::AbortedError("the exchange was aborted"));
    if (deadline_) {
      if (Clock::now() > *deadline_) {
        return Fail(absl::DeadlineExceededError("NCCL did not form in time"));
      }
      ++transport_.progress_;
    }
    if (!failure_.ok()) return Fail(failure_);
    ABSL_ASSIGN_OR_RETURN(const bool in_progress, Ask(parent_));
    // NCCL's thread sets `child_` while the split is in progress.
    if (in_progress || !child_is_idle_) return in_progress;
    return Ask(child_);
  }

  absl::StatusOr<bool> Ask(nccl::Comm* comm) {
    if (comm == nullptr) return false;
    nccl::Result result = nccl::kSuccess;
    absl::Status status =
        transport_.StatusOf(api_.comm_get_async_error(comm, &result));
    status.Update(transport_.StatusOf(result));
    if (!status.ok()) return Fail(status);
    return result == nccl::kInProgress;
  }

  // A thread that is in a call on the child comes here itself afterwards.
  absl::Status Fail(const absl::Status& status) {
    failure_.Update(status);
    if (parent_ != nullptr) api_.comm_abort(std::exchange(parent_, nullptr));
    if (child_is_idle_ && child_ != nullptr)
      api_.comm_abort(std::exchange(child_, nullptr));
    return failure_;
  }

  NcclTransport& transport_;
  const nccl::Api& api_;
  const nccl::UniqueId id_;
  const std::unique_ptr<Communicator> roll_call_;

  absl::Mutex wake_mutex_;
  absl::CondVar wake_;
  std::atomic<bool> aborted_ = false;

  // Held for every call, but for the child's exchanges.
  absl::Mutex mutex_;
  // Both are null again after a failure.
  nccl::Comm* parent_ = nullptr;
  nccl::Comm* child_ = nullptr;
  bool child_is_idle_ = true;
  absl::Status failure_;
  std::optional<Clock::time_point> deadline_;  // While it forms.

  std::jthread watcher_;  // Last, so that it is joined first.
};

absl::StatusOr<std::unique_ptr<Communicator>> NcclTransport::Open() {
  std::optional<nccl::UniqueId> id = std::exchange(unused_id_, std::nullopt);
  if (!id) {
    ABSL_RETURN_IF_ERROR(StatusOf(api_.get_unique_id(&id.emplace())));
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Communicator> roll_call,
                        roll_call_->Open());
  return std::make_unique<NcclCommunicator>(*this, *id, std::move(roll_call));
}

}  // namespace

std::unique_ptr<Transport> MakeNcclTransport(
    nccl::Api api, Backend& backend, std::unique_ptr<Transport> roll_call,
    absl::Duration setup_timeout) {
  return std::make_unique<NcclTransport>(std::move(api), backend,
                                         std::move(roll_call), setup_timeout);
}

}  // namespace amoeba
