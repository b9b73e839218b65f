#ifndef AMOEBA_CLIENT_COMMAND_BENCH_OPTIONS_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace amoeba::client::bench {

inline constexpr int kMaxPrompts = 1'000'000;
// Each open request has a thread.
inline constexpr int kMaxConcurrency = 1024;
inline constexpr int kDefaultSyntheticPrompts = 16;

// The flags of `amoeba bench`, which client/flags/bench.h explains.
struct Options {
  std::string server = "127.0.0.1:50051";
  std::string api_key;
  std::string tls_ca;
  std::string model;

  std::optional<std::string> prompts_json;
  bool chat = false;
  int prompt_tokens = 128;
  int max_new_tokens = 128;
  bool ignore_eos = false;
  std::optional<int> num_prompts;

  std::optional<int> concurrency;
  std::optional<double> request_rate;
  uint64_t seed = 0;

  bool json = false;
  std::optional<std::string> output;
  std::optional<std::string> label;
};

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_OPTIONS_H_
