#ifndef AMOEBA_CACHE_IO_WEIGHT_READER_H_
#define AMOEBA_CACHE_IO_WEIGHT_READER_H_

#include <fcntl.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Reads weights from a checkpoint's files, which it opens read-only. Safe to
// use from any thread; each thread brings its own staging buffer.
//
// It only ever gives the weights that the files held when it opened them. Once
// a file has been written to, every read of it fails.
class WeightReader {
 public:
  // Where tests inject faults. They report errors through `errno`.
  struct SystemCalls {
    std::function<int(const char*, int)> open = ::open;
    std::function<ssize_t(int, void*, size_t, off_t)> pread = ::pread;
  };

  struct Options {
    // Bypasses the page cache, which would only duplicate the slots of a model
    // that does not fit. Falls back to buffered reads where that is refused.
    bool direct = false;
    SystemCalls system_calls;
    // Without `direct`: until the first `CatchUp`, what the page cache lacks is
    // read around it.
    bool hurry = false;
  };

  static absl::StatusOr<std::unique_ptr<WeightReader>> Open(
      const ModelSpec& spec, const Options& options);

  // The size of a staging buffer that suits every matrix of the model: about
  // 2 MiB, or what `kPackRows` rows need if that is more. Views take twice
  // that, and a transposed one up to 32 MiB more.
  static int64_t StagingBytes(const ModelSpec& spec);

  virtual ~WeightReader() = default;

  // Receives the rows from `first_row`, as plain blocks of `piece.type`.
  using PieceSink = absl::FunctionRef<void(
      int first_row, const MatrixShape& piece, const std::byte* bytes)>;

  // Reads `weights` through `staging`, which may have any alignment, in pieces
  // that start on multiples of `kPackRows` rows. Errors name the file.
  virtual absl::Status Read(const WeightRef& weights,
                            std::span<std::byte> staging, PieceSink sink) = 0;

  // Reads `weights` and packs them at `to`.
  absl::StatusOr<Matrix> Load(const WeightRef& weights, const Backend& backend,
                              std::span<std::byte> staging, std::byte* to);

  // Direct reads need their address, offset and length to be multiples of this.
  static constexpr int64_t kBlockBytes = 4096;

  // Reads the whole blocks that hold `weights`, which is no view, to `blocks`,
  // which is aligned like them. A direct read so takes no processor time.
  virtual absl::Status ReadBlocks(const WeightRef& weights,
                                  std::byte* blocks) = 0;

  // Returns `weights`, which is no view, where the page cache holds them, or
  // null. Until `ReturnBorrowed`, their pages count as this process's, and
  // whoever wants to write to their file waits.
  virtual const std::byte* Borrow(const WeightRef& /*weights*/) {
    return nullptr;
  }
  virtual void ReturnBorrowed() {}

  // Brings into the page cache a piece of what hurried reads left out, for the
  // sake of the next start. Returns false if there was none.
  virtual bool CatchUp(std::span<std::byte> /*staging*/) { return false; }

  // Grows with every piece.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_WEIGHT_READER_H_
