#include "kernels/testing/workbench.h"

#include <algorithm>
#include <array>

#include "kernels/random_weights.h"

namespace amoeba {
namespace {

// Those of DeepSeek-V2-Lite's latent attention, which are the widest.
constexpr int kMaxHeadDim = 576;
constexpr int kMaxCols = 16 * kMaxHeadDim;

}  // namespace

OpLimits Workbench::Limits(int rows) {
  return {.rows = rows,
          .cols = kMaxCols,
          .expert_rows = rows * kActiveExperts,
          .expert_width = kExpertWidth,
          .head_dim = kMaxHeadDim,
          .vocab_size = kVocab};
}

Workbench::Workbench(Backend& backend, Stream& stream, int rows,
                     int64_t pool_bytes)
    : backend_(backend),
      stream_(stream),
      pool_bytes_(pool_bytes),
      pool_(backend.Allocate(pool_bytes).value()) {
  // Combine's parts are the largest input, and both hold a row of logits too.
  const int height = std::max(rows * kActiveExperts, CeilDiv(kVocab, kHidden));
  const int64_t row_bytes = kHidden * sizeof(float);
  x_buffer_ = backend.Allocate(height * row_bytes).value();
  out_buffer_ = backend.Allocate(height * row_bytes).value();
  x_ = {reinterpret_cast<float*>(x_buffer_.get()), height, kHidden};
  out_ = {reinterpret_cast<float*>(out_buffer_.get()), height, kHidden};
  stream.Upload(RandomWeights({WeightType::kF32, height, kHidden}, 1, random_),
                x_.data);
}

Work Workbench::Product(
    WeightType type, int rows,
    const std::function<void(const Matrix&, Tensor<float>)>& multiply) {
  const MatrixShape shape = {type, kAttention.heads * kAttention.head_dim,
                             kHidden};
  FillPool({shape});
  const Tensor<float> out = out_.As(rows, shape.rows);
  return {shape.file_bytes(), out.size() * kHidden, Int8BlockValues(type) > 0,
          [=, this] {
            if (multiply) return multiply(NextMatrix(), out);
            stream_.MatMul(x_.As(rows, kHidden),
                           std::array{Projection{NextMatrix(), out}});
          }};
}

Work Workbench::Experts(WeightType type, int rows, int experts) {
  const MatrixShape up = {type, kExpertWidth, kHidden};
  FillPool({up, up, {type, kHidden, kExpertWidth}});
  const int choices = rows * kActiveExperts;
  experts = std::min(choices, experts);
  std::vector<std::vector<int32_t>> in_rows(experts);
  std::vector<std::vector<int32_t>> out_rows(experts);
  for (int i = 0; i < choices; ++i) {
    in_rows[i % experts].push_back(i / kActiveExperts);
    out_rows[i % experts].push_back(i);
  }
  return {up.file_bytes() * 3 * experts,
          int64_t{3} * choices * kExpertWidth * kHidden,
          Int8BlockValues(type) > 0,
          [=, this, groups = std::vector<ExpertGroup>(experts)]() mutable {
            for (int i = 0; i < experts; ++i) {
              groups[i] = {{NextMatrix(), NextMatrix(), NextMatrix()},
                           in_rows[i],
                           out_rows[i],
                           {}};
            }
            stream_.RunExperts({}, x_.As(rows, kHidden), groups,
                               out_.As(choices, kHidden));
          }};
}

Work Workbench::Attention(const AttentionShape& shape, int positions,
                          int rows) {
  const KvPages layout = {
      .page_stride = shape.latent_dim > 0
                         ? KeyPageBytes(shape.kv_heads, shape.head_dim)
                         : KvPageBytes(shape.kv_heads, shape.head_dim),
      .kv_heads = shape.kv_heads,
      .head_dim = shape.head_dim,
      .latent_dim = shape.latent_dim};
  const int64_t key_bytes = layout.page_stride / kPageTokens;
  const int reach = shape.window > 0 ? shape.window : positions;
  const int keys = std::min(positions, reach + rows - 1);
  // Pages behind a window are never read, so they take no room in the pool.
  const int stored = CeilDiv(keys, kPageTokens) + 1;
  std::vector<int32_t> pages(CeilDiv(positions, kPageTokens));
  for (int i = 0; i < std::ssize(pages); ++i) pages[i] = i % stored;
  // Small halves are finite keys and values in any layout.
  FillPool({{WeightType::kF16, stored * kPageTokens,
             static_cast<int>(key_bytes / 2)}});
  int64_t pairs = 0;
  for (int row = 0; row < rows; ++row) {
    pairs += std::min(positions - row, reach);
  }
  return {keys * key_bytes,
          pairs * shape.heads * (shape.head_dim + layout.value_dim()), false,
          [=, this] {
            KvPages kv = layout;
            kv.data = pool_.get() + (NextMatrix().data - pool_.get());
            stream_.Attend(
                {.score_scale = 0.1f, .window = shape.window},
                x_.As(rows, shape.heads * shape.head_dim),
                std::array{SequenceRows{0, rows, positions - rows, pages}}, kv,
                out_.As(rows, shape.heads * kv.value_dim()));
          }};
}

Work Workbench::RmsNorm(int rows) {
  const Tensor<float> x = x_.As(rows, kHidden);
  return {2 * x.bytes(), 3 * x.size(), false, [=, this] {
            stream_.RmsNorm(x, x.data, 1e-6f, out_.As(rows, kHidden));
          }};
}

Work Workbench::Route(int rows) {
  const Tensor<float> logits = x_.As(rows, kExperts);
  const Tensor<int32_t> experts = {reinterpret_cast<int32_t*>(out_.Row(rows)),
                                   rows, kActiveExperts};
  return {logits.bytes(), logits.size(), false, [=, this] {
            stream_.Route(
                logits, {{}, nullptr, experts, out_.As(rows, kActiveExperts)});
          }};
}

Work Workbench::Combine(int rows) {
  const Tensor<float> parts = x_.As(rows * kActiveExperts, kHidden);
  std::vector<int32_t> order(parts.rows);
  for (int i = 0; i < parts.rows; ++i) order[i] = i;
  std::ranges::shuffle(order, random_);
  const Tensor<float> sums = out_.As(rows, kHidden);
  stream_.CopyColumns(x_.As(rows, kHidden), 0, sums, 0, kHidden);
  return {parts.bytes() + sums.bytes(), parts.size(), false, [=, this] {
            stream_.Combine(parts, order, x_.As(rows, kActiveExperts), 1, sums);
          }};
}

Work Workbench::Sample(const SampleRequest& request) {
  const Tensor<float> logits = out_.As(1, kVocab);
  // The pool has no weights from here on.
  shapes_.clear();
  const Tensor<SampleResult> result = {
      reinterpret_cast<SampleResult*>(pool_.get()), 1, 1};
  return {2 * logits.bytes(), kVocab, false, [=, this] {
            stream_.CopyColumns(x_.As(1, kVocab), 0, logits, 0, kVocab);
            // A real model's logits spread about this far.
            stream_.Sample(logits, 3, {&request, 1}, result);
          }};
}

void Workbench::FillPool(const std::vector<MatrixShape>& shapes) {
  if (shapes == shapes_) return;
  std::vector<std::byte> packed;
  std::vector<size_t> offsets;
  for (const MatrixShape& shape : shapes) {
    offsets.push_back(packed.size());
    packed.resize(packed.size() + shape.packed_bytes());
    backend_.PackWeights(shape, RandomWeights(shape, 0.02f, random_).data(),
                         &packed[offsets.back()]);
  }
  shapes_ = shapes;
  matrices_.clear();
  next_ = 0;
  for (int64_t start = 0; start + std::ssize(packed) <= pool_bytes_;
       start += std::ssize(packed)) {
    stream_.Upload(packed, pool_.get() + start);
    for (size_t i = 0; i < shapes.size(); ++i) {
      matrices_.push_back({shapes[i], pool_.get() + start + offsets[i]});
    }
  }
}

const Matrix& Workbench::NextMatrix() {
  return matrices_[next_++ % matrices_.size()];
}

}  // namespace amoeba
