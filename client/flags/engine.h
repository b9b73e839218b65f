// Flags that set up the workers and the coordinator.
#ifndef AMOEBA_CLIENT_FLAGS_ENGINE_H_
#define AMOEBA_CLIENT_FLAGS_ENGINE_H_

#include <CLI/CLI.hpp>
#include <limits>
#include <optional>
#include <string>

#include "base/kv_type_names.h"
#include "client/command/launch_plan.h"

namespace amoeba::client {

inline constexpr int kMaxLocalWorkers = 256;
inline constexpr int kMaxThreads = 1024;
inline constexpr const char* kEngineGroup = "Engine";

// Adds a flag for a count of at least one.
inline void AddCount(CLI::App& verb, const std::string& name,
                     std::optional<int>& count, const std::string& help,
                     int most = std::numeric_limits<int>::max()) {
  verb.add_option(name, count, help)
      ->type_name("N")
      ->check(CLI::Range(1, most).description(""))
      ->group(kEngineGroup);
}

inline void AddEngineFlags(CLI::App& verb, LaunchOptions& options) {
  AddCount(verb, "--workers", options.workers,
           "Workers on this machine; by default one per GPU that the model "
           "needs, or per NUMA node",
           kMaxLocalWorkers);
  AddCount(verb, "--tensor-parallel-size", options.tensor_parallel_size,
           "Workers that share the matrices and heads of each layer",
           kMaxLocalWorkers);
  AddCount(verb, "--pipeline-parallel-size", options.pipeline_parallel_size,
           "Stages that each hold a run of layers, for slow links",
           kMaxLocalWorkers);
  AddCount(verb, "--threads", options.threads,
           "Threads per worker; by default its share of the physical cores",
           kMaxThreads);
  AddCount(verb, "--decode-threads", options.decode_threads,
           "How many of them work on steps of up to 4 tokens; by default all",
           kMaxThreads);
  verb.add_option("--device", options.device, "Where the model runs")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--host-memory", options.host_memory,
                  "Memory for all of the server's processes on this machine: "
                  "8GiB, 500MB, or a fraction of what is available")
      ->type_name("SIZE")
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--device-memory", options.device_memory,
                  "The same for its GPUs; ignored on a CPU")
      ->type_name("SIZE")
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--gpu-misses", options.gpu_misses,
                  "Which of the experts that a GPU lacks the CPU may run: the "
                  "quantised ones, "
                  "none, or all, which gives up same bits")
      ->check(CLI::IsMember({"auto", "copy", "split"}))
      ->capture_default_str()
      ->group(kEngineGroup);
  AddCount(verb, "--max-seq-length", options.max_seq_length,
           "Tokens in a prompt and its answer together");
  AddCount(verb, "--max-batch-size", options.max_batch_size,
           "Sequences that run at once");
  AddCount(verb, "--max-batch-tokens", options.max_batch_tokens,
           "Tokens that a worker takes in one step");
  AddCount(verb, "--kv-pages", options.kv_pages,
           "KV pages per worker, in place of the memory plan's choice");
  verb.add_option("--kv-type", options.kv_type,
                  "How the KV cache stores values; q8 takes about half the "
                  "memory of f16, the default")
      ->check(CLI::IsMember(KvTypeNames()))
      ->group(kEngineGroup);
  AddCount(verb, "--expert-slots", options.expert_slots,
           "Cached experts per worker, in place of the memory plan's choice");
  verb.add_option("--instruction-set", options.instruction_set,
                  "The CPU kernels to use; by default the best that all "
                  "workers have")
      ->group(kEngineGroup);
  verb.add_flag("!--no-prefetch", options.prefetch,
                "Read an expert only once a layer needs it")
      ->group(kEngineGroup);
  verb.add_flag("!--no-prefix-cache", options.prefix_cache,
                "Compute every prompt from its start")
      ->group(kEngineGroup);
  verb.add_flag("!--no-speculation", options.speculation,
                "Decode one token a step, and never guess ahead")
      ->group(kEngineGroup);
  verb.add_option(
          "--draft-model", options.draft_model,
          "A smaller model with the same tokenizer, which guesses ahead")
      ->type_name("MODEL")
      ->excludes("--no-speculation")
      ->group(kEngineGroup);
  verb.add_flag("--mtp", options.mtp,
                "Guess ahead with the model's multi-token-prediction layer, or "
                "with that of --draft-model")
      ->excludes("--no-speculation")
      ->group(kEngineGroup);
  verb.add_flag("!--no-kv-offload", options.kv_offload,
                "Drop the KV pages that the pool has no room for")
      ->group(kEngineGroup);
  verb.add_option("--kv-offload-size", options.kv_offload_size,
                  "The most of them that each worker keeps, in the offload "
                  "folder or a GPU's host memory; by default 4GiB")
      ->type_name("SIZE")
      ->excludes("--no-kv-offload")
      ->group(kEngineGroup);
  verb.add_option("--prefix-dir", options.prefix_dir,
                  "Keep computed prompts in this folder, so that they outlast "
                  "a restart")
      ->type_name("FOLDER")
      ->excludes("--no-prefix-cache")
      ->group(kEngineGroup);
  verb.add_option("--prefix-dir-size", options.prefix_dir_size,
                  "The most to keep there; by default 16GiB")
      ->type_name("SIZE")
      ->needs("--prefix-dir")
      ->group(kEngineGroup);
  verb.add_option("--trace-routing", options.trace_routing,
                  "Record the experts that each step chooses, for `replay`")
      ->type_name("FILE")
      ->group(kEngineGroup);
  verb.add_option("--offload-dir", options.offload_dirs,
                  "A folder on a fast disk, for stores and warm starts; repeat "
                  "it to read from several disks")
      ->allow_extra_args(false)
      ->type_name("FOLDER")
      ->group(kEngineGroup);
  verb.add_option("--quantize", options.quantize,
                  "The store there has experts of 2 to 6 bits, or of 8")
      ->type_name("BITS")
      ->check(CLI::IsMember({2, 3, 4, 5, 6, 8}))
      ->needs("--offload-dir")
      ->group(kEngineGroup);
  verb.add_option("--chat-template", options.chat_template,
                  "A Jinja template in place of the model's own")
      ->type_name("FILE")
      ->group(kEngineGroup);
}

// The coordinator checks these and has their defaults.
inline void AddTuningFlags(CLI::App& verb, LaunchOptions& options) {
  const auto add = [&](const std::string& name, const char* type,
                       const char* help) {
    verb.add_option("--" + name, options.tuning[name], help)
        ->type_name(type)
        ->group("Queue, recovery and rebalancing")
        ->excludes("--join");
  };
  add("max-open-prompts", "N",
      "Sequences that may run or queue; more are refused");
  add("heartbeat-timeout", "SECONDS",
      "Evict a worker that is silent for this long");
  add("stall-timeout", "SECONDS",
      "Drop a step that shows no progress for this long");
  add("worker-wait", "SECONDS",
      "How long requests wait when too few workers are left");
  add("replacement-wait", "SECONDS",
      "How long the survivors wait before they divide the model again");
  add("drain-timeout", "SECONDS",
      "How long open requests may go on after SIGTERM");
  add("unread-timeout", "SECONDS",
      "End a request whose client reads nothing for this long");
  add("rebalance-steps", "N",
      "Steps between looks at the experts' load; 0 is never");
  add("rebalance-skew", "FRACTION",
      "The load above the average at which experts move");
  add("rebalance-cost", "ROWS",
      "The time to load an expert, in rows that it could have run");
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_ENGINE_H_
