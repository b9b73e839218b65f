#include "coordinator/anthropic/message_writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "coordinator/api/block_writer.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// Clients want one and send it back, but nothing here checks it.
constexpr std::string_view kSignature = "amoeba";

const char* ErrorType(int http_status) {
  switch (http_status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return http_status < 500 ? "invalid_request_error" : "api_error";
  }
}

class MessageWriter final : public BlockWriter {
 public:
  explicit MessageWriter(const ServedModel& model) : model_(model) {}

  std::string KeepAlive() override {
    Send({{"type", "ping"}});
    return TakeEvents();
  }

  std::string LastEvents() override {
    // The SDK would make a call of as much of its arguments as it could read.
    if (finish() == FinishReason::kStop &&
        !std::ranges::all_of(blocks(), &Block::is_whole)) {
      return ErrorEvent(
          absl::InternalError("The model wrote a tool call that cannot be "
                              "read. Try again, or mark the tool strict."));
    }
    Send({{"type", "message_delta"}, {"delta", Ending()}, {"usage", Counts()}});
    Send({{"type", "message_stop"}});
    return TakeEvents();
  }

  std::string ErrorEvent(const absl::Status& status) override {
    return Event(AnthropicErrorJson(status), "error");
  }

 private:
  using Kind = Block::Kind;

  static OrderedJson Content(const Block& block) {
    if (block.kind == Kind::kText)
      return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::kReasoning)
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", block.text.empty() ? "" : kSignature}};
    return {{"type", "tool_use"},
            {"id", block.id},
            {"name", block.name},
            {"input",
             ParseOrderedJson(block.text, "").value_or(OrderedJson::object())}};
  }

  // Unlike OpenAI, Anthropic does not count cached tokens as input too.
  OrderedJson Counts() const {
    return {{"input_tokens", usage().prompt_tokens - usage().cached_tokens},
            {"cache_read_input_tokens", usage().cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage().completion_tokens}};
  }

  OrderedJson Ending() const {
    const char* reason =
        finish() == FinishReason::kLength ? "max_tokens"
        : std::ranges::count(blocks(), Kind::kCall, &Block::kind) > 0
            ? "tool_use"
        : stop_string().empty() ? "end_turn"
                                : "stop_sequence";
    return {
        {"stop_reason", reason},
        {"stop_sequence",
         stop_string().empty() ? OrderedJson() : OrderedJson(stop_string())}};
  }

  OrderedJson Message() const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_.name},
            {"content", OrderedJson::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", Counts()}};
  }

  OrderedJson Reply() const override {
    OrderedJson reply = Message();
    for (const Block& block : blocks())
      reply["content"].push_back(Content(block));
    reply.update(Ending());
    return reply;
  }

  void OnStart() override {
    Send({{"type", "message_start"}, {"message", Message()}});
  }

  void OnOpen(const Block& block) override {
    Send({{"type", "content_block_start"},
          {"index", index()},
          {"content_block", Content(block)}});
  }

  void SendDelta(std::string_view kind, std::string_view member,
                 std::string_view text) {
    Send({{"type", "content_block_delta"},
          {"index", index()},
          {"delta", {{"type", absl::StrCat(kind, "_delta")}, {member, text}}}});
  }

  void OnGrowth(const Block& block, const std::string& text) override {
    if (block.kind == Kind::kCall)
      return SendDelta("input_json", "partial_json", text);
    const char* kind = block.kind == Kind::kText ? "text" : "thinking";
    SendDelta(kind, kind, text);
  }

  void OnClose(const Block& block) override {
    if (block.kind == Kind::kReasoning)
      SendDelta("signature", "signature", kSignature);
    // Some clients run a tool as soon as its block has stopped.
    if (block.kind == Kind::kCall && !block.is_whole &&
        finish() != FinishReason::kLength)
      return;
    Send({{"type", "content_block_stop"}, {"index", index()}});
  }

  const ServedModel& model_;
  const std::string id_ = "msg_" + RandomLetters(24);
};

}  // namespace

std::unique_ptr<ReplyWriter> MakeMessageWriter(const ServedModel& model) {
  return std::make_unique<MessageWriter>(model);
}

std::string AnthropicErrorJson(const absl::Status& status) {
  // Claude Code knows by these words that it has to shorten the conversation.
  const bool is_overflow =
      status.GetPayload(kCodePayload) == "context_length_exceeded";
  return OrderedJson{{"type", "error"},
                     {"error",
                      {{"type", ErrorType(HttpStatusOf(status))},
                       {"message", (is_overflow ? "prompt is too long. " : "") +
                                       MessageOf(status)}}}}
      .dump();
}

}  // namespace amoeba
