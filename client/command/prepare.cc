#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/access.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "cache/store/store_writer.h"
#include "client/command/calibration.h"
#include "client/command/hub/hub.h"
#include "client/command/launcher.h"
#include "client/command/loading_bar.h"
#include "client/command/offload_folder.h"
#include "client/command/verbs.h"
#include "coordinator/text/tokenizer.h"
#include "model/checkpoint/load_spec.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

// Longer prompts and larger batches than these run in parts, by default.
constexpr int kLongestPrompt = 4096;
constexpr int kLargestBatch = 64;
// The server refuses a request with more prompts.
constexpr int kMostPrompts = 1024;

// Writes the store in `folder`, or without one checks the store `model`.
absl::StatusOr<fs::path> MakeWhole(const fs::path& model,
                                   const std::optional<fs::path>& folder,
                                   const LaunchOptions& options) {
  Calibration calibration;
  if (!options.calibration.empty()) {
    ABSL_ASSIGN_OR_RETURN(calibration, PlanCalibration(model, options));
  }
  // A limit on the size of files is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  LoadingBar bar("Preparing ");
  const StoreOptions how = {
      .bits = options.quantize,
      // Two at least, so that the disk works while a matrix is converted.
      .threads = options.threads.value_or(std::max(UsableCores(), 2)),
      .on_progress = [&bar](float share) { bar.Show(share); }};
  ABSL_ASSIGN_OR_RETURN(
      const PreparedStore store,
      folder ? PrepareStore(model, options.model, *folder, how, calibration)
             : CheckStore(model, how));
  bar.Erase();
  std::cerr << "The store is whole: " << FormatSize(store.bytes)
            << " of weights, " << FormatSize(store.bytes_written)
            << " of them written now.\n";
  return store.path;
}

// Returns the path of the first store, or `model` if there is to be none.
absl::StatusOr<fs::path> Store(const fs::path& model,
                               const LaunchOptions& options) {
  if (options.offload_dirs.empty())
    return IsStore(model) ? MakeWhole(model, std::nullopt, options) : model;
  if (IsStore(model)) {
    return absl::InvalidArgumentError(
        model.string() +
        " is a store already. Leave out --offload-dir to check it, or name its "
        "source.");
  }
  for (const std::string& folder : options.offload_dirs)
    ABSL_RETURN_IF_ERROR(MakeFolder("--offload-dir", folder, model));
  std::vector<fs::path> stores;
  for (const std::string& folder : options.offload_dirs) {
    ABSL_ASSIGN_OR_RETURN(stores.emplace_back(),
                          MakeWhole(model, folder, options));
  }
  return stores.front();
}

// A kernel is tuned when it first meets a product, whose rows count in powers
// of two. So this sends prompts and batches of each such size.
absl::Status MeetEveryShape(const Client& client, const LaunchOptions& options,
                            int vocab_size) {
  ABSL_ASSIGN_OR_RETURN(const ServerStatus server, client.GetStatus());
  GenerationParams params = {.max_new_tokens = 2, .ignore_eos = true};
  if (const absl::StatusOr<TextModel> text = LoadTextModel(options.model);
      text.ok() && !text->languages.empty()) {
    params.target_language = text->languages.begin()->first;
  }
  std::minstd_rand random;
  const auto send = [&](int count, int length) {
    std::vector<Prompt> prompts;
    for (int i = 0; i < count; ++i) {
      std::vector<int32_t> tokens(length);
      for (int32_t& token : tokens) token = random() % vocab_size;
      prompts.emplace_back(std::move(tokens));
    }
    return client.Generate(prompts, params).status();
  };
  const int longest =
      std::min(options.max_batch_tokens.value_or(kLongestPrompt),
               server.max_seq_length - *params.max_new_tokens);
  for (int length = 1; length <= longest; length *= 2) {
    ABSL_RETURN_IF_ERROR(send(1, length));
  }
  const int largest =
      std::min(options.max_batch_size.value_or(kLargestBatch), kMostPrompts);
  for (int count = 2; count <= largest; count *= 2) {
    ABSL_RETURN_IF_ERROR(send(count, 1));
  }
  return absl::OkStatus();
}

absl::Status Tune(const fs::path& model, LaunchOptions options) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(model));
  options.model = model;
  // Random prompts must not become the hot set.
  options.offload_dirs.clear();
  options.quantize = 0;
  ABSL_ASSIGN_OR_RETURN(LaunchPlan plan, PlanPrivateLaunch(options));
  if (!plan.on_gpus) {
    std::cerr << "There is nothing to tune: only GPU kernels have choices.\n";
    return absl::OkStatus();
  }
  Launcher launcher(std::move(plan));
  ABSL_RETURN_IF_ERROR(launcher.Supervise([&] {
    return MeetEveryShape(launcher.client(), options, spec.vocab_size);
  }));
  std::cerr << "The kernels are tuned.\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status Prepare(const LaunchOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const fs::path source,
                        ResolveModel(options.model, ModelFiles::kWithWeights));
  ABSL_ASSIGN_OR_RETURN(const fs::path model, Store(source, options));
  ABSL_RETURN_IF_ERROR(Tune(model, options));
  std::cout << model.string() << '\n';
  return absl::OkStatus();
}

}  // namespace amoeba::client
