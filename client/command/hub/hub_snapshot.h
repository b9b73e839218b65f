#ifndef AMOEBA_CLIENT_COMMAND_HUB_HUB_SNAPSHOT_H_
#define AMOEBA_CLIENT_COMMAND_HUB_HUB_SNAPSHOT_H_

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace amoeba::client {

// One revision of a model in Hugging Face's cache, where a file appears only
// once it is whole. Not thread-safe.
class HubSnapshot {
 public:
  // An empty `revision` is the main branch or, if the cache has only one other
  // revision, that one.
  HubSnapshot(std::string name, const std::string& revision);

  const std::string& name() const { return name_; }
  // Empty if nothing of it was ever downloaded.
  std::string Commit() const;
  std::filesystem::path Folder() const {
    return root_ / "snapshots" / Commit();
  }
  bool Has(std::string_view file) const;
  std::set<std::string> Files() const;
  // The files that it has on the hub. Older `hf`s keep no such list.
  std::set<std::string> Listing() const;

  // Runs `hf download` with file names or options. All files come from one
  // commit.
  absl::Status Download(const std::vector<std::string>& arguments);

 private:
  std::set<std::string> CachedCommits() const;

  std::string name_;
  std::string revision_;
  std::filesystem::path root_;
  bool announced_ = false;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_HUB_HUB_SNAPSHOT_H_
