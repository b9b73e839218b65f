#include "worker/spill_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

class MemoryStore final : public SpillStore {
 public:
  explicit MemoryStore(int slots) : slots_(slots) {}

  absl::Status Write(int slot, std::span<const std::byte> page) override {
    slots_[slot].assign(page.begin(), page.end());
    return absl::OkStatus();
  }

  absl::Status Read(int slot, std::span<std::byte> page) override {
    if (slots_[slot].size() != page.size()) {
      return absl::DataLossError(
          absl::StrCat("spill slot ", slot, " holds no KV page"));
    }
    std::ranges::copy(slots_[slot], page.begin());
    return absl::OkStatus();
  }

 private:
  std::vector<std::vector<std::byte>> slots_;
};

absl::crc32c_t Checksum(std::span<const std::byte> page) {
  return absl::ComputeCrc32c(
      {reinterpret_cast<const char*>(page.data()), page.size()});
}

class FileStore final : public SpillStore {
 public:
  FileStore(int descriptor, std::string folder, int slots)
      : descriptor_(descriptor), folder_(std::move(folder)), checksums_(slots) {
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);  // No reading ahead.
  }
  ~FileStore() override { close(descriptor_); }

  absl::Status Write(int slot, std::span<const std::byte> page) override {
    const absl::Cleanup uncache = [this] { Uncache(); };
    checksums_[slot] = Checksum(page);
    const int64_t size = std::ssize(page);
    for (int64_t done = 0; done < size;) {
      const ssize_t count =
          pwrite(descriptor_, &page[done], size - done, slot * size + done);
      if (count < 0) return Error("write");
      done += count;
    }
    // Only clean pages leave the page cache. Durability is of no use here.
    if (sync_file_range(descriptor_, slot * size, size,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER) != 0) {
      return Error("write");
    }
    return absl::OkStatus();
  }

  absl::Status Read(int slot, std::span<std::byte> page) override {
    const absl::Cleanup uncache = [this] { Uncache(); };
    const int64_t size = std::ssize(page);
    const ssize_t count = pread(descriptor_, page.data(), size, slot * size);
    if (count < 0) return Error("read");
    if (count < size || Checksum(page) != checksums_[slot]) {
      return absl::DataLossError(absl::StrCat(
          "a KV page in ", folder_, " did not read back as it was written"));
    }
    return absl::OkStatus();
  }

 private:
  void Uncache() const {
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
  }

  absl::Status Error(std::string_view verb) const {
    const int error = errno;
    return absl::ErrnoToStatus(
        error, absl::StrCat("cannot ", verb, " a KV page in ", folder_));
  }

  const int descriptor_;
  const std::string folder_;
  std::vector<absl::crc32c_t> checksums_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SpillStore>> SpillStore::InMemory(int slots) {
  return std::make_unique<MemoryStore>(slots);
}

absl::StatusOr<std::unique_ptr<SpillStore>> SpillStore::InFolder(
    const std::filesystem::path& folder, int slots) {
  std::string path = folder / "kv-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error, absl::StrCat("cannot make a file in ", folder.string()));
  }
  unlink(path.c_str());
  return std::make_unique<FileStore>(descriptor, folder, slots);
}

}  // namespace amoeba
