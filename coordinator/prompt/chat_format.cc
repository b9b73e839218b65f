#include "coordinator/prompt/chat_format.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "coordinator/prompt/chat_template.h"
#include "coordinator/prompt/transcript.h"
#include "coordinator/text/jinja/template.h"

namespace amoeba {
namespace {

constexpr int64_t kMaxTemplateBytes = int64_t{1} << 20;

}  // namespace

ChatFormat::ChatFormat(const TextModel& model)
    : special_tokens_(model.special_tokens) {
  for (const auto& [name, source] : model.chat_templates) {
    const std::string title =
        absl::StrCat("the model's ", name, " chat template");
    templates_[name] = Parse(source, title);
  }
}

absl::Status ChatFormat::Override(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string source,
                        ReadFile(file, kMaxTemplateBytes));
  Entry entry = Parse(source, file.string());
  ABSL_RETURN_IF_ERROR(entry.parsed.status());
  templates_ = {{"default", std::move(entry)}};
  return absl::OkStatus();
}

ChatFormat::Entry ChatFormat::Parse(const std::string& source,
                                    std::string_view title) const {
  absl::StatusOr<std::unique_ptr<jinja::Template>> parsed =
      jinja::Template::Parse(source, title);
  if (!parsed.ok()) return {source, parsed.status()};
  return {source, std::make_shared<const ChatTemplate>(
                      source, *std::move(parsed), special_tokens_)};
}

const ChatFormat::Entry* ChatFormat::Choose(bool has_tools) const {
  const auto it = templates_.find(
      has_tools && templates_.contains("tool_use") ? "tool_use" : "default");
  return it == templates_.end() ? nullptr : &it->second;
}

std::string_view ChatFormat::Source(bool has_tools) const {
  const Entry* entry = Choose(has_tools);
  return entry == nullptr ? std::string_view() : entry->source;
}

absl::StatusOr<MarkedText> ChatFormat::RenderMarked(const Chat& chat) const {
  ABSL_ASSIGN_OR_RETURN(Transcript transcript, ReadTranscript(chat));
  const Entry* chosen = Choose(!transcript.tools.empty());
  if (chosen == nullptr) {
    return absl::FailedPreconditionError(
        "The model has no chat template. Send the prompt as text, or start the "
        "server with --chat-template FILE.");
  }
  if (!chosen->parsed.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(chosen->parsed.status().message(),
                     ". Start the server with --chat-template FILE."));
  }
  return (*chosen->parsed)
      ->Render(std::move(transcript), chat.needs_translation);
}

absl::StatusOr<std::string> ChatFormat::Render(const Chat& chat) const {
  ABSL_ASSIGN_OR_RETURN(MarkedText text, RenderMarked(chat));
  return std::move(text).TakeText();
}

}  // namespace amoeba
