#include "worker/wire.h"

#include <vector>

namespace amoeba {
namespace {

namespace pb = worker::v1;

template <typename Repeated>
auto ToVector(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

template <typename Repeated, typename T>
void Assign(Repeated* to, const std::vector<T>& values) {
  to->Assign(values.begin(), values.end());
}

SamplingParams Read(const pb::SamplingParams& from) {
  SamplingParams params = {.temperature = from.temperature(),
                           .top_k = from.top_k(),
                           .top_p = from.top_p(),
                           .min_p = from.min_p(),
                           .repetition_penalty = from.repetition_penalty(),
                           .presence_penalty = from.presence_penalty(),
                           .frequency_penalty = from.frequency_penalty(),
                           .seed = from.seed(),
                           .logits_digest = from.logits_digest()};
  if (from.has_logprobs()) params.logprobs = from.logprobs();
  for (const pb::LogitBias& entry : from.logit_bias()) {
    params.logit_bias.push_back({entry.token(), entry.bias()});
  }
  return params;
}

SequenceChunk Read(const pb::SequenceChunk& from) {
  SequenceChunk chunk = {.first_position = from.first_position(),
                         .tokens = ToVector(from.tokens()),
                         .pages = ToVector(from.pages()),
                         .sampling = Read(from.sampling()),
                         .history = ToVector(from.history()),
                         .prompt_length = from.prompt_length(),
                         .fixed_pages = ToVector(from.fixed_pages()),
                         .source_length = from.source_length(),
                         .source = ToVector(from.source())};
  for (const pb::LogitRow& row : from.logit_rows()) {
    LogitRow& to = chunk.logit_rows.emplace_back(row.row());
    if (row.has_forced_token()) to.forced_token = row.forced_token();
  }
  return chunk;
}

StepPlan Read(const pb::StepPlan& from) {
  StepPlan plan = {from.epoch(), from.step(), from.placement_version(),
                   ToVector(from.rank_rows())};
  for (const pb::SequenceChunk& chunk : from.chunks()) {
    plan.chunks.push_back(Read(chunk));
  }
  plan.rank_source_rows = ToVector(from.rank_source_rows());
  for (const pb::PageMove& move : from.saves()) {
    plan.saves.push_back({move.page(), move.slot()});
  }
  for (const pb::PageMove& move : from.restores()) {
    plan.restores.push_back({move.page(), move.slot()});
  }
  return plan;
}

Placement Read(const pb::Placement& from) {
  Placement placement = {from.version()};
  for (const pb::PerExpert& layer : from.owners()) {
    placement.owners.push_back(ToVector(layer.values()));
  }
  return placement;
}

void Write(const absl::Status& status, pb::Status* to) {
  to->set_code(status.raw_code());
  to->set_message(status.message());
}

void Write(const Hello& hello, pb::Report& report) {
  pb::Hello& to = *report.mutable_hello();
  to.set_host(hello.host);
  to.set_pid(hello.pid);
  to.set_device(hello.device);
  to.set_threads(hello.threads);
  to.set_build(hello.build);
  to.set_model_fingerprint(hello.model_fingerprint);
  to.set_backend(hello.backend);
  Assign(to.mutable_instruction_sets(), hello.instruction_sets);
}

void Write(const Loaded& loaded, pb::Report& report) {
  pb::Loaded& to = *report.mutable_loaded();
  to.set_kv_pages(loaded.kv_pages);
  to.set_max_seq_length(loaded.max_seq_length);
  to.set_max_batch_tokens(loaded.max_batch_tokens);
  to.set_expert_slots(loaded.expert_slots);
  to.set_budget_bytes(loaded.budget_bytes);
  to.set_memory_plan(loaded.memory_plan);
  to.set_spill_slots(loaded.spill_slots);
}

void Write(const Failure& failure, pb::Report& report) {
  Write(failure.status, report.mutable_failure()->mutable_status());
}

void Write(const Endpoint& endpoint, pb::Report& report) {
  report.mutable_endpoint()->set_epoch(endpoint.epoch);
  report.mutable_endpoint()->set_address(endpoint.address);
}

void Write(const Formed& formed, pb::Report& report) {
  pb::Formed& to = *report.mutable_formed();
  to.set_epoch(formed.epoch);
  Write(formed.status, to.mutable_status());
  Assign(to.mutable_unreachable_ranks(), formed.unreachable_ranks);
}

void Write(const SampledToken& sample, pb::SampledToken* to) {
  to->set_token(sample.token);
  to->set_logprob(sample.logprob);
  to->set_logits_digest(sample.logits_digest);
  for (const auto& [token, logprob] : sample.top) {
    pb::TokenLogprob& alternative = *to->add_top();
    alternative.set_token(token);
    alternative.set_logprob(logprob);
  }
}

void Write(const StepResult& result, pb::Report& report) {
  pb::StepResult& to = *report.mutable_step_result();
  to.set_epoch(result.epoch);
  to.set_step(result.step);
  Write(result.status, to.mutable_status());
  for (const SampledToken& sample : result.samples) {
    Write(sample, to.add_samples());
  }
  for (const std::vector<int32_t>& layer : result.expert_rows) {
    Assign(to.add_expert_rows()->mutable_values(), layer);
  }
  to.set_run_micros(result.run_micros);
  to.set_save_micros(result.save_micros);
  to.set_restore_micros(result.restore_micros);
  to.set_moves_failed(result.moves_failed);
}

}  // namespace

Command FromWire(const pb::Command& message) {
  switch (message.kind_case()) {
    case pb::Command::kWelcome:
      return Welcome{message.welcome().instruction_set()};
    case pb::Command::kDismissal: {
      const pb::Status& status = message.dismissal().status();
      return Dismissal{
          {static_cast<absl::StatusCode>(status.code()), status.message()}};
    }
    case pb::Command::kRegroup:
      return Regroup{message.regroup().epoch(), message.regroup().alone()};
    case pb::Command::kFormation:
      return Formation{message.formation().epoch(), message.formation().rank(),
                       ToVector(message.formation().addresses())};
    case pb::Command::kPlacement:
      return Read(message.placement());
    case pb::Command::kStepPlan:
      return Read(message.step_plan());
    case pb::Command::KIND_NOT_SET:
      break;
  }
  return Dismissal{absl::InvalidArgumentError(
      "the coordinator sent a command that this build does not know")};
}

pb::Report ToWire(const Report& report) {
  pb::Report message;
  std::visit([&](const auto& each) { Write(each, message); }, report);
  return message;
}

pb::Heartbeat ToWire(const Heartbeat& heartbeat) {
  pb::Heartbeat message;
  message.set_progress(heartbeat.progress);
  message.set_loaded_fraction(heartbeat.loaded_fraction);
  pb::CacheStats& cache = *message.mutable_cache();
  cache.set_slots(heartbeat.cache.slots);
  cache.set_resident(heartbeat.cache.resident);
  cache.set_leased(heartbeat.cache.leased);
  cache.set_hits(heartbeat.cache.hits);
  cache.set_misses(heartbeat.cache.misses);
  cache.set_evictions(heartbeat.cache.evictions);
  cache.set_bytes_read(heartbeat.cache.bytes_read);
  cache.set_stall_micros(heartbeat.cache.stall_micros);
  cache.set_host_slots(heartbeat.cache.host_slots);
  cache.set_host_resident(heartbeat.cache.host_resident);
  cache.set_host_hits(heartbeat.cache.host_hits);
  cache.set_host_misses(heartbeat.cache.host_misses);
  cache.set_host_stall_micros(heartbeat.cache.host_stall_micros);
  cache.set_prefetch_useful_bytes(heartbeat.cache.prefetch_useful_bytes);
  cache.set_prefetch_wasted_bytes(heartbeat.cache.prefetch_wasted_bytes);
  cache.set_bytes_copied(heartbeat.cache.bytes_copied);
  return message;
}

}  // namespace amoeba
