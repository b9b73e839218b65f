#include "coordinator/generation/request_builder.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "coordinator/generation/check_ranges.h"
#include "coordinator/generation/output_builder.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// As low as a request's own bias can be.
constexpr float kSuppression = -100;

uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

absl::Status CheckPromptCount(size_t prompts) {
  if (prompts >= 1 && prompts <= kMaxPromptsPerRequest) return absl::OkStatus();
  return Invalid("The request has ", prompts,
                 " prompts, but must have from 1 to ", kMaxPromptsPerRequest);
}

RequestBuilder::RequestBuilder(const ModelSpec& spec, TextModel text,
                               ChatFormat chat_format,
                               CheckpointDefaults defaults)
    : vocab_size_(spec.vocab_size),
      languages_(text),
      eos_tokens_(std::move(text.eos_tokens)),
      defaults_(std::move(defaults)),
      encoder_(std::move(text.tokenizer), std::move(chat_format)) {
  eos_tokens_.insert(eos_tokens_.end(), spec.eos_tokens.begin(),
                     spec.eos_tokens.end());
  if (spec.encoder) decoder_start_ = spec.encoder->start_token;
  std::erase_if(defaults_.suppressed_tokens,
                [&](int32_t token) { return token >= vocab_size_; });
  if (tokenizer() == nullptr) return;
  // A special token is seldom in the text, where a stop string would find it.
  for (const std::string& stop : defaults_.params.end_strings) {
    const auto ids = tokenizer()->Encode(stop, /*add_special_tokens=*/false);
    if (ids.ok() && ids->size() == 1 && IsSpecial(*tokenizer(), ids->front())) {
      eos_tokens_.push_back(ids->front());
    }
  }
}

absl::StatusOr<std::vector<SequenceRequest>> RequestBuilder::Build(
    std::span<const Prompt> prompts, const GenerationParams& params,
    int max_seq_length) const {
  ABSL_RETURN_IF_ERROR(CheckPromptCount(prompts.size()));
  if (prompts.size() * params.choices > kMaxPromptsPerRequest) {
    return InvalidField("n", "is ", params.choices, " for each of ",
                        prompts.size(), " prompts, but the limit is ",
                        kMaxPromptsPerRequest, " choices in all");
  }
  ABSL_RETURN_IF_ERROR(CheckRanges(params));
  ABSL_RETURN_IF_ERROR(CheckBiases(params.sampling.logit_bias));
  ABSL_RETURN_IF_ERROR(CheckStops(params));
  std::vector<SequenceRequest> requests;
  for (const Prompt& prompt : prompts) {
    const std::string place =
        prompts.size() == 1 ? ""
                            : absl::StrCat("prompts[", requests.size(), "]: ");
    ABSL_ASSIGN_OR_RETURN(requests.emplace_back(),
                          BuildOne(prompt, params, max_seq_length),
                          _.SetPrepend() << place);
    const auto from =
        params.continuations.find(static_cast<int>(requests.size()) - 1);
    if (from == params.continuations.end()) continue;
    ABSL_RETURN_IF_ERROR(Continue(from->second, requests.back())).SetPrepend()
        << place;
  }
  return requests;
}

ReplyForm RequestBuilder::FormOf(const Prompt& prompt,
                                 const SequenceRequest& request,
                                 const GenerationParams& params) const {
  constexpr size_t kLastTokens = 32;
  ReplyForm form = params.form;
  const auto* chat = std::get_if<Chat>(&prompt);
  if (chat == nullptr) return form;
  form.format = chat_format().Reply(!chat->tools_json.empty());
  std::string end;
  for (const int32_t token :
       std::span(request.prompt)
           .last(std::min(kLastTokens, request.prompt.size())))
    end += tokenizer()->TokenBytes(token);
  form.in_reasoning = form.format.OpensReasoning(
      params.markup ? params.markup->prompt_end : end);
  return form;
}

// Of the special tokens, a grammar can ask only for those of the reply's
// markup.
GrammarVocabulary RequestBuilder::MakeGrammarVocabulary() const {
  GrammarVocabulary vocabulary;
  if (tokenizer() == nullptr) return vocabulary;
  const std::string markup =
      absl::StrCat(chat_format().Source(/*has_tools=*/false),
                   chat_format().Source(/*has_tools=*/true), "<|constrain|>");
  for (int32_t token = 0; token < vocab_size_; ++token) {
    std::string& bytes =
        vocabulary.bytes.emplace_back(tokenizer()->TokenBytes(token));
    if (std::ranges::count(eos_tokens_, token) > 0) {
      vocabulary.end_tokens.push_back(token);
    } else if (IsSpecial(*tokenizer(), token) &&
               !absl::StrContains(markup, bytes)) {
      bytes.clear();
    }
  }
  return vocabulary;
}

absl::Status RequestBuilder::CheckStops(const GenerationParams& params) const {
  if (params.stop_strings.size() > kMaxStopStrings) {
    return Invalid("There are ", params.stop_strings.size(),
                   " stop_strings, but the limit is ", kMaxStopStrings);
  }
  for (const std::string& stop : params.stop_strings) {
    if (tokenizer() == nullptr) return NoTokenizer("stop_strings");
    if (stop.empty() || stop.size() > kMaxStopStringBytes) {
      return Invalid("One of the stop_strings has ", stop.size(),
                     " bytes, but each must have from 1 to ",
                     kMaxStopStringBytes);
    }
  }
  if (params.stop_token_ids.size() > kMaxStopTokens) {
    return Invalid("There are ", params.stop_token_ids.size(),
                   " stop_token_ids, but the limit is ", kMaxStopTokens);
  }
  return CheckTokens(params.stop_token_ids, "stop_token_ids");
}

absl::Status RequestBuilder::CheckBiases(
    std::span<const LogitBias> biases) const {
  if (biases.size() > kMaxLogitBiases) {
    return InvalidField("logit_bias", "has ", biases.size(),
                        " tokens, but the limit is ", kMaxLogitBiases);
  }
  for (const LogitBias& entry : biases) {
    ABSL_RETURN_IF_ERROR(CheckTokens({&entry.token, 1}, "logit_bias"));
    if (std::abs(entry.bias) <= 100) continue;
    return InvalidField("logit_bias", "is ", entry.bias, " for the token ",
                        entry.token, ", but must be from -100 to 100");
  }
  return absl::OkStatus();
}

absl::Status RequestBuilder::CheckTokens(std::span<const int32_t> tokens,
                                         std::string_view name) const {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocab_size_) {
      return InvalidField(name, "has the token ", token,
                          ", but the model's ids are from 0 to ",
                          vocab_size_ - 1);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> RequestBuilder::Encode(
    const Prompt& prompt, const GenerationParams& params,
    int max_seq_length) const {
  const bool is_text = !std::holds_alternative<std::vector<int32_t>>(prompt);
  ABSL_RETURN_IF_ERROR(languages_.Check(params, is_text));
  // A chat's template writes the BOS if the model wants one.
  const bool add_special_tokens = params.add_special_tokens.value_or(
                                      !std::holds_alternative<Chat>(prompt)) &&
                                  languages_.empty();
  ABSL_ASSIGN_OR_RETURN(
      std::vector<int32_t> tokens,
      encoder_.Tokenize(prompt, add_special_tokens, max_seq_length));
  if (is_text && !languages_.empty()) {
    languages_.Mark(params.source_language, tokens);
  }
  return tokens;
}

absl::Status RequestBuilder::MovePromptToEncoder(
    const GenerationParams& params, int max_seq_length,
    SequenceRequest& request) const {
  if (params.prompt_logprobs) {
    return Invalid(
        "An encoder-decoder reads its prompt but does not predict it, so it "
        "has no prompt_logprobs. Ask for logprobs alone.");
  }
  if (std::ssize(request.prompt) > max_seq_length) {
    return PromptTooLong(max_seq_length, "The prompt has ",
                         request.prompt.size(), " tokens, but the limit is ",
                         max_seq_length);
  }
  request.source = std::exchange(request.prompt, {*decoder_start_});
  if (!languages_.empty()) {
    request.prompt.push_back(languages_.Token(params.target_language));
  }
  return CheckTokens(request.prompt, "target_language");
}

absl::StatusOr<SequenceRequest> RequestBuilder::BuildOne(
    const Prompt& prompt, const GenerationParams& params,
    int max_seq_length) const {
  SequenceRequest request;
  ABSL_ASSIGN_OR_RETURN(request.prompt, Encode(prompt, params, max_seq_length));
  if (request.prompt.empty()) return Invalid("The prompt is empty");
  ABSL_RETURN_IF_ERROR(CheckTokens(request.prompt, "prompt"));
  if (decoder_start_) {
    ABSL_RETURN_IF_ERROR(MovePromptToEncoder(params, max_seq_length, request));
  }
  const int room = max_seq_length - static_cast<int>(request.prompt.size());
  if (room < (params.max_new_tokens == 0 ? 0 : 1)) {
    return PromptTooLong(max_seq_length, "The prompt has ",
                         request.prompt.size(), " tokens, but the limit is ",
                         max_seq_length,
                         " for a prompt and its answer together");
  }
  SetLengths(params, room, request);
  SetSampling(params, request);
  // `OutputBuilder` looks for the others, which count only in the answer.
  for (const int32_t token : params.stop_token_ids) {
    if (!params.markup || std::ranges::count(eos_tokens_, token) > 0) {
      request.stop_tokens.push_back(token);
    }
  }
  if (!params.ignore_eos || params.form.binds()) {
    request.stop_tokens.insert(request.stop_tokens.end(), eos_tokens_.begin(),
                               eos_tokens_.end());
  }
  // With the key's length, no salt can pass for another key's.
  request.cache_scope = absl::StrCat(params.api_key.size(), ":", params.api_key,
                                     params.cache_salt);
  if (!params.cache_prompt) request.cache_scope.reset();
  return request;
}

absl::Status AnswerHasEnded() {
  return InvalidField("continuation",
                      "has the whole answer, so nothing is left to generate");
}

absl::Status RequestBuilder::Continue(const Continuation& from,
                                      SequenceRequest& request) const {
  request.sampling.seed = from.seed;
  if (from.tokens.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckTokens(from.tokens, "continuation"));
  if (std::ssize(from.tokens) >= request.max_new_tokens ||
      std::ranges::find_first_of(from.tokens, request.stop_tokens) !=
          from.tokens.end())
    return AnswerHasEnded();
  request.received = from.tokens;
  request.score_prompt = false;
  return absl::OkStatus();
}

void RequestBuilder::SetLengths(const GenerationParams& params, int room,
                                SequenceRequest& request) const {
  const int length = static_cast<int>(request.prompt.size());
  int usual = params.usual_new_tokens;
  // A longer prompt would get no answer, though the context has room for one.
  if (defaults_.max_length > length) {
    usual = std::min(usual, defaults_.max_length - length);
  }
  usual = std::max(usual, params.min_new_tokens.value_or(0));
  request.max_new_tokens =
      std::min(params.max_new_tokens.value_or(usual), room);
  request.min_new_tokens =
      std::clamp(params.min_new_tokens.value_or(defaults_.min_length - length),
                 0, request.max_new_tokens);
}

void RequestBuilder::SetSampling(const GenerationParams& params,
                                 SequenceRequest& request) const {
  SamplingParams& sampling = request.sampling = params.sampling;
  sampling.seed = params.seed ? *params.seed : RandomSeed();
  if (sampling.has_penalties()) request.penalty_window = params.penalty_window;
  request.score_prompt = params.prompt_logprobs;
  if (params.prompt_logprobs) {
    sampling.logprobs = std::max(params.sampling.logprobs.value_or(0),
                                 params.prompt_alternatives.value_or(0));
  }
  for (const int32_t token : defaults_.suppressed_tokens) {
    if (std::ranges::count(sampling.logit_bias, token, &LogitBias::token) ==
        0) {
      sampling.logit_bias.push_back({token, kSuppression});
    }
  }
}

}  // namespace amoeba
