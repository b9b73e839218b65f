#include "worker/layers/dispatch.h"

#include <numeric>

namespace amoeba {

void Dispatch::Plan(Tensor<const int32_t> ids,
                    std::span<const int32_t> rank_rows,
                    std::span<const int32_t> owners, int rank) {
  peers_.resize(rank_rows.size());
  for (Peer& peer : peers_) {
    peer.rows_out.clear();
    peer.rows_in = peer.parts_out = peer.parts_in = {};
  }
  if (work_.size() < owners.size()) work_.resize(owners.size());
  for (Work& work : work_) {
    work.inputs.clear();
    work.parts.clear();
  }

  const auto ids_of = [&](int source) {
    return ids.Rows(std::reduce(rank_rows.begin(), rank_rows.begin() + source),
                    rank_rows[source]);
  };
  int next_part = PlanOwnRows(ids_of(rank), owners, rank);
  int next_input = rank_rows[rank];
  for (int source = 0; source < std::ssize(peers_); ++source) {
    if (source == rank) continue;
    Peer& peer = peers_[source];
    peer.rows_in.first = next_input;
    peer.parts_out.first = next_part;
    const Tensor<const int32_t> theirs = ids_of(source);
    for (int row = 0; row < theirs.rows; ++row) {
      const int parts_before = next_part;
      for (const int32_t expert : theirs.RowSpan(row)) {
        if (expert == kNoExpert || owners[expert] != rank) continue;
        work_[expert].inputs.push_back(next_input);
        work_[expert].parts.push_back(next_part++);
      }
      if (next_part > parts_before) ++next_input;
    }
    peer.rows_in.count = next_input - peer.rows_in.first;
    peer.parts_out.count = next_part - peer.parts_out.first;
  }
}

int Dispatch::PlanOwnRows(Tensor<const int32_t> ids,
                          std::span<const int32_t> owners, int rank) {
  const std::span<const int32_t> choices(ids.data, ids.size());
  for (const int32_t expert : choices) {
    if (expert != kNoExpert) ++peers_[owners[expert]].parts_in.count;
  }
  int parts = 0;
  for (Peer& peer : peers_) {
    const int count = peer.parts_in.count;
    peer.parts_in = {parts, 0};  // Counts up again below.
    parts += count;
  }

  own_parts_.assign(choices.size(), -1);
  for (int i = 0; i < std::ssize(choices); ++i) {
    const int32_t expert = choices[i];
    if (expert == kNoExpert) continue;
    const int row = i / ids.cols;
    Peer& peer = peers_[owners[expert]];
    own_parts_[i] = peer.parts_in.first + peer.parts_in.count++;
    if (owners[expert] == rank) {
      work_[expert].inputs.push_back(row);
      work_[expert].parts.push_back(own_parts_[i]);
    } else if (peer.rows_out.empty() || peer.rows_out.back() != row) {
      peer.rows_out.push_back(row);
    }
  }
  peers_[rank].parts_in = {};
  return parts;
}

}  // namespace amoeba
