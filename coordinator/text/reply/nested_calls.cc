#include "coordinator/text/reply/nested_calls.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "coordinator/text/reply/cursor.h"
#include "coordinator/text/reply/readings.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {
namespace {

constexpr std::string_view kTagStart = "]<]minimax[>[<";
constexpr std::string_view kEndTagStart = "]<]minimax[>[</";

struct Element {
  std::string_view name;
  std::string_view text;
  std::vector<Element> children;
};

// The element at `path` as JSON. Nothing if an object has a key twice.
std::optional<std::string> ToJson(const ToolSchema& schema,
                                  const Element& element,
                                  std::vector<std::string_view>& path) {
  if (!path.empty() && element.children.empty()) {
    return schema.LeafToJson(path, element.text);
  }
  const bool is_array = !path.empty() &&
                        std::ranges::all_of(element.children,
                                            [](const Element& child) {
                                              return child.name == "item";
                                            }) &&
                        schema.AllowsArray(path);
  std::set<std::string_view> keys;
  std::string members;
  for (const Element& child : element.children) {
    path.push_back(is_array ? "" : child.name);
    const std::optional<std::string> value = ToJson(schema, child, path);
    path.pop_back();
    if (!value || !(is_array || keys.insert(child.name).second)) {
      return std::nullopt;
    }
    if (!members.empty()) members += ", ";
    if (!is_array) absl::StrAppend(&members, Quote(child.name), ": ");
    members += *value;
  }
  return absl::StrCat(is_array ? "[" : "{", members, is_array ? "]" : "}");
}

class NestedScanner : public Cursor {
 public:
  using Cursor::Cursor;

  std::optional<std::vector<ToolCall>> Calls(std::string_view tools_json) {
    std::vector<ToolCall> calls;
    if (!Skip(kNestedOpen)) return std::nullopt;
    do {
      if (!Skip(kTagStart) || !Skip("invoke name=\"")) return std::nullopt;
      const std::optional<std::string_view> name = Until("\">");
      Element invoke = {.name = "invoke"};
      if (!name || !Contents(invoke, 0) ||
          !absl::StripAsciiWhitespace(invoke.text).empty()) {
        return std::nullopt;
      }
      std::vector<std::string_view> path;
      std::optional<ToolCall> call = MakeCall(
          *name,
          ToJson(ToolSchema(tools_json, *name), invoke, path).value_or(""));
      if (!call) return std::nullopt;
      calls.push_back(*std::move(call));
    } while (!Close(kNestedClose));
    return calls;
  }

 private:
  // Reads from after an element's start tag to after its end tag.
  bool Contents(Element& element, size_t depth) {
    if (depth > kMaxDepth) return false;
    while (!IsNext(kEndTagStart) && Skip(kTagStart)) {
      const std::string_view name = Until(">").value_or("");
      if (name.empty() ||
          !Contents(element.children.emplace_back(name), depth + 1)) {
        return false;
      }
    }
    const std::optional<std::string_view> text = Until(kTagStart);
    if (!text) return false;
    element.text = *text;
    return (element.children.empty() ||
            absl::StripAsciiWhitespace(*text).empty()) &&
           absl::ConsumePrefix(&text_, absl::StrCat("/", element.name, ">"));
  }
};

}  // namespace

std::optional<CallReader::Block> ReadNestedCalls(std::string_view tools_json,
                                                 std::string_view text) {
  NestedScanner scanner(text);
  std::optional<std::vector<ToolCall>> calls = scanner.Calls(tools_json);
  if (!calls) return std::nullopt;
  return CallReader::Block{*std::move(calls),
                           text.size() - scanner.bytes_left()};
}

}  // namespace amoeba
