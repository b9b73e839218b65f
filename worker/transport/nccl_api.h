// The part of NCCL's C interface that the transport uses. It is declared here,
// so that neither the build nor a lone worker needs NCCL.
#ifndef AMOEBA_WORKER_TRANSPORT_NCCL_API_H_
#define AMOEBA_WORKER_TRANSPORT_NCCL_API_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "absl/status/statusor.h"

namespace amoeba::nccl {

// The library's other results are all failures.
enum Result : int {
  kSuccess = 0,
  kSystemError = 2,
  kRemoteError = 6,
  kInProgress = 7,
};

struct Comm;

struct UniqueId {
  std::array<char, 128> bytes = {};
};

// ncclConfig_t as this version laid it out. Later ones go by `size` and
// `version`, and fill in the rest.
inline constexpr int kLeastVersion = 21800;
struct Config {
  static constexpr int kUnset = std::numeric_limits<int>::min();

  size_t size = sizeof(Config);
  uint32_t magic = 0xcafebeef;
  uint32_t version = kLeastVersion;
  int blocking = kUnset;
  int cluster_size = kUnset;
  int min_blocks = kUnset;
  int max_blocks = kUnset;
  const char* network = nullptr;
  int split_share = kUnset;
};

inline constexpr int kUint8 = 1;  // Of ncclDataType_t.

// Each is the library's function of the same name and signature.
struct Api {
  std::function<Result(UniqueId*)> get_unique_id;
  std::function<Result(Comm**, int ranks, UniqueId, int rank, Config*)>
      comm_init_rank_config;
  std::function<Result(Comm*, int color, int key, Comm**, Config*)> comm_split;
  std::function<Result(Comm*, Result*)> comm_get_async_error;
  std::function<Result(Comm*)> comm_abort;
  std::function<Result()> group_start;
  std::function<Result()> group_end;
  std::function<Result(const void*, size_t count, int type, int peer, Comm*,
                       void* stream)>
      send;
  std::function<Result(void*, size_t count, int type, int peer, Comm*,
                       void* stream)>
      recv;
  std::function<const char*(Result)> get_error_string;
  std::function<const char*(Comm*)> get_last_error;
};

// Finds `library` as the dynamic linker would, and keeps it loaded for good.
absl::StatusOr<Api> Load(const std::string& library = "libnccl.so.2");

// Makes NCCL listen on no other network interface, unless its own variables say
// otherwise. It sets those, so call it before there are other threads.
void KeepToLoopback();

}  // namespace amoeba::nccl

#endif  // AMOEBA_WORKER_TRANSPORT_NCCL_API_H_
