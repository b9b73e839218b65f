#ifndef AMOEBA_COORDINATOR_SERVING_REFUSAL_LOG_H_
#define AMOEBA_COORDINATOR_SERVING_REFUSAL_LOG_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace amoeba {

// Logs the requests that a front refuses or fails. Every word of a line is the
// server's own, since an error's message can quote the request. A line that
// keeps coming is only counted. Thread-safe.
class RefusalLog {
 public:
  // `route` and `outcome`, such as "429", must not come from the client. One
  // that has left was not refused.
  void Note(std::string_view route, std::string_view outcome,
            const absl::Status& status);

 private:
  struct Repeats {
    std::chrono::steady_clock::time_point since;
    int logged = 0;
    int64_t left_out = 0;
  };

  absl::Mutex mutex_;
  // By line, of which there is a fixed number.
  absl::flat_hash_map<std::string, Repeats> lines_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_REFUSAL_LOG_H_
