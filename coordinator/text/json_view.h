#ifndef AMOEBA_COORDINATOR_TEXT_JSON_VIEW_H_
#define AMOEBA_COORDINATOR_TEXT_JSON_VIEW_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace amoeba {

// A value in a JSON file that `VisitJsonFile` is reading, valid until the
// callback that received it returns.
//
// Asking for the wrong type fails the whole file and gives an empty result, so
// readers need no check at each field. A missing value is the same as null.
class JsonView {
 public:
  JsonView(const nlohmann::json* value, std::string_view name,
           absl::Status& status)
      : value_(value), name_(name), status_(&status) {}

  // The key of this value, or that of the list that holds it.
  std::string_view name() const { return name_; }

  bool IsNull() const;
  bool IsString() const;
  bool IsList() const;
  bool IsObject() const;

  std::string_view String(std::optional<std::string_view> fallback = {}) const;
  bool Bool(bool fallback) const;
  double Number() const;
  int32_t Natural() const;  // From 0 to the largest int32_t.

  // For these, null is an empty object or list.
  JsonView operator[](std::string_view key) const;
  std::vector<JsonView> Members() const;
  std::vector<JsonView> Items() const;
  // A list of exactly two.
  std::pair<JsonView, JsonView> Pair() const;

  // Only the first failure in a file is reported.
  bool ok() const { return status_->ok(); }
  void Fail(std::string_view message) const;
  void Check(const absl::Status& status) const { status_->Update(status); }
  template <typename T>
  std::optional<T> Take(absl::StatusOr<T> result) const {
    Check(result.status());
    if (!result.ok()) return std::nullopt;
    return *std::move(result);
  }

 private:
  bool Expect(bool matches, std::string_view kind) const;

  const nlohmann::json* value_;
  std::string_view name_;
  absl::Status* status_;
};

// A list or object whose elements are handed over as they are parsed, and not
// kept: a tree of a large vocabulary would take over 100 MB.
struct JsonStream {
  std::vector<std::string_view> keys;  // From the root.
  std::function<void(JsonView element)> visit;
};

// Parses the file, feeding `streams`, and then calls `visit` on what is left of
// it. Errors name the file.
absl::Status VisitJsonFile(const std::filesystem::path& path,
                           absl::FunctionRef<void(JsonView root)> visit,
                           std::span<const JsonStream> streams = {});

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_JSON_VIEW_H_
