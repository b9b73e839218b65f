#include "coordinator/text/reply/reply_parser.h"

#include "coordinator/text/reply/call_reader.h"
#include "coordinator/text/reply/harmony_parser.h"
#include "coordinator/text/reply/tagged_parser.h"

namespace amoeba {

std::unique_ptr<ReplyParser> ReplyParser::Create(const ReplyFormat& format,
                                                 std::string_view prompt,
                                                 std::string_view tools_json) {
  const bool has_tools = !tools_json.empty();
  if (format.calls == CallSyntax::kHarmony) {
    return std::make_unique<HarmonyParser>(tools_json);
  }
  return std::make_unique<TaggedParser>(
      format, prompt,
      CallReader(has_tools ? format.calls : CallSyntax::kNone, tools_json));
}

}  // namespace amoeba
