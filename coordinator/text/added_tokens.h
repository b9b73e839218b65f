#ifndef AMOEBA_COORDINATOR_TEXT_ADDED_TOKENS_H_
#define AMOEBA_COORDINATOR_TEXT_ADDED_TOKENS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/text/stages.h"
#include "coordinator/text/trie.h"

namespace amoeba {

// A token that is cut out of the text before the model sees it.
struct AddedToken {
  int32_t id = 0;
  std::string content;
  bool special = false;      // Decoding can skip it.
  bool normalized = false;   // It is looked for after normalizing.
  bool single_word = false;  // It does not match next to a letter or digit.
  bool lstrip = false;       // It swallows the whitespace before it.
  bool rstrip = false;       // It swallows the whitespace after it.
  bool verbatim = false;     // It decodes as `content`, whatever the decoder.
};

// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  // `token.content` is UTF-8.
  void Add(AddedToken token);

  // In the order of the text, appends the tokens in `word` to `ids` and gives
  // what lies between them to `gap`.
  absl::Status Split(Word word, std::vector<int32_t>& ids, WordSink gap) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie contents_;  // Values index `tokens_`.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_ADDED_TOKENS_H_
