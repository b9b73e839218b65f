#include "worker/dense_weights.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "base/thread_pool.h"
#include "kernels/block_decode.h"
#include "model/spec/dense_visitor.h"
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

float Transformed(const WeightRef& table, float value) {
  switch (table.transform) {
    case WeightRef::Transform::kNone:
      break;
    case WeightRef::Transform::kPlusOne:
      return 1 + value;
    case WeightRef::Transform::kNegatedExp:
      return static_cast<float>(-std::exp(double{value}));
    case WeightRef::Transform::kOverRootOfWidth:
      return static_cast<float>(value / std::sqrt(table.shape.cols));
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
          value = Transformed(*table.from, value);
        }
        stream.Upload(std::as_bytes(std::span(values)),
                      table.to + sizeof(float) * first_row * piece.cols);
      });
}

// One thread's way into a device's own memory. Each copy overlaps the next
// read.
struct Uploader {
  absl::Status Load(const Pending& matrix, WeightReader& reader,
                    std::span<std::byte> staging) {
    return reader.Read(
        *matrix.from, staging,
        [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
          const int64_t row_bytes = piece.row_bytes();
          const int64_t most = capacity / row_bytes / kPackRows * kPackRows;
          MatrixShape part = piece;
          for (int row = 0; row < piece.rows; row += part.rows) {
            part.rows =
                static_cast<int>(std::min<int64_t>(most, piece.rows - row));
            Upload(part, bytes + row * row_bytes,
                   matrix.to + (first_row + row) * row_bytes);
          }
        });
  }

  void Upload(const MatrixShape& shape, const std::byte* from, std::byte* to) {
    if (copied != nullptr) copied->Synchronize();
    backend.PackWeights(shape, from, pinned.get());
    const absl::MutexLock lock(stream_mutex);
    stream.UploadPinned(std::span(pinned.get(), shape.packed_bytes()), to);
    copied = stream.Record();
  }

  const Backend& backend;
  Stream& stream;
  absl::Mutex& stream_mutex;
  Buffer pinned;
  int64_t capacity = 0;
  std::shared_ptr<Event> copied;  // After the last copy from `pinned`.
};

}  // namespace

int64_t DenseWeights::PinnedBytes(const ModelSpec& spec) {
  int64_t bytes = 2 << 20;
  for (const Pending& matrix : Layout(spec, nullptr).matrices) {
    bytes = std::max(bytes, kPackRows * matrix.from->shape.row_bytes());
  }
  return bytes;
}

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
  for (const auto& [from, to] : layout.tables)
    weights.places_[from] = to + sizeof(float) * from->skipped;
  std::vector staging(threads,
                      std::vector<std::byte>(WeightReader::StagingBytes(spec)));

  absl::Mutex stream_mutex;
  std::vector<Uploader> uploaders;
  if (backend.device_memory()) {
    const int64_t bytes = PinnedBytes(spec);
    for (int thread = 0; thread < threads; ++thread) {
      ABSL_ASSIGN_OR_RETURN(Buffer pinned, backend.AllocatePinned(bytes));
      uploaders.push_back(
          {backend, stream, stream_mutex, std::move(pinned), bytes});
    }
  }

  std::vector<absl::Status> statuses(threads);
  ThreadPool(threads).For(
      static_cast<int>(layout.matrices.size()), [&](int i, int thread) {
        if (!statuses[thread].ok()) return;
        const Pending& matrix = layout.matrices[i];
        statuses[thread] =
            uploaders.empty()
                ? reader.Load(*matrix.from, backend, staging[thread], matrix.to)
                      .status()
                : uploaders[thread].Load(matrix, reader, staging[thread]);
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
