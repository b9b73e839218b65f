#ifndef AMOEBA_CLIENT_COMMAND_BENCH_TARGET_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_TARGET_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/command/bench/options.h"
#include "client/command/bench/workload.h"

namespace amoeba::client::bench {

struct TokenCounts {
  // Unknown if the server reports no usage.
  std::optional<int64_t> prompt;
  int64_t output = 0;
};

struct CacheUses {
  int64_t hits = 0;
  int64_t misses = 0;
};
// Summed over the workers, by the tier: "host" or "device".
using CacheCounters = std::map<std::string, CacheUses>;

// A server under test. Safe to use from any thread.
class Target {
 public:
  virtual ~Target() = default;

  virtual std::string model() const = 0;

  // Blocks until the answer is whole. Calls `on_token` as each token arrives
  // or, where a stream does not count them, each piece of text.
  virtual absl::StatusOr<TokenCounts> Generate(
      const Request& request, absl::FunctionRef<void()> on_token) = 0;

  // Since the server started. Empty if it does not say.
  virtual CacheCounters ReadCacheCounters() = 0;
};

absl::StatusOr<std::unique_ptr<Target>> ConnectOverGrpc(const Options& options);
absl::StatusOr<std::unique_ptr<Target>> ConnectOverHttp(const Options& options);

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_TARGET_H_
