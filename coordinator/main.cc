// amoeba-coordinator: serves a model through the workers that connect to it.
#include <malloc.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include <atomic>
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/access.h"
#include "base/environment.h"
#include "base/kv_type_names.h"
#include "base/logging.h"
#include "base/revision/version.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "cache/store/served_weights.h"
#include "coordinator/constraint/compiler.h"
#include "coordinator/grpc/grpc_front.h"
#include "coordinator/http/http_front.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"
#include "model/budget/front_share.h"

namespace amoeba {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(100);
// For whoever waits on the status to read why the start failed.
constexpr absl::Duration kFailureLinger = absl::Seconds(1);
// For the last replies to leave.
constexpr absl::Duration kGoodbyeTime = absl::Seconds(2);

struct Flags {
  std::string model;
  std::string fingerprint;
  std::string chat_template;
  std::string kv_type = "f16";
  absl::Duration drain_timeout = absl::Seconds(25);
  std::string host_memory = "0.8";
  std::string api_key_file;
  bool no_api_key = false;
  std::string tls_cert;
  std::string tls_key;
  Engine::Options engine;
  FrontOptions front;
};

// SIGTERM and SIGINT. Make it before any thread, so that all block them.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Returns whether one came.
  bool Wait(absl::Duration timeout) const {
    const timespec limit = absl::ToTimespec(timeout);
    return sigtimedwait(&signals_, nullptr, &limit) > 0;
  }

 private:
  sigset_t signals_ = {};
};

// CLI::Range alone lets a NaN through.
CLI::Validator Within(double least, double most) {
  const auto is_number = [](const std::string& text) {
    return absl::StrContainsIgnoreCase(text, "nan") ? text + " is not a number"
                                                    : "";
  };
  return CLI::Range(least, most) & CLI::Validator(is_number, "");
}

void AddSeconds(CLI::App& app, const std::string& name, absl::Duration& value,
                double least, const std::string& description) {
  app.add_option_function<double>(
         name, [&value](double seconds) { value = absl::Seconds(seconds); },
         description)
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(value)))
      ->check(Within(least, 86400));
}

void AddFlags(CLI::App& app, Flags& flags) {
  Coordinator::Options& core = flags.engine.coordinator;
  app.option_defaults()->always_capture_default();
  app.add_option("--model", flags.model,
                 "A Hugging Face folder, a GGUF file or a store")
      ->required();
  app.add_option("--fingerprint", flags.fingerprint,
                 "That of the model's store, if the workers read one");
  app.add_option("--model-name", flags.front.model_name,
                 "The name to serve it under; by default, its path");
  app.add_option("--model-alias", flags.front.model_alias,
                 "Another name that requests may give it");
  app.add_option("--host", flags.front.host, "The address to listen on");
  app.add_option("--grpc-port", flags.front.grpc_port, "0 picks a free port")
      ->check(CLI::Range(0, 65535));
  app.add_option("--http-port", flags.front.http_port, "0 picks a free port")
      ->check(CLI::Range(0, 65535));
  app.add_option(
      "--api-key-file", flags.api_key_file,
      "Holds the keys that clients may send, in place of AMOEBA_API_KEY");
  app.add_flag("--no-api-key", flags.no_api_key,
               "Admit every client, even beyond loopback");
  app.add_flag("--router-metrics", flags.front.router_metrics,
               "Give its load to a router at /metrics, without a key");
  app.add_option("--allowed-origin", flags.front.allowed_origins,
                 "A web page's origin that may call the server, or *");
  app.add_option("--allowed-host", flags.front.allowed_hosts,
                 "A further name that a server on loopback answers to, or *");
  app.add_option("--host-memory", flags.host_memory,
                 "The budget, which any workers of its launcher share");
  CLI::Option* certificate = app.add_option(
      "--tls-cert", flags.tls_cert,
      "A PEM certificate chain, which turns TLS on for both ports");
  certificate->needs(
      app.add_option("--tls-key", flags.tls_key, "Its PEM private key")
          ->needs(certificate));
  app.add_option("--workers", core.workers, "How many to wait for at start")
      ->check(CLI::Range(1, 4096));
  app.add_option("--tensor-parallel-size", core.team.tensor_size,
                 "The workers that share each layer")
      ->check(CLI::Range(1, 1024));
  app.add_option("--pipeline-parallel-size", core.team.stages,
                 "The runs of layers that different workers hold")
      ->check(CLI::Range(1, 1024));
  app.add_flag("--restarted", core.restarted,
               "Take over the workers of a coordinator that died");
  app.add_option(
         "--max-seq-length", core.max_seq_length,
         "Tokens in a prompt and its answer; 0 is what the workers hold")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--max-batch-size", core.max_batch_size,
                 "Sequences that run at once")
      ->check(CLI::Range(1, 1 << 16));
  app.add_option("--kv-type", flags.kv_type,
                 "What every worker's KV cache must store")
      ->check(CLI::IsMember(KvTypeNames()));
  app.add_option("--max-open-prompts", flags.engine.max_open_prompts,
                 "Sequences that may run or queue; more are refused")
      ->check(CLI::Range(1, 1 << 20));
  app.add_flag("!--no-prefix-cache", core.prefix_cache,
               "Compute every prompt from its start");
  app.add_flag("!--no-speculation", core.speculation,
               "Decode one token a step, and never guess ahead");
  app.add_option("--chat-template", flags.chat_template,
                 "A Jinja file to use in place of the model's template");
  AddSeconds(app, "--heartbeat-timeout", core.heartbeat_timeout, 0.5,
             "Evicts a worker that is silent for this long");
  AddSeconds(app, "--stall-timeout", core.stall_timeout, 0.5,
             "Drops a step that shows no progress for this long");
  AddSeconds(app, "--worker-wait", core.worker_wait, 0,
             "How long requests wait when too few workers are left");
  AddSeconds(
      app, "--replacement-wait", core.team.replacement_wait, 0,
      "How long the rest of a team wait before they divide the model again");
  AddSeconds(app, "--drain-timeout", flags.drain_timeout, 0,
             "How long open requests may go on after SIGTERM");
  AddSeconds(app, "--unread-timeout", flags.front.unread_timeout, 0.5,
             "Ends a request whose client reads nothing for this long");
  app.add_option("--rebalance-steps", core.rebalancing.interval_steps,
                 "Steps between looks at the experts' load; 0 is never")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--rebalance-skew", core.rebalancing.min_skew,
                 "The share above the average load at which experts move")
      ->check(Within(0, 1e9));
  app.add_option("--rebalance-cost", core.rebalancing.move_cost_rows,
                 "The time to load an expert, in rows that it could have run")
      ->check(Within(0, 1e9));
}

absl::StatusOr<RequestBuilder> LoadRequestBuilder(const ModelSpec& spec,
                                                  const Flags& flags) {
  absl::StatusOr<TextModel> text = LoadTextModel(flags.model);
  if (absl::IsNotFound(text.status())) text = TextModel{};
  ABSL_RETURN_IF_ERROR(text.status());
  ChatFormat chat_format(*text);
  if (!flags.chat_template.empty()) {
    ABSL_RETURN_IF_ERROR(chat_format.Override(flags.chat_template));
  }
  ABSL_ASSIGN_OR_RETURN(CheckpointDefaults defaults,
                        LoadCheckpointDefaults(flags.model));
  std::cerr << defaults.report;
  return RequestBuilder(spec, *std::move(text), std::move(chat_format),
                        std::move(defaults));
}

absl::StatusOr<FrontOptions> LoadFrontOptions(const Flags& flags) {
  FrontOptions options = flags.front;
  if (options.model_name.empty()) options.model_name = flags.model;
  options.worker_token = GetEnv("AMOEBA_WORKER_TOKEN").value_or("");
  options.local_address = GetEnv(kLocalAddressVariable).value_or("");
  options.local_secret = GetEnv(kLocalSecretVariable).value_or("");
  // The launcher gives several, one to a line.
  options.api_keys = absl::StrSplit(GetEnv("AMOEBA_API_KEY").value_or(""), '\n',
                                    absl::SkipEmpty());
  if (!flags.api_key_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.api_keys, ReadApiKeys(flags.api_key_file));
  }
  ABSL_RETURN_IF_ERROR(
      CheckApiKeys(options.api_keys, options.host, flags.no_api_key));
  if (!flags.tls_cert.empty() || !flags.tls_key.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.tls,
                          TlsIdentity::Read(flags.tls_cert, flags.tls_key));
  }
  return options;
}

absl::StatusOr<Engine::Options> EngineOptions(const Flags& flags,
                                              const ModelSpec& spec,
                                              bool has_local_workers) {
  ABSL_ASSIGN_OR_RETURN(const int64_t budget,
                        ParseBudget(flags.host_memory, AvailableMemoryBytes()),
                        _.SetPrepend() << "--host-memory ");
  Engine::Options options = flags.engine;
  const Team::Options& team = options.coordinator.team;
  ABSL_RETURN_IF_ERROR(Divisions(spec).Check(team.tensor_size, team.stages));
  options.coordinator.workers =
      std::max(options.coordinator.workers, team.size());
  options.make_guide_maker = MakeGrammarCompiler;
  if (has_local_workers) {
    // They leave this much, and refuse a budget that is too small.
    options.allowance_bytes = AllowanceBytes(budget);
  } else {
    ABSL_ASSIGN_OR_RETURN(options.allowance_bytes,
                          AllowanceWithoutWorkers(spec, budget));
  }
  return options;
}

void PrepareForManyClients() {
  // With a heap for each thread, what one request frees would be of no use to
  // the next, and the heaps together would outgrow the allowance.
  mallopt(M_ARENA_MAX, 1);
  // Once set, it no longer grows with the largest request so far, and the
  // memory of large blocks goes back to the system when they are freed.
  mallopt(M_MMAP_THRESHOLD, 256 << 10);
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

// Serves until a signal comes, and then waits for the open requests until the
// time is up or a second one comes.
absl::Status AwaitEnd(Engine& engine, const StopSignals& signals,
                      absl::Duration drain_timeout) {
  for (int64_t turn = 0; !signals.Wait(kPollPeriod); ++turn) {
    const ServerStatus status = engine.status();
    if (status.state == ServerState::kFailed) {
      signals.Wait(kFailureLinger);
      return absl::UnavailableError(status.detail);
    }
    // Each client's thread may leave a heap of small free blocks behind.
    if (turn % 10 == 0) malloc_trim(0);
  }
  engine.Drain();
  while (engine.open_requests() > 0 && drain_timeout > absl::ZeroDuration() &&
         !signals.Wait(kPollPeriod)) {
    drain_timeout -= kPollPeriod;
  }
  return absl::OkStatus();
}

int ExitStatus(const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << "amoeba-coordinator: " << status.message() << '\n';
  return 1;
}

absl::Status Serve(const Flags& flags) {
  const StopSignals signals;
  PrepareForManyClients();
  ABSL_ASSIGN_OR_RETURN(const FrontOptions options, LoadFrontOptions(flags));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<ServedWeights> weights,
                        ServedWeights::Open(flags.model, flags.fingerprint));
  ModelSpec spec = weights->spec();
  spec.kv_type = KvTypeNames().at(flags.kv_type);
  ABSL_ASSIGN_OR_RETURN(RequestBuilder builder,
                        LoadRequestBuilder(spec, flags));
  ABSL_ASSIGN_OR_RETURN(
      Engine::Options engine_options,
      EngineOptions(flags, spec, !options.local_secret.empty()));
  engine_options.coordinator.check_weights =
      std::bind_front(&ServedWeights::Check, weights.get());
  Engine engine(spec, std::move(builder), std::move(engine_options));
  std::atomic<int> grpc_port = 0;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> http,
                        StartHttpFront(engine, options, grpc_port));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<GrpcFront> grpc,
                        GrpcFront::Start(engine, options));
  grpc_port = grpc->port();
  std::cout << grpc->address() << '\n' << http->url() << '\n' << std::flush;

  absl::Status status = AwaitEnd(engine, signals, flags.drain_timeout);
  engine.Shutdown();
  grpc.reset();
  // A stuck client's thread still uses the engine.
  if (!http->Stop(kGoodbyeTime)) std::_Exit(ExitStatus(status));
  return status;
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  amoeba::InitLogging(argv[0]);
  amoeba::Flags flags;
  CLI::App app("Serves a model through the workers that connect to it.",
               "amoeba-coordinator");
  app.footer(
      "It prints its gRPC address and its HTTP address. Workers must present "
      "AMOEBA_WORKER_TOKEN, and clients AMOEBA_API_KEY, if these are set.");
  amoeba::AddFlags(app, flags);
  CLI11_PARSE(app, argc, argv);
  flags.engine.coordinator.build = amoeba::BuildId();
  return amoeba::ExitStatus(amoeba::Serve(flags));
}
