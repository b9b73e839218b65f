// DeepSeek-V4. Its attention sees a window and compressed keys, its residual
// has several streams, and its first layers route by the token alone.

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 129280, "hidden_size": 4096, "num_hidden_layers": 43,
    "num_attention_heads": 64, "head_dim": 512, "q_lora_rank": 1024,
    "max_position_embeddings": 1048576, "sliding_window": 128, "o_groups": 8,
    "o_lora_rank": 1024, "index_n_heads": 64, "index_head_dim": 128,
    "index_topk": 512, "hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-06,
    "n_routed_experts": 256, "num_experts_per_tok": 6,
    "moe_intermediate_size": 2048, "eos_token_id": 1})";

constexpr int kSparseRate = 4;
constexpr int kMaxRate = 1024;

struct Keys {
  std::string_view heads;
  std::string_view head_dim;
  std::string_view query_rank;
  std::string_view window;
  std::string_view groups;
  std::string_view group_rank;
  std::string_view index_heads;
  std::string_view index_dim;
  std::string_view chosen;
  std::string_view streams;
  std::string_view iterations;
  std::string_view epsilon;
};

constexpr Keys kConfigKeys = {"num_attention_heads",
                              "head_dim",
                              "q_lora_rank",
                              "sliding_window",
                              "o_groups",
                              "o_lora_rank",
                              "index_n_heads",
                              "index_head_dim",
                              "index_topk",
                              "hc_mult",
                              "hc_sinkhorn_iters",
                              "hc_eps"};
constexpr Keys kGgufKeys = {"attention.head_count",
                            "attention.key_length",
                            "attention.q_lora_rank",
                            "attention.sliding_window",
                            "attention.output_group_count",
                            "attention.output_lora_rank",
                            "attention.indexer.head_count",
                            "attention.indexer.key_length",
                            "attention.indexer.top_k",
                            "hyper_connection.count",
                            "hyper_connection.sinkhorn_iterations",
                            "hyper_connection.epsilon"};

struct Compression {
  int rate = 0;         // 0 if the layer has only its window.
  bool sparse = false;  // Its runs then overlap.
};

CompressorSpec Compressor(int hidden, int width, Compression how) {
  const int outputs = how.sparse ? 2 * width : width;
  return {Linear(outputs, hidden), Linear(outputs, hidden),
          Unplaced(how.rate, outputs), RmsNorm(width)};
}

CompressedAttentionSpec Attention(Settings& settings, const Keys& keys,
                                  int hidden, Compression how,
                                  const RopeSpec& rope) {
  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int head_dim = settings.Count(keys.head_dim, kMaxHeadDim);
  const int rank = settings.Count(keys.query_rank, kMaxWidth);
  const int groups = settings.Count(keys.groups, heads);
  const int group_rank = settings.Count(keys.group_rank, kMaxWidth / groups);
  const int index_heads = settings.Count(keys.index_heads, kMaxHeads);
  const int index_dim = settings.Count(keys.index_dim, kMaxHeadDim);
  const int chosen = settings.Count(keys.chosen, kMaxChosenKeys);
  if (heads % groups != 0)
    settings.Reject(keys.groups, "must divide the attention heads");
  if (rope.frequencies.empty() || index_dim < 2 * std::ssize(rope.frequencies))
    settings.Reject(keys.index_dim, "does not suit the rope");
  CompressedAttentionSpec attention = {
      .heads = heads,
      .window = settings.Count(keys.window, kMaxPositions),
      .rope = rope,
      .norm = RmsNorm(hidden),
      .query_down = Linear(rank, hidden),
      .query_norm = RmsNorm(rank),
      .query = Linear(heads * head_dim, rank),
      .head_norm = UnweightedNorm(head_dim),
      .key = Linear(head_dim, hidden),
      .key_norm = RmsNorm(head_dim),
      .sinks = Unplaced(1, heads),
      .output = Linear(hidden, groups * group_rank)};
  attention.output_groups.assign(
      groups, Unplaced(group_rank, heads / groups * head_dim));
  if (how.rate > 0) attention.compressor = Compressor(hidden, head_dim, how);
  if (how.sparse)
    attention.indexer = {chosen, Linear(index_heads * index_dim, rank),
                         Linear(index_heads, hidden),
                         Compressor(hidden, index_dim, how)};
  return attention;
}

void AddStreams(Settings& settings, const Keys& keys, ModelSpec& spec) {
  const int count = settings.Count(keys.streams, kMaxStreams);
  const auto mix = [&](int logits, int kinds) {
    return StreamMixSpec{Linear(logits, count * spec.hidden),
                         Unplaced(1, logits), Unplaced(1, kinds)};
  };
  spec.streams = {count, settings.Count(keys.iterations, 1000),
                  static_cast<float>(settings.Positive(keys.epsilon)),
                  mix(count, 1)};
  for (LayerSpec& layer : spec.layers)
    layer.after_mixer.streams = layer.after_ffn.streams =
        mix((2 + count) * count, 3);
}

// The placing fills in the size of the vocabulary.
void SetRouting(bool by_token, FfnSpec& ffn) {
  if (by_token) {
    ffn.fixed_choices = Unplaced(0, ffn.experts_per_token);
  } else {
    ffn.choice_bias = Unplaced(1, ffn.router->outputs());
  }
}

Activation Clamped(double limit) {
  return limit > 0
             ? Activation{Activation::kSiluOfClamped, static_cast<float>(limit)}
             : Activation();
}

Compression ListedCompression(Settings& settings, std::string_view key,
                              int layer) {
  const int rate = settings.Item(key, layer, 0) == 0
                       ? 0
                       : CountOfLayer(settings, key, layer, kMaxRate);
  return {rate, rate == kSparseRate};
}

Compression CompressionFromConfig(Settings& config, int layer) {
  constexpr const char* kSparse = "compressed_sparse_attention";
  constexpr const char* kHeavy = "heavily_compressed_attention";
  const std::string key = absl::StrCat("layer_types.", layer);
  if (!config.Has(key) && config.Has("compress_ratios"))
    return ListedCompression(config, "compress_ratios", layer);
  const std::string kind =
      config.Name(key, layer > 2 && layer % 2 == 1 ? kSparse : kHeavy);
  if (kind == "sliding_attention") return {};
  const bool sparse = kind == kSparse;
  if (!sparse && kind != kHeavy)
    config.Refuse(key, absl::StrCat("the layer kind \"", kind, "\""));
  const int rate = config.Count("compress_rates." + kind, kMaxRate,
                                sparse ? kSparseRate : 128);
  return {config.Count(sparse ? "compress_rate_csa" : "compress_rate_hca",
                       kMaxRate, rate),
          sparse};
}

// Only the layers that compress have a scaled rope.
RopeSpec RopeOfLayer(Settings& config, bool compresses, int& max_positions) {
  const int head_dim = config.Count("head_dim", kMaxHeadDim);
  const double share = config.Has("qk_rope_head_dim")
                           ? config.Positive("qk_rope_head_dim") / head_dim
                           : 0.125;
  const bool nested = config.Has("rope_parameters.compress");
  if (!nested && config.Has("rope_parameters"))
    config.Refuse("rope_parameters", "one rope for all layers of DeepSeek-V4");
  RopeDefaults defaults = {
      .theta = config.Positive("rope_theta", 10000),
      .rotated_share = config.Positive("partial_rotary_factor", share),
      .section = RopeSectionOf(config, "main")};
  if (compresses) {
    defaults.theta = config.Positive("compress_rope_theta", 160000);
    defaults.section = RopeSectionOf(config, "compress", "rope_scaling.");
    if (!nested) defaults.yarn_amplitude = 1;
  }
  return RopeFromConfig(config, head_dim, defaults, max_positions);
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = FrameFromConfig(config);
  if (config.Flag("mlp_bias", false))
    config.Refuse("mlp_bias", "FFNs with biases in DeepSeek-V4");
  FfnSpec ffn = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  const bool sigmoid = config.Name("scoring_func", "") == "sigmoid";
  if (!sigmoid) ExpectName(config, "scoring_func", "sqrtsoftplus");
  ffn.routing = {.sigmoid = true,
                 .scale = static_cast<float>(
                     config.Positive("routed_scaling_factor", 1.5)),
                 .root_softplus = !sigmoid};
  ffn.activation = Clamped(config.Number("swiglu_limit", 10));
  ffn.shared = ffn.experts.front();
  const int hashed = config.CountOrZero("num_hash_layers", kMaxLayers, 3);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const Compression how = CompressionFromConfig(config, i);
    spec.layers[i] = {.mixer = Attention(config, kConfigKeys, spec.hidden, how,
                                         RopeOfLayer(config, how.rate > 0,
                                                     spec.max_positions)),
                      .ffn = ffn};
    SetRouting(config.Name(absl::StrCat("mlp_layer_types.", i),
                           i < hashed ? "hash_moe" : "moe") == "hash_moe",
               spec.layers[i].ffn);
  }
  AddStreams(config, kConfigKeys, spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  RopeSpec scaled = RopeFromGguf(
      metadata, metadata.Count(kGgufKeys.head_dim, kMaxHeadDim),
      spec.max_positions,
      /*default_truncate=*/true, "attention.compress_rope_freq_base");
  scaled.amplitude = 1;
  const RopeSpec plain =
      PlainRope(metadata, "rope.freq_base", 10000,
                2 * static_cast<int>(scaled.frequencies.size()));
  const FfnSpec ffn = RoutedFfnFromGguf(
      metadata, spec.hidden, {.sigmoid = true, .root_softplus = true});
  const int hashed = metadata.CountOrZero("hash_layer_count", kMaxLayers);
  metadata.Number("embedding_length_out", 0);  // Of all the streams.
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const Compression how =
        ListedCompression(metadata, "attention.compress_ratios", i);
    spec.layers[i] = {.mixer = Attention(metadata, kGgufKeys, spec.hidden, how,
                                         how.rate > 0 ? scaled : plain),
                      .ffn = ffn};
    FfnSpec& own = spec.layers[i].ffn;
    const double limit = metadata.Item("swiglu_clamp_exp", i, 0);
    own.activation = Clamped(limit);
    own.shared_activation =
        Clamped(metadata.Item("swiglu_clamp_shexp", i, limit));
    SetRouting(i < hashed, own);
  }
  AddStreams(metadata, kGgufKeys, spec);
  return spec;
}

// The names within a layer, in either kind of checkpoint.
struct Names {
  std::string_view table_suffix;  // Of the tensors that are no module's.
  std::string_view query_down;
  std::string_view query_norm;
  std::string_view query;
  std::string_view key;
  std::string_view sinks;
  std::string_view output_groups;
  std::string_view output;
  std::string_view index_query;
  std::string_view index_weights;
  // What the names of the two compressors start with, and how they go on.
  std::string_view compressor;
  std::string_view index_compressor;
  std::string_view pooled_values;
  std::string_view pooled_gates;
  std::string_view fixed_choices;
};

constexpr Names kHfNames = {"",
                            "attn.wq_a",
                            "attn.q_norm",
                            "attn.wq_b",
                            "attn.wkv",
                            "attn.attn_sink",
                            "attn.wo_a",
                            "attn.wo_b",
                            "attn.indexer.wq_b",
                            "attn.indexer.weights_proj",
                            "attn.compressor.",
                            "attn.indexer.compressor.",
                            "wkv",
                            "wgate",
                            "ffn.gate.tid2eid"};
constexpr Names kGgufNames = {".weight",
                              "attn_q_a",
                              "attn_q_a_norm",
                              "attn_q_b",
                              "attn_kv",
                              "attn_sinks.weight",
                              "attn_output_a",
                              "attn_output_b",
                              "indexer.attn_q_b",
                              "indexer.proj",
                              "attn_compressor_",
                              "indexer_compressor_",
                              "kv",
                              "gate",
                              "ffn_gate_tid2eid.weight"};

void PlaceStreams(const Placer& place, const Names& names, StreamMixSpec& mix) {
  place.Matrix(absl::StrCat("fn", names.table_suffix), mix.logits.weights);
  place.Table(absl::StrCat("base", names.table_suffix), mix.biases);
  place.Table(absl::StrCat("scale", names.table_suffix), mix.scales);
}

void PlaceCompressor(const Placer& place, const Names& names,
                     CompressorSpec& compressor) {
  place.Linear(names.pooled_values, compressor.values);
  place.Linear(names.pooled_gates, compressor.gates);
  place.Table(absl::StrCat("ape", names.table_suffix), compressor.biases);
  place.Norm("norm", compressor.norm);
}

// All but the FFN's router and experts.
void PlaceLayer(const Placer& place, const Names& names, int vocab_size,
                LayerSpec& layer) {
  auto& attention = std::get<CompressedAttentionSpec>(layer.mixer);
  place.Norm("attn_norm", attention.norm);
  place.Linear(names.query_down, attention.query_down);
  place.Norm(names.query_norm, attention.query_norm);
  place.Linear(names.query, attention.query);
  place.Linear(names.key, attention.key);
  place.Norm(place.Either({"attn.kv_norm", "attn.norm", "attn_kv_a_norm"}),
             attention.key_norm);
  place.Table(names.sinks, attention.sinks);
  std::vector<WeightRef*> groups;
  for (WeightRef& group : attention.output_groups) groups.push_back(&group);
  place.Joined(names.output_groups, groups);
  place.Linear(names.output, attention.output);
  if (attention.compressor)
    PlaceCompressor(place.Under(names.compressor), names,
                    *attention.compressor);
  if (attention.indexer) {
    place.Linear(names.index_query, attention.indexer->query);
    place.Linear(names.index_weights, attention.indexer->weights);
    PlaceCompressor(place.Under(names.index_compressor), names,
                    attention.indexer->keys);
  }
  PlaceStreams(place.Under("hc_attn_"), names, *layer.after_mixer.streams);
  PlaceStreams(place.Under("hc_ffn_"), names, *layer.after_ffn.streams);
  place.Norm("ffn_norm", layer.ffn.norm);
  if (auto& choices = layer.ffn.fixed_choices) {
    choices->shape.rows = vocab_size;
    place.Ids(names.fixed_choices, *choices);
  }
}

void PlaceHf(const Placer& place, ModelSpec& spec) {
  const std::string root = place.Has("model.norm.weight") ? "model." : "";
  const Placer model = place.Under(root);
  place.Vocabulary(
      absl::StrCat(root, model.Either({"embed", "embed_tokens"}), ".weight"),
      absl::StrCat(place.Either({"head", "lm_head"}), ".weight"), spec);
  model.Norm("norm", spec.final_norm);
  PlaceStreams(
      model.Under(model.Has("hc_head.hc_fn") ? "hc_head.hc_" : "hc_head_"),
      kHfNames, spec.streams->last);
  for (int index = 0; LayerSpec& layer : spec.layers) {
    const Placer in = model.Under("layers.", index++);
    FfnSpec& ffn = layer.ffn;
    PlaceLayer(in, kHfNames, spec.vocab_size, layer);
    in.Linear("ffn.gate", ffn.router);
    in.Table("ffn.gate.bias", ffn.choice_bias);
    if (ffn.fixed_choices && in.Has("ffn.gate.bias"))
      in.Ignore("ffn.gate.bias");
    in.Under("ffn.experts.").Experts({"#.w1", "#.w3", "#.w2"}, ffn.experts);
    in.Under("ffn.shared_experts.")
        .Experts({"w1", "w3", "w2"}, {&*ffn.shared, 1});
  }
  model.Under("layers.").CheckAllTaken();
}

void PlaceGguf(const Placer& place, ModelSpec& spec) {
  place.Vocabulary("token_embd.weight", "output.weight", spec);
  place.Norm("output_norm", spec.final_norm);
  PlaceStreams(place.Under("output_hc_"), kGgufNames, spec.streams->last);
  for (int index = 0; LayerSpec& layer : spec.layers) {
    const Placer in = place.Under("blk.", index++);
    PlaceLayer(in, kGgufNames, spec.vocab_size, layer);
    PlaceGgufFfn(in, layer.ffn);
  }
}

}  // namespace

constexpr Family kDeepseekV4 = {
    .model_type = "deepseek_v4",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .place_hf = PlaceHf,
    .gguf_architecture = "deepseek4",
    .from_gguf = FromGguf,
    .place_gguf = PlaceGguf,
};

}  // namespace amoeba
