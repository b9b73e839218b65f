#include "worker/transport/fake_nccl.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/bind_front.h"
#include "absl/synchronization/mutex.h"
#include "kernels/testing/deferred_backend.h"

namespace amoeba {
namespace {

// How often a call says that it is in progress.
constexpr int kPollsPerCall = 2;

struct Op {
  bool sends = false;
  int peer = 0;
  std::byte* data = nullptr;
  size_t bytes = 0;
  bool done = false;
};

// The ranks that meet at one id.
struct Meeting {
  int ranks = 0;
  Meeting* child = nullptr;
  std::set<int> arrived;
  // By sender and receiver: the ops of running kernels that await their match.
  std::map<std::pair<int, int>, std::deque<Op*>> waiting;
};

}  // namespace

struct nccl::Comm {
  Meeting* meeting = nullptr;
  int rank = 0;
  int polls_left = kPollsPerCall;  // Of the call in progress.
  Result failure = kSuccess;
  bool aborted = false;
  bool blocking = false;
  bool shares = false;  // With its children.
  // Ends its calls and kernels. A child may share its parent's.
  std::shared_ptr<bool> stopped = std::make_shared<bool>(false);
  // Of a split that is in progress, and where it is to be reported.
  Comm* child = nullptr;
  Comm** child_place = nullptr;
  std::vector<Op> group;  // Until it is launched.
  DeferredHandle* stream = nullptr;
};

struct FakeNccl::State {
  absl::Mutex mutex;  // Guards the rest.
  absl::CondVar changed;
  std::deque<Meeting> meetings;  // By id.
  std::deque<Meeting> splits;
  int threads_started = 0;
  bool stalls_groups = false;
  std::deque<nccl::Comm> comms;
};

namespace {

using nccl::Comm;
using nccl::Result;
using State = FakeNccl::State;

void Match(Comm& comm, Op& op, std::deque<Op*>& waiting) {
  if (waiting.empty() || waiting.front()->sends == op.sends) {
    waiting.push_back(&op);
    return;
  }
  Op& other = *waiting.front();
  waiting.pop_front();
  CHECK_EQ(op.bytes, other.bytes)
      << "a send and its receive differ in size at rank " << comm.rank;
  std::memcpy((op.sends ? other : op).data, (op.sends ? op : other).data,
              op.bytes);
  op.done = other.done = true;
}

void RunKernel(State& state, Comm& comm, std::vector<Op> ops) {
  const auto waiting = [&](const Op& op) -> std::deque<Op*>& {
    return comm.meeting->waiting[op.sends ? std::pair(comm.rank, op.peer)
                                          : std::pair(op.peer, comm.rank)];
  };
  const absl::MutexLock lock(state.mutex);
  if (!*comm.stopped && comm.failure == nccl::kSuccess) {
    for (Op& op : ops) Match(comm, op, waiting(op));
  }
  state.changed.SignalAll();
  while (!*comm.stopped && !std::ranges::all_of(ops, &Op::done)) {
    state.changed.Wait(&state.mutex);
  }
  for (Op& op : ops) {
    if (op.done) continue;
    std::erase(waiting(op), &op);
    if (!op.sends) std::memset(op.data, 0xff, op.bytes);
  }
}

// The library in one process.
class Library {
 public:
  explicit Library(std::shared_ptr<State> state) : state_(std::move(state)) {}

  Result GetUniqueId(nccl::UniqueId* id) {
    const absl::MutexLock lock(state_->mutex);
    const size_t index = state_->meetings.size();
    state_->meetings.emplace_back();
    std::memcpy(id->bytes.data(), &index, sizeof index);
    return nccl::kSuccess;
  }

  Result Init(Comm** comm, int ranks, nccl::UniqueId id, int rank,
              nccl::Config* config) {
    CHECK_EQ(config->blocking, 0) << "a blocking call cannot be aborted";
    size_t index = 0;
    std::memcpy(&index, id.bytes.data(), sizeof index);
    const absl::MutexLock lock(state_->mutex);
    Meeting& meeting = state_->meetings.at(index);
    if (meeting.ranks == 0) meeting.ranks = ranks;
    CHECK(meeting.ranks == ranks && meeting.arrived.insert(rank).second)
        << "an id serves one communicator";
    *comm = &state_->comms.emplace_back(&meeting, rank);
    (*comm)->shares = config->split_share == 1;
    ++state_->threads_started;
    return nccl::kInProgress;
  }

  Result Split(Comm* parent, int /*color*/, int key, Comm** place,
               nccl::Config* config) {
    const absl::MutexLock lock(state_->mutex);
    CheckUsable(parent);
    CHECK_EQ(parent->polls_left, 0) << "the last call is still in progress";
    Meeting*& meeting = parent->meeting->child;
    if (meeting == nullptr)
      meeting = &state_->splits.emplace_back(parent->meeting->ranks);
    meeting->arrived.insert(key);
    Comm& child = state_->comms.emplace_back(meeting, key, 0);
    child.blocking = config->blocking == 1;
    if (parent->shares) child.stopped = parent->stopped;
    parent->child = &child;
    parent->child_place = place;
    parent->polls_left = kPollsPerCall;
    ++state_->threads_started;
    return nccl::kInProgress;
  }

  Result GetAsyncError(Comm* comm, Result* result) {
    absl::ReleasableMutexLock lock(state_->mutex);
    CheckUsable(comm);
    const Meeting& meeting = *(comm->child ? comm->child : comm)->meeting;
    if (comm->polls_left > 0 && std::ssize(meeting.arrived) == meeting.ranks) {
      --comm->polls_left;
    }
    *result = comm->failure == nccl::kSuccess && comm->polls_left > 0
                  ? nccl::kInProgress
                  : comm->failure;
    if (*result != nccl::kSuccess) return nccl::kSuccess;
    if (comm->child != nullptr)
      *comm->child_place = std::exchange(comm->child, nullptr);
    LaunchGroup(comm, lock);
    return nccl::kSuccess;
  }

  Result Abort(Comm* comm) {
    const absl::MutexLock lock(state_->mutex);
    CheckUsable(comm);
    comm->aborted = *comm->stopped = true;
    if (comm->child != nullptr) comm->child->aborted = true;
    state_->changed.SignalAll();
    return nccl::kSuccess;
  }

  Result GroupStart() {
    const absl::MutexLock lock(state_->mutex);
    CHECK(grouping_ == std::thread::id()) << "the last group did not end";
    grouping_ = std::this_thread::get_id();
    return nccl::kSuccess;
  }

  Result GroupEnd() {
    absl::ReleasableMutexLock lock(state_->mutex);
    CHECK(grouping_ == std::this_thread::get_id());
    while (grouped_ != nullptr && grouped_->blocking && state_->stalls_groups &&
           !*grouped_->stopped) {
      state_->changed.Wait(&state_->mutex);
    }
    grouping_ = {};
    Comm* const comm = std::exchange(grouped_, nullptr);
    if (comm == nullptr) return nccl::kSuccess;
    if (comm->blocking) {
      LaunchGroup(comm, lock);
      return nccl::kSuccess;
    }
    comm->polls_left = kPollsPerCall;
    ++state_->threads_started;
    return nccl::kInProgress;
  }

  Result Add(bool sends, const void* data, size_t bytes, int type, int peer,
             Comm* comm, void* stream) {
    const absl::MutexLock lock(state_->mutex);
    CheckUsable(comm);
    CHECK(grouping_ == std::this_thread::get_id())
        << "outside a group, two ranks that send to each other deadlock";
    CHECK_EQ(comm->polls_left, 0) << "the last call is still in progress";
    CHECK(type == nccl::kUint8 && peer >= 0 && peer < comm->meeting->ranks);
    grouped_ = comm;
    comm->stream = static_cast<DeferredHandle*>(CHECK_NOTNULL(stream));
    comm->group.push_back(
        {sends, peer, static_cast<std::byte*>(const_cast<void*>(data)), bytes});
    return nccl::kSuccess;
  }

 private:
  void LaunchGroup(Comm* comm, absl::ReleasableMutexLock& lock) const {
    if (comm->group.empty()) return;
    std::vector<Op> ops = std::exchange(comm->group, {});
    lock.Release();
    comm->stream->Launch([state = state_, comm, ops = std::move(ops)] {
      RunKernel(*state, *comm, ops);
    });
  }

  void CheckUsable(Comm* comm) const {
    CHECK(!CHECK_NOTNULL(comm)->aborted) << "an abort frees the communicator";
    CHECK(comm != grouped_ || grouping_ == std::this_thread::get_id())
        << "another thread is in a call on this communicator";
  }

  const std::shared_ptr<State> state_;
  std::thread::id grouping_;
  Comm* grouped_ = nullptr;
};

}  // namespace

FakeNccl::FakeNccl() : state_(std::make_shared<State>()) {}

nccl::Api FakeNccl::MakeApi() {
  using absl::bind_front;
  const auto library = std::make_shared<Library>(state_);
  return {.get_unique_id = bind_front(&Library::GetUniqueId, library),
          .comm_init_rank_config = bind_front(&Library::Init, library),
          .comm_split = bind_front(&Library::Split, library),
          .comm_get_async_error = bind_front(&Library::GetAsyncError, library),
          .comm_abort = bind_front(&Library::Abort, library),
          .group_start = bind_front(&Library::GroupStart, library),
          .group_end = bind_front(&Library::GroupEnd, library),
          .send = bind_front(&Library::Add, library, true),
          .recv = bind_front(&Library::Add, library, false),
          .get_error_string = [](Result /*result*/) { return "an error"; },
          .get_last_error = [](Comm* /*comm*/) { return "its cause"; }};
}

void FakeNccl::FailAll(Result result) {
  const absl::MutexLock lock(state_->mutex);
  for (Comm& comm : state_->comms) comm.failure = result;
}

void FakeNccl::StallGroups() {
  const absl::MutexLock lock(state_->mutex);
  state_->stalls_groups = true;
}

int FakeNccl::threads_started() const {
  const absl::MutexLock lock(state_->mutex);
  return state_->threads_started;
}

int FakeNccl::ids_made() const {
  const absl::MutexLock lock(state_->mutex);
  return static_cast<int>(state_->meetings.size());
}

int FakeNccl::open_communicators() const {
  const absl::MutexLock lock(state_->mutex);
  return static_cast<int>(
      std::ranges::count(state_->comms, false, &Comm::aborted));
}

}  // namespace amoeba
