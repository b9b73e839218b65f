#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_PATTERN_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_PATTERN_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace amoeba {

// Something to find in text. Cheap to copy, and safe to use from any thread.
class Pattern {
 public:
  // `regex` is in the dialect of tokenizer.json, which is Oniguruma's.
  static absl::StatusOr<Pattern> Regex(std::string_view regex);
  // For the project's own expressions, which are known to compile.
  static Pattern Builtin(std::string_view regex);
  // `text` is UTF-8. If it is empty, it matches nowhere.
  static Pattern Literal(std::string_view text);

  // Cuts `text`, which must be UTF-8, into matches and the gaps between them,
  // and visits those in order. A match can be empty. Stops at the first error.
  using Visitor =
      absl::FunctionRef<absl::Status(std::string_view span, bool is_match)>;
  absl::Status Partition(std::string_view text, Visitor visit) const;

 private:
  class Matcher;

  Pattern() = default;

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> code_;  // Null for a literal.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_PATTERN_H_
