#ifndef AMOEBA_CACHE_IO_FILE_WATCH_H_
#define AMOEBA_CACHE_IO_FILE_WATCH_H_

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace amoeba {

// Tells whether open files still hold what they did when they were added. It
// owns none of them. Thread-safe.
//
// Their sizes and times show every write, but a new change time may also mean
// only a new name, link, owner or mode. inotify tells which it was. Where it
// cannot, the file counts as changed.
class FileWatch {
 public:
  FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  // Files are numbered from 0, in the order of these calls.
  absl::Status Add(std::string path, int descriptor);

  // If this passes, all that was read from the file before it is as it was at
  // first. Once it has failed, it always does. The error names the file.
  absl::Status Check(int file);

  // Makes writers of the file wait until `Thaw`, so that a mapping of it can
  // neither change nor raise SIGBUS. Returns false if the file has changed, has
  // a writer or cannot be frozen.
  bool Freeze(int file);
  void Thaw();

 private:
  struct File {
    std::string path;
    int descriptor = -1;
    int watch = -1;
    struct stat known = {};
    bool frozen = false;
    absl::Status verdict;
  };

  absl::Status Judge(File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether a new change time is known not to stem from a write.
  bool OnlyAttributesChanged(const File& file)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // All the kinds of event that the file has had so far.
  uint32_t EventsOf(const File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int inotify_;  // Negative if there is none to be had.
  absl::Mutex mutex_;
  std::vector<File> files_ ABSL_GUARDED_BY(mutex_);
  std::map<int, uint32_t> events_ ABSL_GUARDED_BY(mutex_);  // By watch.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_FILE_WATCH_H_
