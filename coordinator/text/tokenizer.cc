#include "coordinator/text/tokenizer.h"

#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/clean_up.h"
#include "coordinator/text/gguf_format.h"
#include "coordinator/text/json_formats.h"
#include "coordinator/text/pipeline.h"
#include "coordinator/text/sentencepiece_format.h"
#include "coordinator/text/tiktoken_format.h"
#include "coordinator/text/tokenizer_config.h"
#include "coordinator/text/tokenizer_file.h"
#include "coordinator/text/unicode.h"
#include "glog/logging.h"
#include "model/formats/find_gguf.h"
#include "model/formats/gguf_file.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

// Callers take kNotFound to mean a model that works on ids alone, so a file
// that should be there must fail in another way.
template <typename T>
absl::StatusOr<T> Required(absl::StatusOr<T> result) {
  if (!absl::IsNotFound(result.status())) return result;
  return absl::InvalidArgumentError(result.status().message());
}

// Adds the tokens that only `config` lists, and marks the special ones.
void AddConfigTokens(const TokenizerConfig& config, Pipeline& pipeline) {
  std::vector<AddedToken>& tokens = pipeline.added_tokens;
  absl::flat_hash_map<std::string, size_t> index;
  for (size_t i = 0; i < tokens.size(); ++i) index[tokens[i].content] = i;
  const size_t described = tokens.size();
  for (const AddedToken& token : config.added_tokens) {
    if (index.try_emplace(token.content, tokens.size()).second) {
      tokens.push_back(token);
    }
  }
  const auto mark_special = [&](AddedToken token) {
    if (const auto found = index.find(token.content); found != index.end()) {
      tokens[found->second].special = true;
      if (found->second >= described) tokens[found->second].normalized = false;
    } else if (const auto id = pipeline.vocabulary->Find(token.content)) {
      token.id = *id;
      token.special = true;
      index[token.content] = tokens.size();
      tokens.push_back(std::move(token));
    }
  };
  for (const auto& [name, token] : config.named_tokens) mark_special(token);
  for (const AddedToken& token : config.extra_tokens) mark_special(token);
}

// The class of transformers that a vocabulary file implies.
std::string_view DefaultClass(const fs::path& path) {
  if (path.filename() == "tokenizer.model") return "LlamaTokenizer";
  if (path.filename() == "spiece.model") return "T5Tokenizer";
  return path.filename() == "vocab.json" ? "GPT2Tokenizer" : "";
}

// `path` is the file that holds the folder's vocabulary.
absl::StatusOr<TextModel> ReadFolder(const fs::path& path) {
  const bool is_tiktoken = path.filename() == "tiktoken.model";
  const bool is_sentencepiece = !is_tiktoken && path.extension() == ".model";
  const bool is_whole = path.filename() == "tokenizer.json";
  ABSL_ASSIGN_OR_RETURN(
      TokenizerConfig config,
      ReadTokenizerConfig(path.parent_path(), DefaultClass(path)));
  const bool is_t5 = config.tokenizer_class == "T5Tokenizer";
  ABSL_ASSIGN_OR_RETURN(Pipeline pipeline,
                        is_whole           ? ReadTokenizerJson(path)
                        : is_tiktoken      ? ReadTiktoken(path, config)
                        : is_sentencepiece ? ReadSentencePiece(path, config)
                                           : ReadVocabAndMerges(path, config));
  AddConfigTokens(config, pipeline);

  const auto named = [&](const std::string& name) -> std::vector<int32_t> {
    const auto found = config.named_tokens.find(name);
    if (found == config.named_tokens.end()) return {};
    const std::optional<int32_t> id = pipeline.Find(found->second.content);
    if (!id) return {};
    return {*id};
  };
  // As in transformers 5, a tokenizer.json's post-processor overrules these.
  if (!is_whole && config.add_bos_token.value_or(is_sentencepiece && !is_t5)) {
    pipeline.prefix = named("bos_token");
  }
  if (!is_whole && config.add_eos_token.value_or(is_t5)) {
    pipeline.suffix = named("eos_token");
  }

  TextModel text = {.chat_templates = std::move(config.chat_templates),
                    .eos_tokens = named("eos_token")};
  for (const auto& [name, token] : config.named_tokens) {
    text.special_tokens[name] = token.content;
  }
  if (config.tokenizer_class == "NllbTokenizer") {
    // All its other special tokens are spelled like <mask>.
    for (const AddedToken& token : pipeline.added_tokens) {
      if (token.special && !token.content.starts_with('<')) {
        text.languages[token.content] = token.id;
      }
    }
    text.language_follows_text = config.language_follows_text;
  }
  ABSL_ASSIGN_OR_RETURN(text.tokenizer,
                        InFile(path, MakeTokenizer(std::move(pipeline))));
  // transformers ignores the setting for BPE, which all the other families use.
  if (config.clean_up_spaces && config.tokenizer_class == "T5Tokenizer") {
    text.tokenizer = WithSpacesCleanedUp(std::move(text.tokenizer));
  }
  return text;
}

}  // namespace

absl::StatusOr<TextModel> LoadTextModel(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> gguf,
                        Required(FindGguf(path)));
  if (gguf) {
    ABSL_ASSIGN_OR_RETURN(const GgufFile file, Required(GgufFile::Open(*gguf)));
    if (LacksVocabulary(file)) {
      return absl::NotFoundError(file.path() + " has no vocabulary");
    }
    return Required(ReadGgufTextModel(file));
  }
  for (const char* name : {"tokenizer.json", "tokenizer.model", "spiece.model",
                           "vocab.json", "tiktoken.model"}) {
    if (!IsPresent(path / name)) continue;
    absl::StatusOr<TextModel> text = ReadFolder(path / name);
    // Some copies of Llama 2's tokenizer.json have had their no-break spaces
    // made plain, which breaks merges. Its binary original is intact.
    if (const fs::path original = path / "tokenizer.model";
        absl::IsDataLoss(text.status()) && IsPresent(original)) {
      LOG(WARNING) << text.status().message() << "; reading "
                   << original.string() << " instead";
      text = ReadFolder(original);
    }
    return Required(std::move(text));
  }
  if (IsPresent(path / "merges.txt")) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " has merges.txt but no vocab.json"));
  }
  if (IsPresent(path / "sentencepiece.bpe.model")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(),
        " has sentencepiece.bpe.model, whose ids are not the model's, but no "
        "tokenizer.json. Load the tokenizer with transformers and call "
        "save_pretrained to get one."));
  }
  return absl::NotFoundError(absl::StrCat(
      path.string(),
      " has no tokenizer.json, tokenizer.model, spiece.model or vocab.json"));
}

std::string ToValidUtf8(std::string_view bytes) {
  std::string rest(bytes);
  return DrainUtf8(rest, /*at_end=*/true);
}

}  // namespace amoeba
