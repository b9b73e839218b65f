#include "client/command/hub/gguf_headers.h"

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/checksum.h"
#include "base/environment.h"
#include "base/user_cache.h"
#include "client/command/child.h"
#include "model/formats/gguf_file.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

std::string EscapePath(std::string_view path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain =
        absl::ascii_isalnum(c) || c == '/' || c == '.' || c == '-' || c == '_';
    escaped += plain ? absl::StrFormat("%c", c) : absl::StrFormat("%%%02X", c);
  }
  return escaped;
}

absl::Status FetchStart(const std::string& url, int64_t bytes,
                        const fs::path& to) {
  if (bool offline = false;
      absl::SimpleAtob(GetEnv("HF_HUB_OFFLINE").value_or(""), &offline) &&
      offline) {
    return absl::UnavailableError("HF_HUB_OFFLINE is set");
  }
  // The limit stops a server that ignores the range.
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Child> curl,
      Child::Start({.argv = {"curl", "--fail", "--silent", "--show-error",
                             "--location", "--create-dirs", "--speed-time",
                             "30", "--range", absl::StrCat("0-", bytes - 1),
                             "--max-filesize", absl::StrCat(bytes), "--output",
                             to.string(), "--url", url}}));
  for (; !curl->ended(); curl->Poll()) absl::SleepFor(absl::Milliseconds(10));
  return curl->ExitedWith(0)
             ? absl::OkStatus()
             : absl::UnavailableError("curl " + curl->DescribeEnd());
}

// The part with the vocabulary needs several megabytes.
absl::Status FetchHeader(const std::string& url, const fs::path& to) {
  absl::Status status = GgufFile::Open(to).status();
  for (const int64_t megabytes : {1, 16, 128}) {
    if (status.ok()) break;
    ABSL_RETURN_IF_ERROR(FetchStart(url, megabytes << 20, to));
    status = GgufFile::Open(to).status();
    if (!absl::IsDataLoss(status)) break;
  }
  return status;
}

}  // namespace

absl::StatusOr<fs::path> FetchGgufHeaders(const HubSnapshot& snapshot,
                                          const std::set<std::string>& parts) {
  const std::string base = absl::StrCat(
      absl::StripSuffix(
          GetEnv("HF_ENDPOINT").value_or("https://huggingface.co"), "/"),
      "/", snapshot.name(), "/resolve/", EscapePath(snapshot.Commit()), "/");
  const fs::path folder =
      fs::absolute(UserCacheFolder()) / "headers" /
      absl::StrCat(absl::Hex(Checksum::Of(base + *parts.begin())));
  for (const std::string& part : parts) {
    ABSL_RETURN_IF_ERROR(FetchHeader(base + EscapePath(part),
                                     folder / fs::path(part).filename()));
  }
  return folder / fs::path(*parts.begin()).filename();
}

}  // namespace amoeba::client
