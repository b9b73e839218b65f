#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_FORMAT_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_FORMAT_H_

#include <string_view>

namespace amoeba {

// How a model writes tool calls. docs/replies.md shows each.
enum class CallSyntax {
  kNone,
  kHermes,
  kQwenXml,
  kGlm,
  kGranite,
  kMistral,
  kDeepSeek,
  kDeepSeekMarkup,
  kKimi,
  kMiniMax,
  kNested,  // MiniMax-M3's.
  kGemma,
  kLlama,
  kNemotron,
  kHarmony,  // Has its own way of marking reasoning, too.
};

// The markup that a model's replies may have. The views are of constants.
struct ReplyFormat {
  // The format that a chat template with this source teaches.
  static ReplyFormat OfTemplate(std::string_view source);

  // Whether a reply can have markup. If so, the parser needs the text with its
  // special tokens spelled out. If not, it passes
  // any text through. No token of the markup may end the generation: not
  // gpt-oss's <|end|> either, which only closes one message of the reply.
  bool HasMarkup(bool has_tools) const;
  // Whether a reply to `prompt`, or to its end, starts within the reasoning.
  bool OpensReasoning(std::string_view prompt) const;

  CallSyntax calls = CallSyntax::kNone;
  // Around the reasoning that starts a reply. Empty if there is none.
  std::string_view reasoning_open;
  std::string_view reasoning_close;
  // Around the answer that follows reasoning. Mostly empty.
  std::string_view answer_open;
  std::string_view answer_close;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_FORMAT_H_
