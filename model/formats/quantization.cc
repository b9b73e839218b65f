#include "model/formats/quantization.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "model/formats/json_settings.h"
#include "model/formats/settings.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using Codes = QuantParts::Codes;
using Scales = QuantParts::Scales;

constexpr int kWholeRow = 1 << 20;
constexpr QuantParts kFp8 = {.scale_cols = kWholeRow};
constexpr QuantParts kNvfp4 = {Codes::kFp4, Scales::kE4M3, 16};
constexpr QuantParts kMxfp4 = {Codes::kFp4, Scales::kE8M0, 32};
constexpr QuantParts kMxfp8 = {.scale_type = Scales::kE8M0,
                               .scale_cols = 32,
                               .widened = WeightType::kBF16};
constexpr Plane kPresent = {.file = 0};

// Each with the method that it stands for if it names none.
constexpr std::pair<const char*, const char*> kSideFiles[] = {
    {"hf_quant_config.json", "modelopt"},
    {"quantization_config.json", "unnamed"},
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
};

// Null if there is none.
const Json& Member(const Json& object, std::string_view key) {
  static const Json& none = *new Json();
  const auto found = object.find(key);
  return found != object.end() ? *found : none;
}

ModuleList RoutedExperts() {
  ModuleList modules;
  modules.Add("*.experts");
  return modules;
}

// Reads one object of settings, whose keys start with `prefix`.
class SchemeReader {
 public:
  SchemeReader(Settings& settings, std::string prefix, const Json& json,
               Scales floats, Quantization& out)
      : settings_(settings),
        prefix_(std::move(prefix)),
        json_(json),
        floats_(floats),
        out_(out) {}

  void Read(std::string_view usual_method) {
    const std::string method =
        Name("quant_method", Has("quant_algo") ? "modelopt" : usual_method);
    for (const char* key : {"ignore", "exclude_modules", "ignored_layers",
                            "modules_to_not_convert"}) {
      out_.ignored.AddAll(Member(json_, key));
    }
    if (method == "fp8" || method == "fbgemm_fp8") {
      ReadFp8();
    } else if (method == "mxfp8") {
      out_.layout = {.block_rows = 1, .block_cols = 32};
      out_.rules.push_back({kMxfp8});
    } else if (method == "mxfp4") {
      out_.rules.push_back({kMxfp4, RoutedExperts()});
    } else if (method == "modelopt") {
      ReadModelOpt();
    } else if (method == "compressed-tensors") {
      ReadCompressedTensors();
    } else if (method == "gptq") {
      ReadGptq();
    } else if (method == "awq") {
      ReadAwq();
    } else {
      Refuse("quant_method", absl::StrCat("\"", method, "\""));
    }
  }

 private:
  void ReadFp8() {
    if (const std::string name = Name("fmt", "e4m3");
        name != "e4m3" && name != "float8_e4m3fn") {
      Refuse("fmt", absl::StrCat("the FP8 format \"", name, "\""));
    }
    QuantParts parts = kFp8;
    if (Has("weight_block_size")) {
      parts.scale_cols = ReadBlock("weight_block_size");
      parts.widened = WeightType::kF16;
    }
    out_.rules.push_back({parts});
  }

  // Returns its columns.
  int ReadBlock(const std::string& key) {
    constexpr int kMaxSide = 1 << 16;
    out_.layout.block_rows = settings_.Count(prefix_ + key + ".0", kMaxSide);
    return out_.layout.block_cols =
               settings_.Count(prefix_ + key + ".1", kMaxSide);
  }

  // A size of -1 stands for whole rows.
  int ReadGroup(const std::string& key) {
    if (settings_.Number(prefix_ + key, -1) == -1) return kWholeRow;
    out_.layout.block_rows = 1;
    return out_.layout.block_cols = settings_.Count(prefix_ + key, kWholeRow);
  }

  QuantParts ModelOptParts(const std::string& algorithm) {
    if (algorithm == "nvfp4" || algorithm == "w4a16_nvfp4") return kNvfp4;
    if (algorithm == "mxfp4") return kMxfp4;
    if (algorithm == "mxfp8") return kMxfp8;
    if (algorithm != "fp8" && algorithm != "fp8_per_channel_per_token" &&
        algorithm != "fp8_pb_wo") {
      Refuse("quant_algo",
             absl::StrCat("ModelOpt's \"", absl::AsciiStrToUpper(algorithm),
                          "\""));
    }
    return kFp8;
  }

  // Without an algorithm, it describes only a KV cache.
  void ReadModelOpt() {
    const std::string algorithm = Name("quant_algo", "");
    if (algorithm != "mixed_precision") {
      if (!algorithm.empty()) out_.rules.push_back({ModelOptParts(algorithm)});
      return;
    }
    std::map<std::string, ModuleList> by_algorithm;
    for (const auto& [module, layer] :
         Member(json_, "quantized_layers").items()) {
      by_algorithm[absl::AsciiStrToLower(
                       SettingsOf(layer, "").Name("quant_algo", ""))]
          .Add(module);
    }
    for (auto& [own, modules] : by_algorithm) {
      out_.rules.push_back({ModelOptParts(own), std::move(modules)});
    }
  }

  void ReadCompressedTensors() {
    if (Name("sparsity_config.format", "dense") != "dense")
      Refuse("sparsity_config", "sparse storage");
    if (Has("transform_config"))
      Refuse("transform_config", "a rotation of the weights");
    if (Name("format", "") == "marlin-24") Refuse("format", "\"marlin-24\"");
    std::vector<Quantization::Rule> general;
    for (const auto& [name, group] : Member(json_, "config_groups").items()) {
      if (Member(group, "weights").is_null()) continue;
      Quantization::Rule rule = {
          CompressedParts("config_groups." + name + ".weights.")};
      const Json& targets = Member(group, "targets");
      if (std::ranges::find(targets, "Linear") == targets.end())
        rule.modules.emplace().AddAll(targets);
      (rule.modules ? out_.rules : general).push_back(std::move(rule));
    }
    out_.rules.insert(out_.rules.end(), general.begin(), general.end());
  }

  QuantParts CompressedParts(const std::string& keys) {
    const int bits = settings_.Count(prefix_ + keys + "num_bits", 32, 8);
    const bool symmetric = settings_.Flag(prefix_ + keys + "symmetric", true);
    if (bits != 4 && (bits != 8 || !symmetric)) {
      Refuse(keys + "num_bits", absl::StrCat(symmetric ? "" : "asymmetric ",
                                             bits, "-bit weights"));
    }
    const Json::json_pointer order(
        "/" + absl::StrReplaceAll(keys, {{".", "/"}}) + "actorder");
    if (json_.contains(order) &&
        (json_[order] == true || json_[order] == "group" ||
         json_[order] == "dynamic")) {
      Refuse(keys + "actorder", "groups in the order of the activations");
    }
    const int cols = Has(keys + "block_structure")
                         ? ReadBlock(keys + "block_structure")
                         : ReadGroup(keys + "group_size");
    if (Name(keys + "type", "int") == "int") {
      return {.codes = bits == 4 ? Codes::kInt4 : Codes::kInt8,
              .scale_type = floats_,
              .scale_cols = cols,
              .zeros = symmetric ? Plane() : kPresent};
    }
    if (bits == 4) return cols == 16 ? kNvfp4 : kMxfp4;
    return cols == 32 ? kMxfp8 : QuantParts{.scale_cols = cols};
  }

  void ReadGptq() {
    const int bits = settings_.Count(prefix_ + "bits", 32);
    const bool symmetric = settings_.Flag(prefix_ + "sym", true);
    if (bits != 4 && (bits != 8 || !symmetric)) {
      Refuse("bits", absl::StrCat("GPTQ with ", symmetric ? "" : "asymmetric ",
                                  bits, "-bit weights"));
    }
    const int cols = ReadGroup("group_size");
    if (settings_.Flag(prefix_ + "desc_act", false) && cols != kWholeRow &&
        !settings_.Flag(prefix_ + "static_groups", false)) {
      Refuse("desc_act", "GPTQ with groups in the order of the activations");
    }
    const char* key = Has("checkpoint_format") ? "checkpoint_format" : "format";
    const std::string format = Name(key, "gptq");
    if (format != "gptq" && format != "gptq_v2")
      Refuse(key, absl::StrCat("GPTQ packed as \"", format, "\""));
    out_.layout.packing =
        format == "gptq" ? QuantLayout::kGptq : QuantLayout::kGptqV2;
    for (const auto& [pattern, own] : Member(json_, "dynamic").items()) {
      if (pattern.starts_with("-:"))
        out_.ignored.Add("re:" + pattern.substr(2));
      if (own.contains("desc_act") || own.contains("sym"))
        Refuse("dynamic", "GPTQ with an order or a symmetry for each module");
    }
    out_.rules.push_back({{.codes = bits == 4 ? Codes::kGptq4 : Codes::kGptq8,
                           .scale_type = Scales::kF16,
                           .scale_cols = cols,
                           .zeros = kPresent}});
  }

  // The second name of a key is AutoAWQ's own.
  void ReadAwq() {
    const char* bits = Has("bits") ? "bits" : "w_bit";
    if (settings_.Count(prefix_ + bits, 32, 4) != 4)
      Refuse(bits, "AWQ with other than 4 bits");
    if (const std::string version = Name("version", "gemm");
        version != "gemm") {
      Refuse("version", absl::StrCat("AWQ packed as \"", version, "\""));
    }
    const int cols =
        ReadGroup(Has("group_size") ? "group_size" : "q_group_size");
    out_.layout.packing = QuantLayout::kAwq;
    out_.rules.push_back(
        {{.codes = Codes::kAwq4, .scale_cols = cols, .zeros = kPresent}});
  }

  bool Has(const std::string& key) const {
    return settings_.Has(prefix_ + key);
  }
  std::string Name(const std::string& key, std::string_view fallback) {
    return absl::AsciiStrToLower(settings_.Name(prefix_ + key, fallback));
  }
  void Refuse(const std::string& key, std::string_view scheme) {
    settings_.Reject(
        prefix_ + key,
        absl::StrCat("names a quantisation that is not supported: ", scheme,
                     ". Use the unquantised model, or a GGUF copy."));
  }

  Settings& settings_;
  const std::string prefix_;
  const Json& json_;
  const Scales floats_;  // Those of the model, which some scales share.
  Quantization& out_;
};

}  // namespace

std::optional<WeightType> Quantization::TypeOf(std::string_view name, int rows,
                                               int cols) const {
  const std::string_view module = absl::StripSuffix(name, ".weight");
  if (ignored.Has(module)) return std::nullopt;
  const bool routes = rows == 1 || module.ends_with(".gate") ||
                      absl::StrContains(module, ".router");
  for (const auto& [parts, modules] : rules) {
    if (modules ? modules->Has(module)
                : absl::StrContains(module, "layers.") && !routes) {
      return parts.JoinedType(cols);
    }
  }
  return std::nullopt;
}

absl::StatusOr<Quantization> ReadQuantization(const fs::path& folder,
                                              const Json& config) {
  Settings settings = SettingsOf(config, folder / "config.json");
  Quantization found;
  if (settings.Name("expert_dtype", "") == "fp4")
    found.rules.push_back({kMxfp4, RoutedExperts()});
  const Scales floats =
      settings.Name("dtype", settings.Name("torch_dtype", "")) == "float32"
          ? Scales::kF32
          : Scales::kBF16;
  bool stated = false;
  for (const std::string section : {"", "text_config."}) {
    if (settings.Has(section + "quantization.bits")) {
      settings.Refuse(section + "quantization", "the quantisation \"MLX\"");
    }
    // The second is the name in early compressed-tensors.
    for (const auto& [key, method] :
         {std::pair("quantization_config", "unnamed"),
          std::pair("compression_config", "compressed-tensors")}) {
      if (stated || !settings.Has(section + key)) continue;
      stated = true;
      SchemeReader(
          settings, section + key + ".",
          Member(section.empty() ? config : Member(config, "text_config"), key),
          floats, found)
          .Read(method);
    }
  }
  ABSL_RETURN_IF_ERROR(settings.status());

  for (const auto& [name, method] : kSideFiles) {
    const absl::StatusOr<Json> json = ReadJsonFile(folder / name);
    if (absl::IsNotFound(json.status())) continue;
    ABSL_RETURN_IF_ERROR(json.status());
    // One that only repeats the config must be supported all the same.
    Quantization repeated;
    Settings own = SettingsOf(*json, folder / name);
    const bool nested = json->contains("quantization");
    SchemeReader(own, nested ? "quantization." : "",
                 nested ? Member(*json, "quantization") : *json, floats,
                 found.rules.empty() ? found : repeated)
        .Read(method);
    ABSL_RETURN_IF_ERROR(own.status());
  }
  return found;
}

}  // namespace amoeba
