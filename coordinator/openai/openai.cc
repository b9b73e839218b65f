#include "coordinator/openai/openai.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "coordinator/api/common_fields.h"

namespace amoeba {
namespace {

constexpr int kMaxChoices = 128;

OrderedJson Describe(const ServedModel& model) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", model.created},
          {"owned_by", "amoeba"},
          {"max_model_len", model.engine.max_seq_length()},
          // Anthropic's clients ask the same route.
          {"type", "model"},
          {"display_name", model.name},
          {"created_at", absl::FormatTime(absl::FromUnixSeconds(model.created),
                                          absl::UTCTimeZone())},
          {"lifecycle", "active"}};
}

// In vLLM's form: for each token but the first, it and its alternatives by id.
OrderedJson DescribePrompt(const std::vector<ScoredToken>& tokens) {
  OrderedJson list = OrderedJson::array({nullptr});
  for (const ScoredToken& scored : tokens) {
    OrderedJson& entry = list.emplace_back();
    const auto add = [&](const TokenScore& token, OrderedJson rank) {
      entry[absl::StrCat(token.id)] = {
          {"logprob", FiniteLogprob(token.logprob)},
          {"rank", std::move(rank)},
          {"decoded_token", ToValidUtf8(token.bytes)}};
    };
    add(scored.token, nullptr);
    int rank = 0;
    for (const TokenScore& other : scored.alternatives) add(other, ++rank);
  }
  return list;
}

}  // namespace

std::string ModelJson(const ServedModel& model) {
  return Describe(model).dump();
}

std::string ModelListJson(const ServedModel& model) {
  return OrderedJson{{"object", "list"},
                     {"data", OrderedJson::array({Describe(model)})},
                     {"has_more", false}}
      .dump();
}

GenerationCall ReadOpenAiCall(const Field& request, const ServedModel& model,
                              int least_new_tokens) {
  GenerationCall call = {
      .params = ReadSampling(request, model.engine.builder().defaults(),
                             least_new_tokens),
      .stream = request["stream"].Flag().value_or(false)};
  GenerationParams& params = call.params;
  params.choices = request["n"].Integer(1, kMaxChoices).value_or(1);
  if (request["best_of"].Integer(0) > params.choices) {
    request["best_of"].Refuse("above n is not supported");
  }
  const Field scores = request["prompt_logprobs"];
  params.prompt_alternatives = scores.Integer(0, kMaxTopLogprobs);
  if (call.stream && params.prompt_alternatives > 0) {
    scores.Refuse("cannot be streamed. Set stream to false.");
  }
  if (call.stream) params.prompt_alternatives.reset();
  params.prompt_logprobs = params.prompt_alternatives.has_value();
  params.stop_strings = ReadStopStrings(request["stop"]);
  params.stop_token_ids = request["stop_token_ids"].TokenIds();
  if (request["temperature"].Number() > 2) {
    request["temperature"].Refuse("must be from 0 to 2");
  }
  // The API allows it, and it leaves only the likeliest token.
  if (params.sampling.top_p == 0) {
    params.sampling.top_p = 1;
    params.sampling.top_k = 1;
  }
  return call;
}

const char* FinishName(FinishReason reason) {
  return reason == FinishReason::kStop ? "stop" : "length";
}

float FiniteLogprob(float logprob) { return std::max(-9999.0F, logprob); }

OpenAiWriter::OpenAiWriter(Kind kind, const Field& request,
                           const ServedModel& model, int choices)
    : kind_(kind),
      model_(model),
      choices_(choices),
      id_(absl::StrCat(kind.id_prefix, RandomLetters(24))),
      created_(absl::ToUnixSeconds(absl::Now())) {
  return_token_ids_ = request["return_token_ids"].Flag().value_or(false);
  const Field options = request["stream_options"];
  include_usage_ = options["include_usage"].Flag().value_or(false);
  tokens_as_ids_ = request["return_tokens_as_token_ids"].Flag().value_or(false);
  has_prompt_logprobs_ = static_cast<bool>(request["prompt_logprobs"]);
}

std::string OpenAiWriter::Events(const Generation& part) {
  OrderedJson chunk = Envelope(kind_.chunk);
  chunk["choices"].push_back(Choice(part, /*streamed=*/true));
  if (include_usage_) chunk["usage"] = nullptr;
  return Event(chunk.dump());
}

std::string OpenAiWriter::LastEvents() {
  if (!include_usage_) return ReplyWriter::LastEvents();
  OrderedJson chunk = Envelope(kind_.chunk);
  chunk["usage"] = UsageJson();
  return Event(chunk.dump()) + ReplyWriter::LastEvents();
}

std::string OpenAiWriter::Whole(std::span<const Generation> results) {
  OrderedJson reply = Envelope(kind_.whole);
  reply["usage"] = nullptr;  // Adding a member later would copy the choices.
  if (has_prompt_logprobs_ && kind_.has_one_prompt) {
    reply["prompt_logprobs"] = DescribePrompt(results.front().prompt_logprobs);
  }
  for (const Generation& result : results) {
    OrderedJson choice = Choice(result, /*streamed=*/false);
    if (has_prompt_logprobs_ && !kind_.has_one_prompt) {
      choice["prompt_logprobs"] = DescribePrompt(result.prompt_logprobs);
    }
    reply["choices"].push_back(std::move(choice));
  }
  reply["usage"] = UsageJson();
  return reply.dump();
}

OrderedJson OpenAiWriter::Choice(const Generation& part, bool streamed) {
  OrderedJson choice = {{"index", part.prompt_index},
                        {"finish_reason", nullptr},
                        {"logprobs", nullptr}};
  if (part.finish) {
    choice["finish_reason"] = FinishName(*part.finish);
    completion_tokens_ += part.usage.completion_tokens;
    // A prompt counts once, however many choices it has.
    if (part.prompt_index % choices_ == 0) {
      prompt_tokens_ += part.usage.prompt_tokens;
      cached_tokens_ += part.usage.cached_tokens;
    }
  }
  if (return_token_ids_) choice["token_ids"] = part.token_ids;
  Fill(part, streamed, choice);
  return choice;
}

OrderedJson OpenAiWriter::Envelope(std::string_view object) const {
  return {{"id", id_},
          {"object", object},
          {"created", created_},
          {"model", model_.name},
          {"choices", OrderedJson::array()}};
}

OrderedJson OpenAiWriter::UsageJson() const {
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", completion_tokens_},
          {"total_tokens", prompt_tokens_ + completion_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
}

}  // namespace amoeba
