#include "client/command/child.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace amoeba::client {
namespace {

// Its ends are closed with it, unless taken.
struct Pipe {
  ~Pipe() {
    for (const int end : ends) close(end);
  }
  bool Open() { return pipe2(ends.data(), O_CLOEXEC) == 0; }
  int TakeReadEnd() {
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return std::exchange(ends[0], -1);
  }

  std::array<int, 2> ends = {-1, -1};
};

std::vector<std::string> MergedEnvironment(const Child::Options& options) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!options.environment.contains(text.substr(0, text.find('=')))) {
      entries.push_back(text);
    }
  }
  for (const auto& [name, value] : options.environment) {
    entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where other threads' locks may be held for good,
// so it makes only system calls.
void PrepareChild(const Child::Options& options, pid_t parent, int output,
                  int errors) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  if (options.background) {
    dup2(errors, STDERR_FILENO);
    setpgid(0, 0);
  }
  if (!options.cpus.empty()) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int cpu : options.cpus) CPU_SET(cpu, &set);
    // Pinning only adds speed, so a refusal is no reason not to start.
    sched_setaffinity(0, sizeof set, &set);
  }
}

std::string ReadAvailable(int fd) {
  // As much as a pipe holds.
  std::array<char, 1 << 16> buffer;
  const ssize_t count = read(fd, buffer.data(), buffer.size());
  return count > 0 ? std::string(buffer.data(), count) : "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Child::Start(const Options& options) {
  const std::string failure = absl::StrCat("cannot run ", options.argv.front());
  std::vector<std::string> arguments = options.argv;
  std::vector<std::string> environment = MergedEnvironment(options);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);

  Pipe output;
  Pipe errors;
  // Closed by a successful exec; a failed one sends its errno.
  Pipe verdict;
  if (!output.Open() || !errors.Open() || !verdict.Open()) {
    return absl::ErrnoToStatus(errno, failure);
  }
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, failure);
  if (pid == 0) {
    PrepareChild(options, parent, output.ends[1], errors.ends[1]);
    execvpe(argv.front(), argv.data(), envp.data());
    const int error = errno;
    _exit(write(verdict.ends[1], &error, sizeof error) > 0 ? 127 : 1);
  }

  std::unique_ptr<Child> child(new Child());
  child->pid_ = pid;
  child->output_ = output.TakeReadEnd();
  child->errors_ = errors.TakeReadEnd();
  close(std::exchange(verdict.ends[1], -1));
  int error = 0;
  if (read(verdict.ends[0], &error, sizeof error) > 0) {
    return absl::ErrnoToStatus(error, failure);
  }
  return child;
}

Child::~Child() {
  if (!ended()) {
    Signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(output_);
  close(errors_);
}

void Child::Signal(int signal) const {
  // After that, the id may be another process's.
  if (!ended()) kill(pid_, signal);
}

void Child::Poll() {
  int status = 0;
  while (!ended() &&
         waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
    stopped_ = WIFSTOPPED(status);
    if (WIFEXITED(status) || WIFSIGNALED(status)) wait_status_ = status;
  }
}

bool Child::ExitedWith(int status) const {
  return wait_status_ && WIFEXITED(*wait_status_) &&
         WEXITSTATUS(*wait_status_) == status;
}

std::string Child::DescribeEnd() const {
  const int status = wait_status_.value_or(0);
  return WIFEXITED(status)
             ? absl::StrCat("exited with status ", WEXITSTATUS(status))
             : absl::StrCat("was killed by signal ", WTERMSIG(status));
}

std::string Child::TakeOutput() { return ReadAvailable(output_); }

std::string Child::TakeErrors() { return ReadAvailable(errors_); }

}  // namespace amoeba::client
