#ifndef AMOEBA_COORDINATOR_SERVING_ALLOWANCE_H_
#define AMOEBA_COORDINATOR_SERVING_ALLOWANCE_H_

#include <array>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace amoeba {

// The one limit on the memory that requests in flight take, on every front.
// Whoever is about to allocate for a request first counts it here. Thread-safe.
//
// Each use has a part that no other can take, so a flood of one kind leaves
// room for the rest. What remains goes to whoever asks first.
class Allowance {
 public:
  enum class Use : uint8_t {
    kRequests,  // Threads, small bodies and queued prompts.
    kBodies,    // Large bodies, from their first byte until they are parsed.
    kMessages,  // gRPC messages that are arriving, whose size is not yet known.
    kOutput,    // What clients have yet to read.
    kWork,      // Parsing, templates, tokenizing, and writing whole replies.
  };

  // Bytes that count until it is destroyed. Not thread-safe.
  class Hold {
   public:
    // It starts empty. `allowance` outlives it.
    Hold(Allowance& allowance, Use use) : allowance_(&allowance), use_(use) {}
    Hold(Hold&& other) noexcept;
    Hold& operator=(Hold&&) = delete;
    ~Hold() { Release(); }

    // Changes nothing if it fails: with kResourceExhausted if others have the
    // room, and with kOutOfRange if even an idle server would lack it. It waits
    // up to `patience` for other holds of its use to end.
    absl::Status Resize(int64_t bytes, absl::Duration patience = {});
    absl::Status Grow(int64_t bytes) { return Resize(bytes_ + bytes); }
    void Release() { Resize(0).IgnoreError(); }

    int64_t bytes() const { return bytes_; }

   private:
    Allowance* allowance_;
    Use use_;
    int64_t bytes_ = 0;
  };

  explicit Allowance(int64_t bytes) : part_(bytes / kParts) {}

  // The most that one hold can ever have.
  int64_t Most(Use use) const;
  // What the fronts' connections may take before a request is known, which each
  // front must see to itself.
  int64_t http_connection_bytes() const { return kHttpParts * part_; }
  int64_t grpc_connection_bytes() const { return kGrpcParts * part_; }

  int64_t held_bytes() const;
  bool IsAwaited(Use use) const;

 private:
  static constexpr int kParts = 32;
  static constexpr int kHttpParts = 1;
  static constexpr int kGrpcParts = 4;
  static constexpr int kUses = 5;
  using ByUse = std::array<int64_t, kUses>;

  // What `use` could add to `held`.
  int64_t Room(const ByUse& held, Use use) const;
  absl::Status Change(Use use, int64_t from, int64_t to,
                      absl::Duration patience);

  const int64_t part_;
  mutable absl::Mutex mutex_;
  ByUse held_ ABSL_GUARDED_BY(mutex_) = {};
  ByUse waiters_ ABSL_GUARDED_BY(mutex_) = {};
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_ALLOWANCE_H_
