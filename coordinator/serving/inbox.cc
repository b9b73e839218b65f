#include "coordinator/serving/inbox.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace amoeba {

bool Inbox::Put(Item item) {
  const absl::MutexLock lock(mutex_);
  status_.Update(item.update.status);
  if (tokens_ >= max_tokens_) {
    status_.Update(absl::ResourceExhaustedError(
        absl::StrCat("The client fell ", max_tokens_,
                     " tokens behind. Read the stream as it arrives.")));
  }
  if (!status_.ok()) return false;
  tokens_ +=
      std::ssize(item.update.prompt_scores) + (item.update.token ? 1 : 0);
  items_.push_back(std::move(item));
  return true;
}

absl::StatusOr<std::vector<Inbox::Item>> Inbox::Take(absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  const auto has_news = [&] { return !items_.empty() || !status_.ok(); };
  mutex_.AwaitWithTimeout(absl::Condition(&has_news), timeout);
  if (items_.empty() && !status_.ok()) return status_;
  tokens_ = 0;
  return std::exchange(items_, {});
}

}  // namespace amoeba
