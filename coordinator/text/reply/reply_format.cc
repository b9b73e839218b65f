#include "coordinator/text/reply/reply_format.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace amoeba {

ReplyFormat ReplyFormat::OfTemplate(std::string_view source) {
  // The first sign that is found decides.
  constexpr std::pair<std::string_view, CallSyntax> kSigns[] = {
      {"<|channel|>", CallSyntax::kHarmony},
      {"｜DSML｜", CallSyntax::kDeepSeekMarkup},
      {"<｜tool▁calls▁begin｜>", CallSyntax::kDeepSeek},
      {"<|tool_calls_section_begin|>", CallSyntax::kKimi},
      {"<minimax:tool_call>", CallSyntax::kMiniMax},
      {"]<]minimax[>[", CallSyntax::kNested},
      {"<|tool_call>", CallSyntax::kGemma},
      {"[TOOL_CALLS]", CallSyntax::kMistral},
      {"<|tool_call|>", CallSyntax::kGranite},
      {"<TOOLCALL>", CallSyntax::kNemotron},
      {"<function=", CallSyntax::kQwenXml},
      // GLM has the tag of Hermes around something else.
      {"<arg_key>", CallSyntax::kGlm},
      {"<tool_call>", CallSyntax::kHermes},
      {R"({"name": function name, "parameters")", CallSyntax::kLlama},
      {"<|python_start|>", CallSyntax::kLlama},
      {"[func_name1(", CallSyntax::kLlama},
  };
  const auto has = [&](std::string_view text) {
    return absl::StrContains(source, text);
  };
  ReplyFormat format;
  for (const auto& [sign, syntax] : kSigns) {
    if (!has(sign)) continue;
    format.calls = syntax;
    break;
  }
  if (has("[/THINK]")) {
    format.reasoning_open = "[THINK]";
    format.reasoning_close = "[/THINK]";
  } else if (has("<channel|>")) {
    format.reasoning_open = "<|channel>thought";
    format.reasoning_close = "<channel|>";
  } else if (has("</mm:think>")) {
    format.reasoning_open = "<mm:think>";
    format.reasoning_close = "</mm:think>";
  } else if (has("<think>") || has("</think>")) {
    format.reasoning_open = "<think>";
    format.reasoning_close = "</think>";
    if (has("<response>")) {
      format.answer_open = "<response>";
      format.answer_close = "</response>";
    }
  }
  return format;
}

bool ReplyFormat::OpensReasoning(std::string_view prompt) const {
  return !reasoning_open.empty() &&
         absl::StripTrailingAsciiWhitespace(prompt).ends_with(reasoning_open);
}

bool ReplyFormat::HasMarkup(bool has_tools) const {
  return calls == CallSyntax::kHarmony || !reasoning_open.empty() ||
         (has_tools && calls != CallSyntax::kNone);
}

}  // namespace amoeba
