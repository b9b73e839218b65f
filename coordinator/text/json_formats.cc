#include "coordinator/text/json_formats.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/text/byte_level_schemes.h"
#include "coordinator/text/json_stages.h"
#include "coordinator/text/json_view.h"
#include "coordinator/text/stages/bpe.h"
#include "coordinator/text/stages/unigram.h"
#include "coordinator/text/tokenizer_file.h"

namespace amoeba {
namespace {

// The large parts of a model, gathered while its file is parsed.
struct Tables {
  std::vector<std::string> pieces;
  std::vector<double> scores;
  std::vector<Merge> merges;

  // A member of an object of ids, or an item of a list of pieces and scores.
  void AddPiece(JsonView entry) {
    if (entry.IsList()) {
      const auto [piece, score] = entry.Pair();
      Place(entry, static_cast<int32_t>(scores.size()), piece.String());
      scores.push_back(score.Number());
    } else {
      Place(entry, entry.Natural(), entry.name());
    }
  }

  void Place(JsonView entry, int32_t id, std::string_view piece) {
    entry.Check(CheckToken(id, piece));
    if (!entry.ok()) return;
    if (id >= std::ssize(pieces)) pieces.resize(id + 1);
    if (!pieces[id].empty()) {
      entry.Fail(absl::StrCat("two pieces have the id ", id));
    }
    pieces[id] = piece;
  }

  void AddMerge(JsonView entry) {
    if (entry.IsList()) {
      const auto [left, right] = entry.Pair();
      merges.push_back(
          {absl::StrCat(left.String(), right.String()), left.String().size()});
    } else if (auto merge = entry.Take(ParseMerge(entry.String()))) {
      merges.push_back(*std::move(merge));
    }
  }

  std::shared_ptr<const Vocabulary> TakeVocabulary(JsonView where) {
    return where.Take(Vocabulary::Create(std::move(pieces))).value_or(nullptr);
  }
};

void ReadBpe(JsonView json, const Tables& tables, Pipeline& pipeline) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!json[key].String("").empty()) {
      json.Fail(absl::StrCat("BPE with ", key, " is not supported"));
    }
  }
  if (!json["dropout"].IsNull() && json["dropout"].Number() != 0) {
    json.Fail("BPE with dropout is not supported");
  }
  if (!json["merges"].IsList()) json.Fail("the model has no list of merges");
  const BpeOptions options = {
      .byte_fallback = json["byte_fallback"].Bool(false),
      .unknown = pipeline.vocabulary->Find(json["unk_token"].String("")),
      .fuse_unknown = json["fuse_unk"].Bool(false),
      .ignore_merges = json["ignore_merges"].Bool(false)};
  pipeline.model =
      json.Take(BpeFromMerges(pipeline.vocabulary, tables.merges, options))
          .value_or(nullptr);
}

void ReadUnigram(JsonView json, Tables& tables, Pipeline& pipeline) {
  const int32_t size = pipeline.vocabulary->size();
  if (std::ssize(tables.scores) != size) {
    return json.Fail(
        "a Unigram vocabulary must be a list of pieces and scores");
  }
  std::optional<int32_t> unknown;
  if (!json["unk_id"].IsNull()) unknown = json["unk_id"].Natural();
  if (unknown >= size) json.Fail("unk_id is not in the vocabulary");
  pipeline.model = UnigramModel(pipeline.vocabulary, std::move(tables.scores),
                                unknown, json["byte_fallback"].Bool(false));
}

void ReadModel(JsonView json, Tables& tables, Pipeline& pipeline) {
  // Older files leave the type to be told from the fields.
  const std::string_view type = json["type"].String(
      json["vocab"].IsList()                      ? "Unigram"
      : json["max_input_chars_per_word"].IsNull() ? "BPE"
                                                  : "WordPiece");
  if (type != "BPE" && type != "Unigram") {
    json.Fail(absl::StrCat("the model \"", type, "\" is not supported"));
  }
  pipeline.vocabulary = tables.TakeVocabulary(json);
  if (!json.ok()) return;
  if (type == "BPE") {
    ReadBpe(json, tables, pipeline);
  } else {
    ReadUnigram(json, tables, pipeline);
  }
}

absl::StatusOr<std::vector<Merge>> ParseMergesTxt(std::string_view text) {
  std::vector<Merge> merges;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripSuffix(line, "\r");
    if (line.empty() || (merges.empty() && line.starts_with("#version"))) {
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(merges.emplace_back(), ParseMerge(line));
  }
  if (merges.empty()) return absl::InvalidArgumentError("there are no merges");
  return merges;
}

}  // namespace

absl::StatusOr<Pipeline> ReadTokenizerJson(const std::filesystem::path& path) {
  Tables tables;
  const JsonStream streams[] = {
      {{"model", "vocab"}, [&](JsonView entry) { tables.AddPiece(entry); }},
      {{"model", "merges"}, [&](JsonView entry) { tables.AddMerge(entry); }}};
  Pipeline pipeline;
  const auto read = [&](JsonView root) {
    ReadModel(root["model"], tables, pipeline);
    ReadJsonStages(root, pipeline);
    for (const JsonView json : root["added_tokens"].Items()) {
      pipeline.added_tokens.push_back(ReadAddedToken(json));
      pipeline.added_tokens.back().id = json["id"].Natural();
    }
  };
  ABSL_RETURN_IF_ERROR(VisitJsonFile(path, read, streams));
  return pipeline;
}

absl::StatusOr<Pipeline> ReadVocabAndMerges(const std::filesystem::path& path,
                                            const TokenizerConfig& config) {
  const bool is_qwen = config.tokenizer_class == "Qwen2Tokenizer";
  if (!is_qwen && config.tokenizer_class != "GPT2Tokenizer") {
    return InFile(path.parent_path() / "tokenizer_config.json",
                  absl::InvalidArgumentError(absl::StrCat(
                      "the tokenizer_class \"", config.tokenizer_class,
                      "\" is not supported without a tokenizer.json")));
  }
  Pipeline pipeline;
  ApplyScheme(*FindByteLevelScheme(is_qwen ? "qwen2" : "gpt-2"),
              config.add_prefix_space.value_or(false), pipeline);

  Tables tables;
  const JsonStream streams[] = {
      {{}, [&](JsonView entry) { tables.AddPiece(entry); }}};
  ABSL_RETURN_IF_ERROR(VisitJsonFile(
      path,
      [&](JsonView root) { pipeline.vocabulary = tables.TakeVocabulary(root); },
      streams));

  const std::filesystem::path merges_path = path.parent_path() / "merges.txt";
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTokenizerFile(merges_path));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Merge> merges,
                        InFile(merges_path, ParseMergesTxt(text)));
  ABSL_ASSIGN_OR_RETURN(
      pipeline.model,
      InFile(merges_path, BpeFromMerges(pipeline.vocabulary, merges, {})));
  return pipeline;
}

}  // namespace amoeba
