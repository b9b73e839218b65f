#include "coordinator/text/stages/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

// Backtracking allowed for one match: any amount that is linear in the text.
constexpr uint64_t kBaseSteps = 10'000'000;
constexpr uint64_t kStepsPerByte = 16;
constexpr size_t kMaxStackBytes = size_t{64} << 20;

std::string ErrorText(int code) {
  PCRE2_UCHAR text[256];
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

// Rewrites the escapes that PCRE2 reads otherwise: its \s also matches U+180E,
// its \p{Han} also matches CJK punctuation, and it has no \uXXXX.
std::string ToPcre2(std::string_view regex) {
  std::string result;
  while (!regex.empty()) {
    size_t used = 2;
    if (regex.starts_with(R"(\s)")) {
      result += R"(\p{White_Space})";
    } else if (regex.starts_with(R"(\S)")) {
      result += R"(\P{White_Space})";
    } else if (regex.starts_with(R"(\p{Han})")) {
      result += R"(\p{sc:)";
      used = 3;
    } else if (regex.starts_with(R"(\u)")) {
      absl::StrAppend(&result, R"(\x{)", regex.substr(2, 4), "}");
      used = 6;
    } else {
      used = regex.front() == '\\' ? 2 : 1;
      result += regex.substr(0, used);
    }
    regex.remove_prefix(std::min(used, regex.size()));
  }
  return result;
}

}  // namespace

// The state of the searches in one text.
class Pattern::Matcher {
 public:
  Matcher(const Pattern& pattern, std::string_view text)
      : pattern_(pattern), text_(text) {
    if (pattern.code_ == nullptr) return;
    data_ = pcre2_match_data_create(1, nullptr);
    context_ = pcre2_match_context_create(nullptr);
    pcre2_set_match_limit(
        context_, std::min<uint64_t>(kBaseSteps + kStepsPerByte * text.size(),
                                     UINT32_MAX));
  }
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher() {
    pcre2_jit_stack_free(stack_);
    pcre2_match_context_free(context_);
    pcre2_match_data_free(data_);
  }

  struct Match {
    size_t begin;
    size_t end;
  };

  absl::StatusOr<std::optional<Match>> Find(size_t from) {
    if (pattern_.code_ == nullptr) {
      const std::string& literal = pattern_.literal_;
      const size_t at = text_.find(literal, from);
      if (literal.empty() || at == std::string_view::npos) return std::nullopt;
      return Match{at, at + literal.size()};
    }
    int result = Run(from);
    // Only a repeated group over a long run outgrows the default stack.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT && stack_ == nullptr) {
      stack_ = pcre2_jit_stack_create(1 << 20, kMaxStackBytes, nullptr);
      pcre2_jit_stack_assign(context_, nullptr, stack_);
      result = Run(from);
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the tokenizer's regular expression gave up on the text: ",
          ErrorText(result)));
    }
    const size_t* bounds = pcre2_get_ovector_pointer(data_);
    return Match{bounds[0], bounds[1]};
  }

 private:
  int Run(size_t from) {
    // The library's check would read the rest of the text for every match.
    return pcre2_match(pattern_.code_.get(),
                       reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(),
                       from, PCRE2_NO_UTF_CHECK, data_, context_);
  }

  const Pattern& pattern_;
  std::string_view text_;
  pcre2_match_data* data_ = nullptr;
  pcre2_match_context* context_ = nullptr;
  pcre2_jit_stack* stack_ = nullptr;
};

absl::StatusOr<Pattern> Pattern::Regex(std::string_view regex) {
  const std::string source = ToPcre2(regex);
  int error = 0;
  size_t offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE |
                        PCRE2_ALT_EXTENDED_CLASS | PCRE2_NEVER_BACKSLASH_C,
                    &error, &offset, nullptr);
  if (code == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the regular expression ", regex, " is invalid: ", ErrorText(error)));
  }
  // If this fails, the library interprets the expression instead.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

Pattern Pattern::Builtin(std::string_view regex) {
  absl::StatusOr<Pattern> pattern = Regex(regex);
  CHECK(pattern.ok()) << pattern.status();
  return *std::move(pattern);
}

Pattern Pattern::Literal(std::string_view text) {
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

absl::Status Pattern::Partition(std::string_view text, Visitor visit) const {
  if (text.empty()) return absl::OkStatus();
  Matcher matcher(*this, text);
  size_t done = 0;
  for (size_t from = 0;;) {
    ABSL_ASSIGN_OR_RETURN(const auto match, matcher.Find(from));
    if (!match) break;
    const auto [begin, end] = *match;
    if (begin > done) {
      ABSL_RETURN_IF_ERROR(visit(text.substr(done, begin - done), false));
    }
    // An empty match right after another match does not count.
    if (end > done || from == 0) {
      ABSL_RETURN_IF_ERROR(visit(text.substr(begin, end - begin), true));
    }
    done = end;
    if (end == text.size()) break;
    from = end > begin ? end : end + FirstChar(text.substr(end)).size();
  }
  return done < text.size() ? visit(text.substr(done), false)
                            : absl::OkStatus();
}

}  // namespace amoeba
