// What UCX must withstand from a peer in another process.
#include "worker/transport/ucx_transport.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/reference/backend.h"

namespace amoeba {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kBytes = 8 << 20;

// One of two ranks that swap large messages.
class Swapper {
 public:
  // Trades addresses over `socket`.
  Swapper(int rank, int socket) : rank_(rank) {
    std::vector<std::string> addresses(2, std::string(4096, '\0'));
    addresses[rank] = communicator_->address();
    send(socket, addresses[rank].data(), addresses[rank].size(), 0);
    std::string& other = addresses[1 - rank];
    other.resize(recv(socket, other.data(), other.size(), 0));
    EXPECT_THAT(
        communicator_->Connect(rank, addresses, absl::Seconds(30)).value(),
        testing::IsEmpty());
  }

  absl::Status Swap() {
    const Transfer send = {1 - rank_, Data(out_), kBytes};
    const Transfer receive = {1 - rank_, Data(in_), kBytes};
    const absl::Status status =
        communicator_->Start(*stream_, {&send, 1}, {&receive, 1});
    return status.ok() ? communicator_->Finish(*stream_) : status;
  }

  absl::Status SwapUntilFailure() {
    absl::Status status;
    while (status.ok()) status = Swap();
    return status;
  }

  void Abort() { communicator_->Abort(); }
  std::string& in() { return in_; }

 private:
  static std::byte* Data(std::string& text) {
    return reinterpret_cast<std::byte*>(text.data());
  }

  const int rank_;
  std::string out_ = std::string(kBytes, 'x');
  std::string in_ = std::string(kBytes, '\0');
  std::unique_ptr<Backend> backend_ = MakeReferenceBackend();
  std::unique_ptr<Stream> stream_ = backend_->CreateStream({}).value();
  std::unique_ptr<Transport> transport_ =
      MakeUcxTransport({.loopback_only = true});
  std::unique_ptr<Communicator> communicator_ = transport_->Open().value();
};

// A child process that swaps messages for as long as it can. UCX must not be
// running in this process when it is forked.
class ForkedPeer {
 public:
  ForkedPeer() {
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets_), 0);
    pid_ = fork();
    if (pid_ < 0) std::abort();  // Signals must never go to process -1.
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Swapper swapper(1, sockets_[1]);
    _exit(absl::IsAborted(swapper.SwapUntilFailure()) ? 0 : 1);
  }

  ~ForkedPeer() {
    Signal(SIGKILL);
    if (!status_) Wait();
    for (const int socket : sockets_) close(socket);
  }

  int socket() const { return sockets_[0]; }
  void Signal(int signal) const {
    if (!status_) kill(pid_, signal);
  }
  int Wait() {
    waitpid(pid_, &status_.emplace(), 0);
    return *status_;
  }

 private:
  int sockets_[2] = {};
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// The parameter is UCX_TLS, or empty for the default, which is shared memory.
class UcxPeerTest : public testing::TestWithParam<std::string> {
 protected:
  UcxPeerTest() {
    unsetenv("UCX_TLS");
    if (!GetParam().empty()) setenv("UCX_TLS", GetParam().c_str(), 1);
  }

  // Signals the peer in mid-transfer, then aborts as the coordinator would.
  static void Interrupt(Swapper& swapper, const ForkedPeer& peer, int signal,
                        int delay_ms) {
    ASSERT_EQ(swapper.Swap(), absl::OkStatus());
    const std::jthread coordinator([&] {
      absl::SleepFor(absl::Milliseconds(delay_ms));
      peer.Signal(signal);
      absl::SleepFor(absl::Milliseconds(30));
      swapper.Abort();
    });
    const absl::Status status = swapper.SwapUntilFailure();
    EXPECT_TRUE(absl::IsAborted(status)) << status;
  }
};

INSTANTIATE_TEST_SUITE_P(All, UcxPeerTest, testing::Values("", "tcp"));

TEST_P(UcxPeerTest, SurvivesAKilledPeerWithNothingOnStandardOutput) {
  testing::internal::CaptureStdout();
  for (const int delay_ms : {0, 2, 5, 11}) {
    const ForkedPeer peer;
    Swapper swapper(0, peer.socket());
    Interrupt(swapper, peer, SIGKILL, delay_ms);
  }
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
}

TEST_P(UcxPeerTest, AStoppedPeerWritesNothingWhenItWakes) {
  for (const int delay_ms : {0, 2, 5, 11}) {
    const ForkedPeer peer;
    Swapper swapper(0, peer.socket());
    Interrupt(swapper, peer, SIGSTOP, delay_ms);
    std::memset(swapper.in().data(), '-', kBytes);
    peer.Signal(SIGCONT);
    absl::SleepFor(absl::Milliseconds(50));
    EXPECT_EQ(swapper.in().find('x'), std::string::npos);
  }
}

TEST_P(UcxPeerTest, SignalsKeepTheirMeaning) {
  for (const int signal : {SIGHUP, SIGTERM}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // As under nohup.
    ForkedPeer peer;
    Swapper swapper(0, peer.socket());
    Interrupt(swapper, peer, signal, 0);
    peer.Signal(SIGKILL);
    EXPECT_EQ(WTERMSIG(peer.Wait()), signal);
  }
}

TEST(UcxTest, NoticesADeathOverTcpWithoutAnAbort) {
  setenv("UCX_TLS", "tcp", 1);
  const ForkedPeer peer;
  Swapper swapper(0, peer.socket());
  peer.Signal(SIGKILL);
  const absl::Status status = swapper.SwapUntilFailure();
  EXPECT_TRUE(absl::IsAborted(status));
  EXPECT_THAT(status.message(), HasSubstr("rank 1"));
}

int OpenDescriptors() {
  return static_cast<int>(std::ranges::distance(
      std::filesystem::directory_iterator("/proc/self/fd")));
}

TEST_P(UcxPeerTest, AnAbortedEpochLeavesNoDescriptorOpen) {
  std::vector<int> open_after;
  for (int epoch = 0; epoch < 3; ++epoch) {
    {
      const ForkedPeer peer;
      Swapper swapper(0, peer.socket());
      Interrupt(swapper, peer, SIGSTOP, 2);
    }
    open_after.push_back(OpenDescriptors());
  }
  EXPECT_THAT(open_after, testing::Each(open_after[0]));
}

TEST_P(UcxPeerTest, TakesNothingFromAPeerThatLacksTheSecret) {
  const auto transport = MakeUcxTransport({.loopback_only = true});
  const auto other_transport = MakeUcxTransport({.loopback_only = true});
  const auto worker = transport->Open().value();
  const auto stranger = other_transport->Open().value();
  const std::vector<std::string> addresses = {worker->address(),
                                              stranger->address()};
  std::vector<std::string> guessed = addresses;
  guessed[0][1] ^= 1;
  const std::jthread greeter([&] {
    stranger->Connect(1, guessed, absl::Milliseconds(300)).IgnoreError();
  });
  EXPECT_THAT(worker->Connect(0, addresses, absl::Milliseconds(300)).value(),
              testing::ElementsAre(1));
}

TEST(UcxTest, StartsOnlyWhenThereIsAPeerAndSaysWhyItCannot) {
  setenv("UCX_TLS", "no_such_transport", 1);
  const auto transport = MakeUcxTransport({.loopback_only = true});
  const std::vector<std::string> addresses(2);
  EXPECT_EQ(transport->Open()
                .value()
                ->Connect(0, std::span(addresses).first(1), absl::Seconds(1))
                .status(),
            absl::OkStatus());

  const auto communicator = transport->Open().value();
  EXPECT_EQ(communicator->address(), "");
  EXPECT_THAT(
      communicator->Connect(0, addresses, absl::Seconds(1)).status().message(),
      HasSubstr("UCX_TLS"));
}

}  // namespace
}  // namespace amoeba
