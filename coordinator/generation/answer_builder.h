#ifndef AMOEBA_COORDINATOR_GENERATION_ANSWER_BUILDER_H_
#define AMOEBA_COORDINATOR_GENERATION_ANSWER_BUILDER_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/generation/generation.h"
#include "coordinator/generation/stop_matcher.h"
#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {

// Takes a reply with markup apart, token by token. A request's stops, its
// log-probabilities and `skip_special_tokens` then act on the answer alone, and
// leave reasoning and tool calls as they are. Not thread-safe.
class AnswerBuilder {
 public:
  struct Token {
    std::string_view text;  // Also of a special token.
    bool is_skipped = false;
    bool is_stop = false;
    std::optional<ScoredToken> score;
  };

  // `params` has markup, and outlives the builder.
  explicit AnswerBuilder(const GenerationParams& params);

  // These append to `part`. `may_stop` is as for `StopMatcher::Push`.
  void Push(Token token, bool may_stop, Generation& part);
  // `rest` is the text that the detokenizer had held back.
  void Finish(std::string_view rest, bool may_stop, Generation& part);

  // Whether the request wants nothing more of the model.
  bool stopped() const {
    return stop_matcher_.stopped() || stop_at_ || (one_call_ && has_call_);
  }

  std::string_view stop_string() const { return stop_matcher_.stop(); }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  // A token that matters if it turns out to be in the answer. Offsets count in
  // all that the model wrote.
  struct Mark {
    size_t begin = 0;
    size_t end = 0;
    bool is_skipped = false;
    std::optional<size_t> stop_at;
    std::optional<ScoredToken> score;
  };

  void Take(Reply reply, bool may_stop, Generation& part);
  // `answer` is the next text that the stop matcher has let through.
  void Release(std::string_view answer, Generation& part);

  const bool one_call_;
  const bool keep_stop_;
  const std::unique_ptr<ReplyParser> parser_;
  StopMatcher stop_matcher_;
  size_t written_ = 0;
  std::deque<Mark> marks_;
  std::deque<size_t> origins_;  // Of the bytes that the stop matcher holds.
  std::optional<size_t> stop_at_;
  bool has_call_ = false;
  bool has_streamed_call_ = false;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;  // Up to the last that had some.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_ANSWER_BUILDER_H_
