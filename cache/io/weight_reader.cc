#include "cache/io/weight_reader.h"

#include <glog/logging.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "cache/io/cold_reads.h"
#include "cache/io/file_mapping.h"
#include "cache/io/file_watch.h"
#include "cache/io/view_gatherer.h"
#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

// Large enough for a disk's full bandwidth, and small enough to be packed from
// the processor's cache.
constexpr int64_t kPieceBytes = 2 << 20;

// With nothing to pack, pieces only have to show progress.
constexpr int64_t kPlainPieceBytes = 16 << 20;

constexpr int64_t kBlockBytes = WeightReader::kBlockBytes;

// Room to align the buffer, and to widen a piece to whole blocks at both ends.
constexpr int64_t kAlignmentSlack = 3 * kBlockBytes;

int64_t BlockStart(int64_t offset) { return offset - offset % kBlockBytes; }

std::optional<ViewGatherer> GathererOf(const WeightRef& weights) {
  if (!weights.view) return std::nullopt;
  return ViewGatherer(weights, kPieceBytes, kAlignmentSlack);
}

int64_t StagingBytesOf(const WeightRef& weights) {
  if (const auto gatherer = GathererOf(weights)) {
    return gatherer->staging_bytes();
  }
  const MatrixShape& shape = weights.shape;
  const int64_t piece = std::max(kPieceBytes, kPackRows * shape.row_bytes());
  return std::min(piece, shape.file_bytes()) + kAlignmentSlack;
}

class FileWeightReader final : public WeightReader {
 public:
  FileWeightReader(std::vector<std::string> paths, const Options& options)
      : paths_(std::move(paths)),
        calls_(options.system_calls),
        direct_(options.direct) {
    if (options.hurry && !options.direct) cold_.emplace(paths_, calls_);
  }

  ~FileWeightReader() override {
    for (const int descriptor : descriptors_) close(descriptor);
  }

  absl::Status OpenFiles() {
    constexpr int kFlags = O_RDONLY | O_CLOEXEC;
    for (const std::string& path : paths_) {
      int descriptor =
          calls_.open(path.c_str(), kFlags | (direct_ ? O_DIRECT : 0));
      if (descriptor < 0 && errno == EINVAL && direct_) {
        StopDirectReads(path);
        descriptor = calls_.open(path.c_str(), kFlags);
      }
      if (descriptor < 0) {
        const int error = errno;
        return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", path));
      }
      descriptors_.push_back(descriptor);
      ABSL_RETURN_IF_ERROR(watch_.Add(path, descriptor));
      mappings_.emplace_back(descriptor);
    }
    return absl::OkStatus();
  }

  absl::Status Read(const WeightRef& weights, std::span<std::byte> staging,
                    PieceSink sink) override {
    const MatrixShape& shape = weights.shape;
    if (shape.rows == 0) return absl::OkStatus();
    const std::optional<ViewGatherer> gatherer = GathererOf(weights);
    const int64_t room = std::ssize(staging) - kAlignmentSlack;
    int64_t piece_rows = shape.rows;
    if (gatherer) {
      piece_rows = gatherer->piece_rows();
    } else if (shape.file_bytes() > room) {
      piece_rows = room / shape.row_bytes() / kPackRows * kPackRows;
    }
    CHECK_GT(piece_rows, 0) << "the staging buffer is too small";
    const auto read = std::bind_front(&FileWeightReader::ReadInto, this);

    MatrixShape piece = shape;
    for (int row = 0; row < shape.rows; row += piece.rows) {
      piece.rows =
          static_cast<int>(std::min<int64_t>(piece_rows, shape.rows - row));
      const std::byte* bytes = staging.data();
      if (gatherer) {
        ABSL_RETURN_IF_ERROR(gatherer->Gather(row, piece.rows, staging, read));
      } else {
        ABSL_ASSIGN_OR_RETURN(
            bytes, read(weights.file, weights.offset + row * shape.row_bytes(),
                        piece.file_bytes(), staging.data()));
      }
      sink(row, piece, bytes);
    }
    return absl::OkStatus();
  }

  absl::Status ReadBlocks(const WeightRef& weights,
                          std::byte* blocks) override {
    const int64_t end = weights.offset + weights.shape.file_bytes();
    for (int64_t from = weights.offset; from < end;
         blocks += kPlainPieceBytes) {
      const int64_t to = std::min(end, BlockStart(from) + kPlainPieceBytes);
      ABSL_RETURN_IF_ERROR(ReadRange(weights.file, from, to, blocks));
      bytes_read_ += to - from;
      from = to;
    }
    return absl::OkStatus();
  }

  const std::byte* Borrow(const WeightRef& weights) override {
    const std::byte* bytes = mappings_[weights.file].FindCached(
        weights.offset, weights.shape.file_bytes());
    return bytes != nullptr && watch_.Freeze(weights.file) ? bytes : nullptr;
  }

  void ReturnBorrowed() override {
    for (const FileMapping& mapping : mappings_) mapping.Release();
    watch_.Thaw();
  }

  bool CatchUp(std::span<std::byte> staging) override {
    const std::optional<ColdReads::Range> range =
        cold_ ? cold_->TakeLeftOut(std::ssize(staging)) : std::nullopt;
    if (!range) return false;
    // Nothing needs the bytes, so a failure is no loss.
    calls_.pread(descriptors_[range->file], staging.data(),
                 range->end - range->begin, range->begin);
    return true;
  }

  int64_t bytes_read() const override { return bytes_read_; }

 private:
  // `buffer` has `kAlignmentSlack` to spare. Returns where the bytes start.
  absl::StatusOr<const std::byte*> ReadInto(int file, int64_t offset,
                                            int64_t bytes, std::byte* buffer) {
    buffer += -reinterpret_cast<uintptr_t>(buffer) % kBlockBytes;
    ABSL_RETURN_IF_ERROR(ReadRange(file, offset, offset + bytes, buffer));
    bytes_read_ += bytes;
    return buffer + offset % kBlockBytes;
  }

  // The start of `buffer` stands for the start of the block that holds `begin`.
  absl::Status ReadRange(int file, int64_t begin, int64_t end,
                         std::byte* buffer) {
    absl::Status read = ReadUnchecked(file, begin, end, buffer);
    // Afterwards, since a write marks a file before it changes any byte.
    ABSL_RETURN_IF_ERROR(watch_.Check(file));
    return read;
  }

  absl::Status ReadUnchecked(int file, int64_t begin, int64_t end,
                             std::byte* buffer) {
    if (cold_ && !cold_->stopped() && mappings_[file].sees_cache() &&
        mappings_[file].FindCached(begin, end - begin) == nullptr &&
        cold_->TryRead({file, begin, end}, buffer)) {
      return absl::OkStatus();
    }
    const std::string& path = paths_[file];
    for (int64_t next = begin; next < end;) {
      const bool direct = direct_;
      const int64_t from = direct ? BlockStart(next) : next;
      const int64_t to = direct ? RoundUp(end, kBlockBytes) : end;
      const ssize_t count =
          calls_.pread(descriptors_[file], buffer + (from - BlockStart(begin)),
                       to - from, from);
      const int error = count < 0 ? errno : 0;
      if (error == EINVAL && direct) {
        StopDirectReads(path);
      } else if (error == EINTR) {
        continue;
      } else if (error != 0) {
        return absl::ErrnoToStatus(
            error, absl::StrCat("cannot read ", path, " at byte ", next));
      } else if (from + count <= next) {
        return absl::DataLossError(absl::StrCat(
            path, " is truncated: its weights reach at least byte ", end,
            ", but there is nothing at byte ", next,
            ". Copy or download it again."));
      } else {
        next = from + count;
      }
    }
    return absl::OkStatus();
  }

  void StopDirectReads(const std::string& refused_path) {
    absl::call_once(stopped_direct_, [&] {
      LOG(WARNING) << "The file system of " << refused_path
                   << " refuses direct reads; using buffered reads";
      for (const int descriptor : descriptors_) {
        fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) & ~O_DIRECT);
      }
      // Last, so that no thread makes an unaligned read of a direct descriptor.
      direct_ = false;
    });
  }

  const std::vector<std::string> paths_;
  const SystemCalls calls_;
  std::vector<int> descriptors_;
  FileWatch watch_;
  std::deque<FileMapping> mappings_;
  std::optional<ColdReads> cold_;
  std::atomic<bool> direct_;
  absl::once_flag stopped_direct_;
  std::atomic<int64_t> bytes_read_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightReader>> WeightReader::Open(
    const ModelSpec& spec, const Options& options) {
  auto reader = std::make_unique<FileWeightReader>(spec.files, options);
  ABSL_RETURN_IF_ERROR(reader->OpenFiles());
  return reader;
}

int64_t WeightReader::StagingBytes(const ModelSpec& spec) {
  int64_t bytes = 0;
  const auto fit = [&bytes](const WeightRef& weights) {
    bytes = std::max(bytes, StagingBytesOf(weights));
  };
  ForEachDenseWeight(spec, fit, fit);
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      fit(expert.gate);
      fit(expert.up);
      fit(expert.down);
    }
  }
  return bytes;
}

absl::StatusOr<Matrix> WeightReader::Load(const WeightRef& weights,
                                          const Backend& backend,
                                          std::span<std::byte> staging,
                                          std::byte* to) {
  ABSL_RETURN_IF_ERROR(Read(
      weights, staging,
      [&](int first_row, const MatrixShape& piece, const std::byte* bytes) {
        backend.PackWeights(piece, bytes, to + first_row * piece.row_bytes());
      }));
  return Matrix{weights.shape, to};
}

}  // namespace amoeba
