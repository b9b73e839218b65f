#include "client/command/programs.h"

#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/environment.h"
#include "client/command/child.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

fs::path OwnFolder() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

}  // namespace

absl::StatusOr<std::string> FindProgram(std::string_view role) {
  const std::string name = absl::StrCat("amoeba-", role);
  const fs::path here = OwnFolder();
  std::error_code ignored;
  for (const fs::path& path : {here / name, here.parent_path() / role / name}) {
    if (fs::exists(path, ignored)) return path.string();
  }
  return absl::NotFoundError(
      absl::StrCat(name, " is not in ", here.string(),
                   ". Install the programs together, with deploy/install.sh."));
}

std::string FindDownloader() {
  const fs::path beside = OwnFolder() / "hf";
  std::error_code ignored;
  return GetEnv("AMOEBA_HF")
      .value_or(fs::exists(beside, ignored) ? beside.string() : "hf");
}

void ForgoRdma(Child::Options& worker) {
  worker.environment["UCX_MEM_EVENTS"] =
      GetEnv("UCX_MEM_EVENTS").value_or("no");
}

absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& argv,
                                     const std::vector<int>& cpus) {
  Child::Options options = {.argv = argv, .cpus = cpus, .background = true};
  ForgoRdma(options);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Child> child,
                        Child::Start(options));
  std::string output;
  std::string errors;
  while (!child->ended()) {
    absl::SleepFor(absl::Milliseconds(2));
    child->Poll();
    output += child->TakeOutput();
    errors += child->TakeErrors();
  }
  if (child->ExitedWith(0)) return output;
  return absl::FailedPreconditionError(
      errors.empty() ? absl::StrCat(argv.front(), " ", child->DescribeEnd())
                     : absl::StripAsciiWhitespace(errors));
}

}  // namespace amoeba::client
