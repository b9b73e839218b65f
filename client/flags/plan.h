// The flags of `plan`.
#ifndef AMOEBA_CLIENT_FLAGS_PLAN_H_
#define AMOEBA_CLIENT_FLAGS_PLAN_H_

#include <CLI/CLI.hpp>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/command/verbs.h"
#include "client/flags/common.h"
#include "client/flags/engine.h"

namespace amoeba::client {

// Unlike CLI::Range, it refuses "nan".
inline CLI::Validator NumberWithin(double least, double most) {
  return {
      [least, most](const std::string& text) {
        double value = 0;
        return absl::SimpleAtod(text, &value) && value >= least && value <= most
                   ? ""
                   : absl::StrCat("\"", text, "\" is not a bare number from ",
                                  least, " to ", most);
      },
      ""};
}

inline CLI::App* AddPlan(CLI::App& app, PlanOptions& options) {
  CLI::App& verb = *app.add_subcommand(
      "plan", "Show what would fit where, and how fast it would run");
  verb.add_option("MODEL", options.launch.model,
                  absl::StrCat(kModelHelp, "; its config.json will do"))
      ->required();
  verb.add_flag("--json", options.json, "Print JSON");
  const auto add = [&](const std::string& name, const char* type,
                       const char* help) {
    return verb.add_option("--" + name, options.launch.question[name], help)
        ->type_name(type);
  };
  add("weight-type", "TYPE", "Plan as if the weights had this, such as Q4_K");
  const CLI::Range tokens(1, 1 << 24);
  add("prompt-tokens", "N", "The prompt to estimate for; by default 512")
      ->check(tokens);
  add("new-tokens", "N", "Its answer; by default 128")->check(tokens);
  add("streams", "N", "For comparing layouts under load; by default 16")
      ->check(CLI::Range(1, 1 << 16));
  CLI::Option* hit_rate =
      add("hit-rate", "FRACTION",
          "Of the expert cache, in decoding; by default the share that fits")
          ->check(NumberWithin(0, 1));
  add("trace", "FILE", "Take the hit rate from this routing trace")
      ->excludes(hit_rate);

  constexpr const char* kGroup = "Another machine (by default, this one)";
  verb.add_option("--gpus", options.launch.described_gpus,
                  "Equal GPUs, which share --device-memory")
      ->type_name("N")
      ->check(CLI::Range(1, kMaxLocalWorkers))
      ->group(kGroup);
  for (CLI::Option* rate : {
           add("memory-bandwidth", "GB/s",
               "Of the memory that a worker computes in"),
           add("arithmetic-rate", "TOPS",
               "A worker's, with two operations to a multiply-add"),
           add("disk-bandwidth", "GB/s", "For all workers together"),
           add("pcie-bandwidth", "GB/s", "From the host to each GPU"),
           add("network-bandwidth", "GB/s", "From a worker to the others"),
           add("network-latency", "MS", "The same, one way"),
       }) {
    rate->check(NumberWithin(0.001, 100000))->group(kGroup);
  }
  AddEngineFlags(verb, options.launch);
  verb.remove_option(verb.get_option("--trace-routing"));
  verb.remove_option(verb.get_option("--chat-template"));
  return &verb;
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_FLAGS_PLAN_H_
