#ifndef AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_H_
#define AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/prompt/prompt.h"
#include "coordinator/text/marked_text.h"

namespace amoeba {

// A message on its way to a template.
struct Turn {
  bool IsInstruction() const { return role == "system" || role == "developer"; }
  bool HasCalls() const;
  // The content as one text, even if it is a list of parts or null.
  MarkedText Text() const;
  void SetText(std::optional<MarkedText> text);

  std::string role;
  std::optional<MarkedText> content;
  // The other members. "content" is among them if it is neither text nor null.
  OrderedJson fields = OrderedJson::object();
  // Content that goes in front of the calls without the template's help.
  std::optional<MarkedText> preamble;
};

// A chat with its JSON parsed, in the form that templates share.
struct Transcript {
  std::vector<Turn> turns;
  OrderedJson tools;  // Null if there are none.
  OrderedJson variables = OrderedJson::object();
  bool continues_final_message = false;
  // Whether the turns are already in the template's dialect.
  bool in_dialect = false;
};

absl::StatusOr<Transcript> ReadTranscript(const Chat& chat);

// A tool or a call may wrap its members in "function".
OrderedJson& FunctionOf(OrderedJson& item);
// Empty unless `object` has such a member and it is a string.
std::string TextMember(const OrderedJson& object, const char* name);

// A word that no client can guess, and that no template's escaping or change of
// case alters.
std::string NewMarker();

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_H_
