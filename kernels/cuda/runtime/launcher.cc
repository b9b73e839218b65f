#include "kernels/cuda/runtime/launcher.h"

#include <glog/logging.h>

#include <bit>
#include <deque>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "base/round.h"

namespace amoeba::cuda {
namespace {

constexpr size_t kLeastListBytes = 256;
// The copy engine is the faster for more.
constexpr size_t kMaxKernelUploadBytes = 32 << 10;

}  // namespace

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

absl::StatusOr<std::unique_ptr<Launcher>> Launcher::Create(
    Gpu& gpu, Kernel<CopyWordsArgs> copy_words) {
  std::unique_ptr<Launcher> launcher(new Launcher(gpu.device()));
  ABSL_ASSIGN_OR_RETURN(launcher->pinned_, gpu.AllocatePinned(kRingBytes));
  launcher->downloads_ = std::make_shared<Downloads>(launcher->pinned_);
  if (copy_words.entry != nullptr) {
    launcher->copy_words_ = copy_words;
    launcher->block_.reserve(kMaxStagedBytes);  // So that its lists never move.
    ABSL_ASSIGN_OR_RETURN(launcher->mirror_, gpu.Allocate(kDeviceBytes));
  }
  ABSL_ASSIGN_OR_RETURN(launcher->queue_, gpu.CreateQueue());
  return launcher;
}

Queue& Launcher::queue() {
  Flush();
  busy_ = true;
  return *queue_;
}

void* Launcher::native_handle() {
  lent_ = true;
  return queue().native_handle();
}

void Launcher::ExpectRepeats(bool likely) {
  Flush();
  repeating_ = likely && mirror_ != nullptr;
}

void Launcher::Launch(const KernelLaunch& launch) {
  busy_ = true;
  repeating_ ? replayer_.Add(launch) : queue_->Launch(launch);
}

void Launcher::Flush() {
  if (!std::exchange(repeating_, false)) return;
  if (!block_.empty())
    CopyWords(Pin(block_), mirror_.get() + kRingBytes, block_.size());
  block_.clear();
  block_lists_.clear();
  replayer_.Submit(*queue_);
  repeating_ = true;
}

int64_t Launcher::Reserve(int64_t bytes) {
  CHECK_LE(bytes, kMaxStagedBytes);
  if (used_ + bytes > kMaxStagedBytes) {
    fences_[segment_] = RecordQueued();
    segment_ = (segment_ + 1) % kSegments;
    used_ = 0;
    if (fences_[segment_] != nullptr) fences_[segment_]->Synchronize();
  }
  const int64_t offset = segment_ * kMaxStagedBytes + used_;
  used_ += RoundUp(bytes, 16);
  return offset;
}

std::byte* Launcher::Pin(std::span<const std::byte> bytes) {
  std::byte* room = pinned_.get() + Reserve(std::ssize(bytes));
  std::ranges::copy(bytes, room);
  return room;
}

void Launcher::CopyWords(const std::byte* from, void* to, size_t bytes) {
  if (bytes == 0) return;
  const auto words = static_cast<int>(CeilDiv(bytes, sizeof(uint32_t)));
  Launch(copy_words_, {CeilDiv(words, CopyWordsArgs::kBlockWords)},
         {reinterpret_cast<const uint32_t*>(from), static_cast<uint32_t*>(to),
          words});
}

const std::byte* Launcher::StageBytes(std::span<const std::byte> bytes) {
  CHECK(mirror_ != nullptr) << "this stream only copies";
  if (repeating_) {
    if (const std::byte* staged = StageInBlock(bytes)) return staged;
    // The block stays as it is, for a launch that has part of its lists there.
    ExpectRepeats(false);
  }
  const std::byte* pinned = Pin(bytes);
  std::byte* staged = mirror_.get() + (pinned - pinned_.get());
  CopyWords(pinned, staged, bytes.size());
  return staged;
}

const std::byte* Launcher::StageInBlock(std::span<const std::byte> bytes) {
  // Most layers have the same page tables.
  auto list = std::ranges::find_if(block_lists_, [&](auto earlier) {
    return std::ranges::equal(earlier, bytes);
  });
  if (list == block_lists_.end()) {
    // With room to grow, so that the lists after it seldom move.
    const size_t room = std::bit_ceil(std::max(bytes.size(), kLeastListBytes));
    if (block_.size() + room > kMaxStagedBytes) return nullptr;
    block_.resize(block_.size() + room);
    const std::span<std::byte> copy =
        std::span(block_).last(room).first(bytes.size());
    std::ranges::copy(bytes, copy.begin());
    list = block_lists_.insert(list, copy);
  }
  return mirror_.get() + kRingBytes + (list->data() - block_.data());
}

void Launcher::Upload(std::span<const std::byte> from, void* to) {
  const bool in_words =
      (from.size() | reinterpret_cast<uintptr_t>(to)) % sizeof(uint32_t) == 0;
  if (mirror_ != nullptr && in_words && from.size() <= kMaxKernelUploadBytes) {
    return CopyWords(repeating_ ? StageBytes(from) : Pin(from), to,
                     from.size());
  }
  for (int64_t done = 0; done < std::ssize(from); done += kMaxStagedBytes) {
    const auto piece =
        from.subspan(done, std::min(kMaxStagedBytes, std::ssize(from) - done));
    Queue& in_order = queue();
    in_order.CopyToDevice({Pin(piece), piece.size()},
                          static_cast<std::byte*>(to) + done);
  }
}

void Launcher::Download(const void* from, std::span<std::byte> to) {
  for (int64_t done = 0; done < std::ssize(to); done += kMaxStagedBytes) {
    const auto piece =
        to.subspan(done, std::min(kMaxStagedBytes, std::ssize(to) - done));
    Queue& in_order = queue();
    std::byte* room = pinned_.get() + Reserve(std::ssize(piece));
    in_order.CopyToHost(static_cast<const std::byte*>(from) + done,
                        {room, piece.size()});
    downloads_->Add(room, piece);
  }
}

std::shared_ptr<Event> Launcher::Record() {
  Flush();
  return RecordQueued();
}

std::shared_ptr<Event> Launcher::RecordQueued() {
  return std::make_shared<DeliveringEvent>(queue_->Record(), downloads_);
}

void Launcher::Wait(Event& event) {
  queue().Wait(static_cast<DeliveringEvent&>(event).inner());
}

absl::Status Launcher::Synchronize() {
  Flush();
  if (!std::exchange(busy_, false) && !lent_) return status_;
  status_ = queue_->Synchronize();
  downloads_->DeliverFirst(downloads_->added());
  fences_ = {};
  used_ = 0;
  return status_;
}

}  // namespace amoeba::cuda
