#ifndef AMOEBA_WORKER_TESTING_TINY_MODEL_H_
#define AMOEBA_WORKER_TESTING_TINY_MODEL_H_

#include <cstdint>

#include "model/spec/model_spec.h"

namespace amoeba {

// A model with seeded random weights, in a temporary file that it owns. Its
// second layer has a dense FFN.
class TinyModel {
 public:
  enum class Kind : uint8_t {
    kPlain,           // The second layer has a sliding window.
    kEncoderDecoder,  // The first layer is the encoder. Experts have no gate.
    // Recurrent, latent and then gated attention, with shared experts.
    kHybrid,
  };

  struct Options {
    Kind kind = Kind::kPlain;
    uint32_t seed = 1;
    WeightType type = WeightType::kF32;  // Of the matrices.
    int layers = 3;
    int hidden = 32;  // Also an expert's width. A whole number of blocks.
    int experts = 6;
    int experts_per_token = 2;
    int vocab_size = 100;
    int max_positions = 256;
    KvType kv_type = KvType::kF16;
    // Every layer is as in Qwen3-MoE's files: routed by F32, with no window.
    bool uniform = false;
  };

  TinyModel() : TinyModel(Options{}) {}
  explicit TinyModel(const Options& options);
  TinyModel(const TinyModel&) = delete;
  TinyModel& operator=(const TinyModel&) = delete;
  ~TinyModel();

  const ModelSpec& spec() const { return spec_; }

 private:
  ModelSpec spec_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TESTING_TINY_MODEL_H_
