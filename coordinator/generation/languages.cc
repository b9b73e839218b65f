#include "coordinator/generation/languages.h"

#include <ranges>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace amoeba {
namespace {

constexpr size_t kMaxQuotedBytes = 40;

}  // namespace

Languages::Languages(const TextModel& text)
    : tokens_(text.languages),
      follows_text_(text.language_follows_text),
      end_tokens_(text.eos_tokens) {}

absl::Status Languages::Check(const GenerationParams& params,
                              bool is_text) const {
  ABSL_RETURN_IF_ERROR(
      CheckOne("source_language", params.source_language, is_text));
  return CheckOne("target_language", params.target_language, true);
}

absl::Status Languages::CheckOne(std::string_view option,
                                 const std::string& language,
                                 bool required) const {
  if (language.empty() ? empty() || !required : tokens_.contains(language)) {
    return absl::OkStatus();
  }
  const std::string given =
      language.empty()
          ? "missing"
          : absl::StrCat("\"",
                         absl::CHexEscape(language.substr(0, kMaxQuotedBytes)),
                         "\"");
  const auto known = std::views::keys(tokens_);
  return absl::InvalidArgumentError(
      absl::StrCat(option, " is ", given, ", but ",
                   empty() ? "the model has no language codes. Leave it out."
                           : "must be one of the model's language codes: ",
                   absl::StrJoin(known.begin(), known.end(), ", ")));
}

void Languages::Mark(const std::string& language,
                     std::vector<int32_t>& text) const {
  text.insert(text.end(), end_tokens_.begin(), end_tokens_.end());
  text.insert(follows_text_ ? text.end() : text.begin(), Token(language));
}

}  // namespace amoeba
