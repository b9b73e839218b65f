#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_THREAD_TIME_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_THREAD_TIME_H_

#include <ctime>

#include "absl/time/time.h"

namespace amoeba::jinja {

// How long this thread has run. Limits on rendering use it, so that a busy
// machine refuses no more chats than an idle one.
inline absl::Duration ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_THREAD_TIME_H_
