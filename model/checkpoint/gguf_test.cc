#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <tuple>

#include "base/file.h"
#include "base/testing/shared_data.h"
#include "model/checkpoint/load_spec.h"
#include "model/formats/gguf_file.h"
#include "model/testing/fake_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr uint32_t kQ4_0 = 2;
constexpr uint32_t kQ4_K = 12;
constexpr uint32_t kTq10 = 34;
constexpr uint32_t kFp8 = 43;

// Starts from a one-layer Mixtral with stacked experts.
class GgufTest : public testing::Test {
 protected:
  std::string Error() {
    WriteGguf(path_, metadata_, tensors_);
    return LoadError(path_);
  }

  ModelSpec Load() {
    EXPECT_EQ(Error(), "loaded");
    return LoadSpec(path_).value();
  }

  fs::path Part(int number) const {
    return folder_ / ("m-0000" + std::to_string(number) + "-of-00002.gguf");
  }

  void WriteInTwoParts() {
    FakeTensors second;
    second.insert(tensors_.extract("blk.0.ffn_up_exps.weight"));
    metadata_["split.no"] = GgufInt(0);
    metadata_["split.count"] = GgufInt(2);
    WriteGguf(Part(1), metadata_, tensors_);
    WriteGguf(Part(2), {{"split.no", GgufInt(1)}, {"split.count", GgufInt(2)}},
              second);
  }

  const fs::path folder_ = NewFolder();
  const fs::path path_ = folder_ / "m.gguf";
  FakeMetadata metadata_ = {
      {"general.architecture", GgufString("llama")},
      {"llama.block_count", GgufInt(1)},
      {"llama.context_length", GgufInt(64)},
      {"llama.embedding_length", GgufInt(32)},
      {"llama.feed_forward_length", GgufInt(32)},
      {"llama.attention.head_count", GgufInt(4)},
      {"llama.attention.head_count_kv", GgufInt(1)},
      {"llama.attention.layer_norm_rms_epsilon", GgufFloat(1e-5f)},
      {"llama.expert_count", GgufInt(2)},
      {"llama.expert_used_count", GgufInt(1)},
      {"tokenizer.ggml.tokens", GgufStrings({"a", "", "bc"})},
  };
  FakeTensors tensors_ = {
      {"token_embd.weight", {{10, 32}}},
      {"output_norm.weight", {{32}}},
      {"blk.0.attn_norm.weight", {{32}}},
      {"blk.0.attn_q.weight", {{32, 32}}},
      {"blk.0.attn_k.weight", {{8, 32}}},
      {"blk.0.attn_v.weight", {{8, 32}}},
      {"blk.0.attn_output.weight", {{32, 32}}},
      {"blk.0.ffn_norm.weight", {{32}}},
      {"blk.0.ffn_gate_inp.weight", {{2, 32}}},
      {"blk.0.ffn_gate_exps.weight", {{2, 32, 32}, kQ4_0}},
      {"blk.0.ffn_up_exps.weight", {{2, 32, 32}}},
      {"blk.0.ffn_down_exps.weight", {{2, 32, 32}}},
  };
};

TEST_F(GgufTest, GivesMetadataByKind) {
  metadata_["int8"] = BytesOf(1) + BytesOf<int8_t>(-3);
  metadata_["bool"] = BytesOf(7) + BytesOf(true);
  metadata_["int16s"] = BytesOf(9) + BytesOf(3) + BytesOf<uint64_t>(2) +
                        BytesOf<int16_t>(-1) + BytesOf<int16_t>(300);
  WriteGguf(path_, metadata_, tensors_);
  const GgufFile file = GgufFile::Open(path_).value();
  EXPECT_EQ(file.Int("int8").value(), -3);
  EXPECT_EQ(file.Float("int8").value(), -3.0);
  EXPECT_TRUE(file.Bool("bool").value());
  EXPECT_THAT(file.Ints("int16s").value(), ElementsAre(-1, 300));
  EXPECT_THAT(file.Strings("tokenizer.ggml.tokens").value(),
              ElementsAre("a", "", "bc"));
  EXPECT_EQ(file.Int("absent", 7).value(), 7);
  EXPECT_THAT(file.Int("absent").status().message(),
              HasSubstr("m.gguf lacks the key absent"));
  EXPECT_THAT(file.Int("int16s", 7).status().message(),
              HasSubstr("int16s must be one integer"));
}

TEST_F(GgufTest, OpensARealVocabularyWithoutTensors) {
  SKIP_WITHOUT_SHARED_DATA();
  const fs::path path = SharedData("tokenizers/gguf/ggml-vocab-llama-spm.gguf");
  const GgufFile file = GgufFile::Open(path).value();
  EXPECT_EQ(file.Strings("tokenizer.ggml.tokens").value().at(1), "<s>");
  EXPECT_EQ(file.Floats("tokenizer.ggml.scores").value().size(), 32000u);
  EXPECT_THAT(LoadError(path), HasSubstr("lacks the tensor token_embd.weight"));
}

TEST_F(GgufTest, CutsStackedExpertsByTheirBlockSize) {
  const ModelSpec spec = Load();
  const auto& experts = spec.layers.at(0).ffn.experts;
  EXPECT_EQ(experts.at(1).gate.shape, (MatrixShape{WeightType::kQ4_0, 32, 32}));
  EXPECT_EQ(experts[1].gate.offset - experts[0].gate.offset, 32 * 18);
  EXPECT_EQ(spec.vocab_size, 10);
  EXPECT_FALSE(spec.head.has_value());
}

TEST_F(GgufTest, StopsAtEveryEndToken) {
  metadata_["tokenizer.ggml.eos_token_id"] = GgufInt(7);
  metadata_["tokenizer.ggml.eot_token_id"] = GgufInt(2);
  metadata_["tokenizer.ggml.eom_token_id"] = GgufInt(5);
  EXPECT_THAT(Load().eos_tokens, ElementsAre(2, 5, 7));
}

TEST_F(GgufTest, GptOssStopsAfterAToolCall) {
  metadata_["tokenizer.ggml.eos_token_id"] = GgufInt(1);
  metadata_["tokenizer.ggml.tokens"] = GgufStrings({"a", "b", "c", "<|call|>"});
  EXPECT_THAT(Load().eos_tokens, ElementsAre(1));

  for (const auto& [key, value] : FakeMetadata(metadata_)) {
    if (key.starts_with("llama.")) metadata_["gpt-oss" + key.substr(5)] = value;
  }
  metadata_["general.architecture"] = GgufString("gpt-oss");
  metadata_["gpt-oss.attention.sliding_window"] = GgufInt(8);
  tensors_["blk.0.attn_sinks.weight"] = {{4}};
  tensors_["blk.0.ffn_gate_inp.bias"] = {{2}};
  for (const std::string role : {"gate", "up", "down"}) {
    tensors_["blk.0.ffn_" + role + "_exps.bias"] = {{2, 32}};
  }
  EXPECT_THAT(Load().eos_tokens, ElementsAre(1, 3));
}

TEST_F(GgufTest, GivesMetadataButNoSpecForAnUnsupportedQuantisation) {
  tensors_["blk.0.attn_v.weight"].gguf_type = kTq10;
  EXPECT_THAT(
      Error(),
      HasSubstr("m.gguf: tensor blk.0.attn_v.weight has the type TQ1_0"));
  EXPECT_TRUE(GgufFile::Open(path_).ok());
}

TEST_F(GgufTest, NamesEachBadSetting) {
  const FakeMetadata intact = metadata_;
  const std::string cases[][3] = {
      {"general.architecture", GgufString("rwkv7"), "architecture \"rwkv7\""},
      {"general.alignment", GgufInt(0), "general.alignment is 0"},
      {"llama.block_count", GgufInt(1 << 30),
       "llama.block_count is 1073741824"},
      {"llama.block_count", GgufInt(2), "lacks the tensor blk.1."},
      {"llama.attention.head_count", GgufInt(0), "head_count is 0"},
      {"llama.attention.head_count_kv", GgufInt(3), "must divide the 4"},
      {"llama.attention.value_length", GgufInt(4), "a value length other"},
      {"llama.expert_used_count", GgufInt(3), "must be from 1 to 2"},
      {"llama.expert_gating_func", GgufInt(3), "other than by softmax"},
      {"llama.rope.dimension_count", GgufInt(3), "is 3, but must be even"},
      {"llama.rope.scaling.type", GgufString("longrope"), "kind \"longrope\""},
      {"llama.rope.freq_base", GgufString("big"), "must be a number"},
      {"llama.attention.causal", BytesOf(7) + BytesOf(false), "later tokens"},
      {"llama.final_logit_softcapping", GgufFloat(30),
       "(llama.final_logit_softcapping) is not supported"},
      {"prism.hadamard.version", GgufInt(1), "a Hadamard rotation"},
      {"general.type", GgufString("adapter"), "is an adapter"},
      {"split.count", GgufInt(2), "is the first of 2 parts"},
      {"nested", BytesOf(9) + BytesOf(9) + BytesOf(0L), "values of type 9"},
      {"endless", BytesOf(9) + BytesOf(10) + BytesOf(1L << 61), "truncated"},
  };
  for (const auto& [key, value, message] : cases) {
    metadata_ = intact;
    metadata_[key] = value;
    EXPECT_THAT(Error(), HasSubstr(message));
  }
}

TEST_F(GgufTest, AcceptsKeysThatChangeNothing) {
  metadata_["llama.vocab_size"] = GgufInt(10);
  metadata_["llama.expert_group_count"] = GgufInt(1);
  metadata_["llama.expert_group_used_count"] = GgufInt(1);
  metadata_["llama.attention.clamp_kqv"] = GgufFloat(0);
  metadata_["llama.vision.block_count"] = GgufInt(3);
  metadata_["llamafile.version"] = GgufInt(3);
  metadata_["quantize.imatrix.file"] = GgufString("imatrix.gguf");
  EXPECT_EQ(Error(), "loaded");
}

TEST_F(GgufTest, NeverAdvisesTheTypeThatItRefuses) {
  int refused = 0;
  for (uint32_t type = 0; type < 50; ++type) {
    tensors_["blk.0.attn_v.weight"].gguf_type = type;
    const std::string error = Error();
    const size_t advice = error.find("is one of");
    if (advice == std::string::npos) continue;
    ++refused;
    const std::string name = GgufFile::Open(path_)->tensors().at(4).type;
    EXPECT_THAT(error, HasSubstr("has the type " + name));
    EXPECT_EQ(name.starts_with("number"), type > kFp8);
    EXPECT_THAT(error.substr(advice), Not(HasSubstr(" " + name)));
  }
  EXPECT_EQ(refused, 50 - (static_cast<int>(WeightType::kNVFP4) + 1));
}

TEST_F(GgufTest, NamesEachBadTensor) {
  const FakeTensors intact = tensors_;
  const std::tuple<std::string, FakeTensor, std::string> cases[] = {
      {"blk.0.attn_k.weight", {{32, 8}}, "[32, 8], but the model's settings"},
      {"blk.0.attn_k.weight", {{8, 32}, kQ4_K}, "do not fill Q4_K blocks"},
      {"blk.0.attn_k.weight", {{8, 32}, 999}, "type number 999"},
      {"blk.0.attn_norm.bias", {{32}}, "attn_norm.bias has no place"},
      {"blk.0.ffn_up_shexp.weight", {{32, 32}}, "shexp.weight has no place"},
      {"blk.0.attn_k.scale", {{1}}, "attn_k.scale has no place"},
      {"output_norm.weight", {{32}, kQ4_0}, "is one of F32, F16, BF16"},
      {"rope_freqs.weight", {{4}}, "must hold positive F32 numbers"},
  };
  for (const auto& [name, tensor, message] : cases) {
    tensors_ = intact;
    tensors_[name] = tensor;
    EXPECT_THAT(Error(), HasSubstr(message));
  }
}

TEST_F(GgufTest, RefusesTensorsThatOverlap) {
  const int64_t data_start = WriteGguf(path_, metadata_, tensors_);
  const std::string header = ReadFile(path_, 1 << 20)->substr(0, data_start);
  // After the last name come the rank, two dimensions, the type and the offset.
  const std::string name = "token_embd.weight";
  Overwrite(path_, header.find(name) + name.size() + 24, BytesOf(0L));
  EXPECT_THAT(LoadError(path_), HasSubstr("overlaps token_embd.weight"));
}

TEST_F(GgufTest, NamesFilesThatAreNotWholeModels) {
  EXPECT_THAT(LoadError(path_), HasSubstr("m.gguf: No such file"));
  const int64_t data_start = WriteGguf(path_, metadata_, tensors_);
  for (const int64_t size :
       {static_cast<int64_t>(fs::file_size(path_)) - 1, data_start / 2, 0L}) {
    fs::resize_file(path_, size);
    EXPECT_THAT(LoadError(path_), HasSubstr("m.gguf is truncated"));
  }
  WriteBytes(path_, "version https://git-lfs.github.com/spec/v1\nsize 1\n");
  EXPECT_THAT(LoadError(path_), HasSubstr("m.gguf is a Git LFS pointer"));
  WriteBytes(path_, "<html>");
  EXPECT_THAT(LoadError(path_), HasSubstr("m.gguf is not a GGUF file"));
  WriteBytes(path_, "GGUF" + BytesOf(1));
  EXPECT_THAT(LoadError(path_), HasSubstr("m.gguf has GGUF version 1"));
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(LoadError(folder_ / "pipe"), HasSubstr("not a regular file"));
}

TEST_F(GgufTest, FindsASplitModelByAnyPartOrItsFolder) {
  const std::string fingerprint = Load().fingerprint;
  WriteInTwoParts();
  EXPECT_THAT(LoadError(folder_),
              HasSubstr("several GGUF models: m-00001-of-00002.gguf, m.gguf"));
  fs::remove(path_);
  for (const fs::path& path : {Part(1), Part(2), folder_}) {
    const ModelSpec spec = LoadSpec(path).value();
    EXPECT_THAT(spec.files, ElementsAre(Part(1).string(), Part(2).string()));
    EXPECT_EQ(spec.layers.at(0).ffn.experts.at(1).up.file, 1);
    EXPECT_EQ(spec.fingerprint, fingerprint);
  }
}

TEST_F(GgufTest, PassesOverTheSideFilesInAFolder) {
  WriteGguf(folder_ / "m-imatrix-Q4_0.gguf", metadata_, tensors_);
  EXPECT_EQ(LoadError(folder_), "loaded");
  WriteGguf(path_, metadata_, tensors_);
  for (const char* name :
       {"mtp-m.gguf", "dflash-m.gguf", "eagle3-m.gguf", "dspark-m.gguf",
        "mmproj-F16.gguf", "imatrix.gguf", "m.imatrix.gguf"}) {
    WriteBytes(folder_ / name, "");
  }
  EXPECT_THAT(LoadSpec(folder_).value().files, ElementsAre(path_.string()));
  WriteBytes(folder_ / "m-MTP-Q8_0.gguf", "");
  EXPECT_THAT(LoadError(folder_), HasSubstr("models: m-MTP-Q8_0.gguf, m.gguf"));
}

TEST_F(GgufTest, NamesAMissingOrMisplacedPart) {
  WriteInTwoParts();
  fs::remove(Part(2));
  EXPECT_THAT(LoadError(Part(1)), HasSubstr("00002-of-00002.gguf is missing"));
  fs::copy_file(Part(1), Part(2));
  EXPECT_THAT(LoadError(Part(1)), HasSubstr("should be part 2 of 2"));
}

TEST_F(GgufTest, FingerprintChangesWithAnyWeightOrSetting) {
  const ModelSpec base = Load();
  for (const WeightRef& weights : AllWeights(base)) {
    WriteGguf(path_, metadata_, tensors_);
    Overwrite(path_, weights.offset + weights.shape.file_bytes() / 2, "\1");
    EXPECT_NE(LoadSpec(path_).value().fingerprint, base.fingerprint);
  }
  metadata_["llama.rope.freq_base"] = GgufFloat(5e5f);
  EXPECT_NE(Load().fingerprint, base.fingerprint);
}

TEST_F(GgufTest, SurvivesDamage) {
  const int64_t data_start = WriteGguf(path_, metadata_, tensors_);
  EXPECT_GT(ShareOfDamageRefused(path_, path_, data_start), 0.75);
}

}  // namespace

}  // namespace amoeba
