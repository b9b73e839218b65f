#include "model/checkpoint/hf_checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/testing/shared_data.h"
#include "model/checkpoint/load_spec.h"
#include "model/families/common/parts.h"
#include "model/families/common/placer.h"
#include "model/formats/tensor_table.h"
#include "model/spec/dense_visitor.h"
#include "model/testing/fake_files.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Starts from a one-layer Llama.
class HfCheckpointTest : public testing::Test {
 protected:
  int64_t Write() {
    WriteBytes(folder_ / "config.json", config_.dump());
    return WriteSafetensors(weights_, tensors_);
  }

  std::string Error() {
    Write();
    return LoadError(folder_);
  }

  ModelSpec Load() {
    EXPECT_EQ(Error(), "loaded");
    return LoadSpec(folder_).value();
  }

  const fs::path folder_ = NewFolder();
  const fs::path weights_ = folder_ / "model.safetensors";
  const fs::path index_ = folder_ / "model.safetensors.index.json";
  Json config_ = Json::parse(R"({
      "model_type": "llama", "vocab_size": 10, "hidden_size": 8,
      "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2,
      "max_position_embeddings": 64, "rope_scaling": null})");
  FakeTensors tensors_ = {
      {"lm_head.weight", {{10, 8}}},
      {"model.embed_tokens.weight", {{10, 8}}},
      {"model.norm.weight", {{8}}},
      {"model.layers.0.input_layernorm.weight", {{8}}},
      {"model.layers.0.self_attn.q_proj.weight", {{8, 8}}},
      {"model.layers.0.self_attn.k_proj.weight", {{8, 8}}},
      {"model.layers.0.self_attn.v_proj.weight", {{8, 8}}},
      {"model.layers.0.self_attn.o_proj.weight", {{8, 8}}},
      {"model.layers.0.self_attn.rotary_emb.inv_freq", {{2}}},
      {"model.layers.0.post_attention_layernorm.weight", {{8}}},
      {"model.layers.0.mlp.gate_proj.weight", {{6, 8}}},
      {"model.layers.0.mlp.up_proj.weight", {{6, 8}}},
      {"model.layers.0.mlp.down_proj.weight", {{8, 6}}},
  };
};

TEST_F(HfCheckpointTest, StopsAtTheEndTokensOfBothConfigs) {
  config_["eos_token_id"] = {7, 2};
  EXPECT_THAT(Load().eos_tokens, ElementsAre(2, 7));
  WriteBytes(folder_ / "generation_config.json", R"({"eos_token_id": 5})");
  EXPECT_THAT(Load().eos_tokens, ElementsAre(2, 5, 7));
  WriteBytes(folder_ / "generation_config.json", "{");
  EXPECT_THAT(Error(), HasSubstr("generation_config.json is not valid JSON"));
}

TEST_F(HfCheckpointTest, TakesTheFamilysEndTokenOnlyIfNoFileMayHaveOne) {
  EXPECT_THAT(Load().eos_tokens, ElementsAre(2));
  WriteBytes(folder_ / "generation_config.json", R"({"eos_token_id": 5})");
  EXPECT_THAT(Load().eos_tokens, ElementsAre(5));
}

TEST_F(HfCheckpointTest,
       ReadsPythonsWordsForFloatsOnlyInFilesAndOutsideStrings) {
  const fs::path path = folder_ / "words.json";
  const char* text =
      R"([Infinity,-Infinity, NaN, "\" NaN\\", {"__float__": "-Infinity"}])";
  WriteBytes(path, text);
  const Json json = ReadJsonFile(path).value();
  EXPECT_EQ(json.at(0).get<double>(), HUGE_VAL);
  EXPECT_EQ(json.at(1).get<double>(), -HUGE_VAL);
  EXPECT_TRUE(std::isnan(json.at(2).get<double>()));
  EXPECT_EQ(json.at(3).get<std::string>(), "\" NaN\\");
  EXPECT_EQ(json.at(4).get<double>(), -HUGE_VAL);
  EXPECT_FALSE(ParseJson(text, "a request").ok());
  for (const char* wrong : {"[NaNs]", "[-NaN]", "[1Infinity]", "{NaN: 1}"}) {
    WriteBytes(path, wrong);
    EXPECT_FALSE(ReadJsonFile(path).ok()) << wrong;
  }
}

TEST_F(HfCheckpointTest, NeedsAHeadOnlyIfUntied) {
  config_["tie_word_embeddings"] = true;
  EXPECT_TRUE(Load().head.has_value());
  tensors_.erase("lm_head.weight");
  EXPECT_FALSE(Load().head.has_value());
  config_["tie_word_embeddings"] = false;
  EXPECT_THAT(Error(), HasSubstr("lacks the tensor lm_head.weight"));
}

TEST_F(HfCheckpointTest, ReadsANestedDecoderAndSkipsItsVisionTower) {
  const std::string fingerprint = Load().fingerprint;
  config_["eos_token_id"] = 3;
  config_ = {
      {"model_type", "llava"}, {"eos_token_id", 4}, {"text_config", config_}};
  FakeTensors renamed = {{"vision_tower.patch.bias", {{8}}}};
  for (const auto& [name, tensor] : tensors_) {
    renamed["language_model." + name] = tensor;
  }
  tensors_ = renamed;
  EXPECT_EQ(Load().fingerprint, fingerprint);
  EXPECT_THAT(Load().eos_tokens, ElementsAre(3, 4));
}

TEST_F(HfCheckpointTest, ReadsAConfigWithAByteOrderMark) {
  Write();
  WriteBytes(folder_ / "config.json", "\xEF\xBB\xBF" + config_.dump() + "\r\n");
  EXPECT_EQ(LoadError(folder_), "loaded");
}

TEST_F(HfCheckpointTest, NamesEachBadSetting) {
  const Json intact = config_;
  const char* cases[][2] = {
      {R"({"model_type": "rwkv"})", "config.json: the architecture \"rwkv\""},
      {R"({"model_type": null})", "config.json: model_type is missing"},
      {R"({"hidden_size": "8"})", "hidden_size must be an integer"},
      {R"({"num_attention_heads": 0})", "num_attention_heads is 0"},
      {R"({"num_hidden_layers": 4294967297})", "must be from 1 to 512"},
      {R"({"head_dim": 4.5})", "head_dim must be an integer"},
      {R"({"rope_theta": {"__float__": "NaN"}})", "rope_theta is nan"},
      {R"({"head_dim": 3})", "head_dim is 3, but must be even"},
      {R"({"rms_norm_eps": -1})", "rms_norm_eps is -1"},
      {R"({"eos_token_id": ["</s>"]})", "must be a list of integers"},
      {R"({"rope_theta": 1})", "rope_theta is 1, but must exceed 1"},
      {R"({"attention_bias": true})",
       "lacks the tensor model.layers.0.self_attn.q_proj.bias"},
      {R"({"hidden_act": "gelu"})", "the activation \"gelu\""},
      {R"({"partial_rotary_factor": 0.5})", "only part of each head"},
      {R"({"rope_scaling": {"type": "longrope"}})", "rope kind \"longrope\""},
      {R"({"rope_parameters": {"rope_type": "su"}})", "rope kind \"su\""},
      {R"({"rope_scaling": {"type": "linear"}})", "factor is missing"},
      {R"({"quantization_config": {"quant_method": "exl3"}})", "\"exl3\""},
      {R"({"quantization_config": {"quant_method": "gptq", "bits": 3}})",
       "GPTQ with 3-bit weights"},
      {R"({"quantization_config": {"quant_method": "fp8", "fmt": "e5m2"}})",
       "the FP8 format \"e5m2\""},
      {R"({"intermediate_size": 7})",
       "model.safetensors: tensor model.layers.0.mlp.gate_proj.weight has the "
       "shape [6, 8], but the model's settings call for [7, 8]"},
  };
  for (const auto& [patch, message] : cases) {
    config_ = intact;
    config_.merge_patch(Json::parse(patch));
    EXPECT_THAT(Error(), HasSubstr(message));
  }
}

TEST_F(HfCheckpointTest, NamesTensorsThatCannotBeUsed) {
  tensors_["model.layers.0.mlp.up_proj.bias"] = {{6}};
  EXPECT_THAT(Error(), HasSubstr("up_proj.bias has no place"));
  tensors_["lm_head.weight"].dtype = "F8_E5M2";
  EXPECT_THAT(Error(), HasSubstr("lm_head.weight has the type F8_E5M2"));
  tensors_["lm_head.weight"].dtype = "F16";
  EXPECT_THAT(Error(), HasSubstr("does not fit its type and shape"));
}

TEST_F(HfCheckpointTest, NamesWhatAFolderLacks) {
  EXPECT_THAT(LoadError(folder_), HasSubstr("has no config.json"));
  Write();
  fs::resize_file(weights_, fs::file_size(weights_) - 1);
  EXPECT_THAT(LoadError(folder_), HasSubstr("model.safetensors is truncated"));
  WriteBytes(weights_, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(LoadError(folder_), HasSubstr("is a Git LFS pointer"));
  fs::remove(weights_);
  EXPECT_THAT(LoadError(folder_), HasSubstr("has no weights"));
  WriteBytes(folder_ / "pytorch_model.bin", "PK");
  EXPECT_THAT(LoadError(folder_),
              HasSubstr("its zip directory cannot be read"));
  WriteBytes(index_, R"({"weight_map": {"a": "one.safetensors"}})");
  EXPECT_THAT(LoadError(folder_), HasSubstr("one.safetensors is missing"));
  WriteBytes(index_, R"({"weight_map": {"a": "../one.safetensors"}})");
  EXPECT_THAT(LoadError(folder_), HasSubstr("shards must lie beside it"));
  WriteBytes(index_, "[]");
  EXPECT_THAT(LoadError(folder_), HasSubstr("lacks a weight_map"));
}

TEST_F(HfCheckpointTest, SurvivesDamagedWeights) {
  EXPECT_GT(ShareOfDamageRefused(folder_, weights_, Write()), 0.75);
}

TEST_F(HfCheckpointTest, SurvivesADamagedConfig) {
  Write();
  const fs::path path = folder_ / "config.json";
  EXPECT_GT(ShareOfDamageRefused(folder_, path, fs::file_size(path)), 0.75);
}

TEST(PlacerTest, RefusesInterleavedBiasesThatLieByColumns) {
  for (const bool by_columns : {false, true}) {
    TensorTable tensors("m");
    ASSERT_TRUE(tensors
                    .AddFile("m.bin", 1 << 20,
                             {{"in.weight", "F32", {2, 6, 4}},
                              {"in.bias", "F32", {2, 6}, 0, by_columns},
                              {"out.weight", "F32", {2, 4, 3}},
                              {"out.bias", "F32", {2, 4}}})
                    .ok());
    std::vector<ExpertSpec> experts(2, GatedExpert(4, 3, /*bias=*/true));
    absl::Status status;
    Placer(tensors, status)
        .Experts({.gate = "in", .up = "in", .down = "out", .interleaved = true},
                 experts);
    EXPECT_EQ(status.ok(), !by_columns) << status;
    EXPECT_EQ(status.message().starts_with("m.bin: tensor in.bias"),
              by_columns);
  }
}

// The shape for the first part of `shapes` that is in `name`.
FakeTensor TensorFor(const std::string& name, const FakeTensors& shapes) {
  for (const auto& [part, tensor] : shapes) {
    if (name.find(part) != std::string::npos) return tensor;
  }
  ADD_FAILURE() << "no shape for " << name;
  return {};
}

TEST(PublishedModelsTest, MixtralLoadsFromItsShardsAndItsGgufNames) {
  SKIP_WITHOUT_SHARED_DATA();
  const FakeTensors shapes = {
      {".w1.", {{14336, 4096}}},
      {".w2.", {{4096, 14336}}},
      {".w3.", {{14336, 4096}}},
      {"attn_k.", {{1024, 4096}}},
      {"attn_output.", {{4096, 4096}}},
      {"attn_q.", {{4096, 4096}}},
      {"attn_v.", {{1024, 4096}}},
      {"down_exps", {{8, 4096, 14336}}},
      {"emb", {{32000, 4096}}},
      {"gate.", {{8, 4096}}},
      {"gate_exps", {{8, 14336, 4096}}},
      {"gate_inp", {{8, 4096}}},
      {"k_proj", {{1024, 4096}}},
      {"lm_head", {{32000, 4096}}},
      {"norm", {{4096}}},
      {"o_proj", {{4096, 4096}}},
      {"output.", {{32000, 4096}}},
      {"q_proj", {{4096, 4096}}},
      {"up_exps", {{8, 14336, 4096}}},
      {"v_proj", {{1024, 4096}}},
  };
  const fs::path source = SharedData("configs/Mixtral-8x7B-v0.1");
  const fs::path folder = NewFolder();
  const char* index_name = "model.safetensors.index.json";
  fs::copy_file(source / "config.json", folder / "config.json");
  fs::copy_file(source / index_name, folder / index_name);
  const Json index = ReadJsonFile(source / index_name).value();
  std::map<std::string, FakeTensors> shards;
  for (const auto& [name, shard] : index["weight_map"].items()) {
    shards[shard][name] = TensorFor(name, shapes);
  }
  for (const auto& [shard, tensors] : shards) {
    WriteSafetensors(folder / shard, tensors);
  }

  const Json listing =
      ReadJsonFile(source / "gguf-keys-and-tensor-names.json").value();
  FakeMetadata metadata = {{"general.architecture", GgufString("llama")}};
  FakeTensors tensors;
  for (const auto& [name, text] : listing.items()) {
    if (name.ends_with(".weight")) tensors[name] = TensorFor(name, shapes);
    if (!name.starts_with("llama.")) continue;
    const Json value = Json::parse(text.get<std::string>());
    metadata[name] =
        value.is_number_float() ? GgufFloat(value) : GgufInt(value);
  }
  WriteGguf(folder / "m.gguf", metadata, tensors);

  for (const fs::path& path : {folder, folder / "m.gguf"}) {
    const auto spec = LoadSpec(path);
    ASSERT_TRUE(spec.ok()) << spec.status();
    EXPECT_EQ(2 * Parameters(*spec), index["metadata"]["total_size"]);
  }
  fs::remove_all(folder);
}

}  // namespace

}  // namespace amoeba
