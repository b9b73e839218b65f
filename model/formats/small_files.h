// All that a Hugging Face folder needs but its weights, as fnmatch patterns.
#ifndef AMOEBA_MODEL_FORMATS_SMALL_FILES_H_
#define AMOEBA_MODEL_FORMATS_SMALL_FILES_H_

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace amoeba {

inline constexpr std::array kSettingsFiles = {
    "config.json",          "generation_config.json",
    "tokenizer.json",       "tokenizer_config.json",
    "added_tokens.json",    "special_tokens_map.json",
    "chat_template.jinja",  "additional_chat_templates/*.jinja",
    "chat_template.json",   "hf_quant_config.json",
    "quant_config.json",    "quantization_config.json",
    "quantize_config.json", "hadamard_packing.json",
    "adapter_config.json",
};
// Those of them that say how the weights are to be read.
inline constexpr std::array kConfigFiles = {
    "config.json",          "hf_quant_config.json",
    "quant_config.json",    "quantization_config.json",
    "quantize_config.json", "hadamard_packing.json",
    "adapter_config.json"};
// Needed only where there is no sound tokenizer.json.
inline constexpr std::array kOlderVocabularyFiles = {
    "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
    "vocab.json",      "merges.txt",   "tiktoken.model"};

bool MatchesAny(const std::string& file, std::span<const char* const> patterns);

// Those of both lists that `folder` has, as relative paths.
std::vector<std::string> SmallFilesIn(const std::filesystem::path& folder);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_SMALL_FILES_H_
