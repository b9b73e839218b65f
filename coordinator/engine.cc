#include "coordinator/engine.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>
#include <variant>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

// Timeouts must not move when the wall clock is set.
absl::Time SteadyNow() {
  return absl::UnixEpoch() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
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
  int max_seq_length = 0;
  {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(CheckRoom(1, 1));  // Before the cost of tokenizing.
    max_seq_length = coordinator_.max_seq_length();
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<SequenceRequest> requests,
                        builder_.Build(prompts, params, max_seq_length));
  auto job = absl::WrapUnique(new Job(*this, std::move(params)));
  int64_t tokens = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    const bool continues =
        requests[i].source.empty() && !std::holds_alternative<Chat>(prompts[i]);
    job->outputs_.emplace_back(builder_.tokenizer(), job->params_,
                               requests[i].input(), continues, arrived_at);
    tokens += std::ssize(requests[i].input());
  }

  const absl::MutexLock lock(mutex_);
  ABSL_RETURN_IF_ERROR(CheckRoom(std::ssize(requests), tokens));
  job->first_id_ = next_sequence_;
  job->unfinished_ = std::ssize(requests);
  for (SequenceRequest& request : requests) {
    request.id = next_sequence_++;
    open_[request.id] = {&job->inbox_, std::ssize(request.input())};
  }
  open_prompt_tokens_ += tokens;
  coordinator_.Submit(std::move(requests));
  Deliver();
  return job;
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
      inbox_(engine.options_.max_unread_tokens) {}

Job::~Job() {
  if (first_id_ != 0) engine_.Cancel(first_id_, std::ssize(outputs_));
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
