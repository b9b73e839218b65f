#include "coordinator/constraint/matching.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/thread_time.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

using Masks = absl::StatusOr<std::vector<TokenMask>>;

// How long a step waits for one sequence's masks.
constexpr absl::Duration kPatience = absl::Milliseconds(10);
// Of the processor, for one mask.
constexpr absl::Duration kMaxMaskTime = absl::Seconds(2);
// XGrammar keeps its parser's states for each byte of the text.
constexpr int64_t kBytesPerToken = 1024;
constexpr int kTokensPerHold = 64;

// One sequence's place in the grammar. Not thread-safe.
class Matcher {
 public:
  explicit Matcher(const xgrammar::CompiledGrammar& grammar)
      : matcher_(grammar),
        vocab_size_(grammar.GetTokenizerInfo().GetVocabSize()) {}

  // As `Constraint::Masks`, once `tokens` have joined the output.
  Masks Advance(std::span<const int32_t> tokens,
                std::span<const int32_t> draft) {
    // The first may be many, which a client has sent to be continued.
    const bool sampled = std::exchange(started_, true);
    absl::Duration start = ThreadTime();
    for (const int32_t token : tokens) {
      start = ThreadTime();
      if (matcher_.AcceptToken(token)) continue;
      return sampled ? absl::InternalError(
                           "A token was sampled that the grammar forbids.")
                     : Invalid("The continuation does not fit the grammar.");
    }
    std::vector<TokenMask> masks = {Next()};
    if (IsEmpty(masks[0]))
      return Invalid(
          "The grammar allows nothing after the text so far that the model's "
          "tokens can spell.");
    if (ThreadTime() - start > kMaxMaskTime) {
      return Invalid(
          "The grammar is too ambiguous: one token took more than the limit "
          "of ",
          absl::FormatDuration(kMaxMaskTime), ".");
    }
    int accepted = 0;
    for (const int32_t token : draft) {
      if (ThreadTime() - start > kPatience / 4 ||
          !Allows(masks.back(), token) || !matcher_.AcceptToken(token))
        break;
      ++accepted;
      if (matcher_.IsTerminated()) break;
      if (!IsEmpty(masks.emplace_back(Next()))) continue;
      masks.pop_back();
      break;
    }
    if (accepted > 0) matcher_.Rollback(accepted);
    return masks;
  }

 private:
  static bool IsEmpty(const TokenMask& mask) {
    return mask.find_first_not_of('\0') == TokenMask::npos;
  }

  TokenMask Next() {
    std::vector<int32_t> words(xgrammar::GetBitmaskSize(vocab_size_));
    int64_t size = std::ssize(words);
    DLTensor tensor = {.data = words.data(),
                       .device = {kDLCPU, 0},
                       .ndim = 1,
                       .dtype = xgrammar::GetBitmaskDLType(),
                       .shape = &size};
    matcher_.FillNextTokenBitmask(&tensor);
    if (const int used = vocab_size_ % 32; used > 0)
      words.back() &= static_cast<int32_t>((1U << used) - 1);
    return {reinterpret_cast<const char*>(words.data()),
            words.size() * sizeof(int32_t)};
  }

  xgrammar::GrammarMatcher matcher_;
  int vocab_size_;
  bool started_ = false;
};

class MatchingGuide final : public Guide {
 public:
  MatchingGuide(xgrammar::CompiledGrammar grammar, Allowance::Hold hold,
                std::function<void()> on_ready)
      : grammar_(std::move(grammar)),
        hold_(std::move(hold)),
        on_ready_(std::move(on_ready)),
        thread_([this] { Work(); }) {}

  ~MatchingGuide() override {
    {
      const absl::MutexLock lock(mutex_);
      ending_ = true;
    }
    thread_.join();
  }

  std::shared_ptr<Constraint> NewConstraint() override {
    return followers_.emplace_back(std::make_shared<Follower>(*this));
  }

 private:
  struct Follower final : Constraint {
    explicit Follower(MatchingGuide& its_guide) : guide(its_guide) {}

    amoeba::Masks Masks(std::span<const int32_t> output,
                        std::span<const int32_t> next_draft) override {
      return guide.Ask(*this, output, next_draft);
    }

    MatchingGuide& guide;
    // While it is `busy`, these three belong to the thread.
    std::optional<Matcher> matcher;
    std::vector<int32_t> news;
    std::vector<int32_t> draft;
    // The others need the guide's lock.
    bool busy = false;
    bool overdue = false;          // Nobody waits for the result.
    std::optional<size_t> length;  // Of the output that `masks` are for.
    amoeba::Masks masks;
  };

  Masks Ask(Follower& follower, std::span<const int32_t> output,
            std::span<const int32_t> draft) {
    const absl::MutexLock lock(mutex_);
    if (follower.length != output.size()) {
      follower.news.assign(output.begin() + follower.length.value_or(0),
                           output.end());
      follower.draft.assign(draft.begin(), draft.end());
      follower.length = output.size();
      follower.busy = true;
      const bool is_worth_waiting = queue_.empty() && !slow_;
      queue_.push_back(&follower);
      const auto is_done = [&] { return !follower.busy; };
      follower.overdue =
          !is_worth_waiting ||
          !mutex_.AwaitWithTimeout(absl::Condition(&is_done), kPatience);
    }
    if (follower.busy) return std::vector<TokenMask>();
    if (!follower.masks.ok()) return follower.masks;
    const auto agreed =
        std::ranges::mismatch(draft, follower.draft).in1 - draft.begin();
    return std::vector(follower.masks->begin(),
                       follower.masks->begin() +
                           std::min(agreed + 1, std::ssize(*follower.masks)));
  }

  Follower* AwaitWork() {
    const auto has_news = [&] { return ending_ || !queue_.empty(); };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_news));
    return ending_ ? nullptr : queue_.front();
  }

  Masks Advance(Follower& follower) {
    for (prepaid_ -= std::ssize(follower.news); prepaid_ < 0;
         prepaid_ += kTokensPerHold) {
      ABSL_RETURN_IF_ERROR(hold_.Grow(kTokensPerHold * kBytesPerToken));
    }
    try {
      if (!follower.matcher) follower.matcher.emplace(grammar_);
      return follower.matcher->Advance(follower.news, follower.draft);
    } catch (const std::exception& error) {
      return absl::InternalError(
          absl::StrCat("The grammar cannot be followed: ", error.what()));
    }
  }

  void Work() {
    while (Follower* follower = AwaitWork()) {
      const absl::Duration start = ThreadTime();
      Masks masks = Advance(*follower);
      absl::ReleasableMutexLock lock(mutex_);
      slow_ = ThreadTime() - start > kPatience;
      queue_.pop_front();
      follower->masks = std::move(masks);
      follower->busy = false;
      const bool is_overdue = std::exchange(follower->overdue, false);
      lock.Release();
      if (is_overdue) on_ready_();
    }
  }

  const xgrammar::CompiledGrammar grammar_;
  Allowance::Hold hold_;
  int64_t prepaid_ = 0;  // Tokens.
  const std::function<void()> on_ready_;
  std::vector<std::shared_ptr<Follower>> followers_;

  absl::Mutex mutex_;
  std::deque<Follower*> queue_;  // The first may be in hand.
  bool slow_ = false;            // Whether the last masks were.
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Guide> MakeMatchingGuide(xgrammar::CompiledGrammar grammar,
                                         Allowance::Hold hold,
                                         std::function<void()> on_ready) {
  return std::make_unique<MatchingGuide>(std::move(grammar), std::move(hold),
                                         std::move(on_ready));
}

}  // namespace amoeba
