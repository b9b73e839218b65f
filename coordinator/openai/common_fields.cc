#include "coordinator/openai/common_fields.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace amoeba {
namespace {

Prompt ReadPrompt(const Field& field) {
  if (field.is_list_of_numbers()) return field.TokenIds();
  return field.Text().value_or("");
}

std::vector<LogitBias> ReadLogitBias(const Field& field) {
  std::vector<LogitBias> biases;
  for (const auto& [key, bias] : field.Members()) {
    LogitBias& added = biases.emplace_back();
    added.bias = bias.Number().value_or(0);
    if (!absl::SimpleAtoi(key, &added.token)) {
      field.Refuse("must have token ids as its keys");
    }
  }
  return biases;
}

}  // namespace

std::vector<Prompt> ReadPrompts(const Field& field) {
  if (field.is_text() || field.is_list_of_numbers()) return {ReadPrompt(field)};
  std::vector<Prompt> prompts;
  for (const Field& item : field.Required().Items(kMaxPromptsPerRequest)) {
    prompts.push_back(ReadPrompt(item));
  }
  if (prompts.empty()) field.Refuse("is empty");
  return prompts;
}

std::vector<std::string> ReadStopStrings(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& item :
       field.is_text() ? std::vector{field} : field.Items(kMaxStopStrings)) {
    stops.push_back(item.Text().value_or(""));
  }
  return stops;
}

GenerationParams ReadSampling(const Field& object) {
  GenerationParams params;
  SamplingParams& sampling = params.sampling;
  const auto read = [&](const char* name, float& value) {
    value = object[name].Number().value_or(value);
  };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  // vLLM's clients turn it off with -1.
  sampling.top_k = std::max(object["top_k"].Integer(-1).value_or(0), 0);
  sampling.logit_bias = ReadLogitBias(object["logit_bias"]);
  params.seed = object["seed"].Bits();
  params.ignore_eos = object["ignore_eos"].Flag().value_or(false);
  params.skip_special_tokens =
      object["skip_special_tokens"].Flag().value_or(true);
  params.source_language = object["source_language"].Text().value_or("");
  params.target_language = object["target_language"].Text().value_or("");
  return params;
}

}  // namespace amoeba
