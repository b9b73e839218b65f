// POST /v1/chat/completions.
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "coordinator/api/foreign_fields.h"
#include "coordinator/openai/conversation.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {
namespace {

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

OrderedJson Describe(const ToolCall& call) {
  return {{"id", NewCallId()},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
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
    int calls = 0;  // That have started.
    bool has_whole_call = false;
  };

  // One entry for each call, since some clients read no more.
  static void AddPieces(const std::vector<CallPiece>& pieces, Answer& answer,
                        OrderedJson& delta) {
    for (const CallPiece& piece : pieces) {
      OrderedJson& calls = delta["tool_calls"];
      if (!piece.name.empty()) {
        calls.emplace_back(Describe(ToolCall{piece.name, ""}))["index"] =
            answer.calls++;
      } else if (calls.empty()) {
        calls.push_back(
            {{"index", answer.calls - 1}, {"function", {{"arguments", ""}}}});
      }
      calls.back()["function"]["arguments"].get_ref<std::string&>() +=
          piece.arguments;
    }
  }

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
    answer.has_whole_call |= !part.tool_calls.empty();
    if (streamed) {
      AddPieces(part.call_pieces, answer, message);
    } else {
      for (const ToolCall& call : part.tool_calls)
        message["tool_calls"].push_back(Describe(call));
    }

    choice[streamed ? "delta" : "message"] = std::move(message);
    if (has_logprobs_)
      choice["logprobs"] = Describe(part.logprobs, tokens_as_ids());
    if (part.finish == FinishReason::kStop && answer.has_whole_call) {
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

}  // namespace

absl::StatusOr<GenerationCall> ReadChatCompletion(RequestBody& body,
                                                  const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = ReadOpenAiCall(request, model, /*least_new_tokens=*/1);
  GenerationParams& params = call.params;
  params.sampling.logprobs = ReadLogprobs(request);
  const ChatRequest chat = ReadChat(request);
  call.writer = std::make_unique<ChatWriter>(request, model, params);
  RefuseForeignFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());
  ABSL_RETURN_IF_ERROR(chat.Finish(model, call));
  return call;
}

}  // namespace amoeba
