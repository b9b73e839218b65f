#ifndef AMOEBA_COORDINATOR_PROMPT_OUTLINE_H_
#define AMOEBA_COORDINATOR_PROMPT_OUTLINE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/prompt/transcript.h"

namespace amoeba {

// The kinds of thing in a chat that a template can leave out, as bits.
enum ChatPart : uint8_t {
  kInstructionPart = 1,  // A system or developer message.
  kToolPart = 2,
  kCallPart = 4,
  kPreamblePart = 8,  // Content beside calls.
  kResultPart = 16,
  kMessagePart = 32,  // Any other message.
  kEveryPart = 63,
};

struct Omissions {
  int parts = 0;      // Of `ChatPart`.
  std::string first;  // Its place in the request, such as "messages[2]".
};

// A chat of the same shape as another, with a tag in place of each text. What a
// template makes of it shows which parts of the real chat it would leave out,
// however it trims, quotes or cuts them.
class Outline {
 public:
  explicit Outline(const Transcript& real);

  const Transcript& transcript() const { return transcript_; }
  Omissions FindOmissions(std::string_view rendered) const;

 private:
  struct Tagged {
    ChatPart part;
    std::string place;
  };

  std::string NewTag(ChatPart part, std::string place);
  Turn OutlineTurn(const Turn& real, const std::string& place);
  void TagCall(OrderedJson& call, std::string place);

  std::string marker_ = NewMarker();
  std::vector<Tagged> tagged_;  // By the number in the tag.
  Transcript transcript_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_OUTLINE_H_
