#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_

#include <string>
#include <string_view>

#include "coordinator/text/reply/call_streamer.h"
#include "coordinator/text/reply/marker_parser.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {

// Reads gpt-oss's replies, which are a series of messages:
//
//   <|start|>assistant<|channel|>CHANNEL to=RECIPIENT<|message|>TEXT<|end|>
//
// The prompt has the first two words of the first. One with a recipient is a
// call, one on the channel "analysis" is reasoning, and the others are content.
// The model repeats and leaves out parts of this. None of the control tokens
// reaches the reply, outside of a call's arguments.
class HarmonyParser final : public MarkerParser {
 public:
  explicit HarmonyParser(std::string_view tools_json) : tools_(tools_json) {}

 private:
  enum class State { kHeader, kText, kCall };

  // A field of the reply. A line break divides the texts of its messages.
  struct Field {
    std::string Reply::* member;
    bool started = false;
    bool new_message = false;
  };

  bool Step(Reply& reply) override;
  bool ReadHeader();
  bool ReadText(Reply& reply);
  bool ReadCall(Reply& reply);
  bool StartText(Field& field);

  Tools tools_;
  CallStreamer streamer_;
  State state_ = State::kHeader;
  Field reasoning_ = {&Reply::reasoning};
  Field content_ = {&Reply::content};
  Field* field_ = &content_;  // That of the last text.
  // In `kCall`, where `rest()` starts with the arguments.
  std::string tool_;
  size_t call_bytes_ = 0;  // Known to belong to them.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_
