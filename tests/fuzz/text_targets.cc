// Tokenizer files, chat templates and what models write.
#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/reply/reply_parser.h"
#include "coordinator/text/tokenizer.h"
#include "glog/logging.h"
#include "tests/fuzz/sections.h"
#include "tests/fuzz/targets.h"

namespace amoeba::fuzz {
namespace {

void CheckUtf8(const std::string& text) { CHECK_EQ(ToValidUtf8(text), text); }

}  // namespace

bool TokenizerFiles(std::string_view input) {
  const Sections sections(input);
  const absl::StatusOr<TextModel> text = LoadTextModel(sections.WriteFolder());
  if (!text.ok()) return false;
  const Tokenizer& tokenizer = *text->tokenizer;
  std::vector<int32_t> tokens =
      tokenizer.Encode(sections["text"], true).value_or(std::vector<int32_t>());
  // A model can sample any id.
  tokens.insert(tokens.end(), {0, 1, 2, 3, 200, 1 << 20});
  for (const bool skip_special_tokens : {false, true}) {
    const auto detokenizer = tokenizer.NewDetokenizer(
        std::span(tokens).first(skip_special_tokens), skip_special_tokens);
    for (const int32_t token : tokens) {
      CHECK_GE(token, 0);
      tokenizer.TokenBytes(token);
      CheckUtf8(detokenizer->Push(token));
    }
    CheckUtf8(detokenizer->Flush());
  }
  return true;
}

bool ChatTemplate(std::string_view input) {
  const Sections sections(input);
  const auto parsed = jinja::Template::Parse(sections["template"], "template");
  if (!parsed.ok()) return false;
  const auto variables = ParseOrderedJson(sections["variables"], "variables");
  if (!variables.ok() || !variables->is_object()) return false;
  const auto text = (*parsed)->Render(*variables, absl::Milliseconds(50));
  if (text.ok()) CheckUtf8(*text);
  return text.ok();
}

bool ModelReply(std::string_view input) {
  const Sections sections(input);
  const std::string text = ToValidUtf8(sections["reply"]);
  const auto parse = [&](size_t piece_bytes) {
    const auto parser =
        ReplyParser::Create(ReplyFormat::OfTemplate(sections["template"]),
                            sections["template"], sections["tools"]);
    Reply reply;
    for (size_t i = 0; i < text.size(); i += piece_bytes) {
      parser->Push(text.substr(i, piece_bytes), reply);
    }
    parser->Finish(reply);
    return reply;
  };
  const Reply reply = parse(text.size());
  CHECK(parse(1) == reply) << "the result depends on where the stream is cut";
  CheckUtf8(reply.reasoning);
  CheckUtf8(reply.content);
  for (const ToolCall& call : reply.tool_calls) {
    CheckUtf8(call.name);
    CHECK(Json::accept(call.arguments)) << call.arguments;
  }
  return !reply.tool_calls.empty();
}

}  // namespace amoeba::fuzz
