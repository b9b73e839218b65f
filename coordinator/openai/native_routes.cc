// /generate, /tokenize, /detokenize and /tokenizer_info.
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/json.h"
#include "coordinator/api/common_fields.h"
#include "coordinator/api/foreign_fields.h"
#include "coordinator/openai/conversation.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

class GenerateWriter final : public ReplyWriter {
 public:
  explicit GenerateWriter(bool with_metadata) : with_metadata_(with_metadata) {}

  std::string Events(const Generation& part) override {
    return Event(Describe(part).dump());
  }

  std::string Whole(std::span<const Generation> results) override {
    OrderedJson reply;
    for (const Generation& result : results) {
      reply["results"].push_back(Describe(result));
    }
    return reply.dump();
  }

 private:
  OrderedJson Describe(const Generation& part) const {
    OrderedJson result = {{"index", part.prompt_index},
                          {"text", part.text},
                          {"token_ids", part.token_ids}};
    if (with_metadata_ && part.finish) {
      result["finish_reason"] = FinishName(*part.finish);
      result["prompt_tokens"] = part.usage.prompt_tokens;
      result["completion_tokens"] = part.usage.completion_tokens;
      result["cached_tokens"] = part.usage.cached_tokens;
    }
    return result;
  }

  const bool with_metadata_;
};

}  // namespace

absl::StatusOr<GenerationCall> ReadGenerate(RequestBody& body,
                                            const ServedModel& model) {
  const Field request = body.root();
  const Field given = request["generation_params"];
  GenerationCall call = {
      .prompts = ReadPrompts(request["prompts"]),
      .params = ReadSampling(given, model.engine.builder().defaults(), 0),
      .stream = request["stream"].Flag().value_or(false)};
  call.params.stop_strings = ReadStopStrings(given["stop_strs"]);
  call.params.stop_token_ids = given["stop_tokens"].TokenIds();
  const bool inner = given["return_metadata"].Flag().value_or(false);
  call.writer = std::make_unique<GenerateWriter>(
      request["return_metadata"].Flag().value_or(inner));
  RefuseForeignFields(request);
  RefuseForeignFields(given);
  // Whatever else is in there is meant to change the answer.
  given.RefuseUnread();
  ABSL_RETURN_IF_ERROR(body.Check());
  return call;
}

absl::StatusOr<std::string> AnswerTokenize(RequestBody& body,
                                           const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  Prompt prompt;
  const bool is_chat = static_cast<bool>(request["messages"]);
  if (is_chat) {
    prompt = ReadChat(request).ToChat();
  } else {
    prompt = request["prompt"].RequiredText();
  }
  const bool add_special_tokens =
      request["add_special_tokens"].Flag().value_or(!is_chat);
  RefuseForeignPromptFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());
  const int max_seq_length = model.engine.max_seq_length();
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<int32_t> tokens,
      model.engine.builder().encoder().Tokenize(
          prompt, add_special_tokens, max_seq_length, /*must_fit=*/false));
  return OrderedJson{{"count", tokens.size()},
                     {"max_model_len", max_seq_length},
                     {"tokens", tokens}}
      .dump();
}

absl::StatusOr<std::string> AnswerDetokenize(RequestBody& body,
                                             const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  const std::vector<int32_t> tokens = request["tokens"].Required().TokenIds();
  const bool skip_special_tokens =
      request["skip_special_tokens"].Flag() == true;
  ABSL_RETURN_IF_ERROR(body.Check());
  const RequestBuilder& builder = model.engine.builder();
  if (builder.tokenizer() == nullptr) return NoTokenizer("tokens to decode");
  if (const int64_t most = LongestFreeText(model.engine.max_seq_length()) / 16;
      std::ssize(tokens) > most) {
    return InvalidField("tokens", "has ", tokens.size(),
                        " ids, but the limit is ", most);
  }
  ABSL_RETURN_IF_ERROR(builder.CheckTokens(tokens, "tokens"));
  const std::string text =
      Decode(*builder.tokenizer(), tokens, skip_special_tokens);
  // vLLM's name for it, and llama.cpp's.
  return OrderedJson{{"prompt", text}, {"content", text}}.dump();
}

std::string TokenizerJson(const ServedModel& model) {
  const ChatFormat& format = model.engine.builder().chat_format();
  OrderedJson info = OrderedJson::object();
  for (const auto& [name, text] : format.special_tokens()) info[name] = text;
  if (format.has_template())
    info["chat_template"] = ToValidUtf8(format.Source(/*has_tools=*/false));
  return info.dump();
}

}  // namespace amoeba
