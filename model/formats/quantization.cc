#include "model/formats/quantization.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "model/formats/json_settings.h"
#include "model/formats/settings.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

struct SideFile {
  const char* name;
  // What it stands for if it names no scheme. ModelOpt's file then describes
  // only a KV cache.
  std::string_view usual_scheme;
};

constexpr SideFile kSideFiles[] = {
    {"hf_quant_config.json", ""},
    {"quantization_config.json", "unnamed"},
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
};

// The scheme that the keys after `prefix` describe, such as "modelopt NVFP4".
std::string SchemeOf(Settings& settings, const std::string& prefix,
                     std::string_view fallback) {
  std::vector<std::string> words = {settings.Name(prefix + "quant_method", ""),
                                    settings.Name(prefix + "quant_algo", "")};
  std::erase(words, "");
  return words.empty() ? std::string(fallback) : absl::StrJoin(words, " ");
}

// The way out leaves out FP8 and MXFP4, which a refused scheme may also hold.
std::string Unsupported(std::string_view scheme) {
  return absl::StrCat("names the quantisation \"", scheme,
                      "\", which is not supported. Use the unquantised model, "
                      "or a GGUF copy in Q8_0 or Q4_K.");
}

ScaleBlock ReadFp8(Settings& config, const std::string& prefix) {
  const std::string format = prefix + "fmt";
  if (const std::string name = config.Name(format, "e4m3");
      name != "e4m3" && name != "float8_e4m3fn") {
    config.Refuse(format, absl::StrCat("the FP8 format \"", name, "\""));
  }
  const std::string block = prefix + "weight_block_size";
  if (!config.Has(block)) config.Refuse(block, "FP8 without blocks");
  constexpr int kMaxSide = 1 << 16;
  return {config.Count(block + ".0", kMaxSide),
          config.Count(block + ".1", kMaxSide)};
}

// Leaves `found` as it is if the keys after `section` state no scheme.
void ReadSection(Settings& config, const std::string& section,
                 Quantization& found) {
  // The first is MLX's, and the second that of early compressed-tensors.
  if (config.Has(section + "quantization.bits")) {
    config.Reject(section + "quantization", Unsupported("MLX"));
  }
  if (config.Has(section + "compression_config.config_groups")) {
    config.Reject(section + "compression_config",
                  Unsupported("compressed-tensors"));
  }
  const std::string key = section + "quantization_config";
  if (!config.Has(key)) return;
  found.method = config.Name(key + ".quant_method", "");
  if (found.method == "fp8") {
    found.fp8_block = ReadFp8(config, key + ".");
  } else if (found.method != "mxfp4") {
    config.Reject(key, Unsupported(SchemeOf(config, key + ".", "unnamed")));
  }
}

// The file may repeat `method`, which the config has.
absl::Status CheckSideFile(const fs::path& folder, const SideFile& file,
                           std::string_view method) {
  const fs::path path = folder / file.name;
  const absl::StatusOr<Json> json = ReadJsonFile(path);
  if (absl::IsNotFound(json.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(json.status());
  Settings settings = SettingsOf(*json, path, "quantization");
  const std::string scheme = SchemeOf(settings, "", file.usual_scheme);
  ABSL_RETURN_IF_ERROR(settings.status());
  if (scheme.empty() ||
      (!method.empty() && absl::StrContainsIgnoreCase(scheme, method))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(path.string(), " ", Unsupported(scheme),
                   " If the weights are not quantised, remove this file."));
}

}  // namespace

absl::StatusOr<Quantization> ReadQuantization(const fs::path& folder,
                                              const Json& config) {
  Settings settings = SettingsOf(config, folder / "config.json");
  Quantization found;
  for (const char* section : {"", "text_config."}) {
    ReadSection(settings, section, found);
  }
  ABSL_RETURN_IF_ERROR(settings.status());
  for (const SideFile& file : kSideFiles) {
    ABSL_RETURN_IF_ERROR(CheckSideFile(folder, file, found.method));
  }
  return found;
}

}  // namespace amoeba
