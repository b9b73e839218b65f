#include "model/families/common/decoder.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/families/common/rope.h"

namespace amoeba {
namespace {

constexpr std::string_view kLookAhead = "attention to later tokens";

struct AttentionKeys {
  std::string_view heads;
  std::string_view kv_heads;  // One number, or one for each layer.
  std::string_view head_dim;
};

void AddAttention(Settings& settings, const AttentionKeys& keys,
                  ModelSpec& spec) {
  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int head_dim =
      settings.Count(keys.head_dim, kMaxHeadDim, spec.hidden / heads);
  if (head_dim % 2 != 0) {
    settings.Reject(keys.head_dim,
                    absl::StrCat("is ", head_dim, ", but must be even"));
  }
  const std::vector<int> kv_heads = settings.Counts(
      keys.kv_heads, static_cast<int>(spec.layers.size()), kMaxHeads, heads);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    spec.layers[i].mixer = CheckedAttention(
        settings, keys.kv_heads, spec.hidden, heads, kv_heads[i], head_dim);
  }
}

ModelSpec Frame(int hidden, int layers, int max_positions, double epsilon) {
  ModelSpec spec;
  spec.hidden = hidden;
  spec.max_positions = max_positions;
  spec.norm_epsilon = static_cast<float>(epsilon);
  spec.layers.resize(layers);
  spec.final_norm = RmsNorm(hidden);
  return spec;
}

}  // namespace

ModelSpec FrameFromConfig(Settings& config, double default_epsilon) {
  const std::string activation = config.Name("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.Refuse("hidden_act",
                  absl::StrCat("the activation \"", activation, "\""));
  }
  if (config.Flag("use_bidirectional_attention", false)) {
    config.Refuse("use_bidirectional_attention", kLookAhead);
  }
  // transformers' cache obeys this in every family.
  if (config.IsSet("attention_chunk_size")) {
    config.Refuse("attention_chunk_size", "attention within chunks");
  }
  return BareFrameFromConfig(config, default_epsilon);
}

ModelSpec BareFrameFromConfig(Settings& config, double default_epsilon) {
  if (!config.Flag("is_causal", true)) config.Refuse("is_causal", kLookAhead);
  if (config.IsSet("num_kv_shared_layers")) {
    config.Refuse("num_kv_shared_layers", "sharing keys between layers");
  }
  const int hidden = config.Count("hidden_size", kMaxWidth);
  const int layers = config.Count("num_hidden_layers", kMaxLayers);
  const int positions = config.Count("max_position_embeddings", kMaxPositions);
  ModelSpec spec = Frame(hidden, layers, positions,
                         config.Positive("rms_norm_eps", default_epsilon));
  spec.vocab_size = config.Count("vocab_size", kMaxVocabSize);
  spec.embedding = Unplaced(spec.vocab_size, hidden);
  if (!config.Flag("tie_word_embeddings", false)) spec.head = spec.embedding;
  return spec;
}

ModelSpec FrameFromGguf(Settings& metadata) {
  if (!metadata.Flag("attention.causal", true)) {
    metadata.Refuse("attention.causal", kLookAhead);
  }
  const int hidden = metadata.Count("embedding_length", kMaxWidth);
  const int blocks = metadata.Count("block_count", kMaxLayers);
  const int layers =
      blocks - metadata.CountOrZero("nextn_predict_layers", blocks - 1);
  const int positions = metadata.Count("context_length", kMaxPositions);
  return Frame(hidden, layers, positions,
               metadata.Positive("attention.layer_norm_rms_epsilon", 1e-6));
}

ModelSpec DecoderFromConfig(Settings& config, const ConfigDefaults& defaults) {
  ModelSpec spec = FrameFromConfig(config, defaults.norm_epsilon);
  const std::string_view list = defaults.kv_heads_list;
  AddAttention(
      config,
      {.heads = "num_attention_heads",
       .kv_heads =
           !list.empty() && config.Has(list) ? list : "num_key_value_heads",
       .head_dim = "head_dim"},
      spec);
  const RopeSpec rope = RopeFromConfig(
      config, AttentionOf(spec.layers.front()).head_dim,
      {.theta = defaults.rope_theta, .rotated_share = defaults.rotated_share},
      spec.max_positions);
  for (LayerSpec& layer : spec.layers) AttentionOf(layer).rope = rope;
  return spec;
}

ModelSpec DecoderFromGguf(Settings& metadata, bool adjacent_pairs) {
  ModelSpec spec = FrameFromGguf(metadata);
  AddAttention(metadata,
               {.heads = "attention.head_count",
                .kv_heads = "attention.head_count_kv",
                .head_dim = "attention.key_length"},
               spec);
  const int head_dim = AttentionOf(spec.layers.front()).head_dim;
  if (metadata.Positive("attention.value_length", head_dim) != head_dim) {
    metadata.Refuse("attention.value_length",
                    "a value length other than the key length");
  }
  if (const char* key = "attention.sliding_window_pattern";
      metadata.IsSet(key)) {
    metadata.Refuse(key, "a pattern of layers");
  }
  if (metadata.IsSet("rope.scaling.yarn_log_multiplier")) {
    metadata.Refuse("rope.scaling.yarn_log_multiplier", "this variant of rope");
  }

  RopeSpec rope = RopeFromGguf(metadata, head_dim, spec.max_positions);
  rope.adjacent_pairs = adjacent_pairs;
  const int window =
      metadata.CountOrZero("attention.sliding_window", kMaxPositions);
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.rope = rope;
    attention.window = window;
    if (metadata.IsSet("attention.scale")) {
      attention.score_scale =
          static_cast<float>(metadata.Positive("attention.scale"));
    }
  }
  return spec;
}

void ExpectName(Settings& config, std::string_view key, std::string_view name) {
  if (const std::string stated = config.Name(key, name); stated != name) {
    config.Refuse(key,
                  absl::StrCat("\"", stated, "\" in place of \"", name, "\""));
  }
}

AttentionSpec CheckedAttention(Settings& settings, std::string_view kv_key,
                               int hidden, int heads, int kv_heads,
                               int head_dim) {
  if (heads % kv_heads != 0) {
    settings.Reject(
        kv_key, absl::StrCat("is ", kv_heads, ", but must divide the ", heads,
                             " attention heads"));
  }
  return PlainAttention(hidden, heads, kv_heads, head_dim);
}

int CountOfLayer(Settings& settings, std::string_view key, int layer, int max) {
  return settings.Count(settings.Has(absl::StrCat(key, ".0"))
                            ? absl::StrCat(key, ".", layer)
                            : std::string(key),
                        max);
}

std::string LayerKey(const Settings& config, int layer, std::string_view key,
                     std::string_view otherwise) {
  // transformers pads the numbers to one length.
  for (const char* zeros : {"", "0", "00"}) {
    std::string own = absl::StrCat("per_layer_config.", zeros, layer, ".", key);
    if (config.Has(own)) return own;
  }
  return std::string(otherwise);
}

void AddAttentionBiases(ModelSpec& spec, bool output_too) {
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    AddBias(attention.query);
    AddBias(attention.key);
    AddBias(attention.value);
    if (output_too) AddBias(attention.output);
  }
}

void AddHeadNorms(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.query_norm = attention.key_norm = RmsNorm(attention.head_dim);
  }
}

void AddNormsAcrossHeads(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.query_norm = RmsNorm(attention.query.outputs());
    attention.key_norm = RmsNorm(attention.key.outputs());
  }
}

void AddWindows(Settings& config, int window,
                absl::FunctionRef<bool(int layer)> slides, ModelSpec& spec) {
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (LayerIs(config, i, "sliding_attention", slides(i))) {
      AttentionOf(spec.layers[i]).window = window;
    }
  }
}

void AddWindows(int window, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) AttentionOf(layer).window = window;
}

int WindowFromConfig(Settings& config) {
  return config.Has("sliding_window")
             ? config.Count("sliding_window", kMaxPositions)
             : 0;
}

bool LayerIs(Settings& config, int layer, std::string_view kind,
             bool fallback) {
  const std::string key = absl::StrCat("layer_types.", layer);
  if (!config.Has(key)) return fallback;
  const std::string listed = config.Name(key);
  if (listed != kind && listed != "full_attention") {
    config.Refuse(key, absl::StrCat("the layer kind \"", listed, "\""));
  }
  return listed == kind;
}

}  // namespace amoeba
