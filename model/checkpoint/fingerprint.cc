#include "model/checkpoint/fingerprint.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "model/formats/binary_reader.h"
#include "model/spec/dense_visitor.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

constexpr int64_t kSampleBytes = 4096;
constexpr int64_t kMaxSampledExperts = 256;

struct Extent {
  int file;
  int64_t offset;
  int64_t bytes;
};

// The ends of an embedding are often never trained.
Extent MiddleOf(const Extent& whole) {
  const int64_t bytes = std::min(whole.bytes, kSampleBytes);
  return {whole.file, whole.offset + (whole.bytes - bytes) / 2, bytes};
}

class Digest {
 public:
  template <typename... Numbers>
    requires(std::is_arithmetic_v<Numbers> && ...)
  void Add(Numbers... numbers) {
    (AddBytes({reinterpret_cast<const char*>(&numbers), sizeof numbers}), ...);
  }

  // For what most models lack, whose stores have their fingerprints already.
  template <typename... Numbers>
  void AddIf(bool present, Numbers... numbers) {
    if (present) Add(numbers...);
  }

  void AddShape(const WeightRef& weights) {
    const MatrixShape& shape = weights.shape;
    Add(static_cast<int>(shape.type), shape.rows, shape.cols);
  }

  void AddWeights(const WeightRef& weights) {
    AddShape(weights);
    if (!weights.view) {
      sampled_.push_back(
          {weights.file, weights.offset, weights.shape.file_bytes()});
      return;
    }
    // The stored row in the middle of the view, and its scales.
    const WeightView& view = *weights.view;
    const int row = view.first_row +
                    (view.transposed ? weights.shape.cols / 2
                                     : weights.shape.rows / 2 * view.row_step);
    for (const Plane& plane : PlanesOf(weights)) {
      if (plane.file == Plane::kAbsent) continue;
      sampled_.push_back(
          {plane.file, plane.offset + row / plane.line_rows * plane.line_bytes,
           plane.line_bytes});
    }
  }

  // Reads the samples file by file, and adds them in an order that does not
  // depend on how the weights are spread over files.
  absl::StatusOr<std::string> Finish(const std::vector<std::string>& files) {
    std::vector<absl::crc32c_t> sums(sampled_.size());
    for (int file = 0; file < std::ssize(files); ++file) {
      ABSL_ASSIGN_OR_RETURN(BinaryReader reader,
                            BinaryReader::Open(files[file]));
      AskForSamples(file, files[file]);
      for (size_t i = 0; i < sampled_.size(); ++i) {
        if (sampled_[i].file != file) continue;
        const Extent middle = MiddleOf(sampled_[i]);
        reader.Seek(middle.offset);
        std::string sample;
        ABSL_RETURN_IF_ERROR(reader.Append(middle.bytes, 1, sample));
        sums[i] = absl::ComputeCrc32c(sample);
      }
    }
    for (const absl::crc32c_t sum : sums) Add(static_cast<uint32_t>(sum));
    return absl::StrCat(crc_);
  }

 private:
  // So that a disk fetches them all at once. Only a hint.
  void AskForSamples(int file, const std::string& path) const {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    for (const Extent& whole : sampled_) {
      if (whole.file != file) continue;
      // The reader fills a buffer from there.
      posix_fadvise(descriptor, MiddleOf(whole).offset, BUFSIZ,
                    POSIX_FADV_WILLNEED);
    }
    close(descriptor);
  }

  void AddBytes(std::string_view bytes) {
    crc_ = absl::ExtendCrc32c(crc_, bytes);
  }

  absl::crc32c_t crc_{0};
  std::vector<Extent> sampled_;
};

void AddRope(const RopeSpec& rope, Digest& digest) {
  digest.Add(rope.adjacent_pairs, rope.amplitude, rope.dynamic_from,
             rope.dynamic_factor);
  for (const float frequency : rope.frequencies) digest.Add(frequency);
}

void AddTemperature(const QueryTemperature& it, Digest& digest) {
  digest.AddIf(it.length > 0, it.scale, it.length, it.offset);
}

// The settings that the shapes of the weights do not show.
void AddSettings(const AttentionSpec& attention, Digest& digest) {
  digest.Add(attention.head_dim, attention.score_scale, attention.window);
  AddRope(attention.rope, digest);
  AddTemperature(attention.temperature, digest);
  digest.AddIf(attention.chunked || attention.output_scale != 1,
               attention.chunked, attention.output_scale);
  if (const auto& it = attention.indexer)
    digest.Add(it->block, it->chosen, it->local_blocks);
  for (const auto* norm : {&attention.query_norm, &attention.value_norm}) {
    digest.AddIf(*norm && (*norm)->weight.shape.rows == 0, true);
  }
  if (!attention.position_bias) return;
  for (const int32_t bucket : attention.position_bias->buckets)
    digest.Add(bucket);
}

void AddSettings(const LatentAttentionSpec& attention, Digest& digest) {
  digest.Add(attention.score_scale);
  AddRope(attention.rope, digest);
  AddTemperature(attention.temperature, digest);
  digest.AddIf(attention.chosen_keys > 0, attention.chosen_keys,
               attention.indexer && attention.indexer->adjacent_pairs);
}

void AddSettings(const CompressedAttentionSpec& attention, Digest& digest) {
  digest.Add(attention.window,
             attention.indexer ? attention.indexer->chosen : 0);
  AddRope(attention.rope, digest);
}

void AddSettings(const KimiDeltaSpec& delta, Digest& digest) {
  digest.Add(delta.heads);
}

void AddSettings(const MambaSpec& mamba, Digest& digest) {
  digest.Add(mamba.groups);
}

void AddSettings(const DeltaNetSpec& delta, Digest& digest) {
  digest.Add(delta.key_heads, delta.tiled_heads);
}

void AddSettings(const FfnSpec& ffn, Digest& digest) {
  const RoutingRule& rule = ffn.routing;
  digest.Add(ffn.experts_per_token, static_cast<int>(ffn.activation.kind),
             ffn.activation.limit, rule.sigmoid, rule.normalize, rule.scale,
             rule.groups, rule.chosen_groups, rule.groups_by_best_two);
  digest.AddIf(rule.root_softplus || rule.mixer_margin >= 0 || ffn.weighs_input,
               rule.root_softplus, rule.mixer_margin, ffn.weighs_input);
  if (const auto& it = ffn.shared_activation)
    digest.Add(static_cast<int>(it->kind), it->limit);
  if (const auto& capacity = ffn.capacity) {
    digest.Add(capacity->tokens, capacity->fraction, capacity->by_score,
               capacity->normalize_before_skipping);
  }
}

}  // namespace

absl::StatusOr<std::string> Fingerprint(const ModelSpec& spec) {
  Digest digest;
  digest.Add(spec.max_positions, spec.norm_epsilon, spec.embedding_scale,
             spec.residual_scale, spec.logit_scale);
  if (spec.sinusoid_offset) digest.Add(*spec.sinusoid_offset);
  digest.AddIf(spec.logit_cap > 0, spec.logit_cap);
  if (const auto& it = spec.streams) digest.Add(it->iterations, it->epsilon);
  const auto add = [&](const WeightRef& weights) {
    digest.AddWeights(weights);
  };
  ForEachDenseWeight(spec, add, add);

  int64_t experts = 0;
  for (const LayerSpec& layer : spec.layers) {
    experts += std::ssize(layer.ffn.experts);
  }
  const int64_t stride = CeilDiv(experts, kMaxSampledExperts);
  int64_t index = 0;
  for (const LayerSpec& layer : spec.layers) {
    std::visit([&](const auto& mixer) { AddSettings(mixer, digest); },
               layer.mixer);
    AddSettings(layer.ffn, digest);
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
