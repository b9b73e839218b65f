#include "kernels/host_stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/half.h"
#include "kernels/narrow_rows.h"
#include "kernels/row_ops.h"

namespace amoeba {
namespace {

class DoneEvent final : public Event {
 public:
  bool Done() override { return true; }
  void Synchronize() override {}
};

// These two have loops of a fixed length, which the compiler vectorises.
template <int kBlock>
void NarrowRow(std::span<const float> row, float* __restrict out) {
  for (size_t first = 0; first < row.size(); first += kBlock) {
    const float* __restrict values = &row[first];
    int32_t largest = 0;  // As an integer, a NaN is larger than any number.
    for (int i = 0; i < kBlock; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(std::abs(values[i])));
    *out = std::bit_cast<float>(largest);
    const Int8Steps steps(*out);
    auto* __restrict bytes = reinterpret_cast<uint8_t*>(out + 1);
    for (int i = 0; i < kBlock; ++i) {
      bytes[i] = static_cast<uint8_t>(
          std::bit_cast<uint32_t>(steps.Shifted(values[i])));
    }
    out += NarrowCols(kBlock, kBlock);
  }
}

template <int kBlock>
void WidenRow(std::span<const float> row, float* __restrict out) {
  for (size_t first = 0; first < row.size();
       first += NarrowCols(kBlock, kBlock), out += kBlock) {
    const Int8Steps steps(row[first]);
    const auto* __restrict bytes =
        reinterpret_cast<const int8_t*>(&row[first + 1]);
    for (int i = 0; i < kBlock; ++i) out[i] = steps.Value(bytes[i]);
  }
}

// Less than this is quicker to do than to hand to another thread.
constexpr int kNarrowRowsPerTask = 32;

}  // namespace

absl::StatusOr<Buffer> AllocateHost(int64_t bytes) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot allocate ", bytes,
                                                   " bytes of host memory"));
  }
  madvise(memory, size, MADV_HUGEPAGE);  // Only a hint.
  return Buffer(static_cast<std::byte*>(memory),
                [size](std::byte* data) { munmap(data, size); });
}

void ReleaseHost(std::span<std::byte> part) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t skip = -reinterpret_cast<uintptr_t>(part.data()) % page;
  if (skip >= part.size()) return;
  madvise(part.data() + skip, (part.size() - skip) / page * page,
          MADV_DONTNEED);
}

HostStream::HostStream() : done_(std::make_shared<DoneEvent>()) {}

void HostStream::Upload(std::span<const std::byte> from, void* to) {
  std::ranges::copy(from, static_cast<std::byte*>(to));
}

void HostStream::Download(const void* from, std::span<std::byte> to) {
  std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
}

void HostStream::GatherRows(Tensor<const float> x,
                            std::span<const int32_t> rows, Tensor<float> out) {
  for (int i = 0; i < out.rows; ++i) {
    std::copy_n(x.Row(rows[i]), x.cols, out.Row(i));
  }
}

void HostStream::CopyColumns(Tensor<const float> from, int from_col,
                             Tensor<float> to, int to_col, int count) {
  for (int row = 0; row < to.rows; ++row) {
    std::copy_n(from.Row(row) + from_col, count, to.Row(row) + to_col);
  }
}

void HostStream::Narrow(Tensor<const float> x, int block, Tensor<float> out) {
  const auto narrow = block == 32 ? NarrowRow<32> : NarrowRow<256>;
  RunTasks(CeilDiv(x.rows, kNarrowRowsPerTask), [&](int task) {
    const int first = task * kNarrowRowsPerTask;
    for (int i = first; i < std::min(first + kNarrowRowsPerTask, x.rows); ++i)
      narrow(x.RowSpan(i), out.Row(i));
  });
}

void HostStream::Widen(Tensor<const float> narrow, int block, Tensor<float> to,
                       int to_col) {
  const auto widen = block == 32 ? WidenRow<32> : WidenRow<256>;
  RunTasks(CeilDiv(to.rows, kNarrowRowsPerTask), [&](int task) {
    const int first = task * kNarrowRowsPerTask;
    for (int i = first; i < std::min(first + kNarrowRowsPerTask, to.rows); ++i)
      widen(narrow.RowSpan(i), to.Row(i) + to_col);
  });
}

void HostStream::Sample(Tensor<float> logits, float scale,
                        std::span<const SampleRequest> requests,
                        Tensor<SampleResult> results) {
  for (int row = 0; row < logits.rows; ++row) {
    if (scale != 1) {
      for (float& logit : logits.RowSpan(row)) logit *= scale;
    }
    results.data[row] = sampler_.Sample(requests[row], logits.RowSpan(row));
  }
}

void HostStream::RunChosenExperts(const Activation& activation,
                                  Tensor<const float> x, const ExpertBank& bank,
                                  Tensor<const int32_t> choices,
                                  Tensor<float> parts,
                                  const std::optional<WeightedSum>& sum) {
  std::vector<int32_t> all(choices.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<ExpertGroup> groups;
  for (const int32_t& part : all) {
    const int32_t expert = choices.data[part];
    if (bank.slots[expert] < 0) continue;
    ExpertGroup group = {
        bank.first, {&all[part / choices.cols], 1}, {&part, 1}};
    for (Matrix* matrix :
         {&group.weights.gate, &group.weights.up, &group.weights.down}) {
      if (matrix->data) matrix->data += bank.slots[expert] * bank.slot_bytes;
    }
    if (bank.biases != nullptr) group.biases = bank.biases[expert];
    groups.push_back(group);
  }
  RunExperts(activation, x, groups, parts);
  if (sum) Combine(parts, all, sum->weights, sum->scale, sum->x);
}

void HostStream::Fill(float value, Tensor<float> x) {
  std::fill_n(x.data, x.size(), value);
}

void HostStream::StoreEntries(Tensor<const float> x, const SequenceBatch& batch,
                              const EntryPages& pages) {
  RunTasks(x.rows, [&](int row) {
    const auto [position, table] = PlaceOf(batch, row);
    if ((position + 1) % pages.rate != 0) return;
    std::ranges::transform(
        x.RowSpan(row), pages.Entry(table, position / pages.rate),
        [](float value) {
          return FloatToHalf(std::isfinite(value)
                                 ? std::clamp(value, -kMaxHalf, kMaxHalf)
                                 : NAN);
        });
  });
}

void HostStream::Pool(const PoolParams& params, const SequenceBatch& batch,
                      std::span<const StateUpdate> states) {
  constexpr int kColumns = 64;
  const int slices = CeilDiv(params.out.cols, kColumns);
  RunTasks(static_cast<int>(batch.size()) * slices, [&](int i) {
    const SequenceRows& sequence = batch[i / slices];
    const auto [from, to] = states[i / slices];
    const int first = i % slices * kColumns;
    for (int col = first; col < std::min(first + kColumns, params.out.cols);
         ++col) {
      PoolColumn(params, sequence.first_row, sequence.rows,
                 sequence.first_position, from, to, col, RoundedExp);
    }
  });
}

void HostStream::ReadStreams(const StreamMix& mix, Tensor<float> out) {
  RunTasks(out.rows, [&](int row) {
    StreamWeights weights = {};
    weights.ForReading(mix, row, RoundedExp);
    for (int col = 0; col < out.cols; ++col) {
      out.Row(row)[col] =
          weights.Read(mix.count, mix.streams.Row(row) + col, out.cols);
    }
  });
}

void HostStream::WriteStreams(const StreamMix& mix, Tensor<const float> delta) {
  RunTasks(delta.rows, [&](int row) {
    StreamWeights weights = {};
    weights.ForWriting(mix, row, RoundedExp);
    for (int col = 0; col < delta.cols; ++col) {
      weights.Write(mix.count, delta.Row(row)[col], mix.streams.Row(row) + col,
                    delta.cols);
    }
  });
}

}  // namespace amoeba
