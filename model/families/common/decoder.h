// Outlines of decoders in the manner of Llama, whose layers still lack their
// FFNs (ffn.h).
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_DECODER_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_DECODER_H_

#include <string_view>

#include <optional>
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
