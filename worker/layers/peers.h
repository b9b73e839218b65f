#ifndef AMOEBA_WORKER_LAYERS_PEERS_H_
#define AMOEBA_WORKER_LAYERS_PEERS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/activations.h"
#include "worker/transport/transport.h"

namespace amoeba {

// A worker's traffic with the rest of its team: gathers within its tensor
// group, whose ranks all make the same calls, and the hand-over between stages.
// For a whole model it does nothing. Not thread-safe.
//
// After an exchange has failed, later ones are skipped and leave rubbish, so
// that layers need not check each one. `status` says so until the next step.
class Peers {
 public:
  // The arguments outlive it.
  Peers(const ModelSpec& spec, const Activations& buffers, Stream& stream)
      : spec_(spec), part_(spec.part), buffers_(buffers), stream_(stream) {}

  void StartStep(Communicator* communicator);
  const absl::Status& status() const { return status_; }

  // A place for this rank's columns of `split`, until the next gather ends.
  Tensor<float> Room(int rows, const Split& split);
  // Has the next gather fill `whole` with each rank's `own` columns. If only
  // products that round to int8 in `block`s read it, they may travel that way.
  void Add(const Split& split, Tensor<float> own, Tensor<float> whole,
           int block = 0);
  // Returns `projections`, in which each that has only some of its rows writes
  // to a `Room` and has been added. It lasts until the next call.
  std::span<const Projection> Redirect(std::span<const Projection> projections);

  enum class To : uint8_t { kAll, kFirst };
  void Gather(To to = To::kAll);

  // As `Stream::Embed`, of which each rank has the rows of some tokens.
  void Embed(const Matrix& table, std::span<const int32_t> tokens,
             Tensor<float> out);

  // What one stage leaves of a batch's `rows` rows for the next.
  void SendOn(int rows);
  void Receive(int rows);

 private:
  struct Piece {
    Tensor<float> values;
    Tensor<float> whole;
    int first_col;
    int block;  // 0 for floats.
  };

  Tensor<float> Take(int rows, int cols);
  int Seat(int tensor_rank) const {
    return part_.stage * part_.tensor_size + tensor_rank;
  }
  void ListHandOver(int seat, int rows, std::vector<Transfer>& transfers) const;
  void Exchange(std::span<const Piece> meanwhile = {});
  void Place(const Piece& piece);

  const ModelSpec& spec_;
  const ModelPart& part_;
  const Activations& buffers_;
  Stream& stream_;
  Communicator* communicator_ = nullptr;
  absl::Status status_;
  int taken_rows_ = 0;  // Of `Activations::exchanged`.

  std::vector<Piece> own_;
  std::vector<Piece> arriving_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
  std::vector<Projection> redirected_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_PEERS_H_
