#ifndef AMOEBA_COORDINATOR_GENERATION_LANGUAGES_H_
#define AMOEBA_COORDINATOR_GENERATION_LANGUAGES_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/generation/generation.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

// The tokens that tell a translation model what it reads and what to write.
// Most models have none. Safe to use from any thread.
class Languages {
 public:
  explicit Languages(const TextModel& text);

  bool empty() const { return tokens_.empty(); }

  // Fails if `params` names a language that the model lacks, or leaves out one
  // that it needs. Only a prompt that `is_text` needs a source language.
  absl::Status Check(const GenerationParams& params, bool is_text) const;

  // These two require a language that has passed `Check`.
  int32_t Token(const std::string& language) const {
    return tokens_.at(language);
  }
  // Adds the special tokens to those of a text in `language`.
  void Mark(const std::string& language, std::vector<int32_t>& text) const;

 private:
  absl::Status CheckOne(std::string_view option, const std::string& language,
                        bool required) const;

  std::map<std::string, int32_t> tokens_;
  bool follows_text_;
  std::vector<int32_t> end_tokens_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_LANGUAGES_H_
