// Linux's read leases. While a descriptor holds one, whoever opens its file for
// writing or truncates it has to wait. Only a file's owner gets one.
#ifndef AMOEBA_CACHE_IO_READ_LEASE_H_
#define AMOEBA_CACHE_IO_READ_LEASE_H_

#include <fcntl.h>

#include <cerrno>
#include <csignal>

namespace amoeba {

// `descriptor` is read-only. Fails with EAGAIN if the file has a writer.
inline bool TakeReadLease(int descriptor) {
  // A writer that waits would otherwise send SIGIO, which kills.
  return fcntl(descriptor, F_SETSIG, SIGURG) == 0 &&
         fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

inline void DropReadLease(int descriptor) {
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
}

// Whether some process is known to have the file open or mapped for writing.
// `descriptor` holds no lease.
inline bool HasWriter(int descriptor) {
  if (!TakeReadLease(descriptor)) return errno == EAGAIN;
  DropReadLease(descriptor);
  return false;
}

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_READ_LEASE_H_
