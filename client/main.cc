// The `amoeba` command: its flags, and nothing else.
#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/access.h"
#include "base/logging.h"
#include "base/version.h"
#include "client/command/bench/flags.h"
#include "client/command/verbs.h"

namespace amoeba::client {
namespace {

constexpr int kUsageError = 2;
constexpr int kMaxLocalWorkers = 256;
constexpr int kMaxThreads = 1024;
constexpr int kDefaultNewTokens = 1024;
constexpr const char* kModelHelp =
    "A Hugging Face folder, a GGUF file or a hub name";
constexpr const char* kEngineGroup = "Engine";
constexpr const char* kSamplingGroup = "Sampling (greedy without any of these)";

// CLI11's own help also lists, for every flag, all that it excludes.
class TerseHelp : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* flag) const override {
    if (flag->get_expected_max() == 0 || flag->get_positional()) return "";
    const std::string preset = flag->get_default_str();
    return " " + flag->get_type_name() +
           (preset.empty() ? "" : " [" + preset + "]");
  }
};

// Adds a flag for a count of at least one.
void AddCount(CLI::App& verb, const std::string& name,
              std::optional<int>& count, const std::string& help,
              int most = std::numeric_limits<int>::max()) {
  verb.add_option(name, count, help)
      ->type_name("N")
      ->check(CLI::Range(1, most).description(""))
      ->group(kEngineGroup);
}

void AddApiKey(CLI::App& verb, std::string& key, const std::string& help) {
  verb.add_option("--api-key", key, help)->envname("AMOEBA_API_KEY");
  const auto read = [&key](const std::string& path) {
    const absl::StatusOr<std::string> found = ReadApiKey(path);
    if (!found.ok()) {
      throw CLI::ValidationError("--api-key-file",
                                 std::string(found.status().message()));
    }
    key = *found;
  };
  verb.add_option_function<std::string>(
          "--api-key-file", read, "A file with the key, in place of --api-key")
      ->type_name("FILE");
}

CLI::Option* AddTlsCa(CLI::App& verb, std::string& path) {
  return verb
      .add_option("--tls-ca", path,
                  "Reach the server by TLS, and trust these PEM certificates")
      ->type_name("FILE");
}

void AddEngineFlags(CLI::App& verb, LaunchOptions& options) {
  AddCount(verb, "--workers", options.workers,
           "Workers on this machine; by default one per GPU or NUMA node",
           kMaxLocalWorkers);
  AddCount(verb, "--threads", options.threads,
           "Threads per worker; by default its share of the physical cores",
           kMaxThreads);
  verb.add_option("--device", options.device, "Where the model runs")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--host-memory", options.host_memory,
                  "Memory for this machine's workers together: 8GiB, 500MB, or "
                  "a fraction of what is available")
      ->type_name("SIZE")
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--device-memory", options.device_memory,
                  "The same for their GPUs; ignored on a CPU")
      ->type_name("SIZE")
      ->capture_default_str()
      ->group(kEngineGroup);
  verb.add_option("--gpu-misses", options.gpu_misses,
                  "Copy the experts that a GPU lacks, or split them with the "
                  "CPU, which gives up same bits")
      ->check(CLI::IsMember({"copy", "split"}))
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
  verb.add_option("--trace-routing", options.trace_routing,
                  "Record the experts that each step chooses, for `replay`")
      ->type_name("FILE")
      ->group(kEngineGroup);
  verb.add_option("--chat-template", options.chat_template,
                  "A Jinja template in place of the model's own")
      ->type_name("FILE")
      ->group(kEngineGroup);
}

// The coordinator checks these and has their defaults.
void AddTuningFlags(CLI::App& verb, LaunchOptions& options) {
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
      "How long requests wait when no worker is left");
  add("drain-timeout", "SECONDS",
      "How long open requests may go on after SIGTERM");
  add("rebalance-steps", "N",
      "Steps between looks at the experts' load; 0 is never");
  add("rebalance-skew", "FRACTION",
      "The load above the average at which experts move");
  add("rebalance-cost", "ROWS",
      "The time to load an expert, in rows that it could have run");
}

CLI::App* AddServe(CLI::App& app, LaunchOptions& options, bool& as_child) {
  CLI::App& verb = *app.add_subcommand(
      "serve",
      "Serve a model, and print its gRPC and HTTP addresses once it is ready");
  verb.add_option("MODEL", options.model, kModelHelp)->required();
  verb.add_option("--host", options.host, "The address to listen on")
      ->capture_default_str();
  verb.add_option("--grpc-port", options.grpc_port, "0 picks a free port")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  verb.add_option("--http-port", options.http_port, "0 picks a free port")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  AddApiKey(verb, options.api_key, "The key that clients must send");
  verb.add_flag("--no-api-key", options.no_api_key,
                "Admit every client, even beyond loopback");
  CLI::Option* certificate =
      verb.add_option(
              "--tls-cert", options.tls_cert,
              "A PEM certificate chain, which turns TLS on for both ports")
          ->type_name("FILE");
  certificate->needs(
      verb.add_option("--tls-key", options.tls_key, "Its PEM private key")
          ->type_name("FILE")
          ->needs(certificate));
  AddEngineFlags(verb, options);
  verb.add_option("--join", options.join,
                  "Start only workers, for the server at this address")
      ->type_name("HOST:PORT")
      ->excludes("--host", "--grpc-port", "--http-port", "--no-api-key",
                 "--tls-cert", "--chat-template", "--no-prefix-cache");
  AddTlsCa(verb, options.tls_ca)->needs("--join");
  verb.add_flag("--as-child", as_child,
                "Also print the checkpoint's path, and exit at once when the "
                "pipe on standard input closes");
  AddTuningFlags(verb, options);
  return &verb;
}

void AddGenerationFlags(CLI::App& verb, GenerationParams& params) {
  params.max_new_tokens = kDefaultNewTokens;
  verb.add_option("--max-new-tokens,--max-tokens", params.max_new_tokens,
                  "The longest answer")
      ->default_str(std::to_string(kDefaultNewTokens));
  verb.add_option("--stop", params.stop_strings,
                  "End the answer before this text; may be repeated")
      ->allow_extra_args(false);
  verb.add_option("--stop-token-id", params.stop_token_ids,
                  "End the answer at this token; may be repeated")
      ->allow_extra_args(false);
  verb.add_option("--source-language", params.source_language,
                  "For a translation model: the prompt's, such as eng_Latn")
      ->type_name("CODE");
  verb.add_option("--target-language", params.target_language,
                  "For a translation model: the answer's, such as fra_Latn")
      ->type_name("CODE");
  verb.add_flag("--ignore-eos", params.ignore_eos,
                "Go on past the model's end tokens");
  verb.add_flag_callback(
      "--keep-special-tokens",
      [&params] { params.skip_special_tokens = false; },
      "Print special tokens too");
  verb.add_option("--repetition-penalty", params.repetition_penalty,
                  "As in transformers; 1 is none");
  verb.add_option("--presence-penalty", params.presence_penalty,
                  "As in the OpenAI API; 0 is none");
  verb.add_option("--frequency-penalty", params.frequency_penalty,
                  "As in the OpenAI API; 0 is none");
  for (CLI::Option* flag : {
           verb.add_option("--temperature", params.temperature,
                           "0 is greedy; 1 if only other flags are given"),
           verb.add_option("--top-k", params.top_k,
                           "Keep this many of the likeliest tokens"),
           verb.add_option("--top-p", params.top_p,
                           "Keep the likeliest tokens up to this probability"),
           verb.add_option(
               "--min-p", params.min_p,
               "Drop tokens below this part of the top probability"),
           verb.add_option("--seed", params.seed, "Makes sampling repeatable"),
       }) {
    flag->group(kSamplingGroup);
  }
}

CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "run", "Print one answer and its timings, or chat without --prompt");
  CLI::Option* model =
      verb.add_option("MODEL", options.launch.model, kModelHelp);
  CLI::Option* server = verb.add_option("--server", options.server,
                                        "A running server, in place of MODEL")
                            ->type_name("HOST:PORT")
                            ->excludes(model);
  AddApiKey(verb, options.launch.api_key, "The server's key");
  AddTlsCa(verb, options.launch.tls_ca)->needs(server);
  verb.add_option("--prompt", options.prompt, "The text to answer");
  verb.add_option("--system", options.system, "The chat's system message");
  verb.add_flag("--raw", options.raw,
                "Continue the text as it is, without the chat template")
      ->excludes("--system");
  AddGenerationFlags(verb, options.params);
  AddEngineFlags(verb, options.launch);
  for (CLI::Option* flag : verb.get_options()) {
    if (flag->get_group() == kEngineGroup) server->excludes(flag);
  }
  verb.callback([&verb, &options] {
    if (options.launch.model.empty() && options.server.empty()) {
      throw CLI::RequiredError("MODEL or --server");
    }
    const auto is_sampling = [](const CLI::Option* flag) {
      return flag->get_group() == kSamplingGroup && flag->count() > 0;
    };
    if (verb.get_options(is_sampling).empty()) options.params.temperature = 0;
  });
  return &verb;
}

CLI::App* AddStatus(CLI::App& app, StatusOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "status", "Show a server's workers, shards, caches and epoch");
  verb.add_option("--server", options.server, "The server to ask")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  AddApiKey(verb, options.api_key, "The server's key");
  AddTlsCa(verb, options.tls_ca);
  verb.add_flag("--json", options.json, "Print every figure, as JSON");
  return &verb;
}

CLI::App* AddBench(CLI::App& app, bench::Options& options) {
  CLI::App& verb = bench::AddVerb(app, options);
  AddApiKey(verb, options.api_key, "The server's key");
  AddTlsCa(verb, options.tls_ca);
  return &verb;
}

CLI::App* AddReplay(CLI::App& app, ReplayOptions& options) {
  CLI::App& verb = *app.add_subcommand("replay",
                                       "Run a routing trace through the expert "
                                       "cache, LRU and the optimal policy");
  verb.add_option("TRACE", options.trace, "A file from --trace-routing")
      ->required();
  verb.add_option("--cache-fraction", options.cache_fraction,
                  "The share of the experts that fit")
      ->capture_default_str();
  verb.add_flag("--json", options.json, "Print JSON");
  return &verb;
}

CLI::App* AddTokenize(CLI::App& app, TokenizeOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "tokenize", "Print the token ids of standard input as a JSON array");
  verb.add_option("MODEL", options.model, kModelHelp)->required();
  verb.add_flag("--no-special-tokens", options.no_special_tokens,
                "Do not add the model's own tokens, such as BOS");
  return &verb;
}

CLI::App* AddTemplate(CLI::App& app, std::string& path) {
  CLI::App& verb = *app.add_subcommand(
      "template",
      "Render a chat template with the JSON object on standard input");
  verb.add_option("--chat-template", path, "A Jinja template")
      ->type_name("FILE")
      ->required();
  return &verb;
}

int Main(int argc, char** argv) {
  CLI::App app("Serves mixture-of-experts models that are larger than memory.",
               "amoeba");
  app.formatter(std::make_shared<TerseHelp>());
  app.set_version_flag("--version", "amoeba " + BuildId());
  app.require_subcommand(0, 1);
  LaunchOptions serve_options;
  bool as_child = false;
  RunOptions run_options;
  StatusOptions status_options;
  bench::Options bench_options;
  ReplayOptions replay_options;
  TokenizeOptions tokenize_options;
  std::string template_path;
  const CLI::App* serve = AddServe(app, serve_options, as_child);
  const CLI::App* run = AddRun(app, run_options);
  const CLI::App* status = AddStatus(app, status_options);
  const CLI::App* measure = AddBench(app, bench_options);
  const CLI::App* replay = AddReplay(app, replay_options);
  const CLI::App* tokenize = AddTokenize(app, tokenize_options);
  const CLI::App* render = AddTemplate(app, template_path);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  absl::Status result;
  if (serve->parsed()) {
    result = Serve(serve_options, as_child);
  } else if (run->parsed()) {
    result = Run(run_options);
  } else if (status->parsed()) {
    result = ShowStatus(status_options);
  } else if (measure->parsed()) {
    result = Bench(bench_options);
  } else if (replay->parsed()) {
    result = Replay(replay_options);
  } else if (tokenize->parsed()) {
    result = Tokenize(tokenize_options);
  } else if (render->parsed()) {
    result = RenderTemplate(template_path);
  } else {
    std::cerr << app.help();
    return kUsageError;
  }
  if (!std::cout.flush()) {
    result = absl::DataLossError("cannot write to standard output");
  }
  if (result.ok()) return 0;
  std::cerr << "amoeba: " << result.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace amoeba::client

int main(int argc, char** argv) {
  amoeba::InitLogging(argv[0]);
  // If whoever started us ignores it, children's exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  return amoeba::client::Main(argc, argv);
}
