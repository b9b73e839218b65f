#include "coordinator/api/foreign_fields.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "base/sampling_params.h"

namespace amoeba {
namespace {

struct Rule {
  std::string_view neutral;  // A JSON list of the values that ask for nothing.
  std::string_view names;    // With spaces between them.
};

constexpr Rule kPromptRules[] = {
    {"[[]]", "documents messages tools functions images"},
    {"[false]", "continue_final_message"},
    {R"([""])", "chat_template system system_prompt prompt_embeds"},
    {"[]", "truncate_prompt_tokens reasoning thinking think enable_thinking"}};

#define AMOEBA_NAME(type, name, ...) #name " "
constexpr Rule kRules[] = {
    // Constrained output.
    {R"(["", {}, []])",
     "grammar grammar_string json_schema regex ebnf structured_outputs "
     "structural_tag guided_json guided_regex guided_choice guided_grammar "
     "format bad_words bad_words_ids banned_strings banned_tokens"},
    {R"([{"type": "text"}])", "response_format"},
    {"[]", "allowed_token_ids"},
    {R"(["none", "auto"])", "function_call tool_choice"},
    // Samplers.
    {"[1]",
     "typical_p typ_p typical tfs tfs_z guidance_scale num_beams "
     "encoder_repetition_penalty"},
    {"[0]",
     "top_a top_h mirostat mirostat_mode dynatemp_range dry_multiplier "
     "xtc_probability smoothing_factor epsilon_cutoff eta_cutoff penalty_alpha "
     "no_repeat_ngram_size n_indent"},
    {"[0, -1]", "top_n_sigma nsigma t_max_predict_ms"},
    {"[0, 1]", "min_keep"},
    {"[-1]",
     "adaptive_target thinking_token_budget thinking_budget_tokens "
     "reasoning_budget reasoning_budget_tokens"},
    {"[false]",
     "use_beam_search dynamic_temperature ban_eos_token watermarking"},
    {"[true]", "do_sample"},
    {"[[], {}]",
     "lora logits_processors repetition_detection vllm_xargs options"},
    // What the reply holds.
    {"[false]", "echo post_sampling_probs"},
    {"[0]", "n_probs top_logprobs"},
    {R"(["auto", "deepseek"])", "reasoning_format"},
    {R"(["medium"])", "verbosity"},
    {R"([["text"]])", "modalities"},
    {R"([""])", "suffix"},
    {"[]", "audio web_search_options logprob_token_ids"},
    // Those that another route, or another place in this one, would take.
    {"[1]", "n n_cmpl num_return_sequences best_of"},
    {"[[]]", "stop stop_strs stop_sequences stop_tokens stop_token_ids"},
    {"[]", AMOEBA_SAMPLING_PARAMS(AMOEBA_NAME) "seed"},
    {"[]",
     "logit_bias repeat_penalty max_tokens "
     "max_new_tokens max_completion_tokens n_predict min_tokens min_new_tokens "
     "ignore_eos skip_special_tokens add_special_tokens logprobs "
     "prompt_logprobs include_stop_str_in_output cache_prompt cache_salt "
     "source_language target_language generation_params"}};
#undef AMOEBA_NAME

void Refuse(const Field& object, std::span<const Rule> rules) {
  for (const Rule& rule : rules) {
    for (const std::string_view name : absl::StrSplit(rule.names, ' ')) {
      if (!object.HasUnread(name)) continue;
      const Field field = object[name];
      const OrderedJson neutral = ParseOrderedJson(rule.neutral, "").value();
      if (std::count(neutral.begin(), neutral.end(), field.json()) > 0)
        continue;
      field.Refuse(absl::StrCat(
          "is not supported here. Leave it out",
          neutral.empty() ? "" : ", or set it to " + neutral.front().dump(),
          "."));
    }
  }
}

// llama.cpp's clients list its samplers, to reorder them or to turn some off.
void CheckSamplers(const Field& field) {
  constexpr std::array kOrder = {"top_k", "top_p", "min_p", "temperature"};
  constexpr int kMaxSamplers = 64;
  size_t found = 0;
  for (const Field& item : field.Items(kMaxSamplers)) {
    if (found < kOrder.size() && item.Text() == kOrder[found]) ++found;
  }
  if (field && found < kOrder.size()) {
    field.Refuse(
        "must have top_k, top_p, min_p and temperature, in this order");
  }
}

}  // namespace

void RefuseForeignFields(const Field& object) {
  CheckSamplers(object["samplers"]);
  RefuseForeignPromptFields(object);
  Refuse(object, kRules);
}

void RefuseForeignPromptFields(const Field& object) {
  Refuse(object, kPromptRules);
}

}  // namespace amoeba
