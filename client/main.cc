// The `amoeba` command: parses the flags and calls one verb. The flags are in
// headers because each source that includes CLI11 takes long to compile.
#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/logging.h"
#include "base/revision/commit.h"
#include "base/revision/version.h"
#include "client/command/programs.h"
#include "client/command/verbs.h"
#include "client/flags/bench.h"
#include "client/flags/inspecting.h"
#include "client/flags/plan.h"
#include "client/flags/serving.h"

namespace amoeba::client {
namespace {

constexpr int kUsageError = 2;

// CLI11's own help also lists, for every flag, all that it excludes.
class TerseHelp : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* flag) const override {
    if (flag->get_expected_max() == 0 || flag->get_positional()) return "";
    const std::string preset = flag->get_default_str();
    return " " + flag->get_type_name() +
           (preset.empty() ? "" : " [" + preset + "]");
  }
};

// Only the worker links kernels, so it is asked what can compute.
std::string DescribeVersion() {
  absl::StatusOr<std::string> lines = FindProgram("worker");
  if (lines.ok()) lines = OutputOf({*lines, "--list-back-ends"});
  return absl::StrCat("amoeba ", BuildId(), "\ncommit: ", Commit(), "\n",
                      lines.ok() ? absl::StripAsciiWhitespace(*lines)
                                 : lines.status().message());
}

int Main(int argc, char** argv) {
  CLI::App app("Serves mixture-of-experts models that are larger than memory.",
               "amoeba");
  app.formatter(std::make_shared<TerseHelp>());
  app.set_version_flag("--version", DescribeVersion);
  app.require_subcommand(0, 1);
  LaunchOptions serve_options;
  bool as_child = false;
  RunOptions run_options;
  LaunchOptions prepare_options;
  StatusOptions status_options;
  bench::Options bench_options;
  PlanOptions plan_options;
  ReplayOptions replay_options;
  TokenizeOptions tokenize_options;
  std::string template_path;
  const CLI::App* serve = AddServe(app, serve_options, as_child);
  const CLI::App* run = AddRun(app, run_options);
  const CLI::App* prepare = AddPrepare(app, prepare_options);
  const CLI::App* status = AddStatus(app, status_options);
  const CLI::App* measure = AddBench(app, bench_options);
  const CLI::App* plan = AddPlan(app, plan_options);
  const CLI::App* replay = AddReplay(app, replay_options);
  const CLI::App* tokenize = AddTokenize(app, tokenize_options);
  const CLI::App* render = AddTemplate(app, template_path);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  absl::Status result;
  if (serve->parsed()) {
    result = Serve(serve_options, as_child);
  } else if (run->parsed()) {
    result = Run(run_options);
  } else if (prepare->parsed()) {
    result = Prepare(prepare_options);
  } else if (status->parsed()) {
    result = ShowStatus(status_options);
  } else if (measure->parsed()) {
    result = Bench(bench_options);
  } else if (plan->parsed()) {
    result = Plan(plan_options);
  } else if (replay->parsed()) {
    result = Replay(replay_options);
  } else if (tokenize->parsed()) {
    result = Tokenize(tokenize_options);
  } else if (render->parsed()) {
    result = RenderTemplate(template_path);
  } else {
    std::cerr << app.help();
    return kUsageError;
  }
  if (!std::cout.flush()) {
    result = absl::DataLossError("cannot write to standard output");
  }
  if (result.ok()) return 0;
  std::cerr << "amoeba: " << result.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace amoeba::client

int main(int argc, char** argv) {
  amoeba::InitLogging(argv[0]);
  // If whoever started us ignores it, children's exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  return amoeba::client::Main(argc, argv);
}
