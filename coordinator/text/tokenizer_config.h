#ifndef AMOEBA_COORDINATOR_TEXT_TOKENIZER_CONFIG_H_
#define AMOEBA_COORDINATOR_TEXT_TOKENIZER_CONFIG_H_

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/text/json_view.h"
#include "coordinator/text/stages/added_tokens.h"

namespace amoeba {

// What the files beside a folder's vocabulary say: tokenizer_config.json,
// special_tokens_map.json, added_tokens.json and the chat templates.
struct TokenizerConfig {
  std::string tokenizer_class;  // Without "Fast".
  std::optional<bool> add_bos_token;
  std::optional<bool> add_eos_token;
  std::optional<bool> add_prefix_space;
  // The prefix space also goes after each added token.
  bool legacy = false;
  bool language_follows_text = false;
  bool clean_up_spaces = false;

  int extra_ids = 100;  // T5's sentinel tokens.
  std::vector<AddedToken> added_tokens;
  // These two give no ids. The first is by name, such as "bos_token".
  std::map<std::string, AddedToken> named_tokens;
  std::vector<AddedToken> extra_tokens;

  std::map<std::string, std::string> chat_templates;
};

// Every file is optional. `default_class` applies if none names a class.
absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(
    const std::filesystem::path& folder, std::string_view default_class);

// Reads all but the id from an added token's object, or from a plain string.
AddedToken ReadAddedToken(JsonView json);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_TOKENIZER_CONFIG_H_
