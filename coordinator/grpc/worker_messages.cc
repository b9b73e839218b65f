#include "coordinator/grpc/worker_messages.h"

#include <variant>
#include <vector>

namespace amoeba {
namespace {

namespace wire = worker::v1;

template <typename Field>
auto ToVector(const Field& field) {
  return std::vector<typename Field::value_type>(field.begin(), field.end());
}

template <typename T, typename Field>
void Append(const std::vector<T>& values, Field* field) {
  field->Add(values.begin(), values.end());
}

absl::Status Read(const wire::Status& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

Hello Read(const wire::Hello& hello) {
  return {.host = hello.host(),
          .pid = hello.pid(),
          .device = hello.device(),
          .threads = hello.threads(),
          .build = hello.build(),
          .model_fingerprint = hello.model_fingerprint(),
          .backend = hello.backend(),
          .instruction_sets = ToVector(hello.instruction_sets())};
}

Loaded Read(const wire::Loaded& loaded) {
  return {.kv_pages = loaded.kv_pages(),
          .max_seq_length = loaded.max_seq_length(),
          .max_batch_tokens = loaded.max_batch_tokens(),
          .expert_slots = loaded.expert_slots(),
          .budget_bytes = loaded.budget_bytes(),
          .memory_plan = loaded.memory_plan(),
          .spill_slots = loaded.spill_slots()};
}

StepResult Read(const wire::StepResult& from) {
  StepResult result = {.epoch = from.epoch(),
                       .step = from.step(),
                       .status = Read(from.status()),
                       .run_micros = from.run_micros(),
                       .save_micros = from.save_micros(),
                       .restore_micros = from.restore_micros(),
                       .moves_failed = from.moves_failed()};
  for (const wire::SampledToken& token : from.samples()) {
    SampledToken& sample = result.samples.emplace_back();
    sample.token = token.token();
    sample.logprob = token.logprob();
    sample.logits_digest = token.logits_digest();
    for (const wire::TokenLogprob& top : token.top()) {
      sample.top.push_back({top.token(), top.logprob()});
    }
  }
  for (const wire::PerExpert& layer : from.expert_rows()) {
    result.expert_rows.push_back(ToVector(layer.values()));
  }
  return result;
}

void Write(const SamplingParams& from, wire::SamplingParams& to) {
  to.set_temperature(from.temperature);
  to.set_top_k(from.top_k);
  to.set_top_p(from.top_p);
  to.set_min_p(from.min_p);
  to.set_repetition_penalty(from.repetition_penalty);
  to.set_presence_penalty(from.presence_penalty);
  to.set_frequency_penalty(from.frequency_penalty);
  for (const auto& [token, bias] : from.logit_bias) {
    wire::LogitBias& added = *to.add_logit_bias();
    added.set_token(token);
    added.set_bias(bias);
  }
  to.set_seed(from.seed);
  if (from.logprobs) to.set_logprobs(*from.logprobs);
  to.set_logits_digest(from.logits_digest);
}

void Write(const SequenceChunk& from, wire::SequenceChunk& to) {
  to.set_first_position(from.first_position);
  Append(from.tokens, to.mutable_tokens());
  Append(from.pages, to.mutable_pages());
  for (const LogitRow& row : from.logit_rows) {
    wire::LogitRow& added = *to.add_logit_rows();
    added.set_row(row.row);
    if (row.forced_token) added.set_forced_token(*row.forced_token);
  }
  Write(from.sampling, *to.mutable_sampling());
  Append(from.history, to.mutable_history());
  to.set_prompt_length(from.prompt_length);
  Append(from.fixed_pages, to.mutable_fixed_pages());
  to.set_source_length(from.source_length);
  Append(from.source, to.mutable_source());
}

void Write(const PageMove& from, wire::PageMove& to) {
  to.set_page(from.page);
  to.set_slot(from.slot);
}

void Write(const Welcome& welcome, wire::Command& command) {
  command.mutable_welcome()->set_instruction_set(welcome.instruction_set);
}

void Write(const Dismissal& dismissal, wire::Command& command) {
  wire::Status& status = *command.mutable_dismissal()->mutable_status();
  status.set_code(dismissal.status.raw_code());
  status.set_message(dismissal.status.message());
}

void Write(const Regroup& regroup, wire::Command& command) {
  command.mutable_regroup()->set_epoch(regroup.epoch);
  command.mutable_regroup()->set_alone(regroup.alone);
}

void Write(const Formation& formation, wire::Command& command) {
  wire::Formation& to = *command.mutable_formation();
  to.set_epoch(formation.epoch);
  to.set_rank(formation.rank);
  Append(formation.addresses, to.mutable_addresses());
}

void Write(const Placement& placement, wire::Command& command) {
  wire::Placement& to = *command.mutable_placement();
  to.set_version(placement.version);
  for (const std::vector<int32_t>& owners : placement.owners) {
    Append(owners, to.add_owners()->mutable_values());
  }
}

void Write(const StepPlan& plan, wire::Command& command) {
  wire::StepPlan& to = *command.mutable_step_plan();
  to.set_epoch(plan.epoch);
  to.set_step(plan.step);
  to.set_placement_version(plan.placement_version);
  Append(plan.rank_rows, to.mutable_rank_rows());
  Append(plan.rank_source_rows, to.mutable_rank_source_rows());
  for (const SequenceChunk& chunk : plan.chunks) Write(chunk, *to.add_chunks());
  for (const PageMove& move : plan.saves) Write(move, *to.add_saves());
  for (const PageMove& move : plan.restores) Write(move, *to.add_restores());
}

}  // namespace

Report FromProto(const wire::Report& report) {
  switch (report.kind_case()) {
    case wire::Report::kHello:
      return Read(report.hello());
    case wire::Report::kLoaded:
      return Read(report.loaded());
    case wire::Report::kFailure:
      return Failure{Read(report.failure().status())};
    case wire::Report::kEndpoint:
      return Endpoint{report.endpoint().epoch(), report.endpoint().address()};
    case wire::Report::kFormed:
      return Formed{report.formed().epoch(), Read(report.formed().status()),
                    ToVector(report.formed().unreachable_ranks())};
    case wire::Report::kStepResult:
      return Read(report.step_result());
    case wire::Report::KIND_NOT_SET:
      break;
  }
  return Failure{absl::InternalError("it sent a report of an unknown kind")};
}

Heartbeat FromProto(const wire::Heartbeat& heartbeat) {
  const wire::CacheStats& cache = heartbeat.cache();
  return {.progress = heartbeat.progress(),
          .loaded_fraction = heartbeat.loaded_fraction(),
          .cache = {.slots = cache.slots(),
                    .resident = cache.resident(),
                    .leased = cache.leased(),
                    .hits = cache.hits(),
                    .misses = cache.misses(),
                    .evictions = cache.evictions(),
                    .bytes_read = cache.bytes_read(),
                    .stall_micros = cache.stall_micros(),
                    .prefetch_useful_bytes = cache.prefetch_useful_bytes(),
                    .prefetch_wasted_bytes = cache.prefetch_wasted_bytes(),
                    .host_slots = cache.host_slots(),
                    .host_resident = cache.host_resident(),
                    .host_hits = cache.host_hits(),
                    .host_misses = cache.host_misses(),
                    .host_stall_micros = cache.host_stall_micros(),
                    .bytes_copied = cache.bytes_copied()}};
}

wire::Command ToProto(const Command& command) {
  wire::Command message;
  std::visit([&](const auto& kind) { Write(kind, message); }, command);
  return message;
}

}  // namespace amoeba
