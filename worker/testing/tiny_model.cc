#include "worker/testing/tiny_model.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>

#include "kernels/random_weights.h"

namespace amoeba {
namespace {

// Makes the parts of a model, and appends their weights to a file.
class Parts {
 public:
  Parts(const TinyModel::Options& options, int fd)
      : options_(options),
        hidden_(options.hidden),
        head_dim_(options.hidden / 4),
        fd_(fd),
        random_(options.seed) {}

  WeightRef Matrix(int rows) {
    return Add({options_.type, rows, hidden_},
               1 / std::sqrt(static_cast<float>(hidden_)));
  }

  WeightRef Table(int rows, int cols) {
    return Add({WeightType::kF32, rows, cols}, 1);
  }

  NormSpec Norm(int width) { return {Table(1, width)}; }

  AttentionSpec Attention() {
    return {.heads = 4,
            .kv_heads = 2,
            .head_dim = head_dim_,
            .score_scale = 1 / std::sqrt(static_cast<float>(head_dim_)),
            .rope = Rope(head_dim_),
            .norm = Norm(hidden_),
            .query = {Matrix(hidden_)},
            .key = {Matrix(hidden_ / 2)},
            .value = {Matrix(hidden_ / 2)},
            .output = {Matrix(hidden_)},
            .query_norm = Norm(head_dim_),
            .key_norm = Norm(head_dim_)};
  }

  LatentAttentionSpec LatentAttention() {
    constexpr int kHeads = 2;
    constexpr int kRotated = 8;
    return {.score_scale = 1 / std::sqrt(static_cast<float>(hidden_)),
            .rope = Rope(kRotated),
            .norm = Norm(hidden_),
            .query_down = LinearSpec{Matrix(hidden_)},
            .query_norm = Norm(hidden_),
            .query = {Matrix(kHeads * (hidden_ + kRotated))},
            .latent = {Matrix(hidden_)},
            .latent_norm = Norm(hidden_),
            .rope_key = {Matrix(kRotated)},
            .key_heads = {Matrix(hidden_), Matrix(hidden_)},
            .value_heads = {Matrix(hidden_ / kHeads), Matrix(hidden_ / kHeads)},
            .output = {Matrix(hidden_)}};
  }

  DeltaNetSpec DeltaNet() {
    const int channels = 2 * hidden_;
    DeltaNetSpec spec = {.key_heads = 2,
                         .value_heads = 4,
                         .key_dim = head_dim_,
                         .value_dim = head_dim_,
                         .norm = Norm(hidden_),
                         .mixed = {Matrix(channels)},
                         .convolution = Table(channels, 4),
                         .gate = {Matrix(hidden_)},
                         .strength = {Matrix(4)},
                         .time_step = {Matrix(4), Table(1, 4)},
                         .decay_rates = Table(1, 4),
                         .output_norm = Norm(head_dim_),
                         .output = {Matrix(hidden_)}};
    spec.decay_rates.transform = WeightRef::Transform::kNegatedExp;
    return spec;
  }

  ExpertSpec Expert() {
    if (options_.kind != TinyModel::Kind::kEncoderDecoder) {
      return {Matrix(hidden_), Matrix(hidden_), Matrix(hidden_)};
    }
    return {.up = Matrix(hidden_),
            .down = Matrix(hidden_),
            .up_bias = Table(1, hidden_)};
  }

  FfnSpec Ffn(bool dense) {
    FfnSpec ffn = {.norm = Norm(hidden_)};
    if (!dense) {
      ffn.router =
          LinearSpec{options_.uniform ? Table(options_.experts, hidden_)
                                      : Matrix(options_.experts)};
      ffn.experts_per_token = options_.experts_per_token;
    }
    for (int i = 0; i < (dense ? 1 : options_.experts); ++i) {
      ffn.experts.push_back(Expert());
    }
    return ffn;
  }

  LayerSpec Layer(int index) {
    const bool second = index == 1 && !options_.uniform;
    LayerSpec layer = {.ffn = Ffn(second)};
    AttentionSpec attention = Attention();
    switch (options_.kind) {
      case TinyModel::Kind::kPlain:
        attention.window = second ? 40 : 0;
        break;
      case TinyModel::Kind::kEncoderDecoder:
        attention.rope = {};
        attention.position_bias = {Table(3, 4), {0, 1, 2, 1, 0}};
        if (index > 0) layer.cross_attention = Attention();
        if (index == 0) layer.ffn.capacity = {.tokens = 5, .by_score = true};
        break;
      case TinyModel::Kind::kHybrid:
        layer.ffn.shared = Expert();
        layer.ffn.shared_gate = LinearSpec{Matrix(1)};
        if (second) layer.ffn.experts.clear();
        attention.gated = true;
        attention.query = {Matrix(2 * hidden_)};
        attention.sinks = Table(1, 4);
        if (index == 0) return {DeltaNet(), {}, layer.ffn};
        if (second) return {LatentAttention(), {}, layer.ffn};
    }
    layer.mixer = attention;
    return layer;
  }

 private:
  static RopeSpec Rope(int width) {
    RopeSpec rope;
    for (int i = 0; i < width / 2; ++i) {
      rope.frequencies.push_back(1 / static_cast<float>(1 + 3 * i * i));
    }
    return rope;
  }

  WeightRef Add(const MatrixShape& shape, float deviation) {
    const std::vector<std::byte> bytes =
        RandomWeights(shape, deviation, random_);
    PCHECK(write(fd_, bytes.data(), bytes.size()) == std::ssize(bytes));
    offset_ += std::ssize(bytes);
    return {0, offset_ - std::ssize(bytes), shape};
  }

  const TinyModel::Options options_;
  const int hidden_;
  const int head_dim_;
  const int fd_;
  std::mt19937 random_;
  int64_t offset_ = 0;
};

}  // namespace

TinyModel::TinyModel(const Options& options) {
  std::string path = std::filesystem::temp_directory_path() / "tiny-XXXXXX";
  const int fd = mkstemp(path.data());
  PCHECK(fd >= 0) << path;
  Parts parts(options, fd);
  spec_ = {.family = "tiny",
           .files = {path},
           .fingerprint = "tiny-" + std::to_string(options.seed),
           .hidden = options.hidden,
           .vocab_size = options.vocab_size,
           .max_positions = options.max_positions,
           .norm_epsilon = 1e-5f,
           .embedding_scale = 4,
           .logit_scale = 2,
           .embedding = parts.Matrix(options.vocab_size),
           .final_norm = parts.Norm(options.hidden),
           .head = parts.Matrix(options.vocab_size)};
  spec_.kv_type = options.kv_type;
  if (options.kind == Kind::kEncoderDecoder) {
    spec_.sinusoid_offset = 2;
    spec_.encoder = {.layers = 1, .final_norm = parts.Norm(options.hidden)};
    spec_.encoder->final_norm.bias = parts.Table(1, options.hidden);
  }
  for (int layer = 0; layer < options.layers; ++layer) {
    spec_.layers.push_back(parts.Layer(layer));
  }
  close(fd);
}

TinyModel::~TinyModel() { unlink(spec_.files[0].c_str()); }

}  // namespace amoeba
