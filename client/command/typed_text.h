#ifndef AMOEBA_CLIENT_COMMAND_TYPED_TEXT_H_
#define AMOEBA_CLIENT_COMMAND_TYPED_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba::client {

inline absl::Status CheckUtf8(std::string_view text, std::string_view name) {
  if (ToValidUtf8(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is not UTF-8"));
}

// Without what editors differ in: a byte-order mark, the kind of line ends, and
// white space at the end.
inline absl::StatusOr<std::string> PlainText(std::string_view bytes,
                                             std::string_view name) {
  if (ToValidUtf8(bytes) != bytes ||
      bytes.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is not UTF-8 text"));
  }
  return absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(
                                 absl::StripPrefix(bytes, "\xEF\xBB\xBF")),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_TYPED_TEXT_H_
