#ifndef AMOEBA_CACHE_IO_BORROWER_H_
#define AMOEBA_CACHE_IO_BORROWER_H_

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "cache/io/ready_expert.h"
#include "cache/io/weight_reader.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Finds experts in the page cache, to be run from there. For one use, that is
// far quicker than copying them to fresh memory. Not thread-safe.
class Borrower {
 public:
  explicit Borrower(WeightReader& reader) : reader_(reader) {}

  // Adds the expert to `wave`, if the page cache has all of it and it has never
  // been asked for. `index` is its place in its layer. The back end must be
  // able to run it as its files hold it.
  void Borrow(int32_t index, const ExpertSpec& expert);

  // Borrowed experts of one layer, which have yet to be run.
  std::span<const ReadyExpert> wave() const { return wave_; }
  bool InWave(int32_t expert) const;
  void ClearWave() { wave_.clear(); }

  // Empties the wave. Call it when nothing that was borrowed is running.
  void ReturnAll();

 private:
  WeightReader& reader_;
  std::set<const ExpertSpec*> asked_for_;
  std::vector<ReadyExpert> wave_;
  bool has_borrowed_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_BORROWER_H_
