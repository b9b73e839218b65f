#include "coordinator/serving/inbox.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// Tokens and their alternatives that a reader takes at once.
constexpr int64_t kMostScoresTaken = 128;

struct Size {
  int64_t tokens = 0;
  int64_t scores = 0;
  int64_t reused_scores = 0;  // They take no memory of their own.

  int64_t bytes() const {
    return int64_t{sizeof(Inbox::Item)} +
           tokens * int64_t{sizeof(SampledToken)} +
           scores * int64_t{sizeof(TokenLogprob)};
  }
};

Size SizeOf(const SequenceUpdate& update) {
  Size size;
  const auto add = [&](const SampledToken& token) {
    ++size.tokens;
    size.scores += 1 + std::ssize(token.top);
  };
  std::ranges::for_each(update.prompt_scores, add);
  if (update.token) add(*update.token);
  if (update.reused_scores)
    size.reused_scores = std::ssize(*update.reused_scores) *
                         (1 + std::ssize(update.reused_scores->front().top));
  return size;
}

// Updates that each make a small event, and together say the same.
std::vector<SequenceUpdate> Split(SequenceUpdate update) {
  std::vector<SampledToken> scores = std::exchange(update.prompt_scores, {});
  std::vector<SequenceUpdate> pieces;
  auto next = std::make_move_iterator(scores.begin());
  const auto end = std::make_move_iterator(scores.end());
  if (next != end) {
    const int64_t most = kMostScoresTaken / (1 + std::ssize(scores[0].top));
    for (; end - next > most; next += most) {
      SequenceUpdate& piece = pieces.emplace_back(update);
      piece.token.reset();
      piece.finish.reset();
      piece.prompt_scores.assign(next, next + most);
    }
  }
  pieces.emplace_back(std::move(update)).prompt_scores.assign(next, end);
  return pieces;
}

}  // namespace

bool Inbox::Put(Item item) {
  const absl::MutexLock lock(mutex_);
  status_.Update(item.update.status);
  if (!status_.ok()) return false;
  std::vector<SequenceUpdate> pieces = Split(std::move(item.update));
  int64_t bytes = bytes_;
  for (const SequenceUpdate& piece : pieces) bytes += SizeOf(piece).bytes();
  if (tokens_ >= max_tokens_ ||
      !hold_.Resize(std::max<int64_t>(bytes - kPrepaidBytes, 0)).ok()) {
    status_ = WithPayload(
        absl::ResourceExhaustedError(absl::StrCat(
            "The client fell ", tokens_,
            " tokens behind, and the server has no room for more. Read the "
            "stream as it arrives.")),
        kCodePayload, "client_too_slow");
    return false;
  }
  bytes_ = bytes;
  for (SequenceUpdate& piece : pieces) {
    tokens_ += SizeOf(piece).tokens;
    items_.push_back({std::move(piece), item.time});
  }
  return true;
}

absl::StatusOr<std::vector<Inbox::Item>> Inbox::Take(absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  const auto has_news = [&] { return !items_.empty() || !status_.ok(); };
  mutex_.AwaitWithTimeout(absl::Condition(&has_news), timeout);
  if (items_.empty() && !status_.ok()) return status_;
  std::vector<Item> taken;
  for (int64_t scores = 0; !items_.empty(); items_.pop_front()) {
    const Size size = SizeOf(items_.front().update);
    scores += size.scores + size.reused_scores;
    if (scores > kMostScoresTaken && !taken.empty()) break;
    tokens_ -= size.tokens;
    bytes_ -= size.bytes();
    taken.push_back(std::move(items_.front()));
  }
  hold_.Resize(std::max<int64_t>(bytes_ - kPrepaidBytes, 0)).IgnoreError();
  return taken;
}

}  // namespace amoeba
