#include <algorithm>
#include <string>

#include "base/json.h"
#include "worker/plan/forecast.h"

namespace amoeba {
namespace {

OrderedJson TierJson(int64_t budget, const MemoryUsage& usage, int slots) {
  return {{"budget_bytes", budget},
          {"planned_bytes", usage.total()},
          {"dense_weight_bytes", usage.dense_weights},
          {"expert_bytes", usage.experts},
          {"kv_bytes", usage.kv},
          {"scratch_bytes", usage.scratch},
          {"runtime_bytes", usage.runtime},
          {"coordinator_bytes", usage.front},
          {"expert_slots", slots}};
}

OrderedJson WorkerJson(const Forecast& it) {
  const MemoryPlan& plan = it.plan;
  OrderedJson worker = {{"device", it.device.device},
                        {"instruction_set", it.device.instruction_sets.front()},
                        {"threads", it.device.threads},
                        {"experts", it.shard},
                        {"kv_pages", plan.kv_pages},
                        {"max_batch_tokens", plan.max_batch_tokens},
                        {"memory_plan", it.description}};
  if (it.gpu) {
    worker["gpu"] =
        TierJson(it.request.device_budget_bytes, *it.gpu, plan.expert_slots);
  }
  worker["host"] = TierJson(it.request.budget_bytes, it.host,
                            it.gpu ? plan.host_slots : plan.expert_slots);
  worker["host"]["expected_peak_bytes"] = it.host_peak;
  const int left =
      std::max(0, it.shard - std::max(plan.expert_slots, plan.host_slots));
  worker["disk"] = {{"experts", left},
                    {"expert_bytes", left * it.expert_bytes}};
  return worker;
}

OrderedJson SpeedJson(const Times& times, int tokens) {
  return {{"tokens_per_second", tokens / times.total},
          {"compute_seconds", times.compute},
          {"disk_seconds", times.disk},
          {"pcie_seconds", times.pcie},
          {"network_seconds", times.network}};
}

OrderedJson RatesJson(const Rates& rates, double memory_bandwidth) {
  OrderedJson json = {{"memory_bandwidth", memory_bandwidth}};
  if (rates.disk > 0) {
    json["disk_bandwidth"] = rates.disk;
    json["disk_burst_bandwidth"] = rates.disk_in_bursts;
  }
  if (rates.pcie > 0) json["pcie_bandwidth"] = rates.pcie;
  if (rates.network > 0) json["network_bandwidth"] = rates.network;
  const auto add = [&](std::string_view op, const OpRate& rate) {
    json["ops"][op] = {{"bandwidth", rate.bytes},
                       {"arithmetic_rate", 2 * rate.multiply_adds}};
  };
  for (const auto& [type, rate] : rates.products) {
    add(FormatOf(type).name, rate);
  }
  add("attention", rates.attention);
  return json;
}

OrderedJson Layouts(const Forecast& forecast) {
  OrderedJson list = OrderedJson::array();
  for (const LayoutForecast& it : forecast.layouts) {
    OrderedJson& json = list.emplace_back();
    json["tensor_parallel_size"] = it.deployment.tensor_size;
    json["pipeline_parallel_size"] = it.deployment.stages;
    json["fits"] = it.fits;
    if (!it.fits || !forecast.rates) continue;
    json["prefill"] = forecast.prompt_tokens / it.prefill.total;
    json["decode"] = 1 / it.decode.total;
    json["streams"] = forecast.streams / it.streams.total;
    json["request_seconds"] =
        it.prefill.total + forecast.new_tokens * it.decode.total;
  }
  return list;
}

}  // namespace

std::string LayoutsJson(const Forecast& forecast) {
  return Layouts(forecast).dump();
}

std::string ForecastJson(const Forecast& forecast) {
  OrderedJson types = OrderedJson::array();
  for (const WeightType type : forecast.types) {
    types.push_back(FormatOf(type).name);
  }
  OrderedJson json = {{"family", forecast.family},
                      {"total_parameters", forecast.parameters},
                      {"weight_types", types},
                      {"weight_types_assumed", forecast.types_assumed},
                      {"max_seq_length", forecast.plan.max_seq_length},
                      {"longest_context", forecast.longest_context},
                      {"prompt_tokens", forecast.prompt_tokens},
                      {"new_tokens", forecast.new_tokens},
                      {"hit_rate", forecast.deployment.hit_rate}};
  if (forecast.rates) {
    json["prefill"] = SpeedJson(forecast.prefill, forecast.prompt_tokens);
    json["decode"] = SpeedJson(forecast.decode, 1);
    json["rates"] = RatesJson(*forecast.rates, forecast.memory_bandwidth);
  }
  json["tensor_parallel_size"] = forecast.deployment.tensor_size;
  json["pipeline_parallel_size"] = forecast.deployment.stages;
  if (!forecast.layouts.empty()) {
    json["streams"] = forecast.streams;
    json["layouts"] = Layouts(forecast);
  }
  json["assumptions"] = forecast.assumptions;
  json["worker"] = WorkerJson(forecast);
  // Paths need not be UTF-8.
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace amoeba
