#include "coordinator/text/gguf_format.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/byte_level_schemes.h"
#include "coordinator/text/pipeline.h"
#include "coordinator/text/stages/bpe.h"
#include "coordinator/text/stages/decoders.h"
#include "coordinator/text/stages/normalizers.h"
#include "coordinator/text/stages/precompiled.h"
#include "coordinator/text/stages/unigram.h"
#include "coordinator/text/tokenizer_file.h"

namespace amoeba {
namespace {

// Values in tokenizer.ggml.token_type.
constexpr int kNormal = 1;
constexpr int kUnknown = 2;
constexpr int kControl = 3;
constexpr int kUserDefined = 4;
constexpr int kUnused = 5;

// A GGUF file often keeps only one of the ids that the checkpoint's
// generation_config.json listed, so llama.cpp knows end tokens by name too.
constexpr std::string_view kEndNames[] = {
    "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|ifm|im_end|>",
    "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>",
    "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<eos>", "<turn|>",
    "<|tool_response>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~[",
    "<｜end▁of▁sentence｜>",
    // What follows a file in fill-in-the-middle training.
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>",
    "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>",
    "<|plamo:file_separator|>"};

// Whether a token of this name and type ends a generation.
bool IsEndName(std::string_view name, int64_t type,
               const std::vector<std::string_view>& tokens) {
  const auto has = [&](std::string_view other) {
    return std::ranges::find(tokens, other) != tokens.end();
  };
  // As an ordinary token, such as Qwen's, it is a tag of HTML.
  if (name == "</s>") return type != kNormal && !has("<|tool_response>");
  // Beside these it only closes one message of a reply.
  if (name == "<|end|>") {
    return !((has("<|call|>") || has("<|calls|>")) &&
             (has("<|return|>") || has("<|flush|>")));
  }
  return std::ranges::find(kEndNames, name) != std::end(kEndNames);
}

class Reader {
 public:
  explicit Reader(const GgufFile& file) : file_(file) {}

  absl::StatusOr<TextModel> Read() && {
    ABSL_ASSIGN_OR_RETURN(const std::string_view kind,
                          file_.String("tokenizer.ggml.model"));
    if (kind != "gpt2" && kind != "llama" && kind != "t5" && kind != "gemma4") {
      return Error("tokenizer.ggml.model \"", kind, "\" is not supported");
    }
    ABSL_RETURN_IF_ERROR(ReadTokens());
    ABSL_RETURN_IF_ERROR(kind == "gpt2"     ? ReadByteLevel()
                         : kind == "llama"  ? ReadScored()
                         : kind == "gemma4" ? ReadGemma()
                                            : ReadUnigram());
    ABSL_RETURN_IF_ERROR(ReadSpecialTokens());
    ABSL_RETURN_IF_ERROR(ReadEnds());
    ABSL_RETURN_IF_ERROR(ReadTemplates());
    ABSL_ASSIGN_OR_RETURN(
        text_.tokenizer,
        InFile(file_.path(), MakeTokenizer(std::move(pipeline_))));
    return std::move(text_);
  }

 private:
  absl::Status Error(const auto&... parts) const {
    return InFile(file_.path(),
                  absl::InvalidArgumentError(absl::StrCat(parts...)));
  }

  absl::Status ReadTokens() {
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string_view> tokens,
                          file_.Strings("tokenizer.ggml.tokens"));
    std::vector<int64_t> types(tokens.size(), kNormal);
    if (file_.Has("tokenizer.ggml.token_type")) {
      ABSL_ASSIGN_OR_RETURN(types, file_.Ints("tokenizer.ggml.token_type"));
    }
    if (types.size() != tokens.size()) {
      return Error("there are ", tokens.size(), " tokens but ", types.size(),
                   " token types");
    }
    std::vector<std::string> pieces(tokens.begin(), tokens.end());
    for (int32_t id = 0; id < std::ssize(pieces); ++id) {
      const bool special = types[id] == kControl || types[id] == kUnknown;
      if (special || types[id] == kUserDefined) {
        pipeline_.added_tokens.push_back({id, pieces[id], special});
      }
      if (IsEndName(tokens[id], types[id], tokens)) {
        text_.eos_tokens.push_back(id);
      }
      // Converters pad the vocabulary to the size of the embedding.
      if (types[id] == kUnused && tokens[id].starts_with("[PAD")) {
        pieces[id].clear();
      }
    }
    ABSL_ASSIGN_OR_RETURN(
        pipeline_.vocabulary,
        InFile(file_.path(), Vocabulary::Create(std::move(pieces))));
    return absl::OkStatus();
  }

  absl::Status ReadByteLevel() {
    ABSL_ASSIGN_OR_RETURN(const std::string_view name,
                          file_.String("tokenizer.ggml.pre", "default"));
    const ByteLevelScheme* scheme = FindByteLevelScheme(name);
    if (scheme == nullptr) {
      return Error("tokenizer.ggml.pre \"", name, "\" is not supported");
    }
    ApplyScheme(*scheme, /*add_prefix_space=*/false, pipeline_);
    add_bos_by_default_ = scheme->add_bos;
    // DeepSeek adds "ü", which the byte-level alphabet would read as one byte.
    for (AddedToken& token : pipeline_.added_tokens) token.verbatim = true;
    return ReadMerges({.ignore_merges = scheme->ignore_merges});
  }

  absl::Status ReadGemma() {
    ABSL_RETURN_IF_ERROR(MarkSpaces(/*prefix_by_default=*/false));
    add_bos_by_default_ = true;
    return ReadMerges({.byte_fallback = true});
  }

  absl::Status ReadMerges(const BpeOptions& options) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string_view> lines,
                          file_.Strings("tokenizer.ggml.merges"));
    std::vector<Merge> merges;
    merges.reserve(lines.size());
    for (const std::string_view line : lines) {
      absl::StatusOr<Merge> merge = ParseMerge(line);
      if (!merge.ok()) return InFile(file_.path(), merge.status());
      merges.push_back(*std::move(merge));
    }
    ABSL_ASSIGN_OR_RETURN(
        pipeline_.model,
        InFile(file_.path(),
               BpeFromMerges(pipeline_.vocabulary, merges, options)));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> Scores() const {
    const int32_t size = pipeline_.vocabulary->size();
    std::vector<float> scores(size);
    if (file_.Has("tokenizer.ggml.scores")) {
      ABSL_ASSIGN_OR_RETURN(scores, file_.Floats("tokenizer.ggml.scores"));
    }
    if (std::ssize(scores) != size ||
        std::ranges::any_of(scores, [](float x) { return std::isnan(x); })) {
      return Error("tokenizer.ggml.scores is not one number for each token");
    }
    return scores;
  }

  // Writes spaces as sentencepiece does.
  absl::Status MarkSpaces(bool prefix_by_default) {
    ABSL_ASSIGN_OR_RETURN(
        const bool has_prefix,
        file_.Bool("tokenizer.ggml.add_space_prefix", prefix_by_default));
    if (has_prefix) pipeline_.normalizers.push_back(PrependNormalizer(" "));
    pipeline_.normalizers.push_back(
        ReplaceNormalizer(Pattern::Literal(" "), std::string(kSpaceMark)));
    pipeline_.decoder = SentencePieceDecoder(has_prefix);
    return absl::OkStatus();
  }

  absl::Status ReadScored() {
    ABSL_ASSIGN_OR_RETURN(const std::vector<float> scores, Scores());
    ABSL_RETURN_IF_ERROR(MarkSpaces(/*prefix_by_default=*/true));
    add_bos_by_default_ = true;
    default_ids_ = {{"unknown", 0}, {"bos", 1}, {"eos", 2}};
    ABSL_ASSIGN_OR_RETURN(const std::optional<int32_t> unknown, Id("unknown"));
    pipeline_.model = BpeFromScores(
        pipeline_.vocabulary, scores,
        {.byte_fallback = true, .unknown = unknown, .fuse_unknown = true});
    return absl::OkStatus();
  }

  absl::Status ReadUnigram() {
    ABSL_ASSIGN_OR_RETURN(const std::vector<float> scores, Scores());
    std::vector<Normalizer>& normalizers = pipeline_.normalizers;
    if (constexpr std::string_view kKey = "tokenizer.ggml.precompiled_charsmap";
        file_.Has(kKey)) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> bytes, file_.Ints(kKey));
      ABSL_ASSIGN_OR_RETURN(
          normalizers.emplace_back(),
          InFile(file_.path(), PrecompiledNormalizer(
                                   std::string(bytes.begin(), bytes.end()))));
    }
    ABSL_ASSIGN_OR_RETURN(
        const bool trims,
        file_.Bool("tokenizer.ggml.remove_extra_whitespaces", false));
    if (trims) {
      normalizers.push_back(
          ReplaceNormalizer(Pattern::Builtin(R"(\A ++|(?<= ) ++| ++\z)"), ""));
    }
    ABSL_RETURN_IF_ERROR(MarkSpaces(/*prefix_by_default=*/false));
    add_eos_by_default_ = true;
    default_ids_ = {{"padding", 0}, {"eos", 1}, {"unknown", 2}};
    ABSL_ASSIGN_OR_RETURN(const std::optional<int32_t> unknown, Id("unknown"));
    pipeline_.model =
        UnigramModel(pipeline_.vocabulary, {scores.begin(), scores.end()},
                     unknown, /*byte_fallback=*/false);
    return absl::OkStatus();
  }

  // The id of the token with a `role` such as "bos", if there is one.
  absl::StatusOr<std::optional<int32_t>> Id(std::string_view role) const {
    const std::string key = absl::StrCat("tokenizer.ggml.", role, "_token_id");
    const auto usual = default_ids_.find(role);
    ABSL_ASSIGN_OR_RETURN(
        const int64_t id,
        file_.Int(key, usual == default_ids_.end() ? -1 : usual->second));
    if (id == -1 || id == UINT32_MAX) return std::nullopt;
    if (id < 0 || id >= pipeline_.vocabulary->size()) {
      return Error(key, " is ", id, ", but there are ",
                   pipeline_.vocabulary->size(), " tokens");
    }
    return static_cast<int32_t>(id);
  }

  absl::Status ReadSpecialTokens() {
    // The format spells "seperator" so.
    constexpr std::pair<const char*, const char*> kVariables[] = {
        {"bos", "bos_token"},       {"eos", "eos_token"},
        {"unknown", "unk_token"},   {"padding", "pad_token"},
        {"seperator", "sep_token"}, {"mask", "mask_token"}};
    for (const auto& [role, variable] : kVariables) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<int32_t> id, Id(role));
      if (!id) continue;
      text_.special_tokens[variable] =
          ToValidUtf8(pipeline_.vocabulary->Piece(*id));
    }
    ABSL_RETURN_IF_ERROR(
        ReadAffix("bos", add_bos_by_default_, pipeline_.prefix));
    return ReadAffix("eos", add_eos_by_default_, pipeline_.suffix);
  }

  absl::Status ReadAffix(std::string_view role, bool by_default,
                         std::vector<int32_t>& affix) const {
    ABSL_ASSIGN_OR_RETURN(
        const bool add,
        file_.Bool(absl::StrCat("tokenizer.ggml.add_", role, "_token"),
                   by_default));
    ABSL_ASSIGN_OR_RETURN(const std::optional<int32_t> id, Id(role));
    if (add && id) affix = {*id};
    return absl::OkStatus();
  }

  absl::Status ReadEnds() {
    // Ollama's converter keeps the checkpoint's whole list.
    if (constexpr std::string_view kKey = "tokenizer.ggml.eos_token_ids";
        file_.Has(kKey)) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, file_.Ints(kKey));
      for (const int64_t id : ids) {
        if (id < 0 || id >= pipeline_.vocabulary->size()) continue;
        text_.eos_tokens.push_back(static_cast<int32_t>(id));
      }
    }
    for (const std::string_view role :
         {"fim_pad", "fim_rep", "fim_sep", "eom", "eot", "eos"}) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<int32_t> id, Id(role));
      if (!id) continue;
      std::erase(text_.eos_tokens, *id);
      text_.eos_tokens.insert(text_.eos_tokens.begin(), *id);
    }
    return absl::OkStatus();
  }

  absl::Status ReadTemplates() {
    const std::string key = "tokenizer.chat_template";
    if (file_.Has(key)) {
      ABSL_ASSIGN_OR_RETURN(text_.chat_templates["default"], file_.String(key));
    }
    if (!file_.Has("tokenizer.chat_templates")) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string_view> names,
                          file_.Strings("tokenizer.chat_templates"));
    for (const std::string_view name : names) {
      ABSL_ASSIGN_OR_RETURN(text_.chat_templates[std::string(name)],
                            file_.String(absl::StrCat(key, ".", name)));
    }
    return absl::OkStatus();
  }

  const GgufFile& file_;
  Pipeline pipeline_;
  TextModel text_;
  // What the kind of tokenizer implies where the file is silent.
  bool add_bos_by_default_ = false;
  bool add_eos_by_default_ = false;
  std::map<std::string_view, int> default_ids_;
};

}  // namespace

bool LacksVocabulary(const GgufFile& file) {
  const auto kind = file.String("tokenizer.ggml.model", "none");
  return kind.ok() && (*kind == "none" || *kind == "no_vocab");
}

absl::StatusOr<TextModel> ReadGgufTextModel(const GgufFile& file) {
  return Reader(file).Read();
}

}  // namespace amoeba
