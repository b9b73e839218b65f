#include "coordinator/prompt/tool_definitions.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "coordinator/prompt/transcript.h"
#include "coordinator/prompt/transcript_writer.h"
#include "coordinator/text/jinja/template.h"

namespace amoeba {
namespace {

// The prompt that DeepSeek V3.1 was trained with, as its model card gives it.
// V3 and R1 have no such card, and put a call's arguments in a code fence.
constexpr std::string_view kDeepSeekTools = R"(## Tools
You have access to the following tools:

{% for tool in tools %}
### {{ tool.function.name }}
Description: {{ tool.function.description }}

Parameters: {{ tool.function.parameters | tojson }}

{% endfor %}
IMPORTANT: ALWAYS adhere to this exact format for tool use:
<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>
{%- if fenced %}
function<｜tool▁sep｜>tool_call_name
```json
tool_call_arguments
```
{%- else %}
tool_call_name<｜tool▁sep｜>tool_call_arguments
{%- endif %}
<｜tool▁call▁end｜>{additional_tool_calls}<｜tool▁calls▁end｜>

Where:
- `tool_call_name` must be an exact match to one of the available tools
- `tool_call_arguments` must be valid JSON that strictly follows the tool's Parameters Schema
- For multiple tool calls, {{ 'put each on a new line' if fenced else 'chain them directly without separators or spaces' }})";

// With all the members that templates take for granted.
OrderedJson Completed(OrderedJson tool) {
  OrderedJson function = std::move(FunctionOf(tool));
  if (!function.is_object()) return function;
  function["description"] = TextMember(function, "description");
  OrderedJson& parameters = function["parameters"];
  if (!parameters.is_object()) parameters = {{"type", "object"}};
  if (!parameters.contains("properties")) {
    parameters["properties"] = OrderedJson::object();
  }
  return {{"type", "function"}, {"function", std::move(function)}};
}

OrderedJson SimplifiedProperty(const OrderedJson& schema) {
  constexpr std::string_view kTypes[] = {"string",  "number", "integer",
                                         "boolean", "array",  "object"};
  OrderedJson property = OrderedJson::object();
  const std::string type = TextMember(schema, "type");
  if (std::ranges::count(kTypes, type) > 0) property["type"] = type;
  property["description"] = TextMember(schema, "description");
  return property;
}

// With only a plain type and a description for each parameter.
OrderedJson Simplified(OrderedJson tool) {
  tool = Completed(std::move(tool));
  if (!tool.is_object()) return tool;
  const OrderedJson& function = tool["function"];
  const OrderedJson& schema = function["parameters"];
  OrderedJson parameters = {{"type", "object"},
                            {"properties", OrderedJson::object()},
                            {"required", OrderedJson::array()}};
  if (const OrderedJson& given = schema["properties"]; given.is_object()) {
    for (auto each = given.begin(); each != given.end(); ++each) {
      parameters["properties"][each.key()] = SimplifiedProperty(*each);
    }
  }
  if (schema.contains("required") && schema["required"].is_array()) {
    parameters["required"] = schema["required"];
  }
  const std::string description = TextMember(function, "description");
  return {{"type", "function"},
          {"function",
           {{"name", TextMember(function, "name")},
            {"description",
             absl::StrCat(description, description.empty() ? "" : " ",
                          "JSON Schema of the arguments: ", schema.dump())},
            {"parameters", std::move(parameters)}}}};
}

}  // namespace

void FitTools(OrderedJson& tools,
              absl::FunctionRef<bool(const OrderedJson&)> accepts) {
  if (!tools.is_array() || accepts(tools)) return;
  for (OrderedJson& tool : tools) {
    if (accepts(OrderedJson::array({tool}))) continue;
    for (const auto rewrite : {Completed, Simplified}) {
      OrderedJson rewritten = rewrite(tool);
      if (!accepts(OrderedJson::array({rewritten}))) continue;
      tool = std::move(rewritten);
      break;
    }
  }
}

absl::StatusOr<MarkedText> DescribeDeepSeekTools(const OrderedJson& tools,
                                                 std::string_view source) {
  OrderedJson variables = {{"tools", OrderedJson::array()},
                           {"fenced", absl::StrContains(source, "```json")}};
  for (const OrderedJson& tool : tools) {
    variables["tools"].push_back(Completed(tool));
  }
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<jinja::Template> parsed,
                        jinja::Template::Parse(kDeepSeekTools, "tools"));
  return parsed->RenderMarked(variables, kMaxRenderTime);
}

}  // namespace amoeba
