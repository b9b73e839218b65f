#include "cache/store/digest_memo.h"

#include <glog/logging.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/output_file.h"
#include "base/user_cache.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKindAndVersion = "amoeba-digest 1 ";
constexpr int64_t kMaxFileBytes = 256;

}  // namespace

DigestMemo::DigestMemo(std::string_view name, std::string_view stamp,
                       const fs::path& offload_dir)
    : file_name_(absl::StrCat(name, ".digest-", stamp)) {
  if (!offload_dir.empty()) folders_.push_back(offload_dir);
  folders_.push_back(UserCacheFolder() / "digests");
}

std::optional<std::string> DigestMemo::Recall() const {
  for (const fs::path& folder : folders_) {
    const std::string text =
        ReadFile(folder / file_name_, kMaxFileBytes).value_or("");
    const std::string_view rest = absl::StripPrefix(text, kKindAndVersion);
    const std::string_view digest = rest.substr(0, rest.find(' '));
    if (text == Encode(digest)) return std::string(digest);
  }
  return std::nullopt;
}

void DigestMemo::Remember(std::string_view digest) const {
  absl::Status status;
  for (const fs::path& folder : folders_) {
    std::error_code ignored;  // What matters shows when the file is written.
    fs::create_directories(folder, ignored);
    status = ReplaceFile(folder / file_name_, Encode(digest));
    if (status.ok()) return;
  }
  LOG(WARNING) << status.message()
               << ", so the next start will read all the weights again. "
                  "AMOEBA_CACHE can name another folder.";
}

std::string DigestMemo::Encode(std::string_view digest) const {
  return absl::StrCat(kKindAndVersion, digest, " ",
                      Checksum::Of(absl::StrCat(file_name_, digest)), "\n");
}

}  // namespace amoeba
