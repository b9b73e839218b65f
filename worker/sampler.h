#ifndef AMOEBA_WORKER_SAMPLER_H_
#define AMOEBA_WORKER_SAMPLER_H_

#include <cstdint>
#include <vector>

#include "kernels/op_types.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// Translates between a plan's rows and `Stream::Sample`.
//
// A request depends only on its chunk and row: its random number is a function
// of the seed and the position. The object only holds buffers. Not thread-safe.
class Sampler {
 public:
  explicit Sampler(int vocab_size) : edit_of_(vocab_size, kUnedited) {}

  // The result points into `row` and `edits`.
  SampleRequest Request(const SequenceChunk& chunk, const LogitRow& row,
                        std::vector<LogitEdit>& edits);

  SampledToken Read(const SampleRequest& request,
                    const SampleResult& result) const;

 private:
  static constexpr int32_t kUnedited = -1;

  // By token, an index into the edits. All `kUnedited` between calls.
  std::vector<int32_t> edit_of_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_SAMPLER_H_
