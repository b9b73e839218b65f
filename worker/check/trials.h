#ifndef AMOEBA_WORKER_CHECK_TRIALS_H_
#define AMOEBA_WORKER_CHECK_TRIALS_H_

#include <functional>
#include <string>
#include <vector>

#include "model/spec/model_spec.h"
#include "worker/check/bench.h"

namespace amoeba {

// A small use of an op, on random data.
struct Trial {
  std::string name;  // That of the op, with what selects its kernels.
  std::function<std::vector<float>(Bench&)> run;
};

// Those of the kernels that `spec`, which outlives them, uses. Simple ops come
// before those that build on them, so the first to fail is the likely culprit.
std::vector<Trial> TrialsFor(const ModelSpec& spec);

// Those of its experts that have only quantised weights.
std::vector<Trial> QuantisedExpertTrialsFor(const ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_CHECK_TRIALS_H_
