#ifndef AMOEBA_CLIENT_COMMAND_RUN_TERMINAL_H_
#define AMOEBA_CLIENT_COMMAND_RUN_TERMINAL_H_

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/functional/function_ref.h"

namespace amoeba::client {

// Someone who types. While this exists, Ctrl-C does not end the program. There
// can be only one, and only the thread that made it may use it.
class Terminal {
 public:
  // Call it before there are other threads.
  static void Prepare();

  Terminal();
  ~Terminal();

  // With editing and history. A line that ends in a backslash goes on, and
  // Ctrl-C gives an empty message. Gives nothing after Ctrl-D.
  std::optional<std::string> ReadMessage();

  // Ctrl-C asks `work` to stop.
  static void Interruptibly(
      absl::FunctionRef<void(const std::stop_token&)> work);

 private:
  struct Editor;
  std::unique_ptr<Editor> editor_;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_RUN_TERMINAL_H_
