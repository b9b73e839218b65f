#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <string>
#include <utility>

#include <memory>
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "client/client.h"
#include "client/command/connect.h"
#include "client/command/launcher.h"
#include "client/command/verbs.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba::client {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

absl::Status CheckUtf8(const std::string& text, std::string_view name) {
  if (ToValidUtf8(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("%s is not UTF-8", name));
}

void PrintTimings(const Generation& last) {
  const Usage& usage = last.usage;
  std::cerr << absl::StrFormat(
      "Time to first token: %.3f s (%d prompt tokens)\n"
      "Decode rate: %.1f tokens/s (%d new tokens%s)\n",
      usage.seconds_to_first_token, usage.prompt_tokens,
      usage.decode_tokens_per_second, usage.completion_tokens,
      last.finish_reason == FinishReason::kLength
          ? ", cut off by --max-new-tokens or the end of the context"
          : "");
}

// What was piped in comes before the prompt. An editor's byte-order mark and
// line endings make no difference.
absl::StatusOr<std::string> WithPipedText(const std::string& prompt) {
  if (isatty(STDIN_FILENO) != 0) return prompt;
  if (pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
      poll(&input, 1, 1000) == 0) {
    std::cerr << "Waiting for the text on standard input. To give none, add "
                 "</dev/null.\n";
  }
  ABSL_ASSIGN_OR_RETURN(const std::string piped,
                        ReadStandardInput(kMaxInputBytes));
  ABSL_RETURN_IF_ERROR(CheckUtf8(piped, "standard input"));
  const std::string text =
      absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(
                              absl::StripPrefix(piped, kByteOrderMark)),
                          {{"\r\n", "\n"}});
  return absl::StrCat(text, text.empty() || prompt.empty() ? "" : "\n\n",
                      prompt);
}

// The turns so far. Without a chat template, each turn stands alone.
class Conversation {
 public:
  Conversation(const Client& client, const RunOptions& options, bool is_chat)
      : client_(client), params_(options.params), is_chat_(is_chat) {
    if (options.system) chat_.messages.push_back({"system", options.system});
  }

  // Prints the answer as it comes. A turn that fails is forgotten.
  absl::Status Say(const std::string& text) {
    ABSL_RETURN_IF_ERROR(CheckUtf8(text, "the prompt"));
    Chat chat = chat_;
    chat.messages.push_back({"user", text});
    std::string answer;
    Generation last;
    const absl::Status status = client_.GenerateStream(
        {is_chat_ ? Prompt(chat) : Prompt(text)}, params_,
        [&](const Generation& part) {
          answer += part.text;
          last = part;
          return (std::cout << part.text << std::flush).good();
        });
    if (status.ok() || !answer.empty()) std::cout << '\n' << std::flush;
    ABSL_RETURN_IF_ERROR(status);
    PrintTimings(last);
    if (is_chat_) {
      chat.messages.push_back({"assistant", answer});
      chat_ = std::move(chat);
    }
    return absl::OkStatus();
  }

 private:
  const Client& client_;
  GenerationParams params_;
  bool is_chat_;
  Chat chat_;
};

absl::Status ReadTurns(Conversation& conversation) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  if (typed) std::cerr << "Type a message; Ctrl-D ends the chat.\n";
  std::string line;
  while (std::cerr << (typed ? "> " : ""), std::getline(std::cin, line)) {
    const std::string turn(
        absl::StripSuffix(absl::StripPrefix(line, kByteOrderMark), "\r"));
    if (absl::StripAsciiWhitespace(turn).empty()) continue;
    const absl::Status status = conversation.Say(turn);
    // Someone at a terminal can try again without losing the chat.
    if (typed && absl::IsInvalidArgument(status)) {
      std::cerr << status.message() << '\n';
    } else {
      ABSL_RETURN_IF_ERROR(status);
    }
  }
  if (typed) std::cerr << '\n';
  return absl::OkStatus();
}

absl::Status Converse(const Client& client, const RunOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const ServerStatus server, client.GetStatus());
  const bool is_chat = server.has_chat_template && !options.raw;
  if (options.system && !is_chat) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--system needs a chat template, and %s has none. Give the server one "
        "with --chat-template.",
        server.model));
  }
  Conversation conversation(client, options, is_chat);
  return options.prompt ? conversation.Say(*options.prompt)
                        : ReadTurns(conversation);
}

}  // namespace

absl::Status Run(RunOptions options) {
  ABSL_RETURN_IF_ERROR(CheckUtf8(options.system.value_or(""), "--system"));
  ABSL_RETURN_IF_ERROR(
      CheckUtf8(options.params.source_language, "--source-language"));
  ABSL_RETURN_IF_ERROR(
      CheckUtf8(options.params.target_language, "--target-language"));
  for (const std::string& stop : options.params.stop_strings) {
    ABSL_RETURN_IF_ERROR(CheckUtf8(stop, "--stop"));
  }
  if (options.prompt) {
    ABSL_ASSIGN_OR_RETURN(options.prompt, WithPipedText(*options.prompt));
  }
  if (!options.server.empty()) {
    ABSL_ASSIGN_OR_RETURN(
        const std::unique_ptr<Client> client,
        Connect(options.server, options.launch.api_key, options.launch.tls_ca));
    return Converse(*client, options);
  }

  LaunchOptions launch = options.launch;
  launch.grpc_port = launch.http_port = 0;
  // This machine's other users have no business with a private server.
  launch.api_key = RandomSecret();
  ABSL_ASSIGN_OR_RETURN(LaunchPlan plan, PlanLaunch(launch));
  Launcher launcher(std::move(plan));
  return launcher.Supervise(
      [&] { return Converse(launcher.client(), options); });
}

}  // namespace amoeba::client
