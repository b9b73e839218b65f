#ifndef AMOEBA_CLIENT_COMMAND_BENCH_WORKLOAD_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_WORKLOAD_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "client/command/bench/options.h"
#include "client/types.h"

namespace amoeba::client::bench {

// Always decoded greedily, so that runs can be compared.
struct Request {
  Prompt prompt;
  int max_new_tokens = 0;
  bool ignore_eos = false;
};

// What to send, and when. It depends on nothing but the options and their file.
struct Workload {
  static absl::StatusOr<Workload> Create(const Options& options);

  // A short file is gone through again and again.
  const Request& request(size_t index) const {
    return requests[index % requests.size()];
  }

  std::vector<Request> requests;
  int count = 0;
  int concurrency = 0;
  // Each request's seconds from the start. If it is empty, a request is sent as
  // soon as the concurrency allows.
  std::vector<double> arrivals;
};

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_WORKLOAD_H_
