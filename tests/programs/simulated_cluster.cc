#include "tests/programs/simulated_cluster.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <limits>
#include <optional>
#include <thread>
#include <variant>

#include "glog/logging.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"
#include "worker/transport/nccl_transport.h"
#include "worker/worker.h"

namespace amoeba {
namespace {

// Only a hang takes this long.
constexpr absl::Duration kHang = absl::Seconds(60);
// A guess that the workers are blocked. A wrong one only drops a step early.
constexpr absl::Duration kLull = absl::Milliseconds(5);

// Fails when `countdown` reaches 0.
class FaultySpillStore final : public SpillStore {
 public:
  FaultySpillStore(int slots, std::atomic<int>& countdown)
      : store_(InMemory(slots).value()), countdown_(countdown) {}

  absl::Status Write(int slot, std::span<const std::byte> page) override {
    if (--countdown_ == 0) return absl::ResourceExhaustedError("full");
    return store_->Write(slot, page);
  }
  absl::Status Read(int slot, std::span<std::byte> page) override {
    if (--countdown_ == 0) return absl::DataLossError("damaged");
    return store_->Read(slot, page);
  }

 private:
  const std::unique_ptr<SpillStore> store_;
  std::atomic<int>& countdown_;
};

}  // namespace

// One worker process.
class SimulatedCluster::Node {
 public:
  Node(SimulatedCluster& cluster, WorkerId id, const MemoryRequest& memory)
      : cluster_(cluster),
        id_(id),
        backend_(MakeBackend()),
        transport_(MakeTransport()),
        worker_(cluster.spec_, *transport_, WorkerOptions(memory)),
        thread_([this] { Serve(); }) {}

  ~Node() {
    cluster_.network_.Kill(static_cast<int>(id_));
    worker_.OnAbort({std::numeric_limits<int64_t>::max()});
    const absl::MutexLock lock(cluster_.mutex_);
    dying_ = true;
  }

  void Send(const Command& command) {
    const absl::MutexLock lock(cluster_.mutex_);
    commands_.push_back(command);
    ++cluster_.unfinished_commands_;
  }

  // The commands that were on their way are lost.
  void LoseCoordinator() {
    {
      const absl::MutexLock lock(cluster_.mutex_);
      for (; commands_.size() > 1; --cluster_.unfinished_commands_)
        commands_.pop_back();
    }
    worker_.OnAbort({std::numeric_limits<int64_t>::max()});
  }

  Worker& worker() { return worker_; }
  void FailNextRead() { fail_read_ = true; }
  void FailMove(int nth) { moves_to_failure_ = nth; }

 private:
  std::unique_ptr<Backend> MakeBackend() const {
    const Options& options = cluster_.options_;
    if (options.make_gpu) return options.make_gpu();
    const uint64_t seed = options.network.seed + id_;
    std::unique_ptr<Backend> plain = MakeReferenceBackend();
    if (options.on_devices) return MakeDeferredDevice(std::move(plain), seed);
    if (options.deferred) return MakeDeferredBackend(std::move(plain), seed);
    return plain;
  }

  std::unique_ptr<Transport> MakeTransport() {
    std::unique_ptr<Transport> plain =
        cluster_.network_.MakeTransport(static_cast<int>(id_));
    if (!cluster_.options_.on_devices) return plain;
    return MakeNcclTransport(cluster_.nccl_.MakeApi(), *backend_,
                             std::move(plain), absl::Seconds(1));
  }

  Worker::Options WorkerOptions(const MemoryRequest& memory) {
    const auto make_backend = [this](const std::string&) { return backend_; };
    const auto open_reader = [this](const ModelSpec& spec,
                                    const WeightReader::Options&) {
      WeightReader::Options options;
      options.system_calls.pread = [this](int file, void* to, size_t bytes,
                                          off_t offset) -> ssize_t {
        if (!fail_read_.exchange(false)) return pread(file, to, bytes, offset);
        errno = EIO;
        return -1;
      };
      return WeightReader::Open(spec, options);
    };
    // A worker that misses this on a busy machine is evicted, which is allowed.
    Worker::Options options = {memory, make_backend, open_reader,
                               absl::Milliseconds(200)};
    options.open_spill = [this](int slots) {
      return std::make_unique<FaultySpillStore>(slots, moves_to_failure_);
    };
    return options;
  }

  void Serve() {
    const auto has_work = [this] { return dying_ || !commands_.empty(); };
    absl::Mutex& mutex = cluster_.mutex_;
    const absl::MutexLock lock(mutex);
    for (mutex.Await(absl::Condition(&has_work)); !dying_;
         mutex.Await(absl::Condition(&has_work))) {
      const Command& command = commands_.front();
      mutex.unlock();
      std::optional<Report> report = worker_.Handle(command);
      mutex.lock();
      commands_.pop_front();
      --cluster_.unfinished_commands_;
      if (report) cluster_.reports_.emplace_back(id_, *std::move(report));
    }
    cluster_.unfinished_commands_ -= std::ssize(commands_);
  }

  SimulatedCluster& cluster_;
  const WorkerId id_;
  std::deque<Command> commands_;  // The front one stays while it runs.
  bool dying_ = false;
  std::atomic<bool> fail_read_ = false;
  std::atomic<int> moves_to_failure_ = 0;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Transport> transport_;
  Worker worker_;
  std::jthread thread_;
};

SimulatedCluster::SimulatedCluster(const ModelSpec& spec,
                                   const Options& options)
    : spec_(spec),
      options_(options),
      network_(options.network),
      coordinator_(std::in_place, spec, options.coordinator,
                   static_cast<Environment&>(*this)) {
  FLAGS_minloglevel = google::GLOG_ERROR;
}

SimulatedCluster::~SimulatedCluster() = default;

void SimulatedCluster::Start(const MemoryRequest& memory) {
  const WorkerId id = ++last_worker_;
  nodes_[id] = std::make_unique<Node>(*this, id, memory);
  Greet(id);
}

void SimulatedCluster::Greet(WorkerId worker) {
  coordinator_->OnReport(worker, nodes_.at(worker)->worker().StartSession(
                                     {.pid = worker,
                                      .model_fingerprint = spec_.fingerprint,
                                      .instruction_sets = {"scalar"}}));
}

SequenceId SimulatedCluster::Submit(SequenceRequest request) {
  request.id = ++last_sequence_;
  requests_[request.id] = request;
  if (!resuming_) coordinator_->Submit({std::move(request)});
  return last_sequence_;
}

void SimulatedCluster::Cancel(SequenceId id) {
  requests_.erase(id);
  coordinator_->Cancel(id);
}

void SimulatedCluster::KillCoordinator() {
  Collect(coordinator_->TakeUpdates(), outcomes_);
  for (const auto& [id, node] : nodes_) node->LoseCoordinator();
  {
    const auto idle = [this] { return unfinished_commands_ == 0; };
    const absl::MutexLock lock(mutex_, absl::Condition(&idle));
    reports_.clear();
  }
  Coordinator::Options options = options_.coordinator;
  options.workers =
      std::max(static_cast<int>(nodes_.size()), options.team.size());
  options.restarted = resuming_ = true;
  coordinator_.emplace(spec_, options, static_cast<Environment&>(*this));
  for (const WorkerId id : workers()) Greet(id);
}

void SimulatedCluster::Resume() {
  if (!resuming_ || !coordinator_->CheckAccepting().ok()) return;
  resuming_ = false;
  for (auto [id, request] : requests_) {
    Outcome& outcome = outcomes_[id];
    if (outcome.ended()) continue;
    for (const SampledToken& sample : outcome.tokens)
      request.received.push_back(sample.token);
    request.score_prompt &= outcome.tokens.empty();
    if (request.score_prompt) outcome.prompt_scores.clear();
    coordinator_->Submit({std::move(request)});
  }
}

bool SimulatedCluster::DeliverOne(absl::Duration patience) {
  std::pair<WorkerId, Report> report;
  {
    const auto ready = [this] {
      return !reports_.empty() || unfinished_commands_ == 0;
    };
    const absl::MutexLock lock(mutex_);
    CHECK(mutex_.AwaitWithTimeout(absl::Condition(&ready), patience) ||
          patience != kHang)
        << "The cluster hangs";
    if (reports_.empty()) return false;
    report = std::move(reports_.front());
    reports_.pop_front();
  }
  if (auto* result = std::get_if<StepResult>(&report.second)) {
    result->run_micros = 1000;
    result->save_micros = result->restore_micros = 0;
    if (!result->status.ok() && !absl::IsAborted(result->status)) {
      CHECK_NE(result->status.message().find(std::strerror(EIO)),
               std::string::npos)
          << result->status;
      ++read_errors_;
    }
  }
  if (report.first != stopped_) {
    coordinator_->OnReport(report.first, std::move(report.second));
  }
  Resume();
  return true;
}

void SimulatedCluster::Recover() {
  Settle();
  for (int seconds = 0;
       seconds < 20 && coordinator_->state() != ServerState::kReady;
       ++seconds) {
    PassASecond();
    Settle();
  }
}

void SimulatedCluster::Run(int64_t reports) {
  while (reports-- > 0 && DeliverOne(kHang)) {
  }
}

void SimulatedCluster::Settle() { Run(std::numeric_limits<int64_t>::max()); }

void SimulatedCluster::Kill(WorkerId worker) {
  nodes_.erase(worker);
  // Its peers may find out before the coordinator does.
  if (worker % 2 == 0) DeliverOne(kLull);
  coordinator_->OnDisconnect(worker);
}

void SimulatedCluster::Stop(WorkerId worker) {
  stopped_ = worker;
  while (nodes_.contains(worker)) {
    if (!DeliverOne(kLull)) PassASecond();
  }
}

void SimulatedCluster::Partition(WorkerId worker) {
  network_.Partition(static_cast<int>(worker));
  const size_t workers = nodes_.size();
  const int64_t epoch = coordinator_->status().epoch;
  while (DeliverOne(kLull)) {
  }
  for (int seconds = 0; seconds < 120 && coordinator_->status().epoch == epoch;
       ++seconds) {
    PassASecond();
  }
  if (coordinator_->status().epoch != epoch) {
    while (nodes_.size() == workers && DeliverOne(kHang)) {
    }
  }
  network_.Heal(static_cast<int>(worker));
}

void SimulatedCluster::FailExchange(WorkerId worker, int nth) {
  network_.FailExchange(static_cast<int>(worker), nth);
}

void SimulatedCluster::FailNextRead(WorkerId worker) {
  if (nodes_.contains(worker)) nodes_.at(worker)->FailNextRead();
}

void SimulatedCluster::FailMove(WorkerId worker, int nth) {
  if (nodes_.contains(worker)) nodes_.at(worker)->FailMove(nth);
}

void SimulatedCluster::PassASecond() {
  now_ += absl::Seconds(1);
  SendHeartbeats();
  coordinator_->Tick();
}

void SimulatedCluster::SendHeartbeats() {
  for (const auto& [id, node] : nodes_) {
    if (id != stopped_)
      coordinator_->OnHeartbeat(id, node->worker().heartbeat());
  }
}

ServerStatus SimulatedCluster::Status() {
  SendHeartbeats();
  return coordinator_->status();
}

std::vector<WorkerId> SimulatedCluster::workers() const {
  std::vector<WorkerId> ids;
  ids.reserve(nodes_.size());
  for (const auto& entry : nodes_) ids.push_back(entry.first);
  return ids;
}

const Outcome& SimulatedCluster::outcome(SequenceId id) {
  Collect(coordinator_->TakeUpdates(), outcomes_);
  return outcomes_[id];
}

void SimulatedCluster::Send(WorkerId worker, const Command& command) {
  if (std::holds_alternative<Dismissal>(command)) {
    nodes_.erase(worker);
  } else if (nodes_.contains(worker) && worker != stopped_) {
    nodes_.at(worker)->Send(command);
  }
}

void SimulatedCluster::Send(WorkerId worker, const Abort& abort) {
  if (nodes_.contains(worker) && worker != stopped_) {
    nodes_.at(worker)->worker().OnAbort(abort);
  }
}

}  // namespace amoeba
