#include "coordinator/text/reply/tagged_parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace amoeba {

void TaggedParser::Trimmer::Write(std::string_view text, size_t origin,
                                  Reply& reply) {
  const std::string_view words = absl::StripAsciiWhitespace(text);
  if (words.empty()) return Hold(text, origin);
  const size_t start = words.data() - text.data();
  Hold(text.substr(0, start), origin);
  if (started_) after_markup_ = false;
  Flush(reply);
  Append(words, origin + start, field_, reply);
  Hold(text.substr(start + words.size()), origin + start + words.size());
  started_ = true;
  after_markup_ = false;
}

void TaggedParser::Trimmer::Hold(std::string_view spaces, size_t origin) {
  for (const char space : spaces) spaces_.emplace_back(origin++, space);
}

void TaggedParser::Trimmer::Flush(Reply& reply) {
  if (after_markup_) spaces_.clear();
  for (const auto& [origin, space] : spaces_) {
    Append({&space, 1}, origin, field_, reply);
  }
  spaces_.clear();
}

TaggedParser::TaggedParser(const ReplyFormat& format, std::string_view prompt,
                           CallReader reader)
    : format_(format),
      reader_(std::move(reader)),
      prompt_opens_reasoning_(format.OpensReasoning(prompt)),
      markers_(reader_.openers()),
      reasoning_markers_(reader_.openers()) {
  reasoning_markers_.push_back(format.reasoning_close);
  markers_.insert(markers_.end(), reader_.fillers().begin(),
                  reader_.fillers().end());
}

void TaggedParser::Finish(Reply& reply) {
  MarkerParser::Finish(reply);
  content_.Flush(reply);
}

bool TaggedParser::Step(Reply& reply) {
  switch (state_) {
    case State::kStart: {
      const std::optional<bool> opened = SkipTag(format_.reasoning_open, reply);
      if (!opened) return false;
      if (*opened || prompt_opens_reasoning_) {
        state_ = State::kReasoning;
        reasoning_.NoteMarkup();
        content_.NoteMarkup();
        return true;
      }
      // MiniMax-M3 declines to reason by writing only the closing tag.
      const std::optional<bool> closed =
          SkipTag(format_.reasoning_close, reply);
      if (!closed) return false;
      if (*closed) content_.NoteMarkup();
      state_ = State::kAnswerStart;
      return true;
    }
    case State::kReasoning:
      return ReadReasoning(reply);
    case State::kDraft:
    case State::kDoubtfulDraft:
      return ReadDraft(reply);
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

void TaggedParser::Write(size_t bytes, Trimmer& field, Reply& reply) {
  const size_t origin = offset();
  field.Write(Take(bytes), origin, reply);
}

std::optional<bool> TaggedParser::SkipTag(std::string_view tag, Reply& reply) {
  if (tag.empty()) return false;
  const std::string_view next = absl::StripLeadingAsciiWhitespace(rest());
  Write(rest().size() - next.size(), content_, reply);
  if (next.starts_with(tag)) {
    Take(tag.size());
    return true;
  }
  if (!finished() && tag.starts_with(next)) return std::nullopt;
  return false;
}

bool TaggedParser::ReadReasoning(Reply& reply) {
  const Found found = Find(reasoning_markers_);
  Write(found.text.size(), reasoning_, reply);
  if (found.marker.empty()) return false;
  if (found.marker == format_.reasoning_close) {
    Take(found.marker.size());
    state_ = State::kAnswerStart;
  } else {
    opener_ = found.marker;
    state_ = State::kDraft;
  }
  return true;
}

// Like a call, a draft is read at most twice.
bool TaggedParser::ReadDraft(Reply& reply) {
  const std::optional<bool> may_be_call = reader_.MayBeBlock(rest());
  if (!may_be_call && !finished()) return false;
  if (may_be_call != true) {
    return PassOpener(reasoning_, State::kReasoning, reply);
  }
  Draft draft;
  if (state_ == State::kDraft) {
    const Found found =
        Find({&format_.reasoning_close, 1}, 0, kMaxToolCallBytes);
    if (!found.marker.empty()) {
      state_ = State::kDoubtfulDraft;
      if (!Survey(found.text, /*is_all=*/false).has_malformed_call) {
        draft.close = found.text.size();
      }
    }
  }
  if (!draft.close) {
    if (!finished() && rest().size() < kMaxToolCallBytes) return false;
    draft = Survey(rest().substr(0, kMaxToolCallBytes), /*is_all=*/true);
  }
  if (!draft.close && !draft.first_call) {
    CountMalformedCall();
    return PassOpener(reasoning_, State::kReasoning, reply);
  }
  Write(draft.close ? *draft.close : *draft.first_call, reasoning_, reply);
  state_ = draft.close ? State::kReasoning : State::kContent;
  return true;
}

TaggedParser::Draft TaggedParser::Survey(std::string_view text,
                                         bool is_all) const {
  Draft draft;
  int malformed = 0;
  for (size_t at = 0; at < text.size() && !draft.close; ++at) {
    const std::string_view tail = text.substr(at);
    const auto starts = [&](std::string_view tag) {
      return tail.starts_with(tag);
    };
    if (starts(format_.reasoning_close)) draft.close = at;
    if (malformed == kMaxMalformedCalls ||
        std::ranges::none_of(reader_.openers(), starts) ||
        reader_.MayBeBlock(tail) != true) {
      continue;
    }
    if (const auto block = reader_.Read(tail, is_all)) {
      if (!draft.first_call) draft.first_call = at;
      at += block->bytes - 1;
    } else {
      ++malformed;
    }
  }
  draft.has_malformed_call = malformed > 0;
  return draft;
}

bool TaggedParser::ReadContent(Reply& reply) {
  const Found found = Find(markers_);
  Write(found.text.size(), content_, reply);
  if (found.marker.empty()) return false;
  if (std::ranges::count(reader_.openers(), found.marker) == 0) {
    Take(found.marker.size());
    content_.NoteMarkup();
  } else {
    opener_ = found.marker;
    state_ = State::kCall;
  }
  return true;
}

// A call is settled at its first closer, or else when no more text can belong
// to it.
bool TaggedParser::ReadCall(Reply& reply) {
  const std::optional<bool> may_be_call = reader_.MayBeBlock(rest());
  if (!may_be_call && !finished()) return false;
  if (may_be_call != true) return PassOpener(content_, State::kContent, reply);
  if (state_ == State::kCall) {
    const Found found =
        Find(reader_.closers(), opener_.size(), kMaxToolCallBytes);
    if (!found.marker.empty()) {
      if (TakeCalls(rest().substr(0, found.size()), /*is_all=*/false, reply)) {
        return true;
      }
      state_ = State::kDoubtfulCall;
    }
  }
  if (!finished() && rest().size() < kMaxToolCallBytes) {
    if (streamer_.IsDue(rest().size()))
      streamer_.Show(reader_.Preview(rest()), reply);
    return false;
  }
  if (TakeCalls(rest().substr(0, kMaxToolCallBytes), /*is_all=*/true, reply)) {
    return true;
  }
  streamer_.Settle({}, reply);
  CountMalformedCall();
  return PassOpener(content_, State::kContent, reply);
}

bool TaggedParser::PassOpener(Trimmer& field, State state, Reply& reply) {
  Write(opener_.size(), field, reply);
  state_ = state;
  return true;
}

void TaggedParser::CountMalformedCall() {
  if (++malformed_calls_ < kMaxMalformedCalls) return;
  markers_.clear();
  reasoning_markers_ = {format_.reasoning_close};
}

bool TaggedParser::TakeCalls(std::string_view text, bool is_all, Reply& reply) {
  std::optional<CallReader::Block> block = reader_.Read(text, is_all);
  if (!block) return false;
  streamer_.Settle(std::move(block->calls), reply);
  Take(block->bytes);
  content_.NoteMarkup();
  state_ = State::kContent;
  return true;
}

}  // namespace amoeba
