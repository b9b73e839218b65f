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
#include "worker/drafts/draft_model.h"
#include "worker/drafts/draft_runner.h"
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
ABSL_FLAG(int, mtp_drafts, 0,
          "After each step, print a line of the MTP layer's draft of up to "
          "this many tokens, each with its probability");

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

absl::Status PrintDraft(DraftRunner& drafter,
                        const std::vector<int32_t>& tokens, int first,
                        int end) {
  const SequenceChunk chunk = {
      .first_position = first,
      .tokens = {tokens.begin() + first, tokens.begin() + end},
      .draft_order =
          DraftOrder{.next_token = tokens[end],
                     .most_tokens = absl::GetFlag(FLAGS_mtp_drafts)}};
  StepResult result;
  ABSL_RETURN_IF_ERROR(drafter.Run(
      {.chunks = {chunk}}, [] { return absl::OkStatus(); }, result));
  for (const auto& [token, confidence] : result.drafts.at(0).tokens)
    std::cout << token << ' ' << confidence << ' ';
  std::cout << '\n';
  return absl::OkStatus();
}

absl::Status Dump(const std::string& model) {
  const std::vector<int32_t> tokens = ParseIds(absl::GetFlag(FLAGS_tokens));
  const std::vector<int32_t> source = ParseIds(absl::GetFlag(FLAGS_source));
  const auto source_length = static_cast<int>(source.size());
  const auto length = static_cast<int>(tokens.size());
  const int prefill = std::clamp(absl::GetFlag(FLAGS_prefill), 1, length);
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, LoadSpec(model));
  ABSL_ASSIGN_OR_RETURN(
      const auto mtp,
      LoadDrafter({absl::GetFlag(FLAGS_mtp_drafts) > 0 ? model : "", true},
                  spec));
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
  std::unique_ptr<DraftRunner> drafter;
  if (mtp != nullptr) {
    const MemoryPlan plan =
        PlanDrafter(StepRunner::Measure(*mtp, runner.backend()),
                    {.budget_bytes = 1 << 26, .device_budget_bytes = 1 << 26});
    ABSL_ASSIGN_OR_RETURN(auto reader, WeightReader::Open(*mtp, {}));
    ABSL_ASSIGN_OR_RETURN(
        drafter, DraftRunner::Create(*mtp, plan, std::move(reader),
                                     runner.backend(), runner.runner()));
  }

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
    if (drafter != nullptr && end < length) {
      ABSL_RETURN_IF_ERROR(PrintDraft(*drafter, tokens, first, end));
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
