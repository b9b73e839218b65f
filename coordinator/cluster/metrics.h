#ifndef AMOEBA_COORDINATOR_CLUSTER_METRICS_H_
#define AMOEBA_COORDINATOR_CLUSTER_METRICS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/server_status.h"

namespace amoeba {

// The server's figures for Prometheus, over every front. docs/operations.md
// lists them. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // `route` becomes a label, so it must not be a client's text.
  void OnRequestEnd(std::string_view route, absl::StatusCode code);
  void OnPromptTokens(int64_t tokens);
  // `wait` runs from the request's arrival for a `first` token, and otherwise
  // from the token before.
  void OnToken(bool first, absl::Duration wait);
  void OnSequenceEnd(absl::Duration since_arrival);

  // What was recorded and what the arguments show, in the text format.
  std::string Render(const ServerStatus& status, int open_requests) const;

 private:
  struct Recorded;
  const std::unique_ptr<Recorded> recorded_;
};

// What the Gateway API's endpoint picker reads of a replica, under the names
// that it looks for by default, which are vLLM's.
std::string RouterMetrics(const ServerStatus& status);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_METRICS_H_
