#include <cerrno>
#include <csignal>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "absl/status/status_macros.h"
#include "client/command/bench/load.h"
#include "client/command/bench/report.h"
#include "client/command/bench/target.h"
#include "client/command/bench/workload.h"
#include "client/command/loading_bar.h"
#include "client/command/verbs.h"

namespace amoeba::client {
namespace {

absl::Status WriteReport(const std::string& path, const std::string& text,
                         std::ios::openmode mode) {
  if (std::ofstream(path, mode) << text << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path);
}

}  // namespace

absl::Status Bench(const bench::Options& options) {
  // OpenSSL writes to sockets that the server may have closed.
  std::signal(SIGPIPE, SIG_IGN);
  ABSL_ASSIGN_OR_RETURN(const bench::Workload workload,
                        bench::Workload::Create(options));
  const bool http = options.server.starts_with("http://") ||
                    options.server.starts_with("https://");
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<bench::Target> target,
      http ? bench::ConnectOverHttp(options) : bench::ConnectOverGrpc(options));
  // A bad path should not come to light only after a long run.
  if (options.output) {
    ABSL_RETURN_IF_ERROR(WriteReport(*options.output, "", std::ios::app));
  }

  LoadingBar bar("Requests ");
  const bench::Measurement measurement = bench::RunLoad(
      workload, *target, [&](float fraction) { bar.Show(fraction); });
  bar.Erase();

  const bench::Report report =
      bench::MakeReport(options, target->model(), workload, measurement);
  std::cout << (options.json ? report.json : report.table);
  if (options.output) {
    ABSL_RETURN_IF_ERROR(
        WriteReport(*options.output, report.json, std::ios::trunc));
  }
  return report.failures;
}

}  // namespace amoeba::client
