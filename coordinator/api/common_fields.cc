#include "coordinator/api/common_fields.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/sampling_params.h"
#include "coordinator/api/form_fields.h"

namespace amoeba {
namespace {

Prompt ReadPrompt(const Field& field) {
  if (field.is_list_of_numbers()) return field.TokenIds();
  return field.Text().value_or("");
}

// llama.cpp bans a token with false.
float ReadBias(const Field& field) {
  return field && field.json() == false ? -100 : field.Number().value_or(0);
}

std::vector<LogitBias> ReadLogitBias(const Field& field) {
  std::vector<LogitBias> biases;
  if (field && field.json().is_array()) {
    for (const Field& item : field.Items(kMaxLogitBiases)) {
      const std::vector<Field> pair = item.Items(2);
      if (pair.size() != 2) {
        item.Refuse("must be a token id and a bias");
        break;
      }
      biases.push_back({pair[0].Integer().value_or(0), ReadBias(pair[1])});
    }
    return biases;
  }
  for (const auto& [key, bias] : field.Members()) {
    LogitBias& added = biases.emplace_back();
    added.bias = ReadBias(bias);
    if (!absl::SimpleAtoi(key, &added.token)) {
      field.Refuse("must have token ids as its keys");
    }
  }
  return biases;
}

// Servers differ in their names for these. Of two in one request, the later
// here counts.
void ReadLengths(const Field& object, int least, GenerationParams& params) {
  int most = kNoLimit;
  for (const char* name :
       {"num_predict", "max_new_tokens", "max_output_tokens", "max_tokens",
        "max_completion_tokens", "n_predict"}) {
    const Field field = object[name];
    if (!field) continue;
    most = field.json() == -1 ? kNoLimit : field.Integer(least).value_or(least);
    params.max_new_tokens = most;
  }
  for (const char* name : {"min_new_tokens", "min_tokens"}) {
    const std::optional<int> count = object[name].Integer(0, most);
    if (!count) continue;
    params.min_new_tokens = count;
    // The checkpoint's limit gives way.
    if (params.max_new_tokens && params.max_new_tokens < count) {
      params.max_new_tokens = count;
    }
  }
}

void ReadNumber(const Field& field, float& value) {
  value = field.Number().value_or(value);
}

// vLLM's clients turn a count off with -1.
void ReadNumber(const Field& field, int32_t& count) {
  count = std::max(field.Integer(-1).value_or(count), 0);
}

// llama.cpp's penalties look at this many of the last tokens; -1 is all.
void ReadPenaltyWindow(const Field& field, GenerationParams& params) {
  const std::optional<int> window = field.Integer(-1);
  if (window) params.penalty_window = std::max(*window, 0);
  if (window == 0) {
    params.sampling.repetition_penalty = 1;
    params.sampling.presence_penalty = params.sampling.frequency_penalty = 0;
  }
}

void ReadCaching(const Field& object, GenerationParams& params) {
  params.cache_prompt = object["cache_prompt"].Flag().value_or(true);
  const Field salt = object["cache_salt"];
  params.cache_salt = salt.Text().value_or("");
  // Its sender would think that its prompts are kept apart.
  if (salt && params.cache_salt.empty()) salt.Refuse("is empty");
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

GenerationParams ReadSampling(const Field& object, GenerationParams params,
                              int least_new_tokens) {
  ReadLengths(object, least_new_tokens, params);
  ReadCaching(object, params);
  ReadAnswerForm(object, params.form);
  SamplingParams& sampling = params.sampling;
  ReadNumber(object["repeat_penalty"], sampling.repetition_penalty);
#define AMOEBA_READ(type, name, ...) ReadNumber(object[#name], sampling.name);
  AMOEBA_SAMPLING_PARAMS(AMOEBA_READ)
#undef AMOEBA_READ
  ReadPenaltyWindow(object["repeat_last_n"], params);
  sampling.logit_bias = ReadLogitBias(object["logit_bias"]);
  // For llama.cpp and vLLM, -1 asks for a random one.
  const Field seed = object["seed"];
  if (seed && seed.json().dump() != "-1") params.seed = seed.Bits();
  params.keep_stop =
      object["include_stop_str_in_output"].Flag().value_or(false);
  params.add_special_tokens = object["add_special_tokens"].Flag();
  params.ignore_eos = object["ignore_eos"].Flag().value_or(false);
  params.skip_special_tokens =
      object["skip_special_tokens"].Flag().value_or(true);
  params.source_language = object["source_language"].Text().value_or("");
  params.target_language = object["target_language"].Text().value_or("");
  return params;
}

}  // namespace amoeba
