#ifndef AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_
#define AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace amoeba {

// Passes a stream of text through, up to the first stop string. It holds back
// whatever could still become one. Not thread-safe.
class StopMatcher {
 public:
  // `stops` are not empty strings, and outlive the matcher. If they and the
  // pieces of text are valid UTF-8, so is every piece that comes out.
  // With `keep_stop`, the stop string is passed through too.
  StopMatcher(std::vector<std::string_view> stops, bool keep_stop)
      : stops_(std::move(stops)), keep_stop_(keep_stop) {}
  explicit StopMatcher(std::span<const std::string> stops)
      : StopMatcher({stops.begin(), stops.end()}, /*keep_stop=*/false) {}

  // The text that is now safe to send. Unless it `may_stop`, a stop string that
  // ends in `text` is passed over.
  std::string Push(std::string_view text, bool may_stop = true);
  // What was held back, at the end of the stream.
  std::string Flush();

  bool stopped() const { return stopped_; }
  std::string_view stop() const { return stopped_ ? found_ : ""; }

 private:
  std::vector<std::string_view> stops_;
  bool keep_stop_;
  std::string held_;
  bool stopped_ = false;
  std::string_view found_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_
