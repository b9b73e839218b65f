// The programs that come with this one.
#ifndef AMOEBA_CLIENT_COMMAND_PROGRAMS_H_
#define AMOEBA_CLIENT_COMMAND_PROGRAMS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba::client {

// The path of `amoeba-ROLE`: beside this program once installed, or in Bazel's
// folder for `role`.
absl::StatusOr<std::string> FindProgram(std::string_view role);

// What AMOEBA_HF names, or else the `hf` beside this program, or else a name to
// look up on the PATH.
std::string FindDownloader();

// Runs a program to its end. If it fails, the error is what it complained of.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& argv);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_PROGRAMS_H_
