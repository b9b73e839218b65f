#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_TOOL_SCHEMA_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_TOOL_SCHEMA_H_

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace amoeba {

// An argument as the XML formats write it, where 7 and "7" look alike.
struct RawArgument {
  std::string_view key;
  std::string_view text;
  std::optional<bool> is_string;  // If the markup says.
};

// The JSON Schema of one tool's parameters. Safe to use from any thread.
class ToolSchema {
 public:
  // `tools_json` is a chat's array of tools. One that it lacks allows anything.
  ToolSchema(std::string_view tools_json, std::string_view name);
  ~ToolSchema();

  bool is_offered() const { return parameters_ != nullptr; }

  // False if the schema lists its parameters, and has no place for this one.
  bool Expects(std::string_view key) const;

  // A JSON object in which each argument has a type that the schema allows, if
  // its text can be read as one. Numbers keep their digits.
  std::string ToJson(std::span<const RawArgument> arguments) const;

  // The start of that object, when the value of a further argument is still
  // being written, and `open.text` is sure to begin it. It has no more than the
  // whole object will, unless later arguments change the types of earlier ones.
  std::string StartOfJson(std::span<const RawArgument> arguments,
                          const std::optional<RawArgument>& open) const;
  // The start of such a value by itself. Empty unless it must be a string.
  std::string StartOfValue(const RawArgument& open) const;

  // A path leads from the arguments to a value within them. Its steps are keys,
  // or empty for an element of an array.
  using Path = std::span<const std::string_view>;

  bool AllowsArray(Path path) const;

  // Like `ToJson`, for one value. No text may also be an empty array or object.
  std::string LeafToJson(Path path, std::string_view text) const;

 private:
  bool Allows(Path path, const nlohmann::json& value, bool only_types) const;

  std::unique_ptr<const nlohmann::json> parameters_;
};

// A chat's tools. Not thread-safe.
class Tools {
 public:
  // `json` is their array, and outlives this.
  explicit Tools(std::string_view json) : json_(json) {}

  bool empty() const { return json_.empty(); }
  // The result lasts until the next call.
  const ToolSchema& Find(std::string_view name) const;
  const std::vector<std::string>& names() const;

 private:
  std::string_view json_;
  // A call that streams is read many times.
  mutable std::string last_name_;
  mutable std::unique_ptr<const ToolSchema> last_;
  mutable std::optional<std::vector<std::string>> names_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_TOOL_SCHEMA_H_
