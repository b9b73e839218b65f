// Writes a model's logits for each of the given tokens, as float32.

#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "model/load_spec.h"
#include "tests/named_backend.h"
#include "worker/testing/solo_runner.h"

ABSL_FLAG(std::vector<std::string>, tokens, {}, "Ids, with commas between");
ABSL_FLAG(int, prefill, 1, "How many run together; the rest run one by one");
ABSL_FLAG(std::string, backend, "cpu", "See named_backend.h");
ABSL_FLAG(std::string, output, "", "The file to write");

namespace amoeba {
namespace {

absl::Status Dump(const std::string& model) {
  std::vector<int32_t> tokens;
  for (const std::string& token : absl::GetFlag(FLAGS_tokens)) {
    tokens.push_back(std::stoi(token));
  }
  const auto length = static_cast<int>(tokens.size());
  const int prefill = std::clamp(absl::GetFlag(FLAGS_prefill), 1, length);
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(model));
  ABSL_ASSIGN_OR_RETURN(
      SoloRunner runner,
      SoloRunner::Create(spec,
                         {.max_seq_length = length,
                          .max_batch_tokens = prefill,
                          .kv_pages = CeilDiv(length, kPageTokens),
                          .expert_slots = 64,
                          .reader_threads = 2},
                         NamedBackend(absl::GetFlag(FLAGS_backend))));

  std::ofstream output(absl::GetFlag(FLAGS_output), std::ios::binary);
  for (int first = 0, end = prefill; first < length; first = end++) {
    ABSL_ASSIGN_OR_RETURN(const SoloRunner::Logits logits,
                          runner.Run({ChunkOf(tokens, first, end)}));
    for (const std::vector<float>& row : logits) {
      output.write(reinterpret_cast<const char*>(row.data()),
                   std::ssize(std::as_bytes(std::span(row))));
    }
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
