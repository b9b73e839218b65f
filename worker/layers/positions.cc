#include "worker/layers/positions.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace amoeba {
namespace {

// Models were trained with the angle rounded to single precision. The rest is
// in double precision, so that hosts with different C libraries agree.
double Angle(int position, float frequency) {
  return static_cast<float>(position) * frequency;
}

float Frequency(const RopeSpec& rope, int pair, int position) {
  const float frequency = rope.frequencies[pair];
  if (rope.dynamic_from == 0 || position < rope.dynamic_from || pair == 0) {
    return frequency;
  }
  const double stretch =
      1 + rope.dynamic_factor * ((position + 1.0) / rope.dynamic_from - 1);
  const auto last_pair = static_cast<double>(rope.frequencies.size() - 1);
  return static_cast<float>(frequency * std::pow(stretch, -pair / last_pair));
}

}  // namespace

void Positions::Start(const SequenceBatch& batch) {
  batch_ = batch;
  computed_.clear();
  uploaded_ = -1;
}

template <typename Fill>
std::vector<float> Positions::Compute(Tensor<const float> shape,
                                      const Fill& fill) const {
  std::vector<float> values(shape.size());
  const Tensor<float> host = {values.data(), shape.rows, shape.cols};
  for (const SequenceRows& sequence : batch_) {
    for (int i = 0; i < sequence.rows; ++i) {
      fill(sequence.first_position + i, host.Row(sequence.first_row + i));
    }
  }
  return values;
}

void Positions::Upload(std::span<const float> values, Tensor<float> to) const {
  ops_.stream.Upload(std::as_bytes(values), to.data);
}

void Positions::AddSinusoids(Tensor<float> x) {
  if (!ops_.model.sinusoid_offset) return;
  const int half = x.cols / 2;
  std::vector<float> frequencies(half);
  for (int i = 0; i < half; ++i) {
    frequencies[i] = static_cast<float>(std::pow(1e4, -i / (half - 1.0)));
  }
  const Tensor<float> waves = ops_.buffers.normed.Rows(0, x.rows);
  const auto fill = [&](int position, float* row) {
    for (int i = 0; i < half; ++i) {
      const double angle =
          Angle(position + *ops_.model.sinusoid_offset, frequencies[i]);
      row[i] = static_cast<float>(std::sin(angle));
      row[half + i] = static_cast<float>(std::cos(angle));
    }
  };
  Upload(Compute(waves, fill), waves);
  ops_.stream.AddScaled(waves, 1, x);
}

Tensor<const float> Positions::Turns(const RopeSpec& rope, int rows,
                                     Turning turning) {
  const int pairs = static_cast<int>(rope.frequencies.size());
  const Tensor<float> turns = ops_.buffers.turns.As(rows, 2 * pairs);
  if (pairs == 0) return turns;
  const auto index = static_cast<int>(
      std::ranges::find_if(computed_,
                           [&](const Angles& it) {
                             return it.turning == turning && *it.rope == rope;
                           }) -
      computed_.begin());
  const auto fill = [&](int position, float* row) {
    for (int i = 0; i < pairs; ++i) {
      const double angle =
          Angle(position + turning.shift, Frequency(rope, i, position));
      row[i] = static_cast<float>(std::cos(angle)) * rope.amplitude;
      row[pairs + i] =
          static_cast<float>(std::sin(turning.backwards ? -angle : angle)) *
          rope.amplitude;
    }
  };
  if (index == std::ssize(computed_))
    computed_.push_back({&rope, turning, Compute(turns, fill)});
  if (std::exchange(uploaded_, index) != index)
    Upload(computed_[index].turns, turns);
  return turns;
}

void Positions::Sharpen(const QueryTemperature& temperature,
                        Tensor<float> queries) {
  if (temperature.length == 0) return;
  const Tensor<float> factors = ops_.buffers.narrow.As(queries.rows, 1);
  const auto fill = [&](int position, float* row) {
    const int lengths = (position + temperature.offset) / temperature.length;
    *row = static_cast<float>(1 + temperature.scale * std::log1p(lengths));
  };
  Upload(Compute(factors, fill), factors);
  ops_.stream.Gate(GateKind::kPlain, factors, queries);
}

}  // namespace amoeba
