#include "worker/drafts/draft_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "worker/drafts/draft_model.h"

namespace amoeba {
namespace {

// A draft ends once the drafter itself finds it this unlikely.
constexpr float kLeastConfidence = 0.25f;

int64_t MicrosSince(absl::Time start) {
  return absl::ToInt64Microseconds(absl::Now() - start);
}

// The chunk's tokens but for wrong guesses, and then the one that follows them.
std::vector<int32_t> CertainTokens(const SequenceChunk& chunk,
                                   std::span<const SampledToken> samples,
                                   int32_t next_token) {
  std::vector<int32_t> tokens = chunk.tokens;
  tokens.push_back(next_token);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (chunk.logit_rows[i].forced_token) continue;
    const size_t next = chunk.logit_rows[i].row + 1;
    if (std::exchange(tokens[next], samples[i].token) == samples[i].token)
      continue;
    tokens.resize(next + 1);
    break;
  }
  return tokens;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DraftRunner>> DraftRunner::Create(
    const ModelSpec& spec, const MemoryPlan& plan,
    std::unique_ptr<WeightReader> reader, Backend& backend,
    const StepRunner& main) {
  auto drafter = absl::WrapUnique(new DraftRunner(spec, main));
  for (const LayerSpec& layer : spec.layers)
    drafter->placement_.owners.emplace_back(layer.ffn.experts.size(), 0);
  drafter->reader_ = std::move(reader);
  ABSL_ASSIGN_OR_RETURN(drafter->runner_,
                        StepRunner::Create(spec, plan, *drafter->reader_,
                                           backend, nullptr, &main));
  drafter->runner_->cache().SetShard(drafter->placement_, 0);
  return drafter;
}

absl::Status DraftRunner::Run(const StepPlan& plan, Progress on_progress,
                              StepResult& result) {
  const absl::Time start = absl::Now();
  std::span<const SampledToken> samples = result.samples;
  int next_row = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    const auto own_samples = samples.first(chunk.logit_rows.size());
    samples = samples.subspan(own_samples.size());
    const int first_row = std::exchange(
        next_row, next_row + static_cast<int>(chunk.tokens.size()));
    if (!chunk.draft_order) continue;
    const DraftOrder& order = *chunk.draft_order;
    std::vector<int32_t> tokens =
        CertainTokens(chunk, own_samples, order.next_token);
    int64_t position = chunk.first_position;
    Tensor<const float> states = {};
    if (spec_.predictor) {
      states = main_.buffers().states.Rows(first_row,
                                           static_cast<int>(tokens.size()) - 1);
    } else {
      tokens.insert(tokens.begin(), order.lead.begin(), order.lead.end());
      position -= std::ssize(order.lead);
    }
    const int most = std::clamp(
        order.most_tokens, 0,
        std::min(kMaxDraftTokens, runner_->plan().max_seq_length / 2));
    Lane& lane = LaneOf(order.sequence);
    Extend(lane, position, tokens, most);
    // A draft model can catch up later, but the states last for only this step.
    if (most > 0 || spec_.predictor) {
      ABSL_RETURN_IF_ERROR(Draft(lane, states, most, on_progress, result));
    }
  }
  result.draft_micros = MicrosSince(start);
  return absl::OkStatus();
}

DraftRunner::Lane& DraftRunner::LaneOf(int64_t sequence) {
  auto* lane = std::ranges::find(lanes_, sequence, &Lane::sequence);
  if (lane == lanes_.end()) {
    lane = std::ranges::min_element(lanes_, {}, &Lane::used_at);
    *lane = {.sequence = sequence};
  }
  lane->used_at = ++uses_;
  return *lane;
}

void DraftRunner::Extend(Lane& lane, int64_t position,
                         std::span<const int32_t> tokens, int room) {
  const bool has_all_states =
      !spec_.predictor || lane.computed == std::ssize(lane.tokens);
  if (lane.resumes_at != position || !has_all_states) {
    lane.tokens.clear();
    lane.computed = 0;
  }
  lane.resumes_at = position + std::ssize(tokens) - 1;
  // The lane has the first already. For an MTP layer, it has no state.
  if (spec_.predictor || !lane.tokens.empty()) tokens = tokens.subspan(1);
  for (const int32_t token : tokens)
    lane.tokens.push_back(token >= 0 && token < spec_.vocab_size ? token : 0);

  const int context = runner_->plan().max_seq_length;
  if (std::ssize(lane.tokens) + room <= context) return;
  const int64_t kept = std::min<int64_t>(
      CeilDiv(context, 2),
      spec_.predictor ? std::ssize(tokens) : std::ssize(lane.tokens));
  lane.tokens.erase(lane.tokens.begin(), lane.tokens.end() - kept);
  lane.computed = 0;
}

absl::Status DraftRunner::Draft(Lane& lane, Tensor<const float> states,
                                int most, Progress on_progress,
                                StepResult& result) {
  StepContext context = {0, placement_, nullptr, on_progress};
  const auto end = static_cast<int>(lane.tokens.size());
  const bool catches_up = end - lane.computed > 1 + kMaxDraftTokens;
  const absl::Time start = absl::Now();
  std::vector<SampledToken> next;
  while (lane.computed < end) {
    const int left = end - lane.computed;
    const int rows = std::min(left, runner_->plan().max_batch_tokens);
    if (spec_.predictor) context.states = states.Rows(states.rows - left, rows);
    ABSL_ASSIGN_OR_RETURN(
        next, Pass(lane, lane.computed,
                   std::span(lane.tokens).subspan(lane.computed, rows),
                   lane.state, most > 0 && rows == left, context));
    lane.computed += rows;
  }
  if (next.empty()) return absl::OkStatus();

  std::vector<DraftedToken>& draft =
      result.drafts.emplace_back(lane.sequence).tokens;
  context.states = runner_->buffers().normed.Rows(0, 1);
  int state = lane.state;
  float confidence = 1;
  while (next[0].token >= 0 && next[0].token < main_.spec().vocab_size) {
    const auto [token, own] =
        draft.emplace_back(next[0].token, std::exp(next[0].logprob));
    confidence *= own;
    const auto drafted = static_cast<int>(draft.size());
    if (drafted == most || confidence < kLeastConfidence) break;
    ABSL_ASSIGN_OR_RETURN(
        next, Pass(lane, end + drafted - 1, {&token, 1}, state, true, context));
  }
  if (!catches_up && !draft.empty())
    result.draft_token_micros = MicrosSince(start) / std::ssize(draft);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SampledToken>> DraftRunner::Pass(
    const Lane& lane, int position, std::span<const int32_t> tokens, int& state,
    bool samples, const StepContext& context) {
  const int longest = runner_->plan().max_seq_length;
  const auto rows = static_cast<int32_t>(tokens.size());
  int first =
      static_cast<int>(&lane - lanes_.data()) * LanePages(layout_, longest);
  const auto pages = [&](int skipped, int count) {
    std::vector<int32_t> ids(count);
    std::iota(ids.begin(), ids.end(), first + skipped);
    return ids;
  };
  SequenceChunk chunk = {.first_position = position,
                         .tokens = {tokens.begin(), tokens.end()}};
  chunk.sampling.temperature = 0;
  chunk.sampling.logprobs = 0;
  if (samples) chunk.logit_rows.push_back({rows - 1});
  for (size_t group = 0; group < layout_.groups.size(); ++group) {
    chunk.pages.push_back(pages(0, CeilDiv(position + rows, kPageTokens)));
    first += CeilDiv(longest, kPageTokens);
  }
  if (const int count = layout_.state_pages; count > 0) {
    if (position > 0) chunk.state = pages(state * count, count);
    const int following = (state + 1) % 3;
    state = following == lane.state ? (following + 1) % 3 : following;
    chunk.next_states = {{rows, pages(state * count, count)}};
  }
  return runner_->Run({.rank_rows = {rows}, .chunks = {std::move(chunk)}},
                      context);
}

}  // namespace amoeba
