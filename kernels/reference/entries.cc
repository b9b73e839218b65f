#include "kernels/reference/entries.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/half.h"
#include "kernels/row_ops.h"

namespace amoeba::reference {
namespace {

double Dot(const float* query, const uint16_t* entry, int count) {
  double dot = 0;
  for (int i = 0; i < count; ++i)
    dot += double{query[i]} * HalfToFloat(entry[i]);
  return dot;
}

double Score(const IndexParams& params, Tensor<const float> heads, int row,
             int choice, const uint16_t* entry) {
  if (params.weights.cols == 0)
    return Dot(heads.Row(choice), entry, heads.cols);
  double score = 0;
  for (int head = 0; head < heads.rows; ++head) {
    score += params.weights.Row(row)[head] *
             std::max(Dot(heads.Row(head), entry, heads.cols), 0.0);
  }
  return score;
}

}  // namespace

void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                   const SequenceBatch& batch, const EntryPages& pages,
                   Tensor<int32_t> chosen) {
  const int choices = params.Choices(queries.cols / pages.width);
  chosen = chosen.WithCols(chosen.cols / choices);
  for (int list = 0; list < chosen.rows; ++list) {
    const int row = list / choices;
    const auto [position, table] = PlaceOf(batch, row);
    const int visible = pages.Visible(position);
    std::vector<double> scores(CeilDiv(visible, params.block), -INFINITY);
    bool damaged = false;
    for (int i = 0; i < visible; ++i) {
      const double score =
          Score(params, queries.Rows(row, 1).WithCols(pages.width), row,
                list % choices, pages.Entry(table, i));
      damaged |= std::isnan(score);
      scores[i / params.block] = std::max(scores[i / params.block], score);
    }
    std::fill_n(scores.rbegin(),
                std::min<size_t>(params.local_blocks, scores.size()), INFINITY);
    std::vector<int32_t> ids(scores.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::stable_sort(
        ids, [&](int a, int b) { return scores[a] > scores[b]; });
    ids.resize(std::min<size_t>(ids.size(), chosen.cols));
    std::ranges::sort(ids);
    std::ranges::copy(ids, chosen.Row(list));
    if (damaged && ids.size() < scores.size()) chosen.Row(list)[0] = -1;
  }
}

void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                   const std::array<SequenceBatch, 2>& batches,
                   Tensor<float> out) {
  const int heads = queries.cols / params.head_dim;
  queries = queries.WithCols(params.head_dim);
  out = out.WithCols(params.value_dim);
  for (int query = 0; query < queries.rows; ++query) {
    const int row = query / heads;
    const int head = query % heads;
    const int column = head / (heads / params.kv_heads) * params.head_dim;
    std::vector<double> scores;
    std::vector<const uint16_t*> values;
    double total = 0;
    for (int i = 0; i < params.source_count(); ++i) {
      const EntrySource& source = params.sources[i];
      const auto [position, table] = PlaceOf(batches[i], row);
      const EntryList list(source, row, position, head, heads);
      if (list.damaged()) total = NAN;
      for (int j = 0; j < list.size(); ++j) {
        scores.push_back(params.score_scale *
                         Dot(queries.Row(query),
                             source.keys.Entry(table, list[j]) + column,
                             params.head_dim));
        values.push_back(source.values.Entry(table, list[j]) + column);
      }
    }
    scores.push_back(params.sinks != nullptr ? params.sinks[head] : -INFINITY);
    const double largest = std::ranges::max(scores);
    for (double& score : scores) total += score = std::exp(score - largest);
    for (int i = 0; i < out.cols; ++i) {
      double sum = 0;
      for (size_t j = 0; j < values.size(); ++j)
        sum += scores[j] * HalfToFloat(values[j][i]);
      out.Row(query)[i] = static_cast<float>(sum / total);
    }
  }
}

}  // namespace amoeba::reference
