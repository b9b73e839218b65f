#ifndef AMOEBA_COORDINATOR_TESTING_FAKE_WORKER_H_
#define AMOEBA_COORDINATOR_TESTING_FAKE_WORKER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/testing/workload.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// A worker whose model is a hash. It stores tokens in its KV pages and reads
// the whole context back for each sample, so a wrong page, a wrong state or a
// missing row changes the output. It CHECKs that commands keep the protocol.
// In a team, each runs the whole of every step.
// Not thread-safe.
struct FakeWorker {
  enum class Model : uint8_t {
    kDecoder,
    kEncoderDecoder,
    kRecurrent,
    kWindowed
  };

  // Two layers of eight experts, one of none, and 256 tokens.
  static ModelSpec Spec(Model model = Model::kDecoder);
  // What `request` must come to, worked out without pages or steps.
  static Outcome Solo(const SequenceRequest& request);

  std::optional<Report> Handle(const Command& command);

  Model model = Model::kDecoder;
  Hello hello = {.host = "host",
                 .threads = 1,
                 .build = "build",
                 .model_fingerprint = "weights",
                 .backend = "cpu",
                 .instruction_sets = {"avx512", "avx2"}};
  Loaded loaded = {.kv_pages = 64,
                   .max_seq_length = 256,
                   .max_batch_tokens = 48,
                   .expert_slots = 16,
                   .budget_bytes = 1000};

  int64_t step_micros = 0;  // What it reports. With 0, nothing is drafted.
  bool fails_moves = false;
  int least_team = 1;  // In a smaller one, its part would not fit.

  // What it was last told.
  std::string instruction_set;
  ModelPart part;
  int loads = 0;
  int64_t epoch = 0;
  bool alone = false;
  Formation formation;
  Placement placement;

  std::vector<int32_t> kv;     // [page][kPageTokens]
  std::vector<int32_t> spill;  // [slot][kPageTokens]
  // Pages by name. Workers may share it, and tests may take any away.
  std::shared_ptr<std::map<std::string, std::vector<int32_t>>> disk;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TESTING_FAKE_WORKER_H_
