#include "coordinator/testing/fake_cluster.h"

#include <utility>
#include <variant>
#include <vector>

#include "glog/logging.h"

namespace amoeba {
namespace {

Coordinator::Options WithBuild(Coordinator::Options options) {
  options.build = FakeWorker().hello.build;
  return options;
}

template <typename T>
T PopFront(std::deque<T>& queue) {
  T front = std::move(queue.front());
  queue.pop_front();
  return front;
}

}  // namespace

FakeCluster::FakeCluster(Coordinator::Options options, uint32_t seed,
                         FakeWorker::Model model)
    : model_(model),
      random_(seed),
      coordinator_(FakeWorker::Spec(model), WithBuild(std::move(options)),
                   *this) {
  FLAGS_minloglevel = google::GLOG_ERROR;
}

WorkerId FakeCluster::Start(FakeWorker worker) {
  const WorkerId id = std::ssize(nodes_) + 1;
  worker.hello.pid = id;
  worker.model = model_;
  nodes_[id].worker = std::move(worker);
  coordinator_.OnReport(id, node(id).worker.hello);
  return id;
}

void FakeCluster::StartMany(int count, const FakeWorker& worker) {
  for (int i = 0; i < count; ++i) Start(worker);
  Settle();
}

void FakeCluster::Kill(WorkerId worker) {
  node(worker).health = Health::kDead;
  coordinator_.OnDisconnect(worker);
}

SequenceId FakeCluster::Submit(SequenceRequest request) {
  request.id = std::ssize(requests_) + 1;
  requests_[request.id] = request;
  coordinator_.Submit({request});
  return request.id;
}

bool FakeCluster::DeliverOne() {
  std::vector<std::pair<WorkerId, bool>> ready;  // And whether it is a report.
  for (const auto& [id, node] : nodes_) {
    if (node.health != Health::kWell) continue;
    if (!node.commands.empty()) ready.emplace_back(id, false);
    if (!node.reports.empty()) ready.emplace_back(id, true);
  }
  if (ready.empty()) return false;
  const auto [id, is_report] = ready[random_() % ready.size()];
  if (is_report) {
    coordinator_.OnReport(id, PopFront(node(id).reports));
    return true;
  }
  const Command command = PopFront(node(id).commands);
  if (std::optional<Report> report = node(id).worker.Handle(command)) {
    if (on_answer) on_answer(id, command, *report);
    node(id).reports.push_back(*std::move(report));
  }
  return true;
}

void FakeCluster::Settle() {
  const auto wake = [&] {
    coordinator_.OnMaskReady();
    return DeliverOne();
  };
  while (DeliverOne() || wake()) {
  }
}

void FakeCluster::RunSteps(int steps) {
  const int64_t goal = coordinator_.status().steps + steps;
  while (coordinator_.status().steps < goal && DeliverOne()) {
  }
}

void FakeCluster::Wait(absl::Duration duration) {
  constexpr absl::Duration kPeriod = absl::Milliseconds(200);
  for (; duration > absl::ZeroDuration(); duration -= kPeriod) {
    now_ += kPeriod;
    coordinator_.Tick();
    for (auto& [id, node] : nodes_) {
      if (node.health == Health::kSlow) ++node.progress;
      if (node.health < Health::kStopped) {
        coordinator_.OnHeartbeat(id, {.progress = node.progress});
      }
    }
    Settle();
  }
}

const Outcome& FakeCluster::outcome(SequenceId id) {
  Collect(coordinator_.TakeUpdates(), outcomes_);
  return outcomes_[id];
}

void FakeCluster::Send(WorkerId worker, const Command& command) {
  CHECK(!node(worker).dismissal);
  if (const auto* dismissal = std::get_if<Dismissal>(&command)) {
    node(worker).dismissal = dismissal->status;
  } else {
    node(worker).commands.push_back(command);
  }
}

void FakeCluster::Send(WorkerId worker, const Abort& abort) {
  CHECK(!node(worker).dismissal);
  node(worker).aborted_epoch = abort.epoch;
}

}  // namespace amoeba
