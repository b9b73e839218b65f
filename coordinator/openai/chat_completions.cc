// POST /v1/chat/completions.
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/json.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {
namespace {

// Mistral's templates refuse any other when the call comes back.
constexpr int kCallIdLetters = 9;

OrderedJson Describe(const TokenScore& token) {
  return {
      {"token", ToValidUtf8(token.bytes)},
      {"logprob", FiniteLogprob(token.logprob)},
      {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
}

OrderedJson Describe(const std::vector<ScoredToken>& tokens) {
  OrderedJson logprobs = {{"content", OrderedJson::array()},
                          {"refusal", nullptr}};
  for (const ScoredToken& scored : tokens) {
    OrderedJson entry = Describe(scored.token);
    OrderedJson& top = entry["top_logprobs"] = OrderedJson::array();
    for (const TokenScore& other : scored.alternatives) {
      top.push_back(Describe(other));
    }
    logprobs["content"].push_back(std::move(entry));
  }
  return logprobs;
}

class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const Field& request, const ServedModel& model,
             const GenerationParams& params)
      : OpenAiWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"},
                     request, model, params.choices),
        has_logprobs_(params.sampling.logprobs.has_value()),
        one_call_(request["parallel_tool_calls"].Flag() == false),
        answers_(params.choices) {}

  // Without this, all that the model writes is content. `format` outlives the
  // writer.
  void ExpectMarkup(const ReplyFormat& format, std::string prompt,
                    std::string tools_json) {
    format_ = &format;
    prompt_ = std::move(prompt);
    tools_json_ = std::move(tools_json);
  }

 private:
  struct Answer {
    // Its size follows that of the tools, so it lives only while it is in use,
    // and never for a request that is refused.
    std::unique_ptr<ReplyParser> parser;
    bool started = false;
    int calls = 0;
  };

  void Fill(const Generation& part, bool streamed,
            OrderedJson& choice) override {
    Answer& answer = answers_[part.prompt_index];
    Reply reply;
    if (format_ != nullptr) {
      if (!answer.parser) {
        answer.parser = ReplyParser::Create(*format_, prompt_, tools_json_);
      }
      answer.parser->Push(part.text, reply);
      if (part.finish) std::exchange(answer.parser, nullptr)->Finish(reply);
    } else {
      reply.content = part.text;
    }

    OrderedJson message = OrderedJson::object();
    if (!std::exchange(answer.started, true)) {
      message = {{"role", "assistant"}, {"content", ""}, {"refusal", nullptr}};
    }
    if (!reply.content.empty()) {
      message["content"] = reply.content;
    } else if (!streamed && !reply.tool_calls.empty()) {
      message["content"] = nullptr;
    }
    if (!reply.reasoning.empty()) {
      message["reasoning_content"] = reply.reasoning;
    }
    for (const ToolCall& call : reply.tool_calls) {
      if (one_call_ && answer.calls == 1) break;
      OrderedJson entry = {
          {"id", RandomLetters(kCallIdLetters)},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
      if (streamed) entry["index"] = answer.calls;
      ++answer.calls;
      message["tool_calls"].push_back(std::move(entry));
    }

    choice[streamed ? "delta" : "message"] = std::move(message);
    if (has_logprobs_) choice["logprobs"] = Describe(part.logprobs);
    if (part.finish == FinishReason::kStop && answer.calls > 0) {
      choice["finish_reason"] = "tool_calls";
    }
  }

  const bool has_logprobs_;
  const bool one_call_;
  const ReplyFormat* format_ = nullptr;
  std::string prompt_;
  std::string tools_json_;
  std::vector<Answer> answers_;  // By choice.
};

// Takes what cannot change the answer, and what asks for the usual one.
void ReadHarmlessFields(const Field& request) {
  for (const char* name : {"metadata", "prediction", "prompt_cache_key",
                           "prompt_cache_options", "prompt_cache_retention",
                           "safety_identifier", "service_tier", "store"}) {
    request[name];
  }
  const Field format = request["response_format"];
  if (format && format["type"].Text() != "text") {
    format.Refuse(
        "must have the type \"text\", since output cannot be held to JSON or "
        "to a schema");
  }
  const Field modalities = request["modalities"];
  if (modalities && modalities.json() != OrderedJson::array({"text"})) {
    modalities.Refuse("must be [\"text\"]");
  }
  if (request["verbosity"].Text().value_or("medium") != "medium") {
    request["verbosity"].Refuse("must be \"medium\"");
  }
}

std::optional<int> ReadLogprobs(const Field& request) {
  const Field top = request["top_logprobs"];
  const int alternatives = top.Integer(0, kMaxTopLogprobs).value_or(0);
  if (request["logprobs"].Flag() == true) return alternatives;
  if (alternatives > 0) top.Refuse("needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

absl::StatusOr<GenerationCall> ReadChatCompletion(RequestBody& body,
                                                  const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = ReadOpenAiCall(request);
  GenerationParams& params = call.params;
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (request[name]) params.max_new_tokens = request[name].Integer(1);
  }
  params.sampling.logprobs = ReadLogprobs(request);
  ReadHarmlessFields(request);
  Chat chat = ReadChat(request, model.dialects);
  const ReplyFormat& format = model.dialects.For(chat).reply;
  const bool has_tools = !chat.tools_json.empty();
  if (has_tools && format.calls == CallSyntax::kNone) {
    request["tools"].Refuse(
        "cannot be called, since the chat template teaches no known format for "
        "that. Leave them out, or start the server with --chat-template FILE.");
  }
  auto writer = std::make_unique<ChatWriter>(request, model, params);
  ABSL_RETURN_IF_ERROR(body.Check());

  if (format.HasMarkup(has_tools)) {
    ABSL_ASSIGN_OR_RETURN(std::string prompt,
                          model.engine.builder().chat_format().Render(chat));
    writer->ExpectMarkup(format, std::move(prompt), chat.tools_json);
    params.skip_special_tokens = false;
  }
  call.prompts.emplace_back(std::move(chat));
  call.writer = std::move(writer);
  return call;
}

}  // namespace amoeba
