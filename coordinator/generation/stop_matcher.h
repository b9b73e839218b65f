#ifndef AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_
#define AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_

#include <span>
#include <string>
#include <string_view>

namespace amoeba {

// Passes a stream of text through, up to the first stop string. It holds back
// whatever could still become one. Not thread-safe.
class StopMatcher {
 public:
  // `stops` are not empty strings, and outlive the matcher. If they and the
  // pieces of text are valid UTF-8, so is every piece that comes out.
  explicit StopMatcher(std::span<const std::string> stops) : stops_(stops) {}

  // The text that is now safe to send.
  std::string Push(std::string_view text);
  // What was held back, at the end of the stream.
  std::string Flush();

  bool stopped() const { return stopped_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_STOP_MATCHER_H_
