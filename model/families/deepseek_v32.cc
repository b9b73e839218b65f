// DeepSeek-V3.2 and GLM-5: latent attention over the keys that an indexer
// chooses.

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/common/latent_attention.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDeepseekDefaults = R"({
    "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
    "num_hidden_layers": 61, "num_attention_heads": 128,
    "max_position_embeddings": 163840, "kv_lora_rank": 512,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "n_routed_experts": 256, "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
    "topk_group": 4, "norm_topk_prob": true, "index_topk": 2048,
    "index_head_dim": 128, "index_n_heads": 64, "eos_token_id": 1})";

constexpr std::string_view kGlmDefaults = R"({
    "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288,
    "num_hidden_layers": 78, "num_attention_heads": 64,
    "max_position_embeddings": 202752, "rms_norm_eps": 1e-05,
    "q_lora_rank": 2048, "kv_lora_rank": 512, "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64, "v_head_dim": 256, "n_routed_experts": 256,
    "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
    "n_shared_experts": 1, "topk_group": 1, "norm_topk_prob": true,
    "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32,
    "eos_token_id": 1})";

struct IndexKeys {
  std::string_view heads;
  std::string_view width;
  std::string_view chosen;
};

// A layer without an indexer takes the choice of the one before it.
void AddIndexers(Settings& settings, const IndexKeys& keys, bool adjacent_pairs,
                 absl::FunctionRef<bool(int layer)> has_own, ModelSpec& spec) {
  const LatentAttentionSpec& first = LatentAttentionOf(spec.layers.front());
  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int width = settings.Count(keys.width, kMaxHeadDim);
  const int chosen = settings.Count(keys.chosen, kMaxChosenKeys);
  if (width < first.rope_key.outputs())
    settings.Reject(keys.width, "is less than the rope turns");
  if (!first.query_down)
    settings.Reject(keys.heads, "needs queries of low rank");
  if (!has_own(0))
    settings.Reject(keys.heads, "needs an indexer in the first layer");
  IndexerSpec indexer = {
      adjacent_pairs, Linear(heads * width, first.query.weights.shape.cols),
      Linear(width, spec.hidden), LayerNorm(width), Linear(heads, spec.hidden)};
  indexer.key_norm.epsilon = 1e-6f;
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    LatentAttentionSpec& attention = LatentAttentionOf(spec.layers[i]);
    attention.chosen_keys = chosen;
    if (has_own(i)) attention.indexer = indexer;
  }
}

bool IsEveryNth(int layer, int step, int offset) {
  return std::max(layer - offset + 1, 0) % step == 0;
}

bool GlmLayerHasIndexer(Settings& config, int layer) {
  for (const char* key : {"indexer_types.", "index_topk_pattern."}) {
    const std::string item = absl::StrCat(key, layer);
    if (config.Has(item)) return config.Name(item) != "shared";
  }
  const std::string pattern = config.Text("index_topk_pattern");
  if (layer < std::ssize(pattern)) return pattern[layer] != 'S';
  return IsEveryNth(
      layer, std::max(config.CountOrZero("index_topk_freq", kMaxLayers), 1),
      config.CountOrZero("index_skip_topk_offset", kMaxLayers, 2));
}

template <bool kGlm>
ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = LatentDecoderFromConfig(config);
  AddIndexers(
      config, {"index_n_heads", "index_head_dim", "index_topk"},
      config.Flag("indexer_rope_interleave", kGlm),
      [&](int layer) { return !kGlm || GlmLayerHasIndexer(config, layer); },
      spec);
  SetDeepseekFfns(config,
                  {.scoring = "sigmoid",
                   .method = "noaux_tc",
                   .scale = 2.5,
                   .dense_layers = 3},
                  spec);
  return spec;
}

template <bool kGlm>
ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = LatentDecoderFromGguf(metadata);
  // Early files of GLM-5.2 do not list its indexers, and only their length
  // tells them from GLM-5.
  const int step = kGlm && spec.max_positions >= 1 << 20 ? 4 : 1;
  AddIndexers(
      metadata,
      {"attention.indexer.head_count", "attention.indexer.key_length",
       "attention.indexer.top_k"},
      kGlm,
      [&](int layer) {
        return metadata.Item("attention.indexer.types", layer,
                             IsEveryNth(layer, step, 3) ? 1 : 0) != 0;
      },
      spec);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true, .normalize = false});
  return spec;
}

}  // namespace

constexpr Family kDeepseekV32 = {
    .model_type = "deepseek_v32",
    .config_defaults = kDeepseekDefaults,
    .from_config = FromConfig<false>,
    .gguf_architecture = "deepseek32",
    .from_gguf = FromGguf<false>,
};

constexpr Family kGlmMoeDsa = {
    .model_type = "glm_moe_dsa",
    .config_defaults = kGlmDefaults,
    .from_config = FromConfig<true>,
    .gguf_architecture = "glm-dsa",
    .from_gguf = FromGguf<true>,
};

}  // namespace amoeba
