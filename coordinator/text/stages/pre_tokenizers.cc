#include "coordinator/text/stages/pre_tokenizers.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "coordinator/text/stages/byte_spelling.h"

namespace amoeba {
namespace {

// Whether two neighbouring spans belong to one word.
bool Joins(SplitBehavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case SplitBehavior::kContiguous:
      return left_matches == right_matches;
    case SplitBehavior::kMergedWithPrevious:
      return !left_matches && right_matches;
    case SplitBehavior::kMergedWithNext:
      return left_matches && !right_matches;
    default:
      return false;
  }
}

}  // namespace

PreTokenizer SplitPreTokenizer(Pattern pattern, SplitBehavior behavior,
                               bool invert) {
  return [pattern = std::move(pattern), behavior, invert](
             Word word, WordSink sink) -> absl::Status {
    size_t begin = 0;
    size_t end = 0;
    bool last_matched = false;
    const auto cut = [&] {
      const Word part = {word.text.substr(begin, end - begin),
                         word.at_start && begin == 0};
      begin = end;
      return behavior == SplitBehavior::kRemoved && last_matched
                 ? absl::OkStatus()
                 : sink(part);
    };
    ABSL_RETURN_IF_ERROR(pattern.Partition(
        word.text, [&](std::string_view span, bool is_match) -> absl::Status {
          const bool matches = is_match != invert;
          if (!Joins(behavior, last_matched, matches)) {
            ABSL_RETURN_IF_ERROR(cut());
          }
          end += span.size();
          last_matched = matches;
          return absl::OkStatus();
        }));
    return cut();
  };
}

PreTokenizer MetaspacePreTokenizer(std::string mark, PrependScheme scheme) {
  return [mark = std::move(mark), scheme](Word word, WordSink sink) {
    std::string text = absl::StrReplaceAll(word.text, {{" ", mark}});
    const bool prepend = scheme == PrependScheme::kAlways ||
                         (scheme == PrependScheme::kFirst && word.at_start);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    return sink({text, word.at_start});
  };
}

PreTokenizer PrefixSpacePreTokenizer() {
  return MetaspacePreTokenizer(" ", PrependScheme::kAlways);
}

PreTokenizer ByteLevelPreTokenizer() {
  return [](Word word, WordSink sink) {
    return sink({ToByteLevel(word.text), word.at_start});
  };
}

}  // namespace amoeba
