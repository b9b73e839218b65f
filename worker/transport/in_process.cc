#include "worker/transport/in_process.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace amoeba {
namespace {

using Bytes = std::vector<std::byte>;

struct Host {
  bool killed = false;
  bool partitioned = false;
  int exchanges_until_failure = 0;  // Zero is never.
};

// The meeting of a send and a receive.
struct Message {
  int64_t bytes = 0;
  bool sent = false;
  bool awaited = false;
  Bytes data;
};

// One direction between two communicators.
struct Channel {
  bool greeted = false;
  int64_t sends = 0;
  int64_t receives = 0;
  // By position in the channel: those that only one side has started.
  std::map<int64_t, std::shared_ptr<Message>> unmatched;

  std::shared_ptr<Message> Meet(int64_t position, int64_t bytes) {
    if (auto node = unmatched.extract(position)) {
      CHECK_EQ(node.mapped()->bytes, bytes)
          << "a send and its receive differ in size";
      return node.mapped();
    }
    return unmatched[position] = std::make_shared<Message>(bytes);
  }
};

}  // namespace

struct InProcessNetwork::State {
  explicit State(const Options& options)
      : max_delay(options.max_delay), random(options.seed) {}

  void Change(int endpoint, absl::FunctionRef<void(Host&)> change) {
    const absl::MutexLock lock(mutex);
    change(hosts.at(endpoint));
    changed.SignalAll();
  }

  const absl::Duration max_delay;
  absl::Mutex
      mutex;  // Guards the rest, and the messages of every communicator.
  absl::CondVar changed;
  std::mt19937_64 random;
  std::map<int, Host> hosts;                 // By endpoint.
  std::map<std::string, const Host*> homes;  // By address.
  // By the addresses of the sender and the receiver.
  std::map<std::pair<std::string, std::string>, Channel> channels;
};

namespace {

using Network = std::shared_ptr<InProcessNetwork::State>;

// Goes through the stream, so that it works with any back end's memory.
absl::StatusOr<std::vector<Bytes>> Download(
    Stream& stream, std::span<const Transfer> transfers) {
  std::vector<Bytes> copies;
  copies.reserve(transfers.size());
  for (const Transfer& transfer : transfers) {
    stream.Download(transfer.data, copies.emplace_back(transfer.bytes));
  }
  ABSL_RETURN_IF_ERROR(stream.Synchronize());
  return copies;
}

class InProcessCommunicator final : public Communicator {
 public:
  InProcessCommunicator(Network network, int endpoint)
      : network_(std::move(network)) {
    const absl::MutexLock lock(network_->mutex);
    host_ = &network_->hosts.at(endpoint);
    address_ = absl::StrCat(endpoint, "/", network_->homes.size());
    network_->homes[address_] = host_;
  }

  std::string address() const override { return address_; }

  absl::StatusOr<std::vector<int32_t>> Connect(
      int rank, std::span<const std::string> addresses,
      absl::Duration timeout) override {
    CHECK_EQ(addresses[rank], address_);
    rank_ = rank;
    addresses_.assign(addresses.begin(), addresses.end());
    const absl::MutexLock lock(network_->mutex);
    ABSL_RETURN_IF_ERROR(Health());
    for (int peer = 0; peer < ranks(); ++peer) {
      ChannelOf(rank_, peer).greeted = true;
    }
    network_->changed.SignalAll();

    const absl::Time deadline = absl::Now() + timeout;
    while (true) {
      ABSL_RETURN_IF_ERROR(Health());
      std::vector<int32_t> silent;
      for (int peer = 0; peer < ranks(); ++peer) {
        if (peer == rank_) continue;
        if (!ChannelOf(peer, rank_).greeted || !CanReach(peer)) {
          silent.push_back(peer);
        }
      }
      if (absl::Now() >= deadline ||
          std::ranges::all_of(silent, [&](int p) { return IsKilled(p); })) {
        return silent;
      }
      network_->changed.WaitWithDeadline(&network_->mutex, deadline);
    }
  }

  absl::Status Start(Stream& stream, std::span<const Transfer> sends,
                     std::span<const Transfer> receives) override {
    Delay();
    {
      const absl::MutexLock lock(network_->mutex);
      int& countdown = host_->exchanges_until_failure;
      if (countdown == 1) aborted_ = true;
      if (countdown > 0) --countdown;
      ABSL_RETURN_IF_ERROR(Health());
    }
    CHECK(pending_.empty()) << "the last exchange was not finished";
    for (const Transfer& receive : receives) {
      stream.Upload(Bytes(receive.bytes, std::byte{0xff}), receive.data);
    }
    sends_.assign(sends.begin(), sends.end());
    ABSL_ASSIGN_OR_RETURN(sent_data_, Download(stream, sends));

    const absl::MutexLock lock(network_->mutex);
    for (size_t i = 0; i < sends.size(); ++i) {
      Channel& channel = ChannelOf(rank_, PeerOf(sends[i]));
      auto message = channel.Meet(channel.sends++, sends[i].bytes);
      message->sent = true;
      message->data = sent_data_[i];
      pending_.push_back({sends[i].rank, std::move(message)});
    }
    for (const Transfer& receive : receives) {
      Channel& channel = ChannelOf(PeerOf(receive), rank_);
      auto message = channel.Meet(channel.receives++, receive.bytes);
      message->awaited = true;
      pending_.push_back({receive.rank, std::move(message), receive.data});
    }
    network_->changed.SignalAll();
    return absl::OkStatus();
  }

  absl::Status Finish(Stream& stream) override {
    Delay();
    ABSL_RETURN_IF_ERROR(AwaitPeers());
    ABSL_ASSIGN_OR_RETURN(const std::vector<Bytes> data_now,
                          Download(stream, sends_));
    CHECK(data_now == sent_data_) << "a buffer changed while it was being sent";
    for (const Pending& pending : pending_) {
      if (pending.to != nullptr) {
        stream.Upload(pending.message->data, pending.to);
      }
    }
    pending_.clear();
    return absl::OkStatus();
  }

  void Abort() override {
    const absl::MutexLock lock(network_->mutex);
    aborted_ = true;
    network_->changed.SignalAll();
  }

 private:
  struct Pending {
    int peer = 0;
    std::shared_ptr<Message> message;
    std::byte* to = nullptr;  // Null for a send.
  };

  int ranks() const { return static_cast<int>(addresses_.size()); }

  int PeerOf(const Transfer& transfer) const {
    CHECK(transfer.rank >= 0 && transfer.rank < ranks() &&
          transfer.rank != rank_ && transfer.bytes > 0);
    return transfer.rank;
  }

  void Delay() {
    absl::ReleasableMutexLock lock(network_->mutex);
    const double share = std::uniform_real_distribution()(network_->random);
    lock.Release();
    absl::SleepFor(share * network_->max_delay);
  }

  absl::Status AwaitPeers() {
    const absl::MutexLock lock(network_->mutex);
    while (true) {
      ABSL_RETURN_IF_ERROR(Health());
      bool complete = true;
      for (const auto& [peer, message, to] : pending_) {
        if (message->sent && message->awaited && CanReach(peer)) continue;
        complete = false;
        if (IsKilled(peer)) {
          aborted_ = true;
          return absl::AbortedError(absl::StrCat("lost rank ", peer));
        }
      }
      if (complete) return absl::OkStatus();
      network_->changed.Wait(&network_->mutex);
    }
  }

  // The rest need the network's mutex.

  absl::Status Health() const {
    return aborted_ || host_->killed
               ? absl::AbortedError("the exchange was aborted")
               : absl::OkStatus();
  }

  Channel& ChannelOf(int from, int to) {
    return network_->channels[{addresses_[from], addresses_[to]}];
  }

  // An address that nobody has is as good as dead.
  bool IsKilled(int peer) const {
    const auto home = network_->homes.find(addresses_[peer]);
    return home == network_->homes.end() || home->second->killed;
  }

  bool CanReach(int peer) const {
    return !IsKilled(peer) && !host_->partitioned &&
           !network_->homes.at(addresses_[peer])->partitioned;
  }

  const Network network_;
  Host* host_ = nullptr;
  std::string address_;
  int rank_ = 0;
  std::vector<std::string> addresses_;
  bool aborted_ = false;
  std::vector<Transfer> sends_;
  std::vector<Bytes> sent_data_;  // Of `sends_`, as it was at `Start`.
  std::vector<Pending> pending_;
};

class InProcessTransport final : public Transport {
 public:
  InProcessTransport(Network network, int endpoint)
      : network_(std::move(network)), endpoint_(endpoint) {}

  absl::StatusOr<std::unique_ptr<Communicator>> Open() override {
    return std::make_unique<InProcessCommunicator>(network_, endpoint_);
  }

  // Its copies stand for the wire, which is no part of a worker's budget.
  int64_t OverheadBytes() const override { return 0; }

 private:
  const Network network_;
  const int endpoint_;
};

}  // namespace

InProcessNetwork::InProcessNetwork(const Options& options)
    : state_(std::make_shared<State>(options)) {}

std::unique_ptr<Transport> InProcessNetwork::MakeTransport(int endpoint) {
  const absl::MutexLock lock(state_->mutex);
  CHECK(state_->hosts.try_emplace(endpoint).second)
      << "endpoint " << endpoint << " is taken";
  return std::make_unique<InProcessTransport>(state_, endpoint);
}

void InProcessNetwork::Kill(int endpoint) {
  state_->Change(endpoint, [](Host& host) { host.killed = true; });
}

void InProcessNetwork::Partition(int endpoint) {
  state_->Change(endpoint, [](Host& host) { host.partitioned = true; });
}

void InProcessNetwork::Heal(int endpoint) {
  state_->Change(endpoint, [](Host& host) { host.partitioned = false; });
}

void InProcessNetwork::FailExchange(int endpoint, int nth) {
  state_->Change(endpoint,
                 [nth](Host& host) { host.exchanges_until_failure = nth; });
}

}  // namespace amoeba
