// What every transport must do, with each rank on a thread.
#include "worker/transport/transport.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <random>
#include <thread>

#include "absl/base/config.h"
#include "absl/time/clock.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"
#include "worker/transport/fake_nccl.h"
#include "worker/transport/in_process.h"
#include "worker/transport/nccl_transport.h"
#include "worker/transport/ucx_transport.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
// UCX loses 100 bytes when it connects to a peer whose shared memory has gone.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:kh_resize_uct_mm_remote_seg";
}
#endif

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Bytes = std::vector<std::byte>;

constexpr absl::Duration kPatience = absl::Seconds(30);
constexpr int64_t kLarge = 4 << 20;

Bytes Pattern(int64_t bytes, uint64_t seed) {
  Bytes data(bytes);
  std::minstd_rand random(seed + 1);
  // Sparse, since tests are compiled without optimisation.
  for (int64_t i = bytes - 1; i >= 0; i -= 61) data[i] = std::byte(random());
  return data;
}

bool Equal(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

Transfer With(int rank, Bytes& data) {
  return {rank, data.data(), std::ssize(data)};
}

struct Rank {
  absl::Status Exchange(const std::vector<Transfer>& sends,
                        const std::vector<Transfer>& receives) {
    absl::Status status = communicator->Start(*stream, sends, receives);
    if (status.ok()) status = communicator->Finish(*stream);
    status.Update(stream->Synchronize());
    status.Update(communicator->Verify());
    return status;
  }

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Stream> stream;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Communicator> communicator;
};

// The parameter is "in_process", "nccl" over a fake library, or a value for
// UCX_TLS.
class TransportTest : public testing::TestWithParam<std::string> {
 protected:
  void Open(int count) {
    while (std::ssize(ranks_) < count) AddRank();
    addresses_.clear();
    for (Rank& rank : ranks_) {
      rank.communicator.reset();
      rank.communicator = rank.transport->Open().value();
      addresses_.push_back(rank.communicator->address());
    }
  }

  void Form(int count) {
    Open(count);
    OnRanks(count, [&](int r) { EXPECT_THAT(Connect(r).value(), IsEmpty()); });
  }

  absl::StatusOr<std::vector<int32_t>> Connect(
      int r, absl::Duration timeout = kPatience) {
    return ranks_[r].communicator->Connect(r, addresses_, timeout);
  }

  static void OnRanks(int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads;
    for (int r = 0; r < count; ++r) threads.emplace_back(body, r);
  }

  std::jthread AbortSoon(int r) {
    return std::jthread([this, r] {
      absl::SleepFor(absl::Milliseconds(50));
      ranks_[r].communicator->Abort();
    });
  }

  void ExpectSwap(uint64_t seed) {
    OnRanks(2, [&](int r) {
      Bytes out = Pattern(100, seed + r);
      Bytes in(100);
      EXPECT_EQ(ranks_[r].Exchange({With(1 - r, out)}, {With(1 - r, in)}),
                absl::OkStatus());
      EXPECT_EQ(in, Pattern(100, seed + 1 - r));
    });
  }

  InProcessNetwork network_{{.max_delay = absl::Microseconds(200)}};
  FakeNccl nccl_;
  absl::Duration setup_timeout_ = kPatience;
  std::vector<Rank> ranks_;
  std::vector<std::string> addresses_;

 private:
  void AddRank() {
    const int index = static_cast<int>(ranks_.size());
    Rank& rank = ranks_.emplace_back();
    rank.backend = MakeDeferredBackend(MakeReferenceBackend(), index);
    rank.stream = rank.backend->CreateStream({}).value();
    if (GetParam() == "in_process") {
      rank.transport = network_.MakeTransport(index);
    } else if (GetParam() == "nccl") {
      rank.transport =
          MakeNcclTransport(nccl_.MakeApi(), *rank.backend,
                            network_.MakeTransport(index), setup_timeout_);
    } else {
      setenv("UCX_TLS", GetParam().c_str(), 1);
      setenv("UCX_NET_DEVICES", "lo", 1);
      rank.transport = MakeUcxTransport();
    }
  }
};

INSTANTIATE_TEST_SUITE_P(All, TransportTest,
                         testing::Values("in_process", "nccl", "sysv", "tcp"),
                         [](const auto& info) { return info.param; });

TEST_P(TransportTest, DeliversRandomExchangesInOrder) {
  constexpr int kRanks = 4;
  Form(kRanks);
  OnRanks(kRanks, [&](int r) {
    std::mt19937 random(1);  // Every rank draws the same plan.
    for (int round = 0; round < 40; ++round) {
      std::deque<Bytes> out, in, expected;
      std::vector<Transfer> sends, receives;
      for (int i = random() % 12; i > 0; --i) {
        const int from = random() % kRanks;
        const int to = (from + 1 + random() % (kRanks - 1)) % kRanks;
        const int64_t bytes = 1 + random() % (int64_t{8} << random() % 20);
        const uint64_t seed = random();
        if (from == r) {
          sends.push_back(With(to, out.emplace_back(Pattern(bytes, seed))));
        } else if (to == r) {
          receives.push_back(With(from, in.emplace_back(bytes)));
          expected.push_back(Pattern(bytes, seed));
        }
      }
      ASSERT_EQ(ranks_[r].Exchange(sends, receives), absl::OkStatus());
      EXPECT_TRUE(std::ranges::equal(in, expected, Equal)) << "round " << round;
    }
  });
}

TEST_P(TransportTest, DeliversAfterTheSenderHasGoneQuiet) {
  // As on a slow network, the socket takes only a part of the last message.
  // UCX has copied the rest, and so calls the send complete.
  setenv("UCX_TCP_SNDBUF", "16K", 1);
  setenv("UCX_ZCOPY_THRESH", "inf", 1);
  Form(2);
  unsetenv("UCX_TCP_SNDBUF");
  unsetenv("UCX_ZCOPY_THRESH");
  // Small enough to be sent at once, and together enough to fill any queue.
  std::vector<Bytes> data[2];
  OnRanks(2, [&](int r) {
    std::vector<Transfer> transfers;
    for (int i = 0; i < 40; ++i) data[r].push_back(Pattern(60'000, i + r));
    for (Bytes& message : data[r]) transfers.push_back(With(1 - r, message));
    if (r == 1) absl::SleepFor(absl::Milliseconds(50));
    EXPECT_EQ(r == 0 ? ranks_[r].Exchange(transfers, {})
                     : ranks_[r].Exchange({}, transfers),
              absl::OkStatus());
  });
  EXPECT_TRUE(std::ranges::equal(data[0], data[1], Equal));
}

TEST_P(TransportTest, SendsWhatTheStreamHasYetToWrite) {
  Form(2);
  Bytes data[2] = {Bytes(100), Bytes(100)};
  ranks_[0].stream->Upload(Pattern(100, 7), data[0].data());
  OnRanks(2, [&](int r) {
    EXPECT_EQ(r == 0 ? ranks_[0].Exchange({With(1, data[0])}, {})
                     : ranks_[1].Exchange({}, {With(0, data[1])}),
              absl::OkStatus());
  });
  EXPECT_EQ(data[1], Pattern(100, 7));
}

TEST_P(TransportTest, ALoneRankHasNothingToWaitFor) {
  Form(1);
  EXPECT_EQ(ranks_[0].Exchange({}, {}), absl::OkStatus());
}

TEST_P(TransportTest, NamesTheRanksThatDoNotAnswer) {
  Open(5);
  // Rank 2 is silent, rank 3 has gone, and rank 4 could not start.
  ranks_[3].communicator.reset();
  addresses_[4] = "";
  OnRanks(2, [&](int r) {
    EXPECT_THAT(Connect(r, absl::Seconds(1)).value(), ElementsAre(2, 3, 4));
  });
}

TEST_P(TransportTest, AbortEndsAConnect) {
  Open(2);
  const std::jthread aborter = AbortSoon(0);
  EXPECT_TRUE(absl::IsAborted(Connect(0, absl::Hours(1)).status()));
}

TEST_P(TransportTest, AbortFailsEveryLaterCall) {
  Form(2);
  ranks_[0].communicator->Abort();
  EXPECT_TRUE(absl::IsAborted(ranks_[0].Exchange({}, {})));
  EXPECT_TRUE(
      absl::IsAborted(ranks_[0].communicator->Finish(*ranks_[0].stream)));
}

TEST_P(TransportTest, AbortEndsAnExchangeAndFreesItsBuffers) {
  for (const int64_t bytes : {int64_t{100}, kLarge}) {
    Form(2);
    Bytes out = Pattern(bytes, 1);
    Bytes in(bytes);
    {
      const std::jthread aborter = AbortSoon(0);
      EXPECT_TRUE(
          absl::IsAborted(ranks_[0].Exchange({With(1, out)}, {With(1, in)})));
    }
    const Bytes in_after_abort = in;
    // Whether the late rank hears of the abort is up to the transport.
    Bytes late_out = Pattern(bytes, 2);
    Bytes late_in(bytes);
    const std::jthread aborter = AbortSoon(1);
    ranks_[1].Exchange({With(0, late_out)}, {With(0, late_in)}).IgnoreError();
    EXPECT_TRUE(Equal(in, in_after_abort));
  }
}

TEST_P(TransportTest, SurvivesAbortsAtAnyMomentOfATransfer) {
  for (int epoch = 0; epoch < 8; ++epoch) {
    Form(2);
    OnRanks(3, [&](int r) {
      if (r == 2) {
        absl::SleepFor(absl::Milliseconds(3 * epoch));
        for (Rank& rank : ranks_) rank.communicator->Abort();
        return;
      }
      Bytes out(kLarge), in(kLarge);
      absl::Status status;
      while (status.ok()) {
        status = ranks_[r].Exchange({With(1 - r, out)}, {With(1 - r, in)});
      }
      EXPECT_TRUE(absl::IsAborted(status)) << status;
    });
  }
  Form(2);
  ExpectSwap(1);
}

TEST_P(TransportTest, AnOldEpochCannotReachANewOne) {
  Form(2);
  const std::unique_ptr<Communicator> old = std::move(ranks_[1].communicator);
  Form(2);
  Bytes stale = Pattern(100, 99);
  const Transfer send = With(0, stale);
  // An exchange that runs on a stream would hold up all that follows it there.
  const auto backend = MakeDeferredBackend(MakeReferenceBackend(), 0);
  const std::unique_ptr<Stream> stream = backend->CreateStream({}).value();
  ASSERT_EQ(old->Start(*stream, {&send, 1}, {}), absl::OkStatus());
  ExpectSwap(1);
  old->Abort();
  EXPECT_TRUE(absl::IsAborted(old->Finish(*stream)));
}

class InProcessTest : public TransportTest {};
INSTANTIATE_TEST_SUITE_P(Faults, InProcessTest, testing::Values("in_process"));

TEST_P(InProcessTest, AKillFailsBothEnds) {
  Form(2);
  network_.Kill(1);
  Bytes in(8);
  EXPECT_TRUE(absl::IsAborted(ranks_[0].Exchange({}, {With(1, in)})));
  EXPECT_TRUE(absl::IsAborted(ranks_[1].Exchange({}, {})));
}

TEST_P(InProcessTest, APartitionIsSilentUntilItHeals) {
  Open(2);
  network_.Partition(1);
  OnRanks(2, [&](int r) {
    EXPECT_THAT(Connect(r, absl::Milliseconds(20)).value(), ElementsAre(1 - r));
  });
  network_.Heal(1);
  Form(2);
  network_.Partition(1);
  std::atomic<bool> healed = false;
  const std::jthread healer([&] {
    absl::SleepFor(absl::Milliseconds(50));
    healed = true;
    network_.Heal(1);
  });
  ExpectSwap(1);
  EXPECT_TRUE(healed);
}

TEST_P(InProcessTest, FailsOnlyTheNthExchange) {
  Form(2);
  network_.FailExchange(0, 3);
  ExpectSwap(1);
  ExpectSwap(2);
  EXPECT_TRUE(absl::IsAborted(ranks_[0].Exchange({}, {})));
  Form(2);
  ExpectSwap(3);
}

TEST_P(InProcessTest, CatchesMisuse) {
  Form(2);
  Bytes out(8), in(9);
  const Transfer send = With(1, out);
  ASSERT_EQ(ranks_[0].communicator->Start(*ranks_[0].stream, {&send, 1}, {}),
            absl::OkStatus());
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(ranks_[1].Exchange({}, {With(0, in)}).IgnoreError(),
               "differ in size");
  in.pop_back();
  ASSERT_EQ(ranks_[1].Exchange({}, {With(0, in)}), absl::OkStatus());
  out[0] = std::byte{1};
  EXPECT_DEATH(ranks_[0].communicator->Finish(*ranks_[0].stream).IgnoreError(),
               "changed while it was being sent");
}

class NcclTest : public TransportTest {};
INSTANTIATE_TEST_SUITE_P(Faults, NcclTest, testing::Values("nccl"));

TEST_P(NcclTest, AnAbortFreesAStreamBehindADeadPeer) {
  Form(2);
  ranks_[1].communicator.reset();
  auto& [backend, stream, transport, communicator] = ranks_[0];
  Bytes in(8);
  const Transfer receive = With(1, in);
  ASSERT_EQ(communicator->Start(*stream, {}, {&receive, 1}), absl::OkStatus());
  ASSERT_EQ(communicator->Finish(*stream), absl::OkStatus());
  const std::jthread aborter = AbortSoon(0);
  EXPECT_EQ(stream->Synchronize(), absl::OkStatus());
  EXPECT_TRUE(absl::IsAborted(communicator->Verify()));
}

TEST_P(NcclTest, AnErrorOfItsOwnFreesTheStreamToo) {
  for (const nccl::Result result : {nccl::kRemoteError, nccl::kSystemError}) {
    Form(2);
    const std::jthread breaker([&] {
      absl::SleepFor(absl::Milliseconds(20));
      nccl_.FailAll(result);
    });
    Bytes in(8);
    const absl::Status status = ranks_[0].Exchange({}, {With(1, in)});
    EXPECT_EQ(absl::IsAborted(status), result == nccl::kRemoteError);
    EXPECT_THAT(status.message(), HasSubstr("its cause"));
  }
}

TEST_P(NcclTest, ARankThatAnswersOnlyTheRollCallTimesTheOthersOut) {
  setup_timeout_ = absl::Milliseconds(50);
  Open(2);
  const auto transport = network_.MakeTransport(9);
  const auto impostor = transport->Open().value();
  constexpr int kId = sizeof(nccl::UniqueId);
  const std::string roll[] = {addresses_[0].substr(kId), impostor->address()};
  addresses_[1].resize(kId);
  addresses_[1] += roll[1];
  const std::jthread answer(
      [&] { EXPECT_TRUE(impostor->Connect(1, roll, kPatience).ok()); });
  EXPECT_THAT(Connect(0).value(), ElementsAre(1));
  EXPECT_EQ(nccl_.open_communicators(), 0);
}

TEST_P(NcclTest, AnExchangeStartsNoThread) {
  Form(2);
  const int threads = nccl_.threads_started();
  ExpectSwap(1);
  EXPECT_EQ(nccl_.threads_started(), threads);
}

TEST_P(NcclTest, AnAbortFreesACallThatWaitsForADeadPeer) {
  Form(2);
  ranks_[1].communicator.reset();
  nccl_.StallGroups();
  const std::jthread aborter = AbortSoon(0);
  Bytes in(8);
  EXPECT_TRUE(absl::IsAborted(ranks_[0].Exchange({}, {With(1, in)})));
  EXPECT_EQ(nccl_.open_communicators(), 0);
}

TEST_P(NcclTest, EpochsLeaveNoCommunicatorOrSpareIdBehind) {
  for (int epoch = 0; epoch < 5; ++epoch) Form(3);
  EXPECT_GT(ranks_[0].transport->progress(), 0);
  EXPECT_EQ(nccl_.open_communicators(), 2 * 3);
  EXPECT_EQ(nccl_.ids_made(), 5 + 2);
  ranks_.clear();
  EXPECT_EQ(nccl_.open_communicators(), 0);
}

TEST_P(NcclTest, TheFakeCatchesSizesThatDiffer) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto swap_unequal = [&](int r) {
    Bytes out(8), in(9);
    ranks_[r].Exchange({With(1 - r, out)}, {With(1 - r, in)}).IgnoreError();
  };
  Form(2);
  EXPECT_DEATH(OnRanks(2, swap_unequal), "differ in size");
}

TEST(NcclLibrary, OneThatIsMissingOrIsAnotherIsNamed) {
  EXPECT_THAT(nccl::Load("libabsent.so").status().message(),
              HasSubstr("libabsent.so"));
  EXPECT_THAT(nccl::Load("libm.so.6").status().message(),
              HasSubstr("ncclGetVersion"));
}

}  // namespace
}  // namespace amoeba
