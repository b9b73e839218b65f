#include "worker/dense_weights.h"

#include "absl/status/status_macros.h"
#include "base/thread_pool.h"
#include "kernels/block_decode.h"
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
    weights.embedding = Place(spec.embedding);
    for (const auto& [attention, ffn] : spec.layers) {
      weights.layers.push_back(
          {.attention = {.norm = PlaceVector(attention.norm),
                         .query = Place(attention.query),
                         .key = Place(attention.key),
                         .value = Place(attention.value),
                         .output = Place(attention.output),
                         .query_norm = PlaceIfAny(attention.query_norm),
                         .key_norm = PlaceIfAny(attention.key_norm)},
           .ffn = {.norm = PlaceVector(ffn.norm),
                   .router = ffn.router ? Place(*ffn.router) : Matrix{}}});
    }
    weights.final_norm = PlaceVector(spec.final_norm);
    weights.head = spec.head ? Place(*spec.head) : weights.embedding;
  }

  Matrix Place(const WeightRef& ref) {
    matrices.push_back({&ref, arena.TakeBytes(ref.shape.packed_bytes())});
    return {ref.shape, matrices.back().to};
  }

  const float* PlaceVector(const WeightRef& ref) {
    float* data = arena.Take<float>(1, ref.shape.cols).data;
    vectors.push_back({&ref, reinterpret_cast<std::byte*>(data)});
    return data;
  }

  const float* PlaceIfAny(const std::optional<WeightRef>& ref) {
    return ref ? PlaceVector(*ref) : nullptr;
  }

  Arena arena;
  DenseWeights weights;
  std::vector<Pending> matrices;
  std::vector<Pending> vectors;
};

}  // namespace

int64_t DenseWeights::Bytes(const ModelSpec& spec) {
  return Layout(spec, nullptr).arena.used();
}

absl::StatusOr<DenseWeights> DenseWeights::Load(const ModelSpec& spec,
                                                WeightReader& reader,
                                                int threads, Backend& backend,
                                                Stream& stream) {
  ABSL_ASSIGN_OR_RETURN(Buffer memory, backend.Allocate(Bytes(spec)));
  Layout layout(spec, memory.get());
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

  for (const Pending& vector : layout.vectors) {
    if (!status.ok()) break;
    status = reader.Read(
        *vector.from, staging[0],
        [&](int /*row*/, const MatrixShape& shape, const std::byte* bytes) {
          std::vector<float> values(shape.cols);
          DecodeBlocks(shape.type, bytes, values);
          stream.Upload(std::as_bytes(std::span(values)), vector.to);
        });
  }
  status.Update(stream.Synchronize());
  if (!status.ok()) return status;
  layout.weights.memory = std::move(memory);
  return std::move(layout.weights);
}

}  // namespace amoeba
