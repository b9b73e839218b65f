#ifndef AMOEBA_CLIENT_COMMAND_CHILD_H_
#define AMOEBA_CLIENT_COMMAND_CHILD_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace amoeba::client {

// A child process, which never outlives this object or the thread that started
// it, even if this process is killed. Not thread-safe.
class Child {
 public:
  struct Options {
    // The program is looked up on the PATH. No shell sees these.
    std::vector<std::string> argv;
    // Replaces or adds to this process's variables.
    std::map<std::string, std::string> environment;
    // Pins it to these CPUs, if there are any.
    std::vector<int> cpus;
    // Keeps the terminal's Ctrl-C from it, and its standard error for
    // `TakeErrors`.
    bool background = false;
  };

  static absl::StatusOr<std::unique_ptr<Child>> Start(const Options& options);

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;

  // Looks, without waiting, whether it has ended, stopped or continued.
  void Poll();
  bool ended() const { return wait_status_.has_value(); }
  bool stopped() const { return stopped_; }
  bool ExitedWith(int status) const;
  // Once it has ended: "exited with status 1" or "was killed by signal 9".
  std::string DescribeEnd() const;

  // What it has written since the last call. It blocks if nobody takes it.
  std::string TakeOutput();
  std::string TakeErrors();

 private:
  Child() = default;

  pid_t pid_ = -1;
  int output_ = -1;
  int errors_ = -1;
  bool stopped_ = false;
  std::optional<int> wait_status_;
};

// Adds --NAME=VALUE for each value that there is.
template <typename T>
void AddFlag(Child::Options& child, std::string_view name, const T& value) {
  child.argv.push_back(absl::StrCat("--", name, "=", value));
}

template <typename T>
void AddFlag(Child::Options& child, std::string_view name,
             const std::optional<T>& value) {
  if (value) AddFlag(child, name, *value);
}

inline void AddFlag(Child::Options& child, std::string_view name,
                    const std::vector<std::string>& values) {
  for (const std::string& value : values) AddFlag(child, name, value);
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_CHILD_H_
