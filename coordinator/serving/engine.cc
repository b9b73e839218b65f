#include "coordinator/serving/engine.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

// Timeouts must not move when the wall clock is set.
absl::Time SteadyNow() {
  return absl::UnixEpoch() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

int64_t TokensOf(const SequenceRequest& request) {
  return std::ssize(request.input()) + std::ssize(request.received);
}

}  // namespace

template <typename Event>
void Engine::Apply(Event event) {
  const absl::MutexLock lock(mutex_);
  event();
  Deliver();
}

Engine::Engine(const ModelSpec& spec, RequestBuilder builder, Options options)
    : builder_(std::move(builder)),
      options_(std::move(options)),
      allowance_(options_.allowance_bytes),
      guide_maker_(options_.make_guide_maker
                       ? options_.make_guide_maker([this] {
                           return builder_.MakeGrammarVocabulary();
                         })
                       : nullptr),
      coordinator_(spec, options_.coordinator, *this),
      ticker_([this] {
        const absl::Duration period =
            std::min(options_.coordinator.heartbeat_timeout / 10,
                     absl::Milliseconds(200));
        while (!stopping_.WaitForNotificationWithTimeout(period)) {
          Apply([&] { coordinator_.Tick(); });
        }
      }) {}

Engine::~Engine() {
  stopping_.Notify();
  ticker_.join();
}

absl::StatusOr<std::unique_ptr<Job>> Engine::Submit(
    std::span<const Prompt> prompts, GenerationParams params) {
  const absl::Time arrived_at = SteadyNow();
  // The text must be the very one that the grammar has matched.
  if (params.form.answer) params.skip_special_tokens = false;
  auto job = absl::WrapUnique(new Job(*this, std::move(params)));
  if (open_requests_ > options_.max_open_requests) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "The server already has its limit of ", options_.max_open_requests,
        " open requests. Try again later, or put several prompts in one."));
  }
  {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(CheckRoom(1, 1));  // Before the cost of tokenizing.
  }
  // Each sequence will get a copy of the parameters. The builder refuses more
  // sequences than these before it makes any.
  if (std::ssize(prompts) * job->params_.choices <= kMaxPromptsPerRequest) {
    ABSL_RETURN_IF_ERROR(job->hold_.Grow(SequenceBytes(prompts, job->params_) +
                                         Inbox::kPrepaidBytes));
  }
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<SequenceRequest> originals,
      builder_.Build(prompts, job->params_, max_seq_length()));
  const int choices = job->params_.choices;
  int64_t tokens = 0;
  for (const SequenceRequest& request : originals) {
    tokens += choices * TokensOf(request);
  }
  ABSL_RETURN_IF_ERROR(CheckFitsQueue(choices * std::ssize(originals), tokens));
  ABSL_RETURN_IF_ERROR(job->hold_.Grow(PromptBytes(prompts, tokens)));
  std::vector<SequenceRequest> requests;
  for (size_t i = 0; i < originals.size(); ++i) {
    const bool continues =
        job->params_.form.answer || (originals[i].source.empty() &&
                                     !std::holds_alternative<Chat>(prompts[i]));
    for (int choice = 0; choice < choices; ++choice) {
      requests.emplace_back(originals[i]).sampling.seed += choice;
      const OutputBuilder& output = job->outputs_.emplace_back(
          builder_.tokenizer(), job->params_, requests.back(), continues,
          arrived_at, metrics_);
      if (output.stopped()) return AnswerHasEnded();
    }
  }
  ABSL_RETURN_IF_ERROR(Constrain(prompts, requests, *job));

  const absl::MutexLock lock(mutex_);
  ABSL_RETURN_IF_ERROR(CheckRoom(std::ssize(requests), tokens));
  job->first_id_ = next_sequence_;
  job->unfinished_ = std::ssize(requests);
  for (SequenceRequest& request : requests) {
    request.id = next_sequence_++;
    open_[request.id] = {&job->inbox_, TokensOf(request)};
  }
  open_prompt_tokens_ += tokens;
  metrics_.OnPromptTokens(tokens);
  coordinator_.Submit(std::move(requests));
  Deliver();
  return job;
}

absl::Status Engine::Constrain(std::span<const Prompt> prompts,
                               std::span<SequenceRequest> requests, Job& job) {
  if (!job.params_.form.binds()) return absl::OkStatus();
  if (guide_maker_ == nullptr)
    return absl::UnimplementedError("This engine cannot constrain its output.");
  // Prompts of one request can differ only in how their replies start.
  std::map<std::tuple<CallSyntax, std::string_view, bool>, Guide*> guides;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const auto choices =
        requests.subspan(i * job.params_.choices, job.params_.choices);
    const ReplyForm form =
        builder_.FormOf(prompts[i], choices.front(), job.params_);
    Guide*& guide = guides[{form.format.calls, form.format.reasoning_open,
                            form.in_reasoning}];
    if (guide == nullptr) {
      const auto on_ready = [this] {
        Apply([&] { coordinator_.OnMaskReady(); });
      };
      ABSL_ASSIGN_OR_RETURN(job.guides_.emplace_back(),
                            guide_maker_->Make(form, allowance_, on_ready));
      guide = job.guides_.back().get();
    }
    for (SequenceRequest& request : choices)
      request.constraint = guide->NewConstraint();
  }
  return absl::OkStatus();
}

// Trying such a request again would not help.
absl::Status Engine::CheckFitsQueue(int64_t prompts, int64_t tokens) const {
  if (prompts <= options_.max_open_prompts &&
      tokens <= options_.max_open_prompt_tokens) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("The request has ", prompts, " sequences with ", tokens,
                   " prompt tokens, but the whole queue holds only ",
                   options_.max_open_prompts, " with ",
                   options_.max_open_prompt_tokens, ". Split it."));
}

absl::Status Engine::CheckRoom(int64_t prompts, int64_t tokens) const {
  ABSL_RETURN_IF_ERROR(coordinator_.CheckAccepting());
  if (std::ssize(open_) + prompts <= options_.max_open_prompts &&
      open_prompt_tokens_ + tokens <= options_.max_open_prompt_tokens) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "The queue has no room for this request. It holds ", open_.size(),
      " of at most ", options_.max_open_prompts, " prompts, and ",
      open_prompt_tokens_, " of at most ", options_.max_open_prompt_tokens,
      " prompt tokens. Try again later."));
}

WorkerId Engine::Connect(std::shared_ptr<WorkerLink> link) {
  const absl::MutexLock lock(mutex_);
  links_[next_worker_] = std::move(link);
  return next_worker_++;
}

void Engine::OnReport(WorkerId worker, Report report) {
  Apply([&] {
    if (links_.contains(worker))
      coordinator_.OnReport(worker, std::move(report));
  });
}

void Engine::OnHeartbeat(WorkerId worker, const Heartbeat& heartbeat) {
  Apply([&] { coordinator_.OnHeartbeat(worker, heartbeat); });
}

void Engine::Disconnect(WorkerId worker) {
  Apply([&] {
    coordinator_.OnDisconnect(worker);
    links_.erase(worker);
  });
}

void Engine::Drain() {
  Apply([&] { coordinator_.Drain(); });
}

void Engine::Shutdown() {
  Apply([&] { coordinator_.Shutdown(); });
}

ServerStatus Engine::status() const {
  const absl::MutexLock lock(mutex_);
  return coordinator_.status();
}

int Engine::max_seq_length() const {
  const absl::MutexLock lock(mutex_);
  return coordinator_.max_seq_length();
}

void Engine::WatchState(std::function<void(ServerState)> watcher) {
  const absl::MutexLock lock(mutex_);
  watcher_ = std::move(watcher);
  if (watcher_) watcher_(state_);
}

absl::Time Engine::Now() { return SteadyNow(); }

void Engine::Send(WorkerId worker, const Command& command) {
  links_.at(worker)->Send(command);
  if (std::holds_alternative<Dismissal>(command)) links_.erase(worker);
}

void Engine::Send(WorkerId worker, const Abort& abort) {
  links_.at(worker)->Send(abort);
}

void Engine::Deliver() {
  const absl::Time now = SteadyNow();
  for (SequenceUpdate& update : coordinator_.TakeUpdates()) {
    const SequenceId id = update.id;
    const bool last = update.is_last();
    const auto it = open_.find(id);
    if (it == open_.end()) continue;
    if (!it->second.inbox->Put({std::move(update), now}) || last) Close(id);
  }
  const ServerState state = coordinator_.state();
  if (std::exchange(state_, state) != state && watcher_) watcher_(state);
}

void Engine::Close(SequenceId id) {
  if (const auto node = open_.extract(id)) {
    open_prompt_tokens_ -= node.mapped().prompt_tokens;
    coordinator_.Cancel(id);
  }
}

void Engine::Cancel(SequenceId first, int64_t count) {
  const absl::MutexLock lock(mutex_);
  for (SequenceId id = first; id < first + count; ++id) Close(id);
}

Job::Job(Engine& engine, GenerationParams params)
    : engine_(engine),
      params_(std::move(params)),
      hold_(engine.allowance_, Allowance::Use::kRequests),
      inbox_(engine.options_.max_unread_tokens, engine.allowance_) {
  ++engine_.open_requests_;
}

Job::~Job() {
  if (first_id_ != 0) engine_.Cancel(first_id_, std::ssize(outputs_));
  --engine_.open_requests_;
}

absl::Status Job::Run(absl::FunctionRef<bool()> client_left,
                      absl::FunctionRef<absl::Status(const Generation&)> emit) {
  while (!done()) {
    if (client_left()) return absl::CancelledError("The client has left.");
    // However long the queue is, asking must not take a core from the workers.
    const absl::Duration period =
        absl::Milliseconds(200 + 2 * engine_.open_requests());
    ABSL_ASSIGN_OR_RETURN(const std::vector<Generation> parts, Next(period));
    for (const Generation& part : parts) ABSL_RETURN_IF_ERROR(emit(part));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Generation>> Job::Next(absl::Duration timeout) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Inbox::Item> items,
                        inbox_.Take(timeout));
  std::map<int, Generation> parts;
  for (const auto& [update, time] : items) {
    const int index = static_cast<int>(update.id - first_id_);
    OutputBuilder& output = outputs_[index];
    if (output.finished()) continue;  // Made before a stop string was seen.
    output.Add(update, time, parts[index]);
    if (!output.finished()) continue;
    --unfinished_;
    if (!update.is_last()) engine_.Cancel(update.id, 1);
  }
  std::vector<Generation> generations;
  generations.reserve(parts.size());
  for (auto& [index, part] : parts) {
    part.prompt_index = index;
    generations.push_back(std::move(part));
  }
  return generations;
}

}  // namespace amoeba
