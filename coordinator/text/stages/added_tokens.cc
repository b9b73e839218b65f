#include "coordinator/text/stages/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// Letters, marks, digits, connectors and the two joiners.
bool IsWordChar(std::string_view character) {
  const auto code = static_cast<int32_t>(CodePoint(character));
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU &&
          category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool StandsAlone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !IsWordChar(LastChar(text.substr(0, begin)))) &&
         (end == text.size() || !IsWordChar(FirstChar(text.substr(end))));
}

bool IsBracketed(std::string_view text) {
  return (text.starts_with('<') && text.ends_with('>')) ||
         (text.starts_with('[') && text.ends_with(']'));
}

// Such as <b> and </table>. Models write <think> even if no template does.
bool LooksLikeHtml(std::string_view text) {
  if (!absl::ConsumePrefix(&text, "<") || !absl::ConsumeSuffix(&text, ">")) {
    return false;
  }
  absl::ConsumePrefix(&text, "/");
  return text != "think" && std::ranges::all_of(text, [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c);
         });
}

}  // namespace

bool IsControlToken(const AddedToken& token, std::string_view templates) {
  const std::string_view text = token.content;
  if (token.special) return true;
  if (IsBracketed(text) && text.size() > 2 && !LooksLikeHtml(text)) return true;
  const bool has_delimiter =
      text.find_first_of("<>[]|") != text.npos || absl::StrContains(text, "｜");
  return has_delimiter && std::ranges::any_of(text, absl::ascii_isalpha) &&
         absl::StrContains(templates, text);
}

void AddedTokenFinder::Add(AddedToken token) {
  contents_.Insert(token.content, static_cast<int32_t>(tokens_.size()));
  tokens_.push_back(std::move(token));
}

const AddedToken* AddedTokenFinder::Match(std::string_view text, size_t at,
                                          Filter counts) const {
  const AddedToken* token = nullptr;
  contents_.ForEachPrefix(text.substr(at), [&](size_t, int32_t index) {
    if (counts(tokens_[index], at)) token = &tokens_[index];
  });
  return token;
}

absl::Status AddedTokenFinder::Split(Word word, Filter counts,
                                     std::vector<int32_t>& ids,
                                     WordSink gap) const {
  const std::string_view text = word.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = Match(text, at, counts);
    const size_t begin = at;
    at += token == nullptr ? 1 : token->content.size();
    if (token == nullptr) continue;
    if (token->single_word && !StandsAlone(text, begin, at)) continue;

    // A token can begin inside the whitespace that the last one swallowed.
    std::string_view before = text.substr(done, std::max(begin, done) - done);
    if (token->lstrip) before = StripTrailingWhitespace(before);
    ABSL_RETURN_IF_ERROR(gap({before, word.at_start && done == 0}));
    ids.push_back(token->id);
    done = std::max(done, at);
    if (token->rstrip) {
      done = text.size() - StripLeadingWhitespace(text.substr(done)).size();
    }
  }
  return gap({text.substr(done), word.at_start && done == 0});
}

}  // namespace amoeba
