// The text model of MiniMax-M3, most of whose layers attend to chosen blocks of
// keys.

#include <string>
#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 200064, "hidden_size": 6144, "intermediate_size": 3072,
    "num_hidden_layers": 60, "num_attention_heads": 64,
    "num_key_value_heads": 4, "head_dim": 128,
    "max_position_embeddings": 524288, "n_routed_experts": 128,
    "num_experts_per_tok": 4, "dense_intermediate_size": 12288,
    "shared_intermediate_size": 3072, "index_n_heads": 4, "index_head_dim": 128,
    "index_block_size": 128, "index_topk_blocks": 16, "index_local_blocks": 1,
    "eos_token_id": 200020})";

constexpr std::string_view kAliases[] = {"minimax_m3", "minimax_m3_vl",
                                         "minimax_m3_text"};

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"},
     .choice_bias = "block_sparse_moe.e_score_correction_bias",
     .shared = "block_sparse_moe.shared_experts.",
     .dense = "block_sparse_moe."},
};

constexpr double kSwigluLimit = 7;

struct IndexKeys {
  std::string heads;
  std::string width;
  std::string block;
  std::string chosen;
  std::string local_blocks;
};

void AddIndexers(Settings& settings, const IndexKeys& keys,
                 absl::FunctionRef<bool(int layer)> is_sparse,
                 ModelSpec& spec) {
  const AttentionSpec& first = AttentionOf(spec.layers.front());
  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int width = settings.Count(keys.width, kMaxHeadDim);
  const int chosen = settings.Count(keys.chosen, kMaxChosenKeys / heads);
  if (first.heads % heads != 0)
    settings.Reject(keys.heads, "must divide the attention heads");
  if (width < 2 * std::ssize(first.rope.frequencies))
    settings.Reject(keys.width, "is less than the rope turns");
  const BlockIndexerSpec indexer = {
      settings.Count(keys.block, kMaxChosenKeys),
      chosen,
      settings.CountOrZero(keys.local_blocks, chosen),
      Linear(heads * width, spec.hidden),
      Linear(width, spec.hidden),
      RmsNorm(width),
      RmsNorm(width)};
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (is_sparse(i)) AttentionOf(spec.layers[i]).indexer = indexer;
  }
}

void SetActivations(double limit, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers)
    layer.ffn.activation = {Activation::kClamped, static_cast<float>(limit)};
}

void RefuseVariants(Settings& config) {
  if (static_cast<float>(
          config.Number("swiglu_alpha", Activation::kClampedSlope)) !=
      Activation::kClampedSlope) {
    config.Refuse("swiglu_alpha", "a slope other than 1.702");
  }
  ExpectName(config, "sparse_attention_config.sparse_score_type", "max");
  for (const char* key :
       {"attention_output_gate", "sparse_attention_config.sparse_init_block"}) {
    if (config.IsTrue(key, false))
      config.Refuse(key, "this variant of MiniMax-M3");
  }
}

ModelSpec FromConfig(Settings& config) {
  RefuseVariants(config);
  ModelSpec spec = BareFrameFromConfig(config);
  const int heads = config.Count("num_attention_heads", kMaxHeads);
  const int head_dim = config.Count("head_dim", kMaxHeadDim);
  AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      config.Count("num_key_value_heads", kMaxHeads), head_dim);
  attention.rope = RopeFromConfig(
      config, head_dim, {.theta = 5e6, .rotated_share = 1}, spec.max_positions);
  for (LayerSpec& layer : spec.layers) layer.mixer = attention;
  AddHeadNorms(spec);

  const auto key = [&](const std::string& published, const char* own) {
    const std::string nested = "sparse_attention_config.sparse_" + published;
    return config.Has(nested) ? nested : own;
  };
  AddIndexers(
      config,
      {key("num_index_heads", "index_n_heads"),
       key("index_dim", "index_head_dim"),
       key("block_size", "index_block_size"),
       key("topk_blocks", "index_topk_blocks"),
       key("local_block", "index_local_blocks")},
      [&](int i) {
        return LayerIs(
            config, i, "minimax_m3_sparse",
            config.Item("sparse_attention_config.sparse_attention_freq", i,
                        0) != 0);
      },
      spec);

  FfnSpec routed = RoutedFfn(config, spec.hidden);
  AddBiasedSigmoids(routed);
  routed.routing.scale =
      static_cast<float>(config.Positive("routed_scaling_factor", 2));
  routed.shared = GatedExpert(
      spec.hidden, config.Count("shared_intermediate_size", kMaxWidth));
  SetFfns(
      config, routed, [&](int i) { return IsListedSparse(config, i, true); },
      "dense_intermediate_size", spec);
  SetActivations(config.Positive("swiglu_limit", kSwigluLimit), spec);
  MarkNormsLessOne(spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  AddHeadNorms(spec);
  const int dense =
      metadata.CountOrZero("leading_dense_block_count", kMaxLayers);
  const std::string index = "attention.indexer.";
  AddIndexers(
      metadata,
      {index + "head_count", index + "key_length", index + "block_size",
       index + "top_k", index + "local_blocks"},
      [&](int i) {
        return metadata.Item(index + "types", i, i >= dense ? 1 : 0) != 0;
      },
      spec);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true});
  SetActivations(kSwigluLimit, spec);
  return spec;
}

}  // namespace

constexpr Family kMiniMaxM3 = {
    .model_type = "minimax_m3_vl_text",
    .aliases = kAliases,
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "minimax-m3",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
