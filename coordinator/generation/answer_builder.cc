#include "coordinator/generation/answer_builder.h"

#include <algorithm>
#include <utility>

namespace amoeba {

AnswerBuilder::AnswerBuilder(const GenerationParams& params)
    : one_call_(params.markup->one_call),
      keep_stop_(params.keep_stop),
      parser_(ReplyParser::Create(params.markup->format,
                                  params.markup->prompt_end,
                                  params.markup->tools_json)),
      stop_matcher_(params.AllStopStrings(), params.keep_stop) {}

void AnswerBuilder::Push(Token token, bool may_stop, Generation& part) {
  const size_t begin = written_;
  written_ += token.text.size();
  ++tokens_;
  if (token.is_skipped || token.is_stop || token.score) {
    // A token without text is a part of the next character.
    Mark& mark = marks_.emplace_back();
    mark.begin = begin;
    mark.end = std::max(written_, begin + 1);
    mark.is_skipped = token.is_skipped && !token.text.empty();
    if (token.is_stop) mark.stop_at = keep_stop_ ? written_ : begin;
    if (!token.is_skipped) mark.score = std::move(token.score);
  }
  Reply reply;
  parser_->Push(token.text, reply);
  const bool is_reasoning = !reply.reasoning.empty();
  Take(std::move(reply), may_stop, part);
  while (is_reasoning && origins_.empty() && !marks_.empty() &&
         marks_.front().end <= begin) {
    marks_.pop_front();
  }
}

void AnswerBuilder::Finish(std::string_view rest, bool may_stop,
                           Generation& part) {
  if (!stopped()) {
    Reply reply;
    parser_->Push(rest, reply);
    parser_->Finish(reply);
    Take(std::move(reply), may_stop, part);
  }
  Release(stop_matcher_.Flush(), part);
}

void AnswerBuilder::Take(Reply reply, bool may_stop, Generation& part) {
  part.reasoning += reply.reasoning;
  if (!reply.reasoning.empty()) reasoning_tokens_ = tokens_;
  for (CallPiece& piece : reply.call_pieces) {
    if (has_streamed_call_ && one_call_) break;
    has_streamed_call_ |= piece.ends;
    part.call_pieces.push_back(std::move(piece));
  }
  for (ToolCall& call : reply.tool_calls) {
    if (std::exchange(has_call_, true) && one_call_) break;
    part.tool_calls.push_back(std::move(call));
  }
  origins_.insert(origins_.end(), reply.origins.begin(), reply.origins.end());
  Release(stop_matcher_.Push(reply.content, may_stop), part);
}

void AnswerBuilder::Release(std::string_view answer, Generation& part) {
  for (const char byte : answer) {
    const size_t origin = origins_.front();
    origins_.pop_front();
    while (!marks_.empty() && marks_.front().end <= origin) marks_.pop_front();
    bool is_skipped = false;
    for (Mark& mark : marks_) {
      if (mark.begin > origin) break;
      if (!stop_at_) stop_at_ = mark.stop_at;
      if (stop_at_ && origin >= *stop_at_) break;
      is_skipped |= mark.is_skipped;
      if (mark.score) part.logprobs.push_back(*mark.score);
      mark.score.reset();
    }
    if (stop_at_ && origin >= *stop_at_) return;
    if (!is_skipped) part.text += byte;
  }
}

}  // namespace amoeba
