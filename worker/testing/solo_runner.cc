#include "worker/testing/solo_runner.h"

#include <glog/logging.h>

#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"

namespace amoeba {

absl::StatusOr<SoloRunner> SoloRunner::Create(const ModelSpec& spec,
                                              const MemoryPlan& plan,
                                              std::unique_ptr<Backend> backend,
                                              Backend* miss_backend) {
  SoloRunner solo;
  solo.spec_ = &spec;
  solo.max_seq_length_ = plan.max_seq_length;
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
  const absl::Status status = Sample(std::move(chunks)).status();
  runner_->forward().set_observer({});
  ABSL_RETURN_IF_ERROR(status);
  return all;
}

absl::StatusOr<std::vector<SampledToken>> SoloRunner::Sample(
    std::vector<SequenceChunk> chunks) {
  StepPlan plan = {.rank_rows = {0}, .chunks = std::move(chunks)};
  for (const SequenceChunk& chunk : plan.chunks) {
    plan.rank_rows[0] += static_cast<int32_t>(chunk.tokens.size());
    if (chunk.source.empty()) continue;
    plan.rank_source_rows.resize(1);
    plan.rank_source_rows[0] += chunk.source_length;
  }
  const auto go_on = [] { return absl::OkStatus(); };
  return runner_->Run(plan, {0, placement_, nullptr, go_on});
}

int SoloRunner::PagesEach(const ModelSpec& spec, int max_seq_length) {
  PageLayout layout(spec);
  for (PageLayout::Group& group : layout.groups) group.window = 0;
  return layout.SequencePages(max_seq_length,
                              spec.encoder ? max_seq_length : 0);
}

SequenceChunk SoloRunner::Chunk(std::span<const int32_t> tokens, int first,
                                int end, std::span<const int32_t> source,
                                int sequence) {
  const PageLayout layout(*spec_);
  int next_page = sequence * PagesEach(*spec_, max_seq_length_);
  const auto take = [&](int count) {
    std::vector<int32_t> pages(count);
    std::iota(pages.begin(), pages.end(),
              std::exchange(next_page, next_page + count));
    return pages;
  };
  SequenceChunk chunk = {
      .first_position = first,
      .tokens = {tokens.begin() + first, tokens.begin() + end}};
  for (int row = 0; row < end - first; ++row) chunk.logit_rows.push_back({row});
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    chunk.pages.push_back(take(CeilDiv(max_seq_length_, kPageTokens)));
  }
  if (spec_->encoder) {
    chunk.source_length = static_cast<int32_t>(source.size());
    chunk.source_pages = take(CeilDiv(chunk.source_length, kPageTokens));
    if (first == 0) chunk.source.assign(source.begin(), source.end());
  }
  if (layout.state_pages > 0) {
    const std::vector<int32_t> sets[] = {take(layout.state_pages),
                                         take(layout.state_pages)};
    const int turn = chunks_[sequence]++ % 2;
    if (first > 0) chunk.state = sets[turn];
    chunk.next_states = {{end - first, sets[1 - turn]}};
  }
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
