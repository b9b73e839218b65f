#include "coordinator/text/marked_text.h"

#include <algorithm>

namespace amoeba {

MarkedText MarkedText::Trusted(std::string text) {
  MarkedText result(std::move(text));
  result.Mark(0, result.text_.size());
  return result;
}

bool MarkedText::IsTrusted(size_t begin, size_t end) const {
  const Span* span = SpanFrom(begin);
  return span != trusted_.end() && span->begin <= begin && end <= span->end;
}

void MarkedText::AppendTrusted(std::string_view text) {
  Mark(text_.size(), text_.size() + text.size());
  text_ += text;
}

void MarkedText::Append(const MarkedText& other, std::string_view part) {
  if (part.empty()) return;
  const size_t begin = part.data() - other.text_.data();
  const size_t end = begin + part.size();
  for (const Span* span = other.SpanFrom(begin);
       span != other.trusted_.end() && span->begin < end; ++span) {
    Mark(text_.size() + std::max<size_t>(span->begin, begin) - begin,
         text_.size() + std::min<size_t>(span->end, end) - begin);
  }
  text_ += part;
}

MarkedText MarkedText::Part(std::string_view part) const {
  MarkedText result;
  result.Append(*this, part);
  return result;
}

MarkedText MarkedText::MapRuns(
    absl::FunctionRef<std::string(std::string_view)> convert) const {
  if (trusted_.empty()) return MarkedText(convert(text_));
  const std::string_view text = text_;
  MarkedText result;
  size_t done = 0;
  for (const auto& [begin, end] : trusted_) {
    result.Append(convert(text.substr(done, begin - done)));
    result.AppendTrusted(convert(text.substr(begin, end - begin)));
    done = end;
  }
  result.Append(convert(text.substr(done)));
  return result;
}

const MarkedText::Span* MarkedText::SpanFrom(size_t offset) const {
  return std::ranges::partition_point(
      trusted_, [&](const Span& span) { return span.end <= offset; });
}

void MarkedText::Mark(size_t begin, size_t end) {
  if (begin == end) return;
  if (trusted_.empty() || trusted_.back().end != begin) {
    trusted_.push_back({.begin = static_cast<uint32_t>(begin), .end = 0});
  }
  trusted_.back().end = static_cast<uint32_t>(end);
}

}  // namespace amoeba
