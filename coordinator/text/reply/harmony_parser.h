#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_

#include <string>
#include <string_view>

#include "coordinator/text/reply/marker_parser.h"

namespace amoeba {

// Reads gpt-oss's replies, which are a series of messages:
//
//   <|start|>assistant<|channel|>CHANNEL to=RECIPIENT<|message|>TEXT<|end|>
//
// The prompt has the first two words of the first. One with a recipient is a
// call, one on the channel "analysis" is reasoning, and the others are content.
class HarmonyParser final : public MarkerParser {
 public:
  explicit HarmonyParser(bool has_tools) : has_tools_(has_tools) {}

 private:
  enum class State { kHeader, kText, kCall };

  // A field of the reply. A line break divides the texts of its messages.
  struct Field {
    void Write(std::string_view text, Reply& reply);

    std::string Reply::* member;
    bool started = false;
    bool new_message = false;
  };

  bool Step(Reply& reply) override;
  bool ReadHeader();
  bool ReadText(Reply& reply);
  bool ReadCall(Reply& reply);
  bool StartText(size_t header_bytes, Field& field);

  bool has_tools_;
  State state_ = State::kHeader;
  Field reasoning_ = {&Reply::reasoning};
  Field content_ = {&Reply::content};
  Field* field_ = nullptr;  // In `kText`.
  // In `kCall`, where `rest()` still starts with the header.
  std::string tool_;
  size_t header_bytes_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_HARMONY_PARSER_H_
