#include "worker/transport/ucx_context.h"

#include <glog/logging.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

struct Setting {
  const char* name;
  const char* value;
};

constexpr auto kSettings = std::to_array<Setting>({
    // POSIX shared memory would double the buffers and depend on /dev/shm. The
    // others let a peer that was stopped write into this process when it wakes.
    {"TLS", "^posix,cma,knem,xpmem"},
    // Without it, endpoints that survive a peer's death avoid shared memory.
    {"MM_ERROR_HANDLING", "y"},
    // A blocking connect to a peer that is cut off would take minutes.
    {"TCP_CONN_NB", "y"},
    // Smaller messages that come early are held in memory of UCX's own.
    {"RNDV_THRESH", "64K"},
    // A rank touches the whole queue of every local peer: 1 MiB with these.
    {"MM_SEG_SIZE", "16448"},
    {"MM_FIFO_SIZE", "64"},
    {"MM_RX_BUFS_GROW", "96"},
    {"MM_RX_GROW_FACTOR", "1"},
    {"MM_HUGETLB_MODE", "n"},
    // The default of 8 KiB takes a system call for each.
    {"TCP_TX_SEG_SIZE", "64K"},
});

bool SetByUser(const char* name) {
  return std::getenv(absl::StrCat("UCX_", name).c_str()) != nullptr;
}

absl::Status SetDefault(ucp_config_t* config, const Setting& setting) {
  if (SetByUser(setting.name)) return absl::OkStatus();
  return UcxStatus(ucp_config_modify(config, setting.name, setting.value),
                   "take its settings");
}

// UCX warns of every message that an abort leaves behind, which is routine
// here.
ucs_log_func_rc_t Log(const char* /*file*/, unsigned /*line*/,
                      const char* /*function*/, ucs_log_level_t level,
                      const ucs_log_component_config_t* /*component*/,
                      const char* format, va_list arguments) {
  if (level <= UCS_LOG_LEVEL_ERROR || SetByUser("LOG_LEVEL")) {
    std::array<char, 1024> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    LOG(WARNING) << "UCX: " << text.data();
  }
  return UCS_LOG_FUNC_RC_STOP;
}

// Merely loading UCX takes over SIGHUP, to turn on its debug log, and that log
// goes to standard output. This undoes both before `main` can be affected.
[[gnu::constructor]] void TameUcx() {
  ucs_debug_disable_signal(SIGHUP);
  ucs_log_push_handler(Log);
}

}  // namespace

absl::StatusOr<UcxContext> MakeUcxContext(bool loopback_only) {
  ucp_config_t* config = nullptr;
  ABSL_RETURN_IF_ERROR(UcxStatus(ucp_config_read(nullptr, nullptr, &config),
                                 "read its UCX_ environment variables"));
  const absl::Cleanup release = [config] { ucp_config_release(config); };
  for (const Setting& setting : kSettings) {
    ABSL_RETURN_IF_ERROR(SetDefault(config, setting));
  }
  if (loopback_only) {
    // Even on loopback, every user of the machine could reach a TCP port.
    ABSL_RETURN_IF_ERROR(SetDefault(config, {"TLS", "sysv,self"}));
    ABSL_RETURN_IF_ERROR(SetDefault(config, {"NET_DEVICES", "lo"}));
  }

  const ucp_params_t params = {
      .field_mask =
          UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
      .mt_workers_shared = 1,
  };
  ucp_context_h context = nullptr;
  ABSL_RETURN_IF_ERROR(UcxStatus(ucp_init(&params, config, &context),
                                 "start (check UCX_TLS and UCX_NET_DEVICES)"));
  return UcxContext(context, &ucp_cleanup);
}

absl::Status UcxStatus(ucs_status_t status, const char* action) {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("UCX cannot ", action, ": ", ucs_status_string(status)));
}

}  // namespace amoeba
