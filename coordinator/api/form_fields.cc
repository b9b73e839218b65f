#include "coordinator/api/form_fields.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/json.h"

namespace amoeba {
namespace {

using Kind = AnswerForm::Kind;

void Set(const Field& field, AnswerForm answer, ReplyForm& form) {
  if (form.answer)
    field.Refuse(absl::StrCat("and ", form.answer->field,
                              " both give the answer a form. Set only one."));
  form.answer = std::move(answer);
}

// Clients send empty ones for none.
void Read(Kind kind, const Field& field, ReplyForm& form) {
  if (!field || (field.is_text() && field.Text().value_or("").empty()) ||
      (field.json().is_array() && field.json().empty() &&
       kind != Kind::kChoice))
    return;
  AnswerForm answer = {.kind = kind, .field = field.path()};
  if (kind == Kind::kChoice) {
    for (const Field& choice : field.Items(kMaxFormChoices))
      answer.texts.push_back(choice.Text().value_or(""));
  } else {
    answer.texts = {kind == Kind::kSchema && !field.is_text()
                        ? field.json().dump()
                        : field.Text().value_or("")};
  }
  Set(field, std::move(answer), form);
}

}  // namespace

void ReadTypedForm(const Field& format, const Field& schema, ReplyForm& form) {
  if (!format) return;
  const std::optional<std::string> type = format["type"].Required().Text();
  if (type == "json_schema" || (type == "json_object" && schema)) {
    Read(Kind::kSchema, schema.Required(), form);
  } else if (type == "json_object") {
    Set(format, AnswerForm::AnyObject(format.path()), form);
  } else if (type != "text") {
    format["type"].Refuse(R"(must be "text", "json_object" or "json_schema")");
  }
}

void ReadAnswerForm(const Field& object, ReplyForm& form) {
  const Field format = object["response_format"];
  ReadTypedForm(
      format,
      format["schema"] ? format["schema"] : format["json_schema"]["schema"],
      form);
  const Field outputs = object["structured_outputs"];
  for (const auto& [name, kind] : {std::pair("json", Kind::kSchema),
                                   {"regex", Kind::kRegex},
                                   {"choice", Kind::kChoice},
                                   {"grammar", Kind::kGrammar}}) {
    Read(kind, outputs[name], form);
    Read(kind, object[absl::StrCat("guided_", name)], form);
  }
  if (const Field any = outputs["json_object"]; any.Flag() == true)
    Set(any, AnswerForm::AnyObject(any.path()), form);
  for (const char* name :
       {"disable_any_whitespace", "disable_additional_properties"}) {
    if (outputs[name].Flag() == true)
      outputs[name].Refuse("is not supported. Leave it out.");
  }
  outputs.RefuseUnread();
  Read(Kind::kGrammar, object["grammar"], form);
  if (const Field schema = object["json_schema"];
      schema && !schema.json().empty())
    Read(Kind::kSchema, schema, form);
}

}  // namespace amoeba
