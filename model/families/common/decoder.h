// Outlines of decoders in the manner of Llama, whose layers still lack their
// FFNs (ffn.h).
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_DECODER_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_DECODER_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "model/families/common/parts.h"
#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// What a family assumes for keys that its config leaves out or sets to null.
struct ConfigDefaults {
  double rope_theta = 10000;
  double norm_epsilon = 1e-6;
  // Unset if the family always rotates whole heads.
  std::optional<double> rotated_share = {};
  // A list that has each layer's number of KV heads, if the family has one.
  std::string_view kv_heads_list = {};
};

ModelSpec DecoderFromConfig(Settings& config,
                            const ConfigDefaults& defaults = {});
// For some architectures the converter reorders the rows of queries and keys
// so that rope pairs are neighbours.
ModelSpec DecoderFromGguf(Settings& metadata, bool adjacent_pairs);

// The same with layers that are empty.
ModelSpec FrameFromConfig(Settings& config, double default_epsilon = 1e-6);
ModelSpec FrameFromGguf(Settings& metadata);
// For a family that reads its own activation and any size of chunks.
ModelSpec BareFrameFromConfig(Settings& config, double default_epsilon = 1e-6);
// Refuses any other value of `key`.
void ExpectName(Settings& config, std::string_view key, std::string_view name);

// For a family whose layers differ. `kv_key` is named if the heads do not fit.
AttentionSpec CheckedAttention(Settings& settings, std::string_view kv_key,
                               int hidden, int heads, int kv_heads,
                               int head_dim);
// From 1 to `max`: item `layer` of a list, or the one number for all.
int CountOfLayer(Settings& settings, std::string_view key, int layer, int max);
// `key` as `per_layer_config` has it for a layer, or else `otherwise`.
std::string LayerKey(const Settings& config, int layer, std::string_view key,
                     std::string_view otherwise);

// Each changes every layer of `spec`, all of which must have plain attention.
void AddAttentionBiases(ModelSpec& spec, bool output_too);
void AddHeadNorms(ModelSpec& spec);
// One norm spans all the heads of the queries, and one those of the keys.
void AddNormsAcrossHeads(ModelSpec& spec);
// Gives `window` to the layers that `layer_types` lists as sliding or, where it
// is silent, to those for which `slides` holds.
void AddWindows(Settings& config, int window,
                absl::FunctionRef<bool(int layer)> slides, ModelSpec& spec);
// Gives `window` to every layer, whatever `layer_types` says.
void AddWindows(int window, ModelSpec& spec);

// The window of `sliding_window`, or 0 if there is none.
int WindowFromConfig(Settings& config);

// Whether `layer_types` lists `layer` as `kind` rather than as full attention.
bool LayerIs(Settings& config, int layer, std::string_view kind, bool fallback);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_DECODER_H_
