#ifndef AMOEBA_COORDINATOR_PROMPT_CHAT_TEMPLATE_H_
#define AMOEBA_COORDINATOR_PROMPT_CHAT_TEMPLATE_H_

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/prompt/repairs.h"
#include "coordinator/prompt/transcript.h"
#include "coordinator/prompt/transcript_writer.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/marked_text.h"

namespace amoeba {

// One chat template, and what trying it has shown about it. Safe to use from
// any thread.
class ChatTemplate {
 public:
  ChatTemplate(std::string source,
               std::unique_ptr<const jinja::Template> parsed,
               const std::map<std::string, std::string>& special_tokens);

  // A chat that the template shows whole comes out as in transformers. Any
  // other gets the fewest repairs that make it so, or else is refused.
  // `translate` first puts the chat in the template's dialect.
  absl::StatusOr<MarkedText> Render(Transcript transcript,
                                    bool translate) const;

 private:
  void FindDialect();
  bool ShowsAll(std::initializer_list<std::string_view> roles) const;
  // Whether the trials at the start vouch for a chat of this shape.
  bool IsPlain(const Transcript& transcript) const;
  absl::StatusOr<MarkedText> RenderWhole(Transcript transcript) const;

  TranscriptWriter writer_;
  TemplateDialect dialect_;
  // If not, the template picks from a chat on purpose.
  bool shows_messages_ = false;
  bool shows_first_system_message_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_CHAT_TEMPLATE_H_
