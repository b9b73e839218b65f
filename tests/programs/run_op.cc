// run_op BACKEND: runs one op for each line of JSON on standard input, and
// writes a line with its results. tests/parity/test_ops.py has the fields.

#include <array>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "kernels/testing/test_device.h"
#include "tests/programs/named_backend.h"
#include "worker/sampler.h"

namespace amoeba {
namespace {

using nlohmann::json;

// Of a list of rows.
Tensor<float> Put(TestDevice& device, const json& rows) {
  std::vector<float> values;
  for (const json& row : rows)
    values.insert(values.end(), row.begin(), row.end());
  return device.Put(values, static_cast<int>(rows[0].size()));
}

json GatherRows(TestDevice& device, const json& in) {
  const std::vector<int32_t> rows = in["rows"];
  const Tensor<float> x = Put(device, in["x"]);
  const Tensor<float> out = device.Blank(static_cast<int>(rows.size()), x.cols);
  device.stream().GatherRows(x, rows, out);
  return json::array({device.Get(out)});
}

json CopyColumns(TestDevice& device, const json& in) {
  const Tensor<float> to = Put(device, in["to"]);
  device.stream().CopyColumns(Put(device, in["x"]), in["from_col"], to,
                              in["to_col"], in["count"]);
  return json::array({device.Get(to)});
}

json LayerNorm(TestDevice& device, const json& in) {
  const Tensor<float> x = Put(device, in["x"]);
  device.stream().LayerNorm(x, Put(device, in["weight"]).data,
                            Put(device, in["bias"]).data, in["epsilon"], x);
  return json::array({device.Get(x)});
}

json Rope(TestDevice& device, const json& in) {
  const Tensor<float> queries = Put(device, in["queries"]);
  const Tensor<float> keys = Put(device, in["keys"]);
  device.stream().Rope({in["head_dim"], in["offset"], in["adjacent_pairs"]},
                       Put(device, in["turns"]), queries, keys);
  return {device.Get(queries), device.Get(keys)};
}

json Route(TestDevice& device, const json& in) {
  const Tensor<float> logits = Put(device, in["logits"]);
  const Tensor<int32_t> experts =
      device.Blank<int32_t>(logits.rows, in["chosen"]);
  const Tensor<float> weights = device.Blank(logits.rows, experts.cols);
  device.stream().Route(
      logits, {{in["sigmoid"], in["normalize"], in["scale"], in["groups"],
                in["chosen_groups"], in["by_best_two"]},
               in.contains("bias") ? Put(device, in["bias"]).data : nullptr,
               experts,
               weights});
  return {device.Get(experts), device.Get(weights)};
}

json Convolve(TestDevice& device, const json& in) {
  const Tensor<float> x = Put(device, in["x"]);
  const Tensor<float> state = Put(device, in["state"]);
  const Tensor<float> next = device.Blank(state.rows, state.cols);
  const Tensor<float> out = device.Blank(x.rows, x.cols);
  device.stream().Convolve(x, Put(device, in["weights"]), nullptr,
                           std::array{SequenceRows{0, x.rows}},
                           std::array{StateUpdate{state.data, next.data}}, out);
  return {device.Get(out), device.Get(next)};
}

json DeltaRule(TestDevice& device, const json& in) {
  const DeltaRuleParams params = {
      in["key_heads"], in["value_heads"],
      in["key_dim"],   in["value_dim"],
      false,           Put(device, in["decay_rates"]).data};
  const Tensor<float> mixed = Put(device, in["mixed"]);
  const Tensor<float> state = Put(device, in["state"]);  // A row for each head.
  const Tensor<float> next = device.Blank(state.rows, state.cols);
  std::vector<StateUpdate> states(state.rows);
  for (int head = 0; head < state.rows; ++head)
    states[head] = {state.Row(head), next.Row(head)};
  const Tensor<float> out =
      device.Blank(mixed.rows, params.value_heads * params.value_dim);
  device.stream().DeltaRule(params, mixed, Put(device, in["time_steps"]),
                            Put(device, in["strengths"]),
                            std::array{SequenceRows{0, mixed.rows}}, states,
                            out);
  return {device.Get(out), device.Get(next)};
}

// The token for each of `uniforms`, with the edits that a worker would make.
json Sample(TestDevice& device, const json& in) {
  const SequenceChunk chunk = {
      .tokens = {0},
      .sampling = {.temperature = in["temperature"],
                   .top_k = in["top_k"],
                   .top_p = in["top_p"],
                   .min_p = in["min_p"],
                   .repetition_penalty = in["repetition_penalty"],
                   .logit_bias = {{in["biased"], in["bias"]}},
                   .logprobs = 0},
      .history = in["history"]};
  const Tensor<float> logits = Put(device, in["logits"]);
  std::vector<LogitEdit> edits;
  std::vector<SampleRequest> requests(
      logits.rows, Sampler(logits.cols).Request(chunk, {}, edits));
  for (int i = 0; i < logits.rows; ++i) requests[i].uniform = in["uniforms"][i];
  const Tensor<SampleResult> results =
      device.Blank<SampleResult>(logits.rows, 1);
  device.stream().Sample(logits, 1, requests, results);
  json out = {json::array(), json::array()};
  for (const SampleResult& result : device.Get(results)) {
    out[0].push_back(result.token);
    out[1].push_back(result.logprob);
  }
  return out;
}

}  // namespace
}  // namespace amoeba

int main(int /*argc*/, char** argv) {
  using nlohmann::json;
  const std::map<std::string, json (*)(amoeba::TestDevice&, const json&)> ops =
      {{"GatherRows", amoeba::GatherRows}, {"CopyColumns", amoeba::CopyColumns},
       {"LayerNorm", amoeba::LayerNorm},   {"Rope", amoeba::Rope},
       {"Route", amoeba::Route},           {"Convolve", amoeba::Convolve},
       {"DeltaRule", amoeba::DeltaRule},   {"Sample", amoeba::Sample}};
  amoeba::TestDevice device(amoeba::NamedBackend(argv[1]));
  for (std::string line; std::getline(std::cin, line);) {
    const json in = json::parse(line);
    std::cout << ops.at(in["op"])(device, in) << '\n';
  }
}
