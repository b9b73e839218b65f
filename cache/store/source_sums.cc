#include "cache/store/source_sums.h"

#include <atomic>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cache/store/importance_file.h"
#include "cache/store/store_reader.h"
#include "kernels/block_decode.h"
#include "kernels/block_encode.h"
#include "kernels/block_fit.h"
#include "model/checkpoint/store_layout.h"

namespace amoeba {

absl::Status ForEachIndex(
    size_t count, const ModelSpec& spec, const StoreOptions& options,
    absl::FunctionRef<absl::Status(size_t, std::span<std::byte>)> task) {
  const int64_t staging_bytes = WeightReader::StagingBytes(spec);
  std::atomic<size_t> next = 0;
  std::vector<absl::Status> results(options.threads);
  const auto work = [&](int thread) {
    std::vector<std::byte> staging(staging_bytes);
    for (size_t i = next++; i < count; i = next++) {
      if (thread == 0) options.on_progress(static_cast<float>(i) / count);
      results[thread] = options.stop.stop_requested()
                            ? absl::CancelledError("the reading was stopped")
                            : task(i, staging);
      if (!results[thread].ok()) next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < options.threads; ++i) helpers.emplace_back(work, i);
    work(0);
  }
  for (const absl::Status& result : results) ABSL_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ConvertMatrix(WeightReader& reader,
                                       const WeightRef& from,
                                       std::span<std::byte> staging,
                                       WeightType type,
                                       std::span<const float> importance,
                                       Checksum sum, MatrixSink sink) {
  absl::Status status;
  std::vector<float> values(from.shape.cols);
  const std::vector<float> weights = ColumnWeights(importance, from.shape.cols);
  const auto encode = [&](std::byte* row) {
    return type == WeightType::kQ8_0 || type == WeightType::kQ4_0
               ? EncodeBlocks(type, values, row)
               : FitBlocks(type, values, weights, row);
  };
  std::vector<std::byte> blocks;
  const int64_t row_bytes = MatrixShape{type, 1, from.shape.cols}.row_bytes();
  ABSL_RETURN_IF_ERROR(reader.Read(
      from, staging,
      [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
        if (piece.type != type) {
          blocks.resize(piece.rows * row_bytes);
          for (int row = 0; row < piece.rows && status.ok(); ++row) {
            DecodeBlocks(piece.type, bytes + row * piece.row_bytes(), values);
            if (!encode(&blocks[row * row_bytes])) {
              status = absl::InvalidArgumentError(absl::StrCat(
                  "row ", first_row + row, " of the source's matrix at byte ",
                  from.offset, " has a value that ", FormatOf(type).name,
                  " cannot hold. Leave out --quantize"));
            }
          }
          bytes = blocks.data();
        }
        const std::span part(bytes, piece.rows * row_bytes);
        sum.Add(part);
        status.Update(sink(first_row * row_bytes, part));
      }));
  ABSL_RETURN_IF_ERROR(status);
  return sum.value();
}

absl::StatusOr<std::vector<uint64_t>> SumSource(const ModelSpec& source,
                                                WeightReader& reader,
                                                const StoreOptions& options) {
  const ModelSpec stored = LayOutStore(source, options.bits, /*version=*/1, {});
  const std::vector<const WeightRef*> from = WeightsInOrder(source);
  const std::vector<const WeightRef*> to = WeightsInOrder(stored);
  std::vector<uint64_t> sums(from.size());
  const auto discard = [](auto&&...) { return absl::OkStatus(); };
  ABSL_RETURN_IF_ERROR(ForEachIndex(
      sums.size(), source, options,
      [&](size_t i, std::span<std::byte> staging) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(
            sums[i], ConvertMatrix(reader, *from[i], staging, to[i]->shape.type,
                                   {}, BeginStoreSum(stored), discard));
        return absl::OkStatus();
      }));
  return sums;
}

}  // namespace amoeba
