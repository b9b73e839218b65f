#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/reply/call_reader.h"
#include "coordinator/text/reply/call_streamer.h"
#include "coordinator/text/reply/marker_parser.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// Reads every format but harmony: perhaps reasoning, then content with calls in
// it. A tag for reasoning counts only at the start. A call within reasoning is
// a draft if the reasoning is closed later, and otherwise ends it.
class TaggedParser final : public MarkerParser {
 public:
  TaggedParser(const ReplyFormat& format, std::string_view prompt,
               CallReader reader);

  void Finish(Reply& reply) override;

 private:
  enum class State {
    kStart,
    kReasoning,
    // `rest()` starts with an opener, and the reasoning has not been closed.
    kDraft,
    // The first tag that closes the reasoning may have been in a value.
    kDoubtfulDraft,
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
    explicit Trimmer(std::string Reply::* field) : field_(field) {}

    void Write(std::string_view text, size_t origin, Reply& reply);
    void NoteMarkup() { after_markup_ = true; }
    void Flush(Reply& reply);

   private:
    void Hold(std::string_view spaces, size_t origin);

    std::string Reply::* field_;
    std::vector<std::pair<size_t, char>> spaces_;  // With their origins.
    bool started_ = false;
    bool after_markup_ = false;
  };

  // What follows an opener within reasoning, as offsets into `rest()`.
  struct Draft {
    std::optional<size_t> first_call;
    std::optional<size_t> close;  // Of the reasoning, outside of any call.
    bool has_malformed_call = false;
  };

  bool Step(Reply& reply) override;
  // Settles the start of `rest()` as text of `field`.
  void Write(size_t bytes, Trimmer& field, Reply& reply);
  // Whether `tag` comes next, which is then passed. Nothing if it is too early
  // to say.
  std::optional<bool> SkipTag(std::string_view tag, Reply& reply);
  bool ReadReasoning(Reply& reply);
  bool ReadDraft(Reply& reply);
  Draft Survey(std::string_view text, bool is_all) const;
  bool ReadContent(Reply& reply);
  bool ReadCall(Reply& reply);
  bool TakeCalls(std::string_view text, bool is_all, Reply& reply);
  // Goes on in `state` with the opener as text of `field`.
  bool PassOpener(Trimmer& field, State state, Reply& reply);
  void CountMalformedCall();

  ReplyFormat format_;
  CallReader reader_;
  CallStreamer streamer_;
  bool prompt_opens_reasoning_;
  // What interrupts the content, and the reasoning.
  std::vector<std::string_view> markers_;
  std::vector<std::string_view> reasoning_markers_;
  State state_ = State::kStart;
  std::string_view opener_;
  int malformed_calls_ = 0;
  Trimmer reasoning_{&Reply::reasoning};
  Trimmer content_{&Reply::content};
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_TAGGED_PARSER_H_
