#include "worker/testing/tiny_model.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>

#include "kernels/testing/random_weights.h"

namespace amoeba {

TinyModel::TinyModel(const Options& options) {
  std::string path = std::filesystem::temp_directory_path() / "tiny-XXXXXX";
  const int fd = mkstemp(path.data());
  PCHECK(fd >= 0) << path;
  std::mt19937 random(options.seed);
  int64_t offset = 0;
  const auto add = [&](const MatrixShape& shape, float deviation) {
    const std::vector<std::byte> bytes =
        RandomWeights(shape, deviation, random);
    PCHECK(write(fd, bytes.data(), bytes.size()) == std::ssize(bytes));
    offset += std::ssize(bytes);
    return WeightRef{0, offset - std::ssize(bytes), shape};
  };
  const int hidden = options.hidden;
  const auto matrix = [&](int rows) {
    return add({options.type, rows, hidden},
               1 / std::sqrt(static_cast<float>(hidden)));
  };
  const auto norm = [&](int size) {
    return add({WeightType::kF32, 1, size}, 1);
  };

  spec_ = {.family = "tiny",
           .files = {path},
           .fingerprint = "tiny-" + std::to_string(options.seed),
           .hidden = hidden,
           .vocab_size = options.vocab_size,
           .max_positions = options.max_positions,
           .norm_epsilon = 1e-5f,
           .embedding_scale = 4,
           .logit_scale = 2,
           .embedding = matrix(options.vocab_size),
           .final_norm = norm(hidden),
           .head = matrix(options.vocab_size)};
  const int head_dim = hidden / 4;
  RopeSpec rope;
  for (int i = 0; i < head_dim / 2; ++i) {
    rope.frequencies.push_back(1 / static_cast<float>(1 + 3 * i * i));
  }
  for (int layer = 0; layer < options.layers; ++layer) {
    const bool dense = layer == 1;
    FfnSpec ffn = {.norm = norm(hidden)};
    if (!dense) {
      ffn.router = matrix(options.experts);
      ffn.experts_per_token = options.experts_per_token;
    }
    for (int i = 0; i < (dense ? 1 : options.experts); ++i) {
      ffn.experts.push_back({matrix(hidden), matrix(hidden), matrix(hidden)});
    }
    spec_.layers.push_back(
        {{.heads = 4,
          .kv_heads = 2,
          .head_dim = head_dim,
          .score_scale = 1 / std::sqrt(static_cast<float>(head_dim)),
          .window = dense ? 40 : 0,
          .rope = rope,
          .norm = norm(hidden),
          .query = matrix(hidden),
          .key = matrix(hidden / 2),
          .value = matrix(hidden / 2),
          .output = matrix(hidden),
          .query_norm = norm(head_dim),
          .key_norm = norm(head_dim)},
         ffn});
  }
  close(fd);
}

TinyModel::~TinyModel() { unlink(spec_.files[0].c_str()); }

}  // namespace amoeba
