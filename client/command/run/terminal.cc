#include "client/command/run/terminal.h"

#include <histedit.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/strings/strip.h"

namespace amoeba::client {
namespace {

constexpr int kHistoryLines = 1000;
constexpr std::chrono::milliseconds kPollPeriod(20);

// A signal handler can reach nothing else.
std::atomic<bool> interrupted;
pthread_t reader;

// Any thread may get the signal, but it is the reader's wait that has to end.
void OnInterrupt(int signal) {
  interrupted = true;
  if (pthread_equal(pthread_self(), reader) == 0) pthread_kill(reader, signal);
}

}  // namespace

struct Terminal::Editor {
  static const char* Prompt(EditLine* line) {
    Editor* editor = nullptr;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor->goes_on ? ". " : "> ";
  }

  // Under another locale, the library would drop what is not ASCII.
  locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t before = uselocale(utf8);
  EditLine* line = el_init("amoeba", stdin, stderr, stderr);
  History* lines = history_init();
  bool goes_on = false;
};

void Terminal::Prepare() {
  // The library's own list has only the folder in which it was built.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo",
         /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
}

Terminal::Terminal() : editor_(std::make_unique<Editor>()) {
  HistEvent event;
  history(editor_->lines, &event, H_SETSIZE, kHistoryLines);
  EditLine* line = editor_->line;
  el_set(line, EL_CLIENTDATA, editor_.get());
  el_set(line, EL_PROMPT, &Editor::Prompt);
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_HIST, history, editor_->lines);
  el_set(line, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(line, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  reader = pthread_self();
  struct sigaction action = {};
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

Terminal::~Terminal() {
  std::signal(SIGINT, SIG_DFL);
  el_end(editor_->line);
  history_end(editor_->lines);
  uselocale(editor_->before);
  if (editor_->utf8 != nullptr) freelocale(editor_->utf8);
}

std::optional<std::string> Terminal::ReadMessage() {
  std::string message;
  interrupted = false;
  editor_->goes_on = false;
  do {
    int size = 0;
    el_resize(editor_->line);
    const char* typed = el_gets(editor_->line, &size);
    if (typed == nullptr) {
      std::cerr << (interrupted ? "\n(Ctrl-D or /exit ends the chat.)\n"
                                : "\n");
      return interrupted ? std::optional("") : std::optional<std::string>();
    }
    std::string_view text = absl::StripSuffix(typed, "\n");
    HistEvent event;
    if (!text.empty())
      history(editor_->lines, &event, H_ENTER, std::string(text).c_str());
    editor_->goes_on = absl::ConsumeSuffix(&text, "\\");
    message.append(text).append(editor_->goes_on ? "\n" : "");
  } while (editor_->goes_on);
  return message;
}

void Terminal::Interruptibly(
    absl::FunctionRef<void(const std::stop_token&)> work) {
  interrupted = false;
  std::stop_source stop;
  const std::jthread watcher([&](const std::stop_token& done) {
    while (!done.stop_requested() && !interrupted)
      std::this_thread::sleep_for(kPollPeriod);
    if (interrupted) stop.request_stop();
  });
  work(stop.get_token());
}

}  // namespace amoeba::client
