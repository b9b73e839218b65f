#include "coordinator/api/block_writer.h"

#include <algorithm>

namespace amoeba {

std::string BlockWriter::Whole(std::span<const Generation> results) {
  const Generation& result = results.front();
  Note(result);
  const auto add = [&](Block::Kind kind, const std::string& name,
                       const std::string& text) {
    if (!text.empty())
      blocks_.push_back({kind, name, text, NewCallId(), /*is_whole=*/true});
  };
  add(Block::Kind::kReasoning, "", result.reasoning);
  add(Block::Kind::kText, "", result.text);
  if (!blocks_.empty() && result.tool_calls.empty())
    blocks_.back().is_whole = finish_ == FinishReason::kStop;
  for (const ToolCall& call : result.tool_calls)
    add(Block::Kind::kCall, call.name, call.arguments);
  return Reply().dump();
}

std::string BlockWriter::Events(const Generation& part) {
  Note(part);
  if (!std::exchange(started_, true)) OnStart();
  const auto add = [&](const CallPiece& piece) {
    if (!piece.name.empty()) Open(Block::Kind::kCall, piece.name);
    Grow(piece.arguments);
    if (piece.ends) Close(/*is_whole=*/true);
  };
  // The rest of an open call was written before anything else of the part.
  auto piece = part.call_pieces.begin();
  for (; piece != part.call_pieces.end() && piece->name.empty(); ++piece)
    add(*piece);
  AddText(Block::Kind::kReasoning, part.reasoning);
  AddText(Block::Kind::kText, part.text);
  std::for_each(piece, part.call_pieces.end(), add);
  if (finish_ && is_open_)
    Close(finish_ == FinishReason::kStop &&
          blocks_.back().kind != Block::Kind::kCall);
  return TakeEvents();
}

void BlockWriter::Send(const OrderedJson& event) {
  events_ += Event(event.dump(), event["type"].get<std::string>());
}

void BlockWriter::Note(const Generation& part) {
  usage_ = part.usage;
  finish_ = part.finish;
  stop_string_ = part.stop_string;
}

void BlockWriter::Open(Block::Kind kind, const std::string& name) {
  if (is_open_) Close(blocks_.back().kind != Block::Kind::kCall);
  is_open_ = true;
  OnOpen(blocks_.emplace_back(
      Block{.kind = kind, .name = name, .id = NewCallId()}));
}

void BlockWriter::Grow(const std::string& text) {
  if (text.empty()) return;
  blocks_.back().text += text;
  OnGrowth(blocks_.back(), text);
}

void BlockWriter::Close(bool is_whole) {
  is_open_ = false;
  blocks_.back().is_whole = is_whole;
  OnClose(blocks_.back());
}

void BlockWriter::AddText(Block::Kind kind, const std::string& text) {
  if (text.empty()) return;
  if (!is_open_ || blocks_.back().kind != kind) Open(kind);
  Grow(text);
}

}  // namespace amoeba
