#ifndef AMOEBA_CLIENT_COMMAND_BENCH_REPORT_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "client/command/bench/load.h"
#include "client/command/bench/options.h"
#include "client/command/bench/workload.h"

namespace amoeba::client::bench {

// The same figures in both forms. docs/bench.md defines them.
struct Report {
  std::string json;
  std::string table;
  // Says how many requests failed, and why the first did.
  absl::Status failures;
};

Report MakeReport(const Options& options, const std::string& model,
                  const Workload& workload, const Measurement& measurement);

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_REPORT_H_
