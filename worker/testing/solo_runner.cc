#include "worker/testing/solo_runner.h"

#include <glog/logging.h>

#include <utility>

#include "absl/status/status_macros.h"

namespace amoeba {

absl::StatusOr<SoloRunner> SoloRunner::Create(const ModelSpec& spec,
                                              const MemoryPlan& plan,
                                              std::unique_ptr<Backend> backend,
                                              Backend* miss_backend) {
  SoloRunner solo;
  solo.spec_ = &spec;
  for (const LayerSpec& layer : spec.layers) {
    solo.placement_.owners.emplace_back(layer.ffn.experts.size(), 0);
  }
  solo.backend_ = std::move(backend);
  ABSL_ASSIGN_OR_RETURN(solo.reader_, WeightReader::Open(spec, {}));
  ABSL_ASSIGN_OR_RETURN(solo.runner_,
                        StepRunner::Create(spec, plan, *solo.reader_,
                                           *solo.backend_, miss_backend));
  solo.runner_->cache().SetShard(solo.placement_, 0);
  return solo;
}

absl::StatusOr<SoloRunner::Logits> SoloRunner::Run(
    std::vector<SequenceChunk> chunks, const Observer& observer) {
  StepPlan plan = {.rank_rows = {0}, .chunks = std::move(chunks)};
  for (const SequenceChunk& chunk : plan.chunks) {
    plan.rank_rows[0] += static_cast<int32_t>(chunk.tokens.size());
    if (chunk.source.empty()) continue;
    plan.rank_source_rows.resize(1);
    plan.rank_source_rows[0] += chunk.source_length;
  }
  Logits all;
  runner_->forward().set_observer([&](int layer, std::string_view name,
                                      Tensor<const float> values,
                                      Stream& stream) {
    if (observer) observer(layer, name, values, stream);
    for (int row = 0; name == "logits" && row < values.rows; ++row) {
      all.push_back(Fetch(values.Rows(row, 1), stream));
      for (float& logit : all.back()) logit *= spec_->logit_scale;
    }
  });
  const auto go_on = [] { return absl::OkStatus(); };
  ABSL_RETURN_IF_ERROR(
      runner_->Run(plan, {0, placement_, nullptr, go_on}).status());
  return all;
}

SequenceChunk ChunkOf(std::span<const int32_t> tokens, int first, int end,
                      int first_page) {
  SequenceChunk chunk = {
      .first_position = first,
      .tokens = {tokens.begin() + first, tokens.begin() + end}};
  for (int i = 0; i < CeilDiv(end, kPageTokens); ++i) {
    chunk.pages.push_back(first_page + i);
  }
  for (int row = 0; row < end - first; ++row) chunk.logit_rows.push_back({row});
  return chunk;
}

SequenceChunk WithFixedState(SequenceChunk chunk, const ModelSpec& spec,
                             std::span<const int32_t> source, int first_page) {
  if (spec.encoder) {
    chunk.source_length = static_cast<int32_t>(source.size());
    if (chunk.first_position == 0)
      chunk.source.assign(source.begin(), source.end());
  }
  const int pages = PageLayout(spec).FixedPages(chunk.source_length);
  for (int i = 0; i < pages; ++i) chunk.fixed_pages.push_back(first_page + i);
  return chunk;
}

std::vector<float> Fetch(Tensor<const float> values, Stream& stream) {
  std::vector<float> host(values.size());
  stream.Download(values.data, std::as_writable_bytes(std::span(host)));
  const absl::Status status = stream.Synchronize();
  CHECK(status.ok()) << status;
  return host;
}

}  // namespace amoeba
