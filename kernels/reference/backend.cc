#include "kernels/reference/backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/half.h"
#include "kernels/block_decode.h"
#include "kernels/host_stream.h"
#include "kernels/row_ops.h"

namespace amoeba {
namespace {

void DecodeRow(const Matrix& matrix, int row, std::span<float> out) {
  DecodeBlocks(matrix.shape.type, matrix.data + row * matrix.shape.row_bytes(),
               out);
}

// Rounds `block` to 255 even steps that span its largest magnitude.
void RoundToInt8(std::span<float> block) {
  float largest = 0;
  for (const float value : block) largest = std::max(largest, std::abs(value));
  const float steps_per_unit = 127 / std::max(largest, kLeastActivationRange);
  for (float& value : block) {
    value = std::nearbyint(value * steps_per_unit) * (largest / 127);
  }
}

std::vector<float> Apply(const Matrix& matrix, std::span<const float> input) {
  std::vector<float> x(input.begin(), input.end());
  const size_t block = FormatOf(matrix.shape.type).values;
  for (size_t i = 0; block > 1 && i < x.size(); i += block) {
    RoundToInt8(std::span(x).subspan(i, block));
  }
  std::vector<float> weights(x.size());
  std::vector<float> out(matrix.shape.rows);
  for (int row = 0; row < matrix.shape.rows; ++row) {
    DecodeRow(matrix, row, weights);
    double sum = 0;
    for (size_t i = 0; i < x.size(); ++i) sum += double{weights[i]} * x[i];
    out[row] = static_cast<float>(sum);
  }
  return out;
}

// A page is [keys, values][kPageTokens][kv_heads * head_dim].
uint16_t* KvRow(const KvPages& kv, std::span<const int32_t> pages, int position,
                bool values) {
  auto* page = reinterpret_cast<uint16_t*>(
      kv.data + pages[position / kPageTokens] * kv.page_stride);
  const int64_t row = (values ? kPageTokens : 0) + position % kPageTokens;
  return page + row * kv.kv_heads * kv.head_dim;
}

void AttendHead(const AttentionParams& params, const float* query,
                const RowPlace& place, const KvPages& kv, int kv_head,
                float* out) {
  const int first =
      params.window > 0 ? std::max(0, place.position + 1 - params.window) : 0;
  const int offset = kv_head * kv.head_dim;
  std::vector<double> scores;
  for (int position = first; position <= place.position; ++position) {
    const uint16_t* key = KvRow(kv, place.pages, position, false) + offset;
    double dot = 0;
    for (int i = 0; i < kv.head_dim; ++i) {
      dot += double{query[i]} * HalfToFloat(key[i]);
    }
    scores.push_back(dot * params.score_scale);
  }
  const double largest = *std::ranges::max_element(scores);
  double total = 0;
  std::vector<double> sums(kv.head_dim);
  for (int position = first; position <= place.position; ++position) {
    const uint16_t* value = KvRow(kv, place.pages, position, true) + offset;
    const double mass = std::exp(scores[position - first] - largest);
    total += mass;
    for (int i = 0; i < kv.head_dim; ++i) {
      sums[i] += mass * HalfToFloat(value[i]);
    }
  }
  for (int i = 0; i < kv.head_dim; ++i) {
    out[i] = static_cast<float>(sums[i] / total);
  }
}

class ReferenceStream final : public HostStream {
 public:
  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out) override {
    for (int row = 0; row < out.rows; ++row) {
      DecodeRow(table, tokens[row], out.RowSpan(row));
      for (float& value : out.RowSpan(row)) value *= scale;
    }
  }

  void RmsNorm(Tensor<const float> x, const float* weight, float epsilon,
               Tensor<float> out) override {
    for (int row = 0; row < x.rows; ++row) {
      double squares = 0;
      for (const double value : x.RowSpan(row)) squares += value * value;
      const double scale = 1 / std::sqrt(squares / x.cols + epsilon);
      for (int i = 0; i < x.cols; ++i) {
        out.Row(row)[i] = static_cast<float>(x.Row(row)[i] * scale * weight[i]);
      }
    }
  }

  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) override {
    for (const auto& [weights, out] : projections) {
      for (int row = 0; row < x.rows; ++row) {
        std::ranges::copy(Apply(weights, x.RowSpan(row)), out.Row(row));
      }
    }
  }

  void Rope(const RopeParams& params, const SequenceBatch& batch,
            Tensor<float> queries, Tensor<float> keys) override {
    for (int row = 0; row < queries.rows; ++row) {
      RopeRow(params, PlaceOf(batch, row).position, queries.RowSpan(row),
              keys.RowSpan(row));
    }
  }

  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv) override {
    const auto to_half = [](float value) {
      return FloatToHalf(std::clamp(value, -kMaxHalf, kMaxHalf));
    };
    for (int row = 0; row < keys.rows; ++row) {
      const auto [position, pages] = PlaceOf(batch, row);
      std::ranges::transform(keys.RowSpan(row),
                             KvRow(kv, pages, position, false), to_half);
      std::ranges::transform(values.RowSpan(row),
                             KvRow(kv, pages, position, true), to_half);
    }
  }

  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv,
              Tensor<float> out) override {
    const int heads = queries.cols / kv.head_dim;
    for (int row = 0; row < queries.rows; ++row) {
      for (int head = 0; head < heads; ++head) {
        const int offset = head * kv.head_dim;
        AttendHead(params, queries.Row(row) + offset, PlaceOf(batch, row), kv,
                   head / (heads / kv.kv_heads), out.Row(row) + offset);
      }
    }
  }

  void Route(Tensor<const float> logits, bool normalize,
             Tensor<int32_t> experts, Tensor<float> weights) override {
    for (int row = 0; row < logits.rows; ++row) {
      RouteRow(logits.RowSpan(row), normalize, experts.RowSpan(row),
               weights.RowSpan(row));
    }
  }

  void RunExperts(Tensor<const float> x, std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    for (const auto& [weights, in_rows, out_rows] : groups) {
      for (size_t i = 0; i < in_rows.size(); ++i) {
        const std::vector<float> gate =
            Apply(weights.gate, x.RowSpan(in_rows[i]));
        std::vector<float> inner = Apply(weights.up, x.RowSpan(in_rows[i]));
        for (size_t j = 0; j < inner.size(); ++j) {
          inner[j] *= gate[j] / (1 + std::exp(-gate[j]));
        }
        std::ranges::copy(Apply(weights.down, inner), out.Row(out_rows[i]));
      }
    }
  }

  void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
               Tensor<const float> weights, float scale,
               Tensor<float> x) override {
    for (int row = 0; row < x.rows; ++row) {
      for (int i = 0; i < x.cols; ++i) {
        float sum = 0;
        for (int j = 0; j < weights.cols; ++j) {
          sum +=
              weights.Row(row)[j] * parts.Row(rows[row * weights.cols + j])[i];
        }
        x.Row(row)[i] += scale * sum;
      }
    }
  }

  void AddScaled(Tensor<const float> delta, float scale,
                 Tensor<float> x) override {
    for (int64_t i = 0; i < x.size(); ++i) x.data[i] += scale * delta.data[i];
  }
};

class ReferenceBackend final : public Backend {
 public:
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return AllocateHost(bytes);
  }

  int64_t StreamBytes(const OpLimits& /*limits*/) const override { return 0; }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& /*limits*/) override {
    return std::make_unique<ReferenceStream>();
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    std::memcpy(to, from, shape.file_bytes());
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() {
  return std::make_unique<ReferenceBackend>();
}

}  // namespace amoeba
