// The verbs that run a model: `serve`, `run` and `prepare`.
#ifndef AMOEBA_CLIENT_FLAGS_SERVING_H_
#define AMOEBA_CLIENT_FLAGS_SERVING_H_

#include <CLI/CLI.hpp>
#include <string>
#include <utility>
#include <vector>

#include <string_view>
#include "absl/strings/str_replace.h"
#include "base/sampling_params.h"
#include "client/command/verbs.h"
#include "client/flags/common.h"
#include "client/flags/engine.h"

namespace amoeba::client {

inline constexpr int kDefaultNewTokens = 1024;
inline constexpr const char* kSamplingGroup =
    "Sampling (greedy without any of these)";

inline void AddAccessFlags(CLI::App& verb, LaunchOptions& options) {
  const auto take = [&options](std::vector<std::string> keys) {
    std::erase(keys, "");
    if (keys.empty()) return;
    options.api_key = keys.front();
    options.other_api_keys.assign(keys.begin() + 1, keys.end());
  };
  verb.add_option_function<std::vector<std::string>>(
          "--api-key", take, "A key that clients may send; may be repeated")
      ->type_name("KEY")
      ->allow_extra_args(false)
      ->envname("AMOEBA_API_KEY");
  AddApiKeyFile(verb, "A file with a key on each line, in place of --api-key",
                take);
  verb.add_flag("--no-api-key", options.no_api_key,
                "Admit every client, even beyond loopback");
  verb.add_flag("--router-metrics", options.router_metrics,
                "Show the queue and the KV cache's use at /metrics without a "
                "key, for a router between replicas");
  verb.add_option("--allowed-origin", options.allowed_origins,
                  "Let web pages from here call the server, as in "
                  "http://localhost:3000, or * for all; may be repeated")
      ->type_name("ORIGIN")
      ->allow_extra_args(false)
      ->delimiter(',');
  verb.add_option("--allowed-host", options.allowed_hosts,
                  "A further name that a server on loopback answers to, such "
                  "as its proxy's; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->delimiter(',');
}

inline CLI::App* AddServe(CLI::App& app, LaunchOptions& options,
                          bool& as_child) {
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
  verb.add_option("--served-model-name", options.served_model_name,
                  "The name that clients ask for; by default MODEL")
      ->type_name("NAME")
      ->check([](const std::string& name) {
        return name.empty() ? "the name is empty" : "";
      });
  AddAccessFlags(verb, options);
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
                 "--tls-cert", "--chat-template", "--no-prefix-cache",
                 "--no-speculation", "--served-model-name", "--allowed-origin",
                 "--allowed-host", "--tensor-parallel-size",
                 "--pipeline-parallel-size", "--router-metrics");
  verb.add_option("--remote-workers", options.remote_workers,
                  "Start no worker here, and wait for this many to join")
      ->type_name("N")
      ->check(CLI::PositiveNumber.description(""))
      ->excludes("--join", "--workers", "--prefix-dir");
  AddTlsCa(verb, options.tls_ca)->needs("--join");
  verb.add_flag("--as-child", as_child,
                "Also print the checkpoint's path, and exit when the "
                "pipe on standard input closes");
  AddTuningFlags(verb, options);
  return &verb;
}

inline void AddGenerationFlags(CLI::App& verb, GenerationParams& params) {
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
  const auto add = [&verb](std::string_view name, auto& value,
                           const char* help) {
    return verb.add_option("--" + absl::StrReplaceAll(name, {{"_", "-"}}),
                           value, help);
  };
#define AMOEBA_PENALTY(type, name, usual, least, most, rule, help) \
  add(#name, params.name, help);
#define AMOEBA_FILTER(type, name, usual, least, most, rule, help) \
  add(#name, params.name, help)->group(kSamplingGroup);
  AMOEBA_SAMPLING_PENALTIES(AMOEBA_PENALTY)
  AMOEBA_SAMPLING_FILTERS(AMOEBA_FILTER)
#undef AMOEBA_PENALTY
#undef AMOEBA_FILTER
  add("seed", params.seed, "Makes sampling repeatable")->group(kSamplingGroup);
}

inline CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "run", "Print one answer and its timings, or chat without --prompt");
  CLI::Option* model =
      verb.add_option("MODEL", options.launch.model, kModelHelp);
  CLI::Option* server =
      verb.add_option("--server", options.server,
                      "A running server's HOST:PORT or URL, in place of MODEL")
          ->type_name("ADDRESS")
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

inline CLI::App* AddPrepare(CLI::App& app, LaunchOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "prepare",
      "Download a model, tune the kernels for it and, with --offload-dir, "
      "write a store");
  verb.add_option("MODEL", options.model, kModelHelp)->required();
  AddEngineFlags(verb, options);
  verb.add_option(
          "--calibration", options.calibration,
          "Quantise so that the model's answers to this text change least")
      ->type_name("FILE")
      ->check(CLI::ExistingFile)
      ->needs("--quantize");
  return &verb;
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_SERVING_H_
