#include "client/command/loading_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <indicators/progress_bar.hpp>
#include <iostream>

namespace amoeba::client {

void LoadingBar::Show(float fraction) {
  // At 100 the library would end the line.
  const int percent = std::clamp(static_cast<int>(fraction * 100), 0, 99);
  if (percent == shown_percent_ || isatty(STDERR_FILENO) == 0) return;
  shown_percent_ = percent;
  namespace option = indicators::option;
  indicators::ProgressBar(option::PrefixText(label_), option::BarWidth(40),
                          option::ShowPercentage(true),
                          option::Stream(std::cerr))
      .set_progress(percent);
}

void LoadingBar::Erase() {
  if (shown_percent_) std::cerr << "\r\033[K";
  shown_percent_.reset();
}

}  // namespace amoeba::client
