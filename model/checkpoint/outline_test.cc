// What families make of configs, with no weights.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <variant>

#include "base/json.h"
#include "base/testing/shared_data.h"
#include "model/checkpoint/hf_checkpoint.h"
#include "model/spec/dense_visitor.h"
#include "model/testing/fake_files.h"

namespace amoeba {
namespace {

using ::testing::HasSubstr;

class OutlineTest : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_SHARED_DATA(); }

  // That of a published config, with `patch` merged into it.
  absl::StatusOr<HfOutline> Read(const std::string& name, const char* patch) {
    Json config =
        ReadJsonFile(SharedData("configs") / name / "config.json").value();
    config.merge_patch(Json::parse(patch));
    WriteBytes(folder_ / "config.json", config.dump());
    return ReadHfOutline(folder_);
  }

  ModelSpec Spec(const std::string& name, const char* patch = "{}") {
    return Read(name, patch).value().spec;
  }

  const std::filesystem::path folder_ = NewFolder();
};

TEST_F(OutlineTest, HasTheParametersOfItsModel) {
  // As transformers counts them, with the biases of the routers' choice.
  const std::pair<const char*, int64_t> models[] = {
      {"DeepSeek-R1", 671'026'419'200},
      {"DeepSeek-V2-Lite", 15'706'484'224},
      {"DeepSeek-V3", 671'026'419'200},
      {"DeepSeek-V3.2", 671'877'944'064},
      // Its three tables of hash routing get their size only with their places.
      {"DeepSeek-V4-Flash", 284'334'567'511 - int64_t{3} * 129'280 * 6},
      {"GLM-5-FP8", 743'911'218'432},
      {"Kimi-K2.5", 1'026'408'232'448},
      {"Llama-4-Scout-17B-16E-Instruct", 107'769'861'120},
      {"MiMo-V2-Flash", 308'778'780'864},
      {"MiniMax-M2.5", 228'689'764'864},
      {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 31'577'940'288},
      {"Phi-3.5-MoE-instruct", 41'873'153'344},
      {"gemma-4-26B-A4B", 25'233'141'790},
      {"Llama-2-7b", 6'738'415'616},
      {"Llama-3.1-70B-Instruct", 70'553'706'496},
      {"Llama-3.2-1B-Instruct", 1'235'814'400},
      {"Mistral-7B-v0.1", 7'241'732'096},
      {"Mixtral-8x7B-v0.1", 46'702'792'704},
      {"Qwen3-0.6B", 596'049'920},
      {"Qwen3-30B-A3B", 30'532'122'624},
      {"Qwen3-30B-A3B-FP8", 30'532'122'624},
      {"Qwen3.5-35B-A3B", 34'660'610'688},
      {"cogito-qwen2.5-14B", 14'765'947'904},
      {"gpt-oss-20b", 20'914'757'184},
      {"granite-3.1-1b-a400m-instruct", 1'334'628'352},
  };
  for (const auto& [name, parameters] : models) {
    const auto outline = ReadHfOutline(SharedData("configs") / name);
    ASSERT_TRUE(outline.ok()) << outline.status();
    EXPECT_EQ(Parameters(outline->spec), parameters) << name;
  }
}

TEST_F(OutlineTest, NamesWhatIsMissingOrWrong) {
  const char* cases[][3] = {
      {"Llama-3_3-Nemotron-Super-49B-v1", "{}",
       "may lack its attention or its FFN (block_configs)"},
      {"DeepSeek-V3", R"({"n_group": 7})", "must divide the 256 experts"},
      {"DeepSeek-V3", R"({"n_group": 256})", "a group needs two experts"},
      {"DeepSeek-V3", R"({"topk_group": 9})", "must be from 1 to 8"},
      {"DeepSeek-V3", R"({"n_group": 128, "topk_group": 3})",
       "leaves 6 experts for a choice of 8"},
      {"DeepSeek-V3", R"({"scoring_func": "tanh"})", "scoring by \"tanh\""},
      {"DeepSeek-V3", R"({"topk_method": "hash"})", "choosing by \"hash\""},
      {"DeepSeek-V3", R"({"qk_rope_head_dim": 63})", "must be even"},
      {"DeepSeek-V3", R"({"attention_bias": true})", "attention with biases"},
      {"Llama-2-7b",
       R"({"model_type": "deci", "num_key_value_heads_per_layer": [4, 2]})",
       "has 2 values, but must have 32"},
      {"Qwen3.5-35B-A3B", R"({"text_config": {"linear_num_key_heads": 5}})",
       "must divide the 32 value heads"},
      {"Qwen3.5-35B-A3B", R"({"text_config": {"head_dim": 100}})",
       "must leave whole pairs"},
      {"gpt-oss-20b", R"({"layer_types": ["chunked"]})", "kind \"chunked\""},
      {"gpt-oss-20b", R"({"rope_scaling": null, "rope_parameters": {}})",
       "rope_parameters is empty"},
      {"Mixtral-8x7B-v0.1", R"({"model_type": "olmoe", "clip_qkv": 8})",
       "clipping queries"},
  };
  for (const auto& [name, patch, message] : cases) {
    EXPECT_THAT(Read(name, patch).status().message(), HasSubstr(message));
  }
}

TEST_F(OutlineTest, DeepseeksYarnSharpensAttention) {
  for (const auto& [name, ratio] :
       {std::pair("DeepSeek-V2-Lite", 1.59), std::pair("DeepSeek-V3", 1.87)}) {
    const auto attention =
        std::get<LatentAttentionSpec>(Spec(name).layers.front().mixer);
    EXPECT_NEAR(attention.score_scale * std::sqrt(192), ratio, 0.005);
    EXPECT_EQ(attention.rope.amplitude, 1);
  }
}

TEST_F(OutlineTest, DeepseekV2ScalesOnlyTheWeightsThatItDoesNotNormalise) {
  const char* both = R"({"norm_topk_prob": true, "routed_scaling_factor": 3})";
  const RoutingRule v2 = Spec("DeepSeek-V2-Lite", both).layers[1].ffn.routing;
  EXPECT_TRUE(v2.normalize);
  EXPECT_EQ(v2.scale, 1);
  EXPECT_EQ(Spec("DeepSeek-V3", both).layers[3].ffn.routing.scale, 3);
}

TEST_F(OutlineTest, ADenseLayerTakesASlotOnlyIfAllAreDense) {
  const FfnSpec among_routed = Spec("DeepSeek-V2-Lite").layers[0].ffn;
  EXPECT_TRUE(among_routed.experts.empty());
  EXPECT_TRUE(among_routed.shared.has_value());
  const FfnSpec among_dense =
      Spec("DeepSeek-V2-Lite", R"({"first_k_dense_replace": 27})")
          .layers[0]
          .ffn;
  EXPECT_EQ(among_dense.experts.size(), 1u);
  EXPECT_FALSE(among_dense.shared.has_value());
}

}  // namespace
}  // namespace amoeba
