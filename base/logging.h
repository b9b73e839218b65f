#ifndef AMOEBA_BASE_LOGGING_H_
#define AMOEBA_BASE_LOGGING_H_

namespace amoeba {

// Sends glog's messages to standard error, and prints a stack trace on a crash.
// Shows warnings and errors; GLOG_minloglevel=0 or GLOG_v=1 shows the rest.
// Call it once, first in `main`.
void InitLogging(const char* argv0);

}  // namespace amoeba

#endif  // AMOEBA_BASE_LOGGING_H_
