// The flags of `bench`.
#ifndef AMOEBA_CLIENT_FLAGS_BENCH_H_
#define AMOEBA_CLIENT_FLAGS_BENCH_H_

#include <CLI/CLI.hpp>
#include <limits>
#include <string>

#include "client/command/bench/options.h"
#include "client/flags/common.h"

namespace amoeba::client {

inline CLI::App* AddBench(CLI::App& app, bench::Options& options) {
  CLI::App& verb = *app.add_subcommand(
      "bench", "Measure the throughput and latency of a running server");
  const auto add_count = [&](const char* name, auto& count, const char* help,
                             int most) {
    return verb.add_option(name, count, help)
        ->type_name("N")
        ->check(CLI::Range(1, most).description(""));
  };

  verb.add_option("--server", options.server,
                  "Amoeba's HOST:PORT, or the http:// or https:// address of "
                  "any OpenAI-compatible server")
      ->type_name("ADDRESS")
      ->capture_default_str();
  verb.add_option(
      "--model", options.model,
      "The model to ask for over HTTP; by default the first listed");

  CLI::Option* file =
      verb.add_option("--prompts-json", options.prompts_json,
                      "A JSON list, or JSON Lines, of {\"prompt\": TEXT} with "
                      "an optional \"max_new_tokens\"")
          ->type_name("FILE");
  verb.add_flag("--chat", options.chat, "Send each prompt as a user's turn")
      ->needs(file);
  add_count("--prompt-tokens", options.prompt_tokens,
            "Without a file, the length of each random prompt", 1 << 24)
      ->capture_default_str()
      ->excludes(file);
  add_count("--max-new-tokens", options.max_new_tokens,
            "The longest answer, unless the file says otherwise",
            std::numeric_limits<int>::max())
      ->capture_default_str();
  verb.add_flag("--ignore-eos", options.ignore_eos,
                "Go on past the model's end tokens, as random prompts do");
  add_count("--num-prompts", options.num_prompts,
            "Requests to send; by default the whole file, or 16 random prompts",
            bench::kMaxPrompts);

  add_count("--concurrency", options.concurrency,
            "The most requests that are open at once; by default 1, or 1024 "
            "with --request-rate",
            bench::kMaxConcurrency);
  verb.add_option("--request-rate", options.request_rate,
                  "Send this many requests a second, at random times")
      ->type_name("RATE");
  verb.add_option("--seed", options.seed, "For random prompts and times")
      ->type_name("N")
      ->capture_default_str();

  verb.add_flag("--json", options.json, "Print the report as JSON");
  verb.add_option("--output", options.output, "Also write the JSON report here")
      ->type_name("FILE");
  verb.add_option("--label", options.label,
                  "The run's name in plots; by default the server's address");
  AddApiKey(verb, options.api_key, "The server's key");
  AddTlsCa(verb, options.tls_ca);
  return &verb;
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_BENCH_H_
