#include "coordinator/generation/checkpoint_defaults.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/sampling_params.h"
#include "coordinator/generation/check_ranges.h"
#include "model/formats/find_gguf.h"
#include "model/formats/gguf_file.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxQuotedBytes = 100;

// What no sampler here does, each with the value at which it is off.
constexpr std::pair<const char*, double> kUnsupported[] = {
    {"num_beams", 1},
    {"typical_p", 1},
    {"top_h", 0},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"penalty_alpha", 0},
    {"guidance_scale", 1},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"bad_words_ids", 0},
    {"begin_suppress_tokens", 0},
    {"sequence_bias", 0},
    {"forced_eos_token_id", -1},
    {"exponential_decay_length_penalty", 0},
    {"mirostat", 0},
    {"xtc_probability", 0}};

// Under the names that transformers has for them.
absl::StatusOr<Json> ReadGguf(const fs::path& path) {
  constexpr std::pair<const char*, const char*> kNames[] = {
      {"temp", "temperature"},
      {"top_k", "top_k"},
      {"top_p", "top_p"},
      {"min_p", "min_p"},
      {"penalty_repeat", "repetition_penalty"},
      {"penalty_present", "presence_penalty"},
      {"penalty_freq", "frequency_penalty"},
      {"penalty_last_n", "repeat_last_n"},
      {"mirostat", "mirostat"},
      {"xtc_probability", "xtc_probability"}};
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  const bool penalizes =
      file.Float("general.sampling.penalty_last_n").value_or(1) != 0;
  Json settings = Json::object();
  for (const auto& [own, name] : kNames) {
    const std::string key = absl::StrCat("general.sampling.", own);
    if (!file.Has(key) || (!penalizes && key.find("penalty") != key.npos)) {
      continue;
    }
    const absl::StatusOr<double> number = file.Float(key);
    settings[name] = number.ok() ? Json(*number) : Json("not a number");
  }
  if (const auto ids = file.Ints("tokenizer.ggml.suppress_tokens"); ids.ok()) {
    settings["suppress_tokens"] = *ids;
  }
  return settings;
}

// Without a generation_config.json, transformers looks into the model's config.
Json FromModelConfig(Json config) {
  if (!config.is_object()) return config;
  const Json nested = config.value("text_config", Json());
  for (const auto& [key, value] : nested.items()) {
    if (config[key].is_null()) config[key] = value;
  }
  // Older releases wrote out their own defaults, which nobody chose.
  const Json usual = {{"do_sample", false}, {"top_k", 50}, {"max_length", 20}};
  for (const auto& [key, value] : usual.items()) {
    if (config.value(key, Json()) == value) config.erase(key);
  }
  return config;
}

std::optional<int> ToInteger(const Json& value, int least) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::floor(number) || number < least) return std::nullopt;
  return static_cast<int>(
      std::min<double>(number, std::numeric_limits<int>::max()));
}

std::string Show(const Json& value) {
  if (value.is_number_float()) return absl::StrCat(value.get<double>());
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true,
                                      Json::error_handler_t::replace);
  return absl::StrCat(std::string_view(text).substr(0, kMaxQuotedBytes),
                      text.size() > kMaxQuotedBytes ? "..." : "");
}

class Reader {
 public:
  explicit Reader(const Json& settings) : settings_(settings) {}

  CheckpointDefaults Read(const std::string& file) && {
    ReadSampling();
    ReadEnds();
    Apply("suppress_tokens", [](const Json& list, CheckpointDefaults& to) {
      for (const Json& id : list) {
        to.suppressed_tokens.push_back(ToInteger(id, 0).value_or(-1));
      }
      return list.size() <= kMaxLogitBiases &&
             std::ranges::count(to.suppressed_tokens, -1) == 0;
    });
    for (const auto& [key, off] : kUnsupported) {
      if (const Json* value = Find(key); value != nullptr && *value != off) {
        ignored_.push_back(
            absl::StrCat(key, " ", Show(*value), " (not supported)"));
      }
    }
    Report("Request defaults from ", file, applied_);
    Report("Not applied from ", file, ignored_);
    return std::move(defaults_);
  }

 private:
  // Returns whether the value is valid, as far as `CheckRanges` does not tell.
  using Setter = absl::FunctionRef<bool(const Json&, CheckpointDefaults&)>;

  void ReadSampling() {
    const Json* samples = Find("do_sample");
    const bool is_greedy = samples != nullptr && *samples == false;
    if (is_greedy) {
      defaults_.params.sampling.temperature = 0;
      applied_.emplace_back("temperature 0 (do_sample is false)");
    }
#define AMOEBA_APPLY(type, name, ...)                         \
  if (!is_greedy || std::string_view(#name) != "temperature") \
    ApplyNumber(#name, &SamplingParams::name);
    AMOEBA_SAMPLING_PARAMS(AMOEBA_APPLY)
#undef AMOEBA_APPLY
    Apply("repeat_last_n", [](const Json& value, CheckpointDefaults& to) {
      const std::optional<int> count = ToInteger(value, -1);
      to.params.penalty_window = std::max(count.value_or(0), 0);
      return count.has_value();
    });
  }

  void ApplyNumber(const char* key, float SamplingParams::* member) {
    Apply(key, [member](const Json& value, CheckpointDefaults& to) {
      if (value.is_number()) to.params.sampling.*member = value.get<float>();
      return value.is_number();
    });
  }

  // vLLM and llama.cpp turn a count off with -1.
  void ApplyNumber(const char* key, int32_t SamplingParams::* member) {
    Apply(key, [member](const Json& value, CheckpointDefaults& to) {
      const std::optional<int> count = ToInteger(value, -1);
      to.params.sampling.*member = std::max(count.value_or(0), 0);
      return count.has_value();
    });
  }

  void ReadEnds() {
    Apply("max_new_tokens", [](const Json& value, CheckpointDefaults& to) {
      return (to.params.max_new_tokens = ToInteger(value, 1)).has_value();
    });
    Apply("min_new_tokens", [](const Json& value, CheckpointDefaults& to) {
      return (to.params.min_new_tokens = ToInteger(value, 0)).has_value();
    });
    if (!defaults_.params.max_new_tokens) {
      Apply("max_length", [](const Json& value, CheckpointDefaults& to) {
        return (to.max_length = ToInteger(value, 1).value_or(0)) > 0;
      });
    }
    Apply("min_length", [](const Json& value, CheckpointDefaults& to) {
      return (to.min_length = ToInteger(value, 0).value_or(-1)) >= 0;
    });
    Apply("max_time", [](const Json& value, CheckpointDefaults& to) {
      if (value.is_number()) to.params.max_seconds = value.get<double>();
      return to.params.max_seconds > 0;
    });
    Apply("stop_strings", [](const Json& stops, CheckpointDefaults& to) {
      // Iterating over a string gives that string.
      for (const Json& stop : stops) {
        const std::string& text = to.params.end_strings.emplace_back(
            stop.is_string() ? stop.get<std::string>() : "");
        if (text.empty() || text.size() > kMaxStopStringBytes) return false;
      }
      return stops.size() <= kMaxStopStrings;
    });
  }

  // Null for a setting that is absent, null or an empty list.
  const Json* Find(const char* key) const {
    const auto found = settings_.find(key);
    return found == settings_.end() || found->empty() ? nullptr : &*found;
  }

  void Apply(const char* key, Setter set) {
    const Json* value = Find(key);
    if (value == nullptr) return;
    CheckpointDefaults changed = defaults_;
    if (set(*value, changed) && CheckRanges(changed.params).ok()) {
      defaults_ = std::move(changed);
      applied_.push_back(absl::StrCat(key, " ", Show(*value)));
    } else {
      ignored_.push_back(absl::StrCat(key, " ", Show(*value), " (invalid)"));
    }
  }

  void Report(std::string_view title, const std::string& file,
              const std::vector<std::string>& items) {
    if (items.empty()) return;
    absl::StrAppend(&defaults_.report, title, file, ": ",
                    absl::StrJoin(items, ", "), "\n");
  }

  const Json& settings_;
  CheckpointDefaults defaults_;
  std::vector<std::string> applied_;
  std::vector<std::string> ignored_;
};

}  // namespace

absl::StatusOr<CheckpointDefaults> LoadCheckpointDefaults(
    const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> gguf, FindGguf(path));
  fs::path file = gguf.value_or(path / "generation_config.json");
  absl::StatusOr<Json> settings = gguf ? ReadGguf(file) : ReadJsonFile(file);
  if (!gguf && absl::IsNotFound(settings.status())) {
    file = path / "config.json";
    ABSL_ASSIGN_OR_RETURN(Json config, ReadJsonFile(file));
    settings = FromModelConfig(std::move(config));
  }
  ABSL_RETURN_IF_ERROR(settings.status());
  return Reader(*settings).Read(file.filename().string());
}

}  // namespace amoeba
