#include "worker/step_runner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "worker/check_plan.h"
#include "worker/kv_pool.h"
#include "worker/layers/attention.h"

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
constexpr int64_t kHostBytesPerVocabularyEntry = 16;

}  // namespace

Footprint StepRunner::Measure(const ModelSpec& spec, const Backend& backend) {
  int experts = 0;
  for (const LayerSpec& layer : spec.layers) {
    experts += static_cast<int>(layer.ffn.experts.size());
  }
  return {.max_positions = spec.max_positions,
          .experts = experts,
          .runtime = experts * kHostBytesPerExpert +
                     spec.vocab_size * kHostBytesPerVocabularyEntry,
          .dense_weights = DenseWeights::Bytes(spec),
          .expert_slot = ExpertCache::SlotBytes(spec),
          .kv_page = KvPageBytes(spec) + kHostBytesPerPage,
          .reader = WeightReader::StagingBytes(spec),
          .scratch = [&spec, &backend](int rows) {
            Arena arena;
            const Activations buffers(spec, rows, arena);
            return arena.used() + backend.StreamBytes(buffers.limits) +
                   buffers.logits.bytes() +
                   buffers.limits.expert_rows * kHostBytesPerExpertRow;
          }};
}

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(
    const ModelSpec& spec, const MemoryPlan& plan, WeightReader& reader,
    Backend& backend) {
  Arena counter;
  const OpLimits limits =
      Activations(spec, plan.max_batch_tokens, counter).limits;
  ABSL_ASSIGN_OR_RETURN(Buffer scratch, backend.Allocate(counter.used()));
  Arena arena(scratch.get());
  const Activations buffers(spec, plan.max_batch_tokens, arena);
  ABSL_ASSIGN_OR_RETURN(Buffer kv_pool,
                        backend.Allocate(plan.kv_pages * KvPageBytes(spec)));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                        backend.CreateStream(limits));
  ABSL_ASSIGN_OR_RETURN(
      DenseWeights weights,
      DenseWeights::Load(spec, reader, plan.reader_threads, backend, *stream));
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<ExpertCache> cache,
      ExpertCache::Create(
          spec, reader, backend,
          {.slots = plan.expert_slots, .reader_threads = plan.reader_threads}));
  return absl::WrapUnique(new StepRunner(
      spec, plan, std::move(scratch), buffers, std::move(kv_pool),
      std::move(weights), std::move(cache), std::move(stream)));
}

StepRunner::StepRunner(const ModelSpec& spec, const MemoryPlan& plan,
                       Buffer scratch, const Activations& buffers,
                       Buffer kv_pool, DenseWeights weights,
                       std::unique_ptr<ExpertCache> cache,
                       std::unique_ptr<Stream> stream)
    : spec_(spec),
      plan_(plan),
      scratch_(std::move(scratch)),
      buffers_(buffers),
      kv_pool_(std::move(kv_pool)),
      kv_(KvPagesByLayer(spec, kv_pool_.get())),
      weights_(std::move(weights)),
      cache_(std::move(cache)),
      stream_(std::move(stream)),
      ffn_(spec, buffers_, *cache_, *stream_),
      host_logits_(buffers.logits.size()) {}

absl::Status StepRunner::Run(const StepPlan& plan, const StepContext& context,
                             LogitsSink sink) {
  ABSL_RETURN_IF_ERROR(CheckPlan(plan, context.rank, spec_, plan_));
  FormBatch(plan);
  absl::Status status = RunLayers(plan, context);
  if (status.ok()) status = RunHead(plan, context, sink);
  status.Update(stream_->Synchronize());
  cache_->Quiesce();
  return status;
}

void StepRunner::FormBatch(const StepPlan& plan) {
  batch_.clear();
  tokens_.clear();
  logit_rows_.clear();
  for (const SequenceChunk& chunk : plan.chunks) {
    const auto first_row = static_cast<int32_t>(tokens_.size());
    batch_.push_back({first_row, static_cast<int32_t>(chunk.tokens.size()),
                      chunk.first_position, chunk.pages});
    tokens_.insert(tokens_.end(), chunk.tokens.begin(), chunk.tokens.end());
    for (const LogitRow& wanted : chunk.logit_rows) {
      logit_rows_.push_back(first_row + wanted.row);
    }
  }
}

// Leaves the rows that need logits at the top of the residual.
absl::Status StepRunner::RunLayers(const StepPlan& plan,
                                   const StepContext& context) {
  int rows = static_cast<int>(tokens_.size());
  if (rows > 0) {
    stream_->Embed(weights_.embedding, tokens_, spec_.embedding_scale,
                   buffers_.residual.Rows(0, rows));
  }
  const int layers = static_cast<int>(spec_.layers.size());
  for (int layer = 0; layer < layers; ++layer) {
    const LayerWeights& weights = weights_.layers[layer];
    if (rows > 0) {
      QueueAttention(spec_, layer, weights.attention, batch_, kv_[layer],
                     buffers_, *stream_);
    }
    // Once the last keys and values are stored, no other row matters.
    if (layer == layers - 1 && std::ssize(logit_rows_) < rows) {
      rows = static_cast<int>(logit_rows_.size());
      stream_->GatherRows(buffers_.residual, logit_rows_,
                          buffers_.normed.Rows(0, rows));
      std::swap(buffers_.residual, buffers_.normed);
    }
    ABSL_RETURN_IF_ERROR(
        ffn_.Run(layer, weights.ffn, rows, plan.rank_rows, context));
    ABSL_RETURN_IF_ERROR(context.on_progress());
  }
  return absl::OkStatus();
}

absl::Status StepRunner::RunHead(const StepPlan& plan,
                                 const StepContext& context, LogitsSink sink) {
  const Tensor<float> host = {host_logits_.data(), buffers_.logits.rows,
                              spec_.vocab_size};
  const auto compute_from = [&](int first) {
    const int rows =
        std::min(host.rows, static_cast<int>(logit_rows_.size()) - first);
    const Tensor<float> normed = buffers_.normed.Rows(0, rows);
    const Tensor<float> logits = buffers_.logits.Rows(0, rows);
    stream_->RmsNorm(buffers_.residual.Rows(first, rows), weights_.final_norm,
                     spec_.norm_epsilon, normed);
    stream_->MatMul(normed, std::array{Projection{weights_.head, logits}});
    stream_->Download(logits.data, std::as_writable_bytes(
                                       std::span(host.data, logits.size())));
    return stream_->Synchronize();
  };

  int index = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    for (const LogitRow& row : chunk.logit_rows) {
      if (index % host.rows == 0) {
        ABSL_RETURN_IF_ERROR(context.on_progress());
        ABSL_RETURN_IF_ERROR(compute_from(index));
      }
      const std::span<float> logits = host.RowSpan(index++ % host.rows);
      if (spec_.logit_scale != 1) {
        for (float& logit : logits) logit *= spec_.logit_scale;
      }
      ABSL_RETURN_IF_ERROR(sink(chunk, row, logits));
    }
  }
  return absl::OkStatus();
}

}  // namespace amoeba
