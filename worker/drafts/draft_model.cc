#include "worker/drafts/draft_model.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "model/checkpoint/load_spec.h"
#include "model/protocol/step_plan.h"

namespace amoeba {
namespace {

// Models with one tokenizer still pad their vocabularies differently.
constexpr int kMostPadding = 512;

constexpr int kStepTokens = 128;
constexpr int kLeastContext = 1024;
constexpr int kMostContext = 32768;
// For all lanes, unless `kLeastContext` needs more.
constexpr int64_t kKvBytes = 256 << 20;
// Its experts get at most one of this many parts of the budget.
constexpr int kExpertShares = 4;
constexpr int kTransitSlots = 4;

absl::StatusOr<ModelSpec> LoadDraftModel(const std::filesystem::path& path,
                                         const ModelSpec& main) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, LoadSpec(path));
  if (spec.encoder || main.encoder)
    return absl::InvalidArgumentError(
        "an encoder-decoder cannot draft or be drafted for");
  if (std::abs(spec.vocab_size - main.vocab_size) > kMostPadding) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it has %d tokens, but the model has %d. They need the same tokenizer.",
        spec.vocab_size, main.vocab_size));
  }
  return spec;
}

absl::StatusOr<ModelSpec> LoadMtpLayer(const std::filesystem::path& path,
                                       ModelSpec& main) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, LoadPredictor(path));
  if (spec.hidden != main.hidden || spec.vocab_size != main.vocab_size ||
      main.streams || main.encoder) {
    return absl::InvalidArgumentError("its MTP layer belongs to another model");
  }
  spec.embedding = main.embedding;
  spec.head = main.head;
  main.keeps_states = true;
  return spec;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ModelSpec>> LoadDrafter(
    const DrafterChoice& choice, ModelSpec& main) {
  const auto& [path, mtp] = choice;
  if (path.empty()) return nullptr;
  ABSL_ASSIGN_OR_RETURN(
      ModelSpec spec,
      mtp ? LoadMtpLayer(path, main) : LoadDraftModel(path, main),
      _.SetPrepend() << (mtp ? "--mtp with " : "--draft-model ") << path
                     << ": ");
  spec.kv_type = main.kv_type;
  return std::make_shared<ModelSpec>(std::move(spec));
}

int LanePages(const PageLayout& layout, int context) {
  return static_cast<int>(layout.groups.size()) *
             CeilDiv(context, kPageTokens) +
         3 * layout.state_pages;
}

MemoryPlan PlanDrafter(const Footprint& drafter, const MemoryRequest& request) {
  const auto pages = [&](int context) {
    return kDrafterLanes * LanePages(drafter.layout, context);
  };
  int context = kMostContext;
  while (context > kLeastContext && pages(context) * drafter.kv_page > kKvBytes)
    context /= 2;
  context =
      std::min({context, drafter.max_positions,
                request.max_seq_length > 0 ? request.max_seq_length : context});
  const int64_t budget =
      drafter.host ? request.device_budget_bytes : request.budget_bytes;
  const auto slots = static_cast<int>(std::clamp<int64_t>(
      budget / kExpertShares / std::max<int64_t>(drafter.expert_slot, 1), 1,
      std::max(drafter.experts, 1)));
  return {.max_seq_length = context,
          .max_batch_tokens = kStepTokens,
          .kv_pages = pages(context),
          .expert_slots = slots,
          .reader_threads = 2,
          .host_slots = std::min(slots, kTransitSlots),
          .prefetch = request.prefetch};
}

void AddDrafter(const Footprint& drafter, const MemoryRequest& request,
                Footprint& main) {
  const MemoryPlan plan = PlanDrafter(drafter, request);
  const int64_t host = HostUsage(drafter, plan).total();
  main.dense_weights += main.host ? DeviceUsage(drafter, plan).total() : host;
  if (main.host) main.host->runtime += host;
}

}  // namespace amoeba
