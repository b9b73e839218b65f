#include "coordinator/grpc/worker_admission.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/access.h"
#include "coordinator/grpc/call.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

absl::Status Refusal(std::string_view message) {
  return WithPayload(absl::UnauthenticatedError(message), kCodePayload,
                     "invalid_worker_token");
}

absl::Status WrongToken() {
  return Refusal(
      "The worker token is missing or wrong. Set AMOEBA_WORKER_TOKEN to the "
      "same secret for the server and for its workers.");
}

// Whether the other end of a connection over loopback is this user's. Linux
// lists the owner of every socket. Loopback has many addresses, so several may
// have the same two ports, and then all of them must be this user's.
bool IsOwnConnection(std::string_view peer, int server_port) {
  int peer_port = 0;
  if (!absl::SimpleAtoi(peer.substr(peer.rfind(':') + 1), &peer_port)) {
    return false;
  }
  const std::string from = absl::StrFormat(":%04X", peer_port);
  const std::string to = absl::StrFormat(":%04X", server_port);
  bool found = false;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      // The slot, both ends, the state, three more, and the owner.
      const std::vector<std::string_view> row =
          absl::StrSplit(line, ' ', absl::SkipEmpty());
      int state = 0;
      if (row.size() < 8 || !row[1].ends_with(from) || !row[2].ends_with(to) ||
          !absl::SimpleHexAtoi(row[3], &state) || state == TCP_TIME_WAIT) {
        continue;
      }
      // A socket that has been closed is listed as root's.
      if (state != TCP_ESTABLISHED || row[7] != absl::StrCat(geteuid())) {
        return false;
      }
      found = true;
    }
  }
  return found;
}

}  // namespace

absl::Status AdmitLocalWorker(const grpc::ServerContextBase& call,
                              const FrontOptions& options) {
  const std::string given = Metadata(call, "authorization");
  return HasBearerToken(given, options.local_secret) ||
                 HasBearerToken(given, options.worker_token)
             ? absl::OkStatus()
             : WrongToken();
}

absl::Status AdmitJoiningWorker(const grpc::ServerContextBase& call,
                                const FrontOptions& options, int port) {
  const std::string given = Metadata(call, "authorization");
  if (!options.worker_token.empty() || !IsLoopback(options.host)) {
    return HasBearerToken(given, options.worker_token) ? absl::OkStatus()
                                                       : WrongToken();
  }
  if (!FindApiKey(given, options.api_keys)) {
    return Refusal(
        "The server has an API key. Give it to the worker with --api-key-file, "
        "or set AMOEBA_WORKER_TOKEN to the same secret for both.");
  }
  if (IsOwnConnection(call.peer(), port)) return absl::OkStatus();
  return Refusal(
      "Only the user who started the server may add workers to it. For others, "
      "set AMOEBA_WORKER_TOKEN to the same secret for the server and for "
      "them.");
}

}  // namespace amoeba
