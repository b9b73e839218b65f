#include "worker/layers/positions.h"

#include <cmath>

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
  uploaded_ = nullptr;
}

template <typename Fill>
void Positions::Upload(Tensor<float> to, const Fill& fill) {
  host_.assign(to.size(), 0.0f);
  const Tensor<float> host = {host_.data(), to.rows, to.cols};
  for (const SequenceRows& sequence : batch_) {
    for (int i = 0; i < sequence.rows; ++i) {
      fill(sequence.first_position + i, host.Row(sequence.first_row + i));
    }
  }
  ops_.stream.Upload(std::as_bytes(std::span(host_)), to.data);
}

void Positions::AddSinusoids(Tensor<float> x) {
  if (!ops_.model.sinusoid_offset) return;
  const int half = x.cols / 2;
  std::vector<float> frequencies(half);
  for (int i = 0; i < half; ++i) {
    frequencies[i] = static_cast<float>(std::pow(1e4, -i / (half - 1.0)));
  }
  const Tensor<float> waves = ops_.buffers.normed.Rows(0, x.rows);
  Upload(waves, [&](int position, float* row) {
    for (int i = 0; i < half; ++i) {
      const double angle =
          Angle(position + *ops_.model.sinusoid_offset, frequencies[i]);
      row[i] = static_cast<float>(std::sin(angle));
      row[half + i] = static_cast<float>(std::cos(angle));
    }
  });
  ops_.stream.AddScaled(waves, 1, x);
}

Tensor<const float> Positions::Turns(const RopeSpec& rope, int rows) {
  const int pairs = static_cast<int>(rope.frequencies.size());
  const Tensor<float> turns = ops_.buffers.turns.As(rows, 2 * pairs);
  if (pairs > 0 && (uploaded_ == nullptr || *uploaded_ != rope)) {
    Upload(turns, [&](int position, float* row) {
      for (int i = 0; i < pairs; ++i) {
        const double angle = Angle(position, Frequency(rope, i, position));
        row[i] = static_cast<float>(std::cos(angle)) * rope.amplitude;
        row[pairs + i] = static_cast<float>(std::sin(angle)) * rope.amplitude;
      }
    });
    uploaded_ = &rope;
  }
  return turns;
}

}  // namespace amoeba
