#include "coordinator/text/reply/harmony_parser.h"

#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/text/reply/call_reader.h"

namespace amoeba {
namespace {

constexpr size_t kMaxHeaderBytes = 512;
constexpr std::string_view kHeaderEnds[] = {"<|message|>"};
constexpr std::string_view kMessageEnds[] = {"<|end|>", "<|call|>",
                                             "<|return|>"};

struct Header {
  bool analysis = false;
  std::string recipient;
};

// Nothing if `text` has words that do not belong in a header.
std::optional<Header> ParseHeader(std::string_view text) {
  const std::string words = absl::StrReplaceAll(
      text, {{"<|start|>", " "}, {"<|channel|>", " "}, {"<|constrain|>", " "}});
  Header header;
  for (std::string_view word :
       absl::StrSplit(words, absl::ByAsciiWhitespace(), absl::SkipEmpty())) {
    if (absl::ConsumePrefix(&word, "to=")) {
      header.recipient = word;
    } else if (word == "analysis") {
      header.analysis = true;
    } else if (word != "assistant" && word != "commentary" && word != "final" &&
               word != "json" && word != "code") {
      return std::nullopt;
    }
  }
  return header;
}

}  // namespace

void HarmonyParser::Field::Write(std::string_view text, Reply& reply) {
  if (text.empty()) return;
  if (started && new_message) reply.*member += '\n';
  reply.*member += text;
  started = true;
  new_message = false;
}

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

// A header that is not understood is left in place, and so becomes content.
bool HarmonyParser::ReadHeader() {
  if (rest().empty()) return false;
  const Found found = Find(kHeaderEnds, 0, kMaxHeaderBytes);
  if (found.marker.empty()) {
    if (rest().size() >= kMaxHeaderBytes) return StartText(0, content_);
    if (!finished()) return false;
    // Else the token limit has cut a header short, or there was none.
    if (!rest().starts_with("<|")) return StartText(0, content_);
  }
  const std::optional<Header> header = ParseHeader(found.text);
  if (!header) return StartText(0, content_);
  if (header->recipient.empty()) {
    return StartText(found.size(), header->analysis ? reasoning_ : content_);
  }
  std::string_view tool = header->recipient;
  if (!has_tools_ || !absl::ConsumePrefix(&tool, "functions.")) {
    return StartText(0, content_);
  }
  tool_ = tool;
  header_bytes_ = found.size();
  state_ = State::kCall;
  return true;
}

bool HarmonyParser::ReadText(Reply& reply) {
  const Found found = Find(kMessageEnds);
  field_->Write(found.text, reply);
  Take(found.size());
  if (found.marker.empty()) return false;
  state_ = State::kHeader;
  return true;
}

bool HarmonyParser::ReadCall(Reply& reply) {
  const Found found = Find(kMessageEnds, header_bytes_, kMaxToolCallBytes);
  if (found.marker.empty()) {
    if (rest().size() >= kMaxToolCallBytes) return StartText(0, content_);
    if (!finished()) return false;
  }
  std::optional<ToolCall> call =
      MakeCall(tool_, found.text.substr(header_bytes_));
  if (!call) return StartText(0, content_);
  reply.tool_calls.push_back(*std::move(call));
  Take(found.size());
  state_ = State::kHeader;
  return true;
}

bool HarmonyParser::StartText(size_t header_bytes, Field& field) {
  Take(header_bytes);
  field.new_message = true;
  field_ = &field;
  state_ = State::kText;
  return true;
}

}  // namespace amoeba
