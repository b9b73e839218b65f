#ifndef AMOEBA_CLIENT_COMMAND_LOADING_BAR_H_
#define AMOEBA_CLIENT_COMMAND_LOADING_BAR_H_

#include <optional>

namespace amoeba::client {

// A progress bar on standard error, if that is a terminal.
class LoadingBar {
 public:
  explicit LoadingBar(const char* label = "Loading ") : label_(label) {}
  LoadingBar(const LoadingBar&) = delete;
  LoadingBar& operator=(const LoadingBar&) = delete;
  ~LoadingBar() { Erase(); }

  void Show(float fraction);
  // Frees the line for other text, until the next `Show`.
  void Erase();

 private:
  const char* label_;
  std::optional<int> shown_percent_;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_LOADING_BAR_H_
