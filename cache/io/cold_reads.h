#ifndef AMOEBA_CACHE_IO_COLD_READS_H_
#define AMOEBA_CACHE_IO_COLD_READS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "cache/io/weight_reader.h"

namespace amoeba {

// Reads around the page cache, which is several times quicker than filling it,
// and remembers what it has thus left out. Thread-safe.
class ColdReads {
 public:
  struct Range {
    int file = 0;
    int64_t begin = 0;
    int64_t end = 0;
  };

  // `calls` outlives it.
  ColdReads(std::span<const std::string> paths,
            const WeightReader::SystemCalls& calls);
  ~ColdReads();

  bool stopped() const { return stopped_; }

  // Reads the whole blocks that hold `range`. Any failure stops it, and is left
  // for a plain read to explain.
  bool TryRead(const Range& range, std::byte* blocks);

  // Stops it, and takes up to `most_bytes` of what was read.
  std::optional<Range> TakeLeftOut(int64_t most_bytes);

 private:
  const WeightReader::SystemCalls& calls_;
  std::vector<int> descriptors_;
  std::atomic<bool> stopped_ = false;
  absl::Mutex mutex_;
  std::vector<Range> left_out_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_COLD_READS_H_
