#ifndef AMOEBA_WORKER_LAYERS_DISPATCH_H_
#define AMOEBA_WORKER_LAYERS_DISPATCH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace amoeba {

// The expert id of a row that needs no expert.
inline constexpr int32_t kNoExpert = -1;

// Works out, for one rank and one layer, where rows go and where results come
// from. Every rank derives this from the same ids, so sizes are never sent.
// Reused from layer to layer, so that a step allocates nothing.
//
// It lays out two buffers:
//   inputs  this rank's rows, then those that each other rank sends, once each
//   parts   one row for each (row, expert): first those of this rank's rows,
//           by the rank that runs them, then those that it runs for others
class Dispatch {
 public:
  struct Range {
    int first = 0;
    int count = 0;
  };

  // The traffic with another rank.
  struct Peer {
    std::vector<int32_t> rows_out;  // Of `inputs`.
    Range rows_in;                  // Of `inputs`.
    Range parts_out;
    // Never shorter than `rows_out`, so those can be gathered here for sending.
    Range parts_in;
  };

  // The rows that this rank runs through one expert.
  struct Work {
    std::vector<int32_t> inputs;
    std::vector<int32_t> parts;
  };

  // `ids` is in host memory and has the rows of all ranks, in rank order.
  void Plan(Tensor<const int32_t> ids, std::span<const int32_t> rank_rows,
            std::span<const int32_t> owners, int rank);

  // By rank. This rank's own entry is empty.
  std::span<const Peer> peers() const { return peers_; }
  const Work& work(int expert) const { return work_[expert]; }
  // Where the result of each (row, choice) of this rank's rows will be, or
  // -1 for `kNoExpert`.
  std::span<const int32_t> own_parts() const { return own_parts_; }

 private:
  // Returns the parts that they take.
  int PlanOwnRows(Tensor<const int32_t> ids, std::span<const int32_t> owners,
                  int rank);

  std::vector<Peer> peers_;
  std::vector<Work> work_;
  std::vector<int32_t> own_parts_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_DISPATCH_H_
