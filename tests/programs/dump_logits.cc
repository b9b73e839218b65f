// Writes a model's logits for each of the given tokens, as float32.

#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "model/checkpoint/load_spec.h"
#include "tests/programs/named_backend.h"
#include "worker/testing/solo_runner.h"

ABSL_FLAG(std::vector<std::string>, tokens, {}, "Ids, with commas between");
ABSL_FLAG(std::vector<std::string>, source, {}, "The same for an encoder");
ABSL_FLAG(int, prefill, 1, "How many run together; the rest run one by one");
ABSL_FLAG(int, expert_slots, 64, "A GPU fills them first");
ABSL_FLAG(std::string, backend, "cpu", "See named_backend.h");
ABSL_FLAG(std::string, output, "", "The file to write");
ABSL_FLAG(std::string, intermediates, "",
          "A file for the named intermediates. Each is a line of its layer, "
          "rows, columns and name, and then its values");

namespace amoeba {
namespace {

std::vector<int32_t> ParseIds(const std::vector<std::string>& texts) {
  std::vector<int32_t> ids;
  for (const std::string& text : texts) ids.push_back(std::stoi(text));
  return ids;
}

void Write(std::span<const float> values, std::ostream& out) {
  out.write(reinterpret_cast<const char*>(values.data()),
            std::ssize(std::as_bytes(values)));
}

absl::Status Dump(const std::string& model) {
  const std::vector<int32_t> tokens = ParseIds(absl::GetFlag(FLAGS_tokens));
  const std::vector<int32_t> source = ParseIds(absl::GetFlag(FLAGS_source));
  const auto source_length = static_cast<int>(source.size());
  const auto length = static_cast<int>(tokens.size());
  const int prefill = std::clamp(absl::GetFlag(FLAGS_prefill), 1, length);
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(model));
  const int longest = std::max(length, source_length);
  ABSL_ASSIGN_OR_RETURN(
      SoloRunner runner,
      SoloRunner::Create(spec,
                         {.max_seq_length = longest,
                          .max_batch_tokens = std::max(prefill, source_length),
                          .kv_pages = SoloRunner::PagesEach(spec, longest),
                          .expert_slots = absl::GetFlag(FLAGS_expert_slots),
                          .reader_threads = 2,
                          .host_slots = 4},
                         NamedBackend(absl::GetFlag(FLAGS_backend))));
  runner.FillDevice();

  std::ofstream intermediates(absl::GetFlag(FLAGS_intermediates),
                              std::ios::binary);
  const auto observer = [&](int layer, std::string_view name,
                            Tensor<const float> values, Stream& stream) {
    if (!intermediates.is_open()) return;
    intermediates << layer << ' ' << values.rows << ' ' << values.cols << ' '
                  << name << '\n';
    Write(Fetch(values, stream), intermediates);
  };
  std::ofstream output(absl::GetFlag(FLAGS_output), std::ios::binary);
  for (int first = 0, end = prefill; first < length; first = end++) {
    ABSL_ASSIGN_OR_RETURN(
        const SoloRunner::Logits logits,
        runner.Run({runner.Chunk(tokens, first, end, source)}, observer));
    for (const std::vector<float>& row : logits) Write(row, output);
  }
  return output.flush() ? absl::OkStatus()
                        : absl::DataLossError("cannot write the output");
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  const absl::Status status =
      amoeba::Dump(absl::ParseCommandLine(argc, argv).at(1));
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
