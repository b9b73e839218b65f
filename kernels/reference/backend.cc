#include "kernels/reference/backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "base/half.h"
#include "kernels/block_decode.h"
#include "kernels/host_stream.h"
#include "kernels/reference/entries.h"
#include "kernels/row_ops.h"
#include "kernels/scalar_activation.h"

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

// To the nearest, and between two to the even one.
float RoundToBf16(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

std::vector<float> Multiply(const Matrix& matrix, std::span<const float> input,
                            const float* bias, Bf16Inputs bf16_inputs) {
  std::vector<float> x(input.begin(), input.end());
  const size_t block = Int8BlockValues(matrix.shape.type);
  for (size_t i = 0; block > 0 && i < x.size(); i += block) {
    RoundToInt8(std::span(x).subspan(i, block));
  }
  if (matrix.shape.type == WeightType::kBF16 &&
      bf16_inputs == Bf16Inputs::kRounded) {
    std::ranges::transform(x, x.begin(), RoundToBf16);
  }
  std::vector<float> weights(x.size());
  std::vector<float> out(matrix.shape.rows);
  for (int row = 0; row < matrix.shape.rows; ++row) {
    DecodeRow(matrix, row, weights);
    double sum = bias != nullptr ? bias[row] : 0;
    for (size_t i = 0; i < x.size(); ++i) sum += double{weights[i]} * x[i];
    out[row] = static_cast<float>(sum);
  }
  return out;
}

void DeltaStep(const DeltaInputs& in, Tensor<float> state, float* out) {
  for (int col = 0; col < state.cols; ++col) {
    double recalled = 0;
    for (int i = 0; i < state.rows; ++i) {
      state.Row(i)[col] *= in.by_key ? in.decays[i] : in.decay;
      recalled += double{state.Row(i)[col]} * in.key[i] * in.key_scale;
    }
    const double change =
        in.strength * (in.value[col] - (in.skip ? 0 : recalled));
    double sum = in.skip ? *in.skip * in.value[col] : 0;
    for (int i = 0; i < state.rows; ++i) {
      state.Row(i)[col] +=
          static_cast<float>(change * in.key[i] * in.key_scale);
      sum += double{state.Row(i)[col]} * in.query[i] * in.query_scale;
    }
    out[col] = static_cast<float>(sum);
  }
}

// A page is [keys, values][kPageTokens][kv_heads][block]. A block is its
// halves, or its scale and then its int8s.
std::byte* HeadAt(const KvPages& kv, std::span<const int32_t> pages,
                  int position, int kv_head, bool values) {
  const int64_t row =
      (values && kv.latent_dim == 0 ? kPageTokens : 0) + position % kPageTokens;
  return kv.data + pages[position / kPageTokens] * kv.page_stride +
         (row * kv.kv_heads + kv_head) * KeyPageBytes(1, kv.head_dim, kv.type) /
             kPageTokens;
}

struct Q8Block {
  uint16_t scale;
  int8_t steps[kKvBlockValues];
};

void StoreHead(const KvPages& kv, const float* from, std::byte* to) {
  std::vector<float> values(RoundUp(kv.head_dim, kKvBlockValues));
  for (int i = 0; i < kv.head_dim; ++i) {
    values[i] =
        std::isfinite(from[i]) ? std::clamp(from[i], -kMaxHalf, kMaxHalf) : NAN;
  }
  if (kv.type == KvType::kF16) {
    std::ranges::transform(values, reinterpret_cast<uint16_t*>(to),
                           FloatToHalf);
    return;
  }
  auto* block = reinterpret_cast<Q8Block*>(to);
  for (size_t first = 0; first < values.size();
       first += kKvBlockValues, ++block) {
    float largest = 0;
    for (const float value : std::span(values).subspan(first, kKvBlockValues)) {
      largest = std::isnan(value) ? value : std::max(largest, std::abs(value));
    }
    *block = {FloatToHalf(std::min(largest / 127, kMaxKvScale))};
    const float scale = HalfToFloat(block->scale);
    for (int i = 0; scale > 0 && i < kKvBlockValues; ++i) {
      block->steps[i] = static_cast<int8_t>(std::nearbyint(
          std::clamp(values[first + i] / scale, -127.0f, 127.0f)));
    }
  }
}

float StoredValue(const KvPages& kv, const std::byte* head, int i) {
  if (kv.type == KvType::kF16)
    return HalfToFloat(reinterpret_cast<const uint16_t*>(head)[i]);
  const Q8Block& block =
      reinterpret_cast<const Q8Block*>(head)[i / kKvBlockValues];
  return HalfToFloat(
      FloatToHalf(HalfToFloat(block.scale) *
                  static_cast<float>(block.steps[i % kKvBlockValues])));
}

void AttendHead(const AttentionParams& params, const float* query,
                const SequenceRows& sequence, int own_position,
                const KvPages& kv, int heads, int head, float* out) {
  const auto [first, last] = KeysSeen(params, sequence, own_position);
  const int kv_head = head / (heads / kv.kv_heads);
  std::vector<double> scores;
  for (int position = first; position <= last; ++position) {
    const std::byte* key = HeadAt(kv, sequence.pages, position, kv_head, false);
    double dot = 0;
    for (int i = 0; i < kv.head_dim; ++i) {
      dot += double{query[i]} * StoredValue(kv, key, i);
    }
    scores.push_back(dot * params.score_scale);
    if (params.position_bias != nullptr) {
      scores.back() +=
          PositionBias(params, heads, head, position - own_position);
    }
  }
  if (params.sinks != nullptr) scores.push_back(params.sinks[head]);
  const double largest = *std::ranges::max_element(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  std::vector<double> sums(kv.value_dim());
  for (int position = first; position <= last; ++position) {
    const std::byte* value =
        HeadAt(kv, sequence.pages, position, kv_head, true);
    for (int i = 0; i < kv.value_dim(); ++i) {
      sums[i] += scores[position - first] * StoredValue(kv, value, i);
    }
  }
  for (int i = 0; i < kv.value_dim(); ++i) {
    out[i] = static_cast<float>(sums[i] / total);
  }
}

class ReferenceStream final : public HostStream {
 public:
  explicit ReferenceStream(Bf16Inputs bf16_inputs)
      : bf16_inputs_(bf16_inputs) {}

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

  void LayerNorm(Tensor<const float> x, const float* weight, const float* bias,
                 float epsilon, Tensor<float> out) override {
    for (int row = 0; row < x.rows; ++row) {
      LayerNormRow(x.RowSpan(row), weight, bias, epsilon, out.Row(row));
    }
  }

  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) override {
    for (const auto& [weights, out, bias] : projections) {
      for (int row = 0; row < x.rows; ++row) {
        std::ranges::copy(Apply(weights, x.RowSpan(row), bias), out.Row(row));
      }
    }
  }

  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out) override {
    const int count = static_cast<int>(heads.size());
    x = x.WithCols(x.cols / count);
    out = out.WithCols(out.cols / count);
    for (int i = 0; i < x.rows; ++i) {
      const Matrix& head = heads[i % count];
      std::ranges::copy(
          Apply(head, x.RowSpan(i).first(head.shape.cols), nullptr),
          out.Row(i));
    }
  }

  void Rope(const RopeParams& params, Tensor<const float> turns,
            Tensor<float> queries, Tensor<float> keys) override {
    for (int row = 0; row < queries.rows; ++row) {
      RopeRow(params, turns.RowSpan(row), queries.RowSpan(row));
      RopeRow(params, turns.RowSpan(row), keys.RowSpan(row));
    }
  }

  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv) override {
    for (int row = 0; row < keys.rows; ++row) {
      const auto [position, pages] = PlaceOf(batch, row);
      for (int head = 0; head < kv.kv_heads; ++head) {
        const int first = head * kv.head_dim;
        StoreHead(kv, keys.Row(row) + first,
                  HeadAt(kv, pages, position, head, false));
        if (kv.latent_dim > 0) continue;
        StoreHead(kv, values.Row(row) + first,
                  HeadAt(kv, pages, position, head, true));
      }
    }
  }

  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv,
              Tensor<float> out) override {
    const int heads = queries.cols / kv.head_dim;
    for (const SequenceRows& sequence : batch) {
      for (int i = 0; i < sequence.rows; ++i) {
        const int row = sequence.first_row + i;
        for (int head = 0; head < heads; ++head) {
          AttendHead(params, queries.Row(row) + head * kv.head_dim, sequence,
                     sequence.first_position + i, kv, heads, head,
                     out.Row(row) + head * kv.value_dim());
        }
      }
    }
  }

  void Convolve(Tensor<const float> x, Tensor<const float> weights,
                const float* bias, const SequenceBatch& batch,
                std::span<const StateUpdate> states,
                Tensor<float> out) override {
    for (size_t i = 0; i < batch.size(); ++i) {
      ConvolveColumns(x, weights, bias, batch[i], 0, x.cols, states[i], out);
      const Tensor<float> sums = out.Rows(batch[i].first_row, batch[i].rows);
      Gate(GateKind::kSigmoid, sums, sums);
    }
  }

  void DeltaRule(const DeltaRuleParams& params, Tensor<const float> mixed,
                 Tensor<const float> time_steps, Tensor<const float> strengths,
                 const SequenceBatch& batch,
                 std::span<const StateUpdate> states,
                 Tensor<float> out) override {
    for (auto next = states.begin(); const SequenceRows& sequence : batch) {
      for (int head = 0; head < params.value_heads; ++head) {
        const auto [from, to] = *next++;
        const Tensor<float> state = {to, params.key_dim, params.value_dim};
        std::fill_n(to, state.size(), 0.0f);
        if (from != nullptr) std::copy_n(from, state.size(), to);
        for (int i = 0; i < sequence.rows; ++i) {
          const int row = sequence.first_row + i;
          DeltaStep({params, mixed.Row(row), time_steps.Row(row),
                     strengths.Row(row), head},
                    state, out.Row(row) + head * params.value_dim);
        }
      }
    }
  }

  void Gate(GateKind kind, Tensor<const float> gates,
            Tensor<float> x) override {
    for (int64_t i = 0; i < x.size(); ++i) {
      const double gate = gates.Row(
          gates.rows == 1
              ? 0
              : static_cast<int>(i / x.cols))[gates.cols == 1 ? 0 : i % x.cols];
      x.data[i] *=
          static_cast<float>((kind == GateKind::kPlain ? 1 : Sigmoid(gate)) *
                             (kind == GateKind::kSigmoid ? 1 : gate));
    }
  }

  void Cap(float limit, Tensor<float> x) override {
    for (float& value : std::span(x.data, x.size())) {
      value = std::isinf(value) ? NAN : limit * std::tanh(value / limit);
    }
  }

  void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                     const SequenceBatch& batch, const EntryPages& pages,
                     Tensor<int32_t> chosen) override {
    reference::ChooseEntries(params, queries, batch, pages, chosen);
  }

  void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                     const SequenceBatch& first, const SequenceBatch& second,
                     Tensor<float> out) override {
    reference::AttendEntries(params, queries, {first, second}, out);
  }

  void Route(Tensor<const float> logits, const ExpertChoice& choice) override {
    for (int row = 0; row < logits.rows; ++row) RouteRow(logits, choice, row);
  }

  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    for (const auto& [weights, in_rows, out_rows, biases] : groups) {
      for (size_t i = 0; i < in_rows.size(); ++i) {
        const std::span<const float> input = x.RowSpan(in_rows[i]);
        std::vector<float> values(input.begin(), input.end());
        if (weights.up.data != nullptr) {
          const std::vector<float> gate =
              Apply(weights.gate, input, biases.gate);
          values = Apply(weights.up, input, biases.up);
          for (size_t j = 0; j < values.size(); ++j) {
            values[j] = static_cast<float>(
                gate.empty() ? Activate(activation.kind, values[j])
                             : Activate(activation, gate[j], values[j]));
          }
        }
        if (weights.down.data != nullptr)
          values = Apply(weights.down, values, biases.down);
        std::ranges::copy(values, out.Row(out_rows[i]));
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
          const int32_t part = rows[row * weights.cols + j];
          if (part >= 0) sum += weights.Row(row)[j] * parts.Row(part)[i];
        }
        x.Row(row)[i] += scale * sum;
      }
    }
  }

  void AddScaled(Tensor<const float> delta, float scale,
                 Tensor<float> x) override {
    for (int64_t i = 0; i < x.size(); ++i) x.data[i] += scale * delta.data[i];
  }

 private:
  std::vector<float> Apply(const Matrix& matrix, std::span<const float> input,
                           const float* bias) const {
    return Multiply(matrix, input, bias, bf16_inputs_);
  }

  const Bf16Inputs bf16_inputs_;
};

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(Bf16Inputs bf16_inputs)
      : bf16_inputs_(bf16_inputs) {}

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return AllocateHost(bytes);
  }

  int64_t StreamBytes(const OpLimits& /*limits*/) const override { return 0; }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& /*limits*/) override {
    return std::make_unique<ReferenceStream>(bf16_inputs_);
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    std::memcpy(to, from, shape.file_bytes());
  }

 private:
  const Bf16Inputs bf16_inputs_;
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend(Bf16Inputs bf16_inputs) {
  return std::make_unique<ReferenceBackend>(bf16_inputs);
}

}  // namespace amoeba
