#include "coordinator/constraint/compiler.h"

#include <support/logging.h>
#include <xgrammar/compiler.h>

#include <algorithm>
#include <list>
#include <optional>
#include <stdexcept>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/json.h"
#include "base/sizes.h"
#include "coordinator/constraint/isolation.h"
#include "coordinator/constraint/matching.h"
#include "coordinator/constraint/reply_grammar.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

using Use = Allowance::Use;

constexpr absl::Duration kMaxCompileTime = absl::Seconds(10);
constexpr int kMostAtOnce = 2;
// Of all the allowance for work. The rest is for reading other requests.
constexpr int kCompilerShare = 3;
constexpr int kCacheShare = 8;
constexpr int64_t kBytesPerVocabularyEntry = 112;

std::string KeyOf(const ReplyForm& form) {
  Json key = {form.must_call,
              form.one_call,
              form.in_reasoning,
              form.format.calls,
              form.format.reasoning_open,
              form.format.answer_open};
  if (form.answer) key.push_back({form.answer->kind, form.answer->texts});
  for (const ToolForm& tool : form.tools)
    key.push_back({tool.name, tool.strict,
                   tool.strict || form.must_call ? tool.schema : ""});
  return key.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// XGrammar's messages may quote a whole rule.
std::string Shortened(std::string_view message) {
  constexpr size_t kEachEnd = 150;
  message = absl::StripAsciiWhitespace(message);
  if (message.size() <= 2 * kEachEnd) return std::string(message);
  return absl::StrCat(message.substr(0, kEachEnd), " ... ",
                      message.substr(message.size() - kEachEnd));
}

class Compiler final : public GuideMaker {
 public:
  explicit Compiler(std::function<GrammarVocabulary()> vocabulary)
      : vocabulary_(std::move(vocabulary)) {}

  absl::StatusOr<std::unique_ptr<Guide>> Make(
      const ReplyForm& form, Allowance& allowance,
      std::function<void()> on_ready) override {
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Compiled> compiled,
                          Find(form, allowance));
    Allowance::Hold hold(allowance, Use::kRequests);
    ABSL_RETURN_IF_ERROR(hold.Resize(kThreadBytes));
    // The callback keeps the grammar counted, also once the cache has let it
    // go.
    return MakeMatchingGuide(
        compiled->grammar, std::move(hold),
        [compiled, on_ready = std::move(on_ready)] { on_ready(); });
  }

 private:
  struct Compiled {
    std::string key;
    xgrammar::CompiledGrammar grammar;
    Allowance::Hold hold;
  };

  absl::StatusOr<std::shared_ptr<const Compiled>> Find(const ReplyForm& form,
                                                       Allowance& allowance) {
    const std::string key = KeyOf(form);
    const auto cached = [&] {
      return std::ranges::find_if(
          cache_, [&](const auto& each) { return each->key == key; });
    };
    {
      const auto has_turn = [&] {
        return cached() != cache_.end() ||
               (std::ssize(compiling_) < kMostAtOnce &&
                std::ranges::count(compiling_, key) == 0);
      };
      const absl::MutexLock lock(mutex_);
      if (!mutex_.AwaitWithTimeout(absl::Condition(&has_turn),
                                   6 * kMaxCompileTime)) {
        return absl::ResourceExhaustedError(
            "Too many grammars wait to be compiled. Try again later.");
      }
      if (const auto found = cached(); found != cache_.end()) {
        cache_.splice(cache_.begin(), cache_, found);
        return cache_.front();
      }
      compiling_.push_back(key);
    }
    const absl::Cleanup leave = [&] {
      const absl::MutexLock lock(mutex_);
      std::erase(compiling_, key);
    };
    ABSL_ASSIGN_OR_RETURN(xgrammar::CompiledGrammar grammar,
                          Compile(form, allowance));
    Allowance::Hold hold(allowance, Use::kRequests);
    ABSL_RETURN_IF_ERROR(hold.Resize(
        static_cast<int64_t>(key.size() + 2 * grammar.MemorySizeBytes())));
    auto compiled = std::make_shared<const Compiled>(key, std::move(grammar),
                                                     std::move(hold));
    const absl::MutexLock lock(mutex_);
    cache_.push_front(compiled);
    std::erase_if(cache_, [room = allowance.Most(Use::kRequests) /
                                  kCacheShare](const auto& each) mutable {
      return (room -= each->hold.bytes()) < 0;
    });
    return compiled;
  }

  absl::Status LoadVocabulary(Allowance& allowance) {
    const absl::MutexLock lock(vocabulary_mutex_);
    if (tokens_) return absl::OkStatus();
    const GrammarVocabulary vocabulary = vocabulary_();
    if (vocabulary.end_tokens.empty()) {
      return absl::FailedPreconditionError(
          "The model has no tokenizer or no end token, so its output cannot be "
          "constrained.");
    }
    ABSL_RETURN_IF_ERROR(
        tokens_hold_.emplace(allowance, Use::kRequests)
            .Resize(kBytesPerVocabularyEntry * std::ssize(vocabulary.bytes)));
    tokens_.emplace(vocabulary.bytes, xgrammar::VocabType::RAW, std::nullopt,
                    vocabulary.end_tokens);
    return absl::OkStatus();
  }

  // XGrammar can neither be stopped nor be told how much memory it may take, so
  // a copy of the process tries first. Compiling again is quicker than passing
  // the result as XGrammar's JSON, whose size is quadratic in the rules.
  absl::StatusOr<xgrammar::CompiledGrammar> Compile(const ReplyForm& form,
                                                    Allowance& allowance) {
    ABSL_RETURN_IF_ERROR(LoadVocabulary(allowance));
    Allowance::Hold work(allowance, Use::kWork);
    ABSL_RETURN_IF_ERROR(work.Resize(
        allowance.Most(Use::kWork) / kCompilerShare, kWorkPatience));
    const std::string field =
        form.answer && !form.must_call ? form.answer->field : "tools";
    const auto compile = [&]() -> absl::StatusOr<xgrammar::CompiledGrammar> {
      try {
        ABSL_ASSIGN_OR_RETURN(const xgrammar::Grammar grammar, GrammarOf(form));
        return xgrammar::GrammarCompiler(*tokens_, /*max_threads=*/1)
            .CompileGrammar(grammar);
      } catch (const std::runtime_error& error) {
        return InvalidField(field,
                            "cannot be compiled: ", Shortened(error.what()));
      }
    };
    const absl::Status trial = TryIsolated(kMaxCompileTime, work.bytes(),
                                           [&] { return compile().status(); });
    if (absl::IsDeadlineExceeded(trial)) {
      return InvalidField(
          field, "is too complex: compiling it passed the limit of ",
          absl::FormatDuration(kMaxCompileTime), ". Simplify it.");
    }
    if (absl::IsResourceExhausted(trial)) {
      return InvalidField(field,
                          "is too complex: compiling it passed the limit of ",
                          FormatSize(work.bytes()),
                          " of memory, or is nested too deeply. Simplify it, "
                          "or raise the server's --host-memory.");
    }
    ABSL_RETURN_IF_ERROR(trial);
    return compile();
  }

  const std::function<GrammarVocabulary()> vocabulary_;
  absl::Mutex vocabulary_mutex_;
  std::optional<Allowance::Hold> tokens_hold_;
  std::optional<xgrammar::TokenizerInfo> tokens_;  // Constant once it is set.

  absl::Mutex mutex_;
  std::list<std::shared_ptr<const Compiled>> cache_;  // Latest first.
  std::vector<std::string> compiling_;                // Their keys.
};

}  // namespace

std::unique_ptr<GuideMaker> MakeGrammarCompiler(
    std::function<GrammarVocabulary()> vocabulary) {
  return std::make_unique<Compiler>(std::move(vocabulary));
}

}  // namespace amoeba

// XGrammar calls these to report. Its warnings are about clients' grammars, and
// not for the server's log.
namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*lineno*/,
                  const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*lineno*/, int /*level*/,
                    const std::string& /*message*/) {}

}  // namespace xgrammar
