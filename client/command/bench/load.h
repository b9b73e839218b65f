#ifndef AMOEBA_CLIENT_COMMAND_BENCH_LOAD_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_LOAD_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/command/bench/target.h"
#include "client/command/bench/workload.h"

namespace amoeba::client::bench {

// What became of one request. Times are seconds from the start of the run.
struct Outcome {
  absl::StatusOr<TokenCounts> tokens;
  // With a request rate, this is when it was due, even if the concurrency held
  // it back: a slow server must not be spared the wait that it causes.
  double start = 0;
  std::vector<double> token_times;
  double end = 0;
};

struct Measurement {
  std::vector<Outcome> outcomes;
  CacheCounters cache;  // Of this run.
};

// Sends the whole workload. Tells `on_progress`, from one thread at a time, the
// fraction of the requests that have ended.
Measurement RunLoad(const Workload& workload, Target& target,
                    absl::FunctionRef<void(float)> on_progress);

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_LOAD_H_
