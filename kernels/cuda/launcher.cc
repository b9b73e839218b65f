#include "kernels/cuda/launcher.h"

#include <glog/logging.h>

#include <deque>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "base/round.h"

namespace amoeba::cuda {

// Downloads that are on their way to the ring, or wait there. Whoever learns
// that an event is done, on any thread, delivers those that came before it.
class Launcher::Downloads {
 public:
  explicit Downloads(std::shared_ptr<std::byte> ring)
      : ring_(std::move(ring)) {}

  void Add(const std::byte* from, std::span<std::byte> to) {
    const absl::MutexLock lock(mutex_);
    waiting_.push_back({from, to});
  }

  int64_t added() {
    const absl::MutexLock lock(mutex_);
    return delivered_ + std::ssize(waiting_);
  }

  void DeliverFirst(int64_t count) {
    const absl::MutexLock lock(mutex_);
    for (; delivered_ < count; ++delivered_) {
      const auto [from, to] = waiting_.front();
      std::copy_n(from, to.size(), to.data());
      waiting_.pop_front();
    }
  }

 private:
  struct Copy {
    const std::byte* from;
    std::span<std::byte> to;
  };

  const std::shared_ptr<std::byte> ring_;  // An event may outlast its stream.
  absl::Mutex mutex_;
  std::deque<Copy> waiting_ ABSL_GUARDED_BY(mutex_);
  int64_t delivered_ ABSL_GUARDED_BY(mutex_) = 0;
};

class Launcher::DeliveringEvent final : public Event {
 public:
  DeliveringEvent(std::shared_ptr<Event> inner,
                  std::shared_ptr<Downloads> downloads)
      : inner_(std::move(inner)),
        downloads_(std::move(downloads)),
        earlier_(downloads_->added()) {}

  Event& inner() { return *inner_; }

  bool Done() override {
    if (!inner_->Done()) return false;
    downloads_->DeliverFirst(earlier_);
    return true;
  }

  void Synchronize() override {
    inner_->Synchronize();
    downloads_->DeliverFirst(earlier_);
  }

 private:
  const std::shared_ptr<Event> inner_;
  const std::shared_ptr<Downloads> downloads_;
  const int64_t earlier_;
};

absl::StatusOr<std::unique_ptr<Launcher>> Launcher::Create(Gpu& gpu,
                                                           bool stages) {
  std::unique_ptr<Launcher> launcher(new Launcher(gpu.device()));
  ABSL_ASSIGN_OR_RETURN(launcher->pinned_, gpu.AllocatePinned(kRingBytes));
  launcher->downloads_ = std::make_shared<Downloads>(launcher->pinned_);
  if (stages) {
    ABSL_ASSIGN_OR_RETURN(launcher->mirror_, gpu.Allocate(kRingBytes));
  }
  ABSL_ASSIGN_OR_RETURN(launcher->queue_, gpu.CreateQueue());
  return launcher;
}

int64_t Launcher::Reserve(int64_t bytes) {
  CHECK_LE(bytes, kMaxStagedBytes);
  if (used_ + bytes > kMaxStagedBytes) {
    fences_[segment_] = Record();
    segment_ = (segment_ + 1) % kSegments;
    used_ = 0;
    if (fences_[segment_] != nullptr) fences_[segment_]->Synchronize();
  }
  const int64_t offset = segment_ * kMaxStagedBytes + used_;
  used_ += RoundUp(bytes, 16);
  return offset;
}

const std::byte* Launcher::StageBytes(std::span<const std::byte> bytes) {
  CHECK(mirror_ != nullptr) << "this stream only copies";
  const int64_t offset = Reserve(std::ssize(bytes));
  std::ranges::copy(bytes, pinned_.get() + offset);
  queue_->CopyToDevice({pinned_.get() + offset, bytes.size()},
                       mirror_.get() + offset);
  return mirror_.get() + offset;
}

void Launcher::Upload(std::span<const std::byte> from, void* to) {
  for (int64_t done = 0; done < std::ssize(from); done += kMaxStagedBytes) {
    const auto piece =
        from.subspan(done, std::min(kMaxStagedBytes, std::ssize(from) - done));
    std::byte* room = pinned_.get() + Reserve(std::ssize(piece));
    std::ranges::copy(piece, room);
    queue_->CopyToDevice({room, piece.size()},
                         static_cast<std::byte*>(to) + done);
  }
}

void Launcher::Download(const void* from, std::span<std::byte> to) {
  for (int64_t done = 0; done < std::ssize(to); done += kMaxStagedBytes) {
    const auto piece =
        to.subspan(done, std::min(kMaxStagedBytes, std::ssize(to) - done));
    std::byte* room = pinned_.get() + Reserve(std::ssize(piece));
    queue_->CopyToHost(static_cast<const std::byte*>(from) + done,
                       {room, piece.size()});
    downloads_->Add(room, piece);
  }
}

std::shared_ptr<Event> Launcher::Record() {
  return std::make_shared<DeliveringEvent>(queue_->Record(), downloads_);
}

void Launcher::Wait(Event& event) {
  queue_->Wait(static_cast<DeliveringEvent&>(event).inner());
}

absl::Status Launcher::Synchronize() {
  const absl::Status status = queue_->Synchronize();
  downloads_->DeliverFirst(downloads_->added());
  return status;
}

}  // namespace amoeba::cuda
