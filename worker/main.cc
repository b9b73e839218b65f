// amoeba-worker: runs a shard of a model for a coordinator.
//
// If the coordinator dies, it waits for the next with its weights loaded. It
// exits with 0 when the coordinator shuts down, with 2 when starting again
// would not help, and with 1 otherwise.

#include <glog/logging.h>
#include <gnu/libc-version.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "base/access.h"
#include "base/checksum.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/kv_type_names.h"
#include "base/logging.h"
#include "base/revision/version.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "cache/store/copies.h"
#include "cache/store/stamped_model.h"
#include "model/checkpoint/weights_id.h"
#include "worker/device.h"
#include "worker/drafts/draft_model.h"
#include "worker/plan/forecast.h"
#include "worker/session.h"
#include "worker/worker.h"

namespace amoeba {
namespace {

constexpr int kExitRetry = 1;
constexpr int kExitRefused = 2;

// Each thread that works out a digest has a staging buffer.
constexpr int kMostDigestThreads = 4;
constexpr absl::Duration kRejoinPause = absl::Milliseconds(100);

struct Flags {
  std::string model;
  std::string coordinator;
  std::string tls_ca;
  std::string trace;
  std::string importance;
  std::string offload_dir;
  std::string host_memory = "0.8";
  std::string kv_type = "f16";
  bool kv_offload = true;
  std::string kv_offload_size = "4GiB";
  std::string prefix_dir;
  std::string prefix_dir_size = "16GiB";
  DrafterChoice drafter;
  std::vector<std::string> copies;
  DeviceOptions device = {.threads = UsableCores()};
  MemoryRequest memory;
  bool plan = false;
  Question question;
};

// These two end the parsing, as --help does.
void ListGpus() {
  const absl::StatusOr<std::string> lines = DescribeGpus();
  if (!lines.ok()) {
    std::cerr << lines.status().message() << '\n';
    throw CLI::RuntimeError(kExitRefused);
  }
  std::cout << *lines;
  throw CLI::Success();
}

void ListBackEnds() {
  std::cout << DescribeBackEnds();
  throw CLI::Success();
}

// `amoeba plan` explains and checks these, so the help leaves them out.
void DefinePlanFlags(CLI::App& app, CLI::Option* plan, Flags& flags) {
  Question& question = flags.question;
  for (CLI::Option* flag : {
           app.add_flag("--described-gpu", flags.device.described),
           app.add_option("--weight-type", question.weight_type),
           app.add_option("--prompt-tokens", question.prompt_tokens),
           app.add_option("--new-tokens", question.new_tokens),
           app.add_option("--hit-rate", question.hit_rate),
           app.add_option("--trace", question.trace),
           app.add_option("--memory-bandwidth", question.memory_bandwidth),
           app.add_option("--disk-bandwidth", question.disk_bandwidth),
           app.add_option("--pcie-bandwidth", question.pcie_bandwidth),
           app.add_option("--network-bandwidth", question.network_bandwidth),
           app.add_option("--network-latency", question.network_latency),
           app.add_flag("--only-layouts", question.only_layouts),
           app.add_option("--streams", question.streams),
           app.add_option("--arithmetic-rate", question.arithmetic_rate),
       }) {
    flag->needs(plan)->group("");
  }
}

void DefineFlags(CLI::App& app, Flags& flags) {
  const auto count = [&](const char* name, int& value, int most,
                         const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(1, most));
  };
  app.add_option("--model", flags.model,
                 "A Hugging Face folder, a GGUF file or a store")
      ->required();
  CLI::App& role = *app.add_option_group("Role")->require_option(1);
  role.add_option("--coordinator", flags.coordinator, "Its HOST:PORT")
      ->envname(kLocalAddressVariable);
  DefinePlanFlags(app,
                  role.add_flag("--plan", flags.plan,
                                "Only print JSON for `amoeba plan`, and exit"),
                  flags);
  app.add_option("--tls-ca", flags.tls_ca,
                 "Use TLS, and trust the PEM certificates in this file");
  app.add_option("--device", flags.device.kind, "What computes")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  app.add_option("--host-memory", flags.host_memory, "This process's budget");
  app.add_option("--gpu", flags.device.gpu, "Its ordinal; by default the first")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--device-memory", flags.device.memory, "Its budget there");
  app.add_option("--device-share", flags.memory.device_share,
                 "Its part of the user's device budget, for messages")
      ->check(CLI::Range(1e-9, 1.0));
  app.add_option("--gpu-misses", flags.device.misses,
                 "Which of the experts that the GPU lacks the CPU may run")
      ->check(CLI::IsMember({"auto", "copy", "split"}));
  app.add_flag("--alone", flags.device.alone,
               "No other worker will come, so leave NCCL no room on the GPU");
  app.add_flag_callback("--list-gpus", ListGpus,
                        "Print each usable GPU's ordinal, free bytes and name")
      ->trigger_on_parse();
  app.add_flag_callback(
         "--list-back-ends", ListBackEnds,
         "Print this build's, and the CPU's best instruction set")
      ->trigger_on_parse();
  app.add_option("--instruction-set", flags.device.instruction_set,
                 "Use only these CPU kernels");
  app.add_flag("!--no-prefetch", flags.memory.prefetch,
               "Read an expert only once a layer needs it");
  app.add_option("--trace-routing", flags.trace,
                 "A file for the experts that each step chooses");
  app.add_option("--importance", flags.importance)
      ->group("");  // For `prepare`.
  app.add_option("--offload-dir", flags.offload_dir,
                 "A folder for what this worker keeps on disk")
      ->check(CLI::ExistingDirectory);
  app.add_option("--copy", flags.copies,
                 "A copy of the store, on another disk");
  app.add_option("--kv-type", flags.kv_type, "What the KV cache stores")
      ->check(CLI::IsMember(KvTypeNames()));
  app.add_flag("!--no-kv-offload", flags.kv_offload,
               "Drop the KV pages that the pool has no room for");
  app.add_option("--kv-offload-size", flags.kv_offload_size,
                 "The most of them to keep");
  app.add_option("--prefix-dir", flags.prefix_dir,
                 "A folder for prefixes that outlast this worker");
  app.add_option("--prefix-dir-size", flags.prefix_dir_size,
                 "The most to keep there");
  app.add_option("--draft-model", flags.drafter.path,
                 "A smaller model that drafts tokens");
  app.add_flag("--mtp", flags.drafter.mtp, "Draft with its MTP layer")
      ->needs("--draft-model");
  count("--threads", flags.device.threads, 1024, "Threads that compute");
  count("--decode-threads", flags.device.decode_threads, 1024,
        "How many of them work on steps of a few tokens");
  count("--local-workers", flags.memory.local_workers, 1024,
        "How many workers the user's budget was split among, for messages");
  app.add_flag("--beside-coordinator", flags.memory.beside_coordinator,
               "Leave part of the budget to the coordinator and the launcher");
  count("--tensor-parallel-size", flags.question.tensor_size, 1024,
        "The size of the tensor group that it is likely to be part of");
  count("--pipeline-parallel-size", flags.question.stages, 1024,
        "The same for the pipeline");
  count("--max-seq-length", flags.memory.max_seq_length, 1 << 24,
        "Tokens in a sequence");
  count("--max-batch-size", flags.memory.max_batch_size, 1 << 16,
        "Sequences that run at once");
  count("--max-batch-tokens", flags.memory.max_batch_tokens, 1 << 16,
        "Tokens in a step");
  count("--kv-pages", flags.memory.kv_pages, 1 << 24, "Pages of 32 tokens");
  count("--expert-slots", flags.memory.expert_slots, 1 << 24,
        "Experts kept in memory");
}

// A GPU's KV pages go to host memory, and a CPU's to the offload folder.
absl::Status SetUpKvOffload(const Flags& flags, Device& device) {
  const bool to_file = device.hello.backend == "cpu";
  const std::string& folder = flags.offload_dir;
  std::error_code error;
  const int64_t room =
      to_file && !folder.empty()
          ? static_cast<int64_t>(
                std::filesystem::space(folder, error).available)
          : flags.memory.budget_bytes;
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes,
                        ParseSize(flags.kv_offload_size, room),
                        _.SetPrepend() << "--kv-offload-size ");
  if (!flags.kv_offload || (to_file && folder.empty())) return absl::OkStatus();
  device.worker.memory.spill_bytes = bytes;
  if (to_file) {
    device.worker.open_spill = std::bind_front(&SpillStore::InFolder, folder);
  }
  return absl::OkStatus();
}

// All that the bits of a KV page depend on, but for its tokens and the
// instruction set.
std::string PageIdentity(const Flags& flags, const StampedModel& model,
                         const Hello& hello) {
  const WeightsId& id = model.id();
  // The fingerprint need not cover every setting.
  const std::string config =
      ReadFile(std::filesystem::path(flags.model) / "config.json", 1 << 26)
          .value_or("");
  return absl::StrCat(hello.build, " ", gnu_get_libc_version(), " ",
                      id.fingerprint, " ",
                      id.digest.empty() ? id.stamp : id.digest, " ",
                      Checksum::Of(config), " ", flags.kv_type);
}

absl::Status SetUpPrefixes(const Flags& flags, Device& device) {
  if (flags.prefix_dir.empty()) return absl::OkStatus();
  if (device.hello.backend != "cpu" && flags.device.misses == "split") {
    return absl::InvalidArgumentError(
        "--prefix-dir needs the same bits in every run, which --gpu-misses "
        "split gives up. Leave one out.");
  }
  PrefixFolder::Options& prefixes = device.worker.prefixes;
  prefixes.parent = flags.prefix_dir;
  std::error_code error;
  const auto disk = static_cast<int64_t>(
      std::filesystem::space(flags.prefix_dir, error).capacity);
  ABSL_ASSIGN_OR_RETURN(prefixes.max_bytes,
                        ParseSize(flags.prefix_dir_size, error ? 0 : disk),
                        _.SetPrepend() << "--prefix-dir-size ");
  return absl::OkStatus();
}

absl::StatusOr<SessionEnd> Plan(const Flags& flags) {
  ABSL_ASSIGN_OR_RETURN(Device device, OpenDevice(flags.device, flags.memory));
  device.hello.threads = flags.device.threads;
  device.hello.kv_type = KvTypeNames().at(flags.kv_type);
  device.worker.offload_dir = flags.offload_dir;
  ABSL_RETURN_IF_ERROR(SetUpKvOffload(flags, device));
  ABSL_RETURN_IF_ERROR(SetUpPrefixes(flags, device));
  const int threads = std::min(flags.device.threads, UsableCores());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> host,
                        OpenHost(flags.device, threads));
  ABSL_ASSIGN_OR_RETURN(
      const Forecast forecast,
      MakeForecast({flags.model, device.hello, *device.transport, device.worker,
                    *host, threads, flags.drafter},
                   flags.question));
  std::cout << (flags.question.only_layouts ? LayoutsJson(forecast)
                                            : ForecastJson(forecast))
            << '\n';
  return SessionEnd{};
}

// The coordinator knows the very files that it has by their stamp. Only if it
// has others are all the weights read, on both sides at once.
absl::StatusOr<SessionEnd> Join(const Flags& flags, const StampedModel& model,
                                SessionOptions session, Worker& worker) {
  const StoreOptions how = {
      .threads = std::min(flags.device.threads, kMostDigestThreads)};
  for (WeightsId id = model.id();;) {
    session.hello.model_fingerprint = id.ToText();
    SessionEnd end = RunSession(session, worker);
    if (end.orphaned) {
      LOG(WARNING) << end.status.message() << "; joining it again";
      absl::SleepFor(kRejoinPause);
    } else if (!IsWeightsUndecided(end.status)) {
      return end;
    } else if (id.digest.empty()) {
      ABSL_ASSIGN_OR_RETURN(id.digest, model.Digest(how, flags.offload_dir));
    } else {
      absl::SleepFor(kRejoinPause);
    }
  }
}

absl::StatusOr<SessionEnd> Serve(Flags& flags) {
  ABSL_ASSIGN_OR_RETURN(flags.memory.budget_bytes,
                        ParseBudget(flags.host_memory, AvailableMemoryBytes()),
                        _.SetPrepend() << "--host-memory ");
  flags.memory.disks += static_cast<int>(flags.copies.size());
  if (flags.plan) return Plan(flags);
  ABSL_ASSIGN_OR_RETURN(const StampedModel model,
                        StampedModel::Load(flags.model));
  ModelSpec spec = model.spec();
  spec.kv_type = KvTypeNames().at(flags.kv_type);
  ABSL_ASSIGN_OR_RETURN(const std::string tls_ca,
                        ReadCertificates(flags.tls_ca));
  const std::string token = GetEnv("AMOEBA_WORKER_TOKEN").value_or("");
  // A coordinator without a token admits only this machine's workers.
  flags.device.loopback_only = token.empty();
  ABSL_ASSIGN_OR_RETURN(Device device, OpenDevice(flags.device, flags.memory));
  Hello& hello = device.hello;
  hello.host = HostName();
  hello.pid = getpid();
  hello.threads = flags.device.threads;
  hello.build = BuildId();
  hello.kv_type = spec.kv_type;
  if (!flags.trace.empty()) {
    ABSL_ASSIGN_OR_RETURN(TraceWriter trace,
                          TraceWriter::Open(flags.trace, spec));
    device.worker.trace = std::make_shared<TraceWriter>(std::move(trace));
  }
  if (!flags.importance.empty()) {
    if (hello.backend != "cpu")
      return absl::InvalidArgumentError("--importance needs --device cpu");
    ABSL_ASSIGN_OR_RETURN(device.worker.importance,
                          ImportanceFile::Open(flags.importance, spec));
  }
  device.worker.offload_dir = flags.offload_dir;
  device.worker.open_reader = [&](const ModelSpec& /*spec*/,
                                  const WeightReader::Options& options) {
    return OpenCopies(model, flags.copies, options);
  };
  ABSL_RETURN_IF_ERROR(SetUpKvOffload(flags, device));
  ABSL_RETURN_IF_ERROR(SetUpPrefixes(flags, device));
  if (!flags.prefix_dir.empty())
    device.worker.prefixes.identity = PageIdentity(flags, model, hello);
  ABSL_ASSIGN_OR_RETURN(device.worker.drafter,
                        LoadDrafter(flags.drafter, spec));
  Worker worker(spec, *device.transport, device.worker);
  const bool local = GetEnv(kLocalAddressVariable) == flags.coordinator;
  // The coordinator may still be reading its tokenizer.
  if (local && hello.backend == "cpu" &&
      flags.question.tensor_size * flags.question.stages == 1) {
    worker.LoadEarly(hello.instruction_sets.front());
  }
  const std::string secret =
      token.empty() ? GetEnv(kLocalSecretVariable).value_or("") : token;
  return Join(flags, model, {flags.coordinator, secret, hello, tls_ca, local},
              worker);
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  amoeba::InitLogging(argv[0]);
  // Under a limit on the size of files, a write should fail and not kill.
  std::signal(SIGXFSZ, SIG_IGN);
  CLI::App app("Runs a shard of a model. `amoeba serve` starts it for you.");
  amoeba::Flags flags;
  amoeba::DefineFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : amoeba::kExitRefused;
  }

  const absl::StatusOr<amoeba::SessionEnd> served = amoeba::Serve(flags);
  const amoeba::SessionEnd end =
      served.value_or(amoeba::SessionEnd{served.status()});
  if (end.status.ok()) return 0;
  std::cerr << "amoeba-worker: " << end.status.message() << '\n';
  return end.worth_retrying ? amoeba::kExitRetry : amoeba::kExitRefused;
}
