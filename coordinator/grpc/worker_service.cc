#include "coordinator/grpc/worker_service.h"

#include <atomic>
#include <deque>
#include <map>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "coordinator/grpc/call.h"
#include "model/protocol/wire.h"
#include "proto/worker.grpc.pb.h"

namespace amoeba {
namespace {

namespace wire = worker::v1;

// The sending half of a stream that may not have arrived yet. No method blocks,
// so a stopped worker cannot hold up the engine. Thread-safe.
template <typename In, typename Out>
class Outbox {
 public:
  // Fails if it has had a stream before.
  bool Attach(grpc::ServerBidiReactor<In, Out>* stream) {
    const absl::MutexLock lock(mutex_);
    if (std::exchange(attached_, true)) return false;
    stream_ = stream;
    Pump();
    return true;
  }

  void Send(Out message) {
    const absl::MutexLock lock(mutex_);
    if (closing_) return;
    queue_.push_back(std::move(message));
    Pump();
  }

  // Ends the stream after what is queued.
  void Close() {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
    Pump();
  }

  void OnWriteDone(bool ok) {
    const absl::MutexLock lock(mutex_);
    writing_ = false;
    queue_.pop_front();
    if (!ok) {
      queue_.clear();
      closing_ = true;
    }
    Pump();
  }

 private:
  void Pump() {
    if (stream_ == nullptr || writing_) return;
    if (!queue_.empty()) {
      writing_ = true;
      stream_->StartWrite(&queue_.front());
    } else if (closing_) {
      std::exchange(stream_, nullptr)->Finish(grpc::Status::OK);
    }
  }

  absl::Mutex mutex_;
  grpc::ServerBidiReactor<In, Out>* stream_ = nullptr;
  std::deque<Out> queue_;
  bool attached_ = false;
  bool writing_ = false;  // The front of the queue.
  bool closing_ = false;
};

// The two streams of one worker.
struct Link final : WorkerLink {
  void Send(const Command& command) override {
    commands.Send(ToWire(command));
    if (std::holds_alternative<Dismissal>(command)) Close();
  }

  void Send(const Abort& abort) override {
    wire::Abort message;
    message.set_epoch(abort.epoch);
    aborts.Send(std::move(message));
  }

  void Close() {
    commands.Close();
    aborts.Close();
  }

  std::atomic<WorkerId> id = 0;  // No worker's, until the session arrives.
  Outbox<wire::Report, wire::Command> commands;
  Outbox<wire::Heartbeat, wire::Abort> aborts;
};

// Passes what one stream brings to the engine. Deletes itself.
template <typename In, typename Out>
class Stream final : public grpc::ServerBidiReactor<In, Out> {
 public:
  Stream(Engine& engine, const absl::StatusOr<std::shared_ptr<Link>>& link,
         Outbox<In, Out> Link::* outbox)
      : engine_(engine), link_(link.value_or(nullptr)), outbox_(outbox) {
    if (!link.ok()) {
      this->Finish(ToGrpcStatus(link.status()));
    } else if (((*link_).*outbox_).Attach(this)) {
      if constexpr (kIsSession) link_->id = engine_.Connect(link_);
      this->StartRead(&message_);
    } else {
      this->Finish({grpc::ALREADY_EXISTS, "This amoeba-worker-id is in use."});
    }
  }

  void OnReadDone(bool ok) override {
    if (ok) {
      Deliver(message_);
      this->StartRead(&message_);
    } else if constexpr (kIsSession) {
      engine_.Disconnect(link_->id);
      link_->Close();
    } else {
      // Only the end of the session ends the worker at once: it may have a last
      // report under way, which says why it left.
      link_->aborts.Close();
    }
  }

  void OnWriteDone(bool ok) override { ((*link_).*outbox_).OnWriteDone(ok); }
  void OnDone() override { delete this; }

 private:
  static constexpr bool kIsSession = std::is_same_v<In, wire::Report>;

  void Deliver(const wire::Report& report) {
    engine_.OnReport(link_->id, FromWire(report));
  }
  void Deliver(const wire::Heartbeat& heartbeat) {
    engine_.OnHeartbeat(link_->id, FromWire(heartbeat));
  }

  Engine& engine_;
  const std::shared_ptr<Link> link_;
  Outbox<In, Out> Link::* const outbox_;
  In message_;
};

class WorkerService final : public wire::Cluster::CallbackService {
 public:
  WorkerService(Engine& engine, RefusalLog& refusals, AdmitWorker admit)
      : engine_(engine), refusals_(refusals), admit_(std::move(admit)) {}

  grpc::ServerBidiReactor<wire::Report, wire::Command>* Session(
      grpc::CallbackServerContext* context) override {
    absl::StatusOr<std::shared_ptr<Link>> link = FindLink(*context);
    refusals_.Note("join as a worker", GrpcCodeName(link.status()),
                   link.status());
    return new Stream(engine_, link, &Link::commands);
  }

  grpc::ServerBidiReactor<wire::Heartbeat, wire::Abort>* Watch(
      grpc::CallbackServerContext* context) override {
    return new Stream(engine_, FindLink(*context), &Link::aborts);
  }

 private:
  // Pairs the two calls of a worker, whichever comes first.
  absl::StatusOr<std::shared_ptr<Link>> FindLink(
      const grpc::CallbackServerContext& context) {
    ABSL_RETURN_IF_ERROR(admit_(context));
    const std::string name = Metadata(context, "amoeba-worker-id");
    if (name.empty()) {
      return absl::InvalidArgumentError("The call has no amoeba-worker-id.");
    }
    const absl::MutexLock lock(mutex_);
    std::erase_if(links_,
                  [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Link> link = links_[name].lock();
    if (link == nullptr) links_[name] = link = std::make_shared<Link>();
    return link;
  }

  Engine& engine_;
  RefusalLog& refusals_;
  const AdmitWorker admit_;
  absl::Mutex mutex_;
  std::map<std::string, std::weak_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<grpc::Service> NewWorkerService(Engine& engine,
                                                RefusalLog& refusals,
                                                AdmitWorker admit) {
  return std::make_unique<WorkerService>(engine, refusals, std::move(admit));
}

}  // namespace amoeba
