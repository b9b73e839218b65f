#include "coordinator/scheduling/live_sequence.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/algorithm/container.h"

namespace amoeba {
namespace {

// The bias of a token that must not be sampled.
constexpr float kForbidden = -1e9F;

bool IsNotFinite(const SampledToken& sample) {
  return sample.token == SampledToken::kNotFinite;
}

}  // namespace

LiveSequence::LiveSequence(SequenceRequest from)
    : request(std::move(from)),
      tokens(std::move(request.prompt)),
      prompt_length(static_cast<int>(tokens.size())) {
  tokens.insert(tokens.end(), request.received.begin(), request.received.end());
  if (request.batch == 0) request.batch = request.id;
}

int LiveSequence::end() const {
  return static_cast<int>(tokens.size()) - (request.max_new_tokens == 0);
}

bool LiveSequence::on_trial() const {
  return record.suspect() && (computed >= proven || record.on_last_chance());
}

int LiveSequence::demand() const {
  return (record.suspect() && computed < proven ? proven : end()) - computed;
}

int LiveSequence::source_demand() const {
  return computed == 0 ? static_cast<int>(request.source.size()) : 0;
}

absl::StatusOr<std::vector<TokenMask>> LiveSequence::Masks(
    int rows, const std::vector<int32_t>& draft) const {
  if (request.constraint == nullptr || planned() + rows < std::ssize(tokens))
    return std::vector<TokenMask>(1 + draft.size());
  return request.constraint->Masks(std::span(tokens).subspan(prompt_length),
                                   draft);
}

SequenceChunk LiveSequence::Chunk(int rows, const std::vector<int32_t>& draft,
                                  std::vector<TokenMask> masks) const {
  const int first = planned();
  const int chunk_end = first + rows;
  SequenceChunk chunk = {
      .first_position = first,
      .tokens = {tokens.begin() + first, tokens.begin() + chunk_end},
      .sampling = request.sampling,
      .source_length = static_cast<int32_t>(request.source.size())};
  chunk.tokens.insert(chunk.tokens.end(), draft.begin(), draft.end());
  if (first == 0) chunk.source = request.source;
  if (request.score_prompt) {
    // Proven rows were scored when they first ran.
    for (int position = std::max(first, proven);
         position < std::min(chunk_end, prompt_length - 1); ++position) {
      chunk.logit_rows.push_back({position - first, tokens[position + 1]});
    }
  }
  if (chunk_end < std::ssize(tokens)) return chunk;

  for (int row = rows - 1; TokenMask& mask : masks)
    chunk.logit_rows.push_back({.row = row++, .mask = std::move(mask)});
  if (request.penalty_window > 0) {
    chunk.history.assign(
        tokens.end() - std::min(chunk_end, request.penalty_window),
        tokens.end());
  } else if (request.sampling.has_penalties()) {
    chunk.history.reserve(tokens.size() + draft.size());
    chunk.history.assign(tokens.begin(), tokens.end());
    chunk.history.insert(chunk.history.end(), draft.begin(), draft.end());
    chunk.prompt_length = prompt_length;
  }
  if (!may_stop()) {
    for (const int32_t stop : request.stop_tokens)
      chunk.sampling.logit_bias.push_back({stop, kForbidden});
  }
  return chunk;
}

// Each drafted row was sampled as it would have been alone, and counts if the
// drafted tokens up to it are those that were sampled.
int LiveSequence::Advance(int chunk_end, const std::vector<int32_t>& draft,
                          std::span<SampledToken> samples,
                          std::vector<SequenceUpdate>& updates) {
  const auto next =
      samples.last(chunk_end == std::ssize(tokens) ? 1 + draft.size() : 0);
  const auto scores = samples.first(samples.size() - next.size());
  const auto add_update = [&]() -> SequenceUpdate& {
    return updates.emplace_back(
        SequenceUpdate{.id = request.id, .cached_tokens = cached_tokens});
  };
  const auto finish = [&](FinishReason reason) {
    updates.back().finish = reason;
    ended = End::kFinished;
  };

  computed = chunk_end;
  if (std::ranges::any_of(scores, IsNotFinite)) ended = End::kNotFinite;
  if (ended == End::kOpen && !scores.empty()) {
    std::ranges::move(scores, std::back_inserter(add_update().prompt_scores));
    if (next.empty() && computed == end()) finish(FinishReason::kLength);
  }
  int accepted = 0;
  for (size_t i = 0; i < next.size() && ended == End::kOpen; ++i) {
    if (i > 0 && tokens.back() != draft[i - 1]) break;
    accepted = static_cast<int>(i);
    if (IsNotFinite(next[i])) {
      ended = End::kNotFinite;
      break;
    }
    tokens.push_back(next[i].token);
    (i == 0 && !scores.empty() ? updates.back() : add_update()).token =
        std::move(next[i]);
    if (absl::c_linear_search(request.stop_tokens, tokens.back())) {
      finish(FinishReason::kStop);
    } else if (tokens_left() == 0) {
      finish(FinishReason::kLength);
    }
  }
  if (ended == End::kNotFinite) {
    add_update().status = absl::DataLossError(
        "The model's logits for this request are not finite. Its weights may "
        "be damaged.");
  }
  computed += accepted;
  proven = std::max(proven, computed);
  record.CountProgress(computed);
  return accepted;
}

}  // namespace amoeba
