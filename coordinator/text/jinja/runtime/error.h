#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ERROR_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ERROR_H_

#include <optional>
#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"

namespace amoeba::jinja {

// Both count from one. Columns count characters.
struct Position {
  int line = 1;
  int column = 1;
};

// A fault in a template or in what it was given. Nearly every operation of the
// language can fail, so faults unwind to `Template`, which returns a status.
struct Error : std::runtime_error {
  explicit Error(const std::string& message,
                 std::optional<Position> position = std::nullopt)
      : std::runtime_error(message), position(position) {}

  // If absent, the evaluator fills in that of the innermost expression.
  std::optional<Position> position;
};

template <typename... Parts>
[[noreturn, gnu::cold]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

template <typename... Parts>
[[noreturn, gnu::cold]] void FailAt(Position position, const Parts&... parts) {
  throw Error(absl::StrCat(parts...), position);
}

// Counts one level of recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit, Position position) : depth_(depth) {
    if (depth_ >= limit) {
      FailAt(position, "the template nests or recurses deeper than the limit ",
             "of ", limit, " levels");
    }
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ERROR_H_
