// A model as data. A family file translates a config and tensor names into a
// `ModelSpec`, and the one forward pass runs it.
#ifndef AMOEBA_MODEL_SPEC_MODEL_SPEC_H_
#define AMOEBA_MODEL_SPEC_MODEL_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/spec/layer_spec.h"
#include "model/spec/model_part.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// Reads a source text whole, in both directions, before the decoder starts.
struct EncoderSpec {
  int layers = 0;  // The first of `ModelSpec::layers`.
  NormSpec final_norm;
  int32_t start_token = 0;  // The decoder's first input.
};

// A residual of several streams, which all start as the embedding.
struct StreamsSpec {
  int count = 0;
  int iterations = 0;
  float epsilon = 0;
  StreamMixSpec last;  // Reads them for the final norm.
};

// Makes a model the multi-token-prediction (MTP) layer of a main one, whose
// embedding and head it uses. A row's input is its token, and the main model's
// final state for the token before.
struct PredictorSpec {
  NormSpec embedding_norm;
  NormSpec state_norm;
  LinearSpec projection;  // [hidden, 2 * hidden], of the two in that order.
  // It loads those two itself, since the main model is divided.
  bool owns_vocabulary = false;
};

// What the parts of a divided model keep to, although each lacks layers.
struct TeamTerms {
  // The whole model's, as in `PageLayout`.
  std::vector<int> group_windows;
  int state_pages = 0;
  // The keys that an indexer chooses for later layers, which may be another
  // stage's.
  int carried_choices = 0;
};

struct ModelSpec {
  std::string family;              // For messages only.
  std::vector<std::string> files;  // Paths of the weight files.
  // Equal for equal weights and settings, wherever the files lie.
  std::string fingerprint;
  // These two are the user's choice, not the checkpoint's.
  KvType kv_type = KvType::kF16;
  bool keeps_states = false;  // The final ones of all rows, for an MTP layer.

  int hidden = 0;
  int vocab_size = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;  // Of what attention and the FFN add to the stream.
  float logit_scale = 1;
  std::vector<int32_t> eos_tokens;  // Each one ends a generation.
  // If set, an embedding gains the sines and then the cosines of its position
  // plus this, at wavelengths from 2 pi to 10,000 times that.
  std::optional<int> sinusoid_offset;

  WeightRef embedding;  // [vocab_size, hidden]
  std::optional<EncoderSpec> encoder;
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  std::optional<WeightRef> head;  // [vocab_size, hidden]; absent if tied.
  std::optional<WeightRef> head_bias;
  float logit_cap = 0;  // If set, the limit of `Stream::Cap`.
  std::optional<StreamsSpec> streams;
  std::optional<PredictorSpec> predictor;

  // Set by `Divide`.
  ModelPart part;
  TeamTerms team;

  int encoder_layers() const { return encoder ? encoder->layers : 0; }
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_MODEL_SPEC_H_
