#include "worker/layers/peers.h"

#include <glog/logging.h>

#include "kernels/narrow_rows.h"

namespace amoeba {

void Peers::StartStep(Communicator* communicator) {
  communicator_ = communicator;
  status_ = absl::OkStatus();
  taken_rows_ = 0;
}

Tensor<float> Peers::Take(int rows, int cols) {
  const Tensor<float> all = buffers_.exchanged;
  const Tensor<float> taken = {all.Row(taken_rows_), rows, cols};
  taken_rows_ += static_cast<int>(CeilDiv(taken.size(), int64_t{all.cols}));
  CHECK_LE(taken_rows_, all.rows);
  return taken;
}

Tensor<float> Peers::Room(int rows, const Split& split) {
  return Take(rows, part_.Count(split));
}

void Peers::Add(const Split& split, Tensor<float> own, Tensor<float> whole,
                int block) {
  const int ranks = part_.tensor_size;
  for (int rank = 1; rank < ranks && block > 0; ++rank) {
    if (split.First(rank, ranks) % block != 0) block = 0;
  }
  const auto take = [&](int cols) {
    return Take(own.rows, block > 0 ? NarrowCols(cols, block) : cols);
  };
  own_.push_back({own, whole, part_.First(split), 0});
  const Tensor<float> sent = block > 0 ? take(own.cols) : own;
  if (block > 0) stream_.Narrow(own, block, sent);
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == part_.tensor_rank) continue;
    const Tensor<float> theirs = take(split.Count(rank, ranks));
    arriving_.push_back({theirs, whole, split.First(rank, ranks), block});
    AddTransfer(Seat(rank), sent, sends_);
    AddTransfer(Seat(rank), theirs, receives_);
  }
}

std::span<const Projection> Peers::Redirect(
    std::span<const Projection> projections) {
  if (part_.tensor_size == 1) return projections;
  redirected_.assign(projections.begin(), projections.end());
  for (Projection& projection : redirected_) {
    const Tensor<float> whole = projection.out;
    if (projection.weights.shape.rows == whole.cols) continue;
    const Split split = part_.OfRows(whole.cols);
    projection.out = Room(whole.rows, split);
    Add(split, projection.out, whole);
  }
  return redirected_;
}

void Peers::Gather(To to) {
  if (own_.empty()) return;
  if (to == To::kFirst) {
    std::erase_if(sends_,
                  [&](const Transfer& send) { return send.rank != Seat(0); });
    if (part_.tensor_rank > 0) {
      receives_.clear();
      own_ = arriving_ = {};
    }
  }
  Exchange(own_);
  for (const Piece& piece : arriving_) Place(piece);
  own_.clear();
  arriving_.clear();
  taken_rows_ = 0;
}

void Peers::Place(const Piece& piece) {
  const auto& [values, whole, first_col, block] = piece;
  if (block > 0) return stream_.Widen(values, block, whole, first_col);
  stream_.CopyColumns(values, 0, whole, first_col, values.cols);
}

void Peers::Embed(const Matrix& table, std::span<const int32_t> tokens,
                  Tensor<float> out) {
  const float scale = spec_.embedding_scale;
  const int ranks = part_.tensor_size;
  if (ranks == 1) return stream_.Embed(table, tokens, scale, out);
  const Split split = part_.OfRows(spec_.vocab_size);
  const Tensor<float> by_rank = Take(out.rows, out.cols);
  std::vector<int32_t> places(tokens.size());
  int placed = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const int first = split.First(rank, ranks);
    const int end = split.First(rank + 1, ranks);
    std::vector<int32_t> rows;  // Of its table.
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] < first || tokens[i] >= end) continue;
      rows.push_back(tokens[i] - first);
      places[i] = placed++;
    }
    const auto count = static_cast<int>(rows.size());
    const Tensor<float> embedded = by_rank.Rows(placed - count, count);
    if (rank != part_.tensor_rank) {
      AddTransfer(Seat(rank), embedded, receives_);
    } else if (count > 0) {
      stream_.Embed(table, rows, scale, embedded);
      for (int other = 0; other < ranks; ++other) {
        if (other != rank) AddTransfer(Seat(other), embedded, sends_);
      }
    }
  }
  Exchange();
  stream_.GatherRows(by_rank, places, out);
  taken_rows_ = 0;
}

void Peers::ListHandOver(int seat, int rows,
                         std::vector<Transfer>& transfers) const {
  AddTransfer(
      seat,
      (spec_.streams ? buffers_.streams : buffers_.residual).Rows(0, rows),
      transfers);
  AddTransfer(seat, buffers_.chosen.As(rows, spec_.team.carried_choices),
              transfers);
}

void Peers::SendOn(int rows) {
  ListHandOver(part_.seat() + part_.tensor_size, rows, sends_);
  Exchange();
}

void Peers::Receive(int rows) {
  ListHandOver(part_.seat() - part_.tensor_size, rows, receives_);
  Exchange();
}

void Peers::Exchange(std::span<const Piece> meanwhile) {
  if (status_.ok()) status_ = communicator_->Start(stream_, sends_, receives_);
  for (const Piece& piece : meanwhile) Place(piece);
  if (status_.ok()) status_ = communicator_->Finish(stream_);
  sends_.clear();
  receives_.clear();
}

}  // namespace amoeba
