#ifndef AMOEBA_CLIENT_COMMAND_LAUNCH_PLAN_H_
#define AMOEBA_CLIENT_COMMAND_LAUNCH_PLAN_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/command/child.h"

namespace amoeba::client {

inline constexpr const char* kTokenVariable = "AMOEBA_WORKER_TOKEN";

// The flags of `serve` and `run`. What is unset is left to the programs.
struct LaunchOptions {
  std::string model;
  // For `plan`. Nothing will start, so no weights are fetched and no folder is
  // made, and the machine may be larger than this one or have GPUs that this
  // one lacks.
  bool dry_run = false;
  std::optional<int> described_gpus;
  // The coordinator of another machine. If set, only workers start here.
  std::string join;
  // If set, no worker starts here, and the coordinator waits for this many.
  std::optional<int> remote_workers;
  std::string host = "127.0.0.1";
  int grpc_port = 50051;
  int http_port = 8000;
  std::optional<std::string> served_model_name;
  // The launcher itself uses the first key.
  std::string api_key;
  std::vector<std::string> other_api_keys;
  bool no_api_key = false;
  bool router_metrics = false;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;
  // PEM files: the server's own, and what to trust of another server.
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::string tls_ca;
  std::optional<std::string> chat_template;
  // The queue, timeouts and rebalancing, by the names of the coordinator's
  // flags.
  std::map<std::string, std::optional<std::string>> tuning;

  std::optional<int> workers;
  // If neither is set, a layout is chosen.
  std::optional<int> tensor_parallel_size;
  std::optional<int> pipeline_parallel_size;
  std::optional<int> threads;
  std::optional<int> decode_threads;
  std::string device = "auto";
  std::string host_memory = "0.8";
  std::string device_memory = "0.9";
  std::string gpu_misses = "auto";
  std::optional<int> max_seq_length;
  std::optional<int> max_batch_size;
  std::optional<int> max_batch_tokens;
  std::optional<int> kv_pages;
  std::optional<std::string> kv_type;
  std::optional<int> expert_slots;
  std::optional<std::string> instruction_set;
  bool prefetch = true;
  bool prefix_cache = true;
  bool speculation = true;
  std::optional<std::string> draft_model;
  bool mtp = false;
  bool kv_offload = true;
  std::optional<std::string> kv_offload_size;
  std::optional<std::string> prefix_dir;
  std::optional<std::string> prefix_dir_size;
  std::optional<std::string> trace_routing;
  // Each may hold a copy of the store. Workers write only to the first.
  std::vector<std::string> offload_dirs;
  int quantize = 0;  // The bits of the store there; 0 is the source's types.
  std::string calibration;  // For `prepare`: the path of a text, or empty.
  // For `plan`: the workload and the rates, by the names of the worker's flags.
  std::map<std::string, std::optional<std::string>> question;
};

// The processes that serve a model on this machine.
struct LaunchPlan {
  // Unset when joining.
  std::optional<Child::Options> coordinator;
  std::vector<Child::Options> workers;
  bool on_gpus = false;
  bool workers_save = false;  // They write files as they end.
  std::string checkpoint;     // The path that the model's name led to.
  std::string target;         // Where this machine reaches the coordinator.
  std::string api_key;
  std::string tls_ca;  // PEM text, if the server to join uses TLS.
};

// Divides this machine's memory, cores and GPUs among the workers, finds the
// programs and downloads the model if need be.
absl::StatusOr<LaunchPlan> PlanLaunch(LaunchOptions options);
// The same for a server that only this process uses: on free ports, and with a
// key of its own, since this machine's other users have no business there.
absl::StatusOr<LaunchPlan> PlanPrivateLaunch(LaunchOptions options);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_LAUNCH_PLAN_H_
