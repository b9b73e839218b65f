#include "worker/plan/forecast.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/system/bandwidth.h"
#include "base/system/machine.h"
#include "model/checkpoint/assumed_types.h"
#include "model/checkpoint/gguf_checkpoint.h"
#include "model/checkpoint/load_spec.h"
#include "model/spec/dense_visitor.h"
#include "model/spec/division.h"
#include "worker/activations.h"
#include "worker/drafts/draft_model.h"
#include "worker/plan/compute_probe.h"
#include "worker/plan/disk_probe.h"
#include "worker/plan/traced_hits.h"

namespace amoeba {
namespace {

constexpr int kPromptTokens = 512;
constexpr int kNewTokens = 128;

// What a worker takes on top of this process, which has no session yet.
constexpr int64_t kSessionBytes = 6 << 20;

constexpr double kGiga = 1e9;
constexpr double kMultiplyAddsPerTeraOp = 0.5e12;

std::set<WeightType> MatrixTypes(const ModelSpec& spec) {
  std::set<WeightType> types;
  const auto add = [&](const WeightRef& weights) {
    if (weights.shape.rows > 0) types.insert(weights.shape.type);
  };
  ForEachDenseWeight(spec, add, [](const WeightRef& /*table*/) {});
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      add(expert.gate);
      add(expert.up);
      add(expert.down);
    }
  }
  return types;
}

int LongestContext(const Footprint& footprint, MemoryRequest request) {
  const auto lengths = std::views::iota(0, footprint.max_positions);
  const auto end = std::ranges::partition_point(lengths, [&](int below) {
    request.max_seq_length = below + 1;
    return PlanMemory(footprint, request).ok();
  });
  return static_cast<int>(end - lengths.begin());
}

// What the worker with the least room for its experts would hold.
struct Holding {
  std::shared_ptr<const HeldPart> held;
  int shard = 0;

  double Share(int slots) const {
    return slots >= shard ? 1 : 1.0 * slots / shard;
  }
};

// Fills a forecast in, part by part.
class Forecaster {
 public:
  Forecaster(const Subject& subject, const Question& question, Forecast& out)
      : subject_(subject),
        options_(subject.options),
        workers_(options_.memory.local_workers),
        question_(question),
        out_(out) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(ReadModel());
    ABSL_RETURN_IF_ERROR(DivideMemory());
    ABSL_RETURN_IF_ERROR(ChooseWorkload());
    out_.host_peak = HostPeak();
    ABSL_RETURN_IF_ERROR(ChooseHitRate());
    ListLayouts();
    ABSL_RETURN_IF_ERROR(FindRates());
    if (!out_.rates) return absl::OkStatus();
    const auto prefill = [&](const Deployment& deployment) {
      return PrefillTimes(spec_, *out_.rates, deployment, out_.prompt_tokens);
    };
    const auto decode = [&](const Deployment& deployment, int streams) {
      return DecodeTimes(spec_, *out_.rates, deployment, out_.prompt_tokens,
                         out_.new_tokens, streams);
    };
    out_.prefill = prefill(out_.deployment);
    out_.decode = decode(out_.deployment, 1);
    for (LayoutForecast& layout : out_.layouts) {
      if (!layout.fits) continue;
      layout.prefill = prefill(layout.deployment);
      layout.decode = decode(layout.deployment, 1);
      layout.streams = decode(layout.deployment, out_.streams);
    }
    return absl::OkStatus();
  }

 private:
  void Assume(std::string sentence) {
    out_.assumptions.push_back(std::move(sentence));
  }

  absl::Status ReadModel() {
    absl::StatusOr<ModelSpec> spec = LoadSpec(subject_.path);
    if (absl::IsNotFound(spec.status())) {
      if (absl::StatusOr<ModelSpec> outline = SpecOfConfig(subject_.path);
          outline.ok()) {
        Assume(absl::StrCat("Only the config was read: ",
                            spec.status().message()));
        spec = std::move(outline);
      }
    }
    const bool is_partial =
        absl::IsDataLoss(spec.status()) &&
        std::filesystem::path(subject_.path).extension() == ".gguf";
    if (is_partial) {
      Assume("Only the header was read, since the weights are not all here.");
      spec = SpecOfGgufHeaders(subject_.path);
    }
    ABSL_ASSIGN_OR_RETURN(spec_, std::move(spec));
    spec_.kv_type = out_.device.kv_type;
    ABSL_ASSIGN_OR_RETURN(options_.drafter,
                          LoadDrafter(subject_.drafter, spec_));
    if (!question_.weight_type.empty()) {
      ABSL_RETURN_IF_ERROR(AssumeWeightType(question_.weight_type, spec_))
              .SetPrepend()
          << "--weight-type ";
    }
    out_.family = spec_.family;
    out_.parameters = Parameters(spec_);
    out_.types = MatrixTypes(spec_);
    out_.types_assumed =
        spec_.files.empty() && !(is_partial && question_.weight_type.empty());
    return absl::OkStatus();
  }

  absl::StatusOr<Holding> Hold(int tensor_size, int stages) const {
    const Divisions divisions(spec_);
    ABSL_RETURN_IF_ERROR(divisions.Check(tensor_size, stages));
    std::optional<Holding> tightest;
    for (const ModelPart& part :
         divisions.Parts(tensor_size, std::vector<int64_t>(stages, 1))) {
      if (part.tensor_rank > 0) continue;
      const auto held = std::make_shared<HeldPart>(
          spec_, Welcome{out_.device.instruction_sets.front(), part},
          subject_.transport, options_);
      ABSL_RETURN_IF_ERROR(held->Plan());
      const int experts = held->footprint().experts;
      const Holding holding = {
          held, part.team_size() > 1 ? experts : CeilDiv(experts, workers_)};
      if (tightest && tightest->Share(tightest->held->plan().expert_slots) <
                          holding.Share(held->plan().expert_slots))
        continue;
      tightest = holding;
    }
    return *tightest;
  }

  // The pairs of sizes that take all the workers, after expert parallelism.
  std::vector<std::pair<int, int>> Sizes() const {
    std::vector<std::pair<int, int>> sizes = {{1, 1}};
    for (int ranks = workers_; ranks > 0; --ranks) {
      if (workers_ % ranks == 0) sizes.emplace_back(ranks, workers_ / ranks);
    }
    return sizes;
  }

  void ListLayouts() {
    out_.streams = question_.streams;
    if (workers_ == 1) return;
    for (const auto& [ranks, stages] : Sizes()) {
      const absl::StatusOr<Holding> holding = Hold(ranks, stages);
      LayoutForecast& layout = out_.layouts.emplace_back();
      layout.fits = holding.ok();
      if (layout.fits)
        layout.deployment = Deploy(*holding).value_or(Deployment());
      layout.deployment.tensor_size = ranks;
      layout.deployment.stages = stages;
    }
  }

  absl::Status DivideMemory() {
    absl::StatusOr<Holding> holding =
        Hold(question_.tensor_size, question_.stages);
    for (const auto& [ranks, stages] : Sizes()) {
      if (question_.only_layouts && !holding.ok())
        holding = Hold(ranks, stages);
    }
    ABSL_ASSIGN_OR_RETURN(holding_, std::move(holding));
    footprint_ = holding_.held->footprint();
    out_.plan = holding_.held->plan();
    out_.request = options_.memory;
    out_.description = DescribePlan(footprint_, out_.plan);
    out_.host = HostUsage(footprint_, out_.plan);
    if (footprint_.host) out_.gpu = DeviceUsage(footprint_, out_.plan);
    out_.shard = holding_.shard;
    out_.expert_bytes = footprint_.expert_slot;
    out_.longest_context = LongestContext(footprint_, options_.memory);
    return absl::OkStatus();
  }

  absl::Status ChooseWorkload() {
    const int context = out_.plan.max_seq_length;
    out_.new_tokens =
        question_.new_tokens.value_or(std::clamp(context / 4, 1, kNewTokens));
    out_.prompt_tokens = question_.prompt_tokens.value_or(
        std::clamp(context - out_.new_tokens, 1, kPromptTokens));
    // A source text has a context of its own.
    const int tokens = spec_.encoder
                           ? std::max(out_.prompt_tokens, out_.new_tokens)
                           : out_.prompt_tokens + out_.new_tokens;
    if (tokens <= context) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "--prompt-tokens %d and --new-tokens %d exceed the context of %d "
        "tokens. Lower them; --max-seq-length can be at most %d here.",
        out_.prompt_tokens, out_.new_tokens, context, out_.longest_context));
  }

  int RequestPages() const {
    return std::min(out_.plan.kv_pages,
                    footprint_.layout.SequencePages(
                        out_.prompt_tokens + out_.new_tokens, 0));
  }
  int RequestSlots() const {
    return SlotsBeside(footprint_, out_.plan, RequestPages());
  }

  // The plan reserves for the worst case, but on a CPU only what is used
  // becomes resident. Call it before the probes have touched any code or heap.
  int64_t HostPeak() const {
    if (footprint_.host) return out_.host.total();
    MemoryPlan used = out_.plan;
    used.max_batch_tokens = std::min(used.max_batch_tokens, out_.prompt_tokens);
    used.expert_slots = std::min(RequestSlots(), out_.shard);
    used.kv_pages = RequestPages();
    MemoryUsage usage = HostUsage(footprint_, used);
    usage.front = 0;  // This is the peak of the worker's own process.
    // One stream needs one row of logits, and no copy of it.
    const int logit_rows =
        std::min(used.max_batch_tokens, Activations::kLogitRows);
    usage.scratch -=
        (2 * logit_rows - 1) * int64_t{sizeof(float)} * spec_.vocab_size;
    usage.runtime = ResidentBytes() + kSessionBytes +
                    (workers_ > 1 ? subject_.transport.OverheadBytes() : 0);
    return std::min(usage.total(), out_.host.total());
  }

  absl::StatusOr<Deployment> Deploy(const Holding& holding) const {
    const HeldPart& held = *holding.held;
    const int slots =
        SlotsBeside(held.footprint(), held.plan(),
                    std::min(RequestPages(), held.plan().kv_pages));
    Deployment deployment = {
        .workers = workers_,
        .step_tokens = held.plan().max_batch_tokens,
        .cached = holding.Share(slots),
        .in_memory = holding.Share(std::max(slots, held.plan().host_slots)),
        .tensor_size = held.spec().part.tensor_size,
        .stages = held.spec().part.stages};
    deployment.hit_rate = question_.hit_rate.value_or(deployment.cached);
    if (!question_.trace.empty()) {
      ABSL_ASSIGN_OR_RETURN(deployment.hit_rate,
                            TracedHitRate(question_.trace, deployment.cached));
    }
    if (deployment.cached == 1) deployment.hit_rate = 1;
    return deployment;
  }

  absl::Status ChooseHitRate() {
    ABSL_ASSIGN_OR_RETURN(out_.deployment, Deploy(holding_));
    if (out_.deployment.cached == 1) return absl::OkStatus();
    if (question_.hit_rate) {
      Assume("The hit rate is that of --hit-rate.");
    } else if (!question_.trace.empty()) {
      Assume("The hit rate is that of the later half of " + question_.trace);
    } else {
      Assume(
          "The hit rate is the cached share of the experts, as with even "
          "routing. Real routing mostly hits more: give --trace or "
          "--hit-rate.");
    }
    return absl::OkStatus();
  }

  absl::Status FindRates() {
    const Question& given = question_;
    const bool copies = out_.gpu && out_.deployment.cached < 1;
    const bool described = given.memory_bandwidth && given.arithmetic_rate;
    if (out_.gpu) {
      Assume("Figures for a GPU are unverified: nothing has run on one.");
      if (options_.miss_backend)
        Assume("Speeds are those of --gpu-misses copy.");
      if (!described || ((copies || workers_ > 1) && !given.pcie_bandwidth)) {
        Assume(
            "For its speed, give its --memory-bandwidth, --arithmetic-rate and "
            "--pcie-bandwidth.");
        return absl::OkStatus();
      }
    }
    Rates& rates = out_.rates.emplace();
    if (!described) {
      ABSL_RETURN_IF_ERROR(MeasureCompute(rates));
    }
    if (given.memory_bandwidth) {
      out_.memory_bandwidth = *given.memory_bandwidth * kGiga;
    }
    const auto describe = [&](OpRate& rate) {
      if (given.memory_bandwidth) rate.bytes = out_.memory_bandwidth;
      if (given.arithmetic_rate) {
        rate.multiply_adds = *given.arithmetic_rate * kMultiplyAddsPerTeraOp;
      }
    };
    for (const WeightType type : out_.types) describe(rates.products[type]);
    describe(rates.attention);
    if (out_.gpu) rates.pcie = given.pcie_bandwidth.value_or(0) * kGiga;
    if (workers_ > 1) {
      rates.latency = given.network_latency.value_or(0) / 1e3;
      // Workers on one machine talk over its buses.
      rates.network = out_.gpu ? rates.pcie : out_.memory_bandwidth;
      if (given.network_bandwidth) {
        rates.network = *given.network_bandwidth * kGiga;
      }
    }
    const bool reads =
        out_.deployment.in_memory < 1 ||
        std::ranges::any_of(
            out_.layouts,
            [](const auto& it) { return it.deployment.in_memory < 1; });
    return reads ? FindDiskRate(rates) : absl::OkStatus();
  }

  absl::Status MeasureCompute(Rates& rates) {
    const int threads = subject_.local_threads;
    ABSL_ASSIGN_OR_RETURN(
        ComputeProbe probe,
        ComputeProbe::Create(
            spec_, subject_.local, threads,
            std::min(out_.plan.max_batch_tokens, out_.prompt_tokens)));
    out_.memory_bandwidth = MemoryReadBandwidth(threads, probe.memory());
    const auto scaled = [&](OpRate rate) {
      rate.multiply_adds *= 1.0 * out_.device.threads / threads;
      return rate;
    };
    for (const WeightType type : out_.types) {
      rates.products[type] = scaled(probe.Products(type));
    }
    rates.attention = scaled(probe.Attention());
    Assume(absl::StrFormat(
        "Rates that no flag gave were measured here, on %d thread%s%s.",
        threads, threads == 1 ? "" : "s",
        threads < out_.device.threads
            ? "; arithmetic was scaled up to --threads, and bandwidth was not"
            : ""));
    return absl::OkStatus();
  }

  absl::Status FindDiskRate(Rates& rates) {
    if (question_.disk_bandwidth) {
      rates.disk = rates.disk_in_bursts = *question_.disk_bandwidth * kGiga;
      return absl::OkStatus();
    }
    // The misses of a layer that has any.
    const int chosen = std::ranges::max(spec_.layers, {}, [](const auto& it) {
                         return it.ffn.experts_per_token;
                       }).ffn.experts_per_token;
    const double misses =
        std::max(1.0, chosen * (1 - out_.deployment.hit_rate));
    ABSL_ASSIGN_OR_RETURN(
        const DiskRates disk,
        ProbeDisk(spec_, subject_.local, out_.plan.reader_threads,
                  std::llround(misses * footprint_.expert_slot)),
        _.SetPrepend()
            << "without --disk-bandwidth the disk is measured, but ");
    rates.disk = disk.queued;
    rates.disk_in_bursts = disk.bursts;
    if (!out_.gpu) {
      rates.reading = disk.per_lost_second * workers_ * out_.device.threads /
                      subject_.local_threads;
    }
    Assume(spec_.files.empty()
               ? "The disk was measured with Amoeba's own small program file, "
                 "which may flatter it. Give --disk-bandwidth for the model's."
               : "The disk was measured with the model's files.");
    return absl::OkStatus();
  }

  const Subject& subject_;
  Worker::Options options_;
  const int workers_;
  const Question& question_;
  Forecast& out_;

  ModelSpec spec_;
  Holding holding_;
  Footprint footprint_;
};

}  // namespace

absl::StatusOr<Forecast> MakeForecast(const Subject& subject,
                                      const Question& question) {
  Forecast forecast = {.device = subject.device};
  ABSL_RETURN_IF_ERROR(Forecaster(subject, question, forecast).Run());
  return forecast;
}

}  // namespace amoeba
