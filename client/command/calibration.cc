#include "client/command/calibration.h"

#include <algorithm>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/access.h"
#include "base/checksum.h"
#include "base/file.h"
#include "client/command/launcher.h"
#include "client/command/typed_text.h"
#include "coordinator/text/tokenizer.h"
#include "model/checkpoint/load_spec.h"
#include "model/checkpoint/store_layout.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxTextBytes = int64_t{4} << 20;
constexpr int kChunkTokens = 512;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxTextBytes));
  ABSL_ASSIGN_OR_RETURN(std::string text, PlainText(bytes, path));
  absl::StripLeadingAsciiWhitespace(&text);
  if (text.empty()) return absl::InvalidArgumentError(path + " has no text");
  return text;
}

// One chunk at a time, so that the sums are added in one order. Asking for
// scores takes every token through the last layer's experts too.
absl::Status Feed(const Client& client, std::span<const int32_t> start,
                  std::span<const int32_t> tokens) {
  ABSL_ASSIGN_OR_RETURN(const ServerStatus server, client.GetStatus());
  const auto room = static_cast<size_t>(std::max<int64_t>(
      std::min(kChunkTokens, server.max_seq_length - 1) - std::ssize(start),
      1));
  while (!tokens.empty()) {
    const std::span chunk = tokens.first(std::min(room, tokens.size()));
    tokens = tokens.subspan(chunk.size());
    std::vector<int32_t> prompt(start.begin(), start.end());
    prompt.insert(prompt.end(), chunk.begin(), chunk.end());
    ABSL_RETURN_IF_ERROR(
        client
            .Generate({Prompt(std::move(prompt))},
                      {.max_new_tokens = 1, .prompt_logprobs = true})
            .status());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Calibration> PlanCalibration(const fs::path& model,
                                            LaunchOptions options) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(model));
  if (spec.encoder || !IsFitted(options.quantize)) {
    return absl::InvalidArgumentError(
        "--calibration needs --quantize from 2 to 6, and a model without an "
        "encoder");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(options.calibration));
  ABSL_ASSIGN_OR_RETURN(const TextModel words, LoadTextModel(model));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> start,
                        words.tokenizer->Encode("", true));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                        words.tokenizer->Encode(text, false));

  options.model = model;
  options.offload_dirs.clear();
  options.draft_model.reset();
  options.mtp = false;
  options.quantize = 0;
  options.device = "cpu";
  options.workers = options.tensor_parallel_size =
      options.pipeline_parallel_size = 1;
  options.max_seq_length = options.max_seq_length.value_or(
      std::min(kChunkTokens + 1, spec.max_positions));
  options.prefix_cache = options.speculation = false;
  const auto run = [=](const fs::path& sums) -> absl::Status {
    std::cerr << "Calibrating on " << tokens.size() << " tokens.\n";
    ABSL_ASSIGN_OR_RETURN(LaunchPlan plan, PlanPrivateLaunch(options));
    plan.workers.front().argv.push_back("--importance=" + sums.string());
    Launcher launcher(std::move(plan));
    return launcher.Supervise(
        [&] { return Feed(launcher.client(), start, tokens); });
  };
  return Calibration{absl::StrCat(absl::Hex(Checksum::Of(text))), run};
}

}  // namespace amoeba::client
