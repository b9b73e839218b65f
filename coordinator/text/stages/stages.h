#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_STAGES_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_STAGES_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace amoeba {

// The kinds of stage that a tokenizer is made of. Each is safe to call from any
// thread. The encoding stages take and give valid UTF-8, and are never called
// on empty text.

// How many times longer the stages of one direction may make a text.
inline constexpr size_t kMaxGrowth = 256;

// Rewrites text.
using Normalizer = std::function<absl::StatusOr<std::string>(std::string_view)>;

// A stretch of text that no token will reach out of.
struct Word {
  std::string_view text;
  bool at_start = false;  // Of the whole input.
};
using WordSink = absl::FunctionRef<absl::Status(Word)>;

// Cuts or rewrites a word, and gives the results to the sink in order.
using PreTokenizer = std::function<absl::Status(Word, WordSink)>;

// Appends the ids of one word.
using WordModel =
    std::function<absl::Status(std::string_view, std::vector<int32_t>&)>;

// Takes a token's piece one step towards the bytes that it stands for. A step
// sees one token at a time, which is what lets text stream.
using DecodeStep = std::function<std::string(std::string piece, bool is_first)>;

// What sentencepiece and its heirs write for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_STAGES_H_
