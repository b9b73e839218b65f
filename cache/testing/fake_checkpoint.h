#ifndef AMOEBA_CACHE_TESTING_FAKE_CHECKPOINT_H_
#define AMOEBA_CACHE_TESTING_FAKE_CHECKPOINT_H_

#include <cstddef>
#include <string>

#include "model/spec/model_spec.h"

namespace amoeba {

// For tests: a temporary file of random bytes, and a model that has only
// experts, which lie in it at odd offsets.
class FakeCheckpoint {
 public:
  // `shape` is that of every matrix.
  FakeCheckpoint(int layers, int experts, const MatrixShape& shape);
  FakeCheckpoint(const FakeCheckpoint&) = delete;
  FakeCheckpoint& operator=(const FakeCheckpoint&) = delete;
  ~FakeCheckpoint();

  const ModelSpec& spec() const { return spec_; }
  const std::string& path() const { return spec_.files[0]; }
  const ExpertSpec& expert(int layer, int index) const {
    return spec_.layers[layer].ffn.experts[index];
  }

  // Whether `data` starts with the file's bytes of `weights`.
  bool Matches(const WeightRef& weights, const std::byte* data) const;

 private:
  ModelSpec spec_;
  std::string contents_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TESTING_FAKE_CHECKPOINT_H_
