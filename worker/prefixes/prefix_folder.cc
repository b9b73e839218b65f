#include "worker/prefixes/prefix_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/checksum.h"
#include "base/round.h"
#include "base/sizes.h"
#include "model/protocol/step_plan.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".page";
constexpr int64_t kHeaderBytes = 38;
constexpr int64_t kBlockBytes = 4096;
// Their names fit in one message, and in the coordinator's memory.
constexpr int64_t kMostPages = 1 << 15;

absl::Status Failure(std::string_view verb, const fs::path& path) {
  return absl::ErrnoToStatus(errno,
                             absl::StrCat("cannot ", verb, " ", path.string()));
}

// Whether only this user can have written it.
bool IsOwn(const struct stat& info) {
  return info.st_uid == geteuid() && (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

absl::Status MakePrivateFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return Failure("make", path);
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0) return Failure("open", path);
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid()) {
    return absl::PermissionDeniedError(
        absl::StrCat(path.string(),
                     " is not a folder of this user's, so its prefixes cannot "
                     "be trusted. Name another folder."));
  }
  return chmod(path.c_str(), S_IRWXU) == 0 ? absl::OkStatus()
                                           : Failure("protect", path);
}

// The kernel's own clock for files is too coarse to keep them in order.
std::array<timespec, 2> FileTimes() {
  const timespec now = absl::ToTimespec(absl::Now());
  return {now, now};
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrefixFolder>> PrefixFolder::Open(
    const Options& options) {
  auto folder = absl::WrapUnique(
      new PrefixFolder(options, options.parent / "amoeba-prefixes"));
  if (folder->capacity() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("has room for no page: --prefix-dir-size is ",
                     FormatSize(options.max_bytes), ", and a page takes ",
                     FormatSize(folder->FileBytes()), ". Raise it."));
  }
  ABSL_RETURN_IF_ERROR(MakePrivateFolder(folder->path_));
  const fs::path ledger = folder->path_ / "size";
  folder->ledger_ =
      open(ledger.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
           S_IRUSR | S_IWUSR);
  if (folder->ledger_ < 0) return Failure("write", ledger);
  ABSL_RETURN_IF_ERROR(folder->Reserve(0, /*recount=*/true));
  return folder;
}

PrefixFolder::PrefixFolder(Options options, fs::path path)
    : options_(std::move(options)),
      path_(std::move(path)),
      tag_(absl::StrFormat("%016x-", Checksum::Of(options_.identity))) {}

PrefixFolder::~PrefixFolder() {
  if (ledger_ >= 0) close(ledger_);
}

int64_t PrefixFolder::FileBytes() const {
  return RoundUp(kHeaderBytes + options_.page_bytes, kBlockBytes);
}

int32_t PrefixFolder::capacity() const {
  return static_cast<int32_t>(
      std::min(options_.max_bytes / FileBytes(), kMostPages));
}

fs::path PrefixFolder::PathOf(std::string_view name) const {
  return path_ / absl::StrCat(tag_, absl::BytesToHexString(name), kSuffix);
}

std::string PrefixFolder::HeaderOf(std::string_view name,
                                   std::span<const std::byte> page) const {
  Checksum sum(Checksum::Of(absl::StrCat(options_.identity, name)));
  sum.Add(page);
  return absl::StrFormat("amoeba-prefix-page 1 %016x\n", sum.value());
}

std::vector<PrefixFolder::File> PrefixFolder::List() const {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator it(path_, error), end; it != end;
       it.increment(error)) {
    struct stat info = {};
    if (it->path().extension() != kSuffix ||
        lstat(it->path().c_str(), &info) != 0)
      continue;
    files.push_back({absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim)),
                     it->path().filename(),
                     RoundUp<int64_t>(info.st_size, kBlockBytes)});
  }
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> PrefixFolder::Names() const {
  std::vector<std::string> names;
  for (const File& file : List()) {
    std::string_view digits = absl::StripSuffix(file.name, kSuffix);
    if (std::string name; absl::ConsumePrefix(&digits, tag_) &&
                          absl::HexStringToBytes(digits, &name) &&
                          name.size() == NamedPage::kNameBytes) {
      names.push_back(std::move(name));
    }
  }
  names.erase(names.begin(),
              names.end() - std::min<int64_t>(std::ssize(names), capacity()));
  return names;
}

absl::Status PrefixFolder::Reserve(int64_t bytes, bool recount) {
  if (flock(ledger_, LOCK_EX) != 0) return Failure("lock", path_);
  const absl::Cleanup unlock = [&] { flock(ledger_, LOCK_UN); };
  int64_t used = 0;
  if (recount || pread(ledger_, &used, sizeof used, 0) != sizeof used ||
      used < 0 || used > options_.max_bytes - bytes) {
    const std::vector<File> files = List();
    used = 0;
    for (const File& file : files) used += file.bytes;
    // Some slack, so that the folder is not listed for every page.
    const int64_t goal =
        options_.max_bytes -
        (bytes > 0 ? std::max(bytes, options_.max_bytes / 16) : 0);
    for (auto file = files.begin(); file != files.end() && used > goal;
         ++file) {
      if (unlink((path_ / file->name).c_str()) == 0) used -= file->bytes;
    }
  }
  used += bytes;
  return pwrite(ledger_, &used, sizeof used, 0) == sizeof used
             ? absl::OkStatus()
             : Failure("write in", path_);
}

bool PrefixFolder::Touch(std::string_view name) {
  return utimensat(AT_FDCWD, PathOf(name).c_str(), FileTimes().data(),
                   AT_SYMLINK_NOFOLLOW) == 0;
}

absl::Status PrefixFolder::Write(std::string_view name,
                                 std::span<const std::byte> page) {
  ABSL_RETURN_IF_ERROR(Reserve(FileBytes(), /*recount=*/false));
  // A draft that a crash leaves behind counts and ages like any page.
  const fs::path draft =
      path_ / absl::StrCat("draft-", std::random_device()(), kSuffix);
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        S_IRUSR | S_IWUSR);
  if (file < 0) return Failure("write in", path_);
  const absl::Cleanup closer = [&] {
    close(file);
    unlink(draft.c_str());
  };
  std::string header = HeaderOf(name, page);
  const std::array<iovec, 2> parts = {
      {{header.data(), header.size()},
       {const_cast<std::byte*>(page.data()), page.size()}}};
  errno = ENOSPC;  // The cause of a short write.
  if (writev(file, parts.data(), parts.size()) !=
          kHeaderBytes + std::ssize(page) ||
      futimens(file, FileTimes().data()) != 0 ||
      rename(draft.c_str(), PathOf(name).c_str()) != 0) {
    return Failure("write in", path_);
  }
  return absl::OkStatus();
}

absl::Status PrefixFolder::Read(std::string_view name,
                                std::span<std::byte> page) {
  const fs::path path = PathOf(name);
  const int file =
      open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0 && errno == ENOENT) return Failure("open", path);
  std::string header(kHeaderBytes, '\0');
  const std::array<iovec, 2> parts = {
      {{header.data(), header.size()}, {page.data(), page.size()}}};
  struct stat info = {};
  const bool is_sound = file >= 0 && fstat(file, &info) == 0 && IsOwn(info) &&
                        readv(file, parts.data(), parts.size()) ==
                            kHeaderBytes + std::ssize(page) &&
                        header == HeaderOf(name, page);
  if (file >= 0) close(file);
  if (is_sound) return absl::OkStatus();
  unlink(path.c_str());
  return absl::DataLossError(path.string() +
                             " is damaged, or others could have written it");
}

}  // namespace amoeba
