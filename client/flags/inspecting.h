// The small verbs that look at a server, a trace, a tokenizer or a template.
#ifndef AMOEBA_CLIENT_FLAGS_INSPECTING_H_
#define AMOEBA_CLIENT_FLAGS_INSPECTING_H_

#include <CLI/CLI.hpp>
#include <string>

#include "client/command/verbs.h"
#include "client/flags/common.h"

namespace amoeba::client {

inline CLI::App* AddStatus(CLI::App& app, StatusOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "status", "Show a server's workers, shards, caches and epoch");
  verb.add_option("--server", options.server, "The server's HOST:PORT or URL")
      ->type_name("ADDRESS")
      ->capture_default_str();
  AddApiKey(verb, options.api_key, "The server's key");
  AddTlsCa(verb, options.tls_ca);
  verb.add_flag("--json", options.json, "Print every figure, as JSON");
  return &verb;
}

inline CLI::App* AddReplay(CLI::App& app, ReplayOptions& options) {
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

inline CLI::App* AddTokenize(CLI::App& app, TokenizeOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "tokenize", "Print the token ids of standard input as a JSON array");
  verb.add_option("MODEL", options.model, kModelHelp)->required();
  verb.add_flag("--no-special-tokens", options.no_special_tokens,
                "Do not add the model's own tokens, such as BOS");
  return &verb;
}

inline CLI::App* AddTemplate(CLI::App& app, std::string& path) {
  CLI::App& verb = *app.add_subcommand(
      "template",
      "Render a chat template with the JSON object on standard input");
  verb.add_option("--chat-template", path, "A Jinja template")
      ->type_name("FILE")
      ->required();
  return &verb;
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_INSPECTING_H_
