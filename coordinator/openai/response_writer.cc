#include "coordinator/openai/response_writer.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/api/block_writer.h"

namespace amoeba {
namespace {

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(const ServedModel& model, OrderedJson settings,
                 ResponseTools tools)
      : response_(std::move(settings)), tools_(std::move(tools)) {
    response_.update({{"id", "resp_" + RandomLetters(24)},
                      {"object", "response"},
                      {"created_at", absl::ToUnixSeconds(absl::Now())},
                      {"model", model.name},
                      {"status", "in_progress"},
                      {"output", OrderedJson::array()},
                      {"error", nullptr},
                      {"incomplete_details", nullptr},
                      {"store", false}});
  }

  std::string FirstEvents() override {
    Tell("created", {{"response", response_}});
    return KeepAlive();
  }

  // Codex gives up on a stream that has had only comments for minutes.
  std::string KeepAlive() override {
    if (!blocks().empty()) return ReplyWriter::KeepAlive();
    OrderedJson brief = response_;
    brief.update({{"tools", OrderedJson::array()}, {"instructions", nullptr}});
    Tell("in_progress", {{"response", std::move(brief)}});
    return TakeEvents();
  }

  std::string LastEvents() override {
    OrderedJson reply = Reply();
    const std::string status = reply["status"];
    Tell(status, {{"response", std::move(reply)}});
    return TakeEvents();
  }

  std::string ErrorEvent(const absl::Status& status) override {
    OrderedJson failed = Reply();
    failed["status"] = "failed";
    failed["error"] = {
        {"code",
         HttpStatusOf(status) == 429 ? "rate_limit_exceeded" : "server_error"},
        {"message", MessageOf(status)}};
    Tell("failed", {{"response", std::move(failed)}});
    return TakeEvents();
  }

 private:
  using Kind = Block::Kind;

  void Tell(std::string_view what, const OrderedJson& members) {
    OrderedJson event = {{"type", absl::StrCat("response.", what)},
                         {"sequence_number", events_++}};
    event.update(members);
    Send(event);
  }

  void TellOf(const Block& block, std::string_view what, OrderedJson members) {
    members.update({{"item_id", ItemId(block)}, {"output_index", index()}});
    if (block.kind != Kind::kCall) members["content_index"] = 0;
    if (what.starts_with("output_text"))
      members["logprobs"] = OrderedJson::array();
    Tell(what, members);
  }

  static std::string ItemId(const Block& block) {
    return absl::StrCat(block.kind == Kind::kText   ? "msg_"
                        : block.kind == Kind::kCall ? "fc_"
                                                    : "rs_",
                        block.id);
  }

  static const char* StreamOf(const Block& block) {
    return block.kind == Kind::kText   ? "output_text"
           : block.kind == Kind::kCall ? "function_call_arguments"
                                       : "reasoning_text";
  }

  static OrderedJson Part(const Block& block) {
    OrderedJson part = {{"type", StreamOf(block)}, {"text", block.text}};
    if (block.kind == Kind::kText)
      part.update({{"annotations", OrderedJson::array()},
                   {"logprobs", OrderedJson::array()}});
    return part;
  }

  ResponseTool ToolOf(const Block& block) const {
    const auto found = tools_.find(block.name);
    return found == tools_.end() ? ResponseTool{block.name} : found->second;
  }

  static std::string CustomInput(const Block& block) {
    const Json input = ParseJson(block.text, "")
                           .value_or(Json::object())
                           .value("input", Json());
    return input.is_string() ? input.get<std::string>() : block.text;
  }

  OrderedJson Item(const Block& block, bool is_new) const {
    OrderedJson item = {{"id", ItemId(block)},
                        {"status", is_new           ? "in_progress"
                                   : block.is_whole ? "completed"
                                                    : "incomplete"}};
    const OrderedJson content =
        is_new ? OrderedJson::array() : OrderedJson::array({Part(block)});
    if (block.kind == Kind::kText) {
      item.update(
          {{"type", "message"}, {"role", "assistant"}, {"content", content}});
    } else if (block.kind == Kind::kReasoning) {
      item.update({{"type", "reasoning"},
                   {"summary", OrderedJson::array()},
                   {"content", content}});
    } else {
      const ResponseTool tool = ToolOf(block);
      item.update(
          {{"type", tool.is_custom ? "custom_tool_call" : "function_call"},
           {"call_id", block.id},
           {"name", tool.name}});
      item[tool.is_custom ? "input" : "arguments"] =
          tool.is_custom ? CustomInput(block) : block.text;
      if (!tool.space.empty()) item["namespace"] = tool.space;
    }
    return item;
  }

  void OnOpen(const Block& block) override {
    Tell("output_item.added",
         {{"output_index", index()}, {"item", Item(block, /*is_new=*/true)}});
    if (block.kind != Kind::kCall)
      TellOf(block, "content_part.added", {{"part", Part(block)}});
  }

  void OnGrowth(const Block& block, const std::string& text) override {
    if (!ToolOf(block).is_custom)
      TellOf(block, absl::StrCat(StreamOf(block), ".delta"), {{"delta", text}});
  }

  void OnClose(const Block& block) override {
    if (const ResponseTool tool = ToolOf(block); tool.is_custom) {
      TellOf(block, "custom_tool_call_input.delta",
             {{"delta", CustomInput(block)}});
      TellOf(block, "custom_tool_call_input.done",
             {{"input", CustomInput(block)}});
    } else if (block.kind == Kind::kCall) {
      TellOf(block, "function_call_arguments.done",
             {{"name", tool.name}, {"arguments", block.text}});
    } else {
      TellOf(block, absl::StrCat(StreamOf(block), ".done"),
             {{"text", block.text}});
      TellOf(block, "content_part.done", {{"part", Part(block)}});
    }
    Tell("output_item.done",
         {{"output_index", index()}, {"item", Item(block, /*is_new=*/false)}});
  }

  OrderedJson Reply() const override {
    OrderedJson reply = response_;
    for (const Block& block : blocks())
      reply["output"].push_back(Item(block, /*is_new=*/false));
    reply["status"] =
        finish() == FinishReason::kLength ? "incomplete" : "completed";
    if (finish() == FinishReason::kLength)
      reply["incomplete_details"] = {{"reason", "max_output_tokens"}};
    reply["usage"] = {
        {"input_tokens", usage().prompt_tokens},
        {"input_tokens_details",
         {{"cached_tokens", usage().cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", usage().completion_tokens},
        {"output_tokens_details",
         {{"reasoning_tokens", usage().reasoning_tokens}}},
        {"total_tokens", usage().prompt_tokens + usage().completion_tokens}};
    return reply;
  }

  OrderedJson response_;
  const ResponseTools tools_;
  int events_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> MakeResponseWriter(const ServedModel& model,
                                                OrderedJson settings,
                                                ResponseTools tools) {
  return std::make_unique<ResponseWriter>(model, std::move(settings),
                                          std::move(tools));
}

}  // namespace amoeba
