#ifndef AMOEBA_WORKER_PREFIXES_PAGE_KEEPER_H_
#define AMOEBA_WORKER_PREFIXES_PAGE_KEEPER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/protocol/control.h"
#include "worker/prefixes/prefix_folder.h"

namespace amoeba {

// Copies pages between the KV pool and a `PrefixFolder`, through a buffer of
// one page. Trouble with the disk is no error: it only costs a prefill. Not
// thread-safe.
class PageKeeper {
 public:
  // `pool` and `stream` outlive it.
  PageKeeper(std::unique_ptr<PrefixFolder> folder, std::byte* pool,
             int64_t page_bytes, Stream& stream)
      : folder_(std::move(folder)),
        pool_(pool),
        stream_(stream),
        buffer_(page_bytes) {}

  absl::Status Keep(std::span<const NamedPage> pages,
                    absl::FunctionRef<void()> on_progress);
  // Fills in what `result` says of the loads.
  absl::Status Load(std::span<const NamedPage> pages,
                    absl::FunctionRef<absl::Status()> on_progress,
                    StepResult& result);

 private:
  std::byte* Page(int32_t page) { return pool_ + page * std::ssize(buffer_); }

  const std::unique_ptr<PrefixFolder> folder_;
  std::byte* const pool_;
  Stream& stream_;
  std::vector<std::byte> buffer_;
  bool failing_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PREFIXES_PAGE_KEEPER_H_
