#include "model/families/common/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/parts.h"

namespace amoeba {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double ReadTheta(Settings& settings, std::string_view key, double fallback) {
  const double theta = settings.Positive(key, fallback);
  if (theta > 1) return theta;
  settings.Reject(key, absl::StrCat("is ", theta, ", but must exceed 1"));
  return fallback;
}

// Positions per radian. Computed in double so that every libm gives one float.
float Period(double theta, int pair, int rotated) {
  const float exponent =
      static_cast<float>(2 * pair) / static_cast<float>(rotated);
  return static_cast<float>(
      std::pow(double{static_cast<float>(theta)}, double{exponent}));
}

RopeSpec Linear(double theta, int rotated, double factor) {
  RopeSpec rope;
  for (int pair = 0; pair < rotated / 2; ++pair) {
    rope.frequencies.push_back(1 / Period(theta, pair, rotated) /
                               static_cast<float>(factor));
  }
  return rope;
}

// Pairs that turn fewer than `slow_turns` times within the original length are
// slowed by `factor`, those above `fast_turns` are kept, and the rest blended.
struct Stretch {
  double factor;
  int original_length;
  double slow_turns;
  double fast_turns;
};

RopeSpec Llama3(double theta, int rotated, const Stretch& stretch) {
  const auto factor = static_cast<float>(stretch.factor);
  RopeSpec rope = Linear(theta, rotated, 1);
  for (float& frequency : rope.frequencies) {
    const float turns = static_cast<float>(stretch.original_length) /
                        (static_cast<float>(kTurn) / frequency);
    if (turns <= stretch.slow_turns) {
      frequency /= factor;
    } else if (turns < stretch.fast_turns) {
      const float kept =
          (turns - static_cast<float>(stretch.slow_turns)) /
          static_cast<float>(stretch.fast_turns - stretch.slow_turns);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return rope;
}

void Lengthen(int& max_positions, double length) {
  max_positions = static_cast<int>(
      std::clamp<double>(length, max_positions, kMaxPositions));
}

RopeSpec Yarn(double theta, int rotated, const Stretch& stretch, bool truncate,
              double amplitude, int& max_positions) {
  Lengthen(max_positions, stretch.original_length * stretch.factor);
  const auto pair_with = [&](double turns) {
    return rotated * std::log(stretch.original_length / (turns * kTurn)) /
           (2 * std::log(theta));
  };
  double first = pair_with(stretch.fast_turns);
  double last = pair_with(stretch.slow_turns);
  first = std::max(truncate ? std::floor(first) : first, 0.0);
  last = std::min(truncate ? std::ceil(last) : last, rotated - 1.0);
  const auto span = static_cast<float>(last == first ? 0.001 : last - first);

  RopeSpec rope;
  rope.amplitude = static_cast<float>(amplitude);
  for (int pair = 0; pair < rotated / 2; ++pair) {
    const float period = Period(theta, pair, rotated);
    const float ramp =
        (static_cast<float>(pair) - static_cast<float>(first)) / span;
    const float kept = 1 - std::clamp(ramp, 0.0f, 1.0f);
    const float slowed = 1 / (static_cast<float>(stretch.factor) * period);
    rope.frequencies.push_back(slowed * (1 - kept) + 1 / period * kept);
  }
  return rope;
}

// The prefix of the keys that describe a config's scaling.
std::string RopeSection(const Settings& config) {
  return config.Has("rope_scaling") ? "rope_scaling." : "rope_parameters.";
}

std::string KindKey(const Settings& config, const std::string& section) {
  return section + (config.Has(section + "rope_type") ? "rope_type" : "type");
}

}  // namespace

double YarnAmplitude(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

RopeSpec PlainRope(Settings& settings, std::string_view theta_key,
                   double default_theta, int rotated) {
  return Linear(ReadTheta(settings, theta_key, default_theta), rotated, 1);
}

std::string RopeSectionOf(const Settings& config, std::string_view kind,
                          std::string_view otherwise) {
  const std::string own = absl::StrCat("rope_parameters.", kind);
  return config.Has(own) ? own + "." : std::string(otherwise);
}

double MagnitudeFromConfig(Settings& config) {
  const std::string section = RopeSection(config);
  if (config.Name(KindKey(config, section), "default") == "default" ||
      !config.IsSet(section + "mscale_all_dim")) {
    return 1;
  }
  return YarnAmplitude(config.Positive(section + "factor"),
                       config.Positive(section + "mscale_all_dim"));
}

RopeSpec RopeFromConfig(Settings& config, int head_dim,
                        const RopeDefaults& defaults, int& max_positions) {
  const bool own = !defaults.section.empty();
  const std::string section = own ? defaults.section : RopeSection(config);
  // The key within the section if it is there, and otherwise `other`.
  const auto key_or = [&](const char* key, const std::string& other) {
    return own || config.Has(section + key) ? section + key : other;
  };

  const std::string partial =
      key_or("partial_rotary_factor", "partial_rotary_factor");
  const double share =
      config.Positive(partial, defaults.rotated_share.value_or(1));
  const auto rotated = static_cast<int>(head_dim * std::min(share, 1.0));
  if (share != 1 && !defaults.rotated_share) {
    config.Refuse(partial, "rotating only part of each head");
  } else if (share > 1 || rotated % 2 != 0) {
    config.Reject(partial, absl::StrCat("is ", share,
                                        ", but must leave whole pairs of the ",
                                        head_dim, " values of a head"));
  }
  for (const char* layers :
       {"full_attention", "sliding_attention", "linear_attention"}) {
    if (config.Has(section + layers)) {
      config.Refuse(section + layers, "a rope for each kind of layer");
    }
  }
  const double theta =
      ReadTheta(config, key_or("rope_theta", "rope_theta"), defaults.theta);
  const std::string kind_key = KindKey(config, section);
  const std::string kind = config.Name(kind_key, "default");
  if (kind == "default") return Linear(theta, rotated, 1);
  if (kind == "proportional") {
    RopeSpec rope =
        Linear(theta, head_dim, config.Positive(section + "factor", 1));
    std::fill(rope.frequencies.begin() + rotated / 2, rope.frequencies.end(),
              0.0f);
    return rope;
  }
  if (kind == "linear") {
    return Linear(theta, rotated, config.Positive(section + "factor"));
  }
  if (kind == "dynamic") {
    const double factor = config.Positive(section + "factor");
    if (rotated <= 2) config.Refuse(kind_key, "dynamic rope on a single pair");
    RopeSpec rope = Linear(theta, rotated, 1);
    rope.dynamic_from = max_positions;
    rope.dynamic_factor = static_cast<float>(factor);
    Lengthen(max_positions, max_positions * factor);
    return rope;
  }

  const std::string length_key = "original_max_position_embeddings";
  const int original_length =
      config.Count(config.Has(length_key) ? length_key : section + length_key,
                   kMaxPositions, max_positions);
  if (kind == "llama3") {
    return Llama3(
        theta, rotated,
        {.factor = config.Positive(section + "factor"),
         .original_length = original_length,
         .slow_turns = config.Positive(section + "low_freq_factor"),
         .fast_turns = config.Positive(section + "high_freq_factor")});
  }
  if (kind == "yarn") {
    const double factor =
        config.Positive(section + "factor",
                        static_cast<double>(max_positions) / original_length);
    double amplitude = YarnAmplitude(factor);
    if (config.IsSet(section + "mscale") &&
        config.IsSet(section + "mscale_all_dim")) {
      amplitude =
          YarnAmplitude(factor, config.Positive(section + "mscale")) /
          YarnAmplitude(factor, config.Positive(section + "mscale_all_dim"));
    }
    return Yarn(theta, rotated,
                {.factor = factor,
                 .original_length = original_length,
                 .slow_turns = config.Positive(section + "beta_slow", 1),
                 .fast_turns = config.Positive(section + "beta_fast", 32)},
                config.Flag(section + "truncate", true),
                config.Positive(section + "attention_factor",
                                defaults.yarn_amplitude.value_or(amplitude)),
                max_positions);
  }
  config.Refuse(kind_key, absl::StrCat("the rope kind \"", kind, "\""));
  return {};
}

RopeSpec RopeFromGguf(Settings& metadata, int head_dim, int& max_positions,
                      bool default_truncate, std::string_view theta_key) {
  const int rotated =
      metadata.Count("rope.dimension_count", head_dim, head_dim);
  if (rotated % 2 != 0) {
    metadata.Reject("rope.dimension_count",
                    absl::StrCat("is ", rotated, ", but must be even"));
  }
  for (const char* key :
       {"rope.scaling.attn_factor", "rope.scaling.yarn_ext_factor"}) {
    if (metadata.Positive(key, 1) != 1) {
      metadata.Refuse(key, "this variant of rope");
    }
  }

  const double theta = ReadTheta(metadata, theta_key, 10000);
  double factor = 1;
  for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
    if (metadata.IsSet(key)) factor = metadata.Positive(key);
  }
  const std::string kind = metadata.Name("rope.scaling.type", "linear");
  if (kind == "none") return Linear(theta, rotated, 1);
  if (kind == "linear") return Linear(theta, rotated, factor);
  if (kind == "yarn") {
    // The converter writes a config's attention_factor here, but also its
    // attn_factor, which transformers and llama.cpp ignore. That one damps, and
    // an amplitude for a longer context exceeds 1.
    const double amplitude =
        metadata.Positive("rope.scaling.yarn_attn_factor", 1);
    return Yarn(
        theta, rotated,
        {.factor = factor,
         .original_length =
             metadata.Count("rope.scaling.original_context_length",
                            kMaxPositions, max_positions),
         .slow_turns = metadata.Positive("rope.scaling.yarn_beta_slow", 1),
         .fast_turns = metadata.Positive("rope.scaling.yarn_beta_fast", 32)},
        metadata.Flag("rope.scaling.yarn_truncate", default_truncate),
        amplitude > 1 ? amplitude : YarnAmplitude(factor), max_positions);
  }
  metadata.Refuse("rope.scaling.type",
                  absl::StrCat("the rope kind \"", kind, "\""));
  return {};
}

}  // namespace amoeba
