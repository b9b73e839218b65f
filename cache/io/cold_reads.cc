#include "cache/io/cold_reads.h"

#include <algorithm>

#include "base/round.h"

namespace amoeba {

ColdReads::ColdReads(std::span<const std::string> paths,
                     const WeightReader::SystemCalls& calls)
    : calls_(calls) {
  for (const std::string& path : paths) {
    descriptors_.push_back(
        calls.open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  }
}

ColdReads::~ColdReads() {
  for (const int descriptor : descriptors_) {
    if (descriptor >= 0) close(descriptor);
  }
}

bool ColdReads::TryRead(const Range& range, std::byte* blocks) {
  constexpr int64_t kBlock = WeightReader::kBlockBytes;
  const int64_t from = range.begin - range.begin % kBlock;
  if (calls_.pread(descriptors_[range.file], blocks,
                   RoundUp(range.end, kBlock) - from,
                   from) < range.end - from) {
    stopped_ = true;
    return false;
  }
  const absl::MutexLock lock(mutex_);
  left_out_.push_back(range);
  return true;
}

std::optional<ColdReads::Range> ColdReads::TakeLeftOut(int64_t most_bytes) {
  stopped_ = true;
  const absl::MutexLock lock(mutex_);
  if (left_out_.empty()) return std::nullopt;
  Range& rest = left_out_.back();
  const Range taken = {rest.file, rest.begin,
                       std::min(rest.end, rest.begin + most_bytes)};
  rest.begin = taken.end;
  if (rest.begin == rest.end) left_out_.pop_back();
  return taken;
}

}  // namespace amoeba
