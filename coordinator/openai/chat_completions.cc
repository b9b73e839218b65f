// POST /v1/chat/completions.
#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "coordinator/openai/foreign_fields.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {
namespace {

// Mistral's templates refuse any other when the call comes back.
constexpr int kCallIdLetters = 9;
// As much of a prompt as a reply's parser needs.
constexpr size_t kPromptEndBytes = 64;

OrderedJson Describe(const TokenScore& token, bool as_id) {
  return {
      {"token",
       as_id ? absl::StrCat("token_id:", token.id) : ToValidUtf8(token.bytes)},
      {"logprob", FiniteLogprob(token.logprob)},
      {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
}

OrderedJson Describe(const std::vector<ScoredToken>& tokens, bool as_ids) {
  OrderedJson logprobs = {{"content", OrderedJson::array()},
                          {"refusal", nullptr}};
  for (const ScoredToken& scored : tokens) {
    OrderedJson entry = Describe(scored.token, as_ids);
    OrderedJson& top = entry["top_logprobs"] = OrderedJson::array();
    for (const TokenScore& other : scored.alternatives) {
      top.push_back(Describe(other, as_ids));
    }
    logprobs["content"].push_back(std::move(entry));
  }
  return logprobs;
}

class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const Field& request, const ServedModel& model,
             const GenerationParams& params)
      : OpenAiWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk",
                      /*has_one_prompt=*/true},
                     request, model, params.choices),
        has_logprobs_(params.sampling.logprobs.has_value()),
        has_reasoning_(request["include_reasoning"].Flag() != false),
        answers_(params.choices) {}

 private:
  struct Answer {
    bool started = false;
    int calls = 0;
  };

  void Fill(const Generation& part, bool streamed,
            OrderedJson& choice) override {
    Answer& answer = answers_[part.prompt_index];
    OrderedJson message = OrderedJson::object();
    if (!std::exchange(answer.started, true)) {
      message = {{"role", "assistant"}, {"content", ""}, {"refusal", nullptr}};
    }
    if (!part.text.empty()) {
      message["content"] = part.text;
    } else if (!streamed && !part.tool_calls.empty()) {
      message["content"] = nullptr;
    }
    if (has_reasoning_ && !part.reasoning.empty()) {
      message["reasoning_content"] = part.reasoning;
    }
    for (const ToolCall& call : part.tool_calls) {
      OrderedJson entry = {
          {"id", RandomLetters(kCallIdLetters)},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
      if (streamed) entry["index"] = answer.calls;
      ++answer.calls;
      message["tool_calls"].push_back(std::move(entry));
    }

    choice[streamed ? "delta" : "message"] = std::move(message);
    if (has_logprobs_)
      choice["logprobs"] = Describe(part.logprobs, tokens_as_ids());
    if (part.finish == FinishReason::kStop && answer.calls > 0) {
      choice["finish_reason"] = "tool_calls";
    }
  }

  const bool has_logprobs_;
  const bool has_reasoning_;
  std::vector<Answer> answers_;  // By choice.
};

std::optional<int> ReadLogprobs(const Field& request) {
  const Field top = request["top_logprobs"];
  const int alternatives = top.Integer(0, kMaxTopLogprobs).value_or(0);
  if (request["logprobs"].Flag() == true) return alternatives;
  if (alternatives > 0) top.Refuse("needs logprobs to be true");
  return std::nullopt;
}

// Whether the model is to go on with reasoning that the last message has begun.
bool ContinuesReasoning(const Chat& chat, const ReplyFormat& format) {
  const std::string last = chat.messages.back().content.value_or("");
  const OrderedJson variables =
      OrderedJson::parse(chat.template_variables_json);
  return variables.value("continue_final_message", OrderedJson()) == true &&
         absl::StripLeadingAsciiWhitespace(last).starts_with(
             format.reasoning_open) &&
         !absl::StrContains(last, format.reasoning_close);
}

}  // namespace

absl::StatusOr<GenerationCall> ReadChatCompletion(RequestBody& body,
                                                  const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = ReadOpenAiCall(request, model, /*least_new_tokens=*/1);
  GenerationParams& params = call.params;
  params.sampling.logprobs = ReadLogprobs(request);
  const bool one_call = request["parallel_tool_calls"].Flag() == false;
  Chat chat = ReadChat(request);
  const ReplyFormat& format = model.dialects.For(chat).reply;
  const bool has_tools = !chat.tools_json.empty();
  if (has_tools && format.calls == CallSyntax::kNone) {
    request["tools"].Refuse(
        "cannot be called, since the chat template teaches no known format for "
        "that. Leave them out, or start the server with --chat-template FILE.");
  }
  auto writer = std::make_unique<ChatWriter>(request, model, params);
  RefuseForeignFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());

  if (format.HasMarkup(has_tools)) {
    ABSL_ASSIGN_OR_RETURN(std::string prompt,
                          model.engine.builder().chat_format().Render(chat));
    if (ContinuesReasoning(chat, format)) prompt = format.reasoning_open;
    params.markup = {
        .format = format,
        .prompt_end = prompt.substr(prompt.size() -
                                    std::min(prompt.size(), kPromptEndBytes)),
        .tools_json = chat.tools_json,
        .one_call = one_call};
  }
  call.prompts.emplace_back(std::move(chat));
  call.writer = std::move(writer);
  return call;
}

}  // namespace amoeba
