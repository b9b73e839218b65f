#include "absl/status/status.h"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include <memory>
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/sizes.h"
#include "client/client.h"
#include "client/command/connect.h"
#include "client/command/verbs.h"

namespace amoeba::client {

// Not protobuf's JSON, which would write 64-bit numbers as strings.
// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
void to_json(OrderedJson& json, const CacheStatus& cache) {
#define AMOEBA_COUNT(name) json[#name] = cache.name;
#define AMOEBA_TIME(name) AMOEBA_COUNT(name##_seconds)
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(
    WorkerStatus, pid, host, state, device, instruction_set, threads, rank,
    budget_bytes, memory_plan, experts, sequences, kv_pages, kv_pages_used,
    cache, part)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(
    ServerStatus, model, state, detail, loaded_fraction, has_chat_template,
    has_encoder, max_seq_length, epoch, placement_version, running_sequences,
    queued_sequences, preemptions, steps, step_seconds, worker_seconds, workers,
    tensor_parallel_size, pipeline_parallel_size)

namespace {

using Row = std::vector<std::string>;

void PrintTable(const std::vector<Row>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()) + 2);
    }
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::cout << absl::StrFormat("%-*s", widths[i], row[i]);
    }
    std::cout << '\n';
  }
}

std::string HitRate(int64_t hits, int64_t misses) {
  const auto uses = static_cast<double>(hits + misses);
  if (uses == 0) return "-";
  return absl::StrFormat("%.1f%%", 100 * static_cast<double>(hits) / uses);
}

// For workers on GPUs.
void PrintHostTier(const std::vector<WorkerStatus>& workers) {
  std::vector<Row> rows = {{"PID", "HOST SLOTS", "HOST HITS", "COPIED"}};
  for (const WorkerStatus& worker : workers) {
    const CacheStatus& cache = worker.cache;
    if (cache.host_slots == 0) continue;
    rows.push_back({absl::StrCat(worker.pid),
                    absl::StrCat(cache.host_resident, "/", cache.host_slots),
                    HitRate(cache.host_hits, cache.host_misses),
                    FormatSize(cache.bytes_copied)});
  }
  if (rows.size() == 1) return;
  std::cout << '\n';
  PrintTable(rows);
}

void PrintStatus(const ServerStatus& status) {
  std::cout << status.model << ": " << status.state;
  if (!status.detail.empty()) std::cout << " (" << status.detail << ')';
  std::cout << absl::StrFormat(
      "\nepoch %d, placement %d, context of %d tokens%s\n"
      "sequences: %d running, %d queued, %d preempted so far\n\n",
      status.epoch, status.placement_version, status.max_seq_length,
      status.has_encoder ? " each for encoder and decoder" : "",
      status.running_sequences, status.queued_sequences, status.preemptions);
  std::vector<Row> rows = {{"RANK", "HOST", "PID", "STATE", "DEVICE", "THREADS",
                            "BUDGET", "EXPERTS", "SLOTS", "HITS", "READ",
                            "SEQUENCES", "KV PAGES"}};
  for (const WorkerStatus& worker : status.workers) {
    rows.push_back(
        {worker.rank < 0 ? "-" : absl::StrCat(worker.rank), worker.host,
         absl::StrCat(worker.pid), worker.state, worker.device,
         absl::StrCat(worker.threads), FormatSize(worker.budget_bytes),
         absl::StrCat(worker.experts),
         absl::StrCat(worker.cache.resident, "/", worker.cache.slots),
         HitRate(worker.cache.hits, worker.cache.misses),
         FormatSize(worker.cache.bytes_read), absl::StrCat(worker.sequences),
         absl::StrCat(worker.kv_pages_used, "/", worker.kv_pages)});
  }
  PrintTable(rows);
  PrintHostTier(status.workers);
  if (status.tensor_parallel_size * status.pipeline_parallel_size == 1) return;
  rows = {{"PID", "PART"}};
  for (const WorkerStatus& worker : status.workers) {
    if (!worker.part.empty())
      rows.push_back({absl::StrCat(worker.pid), worker.part});
  }
  std::cout << '\n';
  PrintTable(rows);
}

}  // namespace

absl::Status ShowStatus(const StatusOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Client> client,
      Connect(options.server, options.api_key, options.tls_ca));
  ABSL_ASSIGN_OR_RETURN(const ServerStatus status, client->GetStatus());
  if (options.json) {
    std::cout << OrderedJson(status).dump(2) << '\n';
  } else {
    PrintStatus(status);
  }
  return absl::OkStatus();
}

}  // namespace amoeba::client
