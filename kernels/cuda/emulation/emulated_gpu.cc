#include "kernels/cuda/emulation/emulated_gpu.h"

#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/round.h"
#include "kernels/cuda/emulation/block.h"
#include "kernels/cuda/emulation/guarded_pages.h"
#include "kernels/cuda/runtime/gpu.h"

namespace amoeba::cuda {
namespace emulation {
namespace {

constexpr int kAlignment = 256;
constexpr int64_t kContextBytes = 8 << 20;

std::atomic<Probe*> probe = nullptr;

// Needs the mutex of a device.
void Count(int64_t Counts::* what) {
  if (Probe* const watching = probe) ++(watching->counts.*what);
}

// Marks device memory, or is negative. A process has few keys to give.
int ProtectionKey() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

// Lets this thread into device memory while it lasts.
class DeviceAccess {
 public:
  DeviceAccess() { Set(0); }
  ~DeviceAccess() { Set(PKEY_DISABLE_ACCESS); }

 private:
  static void Set(int rights) {
    if (ProtectsDeviceMemory()) pkey_set(ProtectionKey(), rights);
  }
};

// Maps private views of one file over `pages`, so that only those that are used
// cost anything.
void Poison(std::span<std::byte> pages) {
  constexpr size_t kFileBytes = 4 << 20;
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<uint8_t> bytes(kFileBytes, kPoison);
    PCHECK(write(made, bytes.data(), kFileBytes) == std::ssize(bytes));
    return made;
  }();
  for (size_t at = 0; at < pages.size(); at += kFileBytes) {
    PCHECK(mmap(&pages[at], std::min(kFileBytes, pages.size() - at),
                PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file,
                0) != MAP_FAILED);
  }
}

// The sizes of live buffers, by their start.
using Ranges = std::map<const std::byte*, int64_t>;

bool Holds(const Ranges& ranges, const void* start, size_t size) {
  const auto* first = static_cast<const std::byte*>(start);
  auto range = ranges.upper_bound(first);
  if (range == ranges.begin()) return false;
  --range;
  return first + size <= range->first + range->second;
}

// The work of one queue.
struct Backlog {
  // Runs it until `count` ops have run in all.
  void RunTo(int64_t count) {
    for (; done < count; ++done) {
      ops.front()();
      ops.pop_front();
    }
  }
  int64_t queued() const { return done + std::ssize(ops); }

  std::deque<std::function<void()>> ops;
  int64_t done = 0;
};

// What the parts of one device share. `mutex` guards it and the backlogs.
struct State {
  void Force(Backlog& backlog, int64_t count) {
    const absl::MutexLock lock(mutex);
    const DeviceAccess access;
    backlog.RunTo(count);
  }

  const CudaDevice device;
  absl::Mutex mutex;
  Ranges on_device;
  Ranges pinned;
  int64_t used = kContextBytes;
  std::set<void*> loaded;
  uint32_t launches = 0;
  bool refused_pin = false;
};

struct EmulatedEvent final : Event {
  EmulatedEvent(State& state, std::shared_ptr<Backlog> backlog)
      : state(state),
        backlog(std::move(backlog)),
        count(this->backlog->queued()) {}

  // Says no once, and then lets a caller that polls go on.
  bool Done() override {
    {
      const absl::MutexLock lock(state.mutex);
      if (backlog->done < count && !std::exchange(asked, true)) return false;
    }
    state.Force(*backlog, count);
    return true;
  }

  void Synchronize() override {
    state.Force(*backlog, count);
    const absl::MutexLock lock(state.mutex);
    Count(&Counts::waits);
  }

  State& state;
  const std::shared_ptr<Backlog> backlog;
  const int64_t count;
  bool asked = false;
};

// A launch that owns its arguments.
struct KeptLaunch {
  AnyKernel kernel;
  Grid grid;
  std::vector<std::byte> args;
};

struct EmulatedGraph final : Graph {
  std::vector<KeptLaunch> launches;
};

class EmulatedQueue final : public Queue {
 public:
  explicit EmulatedQueue(State& state) : state_(state) {}
  ~EmulatedQueue() override { Synchronize().IgnoreError(); }

  void Launch(const KernelLaunch& launch) override {
    Add(&Counts::lone_launches, [this, kept = Keep(launch)] { Run(kept); });
  }

  std::unique_ptr<Graph> MakeGraph(
      std::span<const KernelLaunch> launches) override {
    if (const Probe* steering = probe; steering && steering->refuses_graphs)
      return nullptr;
    auto graph = std::make_unique<EmulatedGraph>();
    for (const KernelLaunch& launch : launches)
      graph->launches.push_back(Keep(launch));
    return graph;
  }

  void Launch(Graph& graph) override {
    Add(&Counts::graph_launches,
        [this, all = static_cast<EmulatedGraph&>(graph).launches] {
          for (const KeptLaunch& launch : all) Run(launch);
        });
  }

  void CopyToDevice(std::span<const std::byte> from, void* to) override {
    Add(&Counts::engine_uploads, [this, from, to] {
      CHECK((state_.refused_pin ||
             Holds(state_.pinned, from.data(), from.size())) &&
            Holds(state_.on_device, to, from.size()))
          << kBadCopy;
      std::memcpy(to, from.data(), from.size());
    });
  }

  void CopyToHost(const void* from, std::span<std::byte> to) override {
    Add(&Counts::downloads, [this, from, to] {
      CHECK(Holds(state_.on_device, from, to.size()) &&
            Holds(state_.pinned, to.data(), to.size()))
          << kBadCopy;
      std::memcpy(to.data(), from, to.size());
    });
  }

  std::shared_ptr<Event> Record() override {
    const absl::MutexLock lock(state_.mutex);
    return std::make_shared<EmulatedEvent>(state_, backlog_);
  }

  void Wait(Event& event) override {
    const auto& point = static_cast<EmulatedEvent&>(event);
    Add(nullptr,
        [other = point.backlog, count = point.count] { other->RunTo(count); });
  }

  absl::Status Synchronize() override {
    Record()->Synchronize();
    const Probe* steering = probe;
    return steering != nullptr ? steering->failure : absl::OkStatus();
  }

  double Seconds(const std::function<void()>& enqueue) override {
    enqueue();
    Record()->Synchronize();
    return 0;
  }

  void* native_handle() override { return nullptr; }

 private:
  static constexpr const char* kBadCopy =
      "a copy is not between live pinned and device buffers";

  void Add(int64_t Counts::* kind, std::function<void()> op) {
    const absl::MutexLock lock(state_.mutex);
    if (kind != nullptr) Count(kind);
    backlog_->ops.push_back(std::move(op));
  }

  KeptLaunch Keep(const KernelLaunch& launch) const {
    const auto& [kernel, grid, args] = launch;
    CHECK(kernel.threads > 0 && kernel.threads <= kMaxThreads &&
          kernel.threads % kWarpLanes == 0)
        << "a block of " << kernel.threads << " threads";
    CHECK_LE(kernel.shared_bytes, state_.device.max_shared_bytes);
    CHECK(std::min({grid.x, grid.y, grid.z}) > 0 &&
          std::max(grid.y, grid.z) <= kMaxGridHeight)
        << "a grid of " << grid.x << " by " << grid.y << " by " << grid.z;
    return {kernel, grid, {args.begin(), args.end()}};
  }

  void Run(KeptLaunch launch) {
    const AnyKernel& kernel = launch.kernel;
    CHECK(state_.loaded.contains(kernel.entry)) << "a kernel is not loaded";
    if (const Probe* steering = probe) {
      if (!steering->failure.ok()) return;
      if (steering->before_kernel)
        steering->before_kernel(kernel.entry, launch.args);
    }
    Count(&Counts::kernels);
    RunGrid(launch.grid, kernel.threads, kernel.shared_bytes, ++state_.launches,
            [&] { kernel.call(kernel.entry, launch.args.data()); });
  }

  State& state_;
  const std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
};

class EmulatedGpu final : public Gpu {
 public:
  EmulatedGpu(const CudaDevice& device, std::span<const AnyKernel> kernels)
      : state_{device} {
    for (const AnyKernel& kernel : kernels) state_.loaded.insert(kernel.entry);
  }

  const CudaDevice& device() const override { return state_.device; }

  DeviceMemory Memory() const override {
    const absl::MutexLock lock(state_.mutex);
    return {.total = device().memory_bytes,
            .free = device().memory_bytes - state_.used,
            .overhead = kContextBytes};
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    const absl::MutexLock lock(state_.mutex);
    const int64_t padded = RoundUp(std::max<int64_t>(bytes, 1), kAlignment);
    if (padded > device().memory_bytes - state_.used) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the GPU has no room for ", bytes, " bytes"));
    }
    auto memory = std::make_shared<GuardedPages>(padded);
    const std::span<std::byte> pages = memory->bytes();
    Poison(pages);
    if (ProtectsDeviceMemory()) {
      PCHECK(pkey_mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                           ProtectionKey()) == 0);
    }
    const std::span<std::byte> buffer = pages.last(padded);
    state_.on_device[buffer.data()] = bytes;
    state_.used += padded;
    return Buffer(buffer.data(), [=, this](std::byte* start) mutable {
      const absl::MutexLock lock(state_.mutex);
      const DeviceAccess access;
      for (const std::byte spare : buffer.subspan(bytes)) {
        CHECK(spare == std::byte{kPoison}) << "a write past a buffer's end";
      }
      state_.on_device.erase(start);
      state_.used -= padded;
      memory.reset();
    });
  }

  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override {
    const absl::MutexLock lock(state_.mutex);
    if (Probe* const steering = probe) {
      steering->counts.largest_pin =
          std::max(steering->counts.largest_pin, bytes);
      if (bytes > steering->pin_limit.value_or(bytes)) {
        state_.refused_pin = true;
        return absl::ResourceExhaustedError(
            absl::StrCat("the driver cannot pin ", bytes, " bytes"));
      }
    }
    auto memory = std::make_shared<GuardedPages>(bytes);
    std::byte* data = memory->bytes().data();
    state_.pinned[data] = bytes;
    return Buffer(data, [this, memory](std::byte* start) mutable {
      const absl::MutexLock lock(state_.mutex);
      state_.pinned.erase(start);
      memory.reset();
    });
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return std::make_unique<EmulatedQueue>(state_);
  }

 private:
  mutable State state_;
};

}  // namespace

Probe::Probe() { CHECK(probe.exchange(this) == nullptr); }
Probe::~Probe() { probe = nullptr; }

bool ProtectsDeviceMemory() { return ProtectionKey() >= 0; }

}  // namespace emulation

absl::StatusOr<std::vector<CudaDevice>> ListGpus() {
  return std::vector<CudaDevice>{
      {.name = "Emulated GPU",
       .uuid = "GPU-00000000-0000-0000-0000-000000000000",
       .pci_bus_id = "0000:00:00.0",
       .capability = 90,
       .memory_bytes = 1 << 30,
       .multiprocessors = 8,
       .max_shared_bytes = emulation::kMaxSharedBytes}};
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(
    const CudaDevice& device, std::span<const AnyKernel> kernels) {
  CHECK_LE(device.max_shared_bytes, emulation::kMaxSharedBytes);
  return std::make_unique<emulation::EmulatedGpu>(device, kernels);
}

// Times mean nothing here. Each back end makes other choices, so that every
// test of same bits covers some.
std::unique_ptr<LaunchTuner> MakeTunerFor(const CudaDevice& /*device*/) {
  struct ArbitraryTuner final : LaunchTuner {
    explicit ArbitraryTuner(size_t turn) : turn(turn) {}

    std::optional<int> Known(const std::string& work, int variants) override {
      return (std::hash<std::string>()(work) + turn) % variants;
    }
    int Choose(const std::string& work, int variants,
               const std::function<double(int)>& /*seconds*/) override {
      return Known(work, variants).value_or(0);
    }

    const size_t turn;
  };
  static std::atomic<size_t> turns = 0;
  return std::make_unique<ArbitraryTuner>(turns++);
}

}  // namespace amoeba::cuda
