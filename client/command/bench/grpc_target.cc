#include <memory>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/access.h"
#include "client/client.h"
#include "client/command/bench/target.h"

namespace amoeba::client::bench {
namespace {

class GrpcTarget final : public Target {
 public:
  GrpcTarget(const Options& options, const std::string& certificates)
      : client_(options.server, options.api_key, certificates) {}

  absl::Status Connect() {
    ABSL_ASSIGN_OR_RETURN(const ServerStatus status, client_.GetStatus());
    model_ = status.model;
    if (status.state == "ready") return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("the server's state is \"",
                                               status.state,
                                               "\". Wait until it is ready."));
  }

  std::string model() const override { return model_; }

  absl::StatusOr<TokenCounts> Generate(
      const Request& request, absl::FunctionRef<void()> on_token) override {
    TokenCounts counts;
    ABSL_RETURN_IF_ERROR(client_.GenerateStream(
        {request.prompt},
        {.max_new_tokens = request.max_new_tokens,
         .temperature = 0,
         .ignore_eos = request.ignore_eos},
        [&](const Generation& part) {
          for (size_t i = 0; i < part.token_ids.size(); ++i) on_token();
          counts = {part.usage.prompt_tokens, part.usage.completion_tokens};
          return true;
        }));
    return counts;
  }

  CacheCounters ReadCacheCounters() override {
    CacheCounters counters;
    const auto add = [&](const char* tier, int64_t hits, int64_t misses) {
      counters[tier].hits += hits;
      counters[tier].misses += misses;
    };
    const ServerStatus status = client_.GetStatus().value_or(ServerStatus());
    for (const WorkerStatus& worker : status.workers) {
      const CacheStatus& cache = worker.cache;
      if (worker.device == "cpu") {
        add("host", cache.hits, cache.misses);
      } else {
        add("device", cache.hits, cache.misses);
        add("host", cache.host_hits, cache.host_misses);
      }
    }
    return counters;
  }

 private:
  Client client_;
  std::string model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> ConnectOverGrpc(
    const Options& options) {
  ABSL_ASSIGN_OR_RETURN(const std::string certificates,
                        ReadCertificates(options.tls_ca));
  auto target = std::make_unique<GrpcTarget>(options, certificates);
  ABSL_RETURN_IF_ERROR(target->Connect());
  return target;
}

}  // namespace amoeba::client::bench
