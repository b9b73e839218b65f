// How a call outlives its server.
#ifndef AMOEBA_CLIENT_RESUMPTION_H_
#define AMOEBA_CLIENT_RESUMPTION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/inference.pb.h"

namespace amoeba::client {

// Decides whether a call that has failed is made again.
class Patience {
 public:
  explicit Patience(absl::Duration timeout) : timeout_(timeout) {}

  // Returns OK, after a pause, to have it made again, and otherwise the error
  // to give. `accepted` says that a server had taken the request on.
  absl::Status After(const absl::Status& error, bool accepted);
  void NoteProgress() { losses_ = 0; }

 private:
  const absl::Duration timeout_;
  int losses_ = 0;
  absl::Status last_loss_;
  absl::Time deadline_;
};

// What a stream has given of each prompt, over all its calls.
class Received {
 public:
  explicit Received(v1::GenerateRequest request);

  bool complete() const;
  // For the rest of the prompts that are unfinished.
  v1::GenerateRequest NextRequest();
  // Makes a part of that call into one of the first. Returns false if it is
  // of no prompt.
  bool Take(v1::Generation& part);

 private:
  struct Answer {
    std::optional<v1::Continuation> so_far;
    int prompt_scores = 0;
    int repeated_scores = 0;  // That the current call will send again.
    bool finished = false;
  };

  const v1::GenerateRequest request_;
  std::vector<Answer> answers_;
  std::vector<int> asked_;  // The prompts of the current call.
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_RESUMPTION_H_
