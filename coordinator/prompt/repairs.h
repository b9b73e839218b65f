// Ways to rewrite a chat that a template fails on or shows only in part.
#ifndef AMOEBA_COORDINATOR_PROMPT_REPAIRS_H_
#define AMOEBA_COORDINATOR_PROMPT_REPAIRS_H_

#include <span>
#include <string>

#include "coordinator/prompt/transcript.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// Templates disagree on how a conversation is spelled. This is what one takes.
struct TemplateDialect {
  std::string source;
  ReplyFormat reply;
  // Of an earlier turn with tool calls.
  bool arguments_as_text = false;  // Otherwise they are an object.
  bool null_content = false;       // Otherwise no content is "".
  bool calls_in_content = false;   // The template ignores "tool_calls".
};

// Spells roles, calls, reasoning and missing content as the template expects.
// Returns false if that was done before.
bool TranslateToDialect(const TemplateDialect& dialect, Transcript& transcript);

struct Repair {
  // The omissions that it may cure, as bits of `ChatPart`. Any repair may cure
  // a failure.
  int cures;
  // Returns whether there was anything to change. Loses no text.
  bool (*apply)(const TemplateDialect&, Transcript&);
};

// In the order in which to apply them, the mildest of each kind first.
std::span<const Repair> Repairs();

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_REPAIRS_H_
