#include "worker/dense_weights.h"

#include <cmath>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/thread_pool.h"
#include "kernels/block_decode.h"
#include "model/dense_visitor.h"
#include "worker/arena.h"

namespace amoeba {
namespace {

struct Pending {
  const WeightRef* from;
  std::byte* to;
};

// Gives every weight its place, and lists what is to be read there.
struct Layout {
  Layout(const ModelSpec& spec, std::byte* memory) : arena(memory) {
    ForEachDenseWeight(
        spec,
        [&](const WeightRef& ref) {
          matrices.push_back({&ref, arena.TakeBytes(ref.shape.packed_bytes())});
        },
        [&](const WeightRef& ref) {
          float* data = arena.Take<float>(ref.shape.rows, ref.shape.cols).data;
          tables.push_back({&ref, reinterpret_cast<std::byte*>(data)});
        });
  }

  Arena arena;
  std::vector<Pending> matrices;
  std::vector<Pending> tables;
};

float Transformed(WeightRef::Transform transform, float value) {
  switch (transform) {
    case WeightRef::Transform::kNone:
      break;
    case WeightRef::Transform::kPlusOne:
      return 1 + value;
    case WeightRef::Transform::kNegatedExp:
      return static_cast<float>(-std::exp(double{value}));
  }
  return value;
}

absl::Status LoadTable(const Pending& table, WeightReader& reader,
                       std::span<std::byte> staging, Stream& stream) {
  return reader.Read(
      *table.from, staging,
      [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
        std::vector<float> values(static_cast<size_t>(piece.rows) * piece.cols);
        DecodeBlocks(piece.type, bytes, values);
        for (float& value : values) {
          value = Transformed(table.from->transform, value);
        }
        stream.Upload(std::as_bytes(std::span(values)),
                      table.to + sizeof(float) * first_row * piece.cols);
      });
}

}  // namespace

int64_t DenseWeights::Bytes(const ModelSpec& spec) {
  return Layout(spec, nullptr).arena.used();
}

absl::StatusOr<DenseWeights> DenseWeights::Load(const ModelSpec& spec,
                                                WeightReader& reader,
                                                int threads, Backend& backend,
                                                Stream& stream) {
  DenseWeights weights;
  ABSL_ASSIGN_OR_RETURN(weights.memory_, backend.Allocate(Bytes(spec)));
  const Layout layout(spec, weights.memory_.get());
  for (const auto& [from, to] : layout.matrices) weights.places_[from] = to;
  for (const auto& [from, to] : layout.tables) weights.places_[from] = to;
  std::vector staging(threads,
                      std::vector<std::byte>(WeightReader::StagingBytes(spec)));

  std::vector<absl::Status> statuses(threads);
  ThreadPool(threads).For(
      static_cast<int>(layout.matrices.size()), [&](int i, int thread) {
        if (!statuses[thread].ok()) return;
        const auto [from, to] = layout.matrices[i];
        statuses[thread] =
            reader.Load(*from, backend, staging[thread], to).status();
      });
  absl::Status status;
  for (const absl::Status& each : statuses) status.Update(each);
  for (const Pending& table : layout.tables) {
    if (status.ok()) status = LoadTable(table, reader, staging[0], stream);
  }
  status.Update(stream.Synchronize());
  if (!status.ok()) return status;
  return weights;
}

}  // namespace amoeba
