#include "client/command/launch_plan.h"

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/access.h"
#include "base/environment.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "client/command/gpus.h"
#include "client/command/hub/hub.h"
#include "client/command/layout_choice.h"
#include "client/command/machine_shares.h"
#include "client/command/offload_folder.h"
#include "client/command/programs.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<int64_t> HostBudget(const LaunchOptions& options) {
  const absl::StatusOr<int64_t> budget =
      ParseBudget(options.host_memory, AvailableMemoryBytes());
  if (!budget.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--host-memory ", budget.status().message()));
  }
  if (const int64_t total = TotalMemoryBytes();
      *budget > total && !options.dry_run) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--host-memory is ", FormatSize(*budget),
        ", but this machine has only ", FormatSize(total), ", of which ",
        FormatSize(AvailableMemoryBytes()), " is available. Lower it."));
  }
  return *budget;
}

std::vector<std::string> ApiKeys(const LaunchOptions& options) {
  std::vector<std::string> keys = options.other_api_keys;
  if (!options.api_key.empty()) keys.insert(keys.begin(), options.api_key);
  return keys;
}

// 128 bits, in hexadecimal.
std::string RandomSecret() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(),
                         random());
}

// What this machine's workers present if there is no token.
std::string LocalSecret(const LaunchOptions& options) {
  if (!options.join.empty()) return options.api_key;
  if (options.remote_workers) return "";
  if (!GetEnv(kTokenVariable) && !IsLoopback(options.host)) {
    std::cerr << "Only this machine's workers can join. To admit others, set "
              << kTokenVariable << " to the same secret here and there.\n";
  }
  return RandomSecret();
}

// A plan makes no folder. The nearest one above that exists is on the same
// disk, and as much within the checkpoint or not.
std::string WorkersFolder(const std::string& path, bool dry_run) {
  if (!dry_run) return path;
  std::error_code error;
  fs::path folder = fs::weakly_canonical(fs::absolute(path, error), error);
  while (folder.has_relative_path() && !fs::exists(folder, error)) {
    folder = folder.parent_path();
  }
  return folder.string();
}

// The one to serve, and then its copies.
absl::StatusOr<std::vector<FoundStore>> FindStores(const LaunchOptions& options,
                                                   const fs::path& model) {
  std::vector<FoundStore> stores;
  for (const std::string& folder : options.offload_dirs) {
    ABSL_RETURN_IF_ERROR(MakeFolder(
        "--offload-dir", WorkersFolder(folder, options.dry_run), model));
    ABSL_ASSIGN_OR_RETURN(
        std::optional<FoundStore> store,
        FindStore(folder, model, options.quantize, options.dry_run));
    if (store) {
      stores.push_back(*std::move(store));
    } else if (options.offload_dirs.size() > 1) {
      std::cerr << "No weights are read from " << folder
                << ": `amoeba prepare` with the model's source writes a store "
                   "there.\n";
    }
  }
  return stores;
}

// A team's workers all start here, unless the user has counted those that do.
absl::Status CountTeam(LaunchOptions& options, bool is_private) {
  const Layout layout = GivenLayout(options);
  const int team = layout.team_size();
  if (layout.stages > 1 && options.trace_routing) {
    return absl::InvalidArgumentError(
        "--trace-routing cannot go with --pipeline-parallel-size, since no "
        "stage sees all layers.");
  }
  if (team == 1) return absl::OkStatus();
  if (!options.remote_workers && !options.workers) options.workers = team;
  const int given =
      options.remote_workers ? *options.remote_workers : *options.workers;
  if (given >= team) return absl::OkStatus();
  const std::string need =
      absl::StrCat("--tensor-parallel-size ", layout.tensor_size,
                   " and --pipeline-parallel-size ", layout.stages, " need ",
                   team, " workers");
  if (options.remote_workers || options.dry_run || is_private)
    return absl::InvalidArgumentError(absl::StrCat(need, ", not ", given, "."));
  std::cerr << need << ". Start the other " << team - given
            << " with `amoeba serve --join`.\n";
  return absl::OkStatus();
}

absl::StatusOr<LaunchPlan> PlanProcesses(const LaunchOptions& options) {
  // What can be refused at once comes before a long download.
  ABSL_RETURN_IF_ERROR(
      CheckApiKeys(ApiKeys(options), options.host, options.no_api_key));
  if (options.remote_workers && !IsLoopback(options.host) &&
      !GetEnv(kTokenVariable)) {
    return absl::FailedPreconditionError(
        absl::StrCat("--remote-workers needs ", kTokenVariable,
                     " set to the same secret here and where they start."));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string tls_ca,
                        ReadCertificates(options.tls_ca));
  ABSL_ASSIGN_OR_RETURN(const int64_t budget, HostBudget(options));
  ABSL_ASSIGN_OR_RETURN(const std::string worker_program,
                        FindProgram("worker"));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Gpu> gpus,
                        FindGpus(options, worker_program));
  ABSL_ASSIGN_OR_RETURN(Shares shares, ShareMachine(options, gpus));
  ABSL_ASSIGN_OR_RETURN(
      const fs::path model,
      ResolveModel(options.model, options.dry_run ? ModelFiles::kConfigOnly
                                                  : ModelFiles::kWithWeights));
  ABSL_ASSIGN_OR_RETURN(const std::vector<FoundStore> stores,
                        FindStores(options, model));

  if (options.prefix_dir && !options.dry_run) {
    ABSL_RETURN_IF_ERROR(
        MakeFolder("--prefix-dir", *options.prefix_dir, model));
  }

  // Secrets go by environment, since any user can read a process's arguments.
  Child::Options common = {
      .argv = {worker_program},
      .environment = {{kLocalSecretVariable, LocalSecret(options)}},
      .background = true};
  AddFlag(common, "max-seq-length", options.max_seq_length);
  AddFlag(common, "max-batch-size", options.max_batch_size);
  AddFlag(common, "kv-type", options.kv_type);

  LaunchPlan plan = {
      .on_gpus = !gpus.empty(),
      .workers_save = !options.offload_dirs.empty() || options.prefix_dir,
      .checkpoint = model,
      .target = options.join,
      .api_key = options.api_key,
      .tls_ca = tls_ca};
  if (options.join.empty()) {
    plan.target = "unix-abstract:amoeba-" + RandomSecret();
    Child::Options& coordinator = plan.coordinator.emplace(common);
    ABSL_ASSIGN_OR_RETURN(coordinator.argv.front(), FindProgram("coordinator"));
    coordinator.environment[kLocalAddressVariable] = plan.target;
    coordinator.environment["AMOEBA_API_KEY"] =
        absl::StrJoin(ApiKeys(options), "\n");
    // The source's tokenizer and template may be newer than a store's copies.
    AddFlag(coordinator, "model", model.string());
    if (!stores.empty()) AddFlag(coordinator, "fingerprint", stores[0].id);
    const std::optional<std::string> source_name = NameOfSource(model);
    AddFlag(coordinator, "model-name",
            options.served_model_name.value_or(
                source_name.value_or(options.model)));
    if (source_name) AddFlag(coordinator, "model-alias", options.model);
    AddFlag(coordinator, "host-memory", absl::StrCat(budget, "B"));
    AddFlag(coordinator, "allowed-origin", options.allowed_origins);
    AddFlag(coordinator, "allowed-host", options.allowed_hosts);
    AddFlag(coordinator, "host", options.host);
    AddFlag(coordinator, "grpc-port", options.grpc_port);
    AddFlag(coordinator, "http-port", options.http_port);
    if (options.no_api_key) coordinator.argv.emplace_back("--no-api-key");
    if (options.router_metrics)
      coordinator.argv.emplace_back("--router-metrics");
    if (!options.prefix_cache)
      coordinator.argv.emplace_back("--no-prefix-cache");
    if (!options.speculation) coordinator.argv.emplace_back("--no-speculation");
    AddFlag(coordinator, "tls-cert", options.tls_cert);
    AddFlag(coordinator, "tls-key", options.tls_key);
    AddFlag(coordinator, "chat-template", options.chat_template);
    for (const auto& [name, value] : options.tuning) {
      AddFlag(coordinator, name, value);
    }
  }

  if (options.remote_workers) {
    AddFlag(*plan.coordinator, "workers", options.remote_workers);
    AddLayoutFlags(*plan.coordinator, GivenLayout(options));
    return plan;
  }

  if (!options.join.empty()) {
    AddFlag(common, "coordinator", options.join);
  } else if (!options.dry_run) {
    common.environment[kLocalAddressVariable] = plan.target;
  }
  if (options.join.empty() && !GetEnv(kTokenVariable)) ForgoRdma(common);
  AddFlag(common, "model", (stores.empty() ? model : stores[0].path).string());
  for (size_t i = 1; i < stores.size(); ++i)
    AddFlag(common, "copy", stores[i].path.string());
  if (!tls_ca.empty()) AddFlag(common, "tls-ca", options.tls_ca);
  AddFlag(common, "device", gpus.empty() ? "cpu" : "cuda");
  if (options.join.empty()) common.argv.emplace_back("--beside-coordinator");
  AddFlag(common, "decode-threads", options.decode_threads);
  AddFlag(common, "max-batch-tokens", options.max_batch_tokens);
  AddFlag(common, "kv-pages", options.kv_pages);
  AddFlag(common, "expert-slots", options.expert_slots);
  AddFlag(common, "instruction-set", options.instruction_set);
  if (!options.offload_dirs.empty())
    AddFlag(common, "offload-dir",
            WorkersFolder(options.offload_dirs[0], options.dry_run));
  if (!options.prefetch) common.argv.emplace_back("--no-prefetch");
  if (!options.kv_offload) common.argv.emplace_back("--no-kv-offload");
  AddFlag(common, "kv-offload-size", options.kv_offload_size);
  AddFlag(common, "prefix-dir", options.prefix_dir);
  AddFlag(common, "prefix-dir-size", options.prefix_dir_size);
  if (options.draft_model || options.mtp) {
    // Even a plan needs the drafter's own files.
    ABSL_ASSIGN_OR_RETURN(
        const fs::path drafter,
        options.draft_model
            ? ResolveModel(*options.draft_model, ModelFiles::kWithWeights)
            : model,
        _.SetPrepend() << "--draft-model: ");
    AddFlag(common, "draft-model", drafter.string());
    if (options.mtp) common.argv.emplace_back("--mtp");
  }
  // Other machines' workers may hold the rest, and described GPUs were asked
  // for.
  if (!options.workers && options.join.empty() && !options.described_gpus) {
    shares = FewestGpus(options, gpus, common, budget).value_or(shares);
  }
  if (!options.described_gpus) WarnOfSmallSharedMemory(shares.gpus);
  plan.workers = MakeWorkers(options, shares, common, budget);
  if (plan.coordinator) {
    const Layout layout = ChooseLayout(options, plan.workers, plan.on_gpus);
    AddFlag(*plan.coordinator, "workers", plan.workers.size());
    AddLayoutFlags(*plan.coordinator, layout);
    for (Child::Options& worker : plan.workers) AddLayoutFlags(worker, layout);
  }
  // Every worker sees the routing of all.
  AddFlag(plan.workers.front(), "trace-routing", options.trace_routing);
  return plan;
}

}  // namespace

absl::StatusOr<LaunchPlan> PlanLaunch(LaunchOptions options) {
  ABSL_RETURN_IF_ERROR(CountTeam(options, /*is_private=*/false));
  return PlanProcesses(options);
}

absl::StatusOr<LaunchPlan> PlanPrivateLaunch(LaunchOptions options) {
  options.grpc_port = options.http_port = 0;
  options.api_key = RandomSecret();
  ABSL_RETURN_IF_ERROR(CountTeam(options, /*is_private=*/true));
  return PlanProcesses(options);
}

}  // namespace amoeba::client
