#ifndef AMOEBA_COORDINATOR_SERVING_INBOX_H_
#define AMOEBA_COORDINATOR_SERVING_INBOX_H_

#include <cstdint>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/sequence.h"

namespace amoeba {

// The updates that a request's reader has yet to take. The writer never waits:
// a reader that falls too far behind gets an error instead. Thread-safe.
class Inbox {
 public:
  struct Item {
    SequenceUpdate update;
    absl::Time time;
  };

  explicit Inbox(int64_t max_tokens) : max_tokens_(max_tokens) {}

  // Returns false once the request has failed, by an update or by overflow.
  bool Put(Item item);
  // Waits for items, and gives none after `timeout`. An error comes after the
  // items that went before it.
  absl::StatusOr<std::vector<Item>> Take(absl::Duration timeout);

 private:
  const int64_t max_tokens_;
  absl::Mutex mutex_;
  std::vector<Item> items_ ABSL_GUARDED_BY(mutex_);
  int64_t tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_INBOX_H_
