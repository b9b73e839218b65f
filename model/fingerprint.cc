#include "model/fingerprint.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "model/binary_reader.h"

namespace amoeba {
namespace {

constexpr int64_t kSampleBytes = 4096;
constexpr int64_t kMaxSampledExperts = 256;

class Digest {
 public:
  template <typename... Numbers>
    requires(std::is_arithmetic_v<Numbers> && ...)
  void Add(Numbers... numbers) {
    (AddBytes({reinterpret_cast<const char*>(&numbers), sizeof numbers}), ...);
  }

  void AddShape(const WeightRef& weights) {
    const MatrixShape& shape = weights.shape;
    Add(static_cast<int>(shape.type), shape.rows, shape.cols);
  }

  void AddWeights(const std::optional<WeightRef>& weights) {
    Add(weights.has_value());
    if (!weights) return;
    AddShape(*weights);
    sampled_.push_back(*weights);
  }

  // Reads the samples file by file, and adds them in an order that does not
  // depend on how the weights are spread over files.
  absl::StatusOr<std::string> Finish(const std::vector<std::string>& files) {
    std::vector<absl::crc32c_t> sums(sampled_.size());
    for (int file = 0; file < std::ssize(files); ++file) {
      ABSL_ASSIGN_OR_RETURN(BinaryReader reader,
                            BinaryReader::Open(files[file]));
      for (size_t i = 0; i < sampled_.size(); ++i) {
        if (sampled_[i].file != file) continue;
        const int64_t bytes = sampled_[i].shape.file_bytes();
        const int64_t count = std::min(bytes, kSampleBytes);
        // The middle, since the ends of an embedding are often never trained.
        reader.Seek(sampled_[i].offset + (bytes - count) / 2);
        std::string sample;
        ABSL_RETURN_IF_ERROR(reader.Append(count, 1, sample));
        sums[i] = absl::ComputeCrc32c(sample);
      }
    }
    for (const absl::crc32c_t sum : sums) Add(static_cast<uint32_t>(sum));
    return absl::StrCat(crc_);
  }

 private:
  void AddBytes(std::string_view bytes) {
    crc_ = absl::ExtendCrc32c(crc_, bytes);
  }

  absl::crc32c_t crc_{0};
  std::vector<WeightRef> sampled_;
};

void AddAttention(const AttentionSpec& attention, Digest& digest) {
  digest.Add(attention.heads, attention.kv_heads, attention.head_dim,
             attention.score_scale, attention.window,
             attention.rope.adjacent_pairs, attention.rope.amplitude);
  for (const float frequency : attention.rope.frequencies) {
    digest.Add(frequency);
  }
  for (const WeightRef& weights :
       {attention.norm, attention.query, attention.key, attention.value,
        attention.output}) {
    digest.AddWeights(weights);
  }
  digest.AddWeights(attention.query_norm);
  digest.AddWeights(attention.key_norm);
}

}  // namespace

absl::StatusOr<std::string> Fingerprint(const ModelSpec& spec) {
  Digest digest;
  digest.Add(spec.max_positions, spec.norm_epsilon, spec.embedding_scale,
             spec.residual_scale, spec.logit_scale);
  digest.AddWeights(spec.embedding);
  digest.AddWeights(spec.final_norm);
  digest.AddWeights(spec.head);

  int64_t experts = 0;
  for (const LayerSpec& layer : spec.layers) {
    experts += std::ssize(layer.ffn.experts);
  }
  const int64_t stride = CeilDiv(experts, kMaxSampledExperts);
  int64_t index = 0;
  for (const LayerSpec& layer : spec.layers) {
    AddAttention(layer.attention, digest);
    digest.Add(layer.ffn.experts_per_token, layer.ffn.normalize_weights);
    digest.AddWeights(layer.ffn.norm);
    digest.AddWeights(layer.ffn.router);
    for (const ExpertSpec& expert : layer.ffn.experts) {
      const bool sampled = index++ % stride == 0;
      for (const WeightRef& weights : {expert.gate, expert.up, expert.down}) {
        sampled ? digest.AddWeights(weights) : digest.AddShape(weights);
      }
    }
  }
  return digest.Finish(spec.files);
}

}  // namespace amoeba
