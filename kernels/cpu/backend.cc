#include "kernels/cpu/backend.h"

#include <glog/logging.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/thread_pool.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/entry_runner.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul_runner.h"
#include "kernels/host_stream.h"
#include "kernels/packing.h"
#include "kernels/row_ops.h"

namespace amoeba {
namespace cpu {
namespace {

struct Target {
  InstructionSet set;
  int64_t compiled_for;  // A target of Highway.

  std::string_view name() const {
    return kInstructionSetNames[static_cast<int>(set)];
  }
  bool supported() const {
    const int64_t found = hwy::SupportedTargets();
    if ((HWY_TARGETS & found & compiled_for) == 0) return false;
    if (set > InstructionSet::kAvx512Bf16) return true;
    // Intel's vectors take twice as long for BF16 as for floats, so there that
    // set is never the best.
    return HasAmx() ||
           (set != InstructionSet::kAmx && (found & HWY_AVX3_ZEN4) != 0);
  }
};

constexpr auto kTargets = std::to_array<Target>({
    {InstructionSet::kAmx, HWY_AVX3_DL},
    {InstructionSet::kAvx512Bf16, HWY_AVX3_DL},
    {InstructionSet::kAvx512Vnni, HWY_AVX3_DL},
    {InstructionSet::kAvx512, HWY_AVX3},
    {InstructionSet::kAvx2, HWY_AVX2},
    {InstructionSet::kNeonDot, HWY_NEON_BF16},
    {InstructionSet::kPortable, HWY_STATIC_TARGET},
});

// Less than this is quicker to do than to hand to another thread.
constexpr int kValuesPerTask = 8192;

// Up to this many rows, a step waits for memory more than for arithmetic.
constexpr int kDecodeRows = 4;

int64_t AttentionScratchBytes(const OpLimits& limits, int threads) {
  return int64_t{sizeof(float)} * AttentionScratchFloats(limits.head_dim) *
         threads;
}

class CpuStream final : public HostStream {
 public:
  CpuStream(InstructionSet set, Arithmetic arithmetic,
            std::shared_ptr<ThreadPool> pool, int decode_threads,
            const OpLimits& limits, Buffer scratch)
      : decode_threads_(decode_threads),
        head_dim_limit_(limits.head_dim),
        vector_(SelectVectorKernels(set)),
        attention_(SelectAttentionKernels(set)),
        scratch_(std::move(scratch)),
        shared_pool_(std::move(pool)),
        pool_(*shared_pool_),
        matmul_(
            set, arithmetic, limits, pool_,
            scratch_.get() + AttentionScratchBytes(limits, pool_.threads())),
        entries_(set, pool_,
                 {reinterpret_cast<float*>(scratch_.get()), pool_.threads(),
                  AttentionScratchFloats(limits.head_dim)}) {}

  std::shared_ptr<ThreadPool> pool() const { return shared_pool_; }

  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out) override {
    ForEachRow(out, [&](int row) {
      DecodePackedRow(table, vector_.panel_rows, tokens[row], out.RowSpan(row));
      for (float& value : out.RowSpan(row)) value *= scale;
    });
  }

  void RmsNorm(Tensor<const float> x, const float* weight, float epsilon,
               Tensor<float> out) override {
    ForEachRow(x, [&](int row) {
      vector_.rms_norm(x.RowSpan(row), weight, epsilon, out.Row(row));
    });
  }

  void LayerNorm(Tensor<const float> x, const float* weight, const float* bias,
                 float epsilon, Tensor<float> out) override {
    ForEachRow(x, [&](int row) {
      LayerNormRow(x.RowSpan(row), weight, bias, epsilon, out.Row(row));
    });
  }

  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) override {
    // Every layer starts with one, so this holds for its other ops too.
    pool_.Engage(x.rows <= kDecodeRows ? decode_threads_ : pool_.threads());
    matmul_.MatMul(x, projections);
  }

  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out) override {
    matmul_.MatMulHeads(x, heads, out);
  }

  void Rope(const RopeParams& params, Tensor<const float> turns,
            Tensor<float> queries, Tensor<float> keys) override {
    ForEachRow(queries, [&](int row) {
      RopeRow(params, turns.RowSpan(row), queries.RowSpan(row));
      RopeRow(params, turns.RowSpan(row), keys.RowSpan(row));
    });
  }

  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv) override {
    ForEachRow(keys, [&](int row) {
      const auto [position, pages] = PlaceOf(batch, row);
      attention_.store(keys.Row(row), values.Row(row), kv,
                       pages[position / kPageTokens], position % kPageTokens);
    });
  }

  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv,
              Tensor<float> out) override {
    CHECK_LE(kv.head_dim, head_dim_limit_);
    const int heads = queries.cols / kv.head_dim;
    // Queries that share a KV head share its loads, unless threads would idle.
    const int most =
        std::clamp(queries.rows * heads / pool_.threads(), 1, kTaskQueries);
    attention_tasks_.clear();
    for (const SequenceRows& sequence : batch) {
      const int count = sequence.rows * (heads / kv.kv_heads);
      for (int kv_head = 0; kv_head < kv.kv_heads; ++kv_head) {
        for (int first = 0; first < count; first += most) {
          attention_tasks_.push_back(
              {&sequence, kv_head, first, std::min(most, count - first)});
        }
      }
    }
    const Tensor<float> scratch = {reinterpret_cast<float*>(scratch_.get()),
                                   pool_.threads(),
                                   AttentionScratchFloats(kv.head_dim)};
    pool_.For(static_cast<int>(attention_tasks_.size()),
              [&](int i, int thread) {
                attention_.attend(params, attention_tasks_[i], queries, kv,
                                  scratch.Row(thread), out);
              });
  }

  void Convolve(Tensor<const float> x, Tensor<const float> weights,
                const float* bias, const SequenceBatch& batch,
                std::span<const StateUpdate> states,
                Tensor<float> out) override {
    constexpr int kColumns = 512;
    const int slices = CeilDiv(x.cols, kColumns);
    pool_.ForEach(static_cast<int>(batch.size()) * slices, 1, [&](int i) {
      const int first = i % slices * kColumns;
      ConvolveColumns(x, weights, bias, batch[i / slices], first,
                      std::min(first + kColumns, x.cols), states[i / slices],
                      out);
    });
    for (const SequenceRows& sequence : batch) {
      const Tensor<float> sums = out.Rows(sequence.first_row, sequence.rows);
      Gate(GateKind::kSigmoid, sums, sums);
    }
  }

  void DeltaRule(const DeltaRuleParams& params, Tensor<const float> mixed,
                 Tensor<const float> time_steps, Tensor<const float> strengths,
                 const SequenceBatch& batch,
                 std::span<const StateUpdate> states,
                 Tensor<float> out) override {
    pool_.ForEach(static_cast<int>(states.size()), 1, [&](int i) {
      const SequenceRows& sequence = batch[i / params.value_heads];
      const int head = i % params.value_heads;
      auto [from, to] = states[i];
      if (from == nullptr) {
        std::fill_n(to, params.key_dim * params.value_dim, 0.0f);
        from = to;
      }
      const int end = sequence.first_row + sequence.rows;
      for (int row = sequence.first_row; row < end; ++row) {
        vector_.delta_rule({params, mixed.Row(row), time_steps.Row(row),
                            strengths.Row(row), head},
                           std::exchange(from, to), to,
                           out.Row(row) + head * params.value_dim);
      }
    });
  }

  void Gate(GateKind kind, Tensor<const float> gates,
            Tensor<float> x) override {
    ForEachRow(x, [&](int row) {
      vector_.gate(kind, gates.RowSpan(gates.rows == 1 ? 0 : row),
                   x.RowSpan(row));
    });
  }

  void Cap(float limit, Tensor<float> x) override {
    ForEachRow(x, [&](int row) { vector_.cap(limit, x.RowSpan(row)); });
  }

  void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                     const SequenceBatch& batch, const EntryPages& pages,
                     Tensor<int32_t> chosen) override {
    entries_.Choose(params, queries, batch, pages, chosen);
  }

  void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                     const SequenceBatch& first, const SequenceBatch& second,
                     Tensor<float> out) override {
    entries_.Attend(params, queries, first, second, out);
  }

  void Route(Tensor<const float> logits, const ExpertChoice& choice) override {
    ForEachRow(logits, [&](int row) { RouteRow(logits, choice, row); });
  }

  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    matmul_.RunExperts(activation, x, groups, out);
  }

  void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
               Tensor<const float> weights, float scale,
               Tensor<float> x) override {
    ForEachRow(x, [&](int row) {
      vector_.combine(parts, &rows[int64_t{row} * weights.cols],
                      weights.RowSpan(row), scale, x.Row(row));
    });
  }

  void AddScaled(Tensor<const float> delta, float scale,
                 Tensor<float> x) override {
    ForEachRow(x, [&](int row) {
      vector_.add_scaled(delta.Row(row), scale, x.RowSpan(row));
    });
  }

 private:
  void RunTasks(int count, absl::FunctionRef<void(int)> task) override {
    pool_.ForEach(count, 1, task);
  }

  template <typename Visit>
  void ForEachRow(Tensor<const float> x, const Visit& visit) {
    pool_.ForEach(x.rows, CeilDiv(kValuesPerTask, x.cols), visit);
  }

  const int decode_threads_;
  const int head_dim_limit_;
  const VectorKernels vector_;
  const AttentionKernels attention_;
  Buffer scratch_;  // For attention, then for `matmul_`.
  const std::shared_ptr<ThreadPool> shared_pool_;
  ThreadPool& pool_;
  MatMulRunner matmul_;
  EntryRunner entries_;
  std::vector<AttentionTask> attention_tasks_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(InstructionSet set, int threads, int decode_threads,
             Arithmetic arithmetic = Arithmetic::kCpu, bool takes_floats = true)
      : set_(set),
        arithmetic_(arithmetic),
        takes_floats_(takes_floats),
        threads_(threads),
        decode_threads_(decode_threads > 0 ? decode_threads : threads),
        panel_rows_(SelectVectorKernels(set).panel_rows) {}

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return AllocateHost(bytes);
  }

  int64_t StreamBytes(const OpLimits& limits) const override {
    return AttentionScratchBytes(limits, threads_) +
           MatMulRunner::ScratchBytes(limits, threads_);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    return StreamOn(std::make_shared<ThreadPool>(threads_), limits);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStreamBeside(
      const Stream& other, const OpLimits& limits) override {
    return StreamOn(static_cast<const CpuStream&>(other).pool(), limits);
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    PackPanels(shape, panel_rows_, from, to);
  }

  bool packs_in_place() const override { return true; }

  bool takes(WeightType type) const override {
    return takes_floats_ || Int8BlockValues(type) > 0;
  }

 private:
  absl::StatusOr<std::unique_ptr<Stream>> StreamOn(
      std::shared_ptr<ThreadPool> pool, const OpLimits& limits) {
    absl::StatusOr<Buffer> scratch = Allocate(StreamBytes(limits));
    if (!scratch.ok()) return scratch.status();
    return std::make_unique<CpuStream>(set_, arithmetic_, std::move(pool),
                                       decode_threads_, limits,
                                       *std::move(scratch));
  }

  const InstructionSet set_;
  const Arithmetic arithmetic_;
  const bool takes_floats_;
  const int threads_;
  const int decode_threads_;
  const int panel_rows_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> CpuInstructionSets() {
  std::vector<std::string> names;
  for (const cpu::Target& target : cpu::kTargets) {
    if (target.supported()) names.emplace_back(target.name());
  }
  return names;
}

bool RoundsToBf16(std::string_view instruction_set) {
  return std::ranges::any_of(cpu::kTargets, [&](const cpu::Target& target) {
    return target.name() == instruction_set &&
           InputFormOf(target.set, WeightType::kBF16) == cpu::InputForm::kBf16;
  });
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(
    std::string_view instruction_set, int threads, int decode_threads) {
  for (const cpu::Target& target : cpu::kTargets) {
    if (target.name() == instruction_set && target.supported()) {
      return std::make_unique<cpu::CpuBackend>(target.set, threads,
                                               decode_threads);
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "this CPU cannot run the instruction set \"", instruction_set,
      "\". It has ", absl::StrJoin(CpuInstructionSets(), ", "), "."));
}

absl::StatusOr<std::unique_ptr<Backend>> MakeGpuStandIn(int threads,
                                                        bool takes_floats) {
  // Only AVX2's panels are as high as the GPU's.
  if (auto avx2 = MakeCpuBackend("avx2", threads); !avx2.ok()) return avx2;
  return std::make_unique<cpu::CpuBackend>(cpu::InstructionSet::kAvx2, threads,
                                           threads, cpu::Arithmetic::kGpu,
                                           takes_floats);
}

}  // namespace amoeba
