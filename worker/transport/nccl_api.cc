#include "worker/transport/nccl_api.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace amoeba::nccl {
namespace {

template <typename Signature>
bool Find(void* library, const char* name, std::function<Signature>& function) {
  function = reinterpret_cast<Signature*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

absl::StatusOr<Api> Load(const std::string& library) {
  const auto refuse = [](const std::string& why) {
    return absl::FailedPreconditionError(
        absl::StrCat("several workers on GPUs need NCCL 2.18 or later: ", why,
                     ". Install it, or add its folder to LD_LIBRARY_PATH."));
  };
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  Api api;
  std::function<Result(int*)> get_version;
  if (handle == nullptr || !Find(handle, "ncclGetVersion", get_version) ||
      !Find(handle, "ncclGetUniqueId", api.get_unique_id) ||
      !Find(handle, "ncclCommInitRankConfig", api.comm_init_rank_config) ||
      !Find(handle, "ncclCommSplit", api.comm_split) ||
      !Find(handle, "ncclCommGetAsyncError", api.comm_get_async_error) ||
      !Find(handle, "ncclCommAbort", api.comm_abort) ||
      !Find(handle, "ncclGroupStart", api.group_start) ||
      !Find(handle, "ncclGroupEnd", api.group_end) ||
      !Find(handle, "ncclSend", api.send) ||
      !Find(handle, "ncclRecv", api.recv) ||
      !Find(handle, "ncclGetErrorString", api.get_error_string) ||
      !Find(handle, "ncclGetLastError", api.get_last_error)) {
    return refuse(dlerror());
  }
  int version = 0;
  get_version(&version);
  if (version < kLeastVersion) {
    return refuse(absl::StrCat(library, " has the version code ", version));
  }
  return api;
}

void KeepToLoopback() {
  setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  setenv("NCCL_IB_DISABLE", "1", /*replace=*/0);
}

}  // namespace amoeba::nccl
