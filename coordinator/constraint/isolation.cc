#include "coordinator/constraint/isolation.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

constexpr int kRefused = 3;  // An exit status.
// For a busy machine to give the copy its processor time.
constexpr int kPatience = 10;

int64_t DataBytes() {
  int64_t pages = 0;
  std::ifstream sizes("/proc/self/statm");
  for (int field = 0; field < 6; ++field) sizes >> pages;
  return pages * getpagesize();
}

void Limit(int resource, int64_t value) {
  const rlimit limit = {static_cast<rlim_t>(value), static_cast<rlim_t>(value)};
  setrlimit(resource, &limit);
}

[[noreturn]] void RunCopy(int pipe, absl::FunctionRef<absl::Status()> work) {
  // Clients' sockets must close when the server closes them.
  constexpr int kCloseRange = 436;
  dup2(pipe, STDOUT_FILENO);
  syscall(kCloseRange, STDERR_FILENO, ~0U, 0);
  absl::Status status;
  try {
    status = work();
  } catch (const std::exception&) {
    _exit(1);
  }
  if (status.ok()) _exit(0);
  const std::string text = absl::StrCat(
      std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord())),
      "\n", status.message());
  _exit(write(STDOUT_FILENO, text.data(), text.size()) < 0 ? 1 : kRefused);
}

}  // namespace

absl::Status TryIsolated(absl::Duration cpu_time, int64_t bytes,
                         absl::FunctionRef<absl::Status()> work) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return absl::UnavailableError("The server has run out of files.");
  const absl::Cleanup closer = [&] { close(ends[0]); };
  const pid_t copy = fork();
  if (copy == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);
    Limit(RLIMIT_CPU, absl::ToInt64Seconds(cpu_time));
    Limit(RLIMIT_DATA, DataBytes() + bytes);
    RunCopy(ends[1], work);
  }
  close(ends[1]);
  if (copy < 0)
    return absl::UnavailableError("The server cannot start a process.");

  std::string text;
  std::array<char, 4096> block = {};
  for (pollfd readable = {ends[0], POLLIN, 0};;) {
    const int ready =
        poll(&readable, 1,
             static_cast<int>(absl::ToInt64Milliseconds(kPatience * cpu_time)));
    if (ready < 0 && errno == EINTR) continue;
    if (ready <= 0) kill(copy, SIGKILL);
    const ssize_t count = read(ends[0], block.data(), block.size());
    if (count <= 0) break;
    text.append(block.data(), count);
  }
  int status = 0;
  waitpid(copy, &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return absl::OkStatus();
  if (WIFEXITED(status) && WEXITSTATUS(status) == kRefused) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(text, absl::MaxSplits('\n', 1));
    return parts.first.empty()
               ? Invalid(parts.second)
               : WithPayload(Invalid(parts.second), kFieldPayload, parts.first);
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
    return absl::DeadlineExceededError("");
  return absl::ResourceExhaustedError("");
}

}  // namespace amoeba
