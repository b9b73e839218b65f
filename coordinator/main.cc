// amoeba-coordinator: serves a model through the workers that connect to it.
#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/environment.h"
#include "base/logging.h"
#include "base/version.h"
#include "coordinator/engine.h"
#include "coordinator/grpc/grpc_front.h"
#include "model/load_spec.h"

namespace amoeba {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(100);
// For whoever waits on the status to read why the start failed.
constexpr absl::Duration kFailureLinger = absl::Seconds(1);

struct Flags {
  std::string model;
  std::string chat_template;
  absl::Duration drain_timeout = absl::Seconds(25);
  Engine::Options engine;
  GrpcFront::Options front;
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

void AddSeconds(CLI::App& app, const std::string& name, absl::Duration& value,
                double least, const std::string& description) {
  app.add_option_function<double>(
         name, [&value](double seconds) { value = absl::Seconds(seconds); },
         description)
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(value)))
      ->check(CLI::Range(least, 86400.0));
}

void AddFlags(CLI::App& app, Flags& flags) {
  Coordinator::Options& core = flags.engine.coordinator;
  app.option_defaults()->always_capture_default();
  app.add_option("--model", flags.model, "A Hugging Face folder or a GGUF file")
      ->required();
  app.add_option("--model-name", flags.front.model_name,
                 "The name to serve it under; by default, its path");
  app.add_option("--host", flags.front.host, "The address to listen on");
  app.add_option("--grpc-port", flags.front.port, "0 picks a free port")
      ->check(CLI::Range(0, 65535));
  app.add_option("--workers", core.workers, "How many to wait for at start")
      ->check(CLI::Range(1, 4096));
  app.add_option(
         "--max-seq-length", core.max_seq_length,
         "Tokens in a prompt and its answer; 0 is what the workers hold")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--max-batch-size", core.max_batch_size,
                 "Sequences that run at once")
      ->check(CLI::Range(1, 1 << 16));
  app.add_option("--chat-template", flags.chat_template,
                 "A Jinja file to use in place of the model's template");
  AddSeconds(app, "--heartbeat-timeout", core.heartbeat_timeout, 0.5,
             "Evicts a worker that is silent for this long");
  AddSeconds(app, "--stall-timeout", core.stall_timeout, 0.5,
             "Drops a step that shows no progress for this long");
  AddSeconds(app, "--worker-wait", core.worker_wait, 0,
             "How long requests wait when no worker is left");
  AddSeconds(app, "--drain-timeout", flags.drain_timeout, 0,
             "How long open requests may go on after SIGTERM");
  app.add_option("--rebalance-steps", core.rebalancing.interval_steps,
                 "Steps between looks at the experts' load; 0 is never")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--rebalance-skew", core.rebalancing.min_skew,
                 "The share above the average load at which experts move")
      ->check(CLI::Range(0.0, 1e9));
  app.add_option("--rebalance-cost", core.rebalancing.move_cost_rows,
                 "The time to load an expert, in rows that it could have run")
      ->check(CLI::Range(0.0, 1e9));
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
  return RequestBuilder(spec, *std::move(text), std::move(chat_format));
}

// Waits for the open requests, until the time is up or a second signal comes.
void Drain(Engine& engine, const StopSignals& signals, absl::Duration timeout) {
  engine.Drain();
  for (; timeout > absl::ZeroDuration(); timeout -= kPollPeriod) {
    const ServerStatus status = engine.status();
    if (status.running_sequences + status.queued_sequences == 0) return;
    if (signals.Wait(kPollPeriod)) return;
  }
}

absl::Status Serve(const Flags& flags) {
  const StopSignals signals;
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(flags.model));
  ABSL_ASSIGN_OR_RETURN(RequestBuilder builder,
                        LoadRequestBuilder(spec, flags));
  Engine engine(spec, std::move(builder), flags.engine);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcFront> front,
                        GrpcFront::Start(engine, flags.front));
  std::cout << front->address() << '\n' << std::flush;

  while (!signals.Wait(kPollPeriod)) {
    const ServerStatus status = engine.status();
    if (status.state == ServerState::kFailed) {
      signals.Wait(kFailureLinger);
      return absl::UnavailableError(status.detail);
    }
  }
  Drain(engine, signals, flags.drain_timeout);
  engine.Shutdown();
  return absl::OkStatus();
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  amoeba::InitLogging(argv[0]);
  amoeba::Flags flags;
  CLI::App app("Serves a model through the workers that connect to it.",
               "amoeba-coordinator");
  app.footer(
      "Workers must present AMOEBA_WORKER_TOKEN, and clients AMOEBA_API_KEY, "
      "if these are set.");
  amoeba::AddFlags(app, flags);
  CLI11_PARSE(app, argc, argv);
  if (flags.front.model_name.empty()) flags.front.model_name = flags.model;
  flags.front.api_key = amoeba::GetEnv("AMOEBA_API_KEY").value_or("");
  flags.front.worker_token = amoeba::GetEnv("AMOEBA_WORKER_TOKEN").value_or("");
  flags.engine.coordinator.build = amoeba::BuildId();

  const absl::Status status = amoeba::Serve(flags);
  if (status.ok()) return 0;
  std::cerr << "amoeba-coordinator: " << status.message() << '\n';
  return 1;
}
