#include "kernels/cpu/entry_runner.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace amoeba::cpu {
namespace {

// The entries that are scored at a time, at least.
constexpr int kRunEntries = 1024;

// Keeps the best of the blocks that it is offered, in any order.
class BestBlocks {
 public:
  explicit BestBlocks(size_t most) : most_(most) {}

  void Offer(float score, int32_t id) {
    if (std::isnan(score)) {
      damaged_ = true;
      return;
    }
    blocks_.push_back({score, id});
    if (blocks_.size() == 2 * most_) Trim();
  }

  void Take(const BestBlocks& other) {
    damaged_ |= other.damaged_;
    for (const auto [score, id] : other.blocks_) Offer(score, id);
  }

  void Write(int32_t* ids) {
    Trim();
    std::ranges::sort(blocks_, {}, &Block::id);
    std::ranges::transform(blocks_, ids, &Block::id);
    if (damaged_) std::fill_n(ids, most_, -1);
  }

 private:
  struct Block {
    float score;
    int32_t id;
  };

  void Trim() {
    if (blocks_.size() <= most_) return;
    std::ranges::nth_element(
        blocks_, blocks_.begin() + static_cast<int64_t>(most_),
        [](Block a, Block b) {
          return a.score != b.score ? a.score > b.score : a.id < b.id;
        });
    blocks_.resize(most_);
  }

  size_t most_;
  std::vector<Block> blocks_;
  bool damaged_ = false;
};

// NaN if any is.
float Best(std::span<const float> scores) {
  float best = scores[0];
  for (const float score : scores)
    best = std::isnan(score) ? score : std::max(best, score);
  return best;
}

}  // namespace

void EntryRunner::Choose(const IndexParams& params, Tensor<const float> queries,
                         const SequenceBatch& batch, const EntryPages& pages,
                         Tensor<int32_t> chosen) {
  CHECK_LE(AttentionScratchFloats(pages.width), scratch_.cols);
  const int choices = params.Choices(queries.cols / pages.width);
  chosen = chosen.WithCols(chosen.cols / choices);
  // With few lists, several threads share each.
  const int shares = std::max(pool_.threads() / chosen.rows, 1);
  std::vector<BestBlocks> shared(shares > 1 ? chosen.rows * shares : 0,
                                 BestBlocks(chosen.cols));
  const int run = RoundUp(kRunEntries, params.block);
  pool_.For(chosen.rows * shares, [&](int task, int thread) {
    const int list = task / shares;
    const int row = list / choices;
    const auto [position, table] = PlaceOf(batch, row);
    const int visible = pages.Visible(position);
    const int blocks = CeilDiv(visible, params.block);
    Tensor<const float> heads = queries.Rows(row, 1).WithCols(pages.width);
    const float* weights =
        params.weights.cols > 0 ? params.weights.Row(row) : nullptr;
    if (weights == nullptr) heads = heads.Rows(list % choices, 1);
    BestBlocks own(chosen.cols);
    BestBlocks& best = shares > 1 ? shared[task] : own;
    std::vector<float> scores;
    for (int first = task % shares * run; first < visible;
         first += shares * run) {
      scores.resize(std::min(run, visible - first));
      if (blocks > chosen.cols)
        kernels_.score(heads, weights, pages, table, first, scores,
                       scratch_.Row(thread));
      for (int i = 0; i < std::ssize(scores); i += params.block) {
        const int id = (first + i) / params.block;
        const float score = Best(std::span(scores).subspan(
            i, std::min<size_t>(params.block, scores.size() - i)));
        best.Offer(id >= blocks - params.local_blocks && !std::isnan(score)
                       ? INFINITY
                       : score,
                   id);
      }
    }
    if (shares == 1) best.Write(chosen.Row(list));
  });
  for (size_t first = 0; first < shared.size(); first += shares) {
    for (int i = 1; i < shares; ++i) shared[first].Take(shared[first + i]);
    shared[first].Write(chosen.Row(static_cast<int>(first / shares)));
  }
}

void EntryRunner::Attend(const EntryAttention& params,
                         Tensor<const float> queries,
                         const SequenceBatch& first,
                         const SequenceBatch& second, Tensor<float> out) {
  CHECK_LE(AttentionScratchFloats(params.head_dim), scratch_.cols);
  const int heads = queries.cols / params.head_dim;
  int group = heads / params.kv_heads;
  for (const EntrySource& source : params.sources)
    group = std::gcd(group, heads / source.choices);
  // A group's heads share its loads, unless threads would idle.
  const int most =
      std::clamp(queries.rows * heads / pool_.threads(), 1, kTaskQueries);
  const int size = CeilDiv(group, CeilDiv(group, most));
  const int parts = CeilDiv(group, size);
  const int row_tasks = heads / group * parts;
  pool_.For(queries.rows * row_tasks, [&](int i, int thread) {
    const int row = i / row_tasks;
    const int skipped = i % parts * size;
    const EntryTask task = {
        row,
        {PlaceOf(first, row),
         params.source_count() > 1 ? PlaceOf(second, row) : RowPlace()},
        i % row_tasks / parts * group + skipped,
        std::min(size, group - skipped)};
    kernels_.attend(params, task, queries, scratch_.Row(thread), out);
  });
}

}  // namespace amoeba::cpu
