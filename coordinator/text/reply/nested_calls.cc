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
  bool is_closed = false;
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

std::string StartOfJson(const ToolSchema& schema, Element invoke) {
  std::optional<Element> open;
  if (!invoke.children.empty() && !invoke.children.back().is_closed) {
    open = std::move(invoke.children.back());
    invoke.children.pop_back();
  }
  std::vector<std::string_view> path;
  std::string json = ToJson(schema, invoke, path).value_or("}");
  json.pop_back();
  if (!open || json.empty()) return json;
  return absl::StrCat(
      json, invoke.children.empty() ? "" : ", ", Quote(open->name), ": ",
      open->children.empty() ? schema.StartOfValue({open->name, open->text})
                             : "");
}

class NestedScanner : public Cursor {
 public:
  using Cursor::Cursor;

  CallReader::Block Calls(const Tools& tools) {
    const size_t size = text_.size();
    CallReader::Block block;
    if (!Skip(kNestedOpen)) return block;
    do {
      const std::string_view name = Skip(kTagStart) && Skip("invoke name=\"")
                                        ? Until("\">").value_or("")
                                        : "";
      Element invoke = {.name = "invoke"};
      std::vector<std::string_view> path;
      const bool is_whole = !name.empty() && Contents(invoke, 0) &&
                            absl::StripAsciiWhitespace(invoke.text).empty();
      std::optional<ToolCall> call =
          is_whole
              ? MakeCall(name,
                         ToJson(tools.Find(name), invoke, path).value_or(""))
              : std::nullopt;
      if (!call) {
        block.AddOpen(name, name.empty() ? ""
                                         : StartOfJson(tools.Find(name),
                                                       std::move(invoke)));
        return block;
      }
      block.calls.push_back(*std::move(call));
    } while (!Close(kNestedClose));
    block.bytes = size - text_.size();
    return block;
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
    element.text = text.value_or(AllBefore(kTagStart));
    return element.is_closed =
               text &&
               (element.children.empty() ||
                absl::StripAsciiWhitespace(*text).empty()) &&
               absl::ConsumePrefix(&text_,
                                   absl::StrCat("/", element.name, ">"));
  }
};

}  // namespace

CallReader::Block ReadNestedCalls(const Tools& tools, std::string_view text) {
  return NestedScanner(text).Calls(tools);
}

}  // namespace amoeba
