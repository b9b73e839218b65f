#include "base/logging.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ostream>

namespace amoeba {
namespace {

// Several processes share a terminal, so each line says whose it is.
void WritePrefix(std::ostream& out, const google::LogMessage& message, void*) {
  out << program_invocation_short_name << '[' << getpid() << "]:";
  switch (message.severity()) {
    case google::GLOG_INFO:
      break;
    case google::GLOG_WARNING:
      out << " warning:";
      break;
    case google::GLOG_ERROR:
      out << " error:";
      break;
    case google::GLOG_FATAL:
      out << " bug at " << message.basename() << ':' << message.line() << ':';
      break;
  }
}

}  // namespace

void InitLogging(const char* argv0) {
  FLAGS_logtostderr = true;
  if (std::getenv("GLOG_minloglevel") == nullptr && FLAGS_v == 0) {
    FLAGS_minloglevel = google::GLOG_WARNING;
  }
  google::InitGoogleLogging(argv0);
  google::InstallPrefixFormatter(&WritePrefix);
  google::InstallFailureSignalHandler();
  // glog treats SIGTERM as a crash too.
  std::signal(SIGTERM, SIG_DFL);
}

}  // namespace amoeba
