#ifndef AMOEBA_COORDINATOR_PROMPT_CHAT_FORMAT_H_
#define AMOEBA_COORDINATOR_PROMPT_CHAT_FORMAT_H_

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/prompt/prompt.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

class ChatTemplate;

// Writes a conversation as the text that a model was trained on. Rendering is
// safe from any thread.
class ChatFormat {
 public:
  // A template that does not parse gives its error to the chats that need it,
  // since the model can still serve other prompts.
  explicit ChatFormat(const TextModel& model);

  // Uses this file's template in place of all the model's own.
  absl::Status Override(const std::filesystem::path& file);

  // Nothing that the chat's sender wrote is trusted in the result.
  absl::StatusOr<MarkedText> RenderMarked(const Chat& chat) const;
  // The same text, to read. To tokenize it would make markup of the messages.
  absl::StatusOr<std::string> Render(const Chat& chat) const;

  bool has_template() const { return !templates_.empty(); }
  // Of the template that such a chat gets. Empty if there is none.
  std::string_view Source(bool has_tools) const;
  // What that template teaches.
  ReplyFormat Reply(bool has_tools) const {
    return ReplyFormat::OfTemplate(Source(has_tools));
  }
  const std::map<std::string, std::string>& special_tokens() const {
    return special_tokens_;
  }

 private:
  struct Entry {
    std::string source;
    absl::StatusOr<std::shared_ptr<const ChatTemplate>> parsed;
  };

  Entry Parse(const std::string& source, std::string_view title) const;
  const Entry* Choose(bool has_tools) const;

  std::map<std::string, Entry> templates_;
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_CHAT_FORMAT_H_
