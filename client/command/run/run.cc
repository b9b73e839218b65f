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
#include "base/file.h"
#include "client/client.h"
#include "client/command/connect.h"
#include "client/command/launcher.h"
#include "client/command/run/terminal.h"
#include "client/command/typed_text.h"
#include "client/command/verbs.h"

namespace amoeba::client {
namespace {

constexpr std::string_view kHelp = R"(/help     Show this
/clear    Forget the chat so far
/exit     End the chat, as Ctrl-D does
Ctrl-C    Stop the answer, or drop the line
Up, Down  Earlier lines; Ctrl-R searches them
\         At the end of a line, go on in the next
)";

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

// What was piped in comes before the prompt.
absl::StatusOr<std::string> WithPipedText(const std::string& prompt) {
  if (isatty(STDIN_FILENO) != 0) return prompt;
  if (pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
      poll(&input, 1, 1000) == 0) {
    std::cerr << "Waiting for the text on standard input. To give none, add "
                 "</dev/null.\n";
  }
  ABSL_ASSIGN_OR_RETURN(const std::string piped,
                        ReadStandardInput(kMaxInputBytes));
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        PlainText(piped, "standard input"));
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

  // Prints the answer as it comes. A turn that fails is forgotten, and one that
  // is stopped is kept as far as it came.
  absl::Status Say(const std::string& text, const std::stop_token& stop = {}) {
    ABSL_RETURN_IF_ERROR(CheckUtf8(text, "the prompt"));
    Chat chat = chat_;
    chat.messages.push_back({"user", text});
    std::string answer;
    Generation last;
    absl::Status status = client_.GenerateStream(
        {is_chat_ ? Prompt(chat) : Prompt(text)}, params_,
        [&](const Generation& part) {
          answer += part.text;
          last = part;
          return (std::cout << part.text << std::flush).good();
        },
        stop);
    if (status.ok() || !answer.empty()) std::cout << '\n' << std::flush;
    if (status.ok()) {
      PrintTimings(last);
    } else if (stop.stop_requested()) {
      std::cerr << "Stopped.\n";
    } else {
      return status;
    }
    if (is_chat_ && (status.ok() || !answer.empty())) {
      chat.messages.push_back({"assistant", answer});
      chat_ = std::move(chat);
    }
    return absl::OkStatus();
  }

  void Clear() {
    std::erase_if(chat_.messages, [](const ChatMessage& message) {
      return message.role != "system";
    });
  }

 private:
  const Client& client_;
  GenerationParams params_;
  bool is_chat_;
  Chat chat_;
};

absl::Status ReadPipedTurns(Conversation& conversation) {
  for (std::string line; std::getline(std::cin, line);) {
    ABSL_ASSIGN_OR_RETURN(const std::string turn,
                          PlainText(line, "the prompt"));
    if (turn.empty()) continue;
    ABSL_RETURN_IF_ERROR(conversation.Say(turn));
  }
  return absl::OkStatus();
}

absl::Status ReadTypedTurns(Conversation& conversation) {
  std::cerr << "Type a message, or /help. Ctrl-D ends the chat.\n";
  Terminal terminal;
  while (const std::optional<std::string> message = terminal.ReadMessage()) {
    const std::string_view word = absl::StripAsciiWhitespace(*message);
    absl::Status status;
    if (word == "/exit") break;
    if (word == "/help") {
      std::cerr << kHelp;
    } else if (word == "/clear") {
      conversation.Clear();
    } else if (!word.empty()) {
      Terminal::Interruptibly([&](const std::stop_token& stop) {
        status = conversation.Say(*message, stop);
      });
    }
    // Someone at a terminal can try again without losing the chat.
    if (absl::IsInvalidArgument(status)) {
      std::cerr << status.message() << '\n';
    } else {
      ABSL_RETURN_IF_ERROR(status);
    }
  }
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
  if (options.prompt) return conversation.Say(*options.prompt);
  return isatty(STDIN_FILENO) != 0 ? ReadTypedTurns(conversation)
                                   : ReadPipedTurns(conversation);
}

}  // namespace

absl::Status Run(RunOptions options) {
  Terminal::Prepare();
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

  ABSL_ASSIGN_OR_RETURN(LaunchPlan plan, PlanPrivateLaunch(options.launch));
  Launcher launcher(std::move(plan));
  return launcher.Supervise(
      [&] { return Converse(launcher.client(), options); });
}

}  // namespace amoeba::client
