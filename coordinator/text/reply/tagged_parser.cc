#include "coordinator/text/reply/tagged_parser.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace amoeba {

void TaggedParser::Trimmer::Write(std::string_view text, std::string& field) {
  const std::string_view words = absl::StripAsciiWhitespace(text);
  if (words.empty()) {
    spaces_ += text;
    return;
  }
  const size_t start = words.data() - text.data();
  if (started_ || !after_markup_) {
    absl::StrAppend(&field, spaces_, text.substr(0, start));
  }
  field += words;
  spaces_ = text.substr(start + words.size());
  started_ = true;
  after_markup_ = false;
}

void TaggedParser::Trimmer::Flush(std::string& field) {
  if (!after_markup_) field += spaces_;
  spaces_.clear();
}

TaggedParser::TaggedParser(const ReplyFormat& format, std::string_view prompt,
                           CallReader reader)
    : format_(format),
      reader_(std::move(reader)),
      prompt_opens_reasoning_(
          !format.reasoning_open.empty() &&
          absl::StripTrailingAsciiWhitespace(prompt).ends_with(
              format.reasoning_open)),
      markers_(reader_.openers()) {}

void TaggedParser::Finish(Reply& reply) {
  MarkerParser::Finish(reply);
  content_.Flush(reply.content);
}

bool TaggedParser::Step(Reply& reply) {
  switch (state_) {
    case State::kStart: {
      const std::optional<bool> opened = SkipTag(format_.reasoning_open, reply);
      if (!opened) return false;
      state_ = State::kAnswerStart;
      if (*opened || prompt_opens_reasoning_) {
        state_ = State::kReasoning;
        reasoning_.NoteMarkup();
        content_.NoteMarkup();
      }
      return true;
    }
    case State::kReasoning:
      return ReadReasoning(reply);
    case State::kAnswerStart: {
      const std::optional<bool> opened = SkipTag(format_.answer_open, reply);
      if (!opened) return false;
      if (*opened) {
        markers_.push_back(format_.answer_close);
        content_.NoteMarkup();
      }
      state_ = State::kContent;
      return true;
    }
    case State::kContent:
      return ReadContent(reply);
    case State::kCall:
    case State::kDoubtfulCall:
      return ReadCall(reply);
  }
  return false;
}

std::optional<bool> TaggedParser::SkipTag(std::string_view tag, Reply& reply) {
  if (tag.empty()) return false;
  const std::string_view next = absl::StripLeadingAsciiWhitespace(rest());
  content_.Write(Take(rest().size() - next.size()), reply.content);
  if (next.starts_with(tag)) {
    Take(tag.size());
    return true;
  }
  if (!finished() && tag.starts_with(next)) return std::nullopt;
  return false;
}

bool TaggedParser::ReadReasoning(Reply& reply) {
  const Found found = Find({&format_.reasoning_close, 1});
  reasoning_.Write(found.text, reply.reasoning);
  Take(found.size());
  if (found.marker.empty()) return false;
  state_ = State::kAnswerStart;
  return true;
}

bool TaggedParser::ReadContent(Reply& reply) {
  const Found found = Find(markers_);
  content_.Write(Take(found.text.size()), reply.content);
  if (found.marker.empty()) return false;
  if (found.marker == format_.answer_close) {
    Take(found.marker.size());
    content_.NoteMarkup();
  } else {
    opener_ = found.marker;
    state_ = State::kCall;
  }
  return true;
}

// A call is read at most twice, which keeps the work linear: at its first
// closer, and when no more text can belong to it.
bool TaggedParser::ReadCall(Reply& reply) {
  if (state_ == State::kCall) {
    const Found found =
        Find(reader_.closers(), opener_.size(), kMaxToolCallBytes);
    if (!found.marker.empty()) {
      if (TakeCalls(rest().substr(0, found.size()), reply)) return true;
      state_ = State::kDoubtfulCall;
    }
  }
  if (!finished() && rest().size() < kMaxToolCallBytes) return false;
  if (TakeCalls(rest().substr(0, kMaxToolCallBytes), reply)) return true;
  content_.Write(Take(opener_.size()), reply.content);
  if (++malformed_calls_ == kMaxMalformedCalls) markers_.clear();
  state_ = State::kContent;
  return true;
}

bool TaggedParser::TakeCalls(std::string_view text, Reply& reply) {
  std::optional<CallReader::Block> block = reader_.Read(text);
  if (!block) return false;
  for (ToolCall& call : block->calls) {
    reply.tool_calls.push_back(std::move(call));
  }
  Take(block->bytes);
  content_.NoteMarkup();
  state_ = State::kContent;
  return true;
}

}  // namespace amoeba
