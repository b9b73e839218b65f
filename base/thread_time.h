#ifndef AMOEBA_BASE_THREAD_TIME_H_
#define AMOEBA_BASE_THREAD_TIME_H_

#include <ctime>

#include "absl/time/time.h"

namespace amoeba {

// How long this thread has run. Limits on a request's work use it, so that a
// busy machine refuses no more requests than an idle one.
inline absl::Duration ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_THREAD_TIME_H_
