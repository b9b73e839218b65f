#include "coordinator/cluster/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::Registry;

prometheus::Family<Counter>& Counters(Registry& registry, const char* name,
                                      const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

Histogram& Latency(Registry& registry, const char* name, const char* help) {
  // From a token on a GPU to a long prompt whose experts come from a disk.
  const Histogram::BucketBoundaries seconds = {0.005, 0.01, 0.025, 0.05, 0.1,
                                               0.25,  0.5,  1,     2.5,  5,
                                               10,    25,   60,    150,  600};
  auto& family =
      prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  return family.Add({}, seconds);
}

// Figures that others keep, and that last only for one scrape, so that a worker
// that has left is no longer listed. They all get the same labels.
struct Snapshot {
  void Gauge(const char* name, const char* help, double value) const {
    auto& family =
        prometheus::BuildGauge().Name(name).Help(help).Register(registry);
    family.Add(labels).Set(value);
  }

  void Total(const char* name, const char* help, double value) const {
    Counters(registry, name, help).Add(labels).Increment(value);
  }

  Snapshot With(const std::string& label, const std::string& value) const {
    Snapshot narrower = *this;
    narrower.labels[label] = value;
    return narrower;
  }

  Registry& registry;
  Labels labels;
};

struct Tier {
  int64_t slots, resident, hits, misses, bytes, stall_micros;
};

void Add(const Tier& tier, const Snapshot& to) {
  to.Gauge("amoeba_cache_slots", "Slots for experts.", tier.slots);
  to.Gauge("amoeba_cache_resident", "Slots that hold an expert.",
           tier.resident);
  to.Total("amoeba_cache_hits_total", "Experts found in the tier.", tier.hits);
  to.Total("amoeba_cache_misses_total", "Experts that had to be loaded.",
           tier.misses);
  to.Total("amoeba_cache_loaded_bytes_total", "Bytes brought into the tier.",
           tier.bytes);
  to.Total("amoeba_cache_stall_seconds_total",
           "Time spent waiting for the tier's loads with nothing to run.",
           tier.stall_micros / 1e6);
}

void Add(const WorkerStatus& worker, const Snapshot& to) {
  to.Gauge("amoeba_worker_ready", "Whether the worker serves.",
           worker.state == WorkerState::kReady);
  to.Gauge("amoeba_kv_pages", "Pages for keys and values.",
           worker.loaded.kv_pages);
  to.Gauge("amoeba_kv_pages_used", "Pages that sequences hold.",
           worker.kv_pages_used);
  to.Gauge("amoeba_kv_offload_pages", "Room for offloaded KV pages.",
           worker.loaded.spill_slots);
  const CacheStats& cache = worker.cache;
  const auto add_prefetched = [&](const char* guess, int64_t bytes) {
    to.With("guess", guess)
        .Total("amoeba_prefetched_bytes_total",
               "Bytes read from files ahead of demand.", bytes);
  };
  add_prefetched("right", cache.prefetch_useful_bytes);
  add_prefetched("wrong", cache.prefetch_wasted_bytes);
  if (worker.hello.backend == "cpu") {
    return Add(Tier{cache.slots, cache.resident, cache.hits, cache.misses,
                    cache.bytes_read, cache.stall_micros},
               to.With("tier", "host"));
  }
  Add(Tier{cache.slots, cache.resident, cache.hits, cache.misses,
           cache.bytes_copied, cache.stall_micros - cache.host_stall_micros},
      to.With("tier", "device"));
  Add(Tier{cache.host_slots, cache.host_resident, cache.host_hits,
           cache.host_misses, cache.bytes_read, cache.host_stall_micros},
      to.With("tier", "host"));
}

void Add(const SchedulerCounts& counts, const Snapshot& to) {
  to.Total("amoeba_preemptions_total", "Sequences sent back to the queue.",
           counts.preemptions);
  to.Total("amoeba_reused_tokens_total",
           "Tokens not computed, since their pages had been kept.",
           counts.reused_tokens);
  to.Total("amoeba_kv_saved_pages_total", "KV pages that were offloaded.",
           counts.saved_pages);
  to.Total("amoeba_kv_restored_pages_total", "KV pages that were brought back.",
           counts.restored_pages);
  to.Total("amoeba_kv_failed_pages_total",
           "KV pages that could not be offloaded or brought back.",
           counts.failed_moves);
  to.Total("amoeba_kv_loaded_pages_total",
           "KV pages that were read from the folder of prefixes.",
           counts.loaded_pages);
  to.Total("amoeba_drafted_tokens_total", "Tokens that speculation guessed.",
           counts.drafted_tokens);
  to.Total("amoeba_accepted_tokens_total", "Guesses that proved right.",
           counts.accepted_tokens);
}

void Add(const ServerStatus& status, const Snapshot& to) {
  to.Gauge("amoeba_ready", "Whether the server is ready.",
           status.state == ServerState::kReady);
  to.Gauge("amoeba_epoch",
           "Grows when a worker joins, or a step fails or is interrupted.",
           status.epoch);
  to.Gauge("amoeba_running_sequences", "Sequences in the batch.",
           status.running_sequences);
  to.Gauge("amoeba_queued_sequences", "Sequences that wait for a place.",
           status.queued_sequences);
  Add(status.counts, to);
  to.Total("amoeba_steps_total", "Committed steps.", status.steps);
  to.Total("amoeba_step_seconds_total", "Time in committed steps.",
           absl::ToDoubleSeconds(status.step_time));
  for (const WorkerStatus& worker : status.workers) {
    Add(worker, to.With("worker", absl::StrCat(worker.hello.host, ":",
                                               worker.hello.pid)));
  }
}

}  // namespace

struct Metrics::Recorded {
  Registry registry;
  prometheus::Family<Counter>& requests = Counters(
      registry, "amoeba_requests_total", "Requests that have ended, and how.");
  Counter& prompt_tokens = Counters(registry, "amoeba_prompt_tokens_total",
                                    "Tokens in accepted prompts.")
                               .Add({});
  Counter& generated_tokens =
      Counters(registry, "amoeba_generated_tokens_total",
               "Tokens made for clients.")
          .Add({});
  Histogram& first_token =
      Latency(registry, "amoeba_time_to_first_token_seconds",
              "From a request's arrival to a sequence's first token.");
  Histogram& between_tokens =
      Latency(registry, "amoeba_time_between_tokens_seconds",
              "From one token of a sequence to the next.");
  Histogram& whole =
      Latency(registry, "amoeba_sequence_duration_seconds",
              "From a request's arrival to a sequence's last token.");
};

Metrics::Metrics() : recorded_(std::make_unique<Recorded>()) {}

Metrics::~Metrics() = default;

void Metrics::OnRequestEnd(std::string_view route, absl::StatusCode code) {
  const Labels labels = {{"route", std::string(route)},
                         {"code", absl::StatusCodeToString(code)}};
  recorded_->requests.Add(labels).Increment();
}

void Metrics::OnPromptTokens(int64_t tokens) {
  recorded_->prompt_tokens.Increment(tokens);
}

void Metrics::OnToken(bool first, absl::Duration wait) {
  recorded_->generated_tokens.Increment();
  (first ? recorded_->first_token : recorded_->between_tokens)
      .Observe(absl::ToDoubleSeconds(wait));
}

void Metrics::OnSequenceEnd(absl::Duration since_arrival) {
  recorded_->whole.Observe(absl::ToDoubleSeconds(since_arrival));
}

std::string RouterMetrics(const ServerStatus& status) {
  Registry registry;
  const Snapshot now = {registry};
  now.Gauge("vllm:num_requests_waiting", "Sequences that wait for a place.",
            status.queued_sequences);
  now.Gauge("vllm:num_requests_running", "Sequences in the batch.",
            status.running_sequences);
  now.Gauge("vllm:kv_cache_usage_perc",
            "The share of KV pages in use, up to 1.",
            status.kv.pages > 0 ? 1.0 * status.kv.used / status.kv.pages : 1);
  now.With("block_size", absl::StrCat(kPageTokens))
      .With("num_gpu_blocks", absl::StrCat(status.kv.prefix_blocks))
      .Gauge("vllm:cache_config_info", "The size of the prefix cache.", 1);
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

std::string Metrics::Render(const ServerStatus& status,
                            int open_requests) const {
  Registry registry;
  const Snapshot now = {registry};
  now.Gauge("amoeba_open_requests", "Requests that are being answered.",
            open_requests);
  Add(status, now);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(recorded_->registry.Collect()) +
         serializer.Serialize(registry.Collect());
}

}  // namespace amoeba
