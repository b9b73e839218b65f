#include "coordinator/text/reply/call_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/text/reply/gemma_calls.h"
#include "coordinator/text/reply/json_calls.h"
#include "coordinator/text/reply/llama_calls.h"
#include "coordinator/text/reply/nested_calls.h"
#include "coordinator/text/reply/xml_calls.h"

namespace amoeba {
namespace {

constexpr std::string_view kQwenFunction = "<function=";

bool IsName(std::string_view name) {
  return !name.empty() && name.find_first_of(" \n<>[]{}\"") == name.npos;
}

}  // namespace

CallReader::CallReader(CallSyntax syntax, std::string_view tools_json)
    : syntax_(syntax), tools_(tools_json) {
  switch (syntax) {
    case CallSyntax::kHermes:
    case CallSyntax::kGlm:
      openers_ = {kQwenOpen};
      closers_ = {kQwenClose};
      break;
    case CallSyntax::kQwenXml:
      openers_ = {kQwenOpen, kQwenFunction};
      closers_ = {kQwenClose};
      break;
    case CallSyntax::kGranite:
      // Granite 3.1 writes Qwen's tag, though its template asks for its own.
      openers_ = {kGraniteOpen, kQwenOpen};
      break;
    case CallSyntax::kMistral:
      openers_ = closers_ = {kMistralOpen};
      break;
    case CallSyntax::kDeepSeek:
      openers_ = {kDeepSeekOpen};
      closers_ = {kDeepSeekClose};
      break;
    case CallSyntax::kDeepSeekMarkup:
      openers_ = {"<｜DSML｜function_calls>", "<｜DSML｜tool_calls>"};
      closers_ = {"</｜DSML｜function_calls>", "</｜DSML｜tool_calls>"};
      break;
    case CallSyntax::kKimi:
      openers_ = {kKimiOpen};
      closers_ = {kKimiClose};
      break;
    case CallSyntax::kMiniMax:
      openers_ = {"<minimax:tool_call>"};
      closers_ = {"</minimax:tool_call>"};
      break;
    case CallSyntax::kNested:
      openers_ = {kNestedOpen};
      closers_ = {kNestedClose};
      break;
    case CallSyntax::kGemma:
      openers_ = {kGemmaOpen};
      closers_ = {kGemmaClose};
      break;
    case CallSyntax::kLlama:
      openers_ = {"{", "["};
      fillers_ = {"<|python_tag|>", "<|python_start|>", "<|python_end|>"};
      break;
    case CallSyntax::kNemotron:
      openers_ = {kNemotronOpen};
      closers_ = {kNemotronClose};
      break;
    case CallSyntax::kNone:
    case CallSyntax::kHarmony:
      break;
  }
}

std::optional<bool> CallReader::MayBeBlock(std::string_view text) const {
  constexpr size_t kMaxLookAhead = 64;
  if (syntax_ == CallSyntax::kLlama) return StartsLlamaCall(tools_, text);
  // The other openers are hardly ever a part of prose.
  if (!absl::ConsumePrefix(&text, kQwenOpen)) return true;
  const std::string_view next =
      absl::StripLeadingAsciiWhitespace(text.substr(0, kMaxLookAhead));
  if (next.starts_with('{') || next.starts_with('[') ||
      next.starts_with(kQwenFunction)) {
    return true;
  }
  if (kQwenFunction.starts_with(next)) {
    return text.size() < kMaxLookAhead ? std::nullopt : std::optional(true);
  }
  return syntax_ == CallSyntax::kGlm && text.front() != ' ' &&
         (next.front() == '_' || !absl::ascii_ispunct(next.front()));
}

CallReader::Block CallReader::Scan(std::string_view text, bool is_all) const {
  if (syntax_ == CallSyntax::kGemma) return ReadGemmaCall(text);
  if (syntax_ == CallSyntax::kNested) return ReadNestedCalls(tools_, text);
  if (syntax_ == CallSyntax::kLlama && text.starts_with('['))
    return ReadPythonCalls(text);
  Block xml;
  if (syntax_ == CallSyntax::kQwenXml || syntax_ == CallSyntax::kGlm ||
      syntax_ == CallSyntax::kDeepSeekMarkup ||
      syntax_ == CallSyntax::kMiniMax) {
    xml = ReadXmlCalls(syntax_, tools_, text, is_all);
  }
  return xml.calls.empty() ? ReadJsonCalls(syntax_, text) : xml;
}

std::optional<CallReader::Block> CallReader::Read(std::string_view text,
                                                  bool is_all) const {
  Block block = Scan(text, is_all);
  if (!block.is_whole()) return std::nullopt;
  return block;
}

std::vector<ToolCall> CallReader::Preview(std::string_view text) const {
  Block block = Scan(text, /*is_all=*/false);
  if (block.is_whole()) block.AddOpen("", "");
  return std::move(block.calls);
}

void CallReader::Block::AddOpen(std::string_view name,
                                std::string_view start_of_arguments) {
  name = absl::StripAsciiWhitespace(name);
  if (IsName(name)) {
    calls.push_back({std::string(name), std::string(start_of_arguments)});
  } else if (!calls.empty()) {
    calls.back().arguments.pop_back();
  }
}

std::optional<ToolCall> MakeCall(std::string_view name,
                                 std::string_view arguments) {
  name = absl::StripAsciiWhitespace(name);
  arguments = absl::StripAsciiWhitespace(arguments);
  if (!IsName(name) || !arguments.starts_with('{') ||
      !ParseJson(arguments, "").ok()) {
    return std::nullopt;
  }
  return ToolCall{std::string(name), std::string(arguments)};
}

}  // namespace amoeba
