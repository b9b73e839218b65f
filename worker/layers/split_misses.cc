#include "worker/layers/split_misses.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "cache/policy/expert_sizes.h"
#include "cache/tiers/slot_layout.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRows = MissBalance::kMaxRows;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

OpLimits CpuLimits(const ModelSpec& spec) {
  return {.rows = kRows,
          .cols = spec.hidden,
          .expert_rows = kRows,
          .expert_width = WidestExpert(spec)};
}

int64_t BiasFloats(const ModelSpec& spec) {
  return int64_t{kRows} * (2 * WidestExpert(spec) + spec.hidden);
}

bool TakesAll(const Backend& cpu, const FfnSpec& ffn) {
  return !ffn.experts.empty() &&
         std::ranges::all_of(ffn.experts, [&](const ExpertSpec& it) {
           return (!it.has_gate() || cpu.takes(it.gate.shape.type)) &&
                  cpu.takes(it.up.shape.type) && cpu.takes(it.down.shape.type);
         });
}

// In bytes a second. Overwrites `bytes` bytes at `to`.
absl::StatusOr<double> MeasureLink(Backend& device, Stream& stream,
                                   std::byte* to, int64_t bytes) {
  constexpr int kTries = 3;
  constexpr int kCopies = 32;
  ABSL_ASSIGN_OR_RETURN(const Buffer from, device.AllocatePinned(bytes));
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kCopies; ++i) {
      stream.UploadPinned(std::span(from.get(), bytes), to);
    }
    ABSL_RETURN_IF_ERROR(stream.Synchronize());
    best = std::max(best,
                    static_cast<double>(kCopies * bytes) / SecondsSince(start));
  }
  return best;
}

}  // namespace

bool SplitMisses::HasWork(const ModelSpec& spec, const Backend& cpu) {
  return std::ranges::any_of(spec.layers, [&](const LayerSpec& layer) {
    return TakesAll(cpu, layer.ffn);
  });
}

int64_t SplitMisses::DeviceBytes(const ModelSpec& spec) {
  return Tensor<float>{nullptr, kRows, spec.hidden}.bytes();
}

int64_t SplitMisses::HostBytes(const ModelSpec& spec, const Backend& cpu) {
  return 2 * DeviceBytes(spec) + int64_t{sizeof(float)} * BiasFloats(spec) +
         cpu.StreamBytes(CpuLimits(spec));
}

absl::StatusOr<std::unique_ptr<SplitMisses>> SplitMisses::Create(
    const ModelSpec& spec, DeviceCache& cache, Backend& device, Stream& stream,
    Backend& cpu) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> cpu_stream,
                        cpu.CreateStream(CpuLimits(spec)));
  ABSL_ASSIGN_OR_RETURN(Buffer gathered, device.Allocate(DeviceBytes(spec)));
  ABSL_ASSIGN_OR_RETURN(
      const double link_rate,
      MeasureLink(device, stream, gathered.get(), DeviceBytes(spec)));
  return absl::WrapUnique(new SplitMisses(spec, cache, stream, cpu,
                                          std::move(cpu_stream),
                                          std::move(gathered), link_rate));
}

SplitMisses::SplitMisses(const ModelSpec& spec, DeviceCache& cache,
                         Stream& stream, const Backend& cpu,
                         std::unique_ptr<Stream> cpu_stream, Buffer gathered,
                         double link_rate)
    : spec_(spec),
      cache_(cache),
      stream_(stream),
      cpu_(std::move(cpu_stream)),
      balance_(link_rate),
      gathered_(std::move(gathered)),
      inputs_(int64_t{kRows} * spec.hidden),
      outputs_(inputs_.size()),
      biases_(BiasFloats(spec)),
      all_rows_(kRows) {
  std::iota(all_rows_.begin(), all_rows_.end(), 0);
  for (const LayerSpec& layer : spec.layers)
    splits_.push_back(TakesAll(cpu, layer.ffn));
}

absl::Status SplitMisses::Run(int layer, Tensor<const float> x,
                              Tensor<float> out, GroupOf group_of,
                              ExpertCache::WaveRunner run_wave) {
  // While the device has room, a copy also spares the expert's later misses.
  if (!splits_[layer] || cache_.misses().empty() || !cache_.full())
    return cache_.Run(run_wave);
  const FfnSpec& ffn = spec_.layers[layer].ffn;
  const std::span<const int32_t> chosen =
      balance_.Choose(cache_.misses(), SlotLayout(ffn.experts[0]).bytes);
  if (chosen.empty()) return cache_.Run(run_wave);

  Fetch(ffn, chosen, x, group_of);
  const std::shared_ptr<Event> fetched = stream_.Record();
  const int rows = static_cast<int>(sources_.size());
  const Tensor<float> results = {outputs_.data(), rows, out.cols};
  double seconds = 0;
  const auto run_on_cpu = [&](std::span<const ReadyExpert> experts) {
    wave_.clear();
    for (const auto& [expert, weights] : experts) {
      wave_.push_back(
          groups_[std::ranges::find(chosen, expert) - chosen.begin()]);
      wave_.back().weights = weights;
    }
    fetched->Synchronize();
    const Clock::time_point start = Clock::now();
    cpu_->RunExperts(ffn.activation, {inputs_.data(), rows, x.cols}, wave_,
                     results);
    cpu_->Record()->Synchronize();
    seconds += SecondsSince(start);
  };
  ABSL_RETURN_IF_ERROR(cache_.RunSplit(run_wave, chosen, run_on_cpu));
  balance_.Observe(seconds);

  int row = 0;
  for (const int32_t expert : chosen) {
    for (const int32_t to : group_of(expert).out_rows) {
      stream_.Upload(std::as_bytes(results.RowSpan(row++)), out.Row(to));
    }
  }
  return absl::OkStatus();
}

void SplitMisses::Fetch(const FfnSpec& ffn, std::span<const int32_t> experts,
                        Tensor<const float> x, GroupOf group_of) {
  std::span<float> room = biases_;
  const auto fetch = [&](const float* bias, int count) -> const float* {
    if (bias == nullptr) return nullptr;
    const std::span<float> copy = room.first(count);
    room = room.subspan(count);
    stream_.Download(bias, std::as_writable_bytes(copy));
    return copy.data();
  };
  const int width = ffn.experts[0].up.shape.rows;
  sources_.clear();
  groups_.clear();
  for (const int32_t expert : experts) {
    const ExpertGroup group = group_of(expert);
    const std::span<const int32_t> rows =
        std::span(all_rows_).subspan(sources_.size(), group.in_rows.size());
    sources_.insert(sources_.end(), group.in_rows.begin(), group.in_rows.end());
    groups_.push_back({.in_rows = rows,
                       .out_rows = rows,
                       .biases = {fetch(group.biases.gate, width),
                                  fetch(group.biases.up, width),
                                  fetch(group.biases.down, x.cols)}});
  }
  const Tensor<float> gathered = {reinterpret_cast<float*>(gathered_.get()),
                                  static_cast<int>(sources_.size()), x.cols};
  stream_.GatherRows(x, sources_, gathered);
  stream_.Download(
      gathered.data,
      std::as_writable_bytes(std::span(inputs_).first(gathered.size())));
}

}  // namespace amoeba
