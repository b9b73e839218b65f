#include "coordinator/text/byte_level_schemes.h"

#include "absl/strings/str_split.h"
#include "coordinator/text/stages/decoders.h"
#include "coordinator/text/stages/normalizers.h"
#include "coordinator/text/stages/pre_tokenizers.h"

namespace amoeba {
namespace {

// The expressions are those that each family was trained with.

constexpr std::string_view kCl100k =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kQwen2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kO200k =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kKimi =
    R"(\p{Han}+|[^\r\n\p{L}\p{N}]?)"
    R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekV3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kDeepSeekCjk =
    R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";

// Cased letters, as an old version of Unicode listed them.
constexpr std::string_view kDeepSeekLetters =
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA})"
    R"(\x{1BC}-\x{1BF}\x{1C4}-\x{293}\x{295}-\x{2AF}\x{370}-\x{373}\x{376})"
    R"(\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A}\x{38C})"
    R"(\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F})"
    R"(\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD})"
    R"(\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77})"
    R"(\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45})"
    R"(\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D})"
    R"(\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE})"
    R"(\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB})"
    R"(\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}\x{2102}\x{2107})"
    R"(\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128})"
    R"(\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F})"
    R"(\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B})"
    R"(\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D})"
    R"(\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E})"
    R"(\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A})"
    R"(\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3})"
    R"(\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2})"
    R"(\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";

constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F})"
    R"(\x{3000}-\x{3002}]+)";

// The look-behind keeps a long run of spaces from being read once per space.
constexpr std::string_view kTrailingWhitespace = R"((?<!\s)\s++\z)";

constexpr ByteLevelScheme kSchemes[] = {
    {"gpt-2 phi-2 gigachat exaone4", {kGpt2Regex}},
    {.names = "olmo mpt", .regexes = {kGpt2Regex}, .nfc = true},
    {"refact starcoder smollm codeshell command-r exaone",
     {R"(\p{N})", kGpt2Regex}},
    {.names = "llama-bpe llama3 llama-v3 lfm2",
     .regexes = {kCl100k},
     .ignore_merges = true,
     .add_bos = true},
    {"dbrx smaug-bpe chatglm-bpe", {kCl100k}},
    {.names = "glm4 glm5", .regexes = {kCl100k}, .ignore_merges = true},
    {.names = "qwen2 deepseek-r1-qwen", .regexes = {kQwen2}, .nfc = true},
    {.names = "qwen35", .regexes = {kQwen35}, .nfc = true},
    {"stablelm2 hunyuan grok-2", {kQwen2}},
    {.names = "tekken pixtral",
     .regexes = {kTekken},
     .ignore_merges = true,
     .add_bos = true},
    {"gpt-4o llama4 minimax-m2", {kO200k}},
    {.names = "kimi-k2", .regexes = {kKimi}, .ignore_merges = true},
    {"deepseek-llm",
     {R"([\r\n])", kDeepSeekLetters, kDeepSeekPunctuation, kTrailingWhitespace,
      kDeepSeekCjk, R"(\p{N}+)"}},
    {"deepseek-coder",
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, R"(\p{N})"}},
    {"deepseek-v3 joyai-llm",
     {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
      kDeepSeekV3}},
    // What llama.cpp does for files from before the key existed.
    {"default", {R"([\p{P}$+<=>^~|]+)", kGpt2Regex, R"(\p{N}+)", "[0-9]{3}"}},
};

}  // namespace

const ByteLevelScheme* FindByteLevelScheme(std::string_view name) {
  for (const ByteLevelScheme& scheme : kSchemes) {
    for (const std::string_view known : absl::StrSplit(scheme.names, ' ')) {
      if (known == name) return &scheme;
    }
  }
  return nullptr;
}

void ApplyScheme(const ByteLevelScheme& scheme, bool add_prefix_space,
                 Pipeline& pipeline) {
  if (scheme.nfc) pipeline.normalizers = {UnicodeNormalizer(UnicodeForm::kNfc)};
  if (add_prefix_space) pipeline.pre_tokenizers = {PrefixSpacePreTokenizer()};
  for (const std::string_view regex : scheme.regexes) {
    if (regex.empty()) break;
    pipeline.pre_tokenizers.push_back(
        SplitPreTokenizer(Pattern::Builtin(regex)));
  }
  pipeline.pre_tokenizers.push_back(ByteLevelPreTokenizer());
  pipeline.decoder = {ByteLevelDecoder()};
}

}  // namespace amoeba
