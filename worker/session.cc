#include "worker/session.h"

#include <glog/logging.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <limits>
#include <memory>
#include <thread>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "model/protocol/wire.h"
#include "proto/worker.grpc.pb.h"

namespace amoeba {
namespace {

namespace pb = worker::v1;

constexpr absl::Duration kHeartbeatPeriod = absl::Milliseconds(200);
constexpr auto kLocalRetryPeriod = std::chrono::milliseconds(3);

std::shared_ptr<grpc::Channel> Connect(const SessionOptions& options) {
  const std::string& address = options.coordinator;
  const std::string& tls_ca = options.tls_ca;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // With keep-alive on, its timeout also limits how long sent data may go
  // unacknowledged. So heartbeats find a partition, and pings can be rare.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  std::shared_ptr<grpc::Channel> channel = grpc::CreateCustomChannel(
      address,
      tls_ca.empty() ? grpc::InsecureChannelCredentials()
                     : grpc::SslCredentials({.pem_root_certs = tls_ca}),
      arguments);
  // gRPC's shortest back-off is a third of a whole start, or of a restart.
  while (options.local &&
         !channel->WaitForConnected(std::chrono::system_clock::now() +
                                    kLocalRetryPeriod)) {
    grpc::experimental::ChannelResetConnectionBackoff(channel.get());
  }
  for (auto patience = std::chrono::seconds(2);
       !channel->WaitForConnected(std::chrono::system_clock::now() + patience);
       patience = std::chrono::seconds(60)) {
    LOG(WARNING) << "waiting for the coordinator at " << address
                 << (tls_ca.empty()
                         ? ", without TLS"
                         : ", with a certificate for that name from --tls-ca");
  }
  return channel;
}

// Sends heartbeats and receives aborts, each on a thread of its own.
class Watch {
 public:
  Watch(pb::Cluster::Stub& stub, grpc::ClientContext& context, Worker& worker)
      : context_(context), stream_(stub.Watch(&context)) {
    sender_ = std::jthread([this, &worker] {
      while (stream_->Write(ToWire(worker.heartbeat())) &&
             !done_.WaitForNotificationWithTimeout(kHeartbeatPeriod)) {
      }
    });
    receiver_ = std::jthread([this, &worker] {
      for (pb::Abort abort; stream_->Read(&abort);) {
        worker.OnAbort({abort.epoch()});
      }
      // When no abort can come any more, no exchange may wait for one.
      worker.OnAbort({std::numeric_limits<int64_t>::max()});
    });
  }

  ~Watch() {
    done_.Notify();
    context_.TryCancel();
  }

 private:
  grpc::ClientContext& context_;
  const std::unique_ptr<grpc::ClientReaderWriter<pb::Heartbeat, pb::Abort>>
      stream_;
  absl::Notification done_;
  std::jthread sender_;
  std::jthread receiver_;
};

SessionEnd EndedByCoordinator(const absl::Status& status) {
  return {status, absl::IsUnavailable(status) || absl::IsAborted(status) ||
                      absl::IsDeadlineExceeded(status) ||
                      absl::IsCancelled(status)};
}

}  // namespace

SessionEnd RunSession(const SessionOptions& options, Worker& worker) {
  const std::string id =
      absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())));
  grpc::ClientContext session_context;
  grpc::ClientContext watch_context;
  for (grpc::ClientContext* context : {&session_context, &watch_context}) {
    context->AddMetadata("amoeba-worker-id", id);
    if (!options.token.empty()) {
      context->AddMetadata("authorization", "Bearer " + options.token);
    }
  }
  pb::Cluster::Stub stub(Connect(options));
  const Hello hello = worker.StartSession(options.hello);
  const Watch watch(stub, watch_context, worker);
  const auto session = stub.Session(&session_context);

  // A failed write needs no handling, since the next read fails too.
  session->Write(ToWire(hello));
  bool loaded = false;
  for (pb::Command message; session->Read(&message);) {
    const Command command = FromWire(message);
    if (const auto* dismissal = std::get_if<Dismissal>(&command)) {
      return EndedByCoordinator(dismissal->status);
    }
    const std::optional<Report> report = worker.Handle(command);
    if (!report) continue;
    session->Write(ToWire(*report));
    loaded |= std::holds_alternative<Loaded>(*report);
    if (const auto* failure = std::get_if<Failure>(&*report)) {
      session->WritesDone();
      while (session->Read(&message)) {
      }
      return {failure->status, loaded};
    }
  }
  const grpc::Status status = session->Finish();
  SessionEnd end = EndedByCoordinator(absl::Status(
      status.ok() ? absl::StatusCode::kUnavailable
                  : static_cast<absl::StatusCode>(status.error_code()),
      absl::StrCat("the coordinator at ", options.coordinator,
                   " ended the session: ", status.error_message())));
  end.orphaned = end.worth_retrying;
  return end;
}

}  // namespace amoeba
