#include "coordinator/text/json_stages.h"

#include <initializer_list>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/stages/decoders.h"
#include "coordinator/text/stages/normalizers.h"
#include "coordinator/text/stages/pre_tokenizers.h"
#include "coordinator/text/stages/precompiled.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

void Refuse(JsonView where, std::string_view kind, std::string_view name) {
  where.Fail(absl::StrCat("the ", kind, " \"", name, "\" is not supported"));
}

template <typename T>
T Choose(JsonView field, std::string_view fallback,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string_view name = field.String(fallback);
  for (const auto& [candidate, value] : choices) {
    if (candidate == name) return value;
  }
  Refuse(field, field.name(), name);
  return T{};
}

// Appends the components in `json`, with every Sequence opened.
void Flatten(JsonView json, std::string_view list_key,
             std::vector<JsonView>& components) {
  if (json.IsNull()) return;
  if (json["type"].String() != "Sequence") {
    components.push_back(json);
    return;
  }
  for (const JsonView item : json[list_key].Items()) {
    Flatten(item, list_key, components);
  }
}

std::vector<JsonView> Components(JsonView json, std::string_view list_key) {
  std::vector<JsonView> components;
  Flatten(json, list_key, components);
  return components;
}

// What a stage may put in at every character.
std::string ReadInsertion(JsonView json) {
  const std::string_view text = json.String();
  if (text.size() > kMaxGrowth) {
    json.Fail(absl::StrCat(json.name(), " is longer than the limit of ",
                           kMaxGrowth, " bytes"));
  }
  return std::string(text);
}

Pattern ReadPattern(JsonView json) {
  if (json["Regex"].IsNull()) return Pattern::Literal(json["String"].String());
  return json.Take(Pattern::Regex(json["Regex"].String()))
      .value_or(Pattern::Literal(""));
}

SplitBehavior ReadBehavior(JsonView json) {
  using enum SplitBehavior;
  return Choose<SplitBehavior>(json["behavior"], "Isolated",
                               {{"Isolated", kIsolated},
                                {"Removed", kRemoved},
                                {"Contiguous", kContiguous},
                                {"MergedWithPrevious", kMergedWithPrevious},
                                {"MergedWithNext", kMergedWithNext}});
}

PrependScheme ReadPrependScheme(JsonView json) {
  using enum PrependScheme;
  return Choose<PrependScheme>(
      json["prepend_scheme"],
      json["add_prefix_space"].Bool(true) ? "always" : "never",
      {{"always", kAlways}, {"first", kFirst}, {"never", kNever}});
}

void AddNormalizer(JsonView json, std::vector<Normalizer>& stages) {
  const std::string_view type = json["type"].String();
  if (type == "Lowercase") {
    stages.push_back(LowercaseNormalizer());
  } else if (type == "Prepend") {
    stages.push_back(PrependNormalizer(std::string(json["prepend"].String())));
  } else if (type == "Replace") {
    stages.push_back(ReplaceNormalizer(ReadPattern(json["pattern"]),
                                       ReadInsertion(json["content"])));
  } else if (type == "Strip") {
    stages.push_back(StripNormalizer(json["strip_left"].Bool(true),
                                     json["strip_right"].Bool(true)));
  } else if (type == "StripAccents") {
    stages.push_back(ReplaceNormalizer(Pattern::Builtin(R"(\p{M}+)"), ""));
  } else if (type == "Precompiled") {
    std::string charsmap;
    if (!absl::Base64Unescape(json["precompiled_charsmap"].String(""),
                              &charsmap)) {
      json.Fail("precompiled_charsmap is not base64");
    } else if (!charsmap.empty()) {
      stages.push_back(
          json.Take(PrecompiledNormalizer(charsmap)).value_or(nullptr));
    }
  } else if (type == "NFC") {
    stages.push_back(UnicodeNormalizer(UnicodeForm::kNfc));
  } else if (type == "NFD") {
    stages.push_back(UnicodeNormalizer(UnicodeForm::kNfd));
  } else if (type == "NFKC") {
    stages.push_back(UnicodeNormalizer(UnicodeForm::kNfkc));
  } else if (type == "NFKD") {
    stages.push_back(UnicodeNormalizer(UnicodeForm::kNfkd));
  } else {
    Refuse(json, "normalizer", type);
  }
}

void AddPreTokenizer(JsonView json, std::vector<PreTokenizer>& stages) {
  using enum SplitBehavior;
  const auto split = [&](std::string_view regex, SplitBehavior behavior) {
    stages.push_back(SplitPreTokenizer(Pattern::Builtin(regex), behavior));
  };
  const std::string_view type = json["type"].String();
  if (type == "ByteLevel") {
    if (json["add_prefix_space"].Bool(true)) {
      stages.push_back(PrefixSpacePreTokenizer());
    }
    if (json["use_regex"].Bool(true)) split(kGpt2Regex, kIsolated);
    stages.push_back(ByteLevelPreTokenizer());
  } else if (type == "Split") {
    stages.push_back(SplitPreTokenizer(ReadPattern(json["pattern"]),
                                       ReadBehavior(json),
                                       json["invert"].Bool(false)));
  } else if (type == "Metaspace") {
    const std::string mark = ReadInsertion(json["replacement"]);
    stages.push_back(MetaspacePreTokenizer(mark, ReadPrependScheme(json)));
    if (json["split"].Bool(true)) {
      stages.push_back(
          SplitPreTokenizer(Pattern::Literal(mark), kMergedWithNext));
    }
  } else if (type == "Digits") {
    split(R"(\p{N})",
          json["individual_digits"].Bool(false) ? kIsolated : kContiguous);
  } else if (type == "Punctuation") {
    split(R"([\p{P}$+<=>^`|~])", ReadBehavior(json));
  } else if (type == "WhitespaceSplit" || type == "Whitespace") {
    split(R"(\s+)", kRemoved);
    if (type == "Whitespace") {
      split(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]+)", kIsolated);
    }
  } else {
    Refuse(json, "pre-tokenizer", type);
  }
}

// Wraps what earlier post-processors have made.
void AddPostProcessor(JsonView json, Pipeline& pipeline) {
  std::vector<int32_t> prefix;
  const std::string_view type = json["type"].String();
  if (type == "TemplateProcessing") {
    int texts = 0;
    for (const JsonView item : json["single"].Items()) {
      if (!item["Sequence"].IsNull()) {
        ++texts;
        continue;
      }
      const std::string_view name = item["SpecialToken"]["id"].String();
      const JsonView ids = json["special_tokens"][name]["ids"];
      if (ids.IsNull()) {
        json.Fail(absl::StrCat("the post-processor has no id for ", name));
      }
      for (const JsonView id : ids.Items()) {
        (texts == 0 ? prefix : pipeline.suffix).push_back(id.Natural());
      }
    }
    if (texts != 1) json.Fail("the post-processor must hold the text once");
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    prefix.push_back(json["cls"].Pair().second.Natural());
    pipeline.suffix.push_back(json["sep"].Pair().second.Natural());
  } else if (type != "ByteLevel") {  // That one only changes offsets.
    Refuse(json, "post-processor", type);
  }
  pipeline.prefix.insert(pipeline.prefix.begin(), prefix.begin(), prefix.end());
}

// Once a step has `fused` the tokens, later ones see one text. They are taken
// only where running them on each token comes to the same.
void AddDecodeStep(JsonView json, bool& fused, double& growth,
                   std::vector<DecodeStep>& steps) {
  const std::string_view type = json["type"].String();
  if (type == "Fuse") {
    fused = true;
  } else if (type == "ByteLevel" && !fused) {
    steps.push_back(ByteLevelDecoder());
    fused = true;
  } else if (type == "ByteFallback" && !fused) {
    steps.push_back(ByteFallbackDecoder());
  } else if (type == "Metaspace" && !fused) {
    steps.push_back(
        MetaspaceDecoder(std::string(json["replacement"].String()),
                         ReadPrependScheme(json) != PrependScheme::kNever));
  } else if (type == "Replace") {
    const std::string_view from = json["pattern"]["String"].String("");
    if (from.empty() || (fused && from != FirstChar(from))) {
      json.Fail("the decoder \"Replace\" is not supported with this pattern");
    }
    const std::string_view to = json["content"].String();
    if (to.size() > from.size() && !from.empty()) {
      growth *=
          static_cast<double>(to.size()) / static_cast<double>(from.size());
    }
    if (growth > kMaxGrowth) {
      json.Fail(absl::StrCat("the decoders may grow a token past the limit of ",
                             kMaxGrowth, " times"));
    }
    steps.push_back(ReplaceDecoder(std::string(from), std::string(to)));
  } else if (type == "Strip") {
    const int32_t count = json["start"].Natural();
    if (!fused || count > 1 || json["stop"].Natural() > 0) {
      json.Fail(
          "the decoder \"Strip\" is supported only for the first character, "
          "after \"Fuse\"");
    } else if (count == 1) {
      steps.push_back(StripFirstDecoder(std::string(json["content"].String())));
    }
  } else {
    Refuse(json, fused ? "decoder, after tokens are joined," : "decoder", type);
  }
}

}  // namespace

void ReadJsonStages(JsonView root, Pipeline& pipeline) {
  for (const JsonView json : Components(root["normalizer"], "normalizers")) {
    AddNormalizer(json, pipeline.normalizers);
  }
  for (const JsonView json :
       Components(root["pre_tokenizer"], "pretokenizers")) {
    AddPreTokenizer(json, pipeline.pre_tokenizers);
  }
  for (const JsonView json : Components(root["post_processor"], "processors")) {
    AddPostProcessor(json, pipeline);
  }
  if (root["decoder"].IsNull()) pipeline.decoder = {SpacedDecoder()};
  bool fused = false;
  double growth = 1;
  for (const JsonView json : Components(root["decoder"], "decoders")) {
    AddDecodeStep(json, fused, growth, pipeline.decoder);
  }
}

}  // namespace amoeba
