#ifndef AMOEBA_CACHE_STORE_DIGEST_MEMO_H_
#define AMOEBA_CACHE_STORE_DIGEST_MEMO_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace amoeba {

// The small file that remembers the digest of files with a certain stamp. Its
// loss or damage only costs another pass over them.
class DigestMemo {
 public:
  // `name` is the `StoreName` of the weights. The file lies in `offload_dir`,
  // or in the user's cache if that is empty or cannot be written.
  DigestMemo(std::string_view name, std::string_view stamp,
             const std::filesystem::path& offload_dir);

  std::optional<std::string> Recall() const;
  // A failure is logged.
  void Remember(std::string_view digest) const;

 private:
  std::string Encode(std::string_view digest) const;

  const std::string file_name_;
  std::vector<std::filesystem::path> folders_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_DIGEST_MEMO_H_
