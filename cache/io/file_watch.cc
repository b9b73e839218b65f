#include "cache/io/file_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cache/io/read_lease.h"

namespace amoeba {
namespace {

constexpr uint32_t kAttributeEvents = IN_ATTRIB | IN_MOVE_SELF;
// Writes through a mapping have no event but that of its end.
constexpr uint32_t kWriteEvents = IN_MODIFY | IN_CLOSE_WRITE;
// The watch of the event which says that others were lost.
constexpr int kOverflow = -1;
// An event is sent a moment after the change that it reports.
constexpr int kPatienceMillis = 200;

bool Same(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

FileWatch::FileWatch() : inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

FileWatch::~FileWatch() {
  if (inotify_ >= 0) close(inotify_);
}

absl::Status FileWatch::Add(std::string path, int descriptor) {
  File file = {.path = std::move(path), .descriptor = descriptor};
  // Its path may lead to another file by now.
  file.watch = inotify_add_watch(
      inotify_, absl::StrCat("/proc/self/fd/", descriptor).c_str(),
      kAttributeEvents | kWriteEvents);
  if (fstat(descriptor, &file.known) != 0) {
    return absl::ErrnoToStatus(errno, file.path);
  }
  const absl::MutexLock lock(mutex_);
  files_.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status FileWatch::Check(int file) {
  const absl::MutexLock lock(mutex_);
  return Judge(files_[file]);
}

bool FileWatch::Freeze(int file) {
  const absl::MutexLock lock(mutex_);
  File& it = files_[file];
  if (it.frozen) return it.verdict.ok();
  it.frozen = it.verdict.ok() && TakeReadLease(it.descriptor);
  return it.frozen && Judge(it).ok();
}

void FileWatch::Thaw() {
  const absl::MutexLock lock(mutex_);
  for (File& file : files_) {
    if (std::exchange(file.frozen, false)) DropReadLease(file.descriptor);
  }
}

absl::Status FileWatch::Judge(File& file) {
  if (!file.verdict.ok()) return file.verdict;
  struct stat now = {};
  if (fstat(file.descriptor, &now) != 0) {
    return absl::ErrnoToStatus(errno, file.path);
  }
  const struct stat& known = file.known;
  if (now.st_size == known.st_size && Same(now.st_mtim, known.st_mtim) &&
      (EventsOf(file) & IN_MODIFY) == 0 &&
      (Same(now.st_ctim, known.st_ctim) || OnlyAttributesChanged(file))) {
    file.known = now;
  } else {
    file.verdict = absl::DataLossError(absl::StrCat(
        file.path,
        now.st_size < known.st_size ? " is truncated, and has" : " has",
        " changed since it was opened, so its weights may be others. Start "
        "Amoeba again. To replace a file that is in use, rename a new one to "
        "its name."));
  }
  return file.verdict;
}

bool FileWatch::OnlyAttributesChanged(const File& file) {
  if (file.watch < 0 || (!file.frozen && HasWriter(file.descriptor))) {
    return false;
  }
  for (int millis = 0; EventsOf(file) == 0 && millis < kPatienceMillis;
       ++millis) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  const uint32_t events = EventsOf(file);
  return (events & kAttributeEvents) != 0 && (events & kWriteEvents) == 0 &&
         !events_.contains(kOverflow);
}

uint32_t FileWatch::EventsOf(const File& file) {
  if (file.watch < 0) return 0;
  // Only the events of a folder have a name after them.
  for (inotify_event event = {}; read(inotify_, &event, sizeof event) > 0;) {
    events_[event.wd] |= event.mask;
  }
  return events_[file.watch];
}

}  // namespace amoeba
