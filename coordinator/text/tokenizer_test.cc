// Encoding and decoding with the public tokenizers.

#include "coordinator/text/tokenizer.h"

#include <map>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/json.h"
#include "base/testing/shared_data.h"
#include "glog/logging.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using Ids = std::vector<int32_t>;

std::filesystem::path Path(const std::string& name) {
  return SharedData("tokenizers/" + name);
}

class TokenizerTest : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_SHARED_DATA(); }

  static const Tokenizer& Load(const char* name) {
    static std::map<std::string, TextModel> loaded;
    if (!loaded.contains(name))
      loaded[name] = LoadTextModel(Path(name)).value();
    return *loaded[name].tokenizer;
  }
};

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> ids,
                   bool skip_special, std::span<const int32_t> context = {}) {
  const auto detokenizer = tokenizer.NewDetokenizer(context, skip_special);
  std::string text;
  for (const int32_t id : ids) {
    const std::string chunk = detokenizer->Push(id);
    CHECK_EQ(chunk, ToValidUtf8(chunk));
    text += chunk;
  }
  return text + detokenizer->Flush();
}

std::string Repeat(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

TEST_F(TokenizerTest, GivesTheIdsOfLlamaCpp) {
  const std::pair<std::string, const char*> cases[] = {
      {"gpt-2", "gguf/ggml-vocab-gpt-2.gguf"},
      {"deepseek-llm", "gguf/ggml-vocab-deepseek-llm.gguf"},
      {"llama-spm", "gguf/ggml-vocab-llama-spm.gguf"},
      {"qwen2", "qwen2.5"},
      {"gpt-2", "gpt2"},
      {"llama-spm", "llama-2"}};
  for (const auto& [vocabulary, model] : cases) {
    const std::string stem = "gguf/ggml-vocab-" + vocabulary + ".gguf";
    const std::vector<std::string> texts =
        absl::StrSplit(ReadFile(Path(stem + ".inp"), 1 << 20).value(),
                       "\n__ggml_vocab_test__\n");
    const std::vector<std::string> lines =
        absl::StrSplit(ReadFile(Path(stem + ".out"), 1 << 20).value(), '\n');
    ASSERT_GT(texts.size(), 40);
    ASSERT_EQ(texts.size(), lines.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      const Ids ids = Load(model).Encode(texts[i], false).value();
      EXPECT_EQ(absl::StrJoin(ids, " "), absl::StripAsciiWhitespace(lines[i]))
          << model << ": " << texts[i];
      EXPECT_EQ(Decode(Load(model), ids, false), texts[i]) << model;
    }
  }
}

TEST_F(TokenizerTest, GivesTheIdsOfTransformers) {
  const struct {
    const char* model;
    std::string entry;
    std::string passage;
  } cases[] = {{"gpt2", "distilgpt2", "gpt2_encoded_tokens.json"},
               {"llama-2", "coreml-projects/Llama-2-7b-chat-coreml",
                "llama_encoded.json"},
               {"t5", "t5-base", "t5_base_encoded.json"}};
  const Json all = ReadJsonFile(Path("expected/tokenizer_tests.json")).value();
  for (const auto& [model, entry, passage_file] : cases) {
    const Tokenizer& tokenizer = Load(model);
    ASSERT_EQ(all.at(entry).size(), 18);
    for (const Json& example : all.at(entry)) {
      const std::string text = example.at("input");
      EXPECT_EQ(tokenizer.Encode(text, true).value(),
                example.at("encoded").at("input_ids").get<Ids>())
          << model << ": " << text;
    }
    const Json passage = ReadJsonFile(Path("expected/" + passage_file)).value();
    const Ids ids = passage.at("token_ids");
    EXPECT_EQ(
        tokenizer.Encode(passage.at("text").get<std::string>(), true).value(),
        ids)
        << model;
    EXPECT_EQ(Decode(tokenizer, ids, false),
              passage.at("decoded_text").get<std::string>())
        << model;
  }
}

TEST_F(TokenizerTest, RefusesTextThatIsNotUtf8) {
  for (const char* text : {"a\xFF", "\xE6\xAD", "\xED\xA0\x80", "\xC0\x80"}) {
    EXPECT_TRUE(
        absl::IsInvalidArgument(Load("gpt2").Encode(text, true).status()));
  }
}

// Work that is quadratic in these would outlast the test's time limit.
TEST_F(TokenizerTest, EncodesAMegabyteOfOneThing) {
  for (const char* model : {"qwen2.5", "mixtral-8x7b", "llama-2",
                            "gguf/ggml-vocab-deepseek-llm.gguf"}) {
    for (const char* unit : {"a", "7", " "}) {
      const std::string text = Repeat(unit, 1 << 20) + "1";
      const Ids ids = Load(model).Encode(text, false).value();
      EXPECT_TRUE(Decode(Load(model), ids, false) == text) << model << unit;
    }
  }
  const std::string letters = Repeat("a", 1 << 20);
  EXPECT_TRUE(Decode(Load("t5"), Load("t5").Encode(letters, false).value(),
                     false) == letters);

  const Tokenizer& nfc = Load("qwen2.5");
  const Ids marks = nfc.Encode(Repeat("\u0301\u0323", 1 << 20), false).value();
  EXPECT_TRUE(Decode(nfc, marks, false) ==
              Repeat("\u0323", 1 << 19) + Repeat("\u0301", 1 << 19));
}

TEST_F(TokenizerTest, StreamsWholeCharactersThroughByteTokens) {
  const Tokenizer& tokenizer = Load("gguf/ggml-vocab-llama-spm.gguf");
  const auto detokenizer = tokenizer.NewDetokenizer({}, true);
  const Ids ids = tokenizer.Encode("歪🦙", true).value();
  std::vector<std::string> chunks;
  for (const int32_t id : ids) chunks.push_back(detokenizer->Push(id));
  EXPECT_EQ(chunks,
            (std::vector<std::string>{"", "", "", "", "歪", "", "", "", "🦙"}));
  EXPECT_EQ(detokenizer->Flush(), "");

  EXPECT_EQ(Decode(tokenizer, std::span(ids).first(ids.size() - 1), true),
            "歪\uFFFD");
}

TEST_F(TokenizerTest, ContextDecidesTheFirstSpace) {
  const Tokenizer& tokenizer = Load("mixtral-8x7b");
  const Ids ids = tokenizer.Encode("Hello world", true).value();
  const std::span all(ids);
  EXPECT_EQ(Decode(tokenizer, all.subspan(1), true, all.first(1)),
            "Hello world");
  EXPECT_EQ(Decode(tokenizer, all.subspan(2), true, all.first(2)), " world");
  EXPECT_EQ(tokenizer.TokenBytes(ids[1]), " Hello");
}

TEST_F(TokenizerTest, IdsOutsideTheVocabularyHaveNoText) {
  EXPECT_EQ(Decode(Load("gpt2"), Ids{-1, 50257, 64, INT32_MAX}, false), "a");
  EXPECT_EQ(Load("gpt2").TokenBytes(50257), "");
}

TEST_F(TokenizerTest, StreamedTextEqualsWholeTextAtEveryCut) {
  std::mt19937 random(1);
  for (const char* model : {"gpt2", "mixtral-8x7b"}) {
    const Tokenizer& tokenizer = Load(model);
    const Ids context = tokenizer.Encode("So", false).value();
    const Ids real = tokenizer.Encode("歪🦙é", false).value();
    for (int round = 0; round < 300; ++round) {
      Ids ids;
      std::string bytes;
      for (size_t i = 0; i < 12; ++i) {
        // In both vocabularies, the lowest ids are single bytes.
        ids.push_back(random() % 3 == 0 ? static_cast<int32_t>(random() % 300)
                                        : real[(round + i) % real.size()]);
        bytes += tokenizer.TokenBytes(ids.back());
        ASSERT_EQ(Decode(tokenizer, ids, false, context), ToValidUtf8(bytes));
      }
    }
  }
}

// The results are those of Python's bytes.decode(errors="replace").
TEST(ToValidUtf8Test, ReplacesEachBrokenCharacterOnce) {
  EXPECT_EQ(ToValidUtf8("a歪\xF0\x9F\xA6z"), "a歪\uFFFDz");
  EXPECT_EQ(ToValidUtf8("\x80\xFF"), "\uFFFD\uFFFD");
  EXPECT_EQ(ToValidUtf8("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(ToValidUtf8("\xE0\x80\xE0\xA0"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(ToValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(ToValidUtf8("\xF4\x90\xF4\x8F\xBF"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(ToValidUtf8(std::string_view("a\0b", 3)).size(), 3);
}

}  // namespace
}  // namespace amoeba
