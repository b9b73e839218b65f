// Loading small tokenizers, whole and damaged.

#include <sentencepiece_model.pb.h>

#include <map>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/testing/shared_data.h"
#include "coordinator/text/tokenizer.h"
#include "gtest/gtest.h"
#include "model/testing/fake_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;
using Ids = std::vector<int32_t>;
using Strings = std::map<std::string, std::string>;

constexpr char kBpe[] = R"({
  "added_tokens": [{"id": 5, "content": "<e>", "special": true, "lstrip": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"},
    {"type": "Replace", "pattern": {"String": "c"}, "content": "b"}]},
  "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\s+"},
    "behavior": "Isolated", "invert": false},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<e>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<e>": {"ids": [5]}}},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "merges": ["a b", ["ab", "a"]], "unk_token": " ",
    "vocab": {"a": 0, "b": 1, "ab": 2, "aba": 3, " ": 4}}})";

constexpr char kUnigram[] = R"({
  "pre_tokenizer": {"type": "Metaspace", "replacement": "_"},
  "decoder": {"type": "Metaspace", "replacement": "_"},
  "model": {"unk_id": 0, "vocab": [["?", 0], ["_a", -1.5], ["b", -2]]}})";

constexpr char kConfig[] = R"({
  "tokenizer_class": "Qwen2TokenizerFast", "add_bos_token": true,
  "added_tokens_decoder": {"5": {"content": "<e>", "special": true}},
  "bos_token": "<e>", "eos_token": {"content": "<e>"},
  "pad_token": null, "unk_token": null,
  "chat_template": [{"name": "default", "template": "t"}]})";

Files VocabAndMerges() {
  return {{"vocab.json", R"({"a": 0, "b": 1, "ab": 2, "aba": 3, "Ġ": 4})"},
          {"merges.txt", "#version: 0.2\na b\nab a\n"},
          {"tokenizer_config.json", kConfig},
          {"chat_template.jinja", "one\ntwo"}};
}

fs::path Write(const Files& files) {
  const fs::path folder = NewFolder();
  for (const auto& [name, bytes] : files) WriteBytes(folder / name, bytes);
  return folder;
}

// An array of 32-bit numbers, of which `type` 5 is integers and 6 is floats.
template <typename T>
std::string GgufArray(uint32_t type, std::initializer_list<T> values) {
  std::string bytes =
      BytesOf<uint32_t>(9) + BytesOf(type) + BytesOf<uint64_t>(values.size());
  for (const T value : values) bytes += BytesOf(value);
  return bytes;
}

// An empty value in `changes` removes the key.
fs::path WriteVocabulary(const FakeMetadata& changes) {
  FakeMetadata metadata = {
      {"tokenizer.ggml.model", GgufString("gpt2")},
      {"tokenizer.ggml.pre", GgufString("gpt-2")},
      {"tokenizer.ggml.tokens",
       GgufStrings({"a", "<s>", "</s>", "b", "ab", "ba", "<|im_end|>", "<t>",
                    "[PAD8]"})},
      {"tokenizer.ggml.token_type", GgufArray(5, {1, 3, 3, 1, 1, 1, 3, 4, 5})},
      {"tokenizer.ggml.merges", GgufStrings({"a b"})},
      {"tokenizer.ggml.bos_token_id", GgufInt(1)},
      {"tokenizer.ggml.eos_token_id", GgufInt(2)}};
  for (const auto& [key, value] : changes) metadata[key] = value;
  std::erase_if(metadata, [](const auto& item) { return item.second.empty(); });
  const fs::path path = NewFolder() / "model.gguf";
  WriteGguf(path, metadata, {});
  return path;
}

Ids Encode(const fs::path& path, std::string_view text) {
  return LoadTextModel(path).value().tokenizer->Encode(text, true).value();
}

testing::AssertionResult Refuses(const fs::path& path, std::string_view file,
                                 std::string_view cause) {
  const absl::Status status = LoadTextModel(path).status();
  if (!absl::IsNotFound(status) && absl::StrContains(status.message(), file) &&
      absl::StrContains(status.message(), cause)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status << " lacks " << cause;
}

TEST(LoadTest, ByteOrderMarksAndCrlfChangeNothing) {
  for (const bool windows : {false, true}) {
    for (Files files :
         {VocabAndMerges(), Files{{"tokenizer.json", kBpe},
                                  {"tokenizer_config.json", kConfig},
                                  {"chat_template.jinja", "one\ntwo"}}}) {
      for (auto& [name, bytes] : files) {
        if (!windows) break;
        bytes = "\uFEFF" + absl::StrReplaceAll(bytes, {{"\n", "\r\n"}});
      }
      const TextModel model = LoadTextModel(Write(files)).value();
      EXPECT_EQ(model.tokenizer->Encode("aba ab<e>", true).value(),
                (Ids{5, 3, 4, 2, 5}));
      EXPECT_EQ(model.chat_templates, (Strings{{"default", "one\ntwo"}}));
      EXPECT_EQ(model.special_tokens,
                (Strings{{"bos_token", "<e>"}, {"eos_token", "<e>"}}));
      EXPECT_EQ(model.eos_tokens, Ids{5});
    }
  }
}

TEST(LoadTest, ReadsChatTemplateJsonLast) {
  Files files = {{"tokenizer.json", kBpe},
                 {"chat_template.json", R"({"chat_template": "j"})"}};
  EXPECT_EQ(LoadTextModel(Write(files)).value().chat_templates.at("default"),
            "j");
  files["tokenizer_config.json"] = kConfig;
  EXPECT_EQ(LoadTextModel(Write(files)).value().chat_templates.at("default"),
            "t");
}

TEST(LoadTest, OnlyAModelWithNoTokenizerIsNotFound) {
  for (const fs::path& path :
       {Write({{"config.json", "{}"}}),
        WriteVocabulary({{"tokenizer.ggml.model", ""}}),
        WriteVocabulary({{"tokenizer.ggml.model", GgufString("none")}}),
        WriteVocabulary({{"tokenizer.ggml.model", GgufString("no_vocab")}})}) {
    EXPECT_TRUE(absl::IsNotFound(LoadTextModel(path).status())) << path;
  }
  EXPECT_TRUE(Refuses(NewFolder() / "absent", "absent", ""));
  for (const char* name : {"vocab.json", "merges.txt"}) {
    Files files = VocabAndMerges();
    files.erase(name);
    EXPECT_TRUE(Refuses(Write(files), name, ""));
  }
  const fs::path folder = NewFolder();
  fs::create_symlink("gone", folder / "tokenizer.json");
  EXPECT_TRUE(Refuses(folder, "tokenizer.json", "No such file"));
}

TEST(LoadTest, NamesAGitLfsPointer) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json",
                           "merges.txt", "tokenizer_config.json"}) {
    Files files = VocabAndMerges();
    files[name] = "version https://git-lfs.github.com/spec/v1\nsize 9\n";
    EXPECT_TRUE(Refuses(Write(files), name, "Git LFS pointer"));
  }
}

TEST(LoadTest, NamesTheFaultInTokenizerJson) {
  const std::string deep = std::string(200, '[') + std::string(200, ']');
  const std::string_view cases[][3] = {
      {R"("NFC")", R"("Nmt")", R"(normalizer "Nmt")"},
      {R"("Split")", R"("UnicodeScripts")",
       R"(pre-tokenizer "UnicodeScripts")"},
      {R"("Isolated")", R"("Apart")", R"(behavior "Apart")"},
      {"TemplateProcessing", "Other", R"(post-processor "Other")"},
      {R"("Fuse")", R"("CTC")", R"(decoder "CTC")"},
      {R"("BPE")", R"("WordPiece")", R"(model "WordPiece")"},
      {R"("unk_token")", R"("end_of_word_suffix")", "end_of_word_suffix"},
      {R"("stop": 0)", R"("stop": 1)", R"(decoder "Strip")"},
      {R"(\\s+)", "(", "regular expression"},
      {R"("a b")", R"("a z")", "not in the vocabulary"},
      {R"("a b")", R"("ab")", "not two pieces"},
      {R"(["ab", "a"])", R"(["ab"])", R"(a list of two in "merges")"},
      {R"("b": 1)", R"("b": 0)", "two pieces have the id 0"},
      {R"("b": 1)", R"("b": -1)", "but found -1"},
      {R"("b": 1)", R"("b": 2000000000)", "outside the limits"},
      {R"("invert": false)", R"("invert": "no")", R"(false in "invert")"},
      {R"("content": "<e>",)", "", R"(a string in "content")"},
      {"}}}", "}", "not valid JSON"},
      {"false", deep, "nests deeper"},
      {R"({"type": "NFC"})",
       R"({"type": "Precompiled", "precompiled_charsmap": "/////w=="})",
       "precompiled_charsmap is damaged"}};
  for (const auto& [from, to, cause] : cases) {
    const std::string json = absl::StrReplaceAll(kBpe, {{from, to}});
    EXPECT_TRUE(
        Refuses(Write({{"tokenizer.json", json}}), "tokenizer.json", cause));
  }
}

TEST(LoadTest, RefusesStagesThatGrowATextWithoutBound) {
  const auto with = [](const char* key, const char* list, const char* stage) {
    std::string json =
        absl::StrCat(R"({"model": {"unk_id": 0, "vocab": [["?", 0]]}, ")", key,
                     R"(": {"type": "Sequence", ")", list, R"(": [)", stage);
    for (int i = 0; i < 19; ++i) absl::StrAppend(&json, ",", stage);
    return Write({{"tokenizer.json", json + "]}}"}});
  };
  constexpr char kDouble[] =
      R"({"type": "Replace", "pattern": {"String": "é"}, "content": "éé"})";
  EXPECT_TRUE(Refuses(with("decoder", "decoders", kDouble), "tokenizer.json",
                      "256 times"));
  for (const fs::path& folder :
       {with("normalizer", "normalizers", kDouble),
        with("pre_tokenizer", "pretokenizers", R"({"type": "ByteLevel"})")}) {
    const absl::Status status =
        LoadTextModel(folder).value().tokenizer->Encode("é", false).status();
    EXPECT_TRUE(absl::StrContains(status.message(), "256 times")) << status;
  }
}

TEST(LoadTest, NamesTheFaultInOtherFiles) {
  const char* const cases[][3] = {
      {"tokenizer_config.json", R"({"tokenizer_class": "Odd"})", "Odd"},
      {"tokenizer_config.json", R"({"eos_token": 2})", "eos_token"},
      {"tokenizer_config.json", R"({"chat_template": {}})", "chat_template"},
      {"tokenizer_config.json", "[]", "an object"},
      {"merges.txt", "", "no merges"},
      {"vocab.json", "7", "empty"},
      {"chat_template.jinja", "\xFF\xFE{", "not UTF-8"},
      {"tokenizer.model", "", "sentencepiece"}};
  for (const auto& [name, bytes, cause] : cases) {
    Files files = VocabAndMerges();
    files[name] = bytes;
    EXPECT_TRUE(Refuses(Write(files), name, cause));
  }
}

// A sentencepiece model with one rule, whose "a" leads to trie node `node`.
// Each node has the replacement at `value`.
fs::path WriteRule(uint32_t node, uint32_t value) {
  constexpr uint32_t kRoot = 256;
  std::vector<uint32_t> units(512, 1U << 31 | value);
  units[0] = kRoot << 10;
  units[kRoot ^ 'a'] = (kRoot ^ 'a' ^ node) << 10 | 1 << 8 | 'a';
  std::string map = BytesOf<uint32_t>(4 * units.size());
  for (const uint32_t unit : units) map += BytesOf(unit);
  sentencepiece::ModelProto model;
  model.mutable_normalizer_spec()->set_precompiled_charsmap(map + 'b' + '\0');
  model.mutable_normalizer_spec()->set_add_dummy_prefix(false);
  for (const char* piece : {"?", "a", "b"})
    model.add_pieces()->set_piece(piece);
  model.mutable_pieces(0)->set_type(
      sentencepiece::ModelProto::SentencePiece::UNKNOWN);
  return Write({{"tokenizer.model", model.SerializeAsString()}});
}

TEST(LoadTest, RefusesRulesThatWouldLeadSentencePieceOutOfBounds) {
  const TextModel sound = LoadTextModel(WriteRule(1, 0)).value();
  EXPECT_EQ(sound.tokenizer->Encode("a", false).value(), Ids{2});
  // Past the trie, past the replacements, and back to the root for ever.
  for (const fs::path& folder :
       {WriteRule(1 << 20, 0), WriteRule(1, 1 << 20), WriteRule(256, 0)}) {
    EXPECT_TRUE(Refuses(folder, "tokenizer.model", "charsmap is damaged"));
  }
}

TEST(LoadTest, BoundsTheWorkOfARegularExpression) {
  const auto encode = [](std::string_view regex, const std::string& text) {
    const std::string json = absl::StrReplaceAll(kBpe, {{R"(\\s+)", regex}});
    return LoadTextModel(Write({{"tokenizer.json", json}}))
        .value()
        .tokenizer->Encode(text, false);
  };
  EXPECT_EQ(encode("(?:a|b)+", std::string(100000, 'a')).value().size(),
            100000);
  EXPECT_TRUE(absl::IsInvalidArgument(
      encode("(a|aa)+$", std::string(100, 'a') + "b").status()));
}

TEST(LoadGgufTest, ReadsTokenTypesAndTemplates) {
  const TextModel model =
      LoadTextModel(
          WriteVocabulary(
              {{"tokenizer.chat_template", GgufString("d")},
               {"tokenizer.chat_templates", GgufStrings({"tool_use"})},
               {"tokenizer.chat_template.tool_use", GgufString("t")}}))
          .value();
  EXPECT_EQ(model.chat_templates,
            (Strings{{"default", "d"}, {"tool_use", "t"}}));
  EXPECT_EQ(model.special_tokens,
            (Strings{{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
  EXPECT_EQ(model.eos_tokens, (Ids{2, 6}));
  EXPECT_EQ(model.tokenizer->Encode("ab<t><|im_end|>", true).value(),
            (Ids{4, 7, 6}));
  const auto detokenizer = model.tokenizer->NewDetokenizer({}, true);
  EXPECT_EQ(detokenizer->Push(6), "");
  EXPECT_EQ(detokenizer->Push(7), "<t>");
  EXPECT_EQ(detokenizer->Push(8), "");
}

TEST(LoadGgufTest, KnowsTheEndTokensThatLlamaCppDoes) {
  const auto ends = [](const std::string& tokens, FakeMetadata changes = {}) {
    changes.insert({{"tokenizer.ggml.tokens", tokens},
                    {"tokenizer.ggml.token_type", ""},
                    {"tokenizer.ggml.eos_token_id", ""},
                    {"tokenizer.ggml.merges", GgufStrings({"a b"})}});
    return LoadTextModel(WriteVocabulary(changes)).value().eos_tokens;
  };
  EXPECT_EQ(ends(GgufStrings(
                {"a", "b", "ab", "<|end|>", "[EOS]", "</s>", "<|file_sep|>"})),
            (Ids{3, 4, 6}));
  EXPECT_EQ(
      ends(GgufStrings({"a", "b", "ab", "<|end|>", "<|call|>", "<|return|>"})),
      (Ids{4, 5}));
  EXPECT_EQ(
      ends(GgufStrings({"a", "b", "ab", "x", "y"}),
           {{"tokenizer.ggml.fim_sep_token_id", GgufInt(3)},
            {"tokenizer.ggml.eos_token_ids", GgufArray<int32_t>(5, {4, 9})}}),
      (Ids{3, 4}));
}

TEST(LoadGgufTest, TheFamilySetsWhatTheFileDoesNot) {
  const std::string no = BytesOf<uint32_t>(7) + BytesOf(false);
  const std::string yes = BytesOf<uint32_t>(7) + BytesOf(true);
  EXPECT_EQ(Encode(WriteVocabulary({}), "ba"), (Ids{3, 0}));
  FakeMetadata changes = {{"tokenizer.ggml.pre", GgufString("llama-bpe")}};
  EXPECT_EQ(Encode(WriteVocabulary(changes), "ba"), (Ids{1, 5}));
  changes["tokenizer.ggml.add_bos_token"] = no;
  changes["tokenizer.ggml.add_eos_token"] = yes;
  EXPECT_EQ(Encode(WriteVocabulary(changes), "ba"), (Ids{5, 2}));

  changes = {{"tokenizer.ggml.model", GgufString("llama")},
             {"tokenizer.ggml.add_space_prefix", no}};
  EXPECT_EQ(Encode(WriteVocabulary(changes), "aba"), (Ids{1, 4, 0}));
  changes["tokenizer.ggml.scores"] =
      GgufArray<float>(6, {0, 0, 0, 0, -2, -1, 0, 0, 0});
  EXPECT_EQ(Encode(WriteVocabulary(changes), "aba"), (Ids{1, 0, 5}));
}

TEST(LoadGgufTest, EveryFamilySplitsLettersFromDigits) {
  for (const char* name :
       {"gpt-2", "olmo", "refact", "llama3", "dbrx", "glm4", "qwen2", "qwen35",
        "hunyuan", "tekken", "gpt-4o", "deepseek-llm", "deepseek-coder",
        "deepseek-v3", "default"}) {
    const fs::path path = WriteVocabulary(
        {{"tokenizer.ggml.pre", GgufString(name)},
         {"tokenizer.ggml.tokens", GgufStrings({"a", "b", "1", "b1", "ab"})},
         {"tokenizer.ggml.token_type", ""},
         {"tokenizer.ggml.bos_token_id", ""},
         {"tokenizer.ggml.merges", GgufStrings({"b 1", "a b"})}});
    EXPECT_EQ(Encode(path, "ab1"), (Ids{4, 2})) << name;
  }
}

TEST(LoadGgufTest, NamesTheFault) {
  const std::string cases[][3] = {
      {"tokenizer.ggml.model", GgufString("bert"),
       R"("bert" is not supported)"},
      {"tokenizer.ggml.pre", GgufString("new"), R"("new" is not supported)"},
      {"tokenizer.ggml.tokens", "", "tokenizer.ggml.tokens"},
      {"tokenizer.ggml.merges", "", "tokenizer.ggml.merges"},
      {"tokenizer.ggml.merges", GgufStrings({"b b"}), "not in the vocabulary"},
      {"tokenizer.ggml.token_type", GgufArray(5, {1}), "9 tokens but 1"},
      {"tokenizer.ggml.eos_token_id", GgufInt(9), "eos_token_id is 9"}};
  for (const auto& [key, value, cause] : cases) {
    EXPECT_TRUE(Refuses(WriteVocabulary({{key, value}}), "model.gguf", cause));
  }
}

// Changes bytes, cuts the end off, or puts in a JSON value of any type.
std::string Mutate(std::string bytes, size_t from, std::mt19937& random) {
  constexpr std::string_view kValues[] = {
      "null", "true", "-1", "1.5", "4294967296", "\"\"", "[]", "{}", "[[1,2]]"};
  const size_t at = from + random() % (bytes.size() - from);
  const size_t colon = bytes.find(": ", at);
  switch (random() % 4) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      bytes[at] = static_cast<char>(random());
      return bytes;
    default:
      if (colon == std::string::npos) return bytes.erase(at, 1);
      // The old value stays valid under a key that nothing reads.
      return bytes.insert(
          colon + 1,
          absl::StrCat(kValues[random() % std::size(kValues)], ",\"x\":"));
  }
}

// Damages `file` past `from`, and returns how many of the results were refused.
int CountRefused(const fs::path& file, int rounds, size_t from = 0) {
  const std::string whole = ReadFile(file, 1 << 24).value();
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    WriteBytes(file, Mutate(whole, from, random));
    const absl::StatusOr<TextModel> model = LoadTextModel(file.parent_path());
    if (!model.ok()) {
      EXPECT_TRUE(absl::StrContains(model.status().message(),
                                    file.parent_path().string()))
          << model.status();
      ++refused;
      continue;
    }
    const auto detokenizer = model->tokenizer->NewDetokenizer({}, false);
    for (const int32_t id :
         model->tokenizer->Encode(" aba é歪 <e> Ｗc<s>", true)
             .value_or(Ids{})) {
      const std::string text = detokenizer->Push(id);
      EXPECT_EQ(text, ToValidUtf8(text));
    }
  }
  WriteBytes(file, whole);
  return refused;
}

TEST(MutationTest, DamageIsRefusedOrHarmless) {
  const fs::path folder = Write(VocabAndMerges());
  for (const fs::path& file :
       {Write({{"tokenizer.json", kBpe}}) / "tokenizer.json",
        Write({{"tokenizer.json", kUnigram}}) / "tokenizer.json",
        folder / "vocab.json", folder / "merges.txt",
        folder / "tokenizer_config.json", WriteVocabulary({}),
        WriteVocabulary({{"tokenizer.ggml.model", GgufString("llama")}})}) {
    const int refused = CountRefused(file, 500);
    EXPECT_GT(refused, 0) << file;
    EXPECT_LT(refused, 500) << file;
  }
}

TEST(MutationTest, DamageToSentencePieceIsRefusedOrHarmless) {
  SKIP_WITHOUT_SHARED_DATA();
  const std::string model =
      ReadFile(SharedData("tokenizers/llama-2/tokenizer.model"), 1 << 20)
          .value();
  const fs::path file = Write({{"tokenizer.model", model}}) / "tokenizer.model";
  EXPECT_GT(CountRefused(file, 20), 0);
  // The rules are at the end.
  EXPECT_GT(CountRefused(file, 40, model.size() - 200), 0);
}

}  // namespace
}  // namespace amoeba
