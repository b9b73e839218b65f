#include "coordinator/text/reply/harmony_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "coordinator/text/reply/call_reader.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {
namespace {

constexpr size_t kMaxHeaderBytes = 512;
// With more words that are unknown, it is text and no header.
constexpr int kMaxOddWords = 3;

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kConstrain = "<|constrain|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kHeaderEnds[] = {kMessage, "<|end|>", "<|call|>",
                                            "<|return|>"};
constexpr std::string_view kMarkup[] = {kStart,      kChannel,  kConstrain,
                                        kMessage,    "<|end|>", "<|call|>",
                                        "<|return|>"};

struct Header {
  std::string_view channel;
  std::string_view recipient;
  size_t bytes = 0;
};

// Passes the one of `words` that comes next, or that the text ends within.
std::string_view SkipWord(std::string_view& text,
                          std::initializer_list<std::string_view> words) {
  const std::string_view next = absl::StripLeadingAsciiWhitespace(text);
  for (const std::string_view word : words) {
    if (!next.empty() && (next.starts_with(word) || word.starts_with(next))) {
      text = next.substr(std::min(word.size(), next.size()));
      return word;
    }
  }
  return {};
}

// Reads as much of `text` as can be a header with this many unknown words.
Header ParseHeader(std::string_view text, int odd_words) {
  Header header;
  for (std::string_view rest = text;;
       header.bytes = text.size() - rest.size()) {
    rest = absl::StripLeadingAsciiWhitespace(rest);
    if (header.bytes > 0 || rest.empty()) {
      header.bytes = text.size() - rest.size();
    }
    const std::string_view word =
        rest.substr(0, rest.find_first_of(" \t\r\n<{", 1));
    if (absl::ConsumePrefix(&rest, kStart)) {
      SkipWord(rest, {"assistant"});
    } else if (absl::ConsumePrefix(&rest, kChannel)) {
      const std::string_view channel =
          SkipWord(rest, {"analysis", "commentary", "final"});
      if (!channel.empty()) header.channel = channel;
    } else if (absl::ConsumePrefix(&rest, kConstrain)) {
      SkipWord(rest, {"json"});
    } else if (word.starts_with("to=")) {
      // It sometimes addresses itself, before or after it names a tool.
      if (word != "to=assistant") header.recipient = word.substr(3);
      rest.remove_prefix(word.size());
      SkipWord(rest, {"json", "code"});
    } else if (!word.empty() && odd_words-- > 0 &&
               std::ranges::all_of(word, absl::ascii_isgraph)) {
      if (word == "analysis") header.channel = word;
      rest.remove_prefix(word.size());
    } else {
      return header;
    }
  }
}

bool EndsWithinString(std::string_view json) {
  bool within = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') within = !within;
    if (json[i] == '\\') ++i;
  }
  return within;
}

}  // namespace

bool HarmonyParser::Step(Reply& reply) {
  switch (state_) {
    case State::kHeader:
      return ReadHeader();
    case State::kText:
      return ReadText(reply);
    case State::kCall:
      return ReadCall(reply);
  }
  return false;
}

bool HarmonyParser::ReadHeader() {
  if (rest().empty()) return false;
  const bool is_all = finished() || rest().size() >= kMaxHeaderBytes;
  const std::string_view next =
      absl::StripLeadingAsciiWhitespace(rest().substr(0, kMaxHeaderBytes));
  bool has_header = false;
  for (const std::string_view start : {"<|", "to="}) {
    has_header |= next.starts_with(start);
    if (!has_header && !is_all && start.starts_with(next)) return false;
  }
  if (!has_header) return StartText(content_);

  const Found found = Find(kHeaderEnds, 0, kMaxHeaderBytes);
  if (found.marker.empty() && !is_all) return false;
  std::string_view text = found.marker.empty() ? rest() : found.text;
  if (text.size() >= kMaxHeaderBytes) {
    size_t size = kMaxHeaderBytes - 1;
    while (size > 0 && (text[size] & 0xC0) == 0x80) --size;
    text = text.substr(0, size);
  }
  Header header = ParseHeader(text, kMaxOddWords);
  const bool is_whole = found.marker == kMessage && header.bytes == text.size();
  // Without <|message|>, the text starts at the first word that is unknown.
  if (!is_whole) header = ParseHeader(text, 0);
  Take(is_whole ? found.size() : header.bytes);

  std::string_view tool = header.recipient;
  if (!tools_.empty() && !tool.empty() &&
      (absl::ConsumePrefix(&tool, "functions.") ||
       tools_.Find(tool).is_offered())) {
    tool_ = tool;
    call_bytes_ = 0;
    state_ = State::kCall;
    return true;
  }
  if (!is_whole && header.channel.empty()) return StartText(*field_);
  return StartText(header.channel == "analysis" ? reasoning_ : content_);
}

bool HarmonyParser::ReadText(Reply& reply) {
  const Found found = Find(kMarkup);
  if (!found.text.empty()) {
    const bool is_new = std::exchange(field_->new_message, false);
    if (std::exchange(field_->started, true) && is_new) {
      Append("\n", offset(), field_->member, reply);
    }
    Append(found.text, offset(), field_->member, reply);
  }
  const bool starts_header = found.marker == kStart || found.marker == kChannel;
  Take(starts_header ? found.text.size() : found.size());
  if (found.marker.empty()) return false;
  if (found.marker != kConstrain && found.marker != kMessage) {
    state_ = State::kHeader;
  }
  return true;
}

bool HarmonyParser::ReadCall(Reply& reply) {
  const Found found = Find(kMarkup, call_bytes_, kMaxToolCallBytes);
  const bool is_too_long =
      found.marker.empty() && rest().size() >= kMaxToolCallBytes;
  if (found.marker.empty() && !is_too_long && !finished()) {
    const std::string_view so_far = absl::StripAsciiWhitespace(found.text);
    CallReader::Block block;
    if (streamer_.IsDue(so_far.size()))
      block.AddOpen(
          tool_, so_far.starts_with('{') ? absl::StripSuffix(so_far, "}") : "");
    streamer_.Show(block.calls, reply);
    return false;
  }
  if (!found.marker.empty() && EndsWithinString(found.text)) {
    call_bytes_ = found.size();
    return true;
  }
  std::vector<ToolCall> calls;
  if (std::optional<ToolCall> call = MakeCall(tool_, found.text);
      call && !is_too_long) {
    calls.push_back(*std::move(call));
    Take(found.text.size());
  }
  streamer_.Settle(std::move(calls), reply);
  return StartText(content_);
}

bool HarmonyParser::StartText(Field& field) {
  Take(0);
  field.new_message = true;
  field_ = &field;
  state_ = State::kText;
  return true;
}

}  // namespace amoeba
