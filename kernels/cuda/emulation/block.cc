#include "kernels/cuda/emulation/block.h"

#include <glog/logging.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "base/round.h"
#include "kernels/cuda/emulation/guarded_pages.h"

namespace amoeba::cuda::emulation {
namespace {

// The odd part keeps the tops of the stacks out of each other's cache sets.
constexpr int64_t kStackBytes = 128 * 1024 + 320;
constexpr int kVectorBytes = 16;

// swapcontext makes a system call, so it only starts fibers. These builtins
// save three registers, and have the compiler spill the others, as long as
// `noipa` keeps callers from looking inside.
using Context = std::array<void*, 5>;

[[gnu::noipa, noreturn]] void Resume(Context& context) {
  __builtin_longjmp(context.data(), 1);
}

[[gnu::noipa]] void Switch(Context& from, Context& to) {
  if (__builtin_setjmp(from.data()) == 0) Resume(to);
}

[[gnu::noipa]] void Start(Context& from, const ucontext_t& to) {
  if (__builtin_setjmp(from.data()) == 0) setcontext(&to);
}

struct AsyncCopy {
  void* to;
  const void* from;  // Null for zeros.
  int group;
};

struct Fiber {
  Context context;
  std::vector<AsyncCopy> copies;
  int groups = 0;  // That it has committed.
};

// Where a thread waits for others.
struct Stop {
  enum Kind { kWarp, kBlock, kEnd };
  Kind kind = kEnd;
  std::source_location site;
};

std::ostream& operator<<(std::ostream& out, const Stop& stop) {
  if (stop.kind == Stop::kEnd) return out << "the end of the kernel";
  return out << stop.site.file_name() << ":" << stop.site.line();
}

void CheckSame(const Stop& first, const Stop& other) {
  CHECK(first.kind == other.kind && first.site.line() == other.site.line())
      << "threads diverge: one waits at " << first << ", and thread "
      << threadIdx.x << " at " << other;
}

// The fibers of one host thread.
class Scheduler {
 public:
  void RunGrid(Grid grid, int threads, int shared_bytes, uint32_t seed,
               const std::function<void()>& body);

  // Runs other fibers until all that `stop` concerns have reached it.
  void Meet(const Stop& stop, void* operands, void (*exchange)(Lanes)) {
    Fiber& self = fiber();
    operands_[threadIdx.x % kWarpLanes] = operands;
    if (lanes_there_ == 0) warp_stop_ = stop;
    CheckSame(warp_stop_, stop);
    if (++lanes_there_ == kWarpLanes) {
      lanes_there_ = 0;
      if (stop.kind == Stop::kWarp) {
        exchange(operands_);
      } else if (!PassToNextWarp(stop)) {
        return Switch(self.context, host_);
      }
      lane_order_ = random_() % kWarpLanes;
    }
    Switch(self.context, Next().context);
  }

  Fiber& fiber() { return fibers_[threadIdx.x]; }
  std::span<std::byte> shared() const { return shared_; }

 private:
  static void FiberMain();
  void AddFiber();

  // Returns whether the block goes on.
  bool PassToNextWarp(const Stop& stop) {
    if (warps_there_ == 0) block_stop_ = stop;
    CheckSame(block_stop_, stop);
    if (++warps_there_ < std::ssize(warp_order_)) return true;
    warps_there_ = 0;
    std::ranges::shuffle(warp_order_, random_);
    return stop.kind != Stop::kEnd;
  }

  Fiber& Next() {
    threadIdx.x =
        warp_order_[warps_there_] * kWarpLanes + (lanes_there_ ^ lane_order_);
    return fiber();
  }

  const GuardedPages stacks_{kMaxThreads * kStackBytes};
  const GuardedPages shared_room_{kMaxSharedBytes};
  std::array<Fiber, kMaxThreads> fibers_;
  int started_ = 0;
  Context host_;

  const std::function<void()>* body_ = nullptr;
  std::span<std::byte> shared_;
  std::minstd_rand random_;
  std::vector<int> warp_order_;
  int lane_order_ = 0;
  int warps_there_ = 0;
  int lanes_there_ = 0;
  Stop block_stop_;
  Stop warp_stop_;
  std::array<void*, kWarpLanes> operands_;
};

constinit thread_local Scheduler* scheduler = nullptr;

void Scheduler::FiberMain() {
  Switch(scheduler->fibers_[scheduler->started_].context, scheduler->host_);
  while (true) {
    (*scheduler->body_)();
    CHECK(scheduler->fiber().copies.empty()) << "a copy was never awaited";
    scheduler->Meet({}, nullptr, nullptr);
  }
}

void Scheduler::AddFiber() {
  ucontext_t start;
  PCHECK(getcontext(&start) == 0);
  start.uc_stack.ss_sp = stacks_.bytes().data() + started_ * kStackBytes;
  start.uc_stack.ss_size = kStackBytes;
  start.uc_link = nullptr;
  makecontext(&start, FiberMain, 0);
  Start(host_, start);
  ++started_;
}

void Scheduler::RunGrid(Grid grid, int threads, int shared_bytes, uint32_t seed,
                        const std::function<void()>& body) {
  while (started_ < threads) AddFiber();
  body_ = &body;
  shared_ = shared_room_.bytes().last(RoundUp(shared_bytes, kVectorBytes));
  random_.seed(seed);
  warp_order_.resize(threads / kWarpLanes);
  std::iota(warp_order_.begin(), warp_order_.end(), 0);
  std::vector<unsigned> blocks(int64_t{grid.x} * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random_);
  std::ranges::shuffle(warp_order_, random_);

  blockDim = {static_cast<unsigned>(threads), 1, 1};
  gridDim = {static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
             static_cast<unsigned>(grid.z)};
  for (const unsigned block : blocks) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y,
                block / gridDim.x / gridDim.y};
    std::memset(shared_.data(), kPoison, shared_.size());
    lane_order_ = random_() % kWarpLanes;
    Switch(host_, Next().context);
  }
}

bool IsVectorAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

}  // namespace

void RunGrid(Grid grid, int threads, int shared_bytes, uint32_t seed,
             const std::function<void()>& body) {
  thread_local const auto owner = std::make_unique<Scheduler>();
  scheduler = owner.get();
  scheduler->RunGrid(grid, threads, shared_bytes, seed, body);
}

void MeetBlock(std::source_location site) {
  scheduler->Meet({Stop::kBlock, site}, nullptr, nullptr);
}

void MeetWarp(std::source_location site, void* operands,
              void (*exchange)(Lanes)) {
  scheduler->Meet({Stop::kWarp, site}, operands, exchange);
}

void* SharedBase() { return scheduler->shared().data(); }

void CheckSharedVector(const void* address) {
  const std::span<std::byte> shared = scheduler->shared();
  CHECK(IsVectorAligned(address) && address >= shared.data() &&
        address < shared.data() + shared.size())
      << "misaligned, or not in shared memory";
}

void CopyAsync(void* to, const void* from, bool real) {
  CheckSharedVector(to);
  CHECK(IsVectorAligned(from)) << "misaligned source of a copy";
  std::memset(to, kPoison, kVectorBytes);
  Fiber& fiber = scheduler->fiber();
  fiber.copies.push_back({to, real ? from : nullptr, fiber.groups});
}

void CommitCopies() { ++scheduler->fiber().groups; }

void AwaitCopies(int pending) {
  Fiber& fiber = scheduler->fiber();
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - pending;
       ++copy) {
    if (copy->from != nullptr) {
      std::memcpy(copy->to, copy->from, kVectorBytes);
    } else {
      std::memset(copy->to, 0, kVectorBytes);
    }
  }
  fiber.copies.erase(fiber.copies.begin(), copy);
}

}  // namespace amoeba::cuda::emulation
