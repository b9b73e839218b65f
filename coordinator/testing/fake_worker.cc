#include "coordinator/testing/fake_worker.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <variant>

#include "absl/algorithm/container.h"
#include "base/round.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

constexpr int kVocabSize = 256;
constexpr int kStatePages = 2;
constexpr int kWindow = 40;

uint32_t Hash(std::span<const int32_t> tokens) {
  uint32_t hash = 2166136261U;
  for (const int32_t token : tokens) hash = (hash ^ token) * 16777619U;
  return hash;
}

SampledToken Sample(std::span<const int32_t> context,
                    const SamplingParams& params, std::optional<int32_t> forced,
                    const TokenMask& mask = {}) {
  const uint32_t hash = Hash(context);
  const bool biased = !params.logit_bias.empty() && hash / 65536 % 8 != 0;
  auto token =
      static_cast<int32_t>(biased ? params.logit_bias[0].token
                                  : (hash / 256 + params.seed) % kVocabSize);
  while (!mask.empty() && !Allows(mask, token))
    token = (token + 1) % kVocabSize;
  return {.token = forced.value_or(token),
          .logprob = -static_cast<float>(hash % 100),
          .logits_digest = hash};
}

// Stores `tokens` from position `first` on, and returns all up to their end.
std::vector<int32_t> Extend(std::span<const int32_t> pages, int first,
                            std::span<const int32_t> tokens,
                            std::vector<int32_t>& kv) {
  std::vector<int32_t> all(first + tokens.size());
  CHECK_EQ(std::ssize(pages), CeilDiv(std::ssize(all), kPageTokens));
  for (int i = 0; i < std::ssize(all); ++i) {
    int32_t& cell =
        kv.at(pages[i / kPageTokens] * kPageTokens + i % kPageTokens);
    if (i >= first) cell = tokens[i - first];
    all[i] = cell;
  }
  return all;
}

// A recurrent state is the hash of the tokens that it has seen. Returns whether
// the chunk started from the right one.
bool AdvanceStates(const SequenceChunk& chunk, std::span<const int32_t> tokens,
                   std::vector<int32_t>& kv) {
  const auto cell = [&](size_t page) -> int32_t& {
    return kv.at(page * kPageTokens);
  };
  const auto state = [&](int rows) {
    return static_cast<int32_t>(
        Hash(tokens.first(chunk.first_position + rows)));
  };
  CHECK_EQ(std::ssize(chunk.state), chunk.first_position > 0 ? kStatePages : 0);
  CHECK_EQ(chunk.next_states.back().rows, std::ssize(chunk.tokens));
  const bool right = std::ranges::all_of(
      chunk.state, [&](int32_t page) { return cell(page) == state(0); });
  for (const auto& [rows, pages] : chunk.next_states) {
    CHECK_EQ(std::ssize(pages), kStatePages);
    for (const int32_t page : pages) cell(page) = right ? state(rows) : -1;
  }
  return right;
}

void RunChunk(const SequenceChunk& chunk, FakeWorker& worker,
              std::vector<SampledToken>& samples) {
  CHECK(!chunk.tokens.empty());
  CHECK_EQ(std::ssize(chunk.source),
           chunk.first_position == 0 ? chunk.source_length : 0);
  std::vector<int32_t> context =
      Extend(chunk.source_pages, chunk.source.empty() ? chunk.source_length : 0,
             chunk.source, worker.kv);
  std::vector<int32_t> tokens =
      Extend(chunk.pages.at(0), chunk.first_position, chunk.tokens, worker.kv);
  if (worker.model == FakeWorker::Model::kRecurrent &&
      !AdvanceStates(chunk, tokens, worker.kv))
    tokens[0] = -1;
  if (worker.model == FakeWorker::Model::kWindowed) {
    const std::vector<int32_t> recent = Extend(
        chunk.pages.at(1), chunk.first_position, chunk.tokens, worker.kv);
    const int first = std::max(0, chunk.first_position + 1 - kWindow);
    if (!std::equal(recent.begin() + first, recent.end(),
                    tokens.begin() + first))
      tokens[0] = -1;
  }
  context.insert(context.end(), tokens.begin(), tokens.end());
  for (const LogitRow& row : chunk.logit_rows) {
    CHECK(row.forced_token || !chunk.sampling.has_penalties() ||
          chunk.history == tokens || worker.fails_moves || worker.disk);
    samples.push_back(
        Sample(std::span(context).first(chunk.source_length +
                                        chunk.first_position + row.row + 1),
               chunk.sampling, row.forced_token, row.mask));
  }
}

std::span<int32_t> Cells(std::vector<int32_t>& pages, size_t page) {
  return {&pages.at(page * kPageTokens), kPageTokens};
}

std::vector<int32_t> LoadPages(const StepPlan& plan, FakeWorker& worker) {
  std::vector<int32_t> failed;
  for (int32_t i = 0; const auto& [name, page] : plan.loads) {
    std::ranges::fill(Cells(worker.kv, page), -1);
    if (worker.disk->contains(name)) {
      std::ranges::copy(worker.disk->at(name), Cells(worker.kv, page).begin());
    } else {
      failed.push_back(i);
    }
    ++i;
  }
  return failed;
}

void MovePages(const StepPlan& plan, FakeWorker& worker) {
  for (const auto& [page, slot] : plan.saves) {
    if (worker.fails_moves) break;
    std::ranges::copy(Cells(worker.kv, page),
                      Cells(worker.spill, slot).begin());
  }
  for (const auto& [page, slot] : plan.restores) {
    std::ranges::copy(Cells(worker.spill, slot),
                      Cells(worker.kv, page).begin());
    if (worker.fails_moves) std::ranges::fill(Cells(worker.kv, page), -1);
  }
}

StepResult RunStep(const StepPlan& plan, FakeWorker& worker) {
  CHECK_EQ(plan.epoch, worker.formation.epoch);
  CHECK_EQ(plan.placement_version, worker.placement.version);
  CHECK_EQ(plan.rank_rows.size() * worker.part.team_size(),
           worker.formation.addresses.size());
  const int rows = std::reduce(plan.rank_rows.begin(), plan.rank_rows.end());
  CHECK(rows > 0 && rows <= worker.loaded.max_batch_tokens);
  MovePages(plan, worker);
  StepResult result = {
      .epoch = plan.epoch,
      .step = plan.step,
      .run_micros = worker.step_micros,
      .moves_failed =
          worker.fails_moves && plan.saves.size() + plan.restores.size() > 0,
      .failed_loads = LoadPages(plan, worker)};
  CHECK_LE(
      std::reduce(plan.rank_source_rows.begin(), plan.rank_source_rows.end()),
      worker.loaded.max_batch_tokens);
  int own_rows = 0;
  int source_rows = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    RunChunk(chunk, worker, result.samples);
    own_rows += static_cast<int>(chunk.tokens.size());
    source_rows += static_cast<int>(chunk.source.size());
  }
  if (!worker.part.samples()) result.samples.clear();
  const int rank = worker.formation.rank - worker.part.seat();
  CHECK_EQ(own_rows, plan.rank_rows[rank]);
  CHECK_EQ(source_rows,
           plan.rank_source_rows.empty() ? 0 : plan.rank_source_rows.at(rank));
  return result;
}

}  // namespace

ModelSpec FakeWorker::Spec(Model model) {
  ModelSpec spec = {
      .fingerprint = "weights", .hidden = 8, .vocab_size = kVocabSize};
  spec.layers.resize(2);
  const WeightRef matrix = {
      .shape = {.rows = spec.hidden, .cols = spec.hidden}};
  for (LayerSpec& layer : spec.layers)
    layer.ffn.experts.assign(8, {matrix, matrix, matrix});
  LayerSpec& last = spec.layers.emplace_back();
  if (model == Model::kEncoderDecoder)
    spec.encoder = {.layers = 1, .start_token = '>'};
  if (model == Model::kWindowed) {
    spec.layers[0].mixer = AttentionSpec{.kv_heads = 1, .head_dim = 1};
    last.mixer = AttentionSpec{.kv_heads = 1, .head_dim = 1, .window = kWindow};
  }
  if (model == Model::kRecurrent) {
    // A page has room for one head.
    last.mixer =
        DeltaNetSpec{.value_heads = kStatePages, .key_dim = 1, .value_dim = 1};
  }
  return spec;
}

Outcome FakeWorker::Solo(const SequenceRequest& request) {
  Outcome outcome = {.finish = FinishReason::kLength};
  std::vector<int32_t> tokens = request.source;
  tokens.insert(tokens.end(), request.prompt.begin(), request.prompt.end());
  for (size_t i = 1; request.score_prompt && i < tokens.size(); ++i) {
    outcome.prompt_scores.push_back(
        Sample(std::span(tokens).first(i), {}, tokens[i]));
  }
  while (std::ssize(outcome.tokens) < request.max_new_tokens) {
    std::vector<TokenMask> masks(request.constraint ? 0 : 1);
    while (masks.empty())
      masks = *request.constraint->Masks(
          std::span(tokens).last(outcome.tokens.size()), {});
    outcome.tokens.push_back(
        Sample(tokens, request.sampling, std::nullopt, masks[0]));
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
    if (instruction_set.empty() || part != welcome->part) ++loads;
    instruction_set = welcome->instruction_set;
    part = welcome->part;
    kv.assign(static_cast<size_t>(loaded.kv_pages) * kPageTokens, -1);
    spill.assign(static_cast<size_t>(loaded.spill_slots) * kPageTokens, -1);
    if (disk) {
      loaded.names_on_disk.clear();
      for (const auto& [name, cells] : *disk)
        loaded.names_on_disk.push_back(name);
    }
    return loaded;
  }
  if (const auto* inquiry = std::get_if<Inquiry>(&command)) {
    const bool fits = inquiry->welcome.part.team_size() >= least_team;
    return Verdict{
        inquiry->proposal,
        fits ? absl::OkStatus() : absl::ResourceExhaustedError("too large")};
  }
  if (const auto* keep = std::get_if<KeepPages>(&command)) {
    for (const auto& [name, page] : keep->pages) {
      if (page != NamedPage::kNoPage)
        disk->try_emplace(name, Cells(kv, page).begin(), Cells(kv, page).end());
    }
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
