// The programs that come with this one.
#ifndef AMOEBA_CLIENT_COMMAND_PROGRAMS_H_
#define AMOEBA_CLIENT_COMMAND_PROGRAMS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/command/child.h"

namespace amoeba::client {

// The path of `amoeba-ROLE`: beside this program once installed, or in Bazel's
// folder for `role`.
absl::StatusOr<std::string> FindProgram(std::string_view role);

// What AMOEBA_HF names, or else the `hf` beside this program, or else a name to
// look up on the PATH.
std::string FindDownloader();

// For a worker that will not reach other machines. Merely loading UCX otherwise
// takes 0.4 s, to hook the memory calls that its RDMA transports must follow.
void ForgoRdma(Child::Options& worker);

// Runs a worker that only answers a question, to its end, on `cpus` if there
// are any. If it fails, the error is what it complained of.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& argv,
                                     const std::vector<int>& cpus = {});

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_PROGRAMS_H_
