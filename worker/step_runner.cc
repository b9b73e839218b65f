#include "worker/step_runner.h"

#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "cache/tiers/device_cache.h"
#include "worker/check_plan.h"

namespace amoeba {
namespace {

// Host memory that grows with the step: for each (row, expert), the lists of
// the dispatch and the back end, with room for their doubling.
constexpr int64_t kHostBytesPerExpertRow = 256;
// The spec's and the cache's entries for an expert, and its counts in messages.
constexpr int64_t kHostBytesPerExpert = 1024;
// Page tables and token histories, in a plan and in its message.
constexpr int64_t kHostBytesPerPage = 16 * kPageTokens;
// The sampler's working copies.
constexpr int64_t kHostBytesPerVocabularyEntry = 24;

}  // namespace

Footprint StepRunner::Measure(const ModelSpec& spec, const Backend& backend,
                              const Backend* miss_backend) {
  int experts = 0;
  for (const LayerSpec& layer : spec.layers) {
    experts += static_cast<int>(layer.ffn.experts.size());
  }
  const auto device_scratch = [&spec, &backend](int rows) {
    Arena arena;
    const Activations buffers(spec, rows, arena);
    return arena.used() + backend.StreamBytes(buffers.limits);
  };
  HostFootprint host = {
      .runtime = experts * kHostBytesPerExpert +
                 spec.vocab_size * kHostBytesPerVocabularyEntry,
      .kv_page = kHostBytesPerPage,
      .scratch = [&spec](int rows) {
        Arena arena;
        const Activations buffers(spec, rows, arena);
        // The host may copy the logits, and makes the rows' positions.
        return buffers.logits.bytes() + buffers.residual.bytes() +
               buffers.limits.expert_rows * kHostBytesPerExpertRow;
      }};
  const PageLayout pages(spec);
  Footprint footprint = {
      .max_positions = spec.max_positions,
      .experts = experts,
      .dense_weights = DenseWeights::Bytes(spec),
      .expert_slot = ExpertCache::SlotBytes(spec, backend.packs_in_place()),
      .kv_page = pages.page_bytes,
      .layout = pages,
      .has_encoder = spec.encoder.has_value(),
      .reader = WeightReader::StagingBytes(spec),
      .scratch = device_scratch};
  if (!backend.device_memory()) {
    footprint.runtime = host.runtime;
    footprint.kv_page += host.kv_page;
    footprint.scratch = [device_scratch, host](int rows) {
      return device_scratch(rows) + host.scratch(rows);
    };
    return footprint;
  }
  // The stream is for the cache's copies.
  footprint.runtime =
      backend.StreamBytes({}) + DeviceRouting::DeviceBytes(spec);
  footprint.reader += DenseWeights::PinnedBytes(spec);
  if (miss_backend != nullptr && SplitMisses::HasWork(spec, *miss_backend)) {
    footprint.runtime += SplitMisses::DeviceBytes(spec);
    host.runtime += SplitMisses::HostBytes(spec, *miss_backend);
  }
  footprint.host = std::move(host);
  return footprint;
}

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(
    const ModelSpec& spec, const MemoryPlan& plan, WeightReader& reader,
    Backend& backend, Backend* miss_backend, const StepRunner* main) {
  Arena counter;
  const OpLimits limits =
      Activations(spec, plan.max_batch_tokens, counter).limits;
  ABSL_ASSIGN_OR_RETURN(Buffer scratch, backend.Allocate(counter.used()));
  Arena arena(scratch.get());
  const Activations buffers(spec, plan.max_batch_tokens, arena);
  ABSL_ASSIGN_OR_RETURN(
      Buffer kv_pool,
      backend.Allocate(plan.kv_pages * PageLayout(spec).page_bytes));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                        main != nullptr
                            ? backend.CreateStreamBeside(*main->stream_, limits)
                            : backend.CreateStream(limits));
  ABSL_ASSIGN_OR_RETURN(
      DenseWeights weights,
      DenseWeights::Load(spec, reader, plan.reader_threads, backend, *stream));
  if (spec.predictor && !spec.predictor->owns_vocabulary) {
    const ModelSpec& own = main->spec_;
    weights.Share(spec.embedding, main->weights_.matrix(own.embedding));
    if (spec.head && own.head)
      weights.Share(*spec.head, main->weights_.matrix(*own.head));
  }
  const bool tiered = backend.device_memory().has_value();
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<ExpertCache> cache,
      ExpertCache::Create(
          spec, reader, backend,
          {.slots = tiered ? plan.host_slots
                           : SlotsBeside(Measure(spec, backend), plan, 0),
           .reader_threads = plan.reader_threads,
           .prefetch = plan.prefetch}));
  std::unique_ptr<DeviceRouting> routing;
  std::unique_ptr<SplitMisses> split;
  if (tiered) {
    ABSL_ASSIGN_OR_RETURN(
        std::unique_ptr<DeviceCache> on_device,
        DeviceCache::Create(spec, std::move(cache), backend, *stream,
                            plan.expert_slots, plan.prefetch));
    ABSL_ASSIGN_OR_RETURN(
        routing,
        DeviceRouting::Create(spec, weights, *on_device, backend, *stream));
    if (miss_backend != nullptr && SplitMisses::HasWork(spec, *miss_backend)) {
      ABSL_ASSIGN_OR_RETURN(
          split, SplitMisses::Create(spec, *on_device, backend, *stream,
                                     *miss_backend));
    }
    cache = std::move(on_device);
  }
  return absl::WrapUnique(
      new StepRunner(spec, plan, std::move(scratch), buffers,
                     std::move(kv_pool), std::move(weights), std::move(stream),
                     std::move(cache), std::move(routing), std::move(split)));
}

StepRunner::StepRunner(const ModelSpec& spec, const MemoryPlan& plan,
                       Buffer scratch, const Activations& buffers,
                       Buffer kv_pool, DenseWeights weights,
                       std::unique_ptr<Stream> stream,
                       std::unique_ptr<ExpertCache> cache,
                       std::unique_ptr<DeviceRouting> routing,
                       std::unique_ptr<SplitMisses> split)
    : spec_(spec),
      pages_(spec),
      plan_(plan),
      scratch_(std::move(scratch)),
      buffers_(buffers),
      kv_pool_(std::move(kv_pool)),
      weights_(std::move(weights)),
      weight_bytes_(DenseWeights::Bytes(spec)),
      stream_(std::move(stream)),
      cache_(std::move(cache)),
      routing_(std::move(routing)),
      split_(std::move(split)),
      forward_({spec, weights_, buffers_, *stream_}, kv_pool_.get(), *cache_) {
  forward_.ffn().UseDevice(routing_.get(), split_.get());
}

absl::StatusOr<std::vector<SampledToken>> StepRunner::Run(
    const StepPlan& plan, const StepContext& context) {
  ABSL_RETURN_IF_ERROR(CheckPlan(plan, context.rank, spec_, pages_, plan_));
  absl::StatusOr<std::vector<SampledToken>> samples =
      forward_.Run(plan, context);
  stream_->ExpectRepeats(false);
  if (samples.ok()) stream_->Tune(weights_.data(), weight_bytes_);
  const absl::Status drained = stream_->Synchronize();
  cache_->Quiesce();
  ABSL_RETURN_IF_ERROR(drained);  // It is the cause of any other error.
  return samples;
}

}  // namespace amoeba
