#ifndef AMOEBA_WORKER_PREFIXES_PREFIX_FOLDER_H_
#define AMOEBA_WORKER_PREFIXES_PREFIX_FOLDER_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba {

// KV pages that outlast the server, a file for each. Not thread-safe, but any
// number of processes may share a folder, whatever their models.
//
// The files lie in a folder of their own that only this user can enter. One is
// read only if its checksum fits its contents, its name and the `identity`, so
// none needs to be synced. Those used longest ago make room for new ones.
class PrefixFolder {
 public:
  struct Options {
    std::filesystem::path parent;  // Made if need be.
    int64_t max_bytes = 0;         // For the files of all models.
    int64_t page_bytes = 0;
    // All but the tokens that a page's bits depend on.
    std::string identity;
  };

  static absl::StatusOr<std::unique_ptr<PrefixFolder>> Open(
      const Options& options);

  PrefixFolder(const PrefixFolder&) = delete;
  ~PrefixFolder();

  int32_t capacity() const;  // In pages.
  // At most that many, oldest first.
  std::vector<std::string> Names() const;

  // Marks a page as used. Returns false if it is not there.
  bool Touch(std::string_view name);
  absl::Status Write(std::string_view name, std::span<const std::byte> page);
  // Fails with kNotFound if it is not there. A damaged one is removed.
  absl::Status Read(std::string_view name, std::span<std::byte> page);

 private:
  struct File {
    int64_t used_at = 0;
    std::string name;
    int64_t bytes = 0;

    auto operator<=>(const File&) const = default;
  };

  PrefixFolder(Options options, std::filesystem::path path);

  std::filesystem::path PathOf(std::string_view name) const;
  std::string HeaderOf(std::string_view name,
                       std::span<const std::byte> page) const;
  int64_t FileBytes() const;
  std::vector<File> List() const;  // Oldest first.
  // Counts `bytes` more, after it has made room for them. It believes the count
  // in the ledger unless told to `recount`.
  absl::Status Reserve(int64_t bytes, bool recount);

  const Options options_;
  const std::filesystem::path path_;
  const std::string tag_;  // Starts the names of this identity's files.
  int ledger_ = -1;        // Holds the folder's size, and is its lock.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PREFIXES_PREFIX_FOLDER_H_
