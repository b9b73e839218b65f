// The verbs of the `amoeba` command, one to a file. Each writes its result to
// standard output and everything else to standard error.
#ifndef AMOEBA_CLIENT_COMMAND_VERBS_H_
#define AMOEBA_CLIENT_COMMAND_VERBS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/command/bench/options.h"
#include "client/command/launch_plan.h"
#include "client/types.h"

namespace amoeba::client {

// The limit on a template, and on what a verb reads from standard input.
inline constexpr int64_t kMaxInputBytes = int64_t{64} << 20;

// Returns once SIGTERM or SIGINT has drained the server. Call it before any
// thread starts. `as_child` is for a program that owns the server: it is also
// told the checkpoint's path, and ends the server by closing standard input.
absl::Status Serve(const LaunchOptions& options, bool as_child);

struct RunOptions {
  // If `server` is set, only the API key and `tls_ca` are used.
  LaunchOptions launch;
  std::string server;
  // It follows any text on standard input. Without it, each line of standard
  // input is a turn.
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  GenerationParams params;
};
absl::Status Run(RunOptions options);

// Prints the path of the store, or of the checkpoint if there is none.
absl::Status Prepare(const LaunchOptions& options);

struct StatusOptions {
  std::string server = "127.0.0.1:50051";
  std::string api_key;
  std::string tls_ca;
  bool json = false;
};
absl::Status ShowStatus(const StatusOptions& options);

// Fails, after the report, if any request did.
absl::Status Bench(const bench::Options& options);

struct PlanOptions {
  LaunchOptions launch;
  bool json = false;
};
absl::Status Plan(const PlanOptions& options);

struct ReplayOptions {
  std::string trace;
  double cache_fraction = 0.25;
  bool json = false;
};
absl::Status Replay(const ReplayOptions& options);

struct TokenizeOptions {
  std::string model;
  bool no_special_tokens = false;
};
absl::Status Tokenize(const TokenizeOptions& options);

absl::Status RenderTemplate(const std::string& path);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_VERBS_H_
