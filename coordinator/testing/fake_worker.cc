#include "coordinator/testing/fake_worker.h"

#include <numeric>
#include <span>
#include <variant>

#include "absl/algorithm/container.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

constexpr int kVocabSize = 256;

SampledToken Sample(std::span<const int32_t> context, uint64_t seed,
                    std::optional<int32_t> forced) {
  uint32_t hash = 2166136261U;
  for (const int32_t token : context) hash = (hash ^ token) * 16777619U;
  return {.token = forced.value_or((hash / 256 + seed) % kVocabSize),
          .logprob = -static_cast<float>(hash % 100),
          .logits_digest = hash};
}

void RunChunk(const SequenceChunk& chunk, std::vector<int32_t>& kv,
              std::vector<SampledToken>& samples) {
  CHECK(!chunk.tokens.empty());
  std::vector<int32_t> context(chunk.first_position + chunk.tokens.size());
  for (int i = 0; i < std::ssize(context); ++i) {
    int32_t& cell =
        kv.at(chunk.pages.at(i / kPageTokens) * kPageTokens + i % kPageTokens);
    if (i >= chunk.first_position)
      cell = chunk.tokens[i - chunk.first_position];
    context[i] = cell;
  }
  for (const LogitRow& row : chunk.logit_rows) {
    CHECK(row.forced_token || !chunk.sampling.has_penalties() ||
          chunk.history == context);
    samples.push_back(
        Sample(std::span(context).first(chunk.first_position + row.row + 1),
               chunk.sampling.seed, row.forced_token));
  }
}

StepResult RunStep(const StepPlan& plan, FakeWorker& worker) {
  CHECK_EQ(plan.epoch, worker.formation.epoch);
  CHECK_EQ(plan.placement_version, worker.placement.version);
  CHECK_EQ(plan.rank_rows.size(), worker.formation.addresses.size());
  const int rows = std::reduce(plan.rank_rows.begin(), plan.rank_rows.end());
  CHECK(rows > 0 && rows <= worker.loaded.max_batch_tokens);
  StepResult result = {.epoch = plan.epoch, .step = plan.step};
  int own_rows = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    RunChunk(chunk, worker.kv, result.samples);
    own_rows += static_cast<int>(chunk.tokens.size());
  }
  CHECK_EQ(own_rows, plan.rank_rows[worker.formation.rank]);
  return result;
}

}  // namespace

ModelSpec FakeWorker::Spec() {
  ModelSpec spec = {.fingerprint = "weights", .vocab_size = kVocabSize};
  spec.layers.resize(2);
  for (LayerSpec& layer : spec.layers) layer.ffn.experts.resize(8);
  return spec;
}

Outcome FakeWorker::Solo(const SequenceRequest& request) {
  Outcome outcome = {.finish = FinishReason::kLength};
  std::vector<int32_t> tokens = request.prompt;
  for (size_t i = 1; request.score_prompt && i < tokens.size(); ++i) {
    outcome.prompt_scores.push_back(
        Sample(std::span(tokens).first(i), 0, tokens[i]));
  }
  while (std::ssize(outcome.tokens) < request.max_new_tokens) {
    outcome.tokens.push_back(
        Sample(tokens, request.sampling.seed, std::nullopt));
    tokens.push_back(outcome.tokens.back().token);
    if (absl::c_linear_search(request.stop_tokens, tokens.back())) {
      outcome.finish = FinishReason::kStop;
      break;
    }
  }
  return outcome;
}

std::optional<Report> FakeWorker::Handle(const Command& command) {
  if (const auto* plan = std::get_if<StepPlan>(&command)) {
    return RunStep(*plan, *this);
  }
  if (const auto* welcome = std::get_if<Welcome>(&command)) {
    CHECK(instruction_set.empty());
    instruction_set = welcome->instruction_set;
    kv.assign(static_cast<size_t>(loaded.kv_pages) * kPageTokens, -1);
    return loaded;
  }
  if (const auto* regroup = std::get_if<Regroup>(&command)) {
    CHECK_GT(regroup->epoch, epoch);
    epoch = regroup->epoch;
    alone = regroup->alone;
    return Endpoint{epoch, std::to_string(hello.pid)};
  }
  if (const auto* next = std::get_if<Formation>(&command)) {
    formation = *next;
    CHECK_EQ(formation.epoch, epoch);
    CHECK_EQ(formation.addresses.at(formation.rank), std::to_string(hello.pid));
    CHECK_EQ(alone, formation.addresses.size() == 1);
    return Formed{epoch};
  }
  if (const auto* next = std::get_if<Placement>(&command)) {
    CHECK_GT(next->version, placement.version);
    placement = *next;
  }
  return std::nullopt;
}

}  // namespace amoeba
