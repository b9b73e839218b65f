#ifndef AMOEBA_COORDINATOR_SERVING_INBOX_H_
#define AMOEBA_COORDINATOR_SERVING_INBOX_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/serving/allowance.h"

namespace amoeba {

// The updates that a request's reader has yet to take. The writer never waits:
// a reader that falls too far behind gets an error instead. Thread-safe.
class Inbox {
 public:
  struct Item {
    SequenceUpdate update;
    absl::Time time;
  };

  // Its owner counts this much beforehand, so that a reader who keeps up never
  // depends on what is left of the allowance.
  static constexpr int64_t kPrepaidBytes = 16 << 10;

  Inbox(int64_t max_tokens, Allowance& allowance)
      : max_tokens_(max_tokens), hold_(allowance, Allowance::Use::kOutput) {}

  // Returns false once the request has failed, by an update or by overflow.
  bool Put(Item item);
  // Waits for items, and gives none after `timeout`. It gives only as many as
  // make a small event, and splits a prompt's scores to that end. An error
  // comes after the items that went before it.
  absl::StatusOr<std::vector<Item>> Take(absl::Duration timeout);

 private:
  const int64_t max_tokens_;
  absl::Mutex mutex_;
  std::deque<Item> items_ ABSL_GUARDED_BY(mutex_);
  int64_t tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Allowance::Hold hold_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_INBOX_H_
