#include "coordinator/text/tokenizer_config.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "coordinator/text/stages/vocabulary.h"
#include "coordinator/text/tokenizer_file.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

// The special tokens that transformers' classes have unless told otherwise.
constexpr struct {
  std::string_view tokenizer_class;
  std::string_view name;
  std::string_view content;
} kClassTokens[] = {
    {"GPT2Tokenizer", "bos_token", "<|endoftext|>"},
    {"GPT2Tokenizer", "eos_token", "<|endoftext|>"},
    {"GPT2Tokenizer", "unk_token", "<|endoftext|>"},
    {"LlamaTokenizer", "bos_token", "<s>"},
    {"LlamaTokenizer", "eos_token", "</s>"},
    {"LlamaTokenizer", "unk_token", "<unk>"},
    {"NllbTokenizer", "eos_token", "</s>"},
    {"Qwen2Tokenizer", "eos_token", "<|endoftext|>"},
    {"Qwen2Tokenizer", "pad_token", "<|endoftext|>"},
    {"Qwen2Tokenizer", "unk_token", "<|endoftext|>"},
    {"T5Tokenizer", "eos_token", "</s>"},
    {"T5Tokenizer", "pad_token", "<pad>"},
    {"T5Tokenizer", "unk_token", "<unk>"},
};

absl::Status VisitIfPresent(const fs::path& path,
                            absl::FunctionRef<void(JsonView)> visit) {
  return IsPresent(path) ? VisitJsonFile(path, visit) : absl::OkStatus();
}

void SetClass(std::string_view name, TokenizerConfig& config) {
  config.tokenizer_class = absl::StripSuffix(name, "Fast");
  config.named_tokens.clear();
  for (const auto& token : kClassTokens) {
    if (token.tokenizer_class == config.tokenizer_class) {
      config.named_tokens[std::string(token.name)].content = token.content;
    }
  }
}

void ReadSpecialTokens(JsonView root, TokenizerConfig& config) {
  const auto name = [&](JsonView token) {
    if (token.IsNull()) {
      config.named_tokens.erase(std::string(token.name()));
    } else {
      config.named_tokens[std::string(token.name())] = ReadAddedToken(token);
    }
  };
  for (const JsonView member : root.Members()) {
    const std::string_view key = member.name();
    if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      if (member.IsObject()) {
        std::ranges::for_each(member.Members(), name);
        continue;
      }
      for (const JsonView token : member.Items()) {
        config.extra_tokens.push_back(ReadAddedToken(token));
      }
    } else if (key.ends_with("_token") &&
               // Not a flag, such as add_bos_token.
               (member.IsNull() || member.IsString() || member.IsObject() ||
                key == "bos_token" || key == "eos_token")) {
      name(member);
    }
  }
}

void AddWithId(JsonView where, int32_t id, AddedToken token,
               TokenizerConfig& config) {
  where.Check(CheckToken(id, token.content));
  token.id = id;
  config.added_tokens.push_back(std::move(token));
}

// One source, or a list of names and sources.
void ReadTemplates(JsonView json, TokenizerConfig& config) {
  if (json.IsList()) {
    for (const JsonView item : json.Items()) {
      config.chat_templates[std::string(item["name"].String())] =
          item["template"].String();
    }
  } else if (!json.IsNull()) {
    config.chat_templates["default"] = json.String();
  }
}

void ReadMainFile(JsonView root, TokenizerConfig& config) {
  if (!root["tokenizer_class"].IsNull()) {
    SetClass(root["tokenizer_class"].String(), config);
  }
  if (!root["extra_ids"].IsNull())
    config.extra_ids = root["extra_ids"].Natural();
  const auto flag = [&](std::string_view key) -> std::optional<bool> {
    if (root[key].IsNull()) return std::nullopt;
    return root[key].Bool(false);
  };
  config.add_bos_token = flag("add_bos_token");
  config.add_eos_token = flag("add_eos_token");
  config.add_prefix_space = flag("add_prefix_space");
  config.legacy = root["legacy"].Bool(false);
  config.language_follows_text = root["legacy_behaviour"].Bool(false);
  config.clean_up_spaces = root["clean_up_tokenization_spaces"].Bool(false);
  for (const JsonView token : root["added_tokens_decoder"].Members()) {
    int32_t id = 0;
    if (!absl::SimpleAtoi(token.name(), &id)) {
      root.Fail(absl::StrCat("\"", token.name(),
                             "\" in added_tokens_decoder is not an id"));
    }
    AddWithId(root, id, ReadAddedToken(token), config);
  }
  ReadSpecialTokens(root, config);
  ReadTemplates(root["chat_template"], config);
}

// What older checkpoints have in place of added_tokens_decoder.
absl::Status ReadOlderFiles(const fs::path& folder, TokenizerConfig& config) {
  ABSL_RETURN_IF_ERROR(
      VisitIfPresent(folder / "special_tokens_map.json",
                     [&](JsonView root) { ReadSpecialTokens(root, config); }));
  return VisitIfPresent(folder / "added_tokens.json", [&](JsonView root) {
    for (const JsonView id : root.Members()) {
      AddWithId(root, id.Natural(),
                {.content = std::string(id.name()), .normalized = true},
                config);
    }
  });
}

absl::StatusOr<std::map<std::string, std::string>> ReadTemplateFiles(
    const fs::path& folder) {
  std::map<std::string, fs::path> paths;
  if (const fs::path path = folder / "chat_template.jinja"; IsPresent(path)) {
    paths["default"] = path;
  }
  if (const fs::path more = folder / "additional_chat_templates";
      IsPresent(more)) {
    std::error_code error;
    for (fs::directory_iterator entry(more, error), end; !error && entry != end;
         entry.increment(error)) {
      const fs::path& path = entry->path();
      if (path.extension() == ".jinja") paths[path.stem()] = path;
    }
    if (error) return InFile(more, absl::InvalidArgumentError(error.message()));
  }
  std::map<std::string, std::string> templates;
  for (const auto& [name, path] : paths) {
    ABSL_ASSIGN_OR_RETURN(const std::string source, ReadTokenizerFile(path));
    if (!IsValidUtf8(source)) {
      return InFile(path, absl::InvalidArgumentError("the text is not UTF-8"));
    }
    templates[name] = absl::StrReplaceAll(source, {{"\r\n", "\n"}});
  }
  return templates;
}

}  // namespace

AddedToken ReadAddedToken(JsonView json) {
  if (!json.IsObject()) return {.content = std::string(json.String())};
  const bool special = json["special"].Bool(false);
  return {.content = std::string(json["content"].String()),
          .special = special,
          .normalized = json["normalized"].Bool(!special),
          .single_word = json["single_word"].Bool(false),
          .lstrip = json["lstrip"].Bool(false),
          .rstrip = json["rstrip"].Bool(false)};
}

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(
    const fs::path& folder, std::string_view default_class) {
  TokenizerConfig config;
  SetClass(default_class, config);
  ABSL_RETURN_IF_ERROR(
      VisitIfPresent(folder / "tokenizer_config.json",
                     [&](JsonView root) { ReadMainFile(root, config); }));
  if (config.added_tokens.empty()) {
    ABSL_RETURN_IF_ERROR(ReadOlderFiles(folder, config));
  }
  ABSL_ASSIGN_OR_RETURN(auto templates, ReadTemplateFiles(folder));
  if (!templates.empty()) config.chat_templates = std::move(templates);
  if (config.chat_templates.empty()) {
    ABSL_RETURN_IF_ERROR(VisitIfPresent(
        folder / "chat_template.json",
        [&](JsonView root) { ReadTemplates(root["chat_template"], config); }));
  }
  return config;
}

}  // namespace amoeba
