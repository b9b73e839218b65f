// The time that one stream's tokens take, from a model's shapes and a machine's
// rates. It measures nothing. docs/plan.md has the formulas.
#ifndef AMOEBA_WORKER_PLAN_SPEED_MODEL_H_
#define AMOEBA_WORKER_PLAN_SPEED_MODEL_H_

#include <map>

#include "model/spec/model_spec.h"

namespace amoeba {

// An op takes the longer of reading its bytes and of doing its arithmetic.
struct OpRate {
  double bytes = 0;
  double multiply_adds = 0;
};

// What one worker does in a second.
struct Rates {
  std::map<WeightType, OpRate> products;  // For each of the model's types.
  OpRate attention;
  // The rest are bytes, and are zero where none take that way.
  double pcie = 0;
  double network = 0;
  // For all workers together: with a prefill's long queue of reads, and with a
  // decoded token's few in each layer.
  double disk = 0;
  double disk_in_bursts = 0;
  // The bytes from disk that take a second from the threads that compute, since
  // the readers use the same cores.
  double reading = 0;
  double latency = 0;  // Seconds, one way, if workers are on several machines.
};

struct Deployment {
  int workers = 1;
  int step_tokens = 1;
  // The share of a worker's experts that fit in the memory that computes, and
  // in its largest tier.
  double cached = 1;
  double in_memory = 1;
  double hit_rate = 1;  // Of decoding, in the memory that computes.
  // If either is above 1, their product takes the place of `workers`.
  int tensor_size = 1;
  int stages = 1;
};

// Seconds. The parts overlap in a prefill, so `total` may be less than their
// sum.
struct Times {
  double compute = 0;
  double disk = 0;
  double pcie = 0;
  double network = 0;
  double total = 0;
};

// The experts of a layer that `rows` evenly routed rows use.
double ExpertsInUse(const FfnSpec& ffn, int rows);

// The keys and values that one position has in a layer, and what a query does
// with them. All zeros for a recurrent layer.
struct AttentionShape {
  explicit AttentionShape(const LayerSpec& layer);

  double bytes() const;
  double multiply_adds() const;
  // By a query that has so many positions in sight.
  double KeysRead(double positions) const;

  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int latent_dim = 0;  // As in `KvPages`.
  int window = 0;
  // For sparse attention.
  int rate = 1;    // The positions of a key.
  int recent = 0;  // Positions that also have keys of their own.
  int chosen = 0;  // The most keys that a query takes, if there is a limit.
  int index_heads = 0;
  int index_dim = 0;
};

// Until the first token of the answer.
Times PrefillTimes(const ModelSpec& spec, const Rates& rates,
                   const Deployment& deployment, int prompt_tokens);

// For the token in the middle of the answer, of each of so many equal streams.
Times DecodeTimes(const ModelSpec& spec, const Rates& rates,
                  const Deployment& deployment, int prompt_tokens,
                  int new_tokens, int streams = 1);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_SPEED_MODEL_H_
