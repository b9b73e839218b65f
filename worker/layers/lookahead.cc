#include "worker/layers/lookahead.h"

#include <algorithm>
#include <functional>

namespace amoeba {

void Lookahead::Queue(int rows) {
  choices_.clear();
  const int next = ops_.layer + 1;
  if (rows == 0 || !cache_.prefetches()) return;
  const FfnSpec& ffn = ops_.model.layers[next].ffn;
  if (ffn.experts.empty()) return;
  choices_.resize(static_cast<size_t>(rows) * ffn.experts_per_token);
  if (!ffn.router) return;  // Every row chooses the only expert.

  const Activations& buffers = ops_.buffers;
  const Tensor<float> normed = buffers.attended.As(rows, ops_.model.hidden);
  const Tensor<int32_t> ids =
      buffers.expert_ids.As(rows, ffn.experts_per_token);
  ops_.Route(ffn, normed, ids);
  ops_.stream.Download(ids.data, std::as_writable_bytes(std::span(choices_)));
}

void Lookahead::Deliver() {
  if (choices_.empty()) return;
  const FfnSpec& ffn = ops_.model.layers[ops_.layer + 1].ffn;
  votes_.assign(ffn.experts.size(), 0);
  likely_.clear();
  // A row's earlier choices are surer, so they count for more.
  const int chosen = ffn.experts_per_token;
  for (int i = 0; const int32_t expert : choices_) {
    // A device that has failed may have sent anything.
    if (expert < 0 || expert >= std::ssize(votes_)) return;
    votes_[expert] += ExpertVotes::kFirstChoice -
                      i++ % chosen * ExpertVotes::kFirstChoice / chosen;
  }
  for (int32_t expert = 0; expert < std::ssize(votes_); ++expert) {
    if (votes_[expert] > 0) likely_.push_back({expert, votes_[expert]});
  }
  std::ranges::sort(likely_, std::greater(), &ExpertVotes::votes);
  cache_.Prefetch(ops_.layer + 1, likely_);
}

}  // namespace amoeba
