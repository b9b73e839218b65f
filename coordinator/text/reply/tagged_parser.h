#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/call_reader.h"
#include "coordinator/text/reply/marker_parser.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// Reads every format but harmony: perhaps reasoning, then content with calls in
// it. A tag for reasoning counts only at the start.
class TaggedParser final : public MarkerParser {
 public:
  TaggedParser(const ReplyFormat& format, std::string_view prompt,
               CallReader reader);

  void Finish(Reply& reply) override;

 private:
  enum class State {
    kStart,
    kReasoning,
    kAnswerStart,
    kContent,
    // `rest()` starts with an opener, and no closer has followed yet.
    kCall,
    // The first closer did not end the call. It may have been in a value.
    kDoubtfulCall,
  };

  // Writes one field of the reply, less the white space that lies between
  // markup and either end of the field.
  class Trimmer {
   public:
    void Write(std::string_view text, std::string& field);
    void NoteMarkup() { after_markup_ = true; }
    void Flush(std::string& field);

   private:
    std::string spaces_;
    bool started_ = false;
    bool after_markup_ = false;
  };

  bool Step(Reply& reply) override;
  // Whether `tag` comes next, which is then passed. Nothing if it is too early
  // to say.
  std::optional<bool> SkipTag(std::string_view tag, Reply& reply);
  bool ReadReasoning(Reply& reply);
  bool ReadContent(Reply& reply);
  bool ReadCall(Reply& reply);
  bool TakeCalls(std::string_view text, Reply& reply);

  ReplyFormat format_;
  CallReader reader_;
  bool prompt_opens_reasoning_;
  // What interrupts the content.
  std::vector<std::string_view> markers_;
  State state_ = State::kStart;
  std::string_view opener_;
  int malformed_calls_ = 0;
  Trimmer reasoning_;
  Trimmer content_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_
