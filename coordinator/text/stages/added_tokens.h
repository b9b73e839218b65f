#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_ADDED_TOKENS_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_ADDED_TOKENS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "coordinator/text/stages/stages.h"
#include "coordinator/text/stages/trie.h"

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

// Whether `token` gives a chat its structure, for a model whose chat templates
// have this source. Many such tokens are not special, so that decoding keeps
// them. Other added tokens are ordinary text: words, runs of spaces, HTML tags.
bool IsControlToken(const AddedToken& token, std::string_view templates);

// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  // Whether a token that is spelled from this offset on counts.
  using Filter = absl::FunctionRef<bool(const AddedToken&, size_t)>;

  // `token.content` is UTF-8.
  void Add(AddedToken token);
  bool empty() const { return tokens_.empty(); }

  // The longest token that starts at `at`, or null.
  const AddedToken* Match(std::string_view text, size_t at,
                          Filter counts) const;

  // In the order of the text, appends the tokens in `word` to `ids` and gives
  // what lies between them to `gap`.
  absl::Status Split(Word word, Filter counts, std::vector<int32_t>& ids,
                     WordSink gap) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie contents_;  // Values index `tokens_`.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_ADDED_TOKENS_H_
